"""Bound methods, cells, weak references, and the wrappers that libraries put around functions."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import weakref
from collections.abc import Callable, Iterator
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

import numpy as np

from recursive.archive.kinds.library import OUR_CLASSES
from recursive.archive.survey import Json, Saved, Survey, Unsavable
from recursive.archive.table import Absent, Fields, Making, Stage, remakes
from recursive.core.objects.directives import is_ignored
from recursive.core.objects.instances import SCALARS
from recursive.core.objects.introspection import is_class, is_module
from recursive.core.objects.libraries import (
    CACHE_WRAPPER,
    COMPILED_LIKE_USER_CODE,
    holds_user_code,
    is_any_library,
)
from recursive.core.objects.mro import class_member
from recursive.core.objects.parts import CODE
from recursive.core.objects.stored import unguarded
from recursive.core.sandbox import Forbidden
from recursive.core.sandbox.members import is_special
from recursive.core.sandbox.proxies import Inert

_COPY_ATTRIBUTES = ("contextmanager", "errstate", "lru_cache", "singledispatch", "vectorize")
_ERRSTATE_OPTIONS = ("all", "divide", "over", "under", "invalid")


def _describe_method(survey: Survey, method: MethodType) -> Json:
    fn, owner = method.__func__, method.__self__
    if is_ours(fn) or (is_any_library(fn) and not holds_user_code(fn) and not is_ignored(fn)):
        return _describe_member(survey, method)
    return {
        "kind": "method",
        "function": survey.value(fn, ".__func__"),
        "self": survey.value(owner, ".__self__"),
    }


def is_ours(fn: object) -> bool:
    """Whether this is a method of `Module` or of a container."""
    return type(fn) is FunctionType and fn.__globals__.get("__name__") in COMPILED_LIKE_USER_CODE


@remakes("method", has_weight=True)
def _method(fields: Fields) -> object:
    return MethodType(fields.value("function"), fields.value("self"))


def _describe_member(survey: Survey, member: Any) -> Json:
    """What a library's class gives for a name, bound or not."""
    owner = getattr(member, "__self__", None)
    if owner is None:
        owner = getattr(member, "__objclass__", None)
    if is_ours(member):
        owner = OUR_CLASSES.get(member.__qualname__.partition(".")[0])
    name = getattr(member, "__name__", "")
    if owner is None or inspect.getattr_static(owner, name, None) is None:
        raise Unsavable(f"`{getattr(member, '__qualname__', name)}`, which has no public name")
    return {"kind": "member", "owner": survey.essential(owner, ".__self__"), "name": name}


@remakes("member", has_weight=True)
def _member(fields: Fields) -> object:
    name, owner = fields.text("name"), fields.table.present(fields.value("owner"))
    if not inspect.isroutine(inspect.getattr_static(unguarded(owner), name, None)):
        raise ValueError(f"`{name}` is not a method")
    try:
        return fields.table.sandbox.read(owner, name)
    except Forbidden as refusal:  # it may never be called
        raise Absent(Inert(f"{refusal.needs}:{name}", refusal.needs)) from None


def _describe_cell(survey: Survey, cell: CellType) -> Json:
    held = [survey.value(part) for part in CODE[CellType].parts(cell)]
    return {"kind": "cell", "state": {"contents": held[0]}} if held else {"kind": "cell"}


@remakes("cell")
def _cell(fields: Fields) -> Making:
    yield (cell := CellType())
    if "contents" in fields.state:
        cell.cell_contents = fields.state.value("contents")


def _has_unchecked_members(inner: object) -> bool:
    return is_module(inner) or (is_class(inner) and is_any_library(inner))


def _wrapper(survey: Survey, form: str, inner: object, **options: object) -> Json:
    if form in _COPY_ATTRIBUTES and _has_unchecked_members(inner):
        raise Unsavable(f"`{form}` around a library's class")
    return {"kind": "wrapper", "form": form, "inner": survey.value(inner), **options}


def _describe_weak(survey: Survey, reference: Any) -> Json:
    is_proxy = type(reference) is not weakref.ref
    target = next(iter(CODE[type(reference)].parts(reference)), None)
    if target is None:
        raise Unsavable("a weak reference to an object that has gone")
    inner = survey.essential(target)
    return {"kind": "wrapper", "form": "proxy" if is_proxy else "ref", "inner": inner}


