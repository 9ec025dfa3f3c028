"""Lower the ops on Python objects, and the checks of the interpreter's state."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from recursive.annotations.types import Instance, Singleton, Union
from recursive.core.analysis import queries
from recursive.core.backends.cpython import assumptions, boxing, error_state, fields, finalisers
from recursive.core.backends.cpython.comparisons import are_equal, is_method
from recursive.core.backends.cpython.frame import PlanFrame, Rules
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import BOOL, I32, I64, U64, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper, keep, put
from recursive.core.backends.llvm.values import ArrayValue, Held, Junction, flag, widen
from recursive.core.ir import Effect, Node, Value
from recursive.core.ops import checks, control, objects, python, subroutines
from recursive.core.support.reachable import reachable

_RENAMING = (objects.BOX, objects.NARROW, objects.UNBOX, objects.WIDEN)

RULES = Rules()


@RULES.of(objects.BOX)
def _box(frame: PlanFrame, node: Node) -> Held:
    (value,) = node.inputs
    held = frame.held[value]
    if isinstance(held, Pointer) or isinstance(value.type, Singleton):
        return frame.pointer(value)
    if isinstance(held, ArrayValue) and held.is_whole is True:
        return held.owner
    boxed = frame.own(frame.box(value), node.result)
    if isinstance(held, ArrayValue) and held.box_slot:
        put(frame.rt, held.box_slot, frame.rt.retain(boxed))
    return boxed


@RULES.of(objects.UNBOX)
def _unbox(frame: PlanFrame, node: Node) -> Held:
    source, deopt_state, type = frame.pointer(node.inputs[0]), node.inputs[1], node.result.type
    if not isinstance(type, Union):
        frame.exit_if(~boxing.has_type(frame.rt, type, source), deopt_state)
        return boxing.read(frame.rt, type, source)
    found = Junction(rt := frame.rt, [type])
    for tag, member in enumerate(type.members):
        with rt.when(boxing.has_type(rt, member, source)):
            found.jump([widen(rt, boxing.read(rt, member, source), member, type, [tag], rt.object)])
    frame.exit(deopt_state)
    return found.enter()[0]


@RULES.of(objects.LOAD_ATTRIBUTE)
def _load_attribute(frame: PlanFrame, node: Node) -> Held:
    owner = frame.pointer(node.inputs[0])
    return fields.load(
        frame.rt, frame.new_slot(), owner, *fields.site(frame.rt, node.attrs["name"])
    )


@RULES.of(objects.STORE_ATTRIBUTE)
def _store_attribute(frame: PlanFrame, node: Node) -> None:
    rt, (owner, value) = frame.rt, map(frame.pointer, node.inputs)
    frame.fail_if(fields.store(rt, owner, value, *fields.site(rt, node.attrs["name"])) < 0)


@RULES.of(objects.HAS_METHOD)
def _has_method(frame: PlanFrame, node: Node) -> Held:
    owner, function = frame.pointer(node.inputs[0]), frame.rt.object(node.attrs["function"])
    return is_method(frame.rt, owner, frame.rt.object(sys.intern(node.attrs["name"])), function)


@RULES.of(objects.OWNS_DICT)
def _owns_dict(frame: PlanFrame, node: Node) -> Held:
    return _is_sole_owner(frame.rt, frame.pointer(node.inputs[0]))


@helper(BOOL)
def _is_sole_owner(rt: Runtime, owner: Pointer) -> Reg:
    rt.give_if(fields.has_no_dict_yet(rt, owner), True, likely=None)
    namespace = rt.call("PyObject_GenericGetDict", owner, rt.null())
    rt.recover_if_null(namespace, False)
    rt.release(namespace)
    return namespace.number_at(abi.PyObject.REFERENCES).eq(1)


@RULES.of(objects.IS_WATCHED)
def _is_watched(frame: PlanFrame, node: Node) -> Held:
    kind, first = node.attrs["kind"], node.inputs[0]
    kept = [it for it in node.inputs[: node.attrs["movable"]] if _is_kept(it)]
    dropped = [frame.pointer(it) for it in node.inputs if it not in kept]

    def search_dying() -> Reg:
        if first in kept or kind == "nearest":
            return flag(frame.rt, False)
        own = frame.slot(0), frame.rt.index(frame.slot_count)
        return finalisers.is_dying_watched(frame.rt, dropped, *own, node.attrs["scale"])

    if kind == "dying":
        return search_dying()
    beyond = (lambda: flag(frame.rt, True)) if kind == "whole" else search_dying
    return finalisers.is_watched(frame.rt, frame.pointer(first), beyond)


def _is_kept(pointer: Value) -> bool:
    """Whether the code returns it or stores it elsewhere, as a swap does."""

    def other_names(value: Value) -> Iterator[Value]:
        for user in value.users:
            yield from (to for source, to in queries.transfers(user) if source is value)
            yield from user.results if user.op in _RENAMING else ()

    def keeps(user: Node, value: Value) -> bool:
        if user.op is checks.DEOPT_STATE or _writes_back(user, pointer.node):
            return False
        is_stored = Effect.CAPTURES in user.op.effects and value in user.inputs[1:]
        return is_stored or user.op in (python.LIST, python.TUPLE, control.RETURN)

    return any(keeps(user, it) for it in reachable([pointer], other_names) for user in it.users)


def _writes_back(store: Node, load: Node | None) -> bool:
    """Whether it is for the paths that leave the loaded attribute or key alone."""
    if not load or store.inputs[0] is not load.inputs[0]:
        return False
    if load.op is objects.LOOKUP:
        return load.inputs[1] in store.inputs[1:2]
    return store.op is objects.STORE_ATTRIBUTE and store.attrs["name"] == load.attrs.get("name")


@RULES.of(objects.LENGTH)
def _length(frame: PlanFrame, node: Node) -> Held:
    return frame.pointer(node.inputs[0]).number_at(abi.PyObject.LENGTH)


@RULES.of(objects.LOAD_ITEM)
def _load_item(frame: PlanFrame, node: Node) -> Held:
    sequence, index = node.inputs
    arguments = frame.pointer(sequence), frame.reg(index)
    is_tuple = isinstance(sequence.type, Instance) and issubclass(sequence.type.cls, tuple)
    if is_tuple or _is_only_tested(node):
        return _item(frame.rt, *arguments)  # which the sequence keeps alive
    return _kept_item(frame.rt, frame.new_slot(), *arguments)


def _is_only_tested(load: Node) -> bool:
    """Whether it needs no reference of its own, being used by just the next node."""
    assert load.parent
    nodes, users = load.parent.nodes, [*load.result.users]
    is_tested = [user.op for user in users] == [objects.IS_WATCHED]
    return is_tested and nodes[nodes.index(load) + 1] is users[0]


@helper(Pointer)
def _item(rt: Runtime, sequence: Pointer, index: Reg) -> Pointer:
    """Out of range gives `UNBOUND`: the load may have been hoisted, or the list shortened."""
    length = sequence.number_at(abi.PyObject.LENGTH, U64)
    with rt.when(index.view(U64) >= length, likely=False):
        rt.give(rt.object(python.UNBOUND))
    items = sequence + abi.PyObject.ITEMS
    is_list = rt.has_class(sequence, list)
    return is_list.choose(items.load_pointer(), items).pointer_at(index * 8)


@helper(Pointer)
def _kept_item(rt: Runtime, slot: Pointer, sequence: Pointer, index: Reg) -> Pointer:
    return keep(rt, slot, rt.retain(_item(rt, sequence, index)))


@RULES.of(objects.STORE_ITEM)
def _store_item(frame: PlanFrame, node: Node) -> None:
    rt, (target, value, index) = frame.rt, node.inputs
    item = rt.retain(frame.pointer(value))
    frame.fail_if(rt.number("PyList_SetItem", frame.pointer(target), frame.reg(index), item) < 0)


@RULES.of(objects.LOOKUP)
def _lookup(frame: PlanFrame, node: Node) -> Held:
    return _entry(frame.rt, frame.new_slot(), *map(frame.pointer, node.inputs))


@helper(Pointer)
def _entry(rt: Runtime, slot: Pointer, mapping: Pointer, key: Pointer) -> Pointer:
    found = rt.call("PyDict_GetItemWithError", mapping, key)
    rt.recover_if_null(found, python.UNBOUND)
    return keep(rt, slot, rt.retain(found))


@RULES.of(objects.STRING_LENGTH)
def _string_length(frame: PlanFrame, node: Node) -> Held:
    return frame.rt.number("PyUnicode_GetLength", frame.pointer(node.inputs[0]), dtype=I64)


@RULES.of(objects.CODE_POINT)
def _code_point(frame: PlanFrame, node: Node) -> Held:
    text, index = node.inputs
    return frame.rt.number("PyUnicode_ReadChar", frame.pointer(text), frame.reg(index)).cast(I64)


@RULES.of(objects.CHARACTER)
def _character(frame: PlanFrame, node: Node) -> Held:
    code = frame.reg(node.inputs[0]).cast(I32)
    return frame.own(frame.rt.call("PyUnicode_FromOrdinal", code), node.result)


@RULES.of(objects.SUBSTRING)
def _substring(frame: PlanFrame, node: Node) -> Held:
    text, *bounds = node.inputs
    made = frame.rt.call("PyUnicode_Substring", frame.pointer(text), *map(frame.reg, bounds))
    return frame.own(made, node.result)


@RULES.of(objects.JOIN_STRINGS)
def _join_strings(frame: PlanFrame, node: Node) -> Held:
    made = frame.rt.call("PyUnicode_Concat", *map(frame.pointer, node.inputs))
    return frame.own(made, node.result)


@RULES.of(objects.SAME)
def _same(frame: PlanFrame, node: Node) -> Held:
    a, b = node.inputs
    if isinstance(number := frame.held[a], Reg):  # as a safepoint compares lengths
        return number.eq(frame.reg(b))
    return frame.pointer(a).eq(frame.pointer(b))


@RULES.of(objects.EQUAL)
def _equal(frame: PlanFrame, node: Node) -> Held:
    return are_equal(frame.rt, *map(frame.pointer, node.inputs))


@RULES.of(objects.CALL_BUILTIN)
def _call_builtin(frame: PlanFrame, node: Node) -> Held:
    rt, function = frame.rt, frame.rt.object(node.attrs["function"])
    arguments = rt.integers([frame.pointer(value).address for value in node.inputs])
    return frame.own(rt.vectorcall(function, arguments, len(node.inputs)))


@RULES.of(python.TUPLE, python.LIST)
def _display(frame: PlanFrame, node: Node) -> Held:
    rt, is_list = frame.rt, node.op is python.LIST
    length = frame.code.index(len(node.inputs))
    display = frame.own(rt.call("PyList_New" if is_list else "PyTuple_New", length), node.result)
    items = display + abi.PyObject.ITEMS
    items = (items.load_pointer() if is_list else items).view(I64)
    for position, value in enumerate(node.inputs):
        (items + position).store_pointer(rt.retain(frame.pointer(value)))
    return display


@RULES.of(python.APPEND)
def _append(frame: PlanFrame, node: Node) -> None:
    frame.fail_if(frame.rt.number("PyList_Append", *map(frame.pointer, node.inputs)) < 0)


@RULES.of(checks.FLOAT_ERRORS_PASS)
def _float_errors_pass(frame: PlanFrame, node: Node) -> Held:
    return frame.truth_of(error_state.errors_may_pass(frame.rt))


@RULES.of(checks.ASSUMPTIONS_HOLD)
def _assumptions_hold(frame: PlanFrame, node: Node) -> Held:
    return frame.truth_of(assumptions.hold(frame.rt, frame.rt.object(frame.safepoints.assumptions)))


@RULES.of(subroutines.STACK_HAS_ROOM)
def _stack_has_room(frame: PlanFrame, node: Node) -> Held:
    assert frame.link
    return frame.link.has_room()
