"""Walk an optimised graph, lowering its control flow here and all other nodes by their rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Generic

from recursive.annotations.types import Scalar, Singleton, Type
from recursive.core.analysis import queries
from recursive.core.backends.llvm import arithmetic, values
from recursive.core.backends.llvm.contexts import Rule, Where
from recursive.core.backends.llvm.emit import Local, Reg
from recursive.core.backends.llvm.hot_loops import gains_from_all_passes
from recursive.core.backends.llvm.marking import Marker
from recursive.core.backends.llvm.values import Held, Junction
from recursive.core.ir import Block, Node, Op, Value
from recursive.core.ops import control
from recursive.core.ops.elementwise import Elementwise


class BlockLowering(Generic[Where]):
    def __init__(self, frame: Where, rules: Mapping[Op, Rule[Where, Held | list[Held]]]) -> None:
        self.frame, self.code, self._rules = frame, frame.code, rules
        self._ends: dict[Node, Junction] = {}
        self._heads: dict[Node, Junction] = {}
        self._counts: dict[Node, Local[Reg]] = {}

    def block(self, block: Block) -> None:
        marker = Marker(self.code)
        for node in block.nodes:
            marker.before(node)
            self._node(node)
            if self.code.builder.block.is_terminated:
                return  # at the block's jump, or after a construct whose end nothing reaches
            if isinstance(node.op, Elementwise):
                marker.computed(self.frame.held[node.result])

    def _node(self, node: Node) -> None:
        match node.op:
            case control.IF | control.LOOP | control.FOR_RANGE | control.SCOPE:
                self._construct(node)
            case control.END | control.BREAK if target := queries.target_of(node):
                self._jump(node, self._ends[target])
            case control.CONTINUE:
                if count := self._counts.get(loop := node.attrs["target"]):
                    count.set(self.frame.reg(queries.counter_of(loop)).advanced(1))
                self._jump(node, self._heads[loop])
            case _:
                made = self._compute(node)
                outcome = made if isinstance(made, list) else [made] * len(node.results)
                self.frame.define_all(node.results, outcome)

    def _compute(self, node: Node) -> Held | list[Held]:
        frame = self.frame
        if node.op in self._rules:
            return self._rules[node.op](frame, node)
        if isinstance(type := node.result.type, Scalar) or node.op is not control.CONSTANT:
            return arithmetic.apply(self.code, node, [*map(frame.reg, node.inputs)])
        return None if isinstance(type, Singleton) else frame.constant(node.attrs["value"])

    def _jump(self, node: Node, junction: Junction) -> None:
        sources, receivers = [*zip(*queries.transfers(node), strict=True)] or ((), ())
        self._send(node, junction, self._conformed(sources, [value.type for value in receivers]))

    def _conformed(self, sources: Sequence[Value], types: Sequence[Type]) -> list[Held]:
        """A load that was replaced by what had been stored may have a more exact type."""
        code, held, constant = self.code, self.frame.held, self.frame.constant
        return [
            held[value]
            if value.type == type
            else values.widen(code, held[value], value.type, type, (), constant)
            for value, type in zip(sources, types, strict=True)
        ]

    def _send(self, node: Node, junction: Junction, sent: Sequence[Held]) -> None:
        junction.jump(sent)

    def _construct(self, node: Node) -> None:
        if (end := self._lower_blocks(node)).is_reached:
            self.frame.arrive(end, node.results)

    def _lower_blocks(self, node: Node) -> Junction:
        end = self._ends[node] = Junction(self.code, [value.type for value in node.results])
        if node.op is control.IF:
            self._branches(node, self.frame.reg(node.inputs[0]))
        elif node.op in control.LOOPS:
            self._loop(node)
        else:
            self.block(node.blocks[0])
        return end

    def _branches(self, node: Node, condition: Reg) -> None:
        builder = self.code.builder
        starts = [self.code.function.append_basic_block() for _ in node.blocks]
        weights = (1 << 10, 1) if node.attrs.get("_likely") else None
        builder.cbranch(condition.ir, starts[0], starts[1], weights)
        for start, block in zip(starts, node.blocks, strict=True):
            builder.position_at_end(start)
            self.block(block)

    def _loop(self, node: Node) -> None:
        frame, carried = self.frame, queries.destination(node) or []
        head = self._heads[node] = Junction(self.code, [value.type for value in carried])
        if bounds := [*map(frame.reg, queries.bounds_of(node))]:
            self._counts[node] = Local(bounds[0])
        self._jump(node, head)
        frame.loop_depth += 1
        self.code.is_hot = True
        if gains_from_all_passes(node):
            self.code.optimise_fully()
        frame.arrive(head, carried)
        if bounds:
            frame.define(queries.counter_of(node), counter := self._counts[node].get())
            self._branches(node, counter < bounds[1])
        else:
            self.block(node.blocks[0])
        frame.loop_depth -= 1
        self.code.is_hot = frame.loop_depth > 0
