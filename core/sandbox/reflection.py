"""Guards for what reads or writes attributes by name, or makes classes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import string
import types
from collections.abc import Callable, Iterator
from typing import Any

from recursive.core.frontend import support
from recursive.core.objects.introspection import is_class
from recursive.core.objects.mro import ABSENT
from recursive.core.objects.stored import unguarded
from recursive.core.sandbox import members
from recursive.core.sandbox.guards import GuardRegistry
from recursive.core.sandbox.names import is_own
from recursive.core.sandbox.proxies import Forbidden, Guarded, Namespace, exact
from recursive.core.sandbox.sandbox import Sandbox

GUARDS = GuardRegistry()

# Attributes by name


@GUARDS.function("builtins:getattr")
def _getattr(sandbox: Sandbox, _: Any, owner: object, name: str, default: Any = ABSENT, /) -> Any:
    if sandbox.attributes.is_known_free(owner, name):
        return getattr(owner, name) if default is ABSENT else getattr(owner, name, default)
    try:
        return sandbox.read(owner, name)
    except AttributeError:
        if default is ABSENT:
            raise
        return default


@GUARDS.function("builtins:hasattr")
def _hasattr(sandbox: Sandbox, _: Any, owner: Any, name: str, /) -> bool:
    if sandbox.attributes.is_known_free(owner, name):
        return hasattr(owner, name)
    try:
        sandbox.read(owner, name)
    except AttributeError:
        return False
    except Forbidden:
        if sandbox.attributes.is_free_on(owner, exact(name)) or not _is_there(owner, exact(name)):
            raise  # it came from a property, or there is no telling
    return True


def _is_there(owner: object, name: str) -> bool:
    """Whether the attribute exists. Confined code may know that even where it may not read it."""
    return name in dir(unguarded(owner)) or hasattr(type(unguarded(owner)), name)


@GUARDS.function("builtins:setattr")
def _setattr(sandbox: Sandbox, _: Any, owner: object, name: str, value: object, /) -> None:
    sandbox.attributes.write(owner, name, value)


@GUARDS.function("builtins:delattr")
def _delattr(sandbox: Sandbox, _: Any, owner: object, name: str, /) -> None:
    sandbox.attributes.check_write(owner, name := exact(name))
    delattr(owner, name)


@GUARDS.function("builtins:vars")
def _vars(sandbox: Sandbox, _: Any, owner: object, /) -> Any:
    try:
        return sandbox.attributes.namespace(owner)
    except AttributeError:
        raise TypeError("vars() argument must have __dict__ attribute") from None


@GUARDS.member(object, "__getattribute__")
def _getattribute(sandbox: Sandbox, method: Any, owner: object, name: str, /) -> Any:
    if sandbox.attributes.is_free(type(owner), name := exact(name)):
        return method(owner, name)
    return sandbox.read(owner, name)


@GUARDS.member(object, "__setattr__", "__delattr__")
@GUARDS.member("recursive.module", "add_module", "register_buffer", "register_parameter")
def _change(
    sandbox: Sandbox, method: Any, owner: object, name: str, *rest: Any, **more: Any
) -> Any:
    sandbox.attributes.check_write(owner, name := exact(name))
    return method(owner, name, *rest, **more)


@GUARDS.setter(object, "__class__")
def _set_class(sandbox: Sandbox, owner: object, cls: Any) -> Any:
    if not (is_own(type(owner)) and is_class(cls) and is_own(cls)):
        sandbox.require("builtins", "change the class of a library's object")
    return cls


@GUARDS.function("operator:attrgetter")
def _attrgetter(sandbox: Sandbox, make: Any, *paths: str) -> Guarded:
    steps = [exact(path).split(".") for path in paths]

    def get(owner: object) -> Any:
        found = tuple(functools.reduce(sandbox.read, names, owner) for names in steps)
        return found[0] if len(found) == 1 else found

    return Guarded(make(*map(".".join, steps)), get)


@GUARDS.function("operator:methodcaller")
def _methodcaller(sandbox: Sandbox, make: Any, name: str, /, *args: Any, **kwargs: Any) -> Guarded:
    original = make(name := exact(name), *args, **kwargs)
    return Guarded(original, lambda owner: sandbox.read(owner, name)(*args, **kwargs))


@GUARDS.member(str, "format", "format_map")
def _format(sandbox: Sandbox, method: Any, template: str, /, *args: Any, **kwargs: Any) -> Any:
    if not members.reads_attributes(template := exact(template)):
        return method(template, *args, **kwargs)
    if method is str.format_map:
        (kwargs,), args = args, ()
    return _Formatter(sandbox).vformat(_numbered(template, itertools.count()), args, kwargs)


def _numbered(template: str, numbers: Iterator[int]) -> str:
    """Spell out automatic numbers, which `string.Formatter` misses in a field such as `{.real}`."""
    parts = []
    for text, field, spec, conversion in string.Formatter().parse(template):
        parts.append(text.replace("{", "{{").replace("}", "}}"))
        if field is not None:
            number = next(numbers) if field[:1] in ("", ".", "[") else ""
            suffix = f"!{conversion}" if conversion else ""
            parts.append(f"{{{number}{field}{suffix}:{_numbered(spec or '', numbers)}}}")
    return "".join(parts)


class _Formatter(string.Formatter):
    """`str.format`, with each attribute in a field read through the sandbox."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._read = sandbox.read

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        first = re.split(r"[.[]", field_name)[0]
        value, key = super().get_field(first, args, kwargs)
        for step in re.findall(r"\[[^]]*]?|\.?[^.[]+|\.", field_name[len(first) :]):
            if step.startswith("."):
                value = self._read(value, step[1:])
            else:
                value, _ = super().get_field(f"0{step}", [value], {})
        return value, key


