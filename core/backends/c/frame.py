"""The state of one exported function while its nodes are lowered: its memory, and its ways out."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from recursive.annotations.types import Array, Singleton
from recursive.core.analysis import queries
from recursive.core.backends.c import failures
from recursive.core.backends.c.cells import Cell, Cells
from recursive.core.backends.c.failures import CheckFailure
from recursive.core.backends.c.image import LINE, OWNER, PHASE
from recursive.core.backends.c.interface import Port
from recursive.core.backends.c.methods import Variant
from recursive.core.backends.c.phases import StateCells
from recursive.core.backends.c.storage import Allocation
from recursive.core.backends.c.unit import FrugalCode, ObjectFile, copy_bytes
from recursive.core.backends.llvm import values
from recursive.core.backends.llvm.contexts import FunctionContext
from recursive.core.backends.llvm.emit import BOOL, I32, I64, U8, Index, Local, Pointer, Reg
from recursive.core.backends.llvm.kernels.axes import rounded_up
from recursive.core.backends.llvm.values import ArrayValue, element_count, known_strides
from recursive.core.ir import Node, Value
from recursive.core.ops import kernels
from recursive.core.specialise.heap import Field

NO_PHASE = -1
_NO_ROOM = "an array or a list is larger than the room that was set aside for it"
_OVERLAP = "an argument that is written overlaps another"


def _are_disjoint(one: tuple[Port, Pointer], other: tuple[Port, Pointer]) -> Reg:
    distance = other[1].address - one[1].address
    return (distance >= one[0].bytes) | (distance <= -other[0].bytes)


class MethodFrame(FunctionContext):
    def __init__(
        self, code: FrugalCode, unit: ObjectFile, variant: Variant, outputs: Sequence[Port]
    ) -> None:
        super().__init__(code, variant.graph)
        self.unit, self.variant, self.origins = unit, variant, unit.storage.origins
        state, *parameters = code.function.args
        self.cells = Cells(unit, Pointer(code, state, I64))
        self.boxed: dict[Value, Cell] = {}
        """The values of type `Dynamic`, other than constants."""
        self._scratch, code.room = unit.scratch_of(self.cells.state)
        self._planned = unit.storage.plan(variant, outputs)
        self._used: Index = self._planned
        unit.scratch_bytes = max(unit.scratch_bytes, self._planned)
        self._node = variant.graph.body.nodes[0]
        ports = zip([*variant.inputs, *outputs], parameters, strict=True)
        places = [(port, Pointer(code, value, port.type.dtype)) for port, value in ports]
        inputs = zip(variant.graph.body.params, places, strict=False)
        self._arrays = {param: place for param, place in inputs if isinstance(param.type, Array)}
        self.outputs = places[len(variant.inputs) :]

    def stand_at(self, node: Node) -> None:
        self._node, self._used = node, self._planned

    def constant(self, value: object) -> Pointer:
        return self.cells.state + self.unit.image.object(Singleton(value))

    def cell(self, value: Value) -> Cell:
        if value in self.boxed:
            return self.boxed[value]
        if not isinstance(value.type, Array) and (known := self.origins.constant(value)):
            return self.cells.of_constant(known)
        return self.cells.encode(value.type, self.held[value])

    def pointer(self, value: Value) -> Pointer:
        """The address of an object, as a pointer to words."""
        if isinstance(held := self.held.get(value), Pointer):
            return held.view(I64)
        return self.cells.state + self.cell(value)[OWNER]

    def holds_objects(self, container: Value, field: Field) -> bool:
        """Whether stores to this field must keep the counts of what it holds."""
        return any(self.origins.held_at((root, field)) for root in self.origins.roots(container))

    # Memory

    def allocate(self, value: Value, shape: tuple[Index, ...]) -> ArrayValue:
        if value in self.origins.overwrites:
            return self.array(self.origins.overwrites[value])
        code, type, site = self.code, queries.array_type(value), self.unit.storage.sites[value]
        self._check_shape(shape, site.capacity // type.dtype.itemsize)
        owner = code.null()
        if site.offset is None:
            data = code.stack(U8, site.capacity)
        else:
            data = (self.cells.state.view(U8) if site.is_lasting else self._scratch) + site.offset
        if site.cursor is not None:
            number, owner = self.take(site)
            data += number * site.stride
        if site.output is not None:
            data = self._is_disjoint(site.output).choose(self.outputs[site.output][1], data)
        return ArrayValue(data.view(type.dtype), shape, known_strides(type, shape), owner, False)

    def _check_shape(self, shape: Sequence[Index], most: int) -> None:
        """Check that an array fits, and each size too, so that the product cannot overflow."""
        count = element_count(shape)
        if isinstance(count, Reg):
            self.check_room(count, most)
            for size in shape:
                if isinstance(size, Reg):
                    self.check_room(size, 1 << 31)

    def check_room(self, wanted: Reg, most: Index) -> None:
        self.fail_if((wanted < 0) | (wanted > most), _NO_ROOM)

    def _is_disjoint(self, output: int) -> Reg:
        """Whether an output overlaps no input. A caller may pass one buffer as both."""
        is_disjoint = values.flag(self.code, True)
        for argument in self._arrays.values():
            is_disjoint &= _are_disjoint(self.outputs[output], argument)
        return is_disjoint

    def check_arguments_disjoint(self) -> None:
        """Fail if two arguments overlap, where a write to one would not show as in Python.

        One that the state keeps is copied, and a mask is read before any of it is written.
        """
        for (target, written), (source, other) in itertools.permutations(self._arrays.items(), 2):
            is_copied = target in self.origins.lasting or source in self.origins.lasting
            may_mask = other[0].type.dtype == BOOL and written[0].type.dtype.itemsize == 1
            if written[0].is_written and (is_copied or may_mask):
                self.fail_if(~_are_disjoint(written, other), _OVERLAP, self.variant.phase)

    def take(self, site: Allocation) -> tuple[Index, Pointer]:
        """The number of a buffer that nothing holds, and its count."""
        assert site.cursor is not None
        code, cursor = self.code, self.cells.state + site.cursor
        if site.count == 1:
            return 0, cursor + 1
        held = [self.cell(holder)[OWNER] for holder in site.holders]
        number, tries = Local(cursor.load()), Local(code.index(site.count))
        with code.loop() as leave_if:
            word = number.get() * site.step + (site.cursor + 1)
            following = (number.get() + 1 < site.count).select(number.get() + 1, 0)
            is_free = (self.cells.state + word).load().eq(0)
            for owner in held:
                is_free &= owner.ne(word)
            leave_if(is_free)
            number.set(following)
            tries.set(tries.get() - 1)
            self.fail_if(tries.get().eq(0), _NO_ROOM)
        cursor.store(following)
        return number.get(), self.cells.state + word

    def temporary(self, size: Index) -> Pointer:
        start, self._used = self._used, self._used + rounded_up(size, LINE)
        most = self._used if isinstance(self._used, int) else self._planned + self._most_needed()
        if isinstance(self._used, Reg):
            self.check_room(self._used, most)
        self.unit.scratch_bytes = max(self.unit.scratch_bytes, most)
        return self._scratch + start

    def _most_needed(self) -> int:
        """The most bytes that all the temporaries of the present node can need."""
        node, bounds = self._node, self.unit.storage.bounds
        if node.op is kernels.TILES:
            made = (
                v for n in node.blocks[0].nodes if queries.allocates_array(n) for v in n.results
            )
            return int(sum(bounds.bytes(value) + LINE for value in made))
        # A stencil has two bands that may each be nearly all of it, or four that are at most half.
        return int(bounds.bytes(node.inputs[0], node) * 2.125) + 4 * LINE

    def snapshot(self, data: Pointer, start: Pointer, stop: Pointer) -> Pointer:
        bounds, size = self.unit.storage.bounds, stop.address - start.address
        roots = (root for value in self._node.inputs[1:] for root in self.origins.roots(value))
        self.check_room(size, most := int(max(map(bounds.extent, roots))))
        copy_bytes(copy := self.temporary(most), start, size)
        return (copy + (data.address - start.address)).view(data.dtype)

    @contextmanager
    def parallel_for(
        self, count: Index, *, scratch_bytes: Index = 0, cost: Index
    ) -> Iterator[tuple[Reg, Pointer]]:
        code, scratch, was_hot = self.code, self.temporary(scratch_bytes), self.code.is_hot
        code.is_hot = True
        with code.range(0, count) as index:
            yield code.index(index), scratch
        code.is_hot = was_hot

    # Ways out

    def exit_if(self, condition: Reg, deopt_state: Value) -> None:
        with self.code.when(condition, likely=False):
            self.exit(deopt_state)

    def exit(self, deopt_state: Value) -> None:
        mark, memory = deopt_state.node, self.origins.memory
        assert mark
        failure: CheckFailure = mark.attrs.get("_failure", CheckFailure(failures.UNFORESEEN))
        if mark.span is not self._node.span:  # a pass has moved the check
            failure = CheckFailure(failures.UNFORESEEN)
        for name, value in zip(failure.cells, mark.inputs, strict=False):
            place = self.constant(memory.value) + self.unit.image.position(StateCells, name)
            self.cells.store(place, self.cell(value), bool(self.origins.held_at((memory, name))))
        self._fail(failure.reason, failure.phase)

    def fail_if(self, condition: Reg, reason: str, phase: int | None = None) -> None:
        with self.code.when(condition, likely=False):
            self._fail(reason, phase)

    def _fail(self, reason: str, phase: int | None) -> None:
        if phase is None:
            phase = NO_PHASE if self.origins.changed_objects else self.variant.phase
        self.leave(
            phase, self.unit.status(failures.message(self._node.span, self._node.op, reason))
        )

    def leave(self, phase: int, status: int = 0) -> None:
        """Give back what was written to copies of the arguments, and return."""
        code = self.code
        for param, (port, place) in self._arrays.items():
            if port.is_written and param in self.origins.lasting and param in self.held:
                copy_bytes(place, self.array(param).data, port.bytes)
        if phase != self.variant.phase:
            (self.cells.state + PHASE).store(code.index(phase))
        code.builder.ret(code.constant(status, I32).ir)
