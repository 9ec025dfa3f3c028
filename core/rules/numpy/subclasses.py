"""Operations on memory maps and other ordinary subclasses of `ndarray`.

    y = x[2:] * 2          %v = slice(%x)          x is Subclassed(%x, parent)
                           %y = multiply(%v, 2)    y is Subclassed(%y, parent), or just %y

The usual rule computes on the plain arrays. Probes then show which class NumPy gives to the
result, and from which operand that takes its attributes. The instance is made only when
Python is to see it. That is right because `__array_finalize__` only copies attributes, so that a
chain of results ends as one step would.
"""

from __future__ import annotations

import copy
import functools
import operator
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from recursive.annotations.layout import Layout
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Instance
from recursive.core.analysis import array_finalize
from recursive.core.analysis.aliases import viewed_array
from recursive.core.ir import Graph, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.array_subclasses import Subclassed, own_bases
from recursive.core.objects.directives import Marked
from recursive.core.objects.mro import class_member
from recursive.core.ops import objects, python
from recursive.core.rules import Context, Size, Symbol, Unsupported, python_calls, registry
from recursive.core.rules.numpy import indexing
from recursive.core.specialise import calls, sequences, symbols
from recursive.core.specialise.boxing import Boxer
from recursive.core.specialise.symbols import (
    NO_KEYWORDS,
    NONE,
    Built,
    Known,
    array_type,
    class_of,
    is_array,
    is_subclassed,
    is_tuple,
)
from recursive.core.support.errors import CompileError
from recursive.core.support.remedies import Remedy

Keywords = Mapping[str, Symbol]
Apply = Callable[[Context, object, Sequence[Symbol], Keywords], Symbol | None]

_BUILTINS = (abs, bool, copy.copy, divmod, float, int, len, operator.index, operator.truth)
"""Those that compute on an array, as opposed to keeping it, iterating or asking for its class."""
_RESHAPING = (np.reshape, np.ndarray.reshape)


def apply(
    plainly: Apply, cx: Context, callee: Any, args: Sequence[Symbol], kwargs: Keywords
) -> Symbol | None:
    """`Rules.apply`, given the one that knows nothing of subclasses."""
    if not (cx.loader.has_subclasses and _computes(callee)):
        return plainly(cx, callee, args, kwargs)
    given = [*args, *kwargs.values()]
    is_builtin = callee in _BUILTINS  # none of which looks inside a container
    found = (
        [*filter(is_subclassed, map(cx.member, given))] if is_builtin else _subclassed_in(cx, given)
    )
    is_nested, cx.is_in_array_rule = cx.is_in_array_rule, cx.is_in_array_rule or not is_builtin
    try:
        if not found:
            return plainly(cx, callee, args, kwargs)
        if is_nested:  # the outer rule has found it in a container, and would lose its class
            reason = f"a long or growing list of {symbols.describe(found[0])} has no native form"
            raise Unsupported(reason, Remedy.AS_ARRAY)
        is_attribute = isinstance(callee, types.GetSetDescriptorType)
        reference = callee.__get__ if is_attribute else callee
        return computed(cx, reference, functools.partial(plainly, cx, callee), args, kwargs)
    finally:
        cx.is_in_array_rule = is_nested


def computed(
    cx: Context,
    reference: Any,
    compute: Callable[[Sequence[Symbol], Keywords], Symbol | None],
    args: Sequence[Symbol],
    kwargs: Keywords = NO_KEYWORDS,
) -> Symbol | None:
    """What `compute` gives for the plain arrays, with the classes that `reference` would give."""
    given = [*args, *kwargs.values()]
    with cx.atomically():
        operands = [*_arrays_in(cx, given)]
        plains = [_plain(cx, it) for it in given]
        result = compute(plains[: len(args)], dict(zip(kwargs, plains[len(args) :], strict=True)))
        if result is None or not _may_be_wrapped(cx, result):
            return result
        if reference in _RESHAPING and is_subclassed(whole := cx.member(given[0])):
            assert isinstance(result, Value)
            if _is_view(result, whole) and not issubclass(class_of(whole), Marked):
                return _derived(cx, result, whole, whole.parts[1])
        example = _probe(cx, reference, operands, plains, list(kwargs))
        return _like(cx, result, example, operands)


