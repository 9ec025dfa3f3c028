"""Remake the manifest's table of objects, believing nothing in it.

Objects are made in the order of the table, from earlier ones only. A maker that has more to do is
a generator: it yields the bare object, and is resumed at each `Stage` that it yields after that.
"""

from __future__ import annotations

import enum
import keyword
import reprlib
from collections import Counter
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager
from inspect import isgeneratorfunction
from typing import TYPE_CHECKING, Any, TypeVar

from recursive.archive.container import ArchiveReader, blaming
from recursive.archive.survey import MAX_DEPTH, Json
from recursive.core.objects.arrays import Array
from recursive.core.objects.introspection import is_class
from recursive.core.objects.libraries import is_library
from recursive.core.objects.stored import ClassCache, unguarded
from recursive.core.sandbox.proxies import Inert
from recursive.core.sandbox.settings import SWITCHES
from recursive.core.support.errors import ArchiveError

if TYPE_CHECKING:
    from recursive.binding.session import Session
    from recursive.core.sandbox import Sandbox

T = TypeVar("T")
Making = Generator[Any, None, None]

MAX_WEIGHT = 10_000
"""How many parts a key, a dtype or a declared type may have, counting shared ones each time."""
MAX_COLLISIONS = 256
"""How many keys of one set or dict may have the same hash."""

DATA_KINDS = frozenset(
    """array cells deque dict frozenset instance list partial reduced set tuple value""".split()  # noqa: SIM905
)
"""The kinds that may hold others, and can be completed before any stored code exists."""


class Stage(enum.IntEnum):
    ATTRIBUTES = 0
    """Every object exists. A maker is resumed at this stage without asking for it."""
    CLASSES = 1
    """Objects have their attributes, and classes get their members."""
    HASHING = 2
    """Stored code can run, so keys can be hashed."""
    RESTORING = 3
    """Classes restore their own instances, in the manifest's `order`."""


Maker = Callable[["Fields"], Any]
MAKERS: dict[str, tuple[Maker, bool]] = {}
"""By kind, each with whether it has weight. Importing `kinds` fills it."""


def remakes(*kinds: str, has_weight: bool = False) -> Callable[[Maker], None]:
    """`has_weight` is for kinds whose parts are all visited when one is hashed or compared."""
    return lambda make: MAKERS.update(dict.fromkeys(kinds, (make, has_weight)))


class Absent(Exception):
    """The object cannot be made, for want of its class, and `placeholder` takes its place."""

    def __init__(self, placeholder: object) -> None:
        self.placeholder = placeholder


