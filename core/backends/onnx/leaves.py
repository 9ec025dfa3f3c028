"""Takes arguments, results and state apart, into numbers and arrays with dotted names."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from recursive.annotations.declared import describe
from recursive.annotations.types import DType
from recursive.core.backends.onnx import lists
from recursive.core.backends.onnx.flow import ControlFlow, after_check
from recursive.core.backends.onnx.outcomes import Refusal
from recursive.core.backends.onnx.outside import Outside, dotted
from recursive.core.backends.onnx.values import (
    Cell,
    Choice,
    Group,
    Item,
    List,
    Object,
    Series,
    View,
    as_tensor,
    each,
    options_of,
)
from recursive.core.objects.instances import instance_dict
from recursive.core.objects.mro import definitions
from recursive.core.ops.onnx_array_rules import any_of
from recursive.core.ops.onnx_tensors import I64, U64, Tensor
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise import heap
from recursive.core.specialise.loading import peek

Leaves = dict[str, Item]
"""Each is a constant, or a tensor in a group whose kind is its `Scalar` type or `np.ndarray`."""


class Flattener:
    def __init__(self, flow: ControlFlow, outside: Outside) -> None:
        self._flow, self._records = flow, outside.records
        self.cells: dict[str, set[Cell]] = {}
        """Of the arrays that it has met, by name."""
        self.containers: dict[Item, set[str]] = {}
        """The lists and objects that it has met, with their names."""

    def all(self, parts: Iterable[tuple[Item, str]]) -> Item:
        return packed({k: v for part in parts for k, v in unpacked(self.one(*part)).items()})

    def one(self, item: Item, name: str) -> Item:
        """The leaves, packed as a group whose kind is their names, so that paths can merge them."""
        flow = self._flow
        if isinstance(item, Choice):
            return flow.switch(item, lambda option: self.one(option, name))
        if isinstance(item, View):
            self.cells.setdefault(name, set()).add(item.cell)
            return packed({name: Group(np.ndarray, (flow.read(item),))})
        if isinstance(item, List):
            self.containers.setdefault(item, set()).add(name)
            return self.one(flow.load(item.cell), name)
        if isinstance(item, Series):
            if item.length.known is None:
                return packed({name: Group(list, (lists.as_sequence(flow, item),))})
            positions = map(flow.graph.literal, range(item.length.known))
            item = Group(list, (*(lists.item(flow, item, at) for at in positions),))
        if isinstance(item, Group) and isinstance(cls := item.kind, type):
            return self.all((x, dotted(name, cls, i)) for i, x in enumerate(item.parts))
        if isinstance(item, Object) and item in self._records:
            self.containers.setdefault(item, set()).add(name)
            keys = _data_keys(item)
            return self.all((flow.load(item.cell(key)), dotted(name, object, key)) for key in keys)
        return packed({} if isinstance(item, Object) and item.example is UNBOUND else {name: item})


def tensor_of(flow: ControlFlow, name: str, leaf: Item) -> Tensor:
    """A number whose type depends on the path gets one that holds them all."""
    if not is_numeric(leaf):
        found = " or ".join(dict.fromkeys(map(described, options_of(leaf))))
        raise Refusal(f"`{name}` is {found}, but ONNX gives only numbers and arrays")
    tensors = [tensor for _, tensor in forms(leaf)]
    if len({(tensor.rank, tensor.is_sequence) for tensor in tensors}) > 1:
        raise Refusal(f"how many axes `{name}` has depends on the data")
    dtype = np.result_type(*(tensor.dtype for tensor in tensors))
    held = each(leaf, lambda option: option.parts[0])
    return as_tensor(flow.switch(held, lambda tensor: cast_exactly(tensor, dtype)))


def cast_exactly(tensor: Tensor, dtype: DType) -> Tensor:
    """An integer that the float cannot hold fails the run."""
    result = tensor.cast(dtype)
    if dtype.kind != "f" or tensor.dtype not in (I64, U64):
        return result
    is_inexact = result.cast(tensor.dtype).ne(tensor) | (result >= np.iinfo(tensor.dtype).max + 1.0)
    if is_inexact.shape:
        is_inexact = any_of(tensor.graph, is_inexact, tuple(range(tensor.rank)), False)
    return after_check(is_inexact.cast(I64), result)


def packed(leaves: Leaves) -> Group:
    return Group(tuple(leaves), tuple(leaves.values()))


def unpacked(packed: Item) -> Leaves:
    if isinstance(packed, Group) and isinstance(packed.kind, tuple):
        return dict(zip(packed.kind, packed.parts, strict=True))
    names = [set(unpacked(option)) for option in options_of(packed)]
    odd = min(set.union(*names) - set.intersection(*names), default="each part")
    raise Refusal(f"whether there is `{odd}` depends on the data, and in ONNX it cannot")


def is_numeric(leaf: Item) -> bool:
    return all(isinstance(option, Group) for option in options_of(leaf))


def described(leaf: Item) -> str:
    return describe(leaf.example) if isinstance(leaf, Object) else "numeric"


def forms(leaf: Item) -> list[tuple[object, Tensor]]:
    groups = [option for option in options_of(leaf) if isinstance(option, Group)]
    return [(group.kind, as_tensor(x)) for group in groups for x in options_of(group.parts[0])]


def _data_keys(record: Object) -> list[Hashable]:
    """Not what the code has looked up on the class, nor a `training` that it has never used."""
    example = record.example
    if isinstance(example, dict):
        return [*dict.fromkeys([*map(heap.Item, example), *record.fields])]
    slots = (name for names in definitions(type(example), "__slots__") for name in names)
    own = [*(name for name in slots if name[:2] != "__"), *instance_dict(example)]
    added = (
        key
        for key, cell in record.fields.items()
        if key in own or not cell.is_read or peek(example, str(key)) is UNBOUND
    )
    return [*dict.fromkeys([*(name for name in own if name != "training"), *added])]