def operate(
    cx: Context, op: python.Operator, compute: Callable[..., Symbol], *operands: Symbol
) -> Symbol:
    """`compute(cx, op, *operands)` is the rule for plain arrays."""
    result = computed(cx, op.reference, lambda plains, _: compute(cx, op, *plains), operands)
    assert result
    return result


def item(cx: Context, array: Symbol, key: Symbol) -> Symbol:
    whole = symbols.plain_array(array)
    assert is_array(whole)
    return _part(cx, array, indexing.get(cx, whole, key))


def row(cx: Context, array: Symbol, position: Size) -> Symbol:
    whole = symbols.plain_array(array)
    assert is_array(whole)
    return _part(cx, array, indexing.row(cx, whole, position))


def _plain(cx: Context, symbol: Symbol) -> Symbol:
    """Without the subclass, also inside tuples and lists."""
    if is_subclassed(symbol := cx.member(symbol)) or not _subclassed_in(cx, [symbol]):
        return symbols.plain_array(symbol)
    items = [_plain(cx, it) for it in sequences.items(cx, symbol)]
    return symbol.with_parts(items) if is_tuple(symbol) else sequences.new_list(cx, items)


def _computes(callee: object) -> bool:
    is_numeric = registry.home_of(callee).partition(".")[0] in ("math", "numpy", "scipy")
    return is_numeric or any(callee is it for it in _BUILTINS)


def _arrays_in(cx: Context, given: Sequence[Symbol]) -> Iterator[Symbol]:
    """In the order in which `_probe` meets them."""
    for symbol in map(cx.member, given):
        if is_array(symbol) or is_subclassed(symbol):
            yield symbol
        elif is_tuple(symbol) or _is_short_list(cx, symbol):
            yield from _arrays_in(cx, sequences.items(cx, symbol))


def _is_short_list(cx: Context, symbol: Symbol) -> bool:
    if isinstance(symbol, Value) or class_of(symbol) is not list:
        return False
    length = sequences.length(cx, symbol)
    return isinstance(length, int) and length <= sequences.MAX_UNROLLED


def _subclassed_in(cx: Context, given: Sequence[Symbol]) -> list[Built]:
    return [it for it in _arrays_in(cx, given) if is_subclassed(it)]


def _may_be_wrapped(cx: Context, result: Symbol) -> bool:
    """A reduction of a subclass gives an array of rank 0 in place of NumPy's scalar."""
    if scalar := symbols.scalar_type(result):
        return not scalar.is_python
    if is_tuple(result):
        return any(_may_be_wrapped(cx, part) for part in result.parts)
    return not isinstance(result, Known)


# Results


def _part(cx: Context, array: Symbol, part: Symbol) -> Symbol:
    """What indexing gives. `np.memmap` makes a plain array of whatever is not in its file."""
    if not (is_subclassed(array) and is_array(part)):
        return part
    parent = array.parts[1]
    if issubclass(class_of(array), Marked):
        return part
    if class_of(array) is not np.memmap:
        return _derived(cx, part, array, parent)
    if isinstance(parent, Known) or not _is_view(part, array):
        return part
    if (has_items := cx.ir.has_items(part)) is False:
        return part
    if not cx.is_cautious:
        return _derived(cx, part, array, parent)
    return cx.flow.branch(has_items, lambda: [_derived(cx, part, array, parent)], lambda: [part])[0]


def _is_view(array: Value, whole: Built) -> bool:
    assert isinstance(whole.parts[0], Value)
    return viewed_array(array) is viewed_array(whole.parts[0])


