"""Turn everything that a root leads to into the manifest's table of objects.

Each object becomes one record. What it takes to make the object comes earlier in the table. What
is under the record's "state" is filled in afterwards, and so may lead anywhere, cycles included.
The modules of `kinds` say how each kind of object is described.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import field
from enum import Enum, EnumType
from typing import TYPE_CHECKING, Any, TypeVar

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive.class_map import full_name, same_member
from recursive.core.objects.arrays import Array
from recursive.core.objects.libraries import holds_user_code
from recursive.core.objects.mro import class_members
from recursive.core.objects.stored import ClassCache
from recursive.core.support.errors import ArchiveError
from recursive.core.support.reachable import breadth_first, depth_first
from recursive.slots import Handle
from recursive.state.views import PROXIES, behind

if TYPE_CHECKING:
    from recursive.binding.session import Session

T = TypeVar("T")
Json = dict[str, Any]

MAX_DEPTH = 500
"""How deeply objects that cannot be made without one another, such as tuples, may nest."""
_PATH_STEPS = 32

ASIDE = "<aside>"
"""The name of a link to something that running code has no need of, such as a hint."""


class Unsavable(Exception):
    """Says what an object is, as in "a `lock`". A placeholder is saved in its stead.

    It is raised while describing the object, or else handed to the survey in its place.
    """

    def __init__(self, reason: str, blocks: bool | None = None, hint: str = "") -> None:
        """`blocks` says whether an entry that may use it stops the save, where that is fixed."""
        self.reason, self.blocks, self.hint = reason, blocks, hint


@dataclass(eq=False)
class Saved:
    """One object. Records hold items where the manifest has references."""

    original: Any
    holder: Saved | None
    step: str
    record: Json = field(default_factory=dict)
    links: list[tuple[str | None, Saved]] = field(default_factory=list)
    """What it refers to, each with the name that code would have to spell to get there."""
    problem: Unsavable | None = None
    is_described: bool = False
    is_held: bool = False
    """Whether it is a value somewhere, and not only the globals of a function."""

    def fail(self, problem: Unsavable) -> None:
        """Make it a placeholder."""
        self.problem, self.links = problem, []
        self.record = {"kind": "missing", "path": self.path, "reason": problem.reason}

    def __repr__(self) -> str:
        """Short, since one that showed the links would take exponential time."""
        return f"<Saved {self.path}>"

    @property
    def path(self) -> str:
        """A step that starts with a name, and not with `.` or `[`, starts a new path."""
        steps, item = [self.step], self
        while item.holder and item.step[:1] in ".[" and len(steps) < _PATH_STEPS:
            steps.append((item := item.holder).step)
        return "..." * (len(steps) == _PATH_STEPS) + "".join(reversed(steps))


class Survey:
    def __init__(
        self, session: Session, describe: Callable[[Survey, Any], Json], earlier: Survey | None
    ) -> None:
        self.session, self._describe = session, describe
        self.left_out: dict[int, tuple[Unsavable, object]] = earlier.left_out if earlier else {}
        self.recipes: dict[int, Any] = earlier.recipes if earlier else {}
        """Kept, so that a class is asked for an object's state only once."""
        self.withholds_state = False
        self.buffers: list[Array] = []
        self.code: dict[str, str] = {}
        self._items: dict[int, Saved] = {}
        self._enums: dict[str, type] = {}
        self._pending: deque[Saved] = deque()
        self._open: list[tuple[Saved, bool]] = []
        """The items being described, each with whether what it refers to now is `ASIDE`."""
        self._helpers: dict[Callable[[Survey], Any], Any] = {}
        self.chores: list[Callable[[], object]] = []
        """Run again whenever no object is left to describe, until they find no more."""
        self.last_chores: list[Callable[[], object]] = []
        """Run when the others have found nothing."""
        self.restorers: list[Saved] = []
        """The functions and classes that `load` will call."""
        self.called_through_handles: set[type] = set()

    @property
    def current(self) -> Saved:
        return self._open[-1][0]

    @property
    def items(self) -> list[Saved]:
        """All that it has met so far."""
        return list(self._items.values())

    def helper(self, make: Callable[[Survey], T]) -> T:
        """This survey's own instance of a class that keeps track of one kind."""
        if make not in self._helpers:
            self._helpers[make] = make(self)
        found: T = self._helpers[make]
        return found

    def value(self, value: Any, step: str = "", name: str | None = None) -> Any:
        """What stands for `value` in a record: itself if JSON has it, or else its item."""
        cls = type(value)
        if issubclass(cls, PROXIES):
            target = behind(value)
            if issubclass(cls, Handle) and callable(value) and not callable(target):
                self.called_through_handles.add(type(target))
            return self.item(target, step, name)
        is_literal = (
            value is None
            or cls in (bool, str)
            or (cls is int and abs(value) < 1 << 63)
            or (cls is float and math.isfinite(value))
        )
        return value if is_literal else self.item(value, step, name)

    def values(self, values: Iterable[Any]) -> list[Any]:
        """They are listed in one step, since another thread may be changing their container."""
        return [self.value(value, f"[{index}]") for index, value in enumerate(list(values))]

    def named(self, values: Mapping[str, Any]) -> Json:
        return {name: self.value(value, f".{name}") for name, value in values.items()}

    def members(self, members: dict[str, Any]) -> Json:
        """Attributes, which code only gets at by name."""
        return {name: self.value(value, f".{name}", name) for name, value in members.items()}

    def item(self, value: Any, step: str = "", name: str | None = None) -> Saved:
        item = self._find(value, step)
        item.is_held = True
        self.link(item, name)
        return item

    def link(self, item: Saved, name: str | None = None) -> None:
        if self._open:
            holder, is_aside = self._open[-1]
            holder.links.append((ASIDE if is_aside else name, item))

    def has_met(self, value: object) -> bool:
        return id(value) in self._items

    def described(self, value: Any) -> Saved:
        """The item of an object, with its record made now. Nothing is said to refer to it."""
        self._examine(item := self._find(value, ""))
        return item

    def essential(self, value: Any, step: str = "") -> Saved:
        """The item of something, such as its class, without which an object is unsavable too."""
        self._examine(item := self.item(value, step))
        if item.problem:
            raise Unsavable(item.problem.reason, item.problem.blocks, item.problem.hint)
        return item

    @contextmanager
    def within(self, item: Saved, is_aside: bool = False) -> Iterator[None]:
        self._open.append((item, is_aside))
        try:
            yield
        finally:
            self._open.pop()

    def aside(self, is_aside: bool = True) -> AbstractContextManager[None]:
        return self.within(self.current, is_aside)

    def leave_out(self, item: Saved, problem: Unsavable) -> None:
        """Have the surveys that follow this one save a placeholder for it."""
        self.left_out[id(item.original)] = problem, item.original

    def finish(self) -> None:
        while self._pending:
            while self._pending:
                self._examine(self._pending.popleft())
            for chore in list(self.chores):
                chore()
            for chore in () if self._pending else self.last_chores:
                chore()

    def _first_copy(self, value: Any) -> Any:
        """Loaded modules each have a copy of an enum. In one archive they share the first."""
        cls: Any = value if isinstance(value, type) else type(value)
        if ClassCache.about(cls) is None or any(map(holds_user_code, class_members(cls).values())):
            return value
        members = {name: it._value_ for name, it in cls.__members__.items()}
        first = self._enums.setdefault(repr([*map(full_name, cls.__mro__), members]), cls)
        if ClassCache.about(first) is ClassCache.about(cls):  # itself, or another from one factory
            return value
        return first if value is cls else same_member(value, first)

    def _find(self, value: Any, step: str) -> Saved:
        if issubclass(type(value), (Enum, EnumType)):
            value = self._first_copy(value)
        if (item := self._items.get(id(value))) is None:
            item = self._items[id(value)] = Saved(value, self.current if self._open else None, step)
            self._pending.append(item)
        return item

    def _examine(self, item: Saved) -> None:
        if item.is_described:
            return
        item.is_described = True
        try:
            if known := self.left_out.get(id(item.original)):
                raise known[0]
            with self.within(item):
                item.record = self._describe(self, item.original)
        except Unsavable as problem:
            item.fail(problem)


