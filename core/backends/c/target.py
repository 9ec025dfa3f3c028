"""The target for C. With no base tier behind the code, a failed check stores the state and ends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from recursive.annotations.types import Instance, Singleton, Type
from recursive.core.analysis.liveness import ResumeAt, free_values
from recursive.core.analysis.queries import bodies_around
from recursive.core.backends.c import failures
from recursive.core.backends.c.failures import CheckFailure
from recursive.core.backends.c.interface import Inputs, outputs_of
from recursive.core.backends.c.phases import (
    Leaf,
    Phases,
    StateField,
    cell_name,
    put_together,
    take_apart,
)
from recursive.core.base.profile import Item
from recursive.core.ir import Block, Node, Value
from recursive.core.ops import checks, control, objects, routines
from recursive.core.specialise.context import Context
from recursive.core.specialise.flow import Symbols
from recursive.core.specialise.heap import Field
from recursive.core.specialise.loading import Trust
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.patterns import JoinFailure
from recursive.core.specialise.symbols import Known, Record, Symbol, is_dynamic
from recursive.core.specialise.target import Target


class Usage:
    """The fields that any method reads or writes. One must not fold what another writes."""

    def __init__(self) -> None:
        self.read: dict[StateField, None] = {}
        self.written: set[StateField] = set()
        self.in_memory: set[tuple[type, Field]] = set()
        self.stored_in_memory: set[tuple[type, Field]] = set()

    @property
    def count(self) -> int:
        return sum(map(len, vars(self).values()))


class CTarget(Target):
    """One method in one phase. After `specialise_for`, it holds what the last attempt found."""

    is_exported = True
    defers_to_numpy = has_subroutines = False
    node_budget = 2

    def __init__(self, given: Mapping[int, str], phases: Phases, phase: int, usage: Usage) -> None:
        self._given, self._phases, self._phase, self._usage = given, phases, phase, usage

    def enter(self, cx: Context, arguments: Sequence[object]) -> Symbols:
        self.cx, self.inputs, ir = cx, Inputs(cx), cx.ir
        self._has_left = False
        cx.heap.in_memory = self._usage.in_memory
        cx.heap.stored_in_memory = self._usage.stored_in_memory
        symbols = [
            self.inputs.symbol(argument, (self._given[position],))
            if position in self._given
            else cx.loader.adopt(ir.pointer(argument), argument, position, Trust.UNTIL_IT_VARIES)
            for position, argument in enumerate(arguments)
        ]
        self._load_state()
        return symbols

    def visit(self, cx: Context, node: Node, *inputs: Symbol) -> Symbols:
        if node.op is not control.RETURN or len(cx.frames) > 1:
            return super().visit(cx, node, *inputs)
        outputs = dict(outputs_of(cx, inputs[0]))
        self.inputs.check_unchanged()
        phase = self._store_state()
        cx.ir.node(control.RETURN, [*outputs.values()], _paths=tuple(outputs), _phase=phase)
        cx.flow.jump(cx.frame.returned)

    def deopt_state(self, cx: Context, entry: ResumeAt, *_: object) -> Value:
        """No check uses it, until a pass moves one here."""
        return cx.ir.new_deopt_state([])

    def failure_state(self) -> Value:
        ir = self.cx.ir
        return ir.miss if self._has_left or ir.block is ir.prologue else self._fail_here()

    def keeps_raising_arm(self, arm: Block) -> bool:
        self._trim(arm)
        return True

    def leave(self, cx: Context, body: Block) -> None:
        """An attribute that no call reads before writing it need not be kept."""
        self._has_left = True
        if not cx.flow.edges:
            self._trim(body)
            cx.flow.graph_breaks.clear()
        super().leave(cx, body)
        keys = [key for key in cx.heap.written if isinstance(key[1], Item)]
        for record, field in [*cx.heap.inputs(), *keys]:
            self._usage.read[StateField(Singleton(record.example), field)] = None
        self._usage.written.update(StateField(Singleton(r.example), f) for r, f in cx.heap.written)

    def _load_state(self) -> None:
        """Take up the state that an earlier call left."""
        ir, phases, phase = self.cx.ir, self._phases, self._phase
        self._memory = ir.pointer(phases.memory)
        self._loaded = [
            known if isinstance(known, Known) else self._load(cell_name(phase, i), known)
            for i, known in enumerate(phases.leaves[phase])
        ]
        for owner in phases.owners:
            record = self.cx.loader.adopt(ir.pointer(owner.value), owner.value, owner, Trust.NEVER)
            assert isinstance(record, Record)
        leaves = iter(self._loaded)
        for slot, treedef in phases.structures[phase]:
            record = self.cx.loader.records[id(slot.owner.value)]
            self.cx.heap.write(record, slot.field, put_together(self.cx, treedef, leaves))

    def _load(self, name: str, type: Type) -> Value:
        ir = self.cx.ir
        cell = ir.load_attribute(self._memory, name)
        value = ir.emit(objects.UNBOX, [cell, ir.miss], type)
        if type == Instance(list):  # a call made it, so only stores tell what it holds
            self.cx.loader.examples[value], self.cx.loader.sources[value] = [], name
        return value

    def _store_state(self) -> int:
        """Store the state for the next call, and give its phase."""
        ir, phases = self.cx.ir, self._phases
        try:
            structure, leaves = take_apart(self.cx, phases.slots)
        except JoinFailure as mismatch:
            self.cx.heap.resolve(mismatch)
        if any(map(is_dynamic, leaves)):  # only after a graph break
            return self._phase
        phase = phases.admit(structure, leaves)
        for name, value in self._changes(phase, leaves).items():
            ir.node(objects.STORE_ATTRIBUTE, [self._memory, self.cx.box(value)], name=name)
        return phase

    def _changes(self, phase: int, leaves: Sequence[Leaf]) -> dict[str, Value]:
        """Constants are stored too, since a later round may find that they vary."""
        return {
            cell_name(phase, i): self.cx.ir.value(leaf)
            for i, leaf in enumerate(leaves)
            if phase != self._phase or leaf is not self._loaded[i]
        }

    def _fail_here(self) -> Value:
        span = self.cx.ir.span
        tries = [it for frame in self.cx.frames for it in bodies_around(frame.node, control.TRY)]
        frame = next((f for f in reversed(self.cx.frames) if f.node.span is span), self.cx.frame)
        try:
            structure, leaves = take_apart(self.cx, self._phases.slots)
            phase = self._phases.tolerate(structure, leaves)
        except Unsupported:
            phase = None
        if any(len(node.blocks[-1].nodes) > 1 for node in tries):  # `finally` does not run
            phase = None
        changes = {} if phase is None else self._changes(phase, leaves)
        is_handled = any(len(node.blocks[1].nodes) > 1 for node in tries)
        handled = self.cx.graph_break(Unsupported("this may raise, and C cannot run the `except`"))
        reason = failures.reason_at(frame)
        failure = CheckFailure(reason, phase, tuple(changes), handled if is_handled else None)
        return self.cx.ir.new_deopt_state([*changes.values()], _failure=failure)

    def _trim(self, raising: Block) -> None:
        """A block that is sure to raise stays, for its message and for what it writes first.

        What needs Python goes, such as making that message.
        """
        lost: set[Value] = set()
        kept: list[Node] = []
        for node in raising.nodes:
            is_foreign = any(
                n in self.cx.left_generic or n.op is routines.PYTHON_CALL for n in node.walk()
            )
            if not is_foreign and lost.isdisjoint(free_values([node])):
                kept.append(node)
            elif node.blocks:
                break
            else:
                lost.update(node.results)
        raising.replace_nodes(kept)
        if not kept or kept[-1].op is not checks.EXIT:
            with self.cx.ir.inside(raising):
                self.cx.ir.node(checks.EXIT, [self.cx.ir.miss])
