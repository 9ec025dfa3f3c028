"""Looking things up in containers: `x[key]`, `x[key] = value`, `in` and `dict.get`."""

from __future__ import annotations

import operator
from collections.abc import Callable

from recursive.annotations.join import members
from recursive.annotations.types import Scalar
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.libraries import is_library
from recursive.core.rules import Context, Size, Symbol, Unsupported, rule
from recursive.core.rules.numpy import indexing, joins, subclasses
from recursive.core.rules.python import operators, strings
from recursive.core.rules.registry import fold
from recursive.core.specialise import attributes, calls, dicts, iteration, sequences, symbols
from recursive.core.specialise.builder import Condition, as_condition, as_symbol
from recursive.core.specialise.loading import is_type_expression
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import NONE, Built, Known, class_of, is_array, is_atom
from recursive.core.support.remedies import Remedy

_MOST_COMPARED = 32


@rule(operator.getitem)
def get_item(cx: Context, container: Symbol, key: Symbol) -> Symbol:
    container = cx.member(container)
    if is_array(symbols.plain_array(container)):
        with cx.atomically():
            return subclasses.item(cx, container, _array_key(cx, key))
    if sequences.is_sequence(container) and symbols.is_built(key, slice):
        return sequences.sliced(cx, container, cx.constant(key, "a bound of this slice"))
    if sequences.is_sequence(container) or sequences.is_deque(container):
        return sequences.item(cx, container, _position(cx, container, key))
    if dicts.is_dict(container):
        return _look_up(cx, container, key, cx.ir.exit)
    if symbols.is_string(container):
        if cx.target.keeps_objects and indexing.is_integer(key := cx.member(key)):
            return sequences.item(cx, container, _position(cx, container, key))
        container, key = cx.loader.foldable([container, key])
        is_constant = symbols.is_static(container) and symbols.is_static(key)
        if not is_constant and (part := strings.sliced(cx, container, key)):
            return part
    if _has_constant_items(container) and (folded := fold(lambda c, k: c[k], [container, key])):
        return folded
    if class_of(container) in joins.BY_SUBSCRIPT:
        with cx.atomically():
            return joins.by_subscript(cx, container, cx.concrete(key))
    if method := attributes.special_method(container, "__getitem__"):
        return calls.call(cx, method, [key])
    cx.ir.guard(not is_atom(container))
    raise symbols.no_native_form("indexing", container)


def _look_up(cx: Context, mapping: Symbol, key: Symbol, otherwise: Callable[[], Symbol]) -> Symbol:
    """A key that is known only at run time is compared with each of a small dict's."""
    if not _is_searched(cx, key):
        found = dicts.lookup(cx, mapping, key)
        return otherwise() if symbols.is_missing(found) else found
    keys, is_text = dicts.keys(cx, mapping), symbols.is_string(key)
    if len(keys) > _MOST_COMPARED or {*map(class_of, keys)} - {str if is_text else int}:
        raise Unsupported(
            "a key known only at run time is native in a small dict of ints or of strings",
            Remedy.CONSTANT,
        )
    wanted = key if is_text else as_symbol(as_index(cx, key))

    def search(position: int) -> Symbol:
        if position == len(keys):
            return otherwise()
        return cx.flow.branch(
            operators.is_equal_item(cx, wanted, keys[position]),
            lambda: [dicts.lookup(cx, mapping, keys[position])],
            lambda: [search(position + 1)],
        )[0]

    return search(0)


def _is_searched(cx: Context, key: Symbol) -> bool:
    is_simple = indexing.is_integer(key) or (symbols.is_string(key) and cx.target.keeps_objects)
    return isinstance(key, Value) and is_simple and not cx.loader.pin(key)


def _has_constant_items(container: Symbol) -> bool:
    """Generic types are among these, for the sake of `annotate(list[int], [])`."""
    if not isinstance(container, Known):
        return class_of(container) in (str, range)
    value = container.value
    is_generic = is_type_expression(value) or (isinstance(value, type) and is_library(value))
    return is_generic or type(value) is str