def reached_from(root: Saved) -> list[Saved]:
    return list(breadth_first([root], _linked))


def parts_first(root: Saved) -> list[Saved]:
    """All that `root` leads to, each after all that it leads to, as far as cycles allow."""
    return list(depth_first([root], _linked, is_post_order=True))


def in_order(root: Saved) -> list[Saved]:
    """All that `root` leads to, each after what it takes to make it."""
    depths: dict[Saved, int] = {}
    starts = reached_from(root)
    for item in depth_first(starts, _parts, is_post_order=True):
        # A part with no depth yet is in a cycle, which no order can make.
        depths[item] = 1 + max((depths.get(part, MAX_DEPTH) for part in _parts(item)), default=0)
        if depths[item] > MAX_DEPTH:
            outermost = next(start for start in starts if start is item or start not in depths)
            raise ArchiveError(
                f"cannot save {outermost.path}: it is nested past the limit of {MAX_DEPTH} levels"
            )
    return list(depths)


def _linked(item: Saved) -> Iterator[Saved]:
    return (linked for _, linked in item.links)


def _parts(item: Saved) -> Iterator[Saved]:
    pending = [value for key, value in item.record.items() if key != "state"]
    for needed in item.record.get("needs", ()):  # it is completed first, so its state counts too
        pending += _linked(needed)
    for value in pending:
        if type(value) is Saved:
            yield value
        elif type(value) in (list, dict):
            pending += value.values() if type(value) is dict else value
