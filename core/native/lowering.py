"""Walk an optimised graph, lowering its control flow here and all other nodes by their rules."""

from __future__ import annotations

from collections.abc import Callable

from recursive.annotations.types import Scalar, Singleton
from recursive.core.ir import Block, Effect, Node, Op
from recursive.core.native import (
    arithmetic,
    array_rules,
    boxing,
    check_rules,
    compress,
    jobs,
    object_rules,
    partials,
    routine_rules,
    stores,
    strips,
    values,
)
from recursive.core.native.frame import POLL_INTERVAL, Frame
from recursive.core.native.rows import Row, RowTable, new_table
from recursive.core.native.values import Held, Junction
from recursive.core.ops import checks, control, kernels, objects
from recursive.core.passes import queries

_RULES: dict[Op, Callable[[Frame, Node], Held | list[Held]]] = {
    **array_rules.RULES,
    **check_rules.RULES,
    **object_rules.RULES,
    **routine_rules.RULES,
    **compress.RULES,
    **dict.fromkeys(jobs.JOBS, jobs.lower),
    kernels.MAP_REDUCE: partials.lower,
    kernels.MAP_INTO: stores.lower,
    kernels.STRIPS: strips.lower,
}
_OBJECT_WORK = 30
"""What a node that deals with Python objects costs, where arithmetic costs 1."""


class Lowering:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.code = frame, frame.code
        self._ends: dict[Node, Junction] = {}
        self._heads: dict[Node, Junction] = {}
        self._tables: dict[object, RowTable] = {}

    def block(self, block: Block) -> None:
        for node in block.nodes:
            self._node(node)
            if self.code.builder.block.is_terminated:
                return  # at the block's jump, or after a construct whose end nothing reaches
            for value in self.frame.memory.last_uses.get(node, ()):
                self.frame.release(value)

    def _node(self, node: Node) -> None:
        frame = self.frame
        match node.op:
            case control.IF | control.LOOP | control.SCOPE:
                self._construct(node)
            case control.END:
                assert node.parent and node.parent.owner
                self._jump(node, self._ends[node.parent.owner])
            case control.BREAK:
                self._jump(node, self._ends[node.attrs["target"]])
            case control.CONTINUE:
                self._jump(node, self._heads[node.attrs["target"]])
            case control.RETURN:
                (value,) = node.inputs
                frame.returning.jump([boxing.box(frame.rt, value.type, frame.held[value])])
            case objects.RECALL:
                self._recall(node)
            case checks.POLL:
                self._poll(node)
            case _:
                made = self._compute(node)
                outcome = made if isinstance(made, list) else [made] * len(node.results)
                for result, held in zip(node.results, outcome, strict=True):
                    frame.define(result, held)

    def _compute(self, node: Node) -> Held | list[Held]:
        frame = self.frame
        if node.op in _RULES:
            return _RULES[node.op](frame, node)
        if node.op is not control.CONSTANT:
            return arithmetic.apply(node, [frame.reg(value) for value in node.inputs])
        if isinstance(type := node.result.type, Scalar):
            return arithmetic.number(self.code, node)
        return None if isinstance(type, Singleton) else frame.rt.object(node.attrs["value"])

    def _jump(self, node: Node, junction: Junction) -> None:
        frame = self.frame
        # A load that was replaced by what had been stored may have a more exact type.
        sent = [
            frame.held[value]
            if value.type == receiver.type
            else values.widen(frame.rt, frame.held[value], value.type, receiver.type)
            for value, receiver in queries.transfers(node)
        ]
        junction.jump(sent)

    def _construct(self, node: Node) -> None:
        frame = self.frame
        end = self._ends[node] = Junction(self.code, [value.type for value in node.results])
        first_slot = frame.slot_count
        if node.op is control.IF:
            self._branches(node)
        elif node.op is control.LOOP:
            self._loop(node)
        else:
            self.block(node.blocks[0])
        inner_slots = range(first_slot, frame.slot_count)
        if end.is_reached:
            frame.arrive(end, node.results)
            if not frame.loop_depth:
                frame.release_all(inner_slots)

    def _branches(self, node: Node) -> None:
        builder = self.code.builder
        starts = [self.code.function.append_basic_block() for _ in node.blocks]
        branch = builder.cbranch(self.frame.reg(node.inputs[0]).ir, *starts)
        if node.attrs.get("_likely"):
            branch.set_weights([1 << 10, 1])
        for start, block in zip(starts, node.blocks, strict=True):
            builder.position_at_end(start)
            self.block(block)

    def _loop(self, node: Node) -> None:
        frame, (body,) = self.frame, node.blocks
        head = self._heads[node] = Junction(self.code, [value.type for value in body.params])
        self._jump(node, head)
        frame.loop_depth += 1
        self.code.is_hot = True
        frame.arrive(head, body.params)
        self.block(body)
        frame.loop_depth -= 1
        self.code.is_hot = frame.loop_depth > 0

    def _recall(self, node: Node) -> None:
        frame, types = self.frame, [value.type for value in node.results]
        if (key := node.attrs["_table"]) not in self._tables:
            self._tables[key] = new_table(frame, types, node.attrs["length"])
        row = Row(frame, self._tables[key], types, frame.index(node.inputs[0]))
        with self.code.when(row.is_empty(), likely=False):
            end = self._ends[node] = Junction(self.code, types)
            self.block(node.blocks[0])
            row.fill(end.enter())
        for value, held in zip(node.results, row.read(), strict=True):
            frame.define(value, held)

    def _poll(self, node: Node) -> None:
        frame, loops = self.frame, queries.enclosing_loops(node)
        frame.charge(sum(map(_work, loops[0].walk())) if loops else 0)
        with self.code.when(frame.countdown.get() < 0, likely=False):
            frame.countdown.set(self.code.index(POLL_INTERVAL))
            frame.exit_if(check_rules.pause(frame.rt, frame.error_slot), node.inputs[0])
            for block in node.blocks:
                for recheck in block.nodes[:-1]:
                    self._node(recheck)


def _work(node: Node) -> int:
    if any(owner.op in (checks.POLL, objects.RECALL) for owner in node.ancestors()):
        return 0  # these seldom run
    trips: int = max([owner.attrs.get("_trips", 1) for owner in node.ancestors()], default=1)
    return _OBJECT_WORK if node.op.effects & (Effect.READS_HEAP | Effect.WRITES_HEAP) else trips
