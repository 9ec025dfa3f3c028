"""What a value of a typed graph is while it is being translated, and what memory holds.

Tensors never change, so a write through a view gives the whole array new contents:

    v = a[2:5]                 a' = Concat(a[:2], x, a[5:])
    v[...] = x
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, TypeAlias

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DType
from recursive.core.ir import Effect, Op, Span
from recursive.core.ops import arrays
from recursive.core.ops.onnx_tensors import Size, Tensor, product
from recursive.core.support.errors import CompileError

Item: TypeAlias = "Tensor | View | Object | List | Group | Choice | Series"
"""A bare tensor is a number, or what an array holds."""
STALE = "this may have been written through another name, and ONNX cannot tell"
_AT = Op("at", Effect.VIEWS, onnx=lambda graph, array, positions: array.ravel().take(positions))


class Inexpressible(Exception):
    """ONNX cannot express this."""

    def __init__(self, reason: str, hint: str | None = None, span: Span | None = None) -> None:
        self.reason, self.hint, self.span = reason, hint, span

    def at(self, span: Span) -> CompileError:
        """At its own span, if it has one."""
        return CompileError(self.span or span, self.reason, self.hint)


class Raises(Exception):
    """This path fails whenever it is taken."""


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

    def at(self, positions: Tensor) -> View:
        """Any other view of its cell, as positions in the flattened array."""
        return View(self.cell, (ViewStep(_AT, (positions,)),), self.dtype, positions.shape)

    def positions(self) -> Tensor:
        return self._stages(_numbered(as_tensor(self.cell.initial)))[-1]

    def stepped(self, step: ViewStep) -> View:
        """The step is tried on zeros, for its shape. Nothing needs those nodes, so they go."""
        shape = step(as_tensor(self.cell.initial).like(0).expand(self.shape)).shape
        return View(self.cell, (*self.steps, step), self.dtype, shape)

    def read(self, memory: CellContents) -> Tensor:
        return self._stages(as_tensor(memory[self.cell]))[-1]

    def written(self, memory: CellContents, new: Tensor) -> CellContents:
        """By undoing the steps, from the last to the first."""
        wholes = self._stages(as_tensor(memory[self.cell]))
        for step, whole in reversed([*zip(self.steps, wholes, strict=False)]):
            new = _put(step, whole, new)
        return memory.written(self.cell, new)

    def _stages(self, whole: Tensor) -> list[Tensor]:
        return [*itertools.accumulate(self.steps, lambda array, step: step(array), initial=whole)]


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
    """A list's items as ONNX sequences: one for each tensor in the schema of `samples`."""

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


def is_outside_list(item: Item) -> bool:
    return isinstance(item, List) and item.cell.born == 0


def as_tensor(item: Item) -> Tensor:
    assert isinstance(item, Tensor), item
    return item


def within(item: Item) -> Iterator[Item]:
    """What is left once all groups and choices are opened, with the tags of the choices."""
    if isinstance(item, Group | Choice):
        for part in item.parts if isinstance(item, Group) else (item.tag, *item.options):
            yield from within(part)
    else:
        yield item


def cells_in(item: Item) -> list[Cell]:
    return [it.cell for it in within(item) if isinstance(it, View | List | Series)]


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
            raise Inexpressible(STALE, "copy the array where it is stored or passed on")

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


def _numbered(array: Tensor) -> Tensor:
    return array.graph.arange(product(array.shape)).reshape(array.shape)


def _put(step: ViewStep, whole: Tensor, part: Tensor) -> Tensor:
    attrs = dict(step.attrs)
    if step.op is arrays.RESHAPE:
        return part.reshape(whole.shape)
    if step.op is arrays.PICK:
        if attrs["axis"] == 0:
            return whole.apply("ScatterND", step.operands, part, shape=whole.shape)
        return _splice(whole, part.unsqueeze(attrs["axis"]), attrs["axis"], step.operands[0])
    if step.op is arrays.SLICE and attrs["step"] == 1:
        return _splice(whole, part, attrs["axis"], step.operands[0])
    if step.op is arrays.REMAP and _only_reorders(attrs["sources"], part):
        order = sorted(range(part.rank), key=attrs["sources"].__getitem__)
        return part.transpose(order).reshape(whole.shape)
    flat, places = whole.ravel(), step(_numbered(whole)).ravel()
    flat = flat.apply("ScatterElements", places, part.ravel(), shape=flat.shape)
    return flat.reshape(whole.shape)


def _splice(whole: Tensor, part: Tensor, axis: int, start: Size) -> Tensor:
    stop = start + part.shape[axis]
    before, after = whole.narrow(axis, 0, start), whole.narrow(axis, stop, whole.shape[axis] - stop)
    return whole.graph.concatenate([before, part, after], axis).reshape(whole.shape)


def _only_reorders(sources: Sequence[tuple[int, ...]], part: Tensor) -> bool:
    used = [source for along in sources for source in along]
    pairs = zip(sources, part.shape, strict=True)
    is_plain = all(len(along) == 1 or (not along and size == 1) for along, size in pairs)
    return is_plain and len(set(used)) == len(used)