def _derived(cx: Context, array: Value, like: Built, parent: Symbol) -> Built:
    ir, cls = cx.ir, class_of(like)
    _check_hooks(cx, cls)
    is_mapped = cls is np.memmap and isinstance(parent, Value)
    if is_mapped:  # an empty view is in no file
        ir.guard(ir.has_items(array))
    unmade = Built(Subclassed(cls), (array, parent, NONE))
    if not cx.speculation.makes_subclasses:
        cx.has_unmade_subclasses = True
        return unmade
    boxed = Boxer(ir, cx.heap).box(unmade)
    made = ir.emit(objects.UNBOX, [boxed, ir.exit_target()], Instance(cls))
    if isinstance(parent, Value):
        cx.loader.examples[made] = cx.loader.examples_of(parent)
    is_detached = cls is np.memmap and not is_mapped
    return Built(unmade.maker, (array, parent if is_detached else made, made), made)


def _like(cx: Context, result: Symbol, example: Any, operands: Sequence[Symbol]) -> Symbol:
    """The result, with the classes and parents that the probes' result has."""
    if isinstance(example, tuple | list):
        items = sequences.items(cx, result)
        if len(items) != len(example):
            raise _undecided(operands)
        classed = [_like(cx, *pair, operands) for pair in zip(items, example, strict=True)]
        return result.with_parts(classed) if is_tuple(result) else sequences.new_list(cx, classed)
    if not isinstance(example, _ProbedArray):
        if not (isinstance(result, Known) or symbols.scalar_type(result)):
            raise _undecided(operands)
        return result
    if example.operand is not None:
        if result is not symbols.plain_array(operands[example.operand]):
            raise _undecided(operands)
        return operands[example.operand]
    if example.cls is not np.ndarray and symbols.scalar_type(result):
        result = calls.call(cx, Known(np.array), [result])
    if not is_array(result) or array_type(result).rank != example.rank:
        raise _undecided(operands)
    if result in map(symbols.plain_array, operands):  # the rule saw no need for a new object
        result = indexing.select(cx, result, [])
    if example.cls is np.ndarray:
        return result
    like = next(it for it in operands if is_subclassed(it) and class_of(it) is example.cls)
    if issubclass(example.cls, Marked):
        raise _undecided(operands)
    if example.owns_data:  # ours would be a view of a plain array
        reason = f"only NumPy can make a copy that is {symbols.describe(like)} too"
        raise Unsupported(reason, Remedy.AS_ARRAY)
    if example.cls is np.memmap:  # a small probe may be viewed where the array is copied
        maps = (it for it in operands if is_subclassed(it) and isinstance(it.parts[1], Value))
        if any(_is_view(result, it) for it in maps) != (example.parent is not None):
            raise _undecided(operands)
    if example.parent is None:
        return _derived(cx, result, like, Known(example.cls))
    parent = operands[example.parent]
    if not is_subclassed(parent) or class_of(parent) is not example.cls:
        raise _undecided(operands)
    return _derived(cx, result, like, parent.parts[1])


def _undecided(operands: Sequence[Symbol]) -> Unsupported:
    names = " and ".join({symbols.describe(it): None for it in operands if is_subclassed(it)})
    return Unsupported(f"only NumPy knows what class this gives for {names}", Remedy.AS_ARRAY)


# Probes


@dataclass(frozen=True)
class _ProbedArray:
    """An array that an op gave for probes. The numbers are positions among the operands."""

    cls: type
    rank: int
    operand: int | None
    """The operand that it is, if any."""
    parent: int | None
    """The operand whose attributes it has."""
    owns_data: bool


class _StandIn(np.ndarray[Any, Any]):
    """Takes the place of the user's class, whose code must not run while compiling."""

    stands_for: type
    parent: int | None

    def __array_finalize__(self, source: object) -> None:
        if source is not None:
            self.parent = getattr(source, "parent", None)


def _subclass_probe(symbol: Built, probe: Any, position: int) -> Any:
    if issubclass(cls := class_of(symbol), Marked):  # which is ours
        return probe.view(cls)
    if cls is np.memmap:
        mapped = probe.view(np.memmap)
        mapped._mmap = position if isinstance(symbol.parts[1], Value) else None
        return mapped
    members: dict[str, object] = {"stands_for": cls}
    if isinstance(priority := class_member(cls, "__array_priority__"), int | float):
        members["__array_priority__"] = priority
    array = probe.view(type(cls.__name__, (_StandIn,), members))
    array.parent = position
    return array


