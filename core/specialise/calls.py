"""Calls: Python functions are inlined, classes make records, and the library has rules."""

from __future__ import annotations

import abc
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, cast

from numpy.lib.stride_tricks import as_strided

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.base.function import Function
from recursive.core.base.program import Program
from recursive.core.declarations import Overloads, overloads_of
from recursive.core.ir import Value
from recursive.core.objects.checkers import is_checker
from recursive.core.objects.directives import Scripted, ScriptedObject, is_ignored, is_unused
from recursive.core.objects.gradients import follow_defaults
from recursive.core.objects.instances import PLAIN
from recursive.core.objects.libraries import is_generated, is_large_library
from recursive.core.objects.mro import class_member
from recursive.core.objects.stored import ClassCache, marshaller_of
from recursive.core.specialise import attributes, dicts, sequences, subroutines, symbols
from recursive.core.specialise.context import Context
from recursive.core.specialise.examples import example_of
from recursive.core.specialise.heap import CONTENTS
from recursive.core.specialise.loading import is_plain_class, is_plain_tuple
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import Built, Known, Record, Symbol, class_of, no_native_form
from recursive.core.support.errors import ArgumentError, CompileError
from recursive.core.support.remedies import Remedy

MAX_INLINE_DEPTH = 32
MAX_RECURSION = 6
Keywords = Mapping[str, Symbol]
Defaults = Callable[[str], Symbol | None]


@dataclass(frozen=True)
class Closure:
    """Makes a nested function from its cells, followed by its defaults."""

    cls: ClassVar[type] = types.FunctionType
    function: Function
    defaults: tuple[str, ...]

    def __call__(self, *parts: Any) -> object:
        count = len(parts) - len(self.defaults)
        defaults = dict(zip(self.defaults, parts[count:], strict=True))
        return self.function.instantiate(parts[:count], defaults)


@dataclass(frozen=True)
class GeneratorMaker:
    """Makes a generator from the values of its graph's parameters."""

    cls: ClassVar[type] = types.GeneratorType
    function: Function

    def __call__(self, *parts: object) -> object:
        return self._generator(*parts)

    @functools.cached_property
    def _generator(self) -> Callable[..., object]:
        return self.function.emit(self.function.graph)


@dataclass(frozen=True)
class Overloaded:
    """Binds a method that `__overloads__` declares."""

    cls: ClassVar[type] = types.MethodType
    overloads: Overloads
    program: Program
    name: str

    def __call__(self, owner: object) -> object:
        return self.program.get_attribute(owner, self.name)


def call(
    cx: Context, callee: Symbol, args: Sequence[Symbol], kwargs: Keywords = symbols.NO_KEYWORDS
) -> Symbol:
    callee = cx.member(callee)
    if symbols.is_built(callee, types.MethodType):
        return call(cx, callee.parts[0], [callee.parts[1], *args], kwargs)
    if symbols.is_built(callee, getattr):
        owner, name = callee.parts[0], cx.constant(callee.parts[1], "the method's name")
        owner = cx.member(owner)
        return call(cx, Known(cx.rules.member(owner, name)), [owner, *args], kwargs)
    if symbols.is_built(callee, symbols.make_partial):
        function, leading, preset = callee.parts
        all_args = [*sequences.items(cx, leading), *args]
        return call(cx, function, all_args, {**spread_keywords(cx, preset), **kwargs})
    if isinstance(callee, Built) and isinstance(callee.maker, Closure):
        count = len(callee.parts) - len(callee.maker.defaults)
        defaults = dict(zip(callee.maker.defaults, callee.parts[count:], strict=True))
        return _enter(cx, callee.maker.function, callee.parts[:count], defaults.get, args, kwargs)
    if isinstance(callee, Built) and isinstance(callee.maker, Overloaded):
        args = [*callee.parts, *args]
        return call(cx, Known(_select(cx, callee.maker.overloads, args, kwargs)), args, kwargs)
    if isinstance(callee, Known):
        return _call_constant(cx, callee.value, args, kwargs)
    if isinstance(callee, Record) and callee.cls is types.FunctionType:
        return _call_function(cx, callee.example, args, kwargs, holder=callee)
    if isinstance(callee, Value) and issubclass(class_of(callee), Scripted):
        return call(cx, attributes.load_member(cx, callee, "original"), args, kwargs)
    if issubclass(class_of(callee), ScriptedObject) and "__call__" in vars(class_of(callee)):
        return call(cx, _main_method(cx, attributes.behind_handle(cx, callee)), args, kwargs)
    if method := attributes.special_method(callee, "__call__"):
        return call(cx, method, args, kwargs)
    examples = cx.loader.examples.get(callee) if isinstance(callee, Value) else None
    if examples and hasattr(type(examples[0]), "__get__"):  # a function of an extension module
        raise symbols.no_rule_for(examples[0])
    raise no_native_form("calling", callee)


