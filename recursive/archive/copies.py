"""Give each side of a call into loaded code the objects in its own classes.

The caller's side is OUTER, and the program's INNER. An object that holds nothing to translate
is passed as it is. Any other gets a copy on the other side, and for as long as both sides hold
theirs, a change to one is carried to the other whenever control crosses.
"""

from __future__ import annotations

import enum
import operator
import sys
from collections import ChainMap, Counter, UserDict, UserList, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive.class_map import ClassMap, refusal, same_member
from recursive.core.objects.instances import (
    SCALARS,
    attributes,
    instance_dict,
    replace_attributes,
    slot_descriptors,
    store,
)
from recursive.core.objects.introspection import weakly_cached
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.objects.parts import DATA, EXCEPTION, INSTANCE, WRAPPERS, Anatomy, layout_of
from recursive.core.support.errors import ArgumentError
from recursive.core.support.reachable import breadth_first, reachable
from recursive.slots import RECORDS
from recursive.state.views import PROXIES

# The factory of a `defaultdict` is not translated.
_ANATOMIES = DATA | WRAPPERS | {defaultdict: replace(DATA[dict], empty=DATA[defaultdict].empty)}
OUTER, INNER = range(2)


class Contents(NamedTuple):
    items: list[Any]
    """The items. A mapping's are its keys and values in turn."""
    attributes: dict[str, Any]

    def parts(self) -> Iterator[Any]:
        yield from self.items
        yield from self.attributes.values()

    def map(self, change: Callable[[Any], Any]) -> Contents:
        changed = {name: change(it) for name, it in self.attributes.items()}
        return Contents(list(map(change, self.items)), changed)

    def is_same(self, other: Contents) -> bool:
        return (
            len(self.items) == len(other.items)
            and list(self.attributes) == list(other.attributes)
            and all(map(operator.is_, self.parts(), other.parts()))
        )


@weakly_cached
def _has_contents(cls: type) -> bool:
    """Whether instances are wholly their items and attributes."""
    if issubclass(cls, (*PROXIES, np.ma.MaskedArray)):
        return False
    if (layout := layout_of(cls)) is object or issubclass(layout, BaseException):
        return not is_library(cls) or cls in (ChainMap, UserDict, UserList)
    return layout in _ANATOMIES


@weakly_cached
def _anatomy_of(cls: type) -> Anatomy:
    return EXCEPTION if issubclass(cls, BaseException) else _ANATOMIES.get(layout_of(cls), INSTANCE)


def is_fixed(cls: type) -> bool:
    """Whether an instance has to be given its items when it is made."""
    return _anatomy_of(cls).build is not None


def _contents_of(value: Any) -> Contents:
    return Contents(list(_anatomy_of(type(value)).parts(value)), attributes(value))


def _empty_like(value: Any, cls: type) -> Any:
    """An array of numbers shares the memory of `value`."""
    if empty := _anatomy_of(cls).empty:
        return empty(value, cls)
    plain = np.asarray(value)
    return np.ndarray.view(np.empty_like(plain) if plain.dtype == object else plain, cls)


def _fill(value: Any, contents: Contents) -> None:
    _anatomy_of(type(value)).fill(value, contents.items)
    replace_attributes(value, contents.attributes)


@dataclass(eq=False)
class Pair:
    """An object and its copy on the other side of the call."""

    sides: list[Any]
    seen: list[Contents]
    """What each side held when they last agreed. Empty if the two have one store."""

    @property
    def is_shared(self) -> bool:
        """Whether they are one object, or have one `__dict__`, which is translated in place."""
        return not self.seen

    def has_changed(self, side: int) -> bool:
        return bool(self.seen) and not _contents_of(self.sides[side]).is_same(self.seen[side])

    def references(self) -> Iterator[Any]:
        yield from self.sides
        stores = self.sides[:1] if self.is_shared else self.sides
        for contents in (*self.seen, *map(_contents_of, stores)):
            yield from contents.parts()