def _probe(
    cx: Context,
    reference: Callable[..., Any],
    operands: Sequence[Symbol],
    plains: Sequence[Symbol],
    keywords: Sequence[str],
) -> Any:
    """The form of the result, with an `_ProbedArray` for each array."""
    classes = {class_of(it) for it in operands} - {np.ndarray, np.memmap}
    classes = {cls for cls in classes if not issubclass(cls, Marked)}
    for cls in classes:
        _check_hooks(cx, cls)

    def run(*probes: Any) -> Any:
        arrays: list[Any] = []

        def with_classes(probe: Any) -> Any:
            if isinstance(probe, tuple | list):
                return type(probe)(map(with_classes, probe))
            if not isinstance(probe, np.ndarray):
                return probe
            symbol = operands[position := len(arrays)]
            arrays.append(
                _subclass_probe(symbol, probe, position) if is_subclassed(symbol) else probe
            )
            return arrays[-1]

        given, count = with_classes(probes), len(probes) - len(keywords)
        assert len(arrays) == len(operands)
        named = dict(zip(keywords, given[count:], strict=True))
        return _form(reference(*given[:count], **named), arrays)

    if len(classes) <= 1 and not _draws_globally(reference, plains):
        for given in (plains, [*map(_of_one_element, plains)]):  # the second always broadcast
            forms = python_calls.results_of(cx, run, given, NO_KEYWORDS)
            if forms and all(form == forms[0] for form in forms):
                return forms[0]
    raise _undecided(operands)


def _form(result: Any, operands: Sequence[Any]) -> Any:
    if isinstance(result, tuple | list):
        return [_form(part, operands) for part in result]
    if not isinstance(result, np.ndarray):
        return None
    operand = next((i for i, it in enumerate(operands) if it is result), None)
    owns_data = type(result) is not np.ndarray and result.flags.owndata
    if isinstance(result, _StandIn):
        return _ProbedArray(result.stands_for, result.ndim, operand, result.parent, owns_data)
    return _ProbedArray(
        type(result), result.ndim, operand, getattr(result, "_mmap", None), owns_data
    )


def _draws_globally(function: Any, args: Sequence[Symbol]) -> bool:
    """Probing such a function would use up the user's random numbers."""
    has_generator = bool(args) and class_of(args[0]) in (np.random.Generator, np.random.RandomState)
    return registry.home_of(function).startswith("numpy.random") and not has_generator


def _of_one_element(symbol: Symbol) -> Symbol:
    if is_tuple(symbol):
        return symbol.with_parts(map(_of_one_element, symbol.parts))
    if not is_array(symbol):
        return symbol
    shape = (1,) * array_type(symbol).rank
    return Value(replace(array_type(symbol), shape=shape, layout=Layout.dense(shape)))


# `__array_finalize__`


def _check_hooks(cx: Context, cls: type) -> None:
    bases = [] if cls is np.memmap else own_bases(cls)
    for hook in filter(None, (vars(base).get("__array_finalize__") for base in bases)):
        if not (cx.program.is_compiled(hook) and (graph := _copying_graph(cx, cls, hook))):
            reason = f"`{cls.__name__}.__array_finalize__` does more than copy attributes"
            raise Unsupported(reason, Remedy.AS_ARRAY)
        cx.assumptions.about_function(hook)
        if array_finalize.has_mutable_default(graph):
            cx.make_subclasses()


def _copying_graph(cx: Context, cls: type, hook: types.FunctionType) -> Graph | None:
    """The hook's graph, if it only copies attributes and no descriptor sees it do so."""
    try:
        graph = cx.program.function(hook).graph
    except CompileError:
        return None
    kinds = {type(class_member(cls, name)) for name in array_finalize.assigned_names(graph)}
    kinds.discard(types.MemberDescriptorType)
    if any(hasattr(kind, "__get__") or hasattr(kind, "__set__") for kind in kinds):
        return None
    is_shadowed = any(name in hook.__globals__ for name in array_finalize.BUILTINS)
    return graph if not is_shadowed and array_finalize.only_copies(graph) else None
