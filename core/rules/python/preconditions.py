"""A trace's `precondition` node, and its tests for hidden members, as guards."""

from __future__ import annotations

from collections.abc import KeysView
from types import FunctionType

from recursive.annotations.types import BOOL
from recursive.core.base.preconditions import Preconditions, Slot
from recursive.core.frontend.support import is_hidden
from recursive.core.objects.mro import class_member
from recursive.core.ops import objects
from recursive.core.rules import Context, Symbol, Unsupported, rule
from recursive.core.specialise import attributes
from recursive.core.specialise.symbols import FALSE, Record, class_of

_KEYS: type[KeysView[object]] = type({}.keys())


def guard(cx: Context, conditions: Preconditions) -> None:
    """The guards expect what is there now, so a plan that exits serves only while that lasts."""
    failure = conditions.failure()
    if not cx.target.is_exported:  # an export keeps nothing of this process
        slots = [binding.slot for binding in conditions.bindings]
        for query in conditions.queries:
            if not (deciding := query.slots()):
                raise Unsupported("what this trace takes for granted has no native test")
            slots += deciding
        with cx.ir.at_entry():
            for slot in slots:
                _guard_slot(cx, slot)
    cx.ir.guard(failure is None)


def _guard_slot(cx: Context, slot: Slot) -> None:
    ir, value = cx.ir, slot.read()
    if type(slot.owner) is dict:
        found = ir.lookup(ir.pointer(slot.owner), slot.key)
    else:
        found = ir.load_attribute(ir.pointer(slot.owner), slot.key)
    value = set(value) if type(value) is set else value
    value = dict.fromkeys(value).keys() if type(value) is _KEYS else value
    is_value = type(value) in (int, str, set, _KEYS) or (type(value) is float and abs(value) > 0)
    ir.guard(ir.emit(objects.EQUAL if is_value else objects.SAME, [found, ir.pointer(value)], BOOL))


@rule(is_hidden)
def _is_hidden(cx: Context, instance: Symbol, name: Symbol, /) -> Symbol:
    cx.ir.guard(_has_method(cx, cx.member(instance), cx.constant(name, "the name")))
    return FALSE


def _has_method(cx: Context, instance: Symbol, name: str) -> bool:
    member = class_member(class_of(instance), name)
    if type(member) is FunctionType:
        return attributes.has_method(cx, instance, name, member)
    attributes.read_field(cx, instance, name)  # which guards what it finds
    if isinstance(instance, Record):
        return not (instance.pointer and is_hidden(instance.example, name))
    return not any(is_hidden(example, name) for example in cx.loader.examples_of(instance))  # type: ignore[arg-type]
