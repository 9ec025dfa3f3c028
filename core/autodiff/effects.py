"""What a call does besides giving its result, and so must not do twice."""

from __future__ import annotations

from recursive.core.autodiff.memory import ArrayAliases
from recursive.core.autodiff.normal.ops import base_of, is_unmarking
from recursive.core.ir import Node
from recursive.core.ops import arrays, checks, objects, python
from recursive.core.ops.routines import PYTHON_CALL

CHECKS = (checks.GUARD, checks.POSITION, objects.UNBOX)


class VisibleEffects:
    def __init__(self, memory: ArrayAliases) -> None:
        self._memory = memory
        self.nodes = [node for node in memory.nodes if self._is_visible(node)]

    def may_precede(self, node: Node) -> bool:
        return any(self._memory.may_follow(node, effect) for effect in self.nodes)

    def may_precede_a_check(self) -> bool:
        return any(self.may_precede(node) for node in self._memory.nodes if node.op in CHECKS)

    def _is_visible(self, node: Node) -> bool:
        memory = self._memory
        if node.op in (arrays.STORE, arrays.SET_ELEMENT):
            source = base_of(node.inputs[0]).node
            return memory.may_alias(node.inputs[0]) or not source or source.op is objects.UNBOX
        if node.op in (python.APPEND, objects.STORE_ITEM):
            return not memory.is_listed(node.inputs[0])
        if node.op is objects.CALL_BUILTIN:
            is_idle = node in memory.prologue or is_unmarking(node)
            return not (is_idle or memory.is_listed(node.result))
        return node.op in (PYTHON_CALL, objects.STORE_ATTRIBUTE)
