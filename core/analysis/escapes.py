"""Whether a typed graph may let Python have a read-only array, or an object that may hold one.

Numbers, strings and writeable arrays may go anywhere, and so may what the graph builds of them.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import MethodDescriptorType

import numpy as np

from recursive.annotations.join import members
from recursive.annotations.types import Array, Dynamic, Instance, Type
from recursive.core.analysis.queries import all_nodes, operands
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import control, objects, python, routines

_STORES = (objects.STORE_ATTRIBUTE, objects.STORE_ITEM, python.APPEND)
_BUILDERS = (python.LIST, python.TUPLE, routines.PYTHON_CALL)
_READERS = (getattr, issubclass, operator.contains, operator.getitem, tuple)
_READERS_OF_ARRAYS = (np.asarray, np.may_share_memory)


def lets_objects_out(graph: Graph) -> bool:
    return not all(_is_harmless(value) for node in all_nodes(graph) for value in _handed_on(node))


def _handed_on(node: Node) -> Sequence[Value]:
    if node.op in _STORES:
        return node.inputs[1:2]
    if node.op is control.RETURN or node.op in _BUILDERS:
        return operands(node)
    if not _is_building_call(node):
        return ()
    function = node.attrs["function"]
    has_receiver = function is operator.setitem or type(function) is MethodDescriptorType
    return node.inputs[has_receiver:]


def _is_building_call(node: Node) -> bool:
    is_call = node.op is objects.CALL_BUILTIN
    return is_call and node.attrs["function"] not in (*_READERS, *_READERS_OF_ARRAYS)


def _is_harmless(value: Value) -> bool:
    if node := value.node:
        if node.op in _BUILDERS or _is_building_call(node):
            return True
        if node.op is control.CONSTANT:  # Python has it already
            return True
        if node.op in (objects.BOX, objects.WIDEN):
            return _is_harmless(node.inputs[0])
        if node.op is objects.UNBOX and (source := node.inputs[0].node) and source.op in _BUILDERS:
            return True
    if not isinstance(value.type, Dynamic):
        return _is_plain(value.type)
    found = [user.result.type for user in value.users if user.op is objects.UNBOX]
    return bool(found) and all(map(_is_plain, found))


def _is_plain(type: Type) -> bool:
    def is_plain(member: Type) -> bool:
        if isinstance(member, Instance):
            return member.cls in (str, bytes)
        return member.writeable if isinstance(member, Array) else not isinstance(member, Dynamic)

    return all(map(is_plain, members(type)))