def set_item(cx: Context, container: Symbol, key: Symbol, value: Symbol) -> None:
    container = cx.member(container)
    if is_array(array := symbols.plain_array(container)):
        with cx.atomically():
            indexing.assign(cx, array, _array_key(cx, key), symbols.plain_array(cx.member(value)))
    elif class_of(container) is list:
        sequences.set_item(cx, container, _position(cx, container, key), value)
    elif dicts.is_dict(container):
        dicts.store(cx, container, key, value)
    elif method := attributes.special_method(container, "__setitem__"):
        calls.call(cx, method, [key, value])
    else:
        cx.ir.guard(not is_atom(container))
        raise symbols.no_native_form("assigning to an item of", container)


def _array_key(cx: Context, key: Symbol) -> Symbol:
    """All kinds of integer index alike, so `node = 0; node = left[node]` needs no second copy."""
    if symbols.is_subclassed(key):
        return symbols.plain_array(cx.member(key))
    if isinstance(key, Built):
        return key.with_parts(_array_key(cx, part) for part in key.parts)
    kinds = members(key.type) if isinstance(key, Value) else ()
    if len(kinds) > 1 and all(isinstance(k, Scalar) and k.dtype.kind in "iu" for k in kinds):
        return cx.for_each_member([key], lambda: [as_symbol(as_index(cx, key))])[0]
    return cx.member(key)


def _position(cx: Context, sequence: Symbol, key: Symbol) -> Size:
    return cx.ir.position(as_index(cx, key), sequences.length(cx, sequence))


def is_in(cx: Context, item: Symbol, container: Symbol) -> Condition:
    ir, container = cx.ir, cx.member(container)
    if dicts.is_dict(container) and symbols.is_string(item) and _is_searched(cx, item):
        return is_in(cx, item, Built(dict.keys, (container,)))
    if dicts.is_dict(container):
        return not symbols.is_missing(dicts.lookup(cx, container, item))
    if class_of(container) in (set, frozenset) and isinstance(container, Value):
        return _is_in_set(cx, item, container)
    if symbols.is_string(container):
        if (found := strings.contains(cx, container, item := cx.member(item))) is not None:
            return found
        container, item = cx.loader.foldable([container, item])
    if isinstance(container, Known) and (folded := fold(lambda c, i: i in c, [container, item])):
        return as_condition(folded)
    with cx.atomically():
        if method := attributes.special_method(container, "__contains__"):
            return operators.truth(cx, calls.call(cx, method, [item]))
        if sequences.is_sequence(container) or symbols.is_built(container, dict.keys):
            hits = (operators.is_equal_item(cx, x, item) for x in iteration.items_of(cx, container))
            return ir.negate(ir.all(map(ir.negate, hits)))
    raise symbols.no_native_form("`in` on", container)


def _is_in_set(cx: Context, item: Symbol, container: Value) -> bool:
    """Of a constant in a set of constants that the prologue has loaded, and can so guard."""
    ir, (item,) = cx.ir, cx.loader.foldable([cx.member(item)])
    examples = [] if ir.born(container) else cx.loader.examples.get(container, [])
    key = item.value if isinstance(item, Known) else item
    is_fixed = cx.target.keeps_objects and len(examples) == 1
    if not (is_fixed and all(map(_is_plain_key, [key, *examples[0]]))):
        raise symbols.no_native_form("`in` on", container)
    with ir.at_entry():
        found = ir.call_builtin(operator.contains, container, ir.pointer(key))
        ir.guard(ir.is_object(found, key in examples[0]))
    return key in examples[0]


def _is_plain_key(key: object) -> bool:
    return type(key) in (bool, int, str, type, type(None)) or isinstance(key, np.dtype)


@rule(dict.get, forwards=True)
def _get(cx: Context, mapping: Symbol, key: Symbol, default: Symbol = NONE, /) -> Symbol:
    return _look_up(cx, mapping, key, lambda: default)


@rule(dict.setdefault, forwards=True)
def _setdefault(cx: Context, mapping: Symbol, key: Symbol, default: Symbol = NONE, /) -> Symbol:
    dicts.store(cx, mapping, key, value := _get(cx, mapping, key, default))
    return value
