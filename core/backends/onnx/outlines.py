"""What several items have in common, with a slot for each tensor in which they differ.

    (x, 1, self)  and  (y, None, self)    give    (<array>, <tag>: <int64> | None, self)

The slots become the results of an `If`, the state of a `Loop`, or the sequences of a list.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from recursive.core.backends.onnx import views
from recursive.core.backends.onnx.builder import ModelBuilder, TensorType
from recursive.core.backends.onnx.outcomes import Refusal
from recursive.core.backends.onnx.values import (
    Cell,
    CellContents,
    Choice,
    Group,
    Item,
    List,
    Object,
    Series,
    View,
    ViewStep,
    as_tensor,
    cells_in,
    choose,
    each,
    options_of,
)
from recursive.core.ops.onnx_tensors import I64, Size, Tensor

Sample = tuple[Item, CellContents]
Switch = Callable[[Item, Callable[[Item], Item]], Item]
Outline: TypeAlias = "Unvarying | TensorType | Parts | OneOf | Moved | Reference | Sequences"
_TAG = TensorType(I64, ())


@dataclass(frozen=True)
class Unvarying:
    item: Item


@dataclass(frozen=True)
class Parts:
    kind: Hashable
    parts: tuple[Outline, ...]


@dataclass(frozen=True)
class OneOf:
    forms: tuple[Hashable, ...]
    options: tuple[Outline, ...]


@dataclass(frozen=True)
class Moved:
    """An array or a list that goes by value, into a new cell."""

    contents: Outline
    sources: tuple[tuple[Cell, CellContents], ...] = field(compare=False)


@dataclass(frozen=True)
class Reference:
    """Some view of this cell."""

    cell: Cell
    positions: TensorType


@dataclass(frozen=True)
class Sequences:
    item: Outline
    length: Outline
    samples: tuple[Sample, ...] = field(compare=False)
    sources: tuple[tuple[Cell, CellContents], ...] = field(compare=False)


def slots(outline: Outline) -> list[TensorType]:
    match outline:
        case TensorType():
            return [outline]
        case Parts(parts=parts):
            return [slot for part in parts for slot in slots(part)]
        case OneOf(options=options):
            return [_TAG, *(slot for option in options for slot in slots(option))]
        case Moved(contents=inner) | Reference(positions=inner):
            return slots(inner)
        case Sequences(item=item, length=length):
            return [*(replace(slot, is_sequence=True) for slot in slots(item)), *slots(length)]
    return []


def moves(outline: Outline) -> Iterator[Moved | Sequences]:
    """All that gets a new cell, in the order in which `fill` makes them."""
    if isinstance(outline, Parts | OneOf):
        for part in outline.parts if isinstance(outline, Parts) else outline.options:
            yield from moves(part)
    elif isinstance(outline, Moved | Sequences):
        yield from moves(outline.contents) if isinstance(outline, Moved) else ()
        yield outline


@dataclass(frozen=True)
class Outliner:
    graph: ModelBuilder
    switch: Switch
    start: int = -1
    """What was born no later than this is visible where the items meet."""
    by_reference: bool = False
    """Whether an array that is visible there stays in its cell, which is slower but exact."""

    @property
    def for_items(self) -> Outliner:
        return Outliner(self.graph, self.switch)

    def outline(self, samples: Sequence[Sample]) -> Outline:
        first = samples[0][0]
        if all(item == first for item, _ in samples) and self._is_visible(first):
            return Unvarying(first)
        by_form: dict[Hashable, list[Sample]] = {}
        for item, memory in samples:
            for option in options_of(item):
                by_form.setdefault(self._form(option), []).append((option, memory))
        if len(by_form) > 1:
            return OneOf(tuple(by_form), tuple(map(self.outline, by_form.values())))
        (samples,) = by_form.values()
        return self._of_one_form(samples)

    def _of_one_form(self, samples: Sequence[Sample]) -> Outline:
        first = samples[0][0]
        if isinstance(first, Tensor | View):
            shapes = [item.shape for item, _ in samples if isinstance(item, Tensor | View)]
            shape = tuple(map(self._size, zip(*shapes, strict=True)))
            if isinstance(first, Tensor):
                return TensorType(first.dtype, shape, first.is_sequence)
            if self._stays(first):
                return Reference(first.cell, TensorType(I64, shape))
            return Moved(TensorType(first.dtype, shape), _sources(samples))
        if isinstance(first, List):
            sources = _sources(samples)
            return Moved(self.outline([(memory[c], memory) for c, memory in sources]), sources)
        groups = [(item, memory) for item, memory in samples if isinstance(item, Group)]
        if len(groups) < len(samples) or len({len(group.parts) for group, _ in groups}) > 1:
            return self.sequences(samples)
        columns = zip(
            *([(p, memory) for p in group.parts] for group, memory in groups), strict=True
        )
        return Parts(groups[0][0].kind, tuple(map(self.outline, columns)))

    def sequences(self, lists: Sequence[Sample]) -> Sequences:
        samples: list[Sample] = []
        for items, memory in lists:
            assert isinstance(items, Group | Series)
            if isinstance(items, Series):
                samples += items.samples
            else:
                samples += [(item, memory) for item in items.parts]
        item = self.for_items.outline(samples)
        if any(slot.is_sequence for slot in slots(item)):
            raise Refusal("ONNX has no lists of lists whose lengths depend on the data")
        lengths = [(length_of(self.graph, items), memory) for items, memory in lists]
        return Sequences(
            item, self.outline(lengths), tuple(dict.fromkeys(samples)), _sources(lists)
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
        is_from_outside = isinstance(item, List) and item.cell.born == 0
        return is_from_outside or (self.by_reference and item.cell.born <= self.start)

    def _form(self, item: Item) -> Hashable:
        """Equal for items that one outline can cover with no tag."""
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

    # From items to tensors and back

    def flatten(self, outline: Outline, item: Item | None, memory: CellContents) -> list[Tensor]:
        """A tensor for each slot. A path that has no such item gives blanks."""
        if item is None or isinstance(outline, Unvarying):
            return [*map(self.graph.blank, slots(outline))]
        if isinstance(outline, OneOf):
            return self._flatten_options(outline, item, memory)
        if isinstance(item, Choice):
            found = self.switch(
                item, lambda x: Group(TensorType, (*self.flatten(outline, x, memory),))
            )
            assert isinstance(found, Group)
            return [*map(as_tensor, found.parts)]
        match outline, item:
            case Parts(), Group():
                pairs = zip(outline.parts, item.parts, strict=True)
                return [tensor for pair in pairs for tensor in self.flatten(*pair, memory)]
            case Reference(), View():
                return [views.positions(item)]
            case Moved(), View():
                return [views.read(item, memory)]
            case Moved(), List():
                return self.flatten(outline.contents, memory[item.cell], memory)
            case Sequences(), _:
                length = self.flatten(outline.length, length_of(self.graph, item), memory)
                return [*self._flatten_items(outline.item, item, memory), *length]
        return [as_tensor(item)]

    def _flatten_options(self, outline: OneOf, item: Item, memory: CellContents) -> list[Tensor]:
        tags = {form: self.graph.literal(tag) for tag, form in enumerate(outline.forms)}
        tensors = [as_tensor(each(item, lambda option: tags[self._form(option)]))]
        present = {*map(self._form, options_of(item))}
        for form, inner in zip(outline.forms, outline.options, strict=True):
            if slots(inner):
                option = self._narrowed(item, form) if form in present else None
                tensors += self.flatten(inner, option, memory)
        return tensors

    def _narrowed(self, item: Item, form: Hashable) -> Item:
        return each(item, lambda option: option if self._form(option) == form else None)

    def _flatten_items(self, outline: Outline, items: Item, memory: CellContents) -> list[Tensor]:
        columns = [replace(slot, is_sequence=True) for slot in slots(outline)]
        if isinstance(items, Series):
            if not _only_sizes_differ(self.for_items.outline(items.samples), outline):
                raise Refusal("the items of this list have types that differ too much for ONNX")
            return [*items.sequences]
        assert isinstance(items, Group)
        if not (rows := [self.for_items.flatten(outline, x, memory) for x in items.parts]):
            return [*map(self.graph.blank, columns)]
        pairs = zip(zip(*rows, strict=True), columns, strict=True)
        return [self.graph.emit("SequenceConstruct", row, [slot])[0] for row, slot in pairs]

    def fill(self, outline: Outline, tensors: Iterator[Tensor], cells: list[Cell]) -> Item:
        """The item that has these tensors. New cells are added to `cells`."""
        made: View | List | Series
        match outline:
            case Unvarying():
                return outline.item
            case TensorType():
                return next(tensors)
            case Parts():
                return Group(
                    outline.kind, (*(self.fill(x, tensors, cells) for x in outline.parts),)
                )
            case OneOf():
                return choose(
                    next(tensors), [self.fill(x, tensors, cells) for x in outline.options]
                )
            case Reference(cell=cell):
                positions, dtype = next(tensors), as_tensor(cell.initial).dtype
                return View(cell, (ViewStep(views.AT, (positions,)),), dtype, positions.shape)
            case Moved():
                held = self.fill(outline.contents, tensors, cells)
                is_array = isinstance(held, Tensor)
                made = View.holding(as_tensor(held)) if is_array else new_list(self.graph, held)
            case Sequences():
                sequences = tuple(next(tensors) for _ in slots(outline.item))
                length = as_tensor(self.fill(outline.length, tensors, cells))
                made = Series(outline.samples, sequences, length, new_list(self.graph, length).cell)
        cells.append(made.cell)
        return made


def new_list(graph: ModelBuilder, items: Item) -> List:
    return List(Cell(graph.tick(), lambda: items))


def length_of(graph: ModelBuilder, items: Item) -> Tensor:
    assert isinstance(items, Group | Series)
    return items.length if isinstance(items, Series) else graph.literal(len(items.parts))


def _sources(samples: Sequence[Sample]) -> tuple[tuple[Cell, CellContents], ...]:
    return tuple((cell, memory) for item, memory in samples for cell in cells_in(item))


def _only_sizes_differ(narrow: Outline, wide: Outline) -> bool:
    """Whether two outlines differ only in sizes, or in last options of `wide` that need no slot."""
    match narrow, wide:
        case Parts(), Parts():
            return all(map(_only_sizes_differ, narrow.parts, wide.parts))
        case OneOf(), OneOf():
            keeps_tags = wide.forms[: len(narrow.forms)] == narrow.forms
            fits = keeps_tags and len(slots(narrow)) == len(slots(wide))
            return fits and all(map(_only_sizes_differ, narrow.options, wide.options))
        case Moved(), Moved():
            return _only_sizes_differ(narrow.contents, wide.contents)
    return type(narrow) is type(wide)
