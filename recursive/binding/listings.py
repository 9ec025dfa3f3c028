"""`Module.parameters()` in native code and in derivatives.

The parameters are listed while specialising, and each is loaded by its path. A guard at the entry
checks that the model is laid out as it was. Code that may change the layout is left to Python.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import Any

from recursive.annotations.join import members
from recursive.annotations.types import Array, Scalar, Singleton, Type
from recursive.core.autodiff.runtime.contents import has_parameters
from recursive.core.base.profile import Item
from recursive.core.ir import Value
from recursive.core.objects.gradients import PathStep
from recursive.core.specialise import calls, sequences, symbols
from recursive.core.specialise.context import Context
from recursive.core.specialise.heap import Field
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import Known, Record, Symbol
from recursive.slots import Kind, slots_of
from recursive.state.parameters import LayoutGuard
from recursive.state.tree import modules

_CHANGING = "`parameters()` has no native form here, since the call may change what the model holds"


def inline(cx: Context, args: Sequence[Symbol], kwargs: Mapping[str, Symbol]) -> Symbol:
    """The rule of `tree.list_parameters`."""
    model = cx.member(args[0])
    if isinstance(model, Value):
        sequences.unroll_loop_behind(cx, model)
    if not (isinstance(model, Record) and model.pointer):
        raise Unsupported("`parameters()` of a new or picked module has no native form")
    if _may_add_parameters(cx, _parameter_slots(model.example)):
        raise Unsupported(_CHANGING)
    guard = LayoutGuard(model.example, keeps_kinds=False)
    calls.call(cx, Known(has_parameters), [Known(guard), model])
    pairs = [[Known(name), _follow(cx, model, steps)] for name, steps in guard.parameters]
    return sequences.new_list(cx, [*map(symbols.tuple_of, pairs)])


def _follow(cx: Context, found: Symbol, steps: Sequence[PathStep]) -> Symbol:
    """The end of a path, all of which is still what it was on entry."""
    for step in steps:
        if symbols.is_tuple(found := cx.member(found)):
            assert isinstance(step.key, int)
            found = sequences.item(cx, found, step.key)
            continue
        field: Field = str(step.key) if step.is_attribute else Item(step.key)
        if not (isinstance(found, Record) and found.pointer and cx.heap.tracks(found, field)):
            raise Unsupported(_CHANGING)
        if not _is_unchanged(cx, found, field):
            raise Unsupported(_CHANGING)
        found = cx.heap.read(found, field)
    return found


def _is_unchanged(cx: Context, record: Record, field: Field) -> bool:
    """As after `self.weight -= step`, which assigns the very same array."""
    now = cx.heap.state.get(record, {}).get(field)
    return now is None or now == cx.heap.initial(record, field)


def _parameter_slots(model: object) -> set[Any]:
    """The names and keys under which a plain array would be a parameter."""
    kinds = (pair for module in modules(model) for pair in slots_of(module).kinds.items())
    return {keys[-1] for keys, kind in kinds if kind is Kind.PARAMETER}


def _may_add_parameters(cx: Context, slots: Set[Any]) -> bool:
    """By an assignment so far, by a store to memory anywhere, or in a call into Python."""
    if not all(call.is_trap for call in cx.speculation.python_calls.values()):
        return True
    for source, stored in cx.speculation.stored.items():
        name = source[-1] if type(source) is tuple and source else None
        if name in slots or not _is_data(stored):
            return True
    for record, field in cx.heap.pending():
        value = cx.heap.state[record][field]
        is_slot = (field.key if isinstance(field, Item) else field) in slots
        if (is_slot or not _holds_only_data(value)) and not _is_unchanged(cx, record, field):
            return True
    return False


def _holds_only_data(value: Symbol) -> bool:
    if symbols.is_tuple(value):
        return all(map(_holds_only_data, value.parts))
    if isinstance(value, Known):
        return bool(symbols.scalar_type(value)) or value.value is None or type(value.value) is str
    return isinstance(value, Value) and _is_data(value.type)


def _is_data(found: Type) -> bool:
    return all(isinstance(it, Scalar | Array) or it == Singleton(None) for it in members(found))
