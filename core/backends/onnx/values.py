"""What a value of a typed graph is while it is being translated, and what memory holds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from recursive.annotations.types import DType
from recursive.core.backends.onnx.outcomes import Raises, Stale
from recursive.core.ir import Op
from recursive.core.ops.onnx_tensors import Size, Tensor

Item: TypeAlias = "Tensor | View | Object | List | Group | Choice | Series"
"""A bare tensor is a number, or what an array holds."""


class Cell:
    """Something that can be written: an array's memory, a list's items or an object's field."""

    def __init__(self, born: int, make: Callable[[], Item]) -> None:
        self.born, self._make = born, make

    @cached_property
    def initial(self) -> Item:
        return self._make()

    @property
    def is_read(self) -> bool:
        return "initial" in vars(self)


@dataclass(frozen=True)
class ViewStep:
    """One op that gives a view."""

    op: Op
    operands: tuple[Tensor, ...]
    attrs: tuple[tuple[str, Any], ...] = ()

    def __call__(self, array: Tensor) -> Tensor:
        assert self.op.onnx
        result: Tensor = self.op.onnx(array.graph, array, *self.operands, **dict(self.attrs))
        return result


@dataclass(frozen=True)
class View:
    """An array: the way to it from what `cell` holds."""

    cell: Cell
    steps: tuple[ViewStep, ...]
    dtype: DType
    shape: tuple[Size, ...]

    @staticmethod
    def holding(tensor: Tensor, born: int | None = None) -> View:
        cell = Cell(tensor.graph.tick() if born is None else born, lambda: tensor)
        return View(cell, (), tensor.dtype, tensor.shape)


@dataclass(frozen=True)
class List:
    """Its cell holds a `Group` while the length is known, and otherwise a `Series`."""

    cell: Cell
    cls: type = list
    """It may also be `deque`."""
    maxlen: int | None = None


@dataclass(frozen=True, eq=False)
class Object:
    """Any other Python object. Its fields are attributes by name, or entries by `heap.Item`."""

    example: Any
    load: Callable[[Hashable], Cell]
    fields: dict[Hashable, Cell] = field(default_factory=dict)

    def cell(self, key: Hashable) -> Cell:
        if key not in self.fields:
            self.fields[key] = self.load(key)
        return self.fields[key]


@dataclass(frozen=True)
class Group:
    """Parts that go together. `kind` is a tuple's class, a boxed number's type, or a label."""

    kind: Hashable
    parts: tuple[Item, ...]
    origin: object = field(default=None, compare=False)
    """The constant that it stands for, if any."""


@dataclass(frozen=True)
class Choice:
    """The option at position `tag`, which is known only at run time. No option is a choice."""

    tag: Tensor
    options: tuple[Item, ...]


@dataclass(frozen=True, eq=False)
class Series:
    """A list's items as ONNX sequences: one for each tensor in the outline of `samples`."""

    samples: tuple[tuple[Item, CellContents], ...]
    sequences: tuple[Tensor, ...]
    length: Tensor
    cell: Cell
    """Stands for the arrays in it, which it holds by value."""


NOTHING = Group(None, ())
"""What a path has in a place that it does not read. Where paths meet, the others decide."""


def parts_of(item: Item) -> tuple[Item, ...]:
    assert isinstance(item, Group), item
    return item.parts


def options_of(item: Item) -> Sequence[Item]:
    return item.options if isinstance(item, Choice) else (item,)


def choose(tag: Tensor, options: Sequence[Item | None]) -> Item:
    """None marks an option that `tag` cannot pick."""
    graph, possible = tag.graph, [option for option in options if option is not None]
    if tag.known is not None:
        possible = [x for i, x in enumerate(options) if i == tag.known and x is not None]
    if not possible:
        raise Raises
    if len(set(possible)) == 1:
        return possible[0]
    items = [possible[0] if option is None else option for option in options]
    numbers = [item for item in items if isinstance(item, Tensor) and not item.shape]
    if len(numbers) == len(items) and len({number.dtype for number in numbers}) == 1:
        is_tag = all(number is graph.literal(i) for i, number in enumerate(numbers))
        return tag if is_tag else graph.stack(numbers).take(tag)
    places: dict[Item, Item] = {}
    for option in (option for item in items for option in options_of(item)):
        places.setdefault(option, graph.literal(len(places)))
    place = choose(tag, [each(item, places.__getitem__) for item in items])
    assert isinstance(place, Tensor)
    return Choice(place, tuple(places))


def each(item: Item, function: Callable[[Any], Item | None]) -> Item:
    """`function(item)`, for one that can neither fail nor write, whichever option is picked."""
    if isinstance(item, Choice):
        return choose(item.tag, [function(option) for option in item.options])
    if (result := function(item)) is None:
        raise Raises
    return result


def as_tensor(item: Item) -> Tensor:
    assert isinstance(item, Tensor), item
    return item


def tensors_in(item: Item) -> Iterator[Tensor]:
    if isinstance(item, Tensor):
        yield item
    elif isinstance(item, Group | Choice):
        for part in item.parts if isinstance(item, Group) else item.options:
            yield from tensors_in(part)


def cells_in(item: Item) -> Iterator[Cell]:
    if isinstance(item, View | List | Series):
        yield item.cell
    elif isinstance(item, Group | Choice):
        for part in item.parts if isinstance(item, Group) else item.options:
            yield from cells_in(part)


@dataclass(frozen=True, eq=False)
class CellContents:
    """What the cells hold at one point.

    Where paths meet, an array may move to a new cell, which then may be the same memory as others.
    Writing one of these makes the rest stale, and that matters only if they are read.
    """

    changed: Mapping[Cell, Item] = field(default_factory=dict)
    aliases: Mapping[Cell, frozenset[Cell]] = field(default_factory=dict)
    stale: frozenset[Cell] = frozenset()

    def __getitem__(self, cell: Cell) -> Item:
        held = self.changed.get(cell)
        return cell.initial if held is None else held

    def require_fresh(self, cell: Cell) -> None:
        if cell in self.stale:
            raise Stale(
                "this may have been written through another name, and ONNX cannot tell",
                "copy the array where it is stored or passed on",
            )

    def written(self, cell: Cell, value: Item) -> CellContents:
        stale = self.stale | self.aliases.get(cell, frozenset())
        return replace(self, changed={**self.changed, cell: value}, stale=stale)

    def reach(self, cells: Iterable[Cell]) -> set[Cell]:
        """These and all that may be the same as one of them."""
        return {found for cell in cells for found in (cell, *self.aliases.get(cell, ()))}

    def linked(
        self, pairs: Iterable[tuple[Cell, Cell]], stale: Iterable[Cell] = ()
    ) -> CellContents:
        aliases = dict(self.aliases)
        for pair in pairs:
            for a, b in (pair, pair[::-1]):
                aliases[a] = aliases.get(a, frozenset()) | {b}
        return CellContents(self.changed, aliases, self.stale.union(stale))


FINISHED = CellContents()
"""That of a path that has returned, and so has no more use for any."""
