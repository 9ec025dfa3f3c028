"""Whether an `__array_finalize__` only copies attributes, so that it may run late, and just once.

def __array_finalize__(self, obj):
    super().__array_finalize__(obj)
    if obj is None:
        return
    self.unit = getattr(obj, "unit", None)
"""

from __future__ import annotations

from recursive.core.ir import Graph, Node, Op, Value
from recursive.core.ops import control, python

BUILTINS = ("getattr", "super")
"""The names that it takes to be Python's own."""
_PASSIVE = (python.BIND, python.CELL_GET, python.GLOBAL, control.END, control.RETURN)
_LITERALS = (control.CONSTANT, python.TUPLE, python.LIST, python.DICT)


def only_copies(graph: Graph) -> bool:
    if len(graph.signature.parameters) != 2:
        return False
    *_, new, source = graph.body.params
    return all(_is_copying(node, new, source) for node in graph.body.walk())


def assigned_names(graph: Graph) -> list[str]:
    return [node.attrs["name"] for node in graph.body.walk() if node.op is python.SETATTR]


def has_mutable_default(graph: Graph) -> bool:
    """Then a result shares with the next one a list or a dict that their parent need not have."""
    literals = (node for node in graph.body.walk() if node.op in (python.LIST, python.DICT))
    return any(user.op is not python.SETATTR for node in literals for user in node.result.users)


def _is_copying(node: Node, new: Value, source: Value) -> bool:
    inputs = [*map(_unbound, node.inputs)]
    match node.op:
        case python.SETATTR:
            is_copy = _copied_name(inputs[1], source) == node.attrs["name"]
            return inputs[0] is new and (is_copy or _is_literal(inputs[1]))
        case python.IS | python.IS_NOT:
            return inputs[0] is source and _is_literal(inputs[1])
        case python.CALL if _name(inputs[0], python.GETATTR) == "__array_finalize__":
            return inputs[1:] == [source]
        case python.CALL:
            return _is_super(node.result) or bool(_copied_name(node.result, source))
        case python.GETATTR:
            return _is_super(inputs[0])
        case control.IF:
            return bool(inputs[0].node and inputs[0].node.op in (python.IS, python.IS_NOT))
    return node.op in _PASSIVE or (node.op in _LITERALS and not inputs)


def _copied_name(value: Value, source: Value) -> object:
    """The `name` of `getattr(source, name, literal)`."""
    if not (value.node and value.node.op is python.CALL and len(value.node.inputs) == 4):
        return None
    callee, owner, name, default = map(_unbound, value.node.inputs)
    is_copy = _name(callee, python.GLOBAL) == "getattr" and owner is source
    return name.node.attrs.get("value") if is_copy and name.node and _is_literal(default) else None


def _is_super(value: Value) -> bool:
    call = value.node
    return bool(call and call.op is python.CALL and _name(call.inputs[0], python.GLOBAL) == "super")


def _is_literal(value: Value) -> bool:
    return bool(value.node and value.node.op in _LITERALS and not value.node.inputs)


def _name(value: Value, op: Op) -> object:
    return value.node.attrs["name"] if value.node and value.node.op is op else None


def _unbound(value: Value) -> Value:
    while value.node and value.node.op is python.BIND:
        value = value.node.inputs[0]
    return value
