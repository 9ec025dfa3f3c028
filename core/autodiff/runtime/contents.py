"""The contents of objects and lists, past any property or special method."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from recursive.core.autodiff.runtime import NDArray, inlined
from recursive.core.autodiff.runtime.guards import same_symbols
from recursive.core.base.assumptions import Assumptions
from recursive.core.ir import Value
from recursive.core.objects.directives import Marked
from recursive.core.objects.gradients import ParameterGuard
from recursive.core.objects.mro import written_form
from recursive.core.rules.registry import rule
from recursive.core.specialise import attributes, calls, heap, sequences
from recursive.core.specialise.context import Context
from recursive.core.specialise.loading import PARTS, Trust, peek
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import (
    FALSE,
    NONE,
    TRUE,
    Built,
    Known,
    Record,
    Symbol,
    class_of,
    is_built,
    is_subclassed,
    plain_array,
    same_constant,
)
from recursive.core.specialise.symbols import is_array as holds_array


@rule(peek)
def _field(cx: Context, owner: Symbol, name: Symbol) -> Symbol:
    text = cx.constant(name, "the name")
    if isinstance(owner, Known) and isinstance(owner.value, types.FunctionType):
        owner = cx.loader.assume_definition(owner.value) or owner
    if isinstance(owner, Known):
        return cx.loader.adopt_constant(peek(owner.value, text), (id(owner.value), text))
    if isinstance(owner, Built) and text in PARTS.get(class_of(owner), ()):
        return owner.parts[PARTS[class_of(owner)].index(text)]
    if isinstance(owner, Value) or owner.pointer or class_of(owner) is types.CellType:
        return attributes.read_field(cx, owner, text)
    return attributes.get_attribute(cx, owner, text)  # of a new object, so also in its class


def set_field(owner: object, name: str, value: object) -> None:
    object.__setattr__(owner, name, value)


@rule(set_field, forwards=True)
def _set_field(cx: Context, owner: Symbol, name: Symbol, value: Symbol) -> Symbol:
    if isinstance(owner := cx.member(owner), Known):  # a None that stands in on other paths
        cx.ir.exit()
    attributes.write_field(cx, owner, cx.constant(name, "the name"), value)
    return NONE


def has_method(owner: object, name: str, function: object) -> bool:
    found = peek(owner, name)
    is_bound = type(found) is types.MethodType and found.__self__ is owner
    return is_bound and written_form(found.__func__) is function


@rule(has_method)
def _has_method(cx: Context, owner: Symbol, name: Symbol, function: Symbol) -> Symbol:
    found = attributes.get_attribute(cx, owner, cx.constant(name, "the name"))
    if not is_built(found, types.MethodType) or found.parts[1] is not owner:
        return FALSE
    return same_symbols(cx, found.parts[0], function)


@rule(heap.owns_dict)
def _owns_dict(cx: Context, owner: Symbol) -> Symbol:
    return TRUE  # the heap keeps the fields that the derivative reads and writes apart


@rule(Assumptions.hold)
def _hold(cx: Context, pointer: Symbol) -> Symbol:
    (assumptions,) = cx.loader.examples[cx.ir.value(pointer)]
    if not assumptions.hold():
        return FALSE
    cx.assumptions.include(assumptions)
    return TRUE


def has_parameters(guard: ParameterGuard, model: object) -> bool:
    return guard.holds(model)


@rule(has_parameters)
def _has_parameters(cx: Context, guard: Symbol, model: Symbol) -> Symbol:
    ir, test = cx.ir, cx.constant(guard, "the guard")

    def is_found(pointer: Value, answer: bool) -> Value:
        return ir.is_object(ir.call_builtin(has_parameters, ir.pointer(test), pointer), answer)

    if not (isinstance(model, Record) and model.pointer):
        return is_found(cx.box(model), True)
    holds = test.holds(model.example)
    if not cx.target.is_exported:  # nothing can add to an exported model
        with ir.at_entry():
            ir.guard(is_found(model.pointer, holds))
    return Known(holds)


def unmarked(value: Any) -> Any:
    """An array of any subclass as a plain one, which is also what the user's `np.asarray` gave."""
    return np.asarray(value) if isinstance(value, np.ndarray) else value


@rule(unmarked)
def _unmarked(cx: Context, value: Symbol) -> Symbol:
    loader, cls = cx.loader, class_of(value)
    if is_subclassed(value) and issubclass(cls, Marked):
        return plain_array(value)
    if cls is not np.ndarray and issubclass(cls, np.ndarray) and not issubclass(cls, Marked):
        return calls.call(cx, Known(np.asarray), [value])
    if not (isinstance(value, Value) and issubclass(cls, Marked)):
        if (
            loader.sees_through_marks
            and holds_array(value)
            and any(isinstance(it, Marked) for it in loader.examples.get(value, ()))
        ):
            raise Unsupported("a gradient of a gradient needs these layers to be scripted first")
        return value
    examples = loader.examples_of(value)
    if cx.ir.born(value):
        view = cx.ir.call_builtin(np.asarray, value)
        return loader.load(view, [*map(np.asarray, examples)], (unmarked, cx.site))
    with cx.ir.at_entry():
        return loader.adopt(*loader.unmarked(value, *examples), loader.sources[value], Trust.NEVER)


def new_list(*items: object) -> list[Any]:
    return list(items)


@rule(new_list, forwards=True)
def _new_list(cx: Context, *items: Symbol) -> Symbol:
    """A real list from the start, which spares specialising again for each list that needs one."""
    if not any(isinstance(item, Built | Record) for item in items):
        cx.speculation.real_lists.add(cx.site)
    return sequences.new_list(cx, items)


def repeated(single: list[Any], count: int) -> list[Any]:
    return single * count


@rule(repeated)
def _repeated(cx: Context, single: Symbol, count: Symbol) -> Symbol:
    cx.speculation.real_lists.add(cx.site)
    return sequences.repeated(cx, sequences.item(cx, single, 0), as_index(cx, count))


@inlined
def find(array: NDArray, key: NDArray, keys: list[NDArray], others: list[NDArray]) -> NDArray:
    for position in range(len(keys)):
        if same_constant(keys[position], key):
            return others[position]
    return np.zeros_like(array)