def _main_method(cx: Context, model: Symbol) -> Symbol:
    """What a call of the handle on `model` runs."""
    name = "__call__" if attributes.special_method(model, "__call__") else "forward"
    if symbols.is_missing(method := attributes.get_attribute(cx, model, name)):
        raise no_native_form("calling", model)
    return method


def spread_keywords(cx: Context, mapping: Symbol) -> dict[str, Symbol]:
    if not dicts.is_dict(mapping := cx.member(mapping)):
        raise no_native_form("`**` of", mapping)
    keys = dicts.keys(cx, mapping)
    spread = {cx.constant(key, "a keyword"): dicts.lookup(cx, mapping, key) for key in keys}
    cx.ir.guard(all(isinstance(name, str) for name in spread))
    return spread


def _call_constant(cx: Context, callee: Any, args: Sequence[Symbol], kwargs: Keywords) -> Symbol:
    if cx.confinement and (result := cx.confinement.call(cx, callee, args, kwargs)) is not None:
        return result
    if (result := cx.rules.apply(cx, callee, args, kwargs)) is not None:
        return result
    if intrinsic := cx.program.intrinsic(callee):
        return cast(Symbol, intrinsic.inline(cx, args, kwargs))
    if type(callee) is types.FunctionType:
        return _call_function(cx, callee, args, kwargs)
    if isinstance(callee, type):
        return _construct(cx, callee, args, kwargs)
    raise symbols.no_rule_for(callee)


def _call_function(
    cx: Context,
    fn: types.FunctionType,
    args: Sequence[Symbol],
    kwargs: Keywords,
    holder: Record | None = None,
    replacement: Symbol | None = None,
) -> Symbol:
    """`holder` is there if `fn` is only an example, and other calls bring other closures."""
    if is_unused(fn):
        cx.ir.exit()
    if is_ignored(fn):
        raise Unsupported(f"`{fn.__qualname__}` is marked `@ignore`", Remedy.UNIGNORE)
    if is_checker(fn):
        return _call_checked(cx, fn, args, kwargs, holder)
    is_needed = is_large_library(fn) and not cx.target.keeps_objects  # there is no other way
    if not (cx.program.is_compiled(fn) or cx.rules.is_inlined(fn) or is_needed):
        raise symbols.no_rule_for(fn)
    if overloads := overloads_of(fn):
        _select(cx, overloads, args, kwargs)
    try:
        function = cx.program.function(fn)
    except CompileError as error:
        raise Unsupported(error.message) from None
    if differentiated := follow_defaults(fn):
        cx.assumptions.about_function(differentiated)
    holder = holder or cx.loader.assume_definition(fn)
    cx.called.add(fn)

    def part(name: str) -> Symbol:
        if holder:
            return cx.heap.read(holder, name)
        return cx.loader.adopt_constant(getattr(fn, name), (fn.__code__, name))

    def default(name: str) -> Symbol | None:
        if name in (fn.__kwdefaults__ or ()):
            return dicts.lookup(cx, part("__kwdefaults__"), Known(name))
        positional = fn.__code__.co_varnames[: fn.__code__.co_argcount]
        values = sequences.items(cx, part("__defaults__")) if fn.__defaults__ else ()
        return dict(zip(reversed(positional), reversed(values), strict=False)).get(name)

    if holder:
        cx.heap.expect_same(holder, "__code__", "__globals__")
    cells = sequences.items(cx, part("__closure__")) if fn.__closure__ else ()
    marshaller = marshaller_of(fn.__globals__)
    is_inside = marshaller is marshaller_of(cx.frame.function.namespace)
    if is_inside or not (marshaller and marshaller.stands_before(cx.program)):
        return _enter(cx, function, cells, default, args, kwargs, replacement)
    given = [it for it in (*args, *kwargs.values()) if not _is_loaded(cx, it)]
    _expect_plain(cx, fn, given)
    result = _enter(cx, function, cells, default, args, kwargs, replacement)
    _expect_plain(cx, fn, [result])
    return result


