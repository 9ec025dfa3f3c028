"""Join items into one schema, with a slot for each tensor in which they differ.

    (x, 1, self)  and  (y, None, self)    give    (<array>, <tag>: <int64> | None, self)

The slots become the results of an `If`, the state of a `Loop`, or the sequences of a list.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import field, replace
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.backends.onnx.builder import ModelBuilder, TensorType
from recursive.core.backends.onnx.values import (
    NOTHING,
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
    cells_in,
    choose,
    each,
    is_outside_list,
    options_of,
    parts_of,
)
from recursive.core.ops.onnx_tensors import I64, Size, Tensor

Sample = tuple[Item, CellContents]
Sources = tuple[tuple[Cell, CellContents], ...]
Split = Callable[[Any, CellContents], Sequence[Item]]


@dataclass(frozen=True)
class Schema:
    """How an item is split into `parts`, and joined again. A tensor has a `slot` instead."""

    form: tuple[Hashable, ...]
    """The class of the item, or None if it never varies, and then what else must agree."""
    parts: tuple[Schema, ...] = ()
    split: Split = field(default=lambda *_: (), compare=False)
    join: Callable[..., Item] = field(default=lambda: NOTHING, compare=False)
    sources: Sources | None = field(default=None, compare=False)
    """For an array or a list that goes by value, into a new cell: those that it comes from."""
    slot: TensorType | None = None

    @functools.cached_property
    def slots(self) -> list[TensorType]:
        return [self.slot] if self.slot else [slot for part in self.parts for slot in part.slots]

    def moves(self) -> list[Sources]:
        """For each new cell, in the order in which `fill` makes them."""
        inner = [sources for part in self.parts for sources in part.moves()]
        return inner if self.sources is None else [*inner, self.sources]

    def fill(self, tensors: Iterator[Tensor], cells: list[Cell]) -> Item:
        """The item that has these tensors. New cells are added to `cells`."""
        if self.slot:
            return next(tensors)
        item = self.join(*[part.fill(tensors, cells) for part in self.parts])
        cells += cells_in(item) if self.sources is not None else []
        return item

    def differs_only_in_sizes(self, wider: Schema) -> bool:
        """Or in last options of `wider` that need no slot."""
        fits = wider.form[: len(self.form)] == self.form and len(self.slots) == len(wider.slots)
        return fits and all(map(Schema.differs_only_in_sizes, self.parts, wider.parts))


def grouped(kind: Hashable, parts: Sequence[Schema]) -> Schema:
    return Schema((Group, kind), tuple(parts), lambda it, _: it.parts, lambda *it: Group(kind, it))


def _tensor(slot: TensorType) -> Schema:
    return Schema((Tensor,), slot=slot)


@dataclass(frozen=True)
class SchemaBuilder:
    graph: ModelBuilder
    switch: Callable[[Item, Callable[[Item], Item]], Item]
    start: int = -1
    """What was born no later than this is visible where the items meet."""
    by_reference: bool = False
    """Whether an array that is visible there stays in its cell, which is slower but exact."""

    def schema_of(self, samples: Sequence[Sample]) -> Schema:
        samples = [sample for sample in samples if sample[0] is not NOTHING]
        first = samples[0][0] if samples else NOTHING
        if all(item == first for item, _ in samples) and self._is_visible(first):
            return Schema((None, first), join=lambda: first)
        by_form: dict[Hashable, list[Sample]] = {}
        for item, memory in samples:
            for option in options_of(item):
                by_form.setdefault(self._form(option), []).append((option, memory))
        if len(by_form) > 1:
            return self._one_of([*by_form], [*map(self.schema_of, by_form.values())])
        return self._of_one_form(*by_form.values())

    def flatten(self, schema: Schema, item: Item, memory: CellContents) -> list[Tensor]:
        """A tensor for each slot. A path that has no such item gives blanks."""
        if item is NOTHING or not schema.slots:
            return [*map(self.graph.blank, schema.slots)]
        if isinstance(item, Choice) and schema.form[0] is not Choice:
            found = self.switch(item, lambda x: Group(Tensor, (*self.flatten(schema, x, memory),)))
            return [*map(as_tensor, parts_of(found))]
        if schema.slot:
            return [as_tensor(item)]
        pairs = zip(schema.parts, schema.split(item, memory), strict=True)
        return [tensor for pair in pairs for tensor in self.flatten(*pair, memory)]

    def _one_of(self, forms: list[Hashable], options: list[Schema]) -> Schema:
        def narrowed(item: Item, form: Hashable, schema: Schema) -> Item:
            if not (schema.slots and form in map(self._form, options_of(item))):
                return NOTHING
            return each(item, lambda option: option if self._form(option) == form else None)

        def split(item: Item, _: CellContents) -> list[Item]:
            tag = each(item, lambda option: self.graph.literal(forms.index(self._form(option))))
            return [tag, *(narrowed(item, *pair) for pair in zip(forms, options, strict=True))]

        parts = _tensor(TensorType(I64, ())), *options
        return Schema((Choice, *forms), parts, split, lambda tag, *rest: choose(tag, rest))

    def _of_one_form(self, samples: Sequence[Sample]) -> Schema:
        first = samples[0][0]
        if isinstance(first, Tensor | View):
            shapes = [item.shape for item, _ in samples if isinstance(item, Tensor | View)]
            shape = tuple(map(self._size, zip(*shapes, strict=True)))
            if isinstance(first, Tensor):
                return _tensor(TensorType(first.dtype, shape, first.is_sequence))
            return self._of_views(first, shape, _sources(samples))
        if isinstance(first, List):
            sources, join = _sources(samples), functools.partial(new_list, self.graph)
            items = self.schema_of([(memory[cell], memory) for cell, memory in sources])
            return Schema((List,), (items,), lambda it, memory: [memory[it.cell]], join, sources)
        groups = [(item, memory) for item, memory in samples if isinstance(item, Group)]
        if len(groups) < len(samples) or len({len(group.parts) for group, _ in groups}) > 1:
            return self.sequences(samples)
        columns = zip(*(_items(*group) for group in groups), strict=True)
        return grouped(groups[0][0].kind, [*map(self.schema_of, columns)])

    def _of_views(self, first: View, shape: tuple[Size | None, ...], sources: Sources) -> Schema:
        """The contents, or for views that stay in their cell, their positions in it."""
        if not self._stays(first):
            parts = (_tensor(TensorType(first.dtype, shape)),)
            return Schema((View,), parts, lambda *it: [View.read(*it)], View.holding, sources)
        parts = (_tensor(TensorType(I64, shape)),)
        return Schema((View, first.cell), parts, lambda it, _: [it.positions()], first.at)

    def sequences(self, lists: Sequence[Sample]) -> Schema:
        """For lists of several lengths: the length, and a sequence for each slot of the items."""
        graph, samples = self.graph, tuple(dict.fromkeys(x for it in lists for x in _items(*it)))
        by_value = SchemaBuilder(graph, self.switch)
        item = by_value.schema_of(samples)
        if any(slot.is_sequence for slot in item.slots):
            raise Inexpressible("ONNX has no lists of lists whose lengths depend on the data")
        columns = [replace(slot, is_sequence=True) for slot in item.slots]

        def sequences_of(items: Group | Series, memory: CellContents) -> Sequence[Tensor]:
            if isinstance(items, Series):
                if not by_value.schema_of(items.samples).differs_only_in_sizes(item):
                    raise Inexpressible(
                        "the items of this list have types that differ too much for ONNX"
                    )
                return items.sequences
            if not (rows := [by_value.flatten(item, x, memory) for x in items.parts]):
                return [*map(graph.blank, columns)]
            pairs = zip(zip(*rows, strict=True), columns, strict=True)
            return [graph.emit("SequenceConstruct", row, [slot])[0] for row, slot in pairs]

        length = self.schema_of([(length_of(graph, items), memory) for items, memory in lists])
        return Schema(
            (Series, item),
            (length, *map(_tensor, columns)),
            lambda items, memory: [length_of(graph, items), *sequences_of(items, memory)],
            lambda count, *held: Series(samples, held, count, new_list(graph, count).cell),
            _sources(lists),
        )

    def _size(self, sizes: Sequence[Size]) -> Size | None:
        is_visible = isinstance(sizes[0], int) or sizes[0].born <= self.start
        return sizes[0] if is_visible and len(set(sizes)) == 1 else None

    def _is_visible(self, item: Item) -> bool:
        match item:
            case Tensor():
                return item.born <= self.start
            case View(cell=cell, steps=steps):
                operands = (operand for step in steps for operand in step.operands)
                return cell.born <= self.start and all(map(self._is_visible, operands))
            case List(cell=cell):
                return cell.born <= max(self.start, 0)
            case Group(parts=parts):
                return all(map(self._is_visible, parts))
            case Choice(tag=tag, options=options):
                return all(map(self._is_visible, (tag, *options)))
            case Series(cell=cell):
                return cell.born <= self.start
        return True

    def _stays(self, item: View | List) -> bool:
        return is_outside_list(item) or (self.by_reference and item.cell.born <= self.start)

    def _form(self, item: Item) -> Hashable:
        """Equal for items that one schema can cover with no tag."""
        match item:
            case Tensor():
                return Tensor, item.dtype, item.rank, item.is_sequence
            case View():
                return item.cell if self._stays(item) else View, item.dtype, len(item.shape)
            case List():
                return item if self._stays(item) else List
            case Group() if item.kind is not list:
                return item.kind, len(item.parts)
        return item if isinstance(item, Object) else list


def new_list(graph: ModelBuilder, items: Item) -> List:
    return List(Cell(graph.tick(), lambda: items))


def length_of(graph: ModelBuilder, items: Item) -> Tensor:
    assert isinstance(items, Group | Series)
    return items.length if isinstance(items, Series) else graph.literal(len(items.parts))


def _sources(samples: Sequence[Sample]) -> Sources:
    return tuple((cell, memory) for item, memory in samples for cell in cells_in(item))


def _items(items: Item, memory: CellContents) -> Sequence[Sample]:
    return items.samples if isinstance(items, Series) else [(x, memory) for x in parts_of(items)]
