"""What a model takes and gives: every number and array in the arguments, results and state.

Each has a dotted name. What was written comes out again, as `<name>.next`.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recursive.annotations.types import Array, Scalar
from recursive.annotations.values import type_of
from recursive.core.backends.onnx.builder import ModelBuilder
from recursive.core.backends.onnx.flow import ControlFlow, after_check
from recursive.core.backends.onnx.leaves import (
    Flattener,
    cast_exactly,
    forms,
    is_numeric,
    tensor_of,
    unpacked,
)
from recursive.core.backends.onnx.outcomes import Refusal
from recursive.core.backends.onnx.outside import Interface, Outside, Role
from recursive.core.backends.onnx.state_types import changing, settled
from recursive.core.backends.onnx.values import (
    Cell,
    CellContents,
    Item,
    Object,
    as_tensor,
    parts_of,
    tensors_in,
)
from recursive.core.ir import Span
from recursive.core.ops.onnx_tensors import Tensor
from recursive.core.support.errors import CompileError

RESULT, NEXT = "output", ".next"
_INPUTS = (Role.ARGUMENT, Role.STATE)


@dataclass(frozen=True)
class ModelSignature:
    inputs: list[Tensor]
    outputs: dict[str, Tensor]
    state: dict[str, np.ndarray[Any, Any]]
    """The inputs that are state, as they are now."""


class Boundary:
    def __init__(self, flow: ControlFlow, outside: Outside) -> None:
        self._flow, self._outside, self._interface = flow, outside, outside.interface
        self._may_hold: dict[str, set[Cell]] = {}
        self._may_share: set[tuple[str, ...]] = set()
        self._shared_containers: list[str] = []
        self._on_entry = unpacked(self._arguments())
        self.refusals: list[CompileError] = []
        names = (*self._interface.given.values(), *self._interface.paths.values(), *outside.state)
        self._result, taken = RESULT, {name.partition(".")[0] for name in names}
        while self._result in taken:
            self._result += "_"

    # At each `return`

    def finish(self, result: Item) -> Sequence[Item]:
        returned = Flattener(self._flow, self._outside).one(result, self._result)
        met = Flattener(self._flow, self._outside)
        state = [met.one(self._held(name), name) for name in self._outside.state]
        reach = {name: self._flow.memory.reach(cells) for name, cells in met.cells.items()}
        for name, cells in reach.items():
            self._may_hold.setdefault(name, set()).update(cells)
        pairs = itertools.permutations(reach, 2)
        self._may_share.update((a, b) for a, b in pairs if not reach[a].isdisjoint(met.cells[b]))
        for container, names in met.containers.items():
            home = self._outside.home_of(container)
            self._shared_containers += (
                sorted(names) if len({*names, *filter(None, [home])}) > 1 else []
            )
        return [returned, self._arguments(), *state, self._flow.checked]

    def _held(self, name: str) -> Item:
        holder = self._outside.state[name]
        return self._flow.load(holder) if isinstance(holder, Cell) else holder

    def _arguments(self) -> Item:
        parts = ((self._outside.arguments[at], name) for at, name in self._interface.given.items())
        return Flattener(self._flow, self._outside).all(parts)

    # Once all paths have met

    def signature(self, outcome: Item) -> ModelSignature:
        returned, arguments, *state, checked = parts_of(outcome)
        flow, outside, unread = self._flow, self._outside, dict[str, Item]()
        inputs = [outside.inputs[name][0] for name, x in self._on_entry.items() if is_numeric(x)]
        flow.memory, signature = CellContents(), ModelSignature(inputs, {}, {})
        for name, leaf in unpacked(returned).items():
            if not (isinstance(leaf, Object) and leaf.example is None):
                signature.outputs[name] = tensor_of(flow, name, leaf)
        spans = {place.name: span for place, span in self._interface.written.values()}
        for (root, holder), after in zip(outside.state.items(), state, strict=True):
            try:
                if isinstance(holder, Cell) and not holder.is_read:
                    unread |= {k: v for k, v in unpacked(after).items() if is_numeric(v)}
                else:
                    self._add_state(signature, root, after, outcome)
            except Refusal as refusal:
                self.refusals.append(CompileError(spans[root], refusal.reason, refusal.hint))
        written = changing("an argument", self._on_entry, arguments)
        for name, leaf in [*(x for x in written if x[1] != self._on_entry[x[0]]), *unread.items()]:
            signature.outputs[name + NEXT] = tensor_of(flow, name, leaf)
        self._refuse_shared_memory()
        if self._shared_containers and outside.changes_replaced_state:
            raise Refusal(f"`{self._shared_containers[0]}` may change, and has another name too")
        if not (signature.outputs or self.refusals):
            raise Refusal("this gives no numbers and writes none, and an ONNX model must")
        for name, output in signature.outputs.items():
            signature.outputs[name] = after_check(as_tensor(checked), output)
        return signature

    def _add_state(self, signature: ModelSignature, root: str, after: Item, outcome: Item) -> None:
        before = unpacked(Flattener(self._flow, self._outside).one(self._held(root), root))
        for name, leaf in changing(root, before, after):
            tensor, example = self._outside.inputs[name]
            others = Counter(tensors_in(outcome)) - Counter(tensors_in(leaf))
            type = settled(name, before[name], leaf, example, others)
            self._check_writes(name, leaf)
            is_new = (type.dtype, getattr(type, "shape", ())) != (tensor.dtype, np.shape(example))
            if is_new or isinstance(type, Scalar):  # or an int may be taken for a constant
                self._interface.types[name] = type
            signature.inputs.append(tensor)
            signature.state[name] = np.array(example, tensor.dtype, order="C")
            following = tensor_of(self._flow, name, leaf)
            signature.outputs[name + NEXT] = cast_exactly(following, tensor.dtype)

    def _check_writes(self, name: str, after: Item) -> None:
        """A store into an array of integers truncates, and one into an array of floats does not."""
        written = map(self._outside.arrays.__getitem__, self._outside.overwritten)
        for (array, own, _), (_, later) in itertools.product(written, forms(after)):
            if own == name and array.dtype.kind != later.dtype.kind:
                reason = f"`{name}` is written in place as {array.dtype}, and becomes {later.dtype}"
                raise Refusal(reason, "give it one dtype, from its first value on")

    def _refuse_shared_memory(self) -> None:
        """Inputs never share memory, so none that is written in place may, now or later."""
        arrays, written = self._outside.arrays, self._outside.overwritten
        pending = [(cell, span) for cell, span in written.items() if arrays[cell][2] in _INPUTS]
        for cell, span in pending:
            array, name, _ = arrays[cell]
            held = self._may_hold.get(name or "", set()) & arrays.keys()
            rivals = [b for a, b in self._may_share if a == name]
            rivals += [
                str(other_name)
                for other, (example, other_name, role) in arrays.items()
                if other is not cell
                if np.shares_memory(array, example) or (other in held and role is Role.CONSTANT)
            ]
            if rivals:
                reason = f"`{name}` is written in place, and may share memory with `{rivals[0]}`"
                self.refusals.append(CompileError(span, reason, "give each its own copy"))
            known = {cell for cell, _ in pending}
            pending += [(x, span) for x in held - known if arrays[x][2] is Role.STATE]


def argument_types(interface: Interface, span: Span) -> dict[str, Array | Scalar]:
    """Of each number and array in the arguments. It also fills in `interface.parts`."""
    outside = Outside(graph := ModelBuilder(span), interface)
    Boundary(ControlFlow(graph, False, outside.note_write), outside)
    for name, (_, example) in outside.inputs.items():
        if name not in interface.given.values():
            interface.parts.setdefault(id(example), []).append(name)
    found = {name: type_of(example) for name, (_, example) in outside.inputs.items()}
    return {name: type for name, type in found.items() if isinstance(type, Array | Scalar)}
