"""Specialise with no base tier behind the code: a failed check keeps the state so far, and ends."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from recursive.annotations.types import DYNAMIC, Instance, Singleton, Type
from recursive.core.analysis.liveness import Entry, free_values
from recursive.core.backends.c import failures
from recursive.core.backends.c.failures import Failure
from recursive.core.backends.c.phases import Leaf, Phases, Slot, cell_name, put_together, take_apart
from recursive.core.base.program import Function
from recursive.core.ir import Block, Graph, Node, Op, Value
from recursive.core.ops import checks, control, objects, routines
from recursive.core.specialise.builder import Builder, Condition
from recursive.core.specialise.context import Context, Handler
from recursive.core.specialise.flow import Flow, Mark, Symbols
from recursive.core.specialise.heap import Field, Heap, Item
from recursive.core.specialise.loading import Loader, Trust
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.patterns import Mismatch
from recursive.core.specialise.speculation import Profile, Speculation
from recursive.core.specialise.symbols import Known, Record, Symbol, is_dynamic


class Usage:
    """What all the methods do to fields. One must not fold what another writes."""

    def __init__(self) -> None:
        self.read: dict[Slot, None] = {}
        self.written: set[Slot] = set()
        self.in_memory: set[tuple[type, Field]] = set()
        self.stored_in_memory: set[tuple[type, Field]] = set()

    @property
    def count(self) -> int:
        return sum(map(len, vars(self).values()))


class _Builder(Builder):
    fail_here: Callable[[], Value] | None = None

    def exit_target(self) -> Value:
        return self.fail_here() if self.fail_here and self.block is not self.prologue else self.miss


class _Loader(Loader):
    def load(self, pointer: Value, examples: Sequence[Any], source: Hashable) -> Symbol:
        self.loads[pointer] = source, (symbol := super().load(pointer, examples, source))
        return symbol

    @functools.cached_property
    def loads(self) -> dict[Value, tuple[Hashable, Symbol]]:
        return {}


class _Heap(Heap):
    def __init__(self, cx: Context, usage: Usage) -> None:
        super().__init__(cx.ir, cx.loader, cx.speculation, cx.program.frozen, cx.is_exported)
        self._usage, self._asked = usage, set[tuple[Record, Field]]()
        self._in_memory, self._stored_in_memory = usage.in_memory, usage.stored_in_memory

    def read(self, record: Record, field: Field) -> Symbol:
        self._asked.add((record, field))
        return super().read(record, field)

    def finish(self) -> None:
        """An attribute that no call reads before writing it need not be kept."""
        super().finish()
        keys = [key for key in self._written if isinstance(key[1], Item)]
        for record, field in [*filter(self._asked.__contains__, self._initial), *keys]:
            self._usage.read[Slot(Singleton(record.example), field)] = None
        self._usage.written.update(Slot(Singleton(r.example), f) for r, f in self._written)


class _Flow(Flow):
    def __init__(self, cx: Standalone) -> None:
        super().__init__(cx.ir, cx.heap)
        self._cx = cx

    def _leave_if(self, condition: Condition, arm: Block, before: Mark, taken: int = 0) -> None:
        """An arm that can only raise stays, for its message and for what it writes first."""
        ir = self._ir
        if len(self.edges) + taken == before.edges:
            del self.graph_breaks[before.graph_breaks :]
            self._cx.trim(arm)
        node = ir.node(control.IF, [condition])
        node.add_block(arm)
        with ir.inside(node.add_block()):
            ir.node(control.END, [])


class Standalone(Context):
    """One attempt at one method, in one phase."""

    has_base_tier = False
    ir: _Builder
    loader: _Loader

    def __init__(
        self,
        function: Function,
        graph: Graph,
        arguments: Sequence[object],
        handlers: Mapping[Op, Handler],
        speculation: Speculation,
        usage: Usage,
    ) -> None:
        super().__init__(function, graph, arguments, handlers, speculation, profile := Profile())
        self.ir = _Builder(graph.span, speculation.spend)
        self.loader = _Loader(self.ir, speculation, profile, arguments, self.assumptions)
        self.heap = _Heap(self, usage)
        self.flow = _Flow(self)
        self.ignores_speed = True
        self._generic: set[Node] = set()

    def enter(self, phases: Phases, phase: int) -> None:
        """Take up the state that an earlier call left."""
        ir, self._phases, self._phase = self.ir, phases, phase
        self._memory = ir.pointer(phases.memory)
        self._loaded = [
            known if isinstance(known, Known) else self._load(cell_name(phase, i), known)
            for i, known in enumerate(phases.leaves[phase])
        ]
        for owner in phases.owners:
            record = self.loader.adopt(ir.pointer(owner.value), owner.value, owner, Trust.NEVER)
            assert isinstance(record, Record)
        leaves = iter(self._loaded)
        for slot, bone in phases.skeletons[phase]:
            record = self.loader.records[id(slot.owner.value)]
            self.heap.write(record, slot.field, put_together(self, bone, leaves))
        ir.fail_here = self._fail_here

    def _load(self, name: str, type: Type) -> Value:
        ir = self.ir
        cell = ir.emit(objects.LOAD_ATTRIBUTE, [self._memory], DYNAMIC, name=name)
        value = ir.emit(objects.UNBOX, [cell, ir.miss], type)
        if type == Instance(list):  # a call made it, so only stores tell what it holds
            self.loader.examples[value], self.loader.sources[value] = [], name
        return value

    def leave(self) -> int:
        """Store the state for the next call, and give its phase."""
        ir, phases = self.ir, self._phases
        try:
            skeleton, leaves = take_apart(self, phases.slots)
        except Mismatch as mismatch:
            self.heap.resolve(mismatch)
        if any(map(is_dynamic, leaves)):  # only in a blocked graph
            return self._phase
        phase = phases.admit(skeleton, leaves)
        for name, value in self._changes(phase, leaves).items():
            ir.node(objects.STORE_ATTRIBUTE, [self._memory, self.box(value)], name=name)
        return phase

    def _changes(self, phase: int, leaves: Sequence[Leaf]) -> dict[str, Value]:
        """Constants are stored too, since a later round may find that they vary."""
        return {
            cell_name(phase, i): self.ir.value(leaf)
            for i, leaf in enumerate(leaves)
            if phase != self._phase or leaf is not self._loaded[i]
        }

    def _fail_here(self) -> Value:
        span, tries = self.ir.span, failures.enclosing_tries(self.frames)
        frame = next((f for f in reversed(self.frames) if f.node.span is span), self.frame)
        try:
            skeleton, leaves = take_apart(self, self._phases.slots)
            phase = self._phases.tolerate(skeleton, leaves)
        except Unsupported:
            phase = None
        if any(len(node.blocks[-1].nodes) > 1 for node in tries):  # `finally` does not run
            phase = None
        changes = {} if phase is None else self._changes(phase, leaves)
        is_handled = any(len(node.blocks[1].nodes) > 1 for node in tries)
        handled = self.graph_break("this may raise, and C cannot run the `except`")
        reason = failures.reason_at(frame)
        failure = Failure(reason, phase, tuple(changes), handled if is_handled else None)
        return self._mark([*changes.values()], _failure=failure)

    def _mark(self, inputs: Sequence[Value], **attrs: Any) -> Value:
        return self.ir.emit(checks.DEOPT_STATE, inputs, checks.DeoptStateType(), **attrs)

    def deopt_state(self, entry: Entry, result: Value | None = None) -> None:
        """No check uses it, until a pass moves one here."""
        self.ir.deopt_state = self._mark([])

    def _leave_generic(self, node: Node, inputs: Symbols) -> Symbols:
        results = super()._leave_generic(node, inputs)
        self._generic.add(self.ir.block.nodes[-1])
        return results

    def drop_generic(self, graph: Graph) -> None:
        """So that the rest of a blocked graph can be searched for more obstacles."""
        for block in graph.all_blocks():
            block.replace_nodes(node for node in block.nodes if node not in self._generic)

    def trim(self, raising: Block) -> None:
        """Drop what needs Python from a block that is sure to raise, such as making the message."""
        lost: set[Value] = set()
        kept: list[Node] = []
        for node in raising.nodes:
            is_foreign = any(
                n in self._generic or n.op is routines.PYTHON_CALL for n in node.walk()
            )
            if not is_foreign and lost.isdisjoint(free_values([node])):
                kept.append(node)
            elif node.blocks:
                break
            else:
                lost.update(node.results)
        raising.replace_nodes(kept)
        if not kept or kept[-1].op is not checks.EXIT:
            with self.ir.inside(raising):
                self.ir.node(checks.EXIT, [self.ir.miss])