def _call_checked(
    cx: Context,
    fn: types.FunctionType,
    args: Sequence[Symbol],
    kwargs: Keywords,
    holder: Record | None,
) -> Symbol:
    from recursive.core.declarations.checked import stand_in_for  # late: few programs need it

    if holder and holder.pointer:
        with cx.ir.at_entry():
            cx.ir.guard(cx.ir.is_object(holder.pointer, fn))
    return _call_function(cx, stand_in_for(fn), args, kwargs)


def _is_loaded(cx: Context, symbol: Symbol) -> bool:
    return ClassCache.about(class_of(cx.member(symbol))) is not None


def _expect_plain(cx: Context, fn: types.FunctionType, crossing: Sequence[Symbol]) -> None:
    """Loaded code has its own copies of the caller's classes, which only the base tier converts."""
    for symbol in map(cx.member, crossing):
        if isinstance(symbol, Built) and class_of(symbol) is tuple:
            _expect_plain(cx, fn, symbol.parts)
        elif class_of(symbol) not in PLAIN:
            what = f"{symbols.describe(symbol)} is translated for the loaded `{fn.__qualname__}`"
            raise Unsupported(what, Remedy.USE_ORIGINAL)


def _select(cx: Context, overloads: Overloads, args: Sequence[Symbol], kwargs: Keywords) -> object:
    example = _sized_example_of if overloads.asks_for_sizes else example_of
    examples = {name: example(cx, value) for name, value in kwargs.items()}
    with cx.ir.exiting_on(ArgumentError):
        return overloads.select([example(cx, a) for a in args], examples, cx.program.check_types)


def _sized_example_of(cx: Context, symbol: Symbol) -> Any:
    """As `example_of`, but each array has its real shape."""
    if not symbols.is_array(symbol := cx.member(symbol)):
        return example_of(cx, symbol, _sized_example_of)
    if None in (shape := cast(Any, symbols.array_type(symbol).shape)):
        what = "the overload depends on the shape of an array, which is known only at run time"
        raise Unsupported(what, Remedy.CONSTANT)
    return as_strided(example_of(cx, symbol), shape, [0] * len(shape))


def _bind(
    cx: Context,
    signature: inspect.Signature,
    defaults: Defaults,
    args: Sequence[Symbol],
    kwargs: Keywords,
) -> list[Symbol]:
    with cx.ir.exiting_on(TypeError):
        given = signature.bind_partial(*args, **kwargs).arguments
    values: list[Symbol] = []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            values.append(symbols.tuple_of(given.get(name, ())))
        elif parameter.kind is parameter.VAR_KEYWORD:
            values.append(
                dicts.new_dict(cx, ((Known(k), v) for k, v in given.get(name, {}).items()))
            )
        else:
            values.append(given.get(name) or defaults(name) or cx.ir.exit())
    return values


def _enter(
    cx: Context,
    function: Function,
    cells: Sequence[Symbol],
    defaults: Defaults,
    args: Sequence[Symbol],
    kwargs: Keywords,
    replacement: Symbol | None = None,
) -> Symbol:
    values = (*cells, *_bind(cx, function.graph.signature, defaults, args, kwargs))
    if function.graph.is_generator:
        started = Built(GeneratorMaker(function), values)
        return cx.heap.new(types.GeneratorType, cx.site, {CONTENTS: started})
    result = inline(cx, function, values, replacement=replacement)
    if replacement and not symbols.is_constant(cx.member(result), None):
        cx.ir.exit()
    return replacement or result