class Table:
    session: Session

    def __init__(
        self, reader: ArchiveReader, buffers: list[Array], sandbox: Sandbox, is_trial: bool = False
    ) -> None:
        """A trial only shows that the objects can be made: none is restored, or finalised."""
        self.reader, self.buffers, self.sandbox, self.is_trial = reader, buffers, sandbox, is_trial
        self.current: int | None = None
        """The object that is being worked on."""
        self.order: dict[int, int] = {}
        """The turn of each object in `Stage.RESTORING`. Empty if no class restores its own."""
        self.spelled: set[str] = set()
        """The names in its code, and those of the library's objects that it holds."""
        self._records: list[Json] = []
        self.facts = ClassCache()
        self._claimed: set[object] = set()
        self.objects: list[Any] = []
        self.kinds: dict[int, str] = {}
        """By the identity of each object."""
        self._weights: dict[int, int] = {}
        self._depths: list[int] = []
        self._parts: list[int] = []
        self._waiting: dict[Stage, dict[int, Making]] = {stage: {} for stage in Stage}

    def remake(self, records: list[Json], order: list[int]) -> None:
        self._records, self.order = records, {index: turn for turn, index in enumerate(order)}
        for index, record in enumerate(records):
            name = record.get("kind")
            if type(name) is not str or name not in MAKERS:
                raise ArchiveError(f"object {index} is of the unknown kind {reprlib.repr(name)}")
            if "needs" in record:
                with self._working_on(index):
                    self._complete(Fields(record, self).plains("needs", list))
            with self._working_on(index):
                if rest := self._make(name, record):
                    self._waiting[Stage.ATTRIBUTES][index] = rest
        for stage in Stage:
            self._resume(stage, self._in_turn(stage, list(self._waiting[stage])))
        self.current = None

    def _in_turn(self, stage: Stage, waiting: list[int]) -> list[int]:
        if stage is Stage.RESTORING:
            return [] if self.is_trial else sorted(waiting, key=lambda it: self.order.get(it, -1))
        # A hash may read what its key holds, and that comes later in the table.
        return waiting[::-1] if stage is Stage.HASHING else waiting

    def _resume(self, stage: Stage, indices: list[int]) -> None:
        for index in indices:
            if rest := self._waiting[stage].pop(index, None):
                with self._working_on(index):
                    if (later := next(rest, None)) is not None:
                        self._waiting[later][index] = rest

    def _complete(self, references: list[list[Any]]) -> None:
        """Take earlier objects through all their stages now, in this order."""
        for reference in references:
            self.decode(reference)
            if self.kind_of(reference) not in DATA_KINDS:
                raise ValueError(f"object {reference[0]} cannot be completed early")
        for stage in Stage if references else ():
            self._resume(stage, [index for (index,) in references])

    def _working_on(self, index: int) -> AbstractContextManager[None]:
        self.current = index
        return blaming(f"object {index} ({self._records[index]['kind']})")

    def kind_of(self, value: Any) -> object:
        """What the record behind a reference says that it is."""
        match value:
            case [int(index)] if 0 <= index < len(self._records):
                return self._records[index].get("kind")
        return None

    def decode(self, value: Any) -> Any:
        if type(value) is list:
            if len(value) != 1 or type(value[0]) is not int or value[0] < 0:
                raise ValueError(f"{reprlib.repr(value)} is not a reference")
            if value[0] >= len(self.objects):
                raise ValueError(f"it refers to object {value[0]}, which does not exist by then")
            self._parts.append(value[0])
            return self.objects[value[0]]
        if type(value) is dict:
            raise ValueError("expected a value, found a JSON object")
        return value

    def check_weights(self, keys: list[Any]) -> None:
        if any(self._weights.get(id(key), 1) > MAX_WEIGHT for key in keys):
            raise ValueError(f"a key has more than {MAX_WEIGHT} parts")

    def check_keys(self, keys: list[Any]) -> None:
        """Hashing must take time in proportion to the size of the manifest."""
        self.check_weights(keys)
        if len(keys) > MAX_COLLISIONS:
            hashes = Counter(str(hash(key)) for key in keys if is_library(key))
            if max(hashes.values(), default=0) > MAX_COLLISIONS:
                raise ValueError(f"more than {MAX_COLLISIONS} keys have the same hash")

    def note_names(self, names: set[str], may_change_settings: bool = False) -> None:
        self.spelled |= names
        if (may_change_settings or names & SWITCHES) and not self.sandbox.allows("numpy"):
            self.sandbox.settings.may_change.set()

    def is_placeholder(self, value: object) -> bool:
        return self.kinds.get(id(value)) == "missing"

    def present(self, value: T) -> T:
        """A part that the object being made cannot do without."""
        if self.is_placeholder(value):
            raise Absent(value)
        return value

    def resolve(self, name: str) -> Any:
        """A library's object that the one being made cannot do without."""
        if type(found := self.sandbox.resolve(name)) is Inert:
            raise Absent(found)
        return found

    def claim(self, key: object) -> bool:
        """Whether no other object has yet taken this member or this memory for its own."""
        is_free = key not in self._claimed
        self._claimed.add(key)
        return is_free

    def weight_so_far(self) -> int:
        """The number of parts in the object being made, counting shared ones each time."""
        return 1 + sum(self._weights.get(id(self.objects[part]), 1) for part in self._parts)

    def _make(self, name: str, record: Json) -> Making | None:
        (make, has_weight), self._parts, rest = MAKERS[name], [], None
        try:
            made = make(Fields(record, self))
            if isgeneratorfunction(make):
                rest, made = made, next(made)
        except Absent as absent:
            made, name = absent.placeholder, "missing"
        self._depths.append(1 + max((self._depths[part] for part in self._parts), default=0))
        if self._depths[-1] > MAX_DEPTH:
            raise ValueError(f"it is nested past the limit of {MAX_DEPTH} levels")
        if has_weight:
            self._weights[id(made)] = min(self.weight_so_far(), MAX_WEIGHT + 1)
        self.kinds.setdefault(id(made), name)
        self.objects.append(made)
        return rest


