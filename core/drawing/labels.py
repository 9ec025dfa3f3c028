"""The user's names for values in a typed graph."""

from __future__ import annotations

from recursive.core.ir import Value
from recursive.core.ops import control, objects

_SAME_OBJECT = (objects.UNBOX, objects.WIDEN, objects.NARROW)


def path_of(value: Value) -> str | None:
    """How the value is reached from the arguments, as in `self.layers[0].w`, if it is."""
    suffix = ""
    while node := value.node:
        if node.op is objects.LOAD_ATTRIBUTE:
            suffix = f".{node.attrs['name']}{suffix}"
        elif node.op in (objects.LOAD_ITEM, objects.LOOKUP):
            suffix = f"[{literal_of(node.inputs[1]) or '...'}]{suffix}"
        elif node.op not in _SAME_OBJECT:
            return None
        value = node.inputs[0]
    return value.variable and value.variable + suffix


def literal_of(value: Value) -> str | None:
    if not value.node or value.node.op is not control.CONSTANT:
        return None
    constant = value.node.attrs["value"]
    if type(constant) is str:
        return repr(constant)
    is_number = type(constant) in (bool, int, float) or type(constant).__module__ == "numpy"
    return str(constant) if is_number and getattr(constant, "ndim", 0) == 0 else None