def inline(cx: Context, function: Function, values: Sequence[Symbol], **roles: Any) -> Symbol:
    """A function that recurses deeply is called instead, if the target can."""
    depth = sum(frame.function is function for frame in cx.frames)
    if depth >= MAX_RECURSION or function in cx.speculation.recursive:
        # Starting again saves trying every path down to the limit.
        cx.speculation.restart_if_new(cx.speculation.recursive, function)
        may_call = cx.target.has_subroutines and cx.profile.calls_subroutines
        if may_call and not (cx.is_atomic or any(roles.values())):
            return subroutines.call(cx, function, values)
        raise Unsupported(f"`{function.graph.qualified_name}` is recursive", Remedy.LOOP)
    if len(cx.frames) >= MAX_INLINE_DEPTH:
        raise Unsupported(f"calls are nested more than {MAX_INLINE_DEPTH} deep", Remedy.LOOP)
    return cx.inline(function, values, **roles)


def _construct(cx: Context, cls: type, args: Sequence[Symbol], kwargs: Keywords) -> Symbol:
    cx.assumptions.about_class(cls)
    new, init = (class_member(cls, name) for name in ("__new__", "__init__"))
    if is_plain_tuple(cls) and hasattr(cls, "_fields") and is_generated(cls.__new__):  # type: ignore[arg-type]
        return symbols.tuple_of(_bind_generated(cx, cls, args, kwargs).values(), cls)
    if (
        not is_plain_class(cls)
        or type(cls) not in (type, abc.ABCMeta)
        or new is not vars(object)["__new__"]
        or not (init is vars(object)["__init__"] or isinstance(init, types.FunctionType))
        or hasattr(cls, "__del__")
        or inspect.isabstract(cls)
    ):
        if is_large_library(cls):
            raise symbols.no_rule_for(cls)
        raise Unsupported(
            f"making a `{cls.__name__}` has no native form", Remedy.PLAIN_CLASS, Remedy.about(cls)
        )
    cx.program.see(cls)
    made = cx.heap.new(cls, cx.site, {})
    if not isinstance(init, types.FunctionType):
        cx.ir.guard(not args and not kwargs)
    elif is_generated(init):
        with cx.atomically():
            _fill_dataclass(cx, made, _bind_generated(cx, cls, args, kwargs))
            if "__post_init__" in init.__code__.co_names:  # not if only a subclass has one
                call(cx, attributes.get_attribute(cx, made, "__post_init__"), [])
    else:
        _call_function(cx, init, [made, *args], kwargs, replacement=made)
    return made


def _bind_generated(cx: Context, cls: type, args: Sequence[Symbol], kwargs: Keywords) -> Keywords:
    signature = inspect.signature(cls)
    cx.assumptions.about_function(cls.__new__ if is_plain_tuple(cls) else cls.__init__)  # type: ignore[arg-type, misc]
    factories = {
        field.name: field.default_factory
        for field in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ())
        if field.default_factory is not dataclasses.MISSING
    }

    def default(name: str) -> Symbol | None:
        if name in factories:
            return call(cx, cx.loader.adopt_constant(factories[name], (cls, name)), [])
        value = signature.parameters[name].default
        return None if value is signature.empty else cx.loader.adopt_constant(value, (cls, name))

    return dict(zip(signature.parameters, _bind(cx, signature, default, args, kwargs), strict=True))


def _fill_dataclass(cx: Context, made: Record, values: Keywords) -> None:
    fields = dataclasses.fields(made.cls)
    if {field.name for field in fields} != values.keys():
        raise Unsupported(f"`{made.cls.__name__}` has fields that its constructor does not take")
    is_frozen = class_member(made.cls, "__dataclass_params__").frozen
    store = attributes.set_plainly if is_frozen else attributes.set_attribute
    for field in fields:
        store(cx, made, field.name, values[field.name])