class Copies:
    """Pairs of copies. `admit` gets the caller's classes, and `wrap` its callbacks."""

    def __init__(
        self, class_map: ClassMap, admit: Callable[[type], None], wrap: Callable[[Any], Any]
    ) -> None:
        self.class_map, self.admit, self.wrap = class_map, admit, wrap
        self.pairs: tuple[dict[int, Pair], dict[int, Pair]] = {}, {}
        """For each side, the pairs by the `id` of that side's object."""

    def carry(
        self, side: int, values: list[Any], lent: Iterable[Any] = (), is_alone: bool = True
    ) -> tuple[list[Any], list[Any]]:
        """The values for the other side, and the mutable objects that it gets as they are.

        What is `lent` went the other way as it was. Unless this call `is_alone`, another is still
        running, and what is translated in place has to stay as that one needs it.
        """
        pairs = list(self.pairs[side].values())
        if changed := [pair for pair in pairs if pair.has_changed(1 - side)]:
            for pair in changed:
                if pair.has_changed(side):
                    self.forget(pair)
                    raise _conflict(pair.sides[OUTER])
            _Transfer(self, 1 - side).run([], changed, ())
        if not is_alone:
            pairs = [pair for pair in pairs if not pair.is_shared]
        return _Transfer(self, side).run(values, pairs, lent)

    @property
    def has_state(self) -> bool:
        """Whether any pair is of more than a callback and its wrapper."""
        return any(type(it.sides[INNER]) is not FunctionType for it in self.pairs[OUTER].values())

    def bare_alias(self, value: Any) -> Any:
        """An empty instance of the remade class, if `value` is nothing but a `__dict__`."""
        cls = type(value)
        inner = self.class_map.inner_class(cls) if _is_only_a_dict(cls) else None
        if inner not in self.class_map.remade or id(value) in RECORDS:
            return None
        return object.__new__(inner)

    def add(self, pair: Pair) -> None:
        for table, value in zip(self.pairs, pair.sides, strict=True):
            table[id(value)] = pair

    def forget(self, pair: Pair) -> None:
        for table, value in zip(self.pairs, pair.sides, strict=True):
            del table[id(value)]

    def collect(self) -> None:
        """Forget the pairs of which one side is held by no one. Call it when they agree.

        Lists and dicts take no weak references. So, as Python's collector does, this subtracts the
        references among the pairs from each count, and keeps what the rest lead to.
        """
        pairs = list(self.pairs[OUTER].values())
        ours = Counter(id(value) for pair in pairs for value in pair.references())
        kept = set(pairs)
        for side in (OUTER, INNER):
            held = [
                it for it in pairs if sys.getrefcount(it.sides[side]) - 1 > ours[id(it.sides[side])]
            ]
            kept &= reachable(held, partial(self._held_by, side))
        for pair in set(pairs) - kept:
            self.forget(pair)

    def _held_by(self, side: int, pair: Pair) -> Iterator[Pair]:
        parts = _contents_of(pair.sides[side]).parts()
        return filter(None, map(self.pairs[side].get, map(id, parts)))