def describe_decorated(survey: Survey, fn: FunctionType) -> Json:
    """A library's function that has no name of its own."""
    maker, inner = fn.__code__.co_qualname.partition(".")[0], vars(fn).get("__wrapped__")
    if is_ours(fn):
        return _describe_member(survey, fn)
    if inner and maker == "contextmanager":
        return _wrapper(survey, "contextmanager", inner)
    if inner and maker == "errstate":
        settings = inspect.getclosurevars(fn).nonlocals["self"]
        options = {name: getattr(settings, f"_{name}") for name in _ERRSTATE_OPTIONS}
        return _wrapper(survey, "errstate", inner, **options)
    if inner and maker == "singledispatch":
        registry = vars(fn)["registry"]
        cases = {"classes": survey.values(registry), "functions": survey.values(registry.values())}
        return _wrapper(survey, "singledispatch", inner, state=cases)
    raise Unsavable(f"`{fn.__module__}.{fn.__code__.co_qualname}`, which has no public name")


class _CachedCall(NamedTuple):
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any


def _add_entries(survey: Survey, cache: Saved, waiting: list[_CachedCall]) -> None:
    """What an `lru_cache` holds is state: a result may have been drawn, shared or changed since.

    An entry waits until its arguments are known to be ones that loaded code could pass.
    """
    # A result may show what a class keeps out of its state.
    entries = [] if survey.withholds_state else waiting.copy()
    waiting.clear()
    for entry in entries:
        if not _can_recur(survey, (*entry.arguments, *entry.keywords.values())):
            waiting.append(entry)
        elif type(entry.result) in SCALARS or not survey.described(entry.result).problem:
            with survey.within(cache, is_aside=True):
                described = {
                    "arguments": survey.values(entry.arguments),
                    "keywords": survey.members(entry.keywords),
                    "result": survey.value(entry.result),
                }
            cache.record.setdefault("state", {}).setdefault("entries", []).append(described)


def _can_recur(survey: Survey, argument: Any) -> bool:
    """Whether loaded code could pass this argument. It could not pass another model."""
    if type(argument) is tuple:
        return all(_can_recur(survey, it) for it in argument)
    hashing = class_member(type(argument), "__hash__")
    is_by_identity = hashing is vars(object)["__hash__"] and argument is not None
    return not is_by_identity or survey.has_met(argument)