# The steps of `match` and `**`. Stored code calls them by name, and so with any arguments.


@GUARDS.function(f"{support.__name__}:match_class")
def _match_class(
    sandbox: Sandbox, original: Any, subject: object, cls: Any, count: int, names: Any, /
) -> Any:
    return original(subject, unguarded(cls), count, names, sandbox.admit(getattr))


@GUARDS.function(f"{support.__name__}:match_keys", f"{support.__name__}:merge_mapping")
def _on_mapping(sandbox: Sandbox, original: Any, mapping: object, other: object, /) -> Any:
    """Guard the functions that would call the `get` or the `update` of any object."""
    if not support.is_mapping(mapping):
        raise TypeError(f"{type(mapping).__name__!r} object is not a mapping")
    return original(mapping, other)


# Classes and functions


@GUARDS.function("builtins:type")
def _type(sandbox: Sandbox, _: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs:
        kind = type(args[0])
        return sandbox.admit(dict if kind is Namespace else type(unguarded(args[0])))
    sandbox.require("builtins", "make a class with `type`")
    return type(*args, **kwargs)


@GUARDS.function("builtins:issubclass")
def _issubclass(sandbox: Sandbox, _: Any, cls: Any, classes: Any, /) -> bool:
    """A class of the program's cannot have a `__subclasscheck__`, which would see the real one."""
    return issubclass(unguarded(cls), classes)


@GUARDS.function("abc:ABCMeta", "enum:Enum", "enum:Flag", "enum:IntEnum", "enum:IntFlag")
@GUARDS.function("enum:StrEnum", "types:FunctionType")
def _construct(sandbox: Sandbox, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    sandbox.require("builtins", f"call `{cls.__name__}`")
    return cls(*args, **kwargs)


@GUARDS.function("recursive:Attribute")
def _attribute_marker(sandbox: Sandbox, cls: Any, /, value: object, type: object) -> Any:
    """The type is dropped: it may be text, which would be evaluated."""
    return cls(value, Any)


@GUARDS.function("types:SimpleNamespace")
def _simple_namespace(sandbox: Sandbox, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    made = cls()
    sandbox.attributes.namespace(made).update(*args, **kwargs)
    return made


@GUARDS.function("functools:wraps")
def _wraps(sandbox: Sandbox, _: Any, wrapped: Any) -> Callable[[Any], Any]:
    def update(wrapper: Any) -> Any:
        for name in sorted(members.LABELS - {"__module__"}):
            with contextlib.suppress(AttributeError):
                sandbox.attributes.write(wrapper, name, sandbox.read(wrapped, name))
        if type(wrapper) is type(wrapped) is types.FunctionType and is_own(wrapped):
            vars(wrapper).update(vars(wrapped), __wrapped__=wrapped)
        return wrapper

    return update


@GUARDS.function("inspect:getfullargspec")
def _argument_spec(sandbox: Sandbox, original: Any, func: Any) -> Any:
    """Annotations are left out: they hold real classes, at any depth."""
    spec = original(unguarded(func))
    keywords = spec.kwonlydefaults
    return spec._replace(
        defaults=spec.defaults and tuple(map(sandbox.admit, spec.defaults)),
        kwonlydefaults=keywords and {name: sandbox.admit(keywords[name]) for name in keywords},
        annotations={},
    )


@GUARDS.function("inspect:signature", "inspect:isclass", "inspect:isfunction")
def _inspect(sandbox: Sandbox, original: Any, subject: object, /) -> Any:
    """With no options, since one of them evaluates annotations."""
    return original(unguarded(subject))