class _Transfer:
    """One crossing, from `side`. Objects go by their identity."""

    def __init__(self, copies: Copies, side: int) -> None:
        self._copies, self._class_map, self._side = copies, copies.class_map, side
        self._found: dict[int, tuple[Any, Contents]] = {}
        self._holders: dict[int, list[int]] = defaultdict(list)
        self._classes: dict[int, type] = {}
        """The class of the copy, for each object that needs one."""
        self._made: dict[int, Any] = {}

    def run(
        self, values: list[Any], pairs: list[Pair], lent: Iterable[Any]
    ) -> tuple[list[Any], list[Any]]:
        side, known = self._side, self._copies.pairs[self._side]
        in_place = {id(it): it for it in lent if id(it) not in known}
        sources = [(pair, _contents_of(pair.sides[side])) for pair in pairs]
        self._explore([*values, *in_place.values(), *(p for _, it in sources for p in it.parts())])
        for key in self._spread(in_place):
            self._copies.add(pair := Pair([in_place[key]] * 2, []))
            sources.append((pair, self._found[key][1]))
        self._make_copies()
        for pair, contents in sources:
            translated = contents.map(self._other)
            if not translated.is_same(contents if pair.is_shared else pair.seen[1 - side]):
                _fill(pair.sides[1 - side], translated)
                if not pair.is_shared:
                    pair.seen[1 - side] = _contents_of(pair.sides[1 - side])
            if not pair.is_shared:
                pair.seen[side] = contents
        passed = (it for key, (it, _) in self._found.items() if key not in self._classes)
        return list(map(self._other, values)), [it for it in passed if not is_fixed(type(it))]

    def _explore(self, values: list[Any]) -> None:
        def parts_of(value: Any) -> list[Any]:
            parts = [part for part in self._visit(value) if type(part) not in SCALARS]
            for part in parts:
                self._holders[id(part)].append(id(value))
            return parts

        list(breadth_first([it for it in values if type(it) not in SCALARS], parts_of))

    def _visit(self, value: Any) -> Iterable[Any]:
        """The parts that have to be looked at too."""
        cls, key, side, pairs = type(value), id(value), self._side, self._copies.pairs
        if cls is np.ndarray and value.dtype != object:
            return ()
        if side == OUTER:
            self._copies.admit(type(value.__self__) if cls is MethodType else cls)
        other_class = self._class_map.outer_class if side == INNER else self._class_map.inner_class
        other: Any = value
        if pair := pairs[side].get(key):
            other = pair.sides[1 - side]
        elif issubclass(cls, type):
            is_known = issubclass(value, enum.Enum) or self._class_map.was_passed(value)
            other = (other_class(value) if side == OUTER or is_known else None) or value
        elif issubclass(cls, enum.Enum):
            other = same_member(value, found) if (found := other_class(cls)) else value
        elif cls in (FunctionType, MethodType, BuiltinMethodType, partial):
            if side == OUTER and key not in pairs[INNER] and (wrapped := self._copies.wrap(value)):
                other = wrapped
                self._pair(value, other, [_contents_of(value), _contents_of(other)])
        elif _has_contents(cls) and key not in pairs[1 - side] and key not in RECORDS:
            return self._take_apart(value, other_class(cls))
        if other is not value:
            self._made[key] = other
        return ()

    def _take_apart(self, value: Any, other_class: type | None) -> Iterable[Any]:
        cls, class_map = type(value), self._class_map
        if cls in class_map.remade and (other_class is None or _has_finaliser(cls)):
            return ()  # its methods are the program's, and so must be all that it holds
        self._found[id(value)] = value, (contents := _contents_of(value))
        if other_class:
            self._classes[id(value)] = other_class
        return contents.parts()

    def _spread(self, in_place: dict[int, Any]) -> set[int]:
        """What holds something that is replaced needs a copy too. Gives those `in_place`."""
        changed = set()
        for key in (pending := [*self._made, *self._classes]):
            for holder in self._holders[key]:
                if holder in in_place and holder not in self._classes:
                    changed.add(holder)
                elif holder not in self._classes:
                    self._classes[holder] = type(self._found[holder][0])
                    pending.append(holder)
        return changed

    def _make_copies(self) -> None:
        """Keys are hashed last, and from the inside out, since a hash may read what they hold."""
        keys = [key for key in reversed(self._found) if key in self._classes]
        mutable = [key for key in keys if not is_fixed(self._classes[key])]
        for cls in filter(_has_finaliser, self._classes.values()):
            raise refusal(cls, "a copy of it would run its `__del__`")
        for key in mutable:
            self._made[key] = _empty_like(self._found[key][0], self._classes[key])
        for key in sorted(mutable, key=lambda key: _anatomy_of(self._classes[key]).hashes_parts):
            (value, contents), copy = self._found[key], self._made[key]
            translated = contents.map(self._other)
            # The methods of a subclass of ours run on the original, which must keep its classes.
            may_share = _is_only_a_dict(type(value)) and type(value) not in type(copy).__bases__
            if may_share and translated.is_same(contents):
                object.__setattr__(copy, "__dict__", instance_dict(value))
                self._pair(value, copy, [])
                continue
            _fill(copy, translated)
            if isinstance(copy, np.ndarray) and not value.flags.writeable:
                copy.flags.writeable = False
            self._pair(value, copy, [contents, _contents_of(copy)])

    def _other(self, value: Any) -> Any:
        if (key := id(value)) in self._classes and key not in self._made:
            translated = (contents := self._found[key][1]).map(self._other)
            build: Any = _anatomy_of(cls := self._classes[key]).build
            self._made[key] = copy = build(value, cls, translated.items)
            store(copy, translated.attributes)
            known = self._copies.pairs[self._side]
            if any(id(part) in self._classes or id(part) in known for part in contents.parts()):
                self._pair(value, copy, [contents, _contents_of(copy)])  # it counts as a holder
        return self._made.get(key, value)

    def _pair(self, value: Any, copy: Any, seen: list[Contents]) -> None:
        order = 1 if self._side == OUTER else -1
        self._copies.add(Pair([value, copy][::order], seen[::order]))


@weakly_cached
def _is_only_a_dict(cls: type) -> bool:
    if issubclass(cls, enum.Enum) or _has_finaliser(cls):
        return False
    has_slots = bool(slot_descriptors(cls))
    return layout_of(cls) is object and bool(cls.__dictoffset__) and not has_slots


def _has_finaliser(cls: type) -> bool:
    return class_member(cls, "__del__") is not ABSENT


def _conflict(value: object) -> ArgumentError:
    return ArgumentError(
        f"a `{type(value).__name__}` was changed by loaded code and by its caller at once\n"
        "hint: it holds the archive's enums or classes, so each has a copy; change it between calls"
    )