def is_name(text: object) -> bool:
    return type(text) is str and text.isidentifier() and not keyword.iskeyword(text)


class Fields:
    """One JSON object of the manifest. Each way of reading a field checks it."""

    def __init__(self, record: Json, table: Table) -> None:
        self._record, self.table = record, table

    def __contains__(self, key: str) -> bool:
        return key in self._record

    @property
    def state(self) -> Fields:
        return self.group("state")

    def group(self, key: str) -> Fields:
        return Fields(self.plain(key, dict, {}), self.table)

    def groups(self, key: str) -> list[Fields]:
        return [Fields(record, self.table) for record in self.plains(key, dict)]

    def plain(self, key: str, cls: type[T], default: T | None = None) -> T:
        """A field that is JSON's own, of exactly this class. Without a default it must be there."""
        found = self._record.get(key, default)
        if type(found) is not cls:
            raise ValueError(f"`{key}` should be a {cls.__name__}, but is {reprlib.repr(found)}")
        return found

    def plains(self, key: str, cls: type[T]) -> list[T]:
        found: list[Any] = self.plain(key, list, [])
        if not all(type(item) is cls for item in found):
            raise ValueError(f"`{key}` should list only {cls.__name__}s")
        return found

    def text(self, key: str) -> str:
        return self.plain(key, str)

    def flag(self, key: str) -> bool:
        return self.plain(key, bool, False)

    def integer(self, key: str, stop: int = 1 << 63) -> int:
        if not 0 <= (found := self.plain(key, int)) < stop:
            raise ValueError(f"`{key}` is {reprlib.repr(found)}, outside [0, {stop})")
        return found

    def choice(self, key: str, options: Mapping[str, T]) -> T:
        if (found := self.text(key)) not in options:
            raise ValueError(f"`{key}` is {reprlib.repr(found)}, not one of {', '.join(options)}")
        return options[found]

    def value(self, key: str, cls: Any = object) -> Any:
        """A literal or a reference, of this class or tuple of classes. An absent one is None."""
        return _checked(key, self.table.decode(self._record.get(key)), cls)

    def values(self, key: str, cls: Any = object) -> list[Any]:
        found = list(map(self.table.decode, self.plain(key, list, [])))
        return found if cls is object else [_checked(key, value, cls) for value in found]

    def members(self, key: str, cls: Any = object) -> dict[str, Any]:
        group = self.group(key)
        found = {name: group.value(name, cls) for name in group._record}
        if cls is object:  # whichever kind reads them, they may become attributes
            self.table.sandbox.masking.note_values(found)
        return found

    def subclass(self, base: type) -> Any:
        """The class of the object, which is `base` unless the record names another."""
        cls: Any = unguarded(self.table.present(self.value("class"))) if "class" in self else base
        if not is_class(cls) or base not in cls.__mro__:
            raise ValueError(f"`class` should be a subclass of {base.__name__}")
        return cls


def _checked(key: str, value: Any, cls: Any) -> Any:
    if not issubclass(type(value), cls):
        raise ValueError(f"`{key}` cannot hold a {type(value).__name__}")
    return value
