"""What a model takes and gives: every number and array in the arguments, results and state.

Each has a dotted name. What was written comes out again, as `<name>.next`.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from recursive.annotations.declared import describe
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, DType, Scalar
from recursive.annotations.values import type_of
from recursive.core.backends.onnx.builder import ModelBuilder, TensorType
from recursive.core.backends.onnx.flow import OnnxControlFlow
from recursive.core.backends.onnx.outside import Interface, Outside, Role, dotted
from recursive.core.backends.onnx.pointers import as_sequence, item_at
from recursive.core.backends.onnx.state_types import ONE_TYPE, UNSETTLED, Forms, settled
from recursive.core.backends.onnx.values import (
    Cell,
    CellContents,
    Choice,
    Group,
    Inexpressible,
    Item,
    List,
    Object,
    Series,
    View,
    as_tensor,
    each,
    options_of,
    parts_of,
    within,
)
from recursive.core.base import profile
from recursive.core.ir import Span
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.instances import instance_dict, slot_descriptors
from recursive.core.objects.mro import definitions
from recursive.core.ops.onnx_array_rules import any_of
from recursive.core.ops.onnx_tensors import I64, U64, Tensor
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise.loading import peek
from recursive.core.specialise.symbols import same_constant
from recursive.core.support.errors import CompileError

RESULT, NEXT = "output", ".next"
_INPUTS = (Role.ARGUMENT, Role.STATE)
Leaves = dict[str, Item]
"""Each is a constant, or a tensor in a group whose kind is its `Scalar` type or `np.ndarray`."""


@dataclass(frozen=True)
class Translation:
    """The ONNX graph of a call, with its inputs and outputs."""

    graph: ModelBuilder
    inputs: list[Tensor]
    outputs: dict[str, Tensor]
    state: dict[str, np.ndarray[Any, Any]]
    """The inputs that are state, as they are now."""


@dataclass(frozen=True)
class LooseTranslation:
    """A translation whose state need not keep its type, and which so makes no model."""

    graph: ModelBuilder
    results: list[Tensor]
    dtypes: dict[str, set[DType]]
    """Those that each array in the result may have."""
    zeros: dict[Tensor, list[Tensor]]
    """The state that starts as zeros, with what it may become while it keeps this dtype."""


class Boundary:
    def __init__(self, graph: ModelBuilder, interface: Interface, by_reference: bool) -> None:
        self.outside = outside = Outside(graph, interface)
        self.flow = OnnxControlFlow(graph, by_reference, outside.note_write)
        self._interface = interface
        self._may_hold: dict[str, set[Cell]] = {}
        self._may_share: set[tuple[str, ...]] = set()
        self._shared_containers: list[str] = []
        self._on_entry = _unpacked(self._arguments())
        self.refusals: list[CompileError] = []
        names = (*self._interface.given.values(), *self._interface.paths.values(), *outside.state)
        self._result, taken = RESULT, {name.partition(".")[0] for name in names}
        while self._result in taken:
            self._result += "_"

    # At each `return`

    def finish(self, result: Item) -> Sequence[Item]:
        returned = _Flattener(self).one(result, self._result)
        met = _Flattener(self)
        state = [met.one(self._held(name), name) for name in self.outside.state]
        reach = {name: self.flow.memory.reach(cells) for name, cells in met.cells.items()}
        for name, cells in reach.items():
            self._may_hold.setdefault(name, set()).update(cells)
        pairs = itertools.permutations(reach, 2)
        self._may_share.update((a, b) for a, b in pairs if not reach[a].isdisjoint(met.cells[b]))
        for container, names in met.containers.items():
            home = self.outside.home_of(container)
            if len({*names, *filter(None, [home])}) > 1:
                self._shared_containers += sorted(names)
        return [returned, self._arguments(), *state, self.flow.checked]

    def _held(self, name: str) -> Item:
        holder = self.outside.state[name]
        return self.flow.load(holder) if isinstance(holder, Cell) else holder

    def _arguments(self) -> Item:
        parts = ((self.outside.arguments[at], name) for at, name in self._interface.given.items())
        return _Flattener(self).all(parts)

    # Once all paths have met

    def close(self, outcome: Item) -> Translation:
        returned, arguments, *state, checked = parts_of(outcome)
        flow, outside, unread = self.flow, self.outside, dict[str, Item]()
        inputs = [outside.inputs[name][0] for name, x in self._on_entry.items() if _is_numeric(x)]
        flow.memory, model = CellContents(), Translation(flow.graph, inputs, {}, {})
        for name, leaf in _unpacked(returned).items():
            if not (isinstance(leaf, Object) and leaf.example is None):
                model.outputs[name] = _tensor_of(flow, name, leaf)
                self._refuse_mixed_dtypes(name, leaf)
        spans = {place.name: span for place, span in self._interface.written.values()}
        for (root, holder), after in zip(outside.state.items(), state, strict=True):
            try:
                if isinstance(holder, Cell) and not holder.is_read:
                    unread |= {k: v for k, v in _unpacked(after).items() if _is_numeric(v)}
                else:
                    self._add_state(model, root, after, outcome)
            except Inexpressible as refusal:
                self.refusals.append(refusal.at(spans[root]))
        written = _changing("an argument", self._on_entry, arguments)
        for name, leaf in [*(x for x in written if x[1] != self._on_entry[x[0]]), *unread.items()]:
            model.outputs[name + NEXT] = _tensor_of(flow, name, leaf)
        self._refuse_shared_memory()
        if self._shared_containers and outside.changes_replaced_state:
            raise Inexpressible(
                f"`{self._shared_containers[0]}` may change, and has another name too"
            )
        if not (model.outputs or self.refusals):
            raise Inexpressible("this gives no numbers and writes none, and an ONNX model must")
        for name, output in model.outputs.items():
            model.outputs[name] = _after_check(flow.graph, as_tensor(checked), output)
        return model

    def close_loosely(self, outcome: Item) -> LooseTranslation:
        returned, _, *state, _ = parts_of(outcome)
        dtypes = {name: _array_dtypes(leaf) for name, leaf in _unpacked(returned).items()}
        results = [it for it in within(outcome) if isinstance(it, Tensor)]
        loose = LooseTranslation(self.flow.graph, results, dtypes, {})
        for name, leaf in (pair for packed in state for pair in _unpacked(packed).items()):
            if name in self._interface.later:
                tensor, example = self.outside.inputs[name]
                comes_back = any(it.dtype == tensor.dtype for it in self._interface.later[name])
                if not (np.any(example) or comes_back):
                    loose.zeros[tensor] = [it for _, it in _forms(leaf) if it.dtype == tensor.dtype]
        return loose

    def _refuse_mixed_dtypes(self, name: str, result: Item) -> None:
        """Noted and not raised, since the state that it comes from may yet settle on one dtype."""
        if len(dtypes := sorted(map(str, _array_dtypes(result)))) > 1:
            reason = f"`{name}` is an array of {' or '.join(dtypes)}, depending on the data"
            hint = "give it one dtype, with `astype`"
            self.refusals.append(Inexpressible(reason, hint).at(self.flow.graph.span))

    def _add_state(self, model: Translation, root: str, after: Item, outcome: Item) -> None:
        before = _unpacked(_Flattener(self).one(self._held(root), root))
        for name, leaf in _changing(root, before, after):
            tensor, example = self.outside.inputs[name]
            others = Counter(within(outcome)) - Counter(within(leaf))
            type, later = settled(name, _forms(before[name]), _forms(leaf), example, others)
            self._check_writes(name, leaf)
            self._interface.first[name], self._interface.later[name] = type_of(example), later
            is_new = (type.dtype, getattr(type, "shape", ())) != (tensor.dtype, np.shape(example))
            if is_new or isinstance(type, Scalar):  # or an int may be taken for a constant
                self._interface.types[name] = type
            model.inputs.append(tensor)
            model.state[name] = np.array(example, tensor.dtype, order="C")
            following = _tensor_of(self.flow, name, leaf)
            model.outputs[name + NEXT] = _cast_exactly(model.graph, following, tensor.dtype)

    def _check_writes(self, name: str, after: Item) -> None:
        """A store into an array of integers truncates, and one into an array of floats does not."""
        written = map(self.outside.arrays.__getitem__, self.outside.overwritten)
        for (array, own, _), (_, later) in itertools.product(written, _forms(after)):
            if own == name and array.dtype.kind != later.dtype.kind:
                reason = f"`{name}` is written in place as {array.dtype}, and becomes {later.dtype}"
                raise Inexpressible(reason, ONE_TYPE)

    def _refuse_shared_memory(self) -> None:
        """Inputs never share memory, so none that is written in place may, now or later."""
        arrays, written = self.outside.arrays, self.outside.overwritten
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
    outside = Boundary(ModelBuilder(span), interface, by_reference=False).outside
    for name, (_, example) in outside.inputs.items():
        if name not in interface.given.values():
            interface.parts.setdefault(id(example), []).append(name)
    found = {name: type_of(example) for name, (_, example) in outside.inputs.items()}
    return {name: type for name, type in found.items() if isinstance(type, Array | Scalar)}


class _Flattener:
    """Takes nested objects apart into named tensors."""

    def __init__(self, boundary: Boundary) -> None:
        self._flow, self._records = boundary.flow, boundary.outside.records
        self.cells: dict[str, set[Cell]] = {}
        """Of the arrays that it has met, by name."""
        self.containers: dict[Item, set[str]] = {}
        """The lists and objects that it has met, with their names."""

    def all(self, parts: Iterable[tuple[Item, str]]) -> Item:
        return _packed({k: v for part in parts for k, v in _unpacked(self.one(*part)).items()})

    def one(self, item: Item, name: str) -> Item:
        """The leaves, packed as a group whose kind is their names, so that paths can merge them."""
        flow = self._flow
        if isinstance(item, Choice):
            return flow.switch(item, lambda option: self.one(option, name))
        if isinstance(item, View):
            self.cells.setdefault(name, set()).add(item.cell)
            return _packed({name: Group(np.ndarray, (flow.read(item),))})
        if isinstance(item, List):
            self.containers.setdefault(item, set()).add(name)
            return self.one(flow.load(item.cell), name)
        if isinstance(item, Series):
            if item.length.known is None:
                return _packed({name: Group(list, (as_sequence(flow, item),))})
            positions = map(flow.graph.literal, range(item.length.known))
            item = Group(list, (*(item_at(flow, item, at) for at in positions),))
        if isinstance(item, Group) and isinstance(cls := item.kind, type):
            return self.all((x, dotted(name, cls, i)) for i, x in enumerate(item.parts))
        if isinstance(item, Object) and item in self._records:
            self.containers.setdefault(item, set()).add(name)
            keys = _data_keys(item)
            return self.all((flow.load(item.cell(key)), dotted(name, object, key)) for key in keys)
        return _packed({} if isinstance(item, Object) and item.example is UNBOUND else {name: item})


def _tensor_of(flow: OnnxControlFlow, name: str, leaf: Item) -> Tensor:
    """A number whose type depends on the path gets one that holds them all."""
    if not _is_numeric(leaf):
        found = " or ".join(dict.fromkeys(map(_described, options_of(leaf))))
        raise Inexpressible(f"`{name}` is {found}, but ONNX gives only numbers and arrays")
    tensors = [tensor for _, tensor in _forms(leaf)]
    if len({(tensor.rank, tensor.is_sequence) for tensor in tensors}) > 1:
        raise Inexpressible(f"how many axes `{name}` has depends on the data")
    dtype = np.result_type(*(tensor.dtype for tensor in tensors))
    held = each(leaf, lambda option: option.parts[0])
    return as_tensor(flow.switch(held, lambda tensor: _cast_exactly(flow.graph, tensor, dtype)))


def _after_check(graph: ModelBuilder, checked: Tensor, output: Tensor) -> Tensor:
    """`output`, by way of a node that fails the run unless `checked` is there and is zero."""
    if checked.known == 0:
        return output
    if not output.is_sequence:
        return output.unsqueeze(0).take(checked)
    slots = [TensorType(output.dtype, output.shape, is_sequence=True)]
    item = graph.blank(TensorType(output.dtype, output.shape))
    (longer,) = graph.emit("SequenceInsert", [output, item, checked], slots)
    return graph.emit("SequenceErase", [longer, checked], slots)[0]


def _cast_exactly(graph: ModelBuilder, tensor: Tensor, dtype: DType) -> Tensor:
    """An integer that the float cannot hold fails the run."""
    result = tensor.cast(dtype)
    if dtype.kind != "f" or tensor.dtype not in (I64, U64):
        return result
    is_inexact = result.cast(tensor.dtype).ne(tensor) | (result >= np.iinfo(tensor.dtype).max + 1.0)
    if is_inexact.shape:
        is_inexact = any_of(graph, is_inexact, tuple(range(tensor.rank)), False)
    return _after_check(graph, is_inexact.cast(I64), result)


def _packed(leaves: Leaves) -> Group:
    return Group(tuple(leaves), tuple(leaves.values()))


def _unpacked(packed: Item) -> Leaves:
    if isinstance(packed, Group) and isinstance(packed.kind, tuple):
        return dict(zip(packed.kind, packed.parts, strict=True))
    names = [set(_unpacked(option)) for option in options_of(packed)]
    odd = min(set.union(*names) - set.intersection(*names), default="each part")
    raise Inexpressible(f"whether there is `{odd}` depends on the data, and in ONNX it cannot")


def _is_numeric(leaf: Item) -> bool:
    return all(isinstance(option, Group) for option in options_of(leaf))


def _described(leaf: Item) -> str:
    return describe(leaf.example) if isinstance(leaf, Object) else "numeric"


def _forms(leaf: Item) -> Forms:
    groups = [option for option in options_of(leaf) if isinstance(option, Group)]
    return [(group.kind, as_tensor(x)) for group in groups for x in options_of(group.parts[0])]


def _array_dtypes(leaf: Item) -> set[DType]:
    return {tensor.dtype for _, tensor in _forms(leaf) if tensor.rank}


def _data_keys(record: Object) -> list[Hashable]:
    """Not what the code has looked up on the class, nor a `training` that it has never used."""
    example = record.example
    if isinstance(example, dict):
        return [*dict.fromkeys([*map(profile.Item, example), *record.fields])]
    slots = slot_descriptors(type(example))  # which Python has sorted
    declared = (name for names in definitions(type(example), "__slots__") for name in names)
    own = [*filter(slots.__contains__, declared), *slots, *instance_dict(example)]
    added = (
        key
        for key, cell in record.fields.items()
        if key in own or not cell.is_read or peek(example, str(key)) is UNBOUND
    )
    return [*dict.fromkeys([*(name for name in own if name != "training"), *added])]


def _changing(root: str, before: Leaves, packed: Item) -> Iterator[tuple[str, Item]]:
    """What the numbers and arrays become. All else must stay as it was."""
    after = _unpacked(packed)
    if before.keys() != after.keys():
        is_new = bool(before) and not any(map(_is_numeric, before.values()))
        hint = UNSETTLED if is_new else "keep it in an array"
        raise Inexpressible(f"`{root}` grows or changes its form, and in ONNX it cannot", hint)
    for name, old in before.items():
        new = after[name]
        if _is_numeric(old):
            yield name, new
        elif not _is_same_constant(old, new):
            reason = f"`{name}` is {_described(old)} and changes, but only numbers and arrays can"
            raise Inexpressible(reason, None if isinstance(new, Object) else UNSETTLED)


def _is_same_constant(a: Item, b: Item) -> bool:
    return isinstance(a, Object) and isinstance(b, Object) and same_constant(a.example, b.example)