def _entries(cache: Any) -> Iterator[_CachedCall]:
    """Oldest first. Only the garbage collector is shown them."""
    held, options = gc.get_referents(cache), cache.cache_parameters()
    table = next(it for it in reversed(held) if type(it) is dict and it is not vars(cache))
    marker = next(it for it in reversed(held) if type(it) is object)
    pairs = list(table.items())
    if options["maxsize"] is not None:  # each key, its result, and the class of their link
        start = next((at for at, it in enumerate(held) if any(it is key for key in table)), 0)
        links = held[start : start + 3 * len(pairs)]
        pairs = list(zip(links[::3], links[1::3], strict=False))
    for key, result in pairs:
        parts = key if type(key) is tuple else (key,)
        count = next((at for at, it in enumerate(parts) if it is marker), None)
        if count is None:
            yield _CachedCall(parts[: len(parts) // 2] if options["typed"] else parts, {}, result)
            continue
        named = parts[count + 1 :]
        if options["typed"]:  # the class of each argument follows
            named = named[: (len(named) - count) * 2 // 3]
        yield _CachedCall(parts[:count], dict(zip(named[::2], named[1::2], strict=True)), result)


def _lru_cache(fields: Fields, inner: Any) -> Making:
    """A cache cannot be written to, so its calls are made again, and given their old results."""
    decorate = functools.lru_cache(fields.value("maxsize", int | None), fields.flag("typed"))
    if not (entries := fields.state.groups("entries")):
        yield decorate(inner)
        return
    replayed: list[Any] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        return replayed[0] if replayed else inner(*args, **kwargs)

    yield (cache := functools.update_wrapper(decorate(call), inner))
    yield Stage.RESTORING if fields.table.order else Stage.HASHING
    for entry in entries:
        arguments, keywords = entry.values("arguments"), entry.members("keywords")
        fields.table.check_weights([*arguments, *keywords.values()])
        replayed[:] = [entry.value("result")]
        cache(*arguments, **keywords)
    replayed.clear()


def _cached_property(fields: Fields, inner: Any) -> object:
    made = functools.cached_property(inner)
    if is_special(name := fields.text("name")):
        raise ValueError("a cached property cannot have a special name")
    fields.table.sandbox.masking.note_names([name])
    made.attrname = name
    return made


_WRAPPERS: dict[str, Callable[[Fields, Any], Any]] = {
    "staticmethod": lambda fields, inner: staticmethod(inner),
    "classmethod": lambda fields, inner: classmethod(inner),
    "cached_property": _cached_property,
    "mappingproxy": lambda fields, inner: MappingProxyType(inner),
    "ref": lambda fields, inner: weakref.ref(inner),
    "proxy": lambda fields, inner: weakref.proxy(inner),
    "contextmanager": lambda fields, inner: contextlib.contextmanager(inner),
    "singledispatch": lambda fields, inner: functools.singledispatch(inner),
    "lru_cache": _lru_cache,
    "vectorize": lambda fields, inner: np.vectorize(
        inner,
        fields.value("otypes", str | None),
        excluded=fields.values("excluded", int | str),
        cache=fields.flag("cache"),
        signature=fields.value("signature", str | None),
    ),
    "errstate": lambda fields, inner: np.errstate(
        **{name: fields.value(name, str | None) for name in _ERRSTATE_OPTIONS}
    )(inner),
}


@remakes("wrapper", has_weight=True)
def _wrap(fields: Fields) -> Making:
    wrap, inner = fields.choice("form", _WRAPPERS), fields.value("inner")
    if fields.text("form") in _COPY_ATTRIBUTES and _has_unchecked_members(inner):
        raise ValueError("it would copy the members of a module or of a library's class")
    if fields.text("form") == "lru_cache":
        yield from wrap(fields, inner)
        return
    yield (made := wrap(fields, inner))
    if fields.text("form") == "singledispatch":
        yield Stage.HASHING
        classes, functions = fields.state.values("classes"), fields.state.values("functions")
        for cls, function in zip(map(unguarded, classes), functions, strict=True):
            if issubclass(type(cls), type):
                made.register(cls, function)


def _describe_cache(survey: Survey, cache: Any) -> Json:
    record = _wrapper(survey, "lru_cache", cache.__wrapped__, **cache.cache_parameters())
    entries = list(_entries(cache))
    survey.chores.append(functools.partial(_add_entries, survey, survey.current, entries))
    return record


def _describe_vectorize(survey: Survey, vectorized: Any) -> Json:
    otypes = vectorized.otypes
    options = {
        "otypes": otypes and "".join(np.dtype(it).char for it in otypes),
        "excluded": survey.values(sorted(vectorized.excluded, key=str)),
        "cache": bool(vectorized.cache),
        "signature": vectorized.signature,
    }
    return _wrapper(survey, "vectorize", vectorized.pyfunc, **options)


DESCRIBERS: dict[type, Callable[[Survey, Any], Json]] = {
    MethodType: _describe_method,
    CellType: _describe_cell,
    np.vectorize: _describe_vectorize,
    **dict.fromkeys([BuiltinMethodType, MethodWrapperType], _describe_member),
    **dict.fromkeys([MethodDescriptorType, WrapperDescriptorType], _describe_member),
    **dict.fromkeys([weakref.ref, weakref.ProxyType, weakref.CallableProxyType], _describe_weak),
    staticmethod: lambda survey, it: _wrapper(survey, "staticmethod", it.__func__),
    classmethod: lambda survey, it: _wrapper(survey, "classmethod", it.__func__),
    MappingProxyType: lambda survey, it: _wrapper(survey, "mappingproxy", gc.get_referents(it)[0]),
    functools.cached_property: lambda survey, it: _wrapper(
        survey, "cached_property", it.func, name=it.attrname or ""
    ),
    CACHE_WRAPPER: _describe_cache,
}
