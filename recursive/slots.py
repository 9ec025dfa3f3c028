"""What is known about the slots of an object, beyond the values in them.

A slot's kind and declared type outlive its value. An eager `Module` keeps them in an attribute.
A converted object has no marks left in it, so they are kept beside it, in a `ModuleRecord`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection
from dataclasses import field
from functools import partial
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary, finalize, ref

from recursive.annotations.declared import Declared, optional
from recursive.annotations.hints import HintScope, declare
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.objects.directives import ScriptedObject
from recursive.core.objects.instances import instance_dict
from recursive.core.objects.stored import ClassCache, Marshaller
from recursive.markers import Attribute, Buffer, Parameter

SLOTS_ATTRIBUTE = "_module_slots"


class Kind(enum.Enum):
    PARAMETER = "parameter"
    BUFFER = "buffer"

    @staticmethod
    def marked_on(value: object) -> Kind | None:
        return {Parameter: Kind.PARAMETER, Buffer: Kind.BUFFER}.get(type(value))


Keys = tuple[Any, ...]
"""An attribute's name, then the keys that lead through containers."""


@dataclass
class Slots:
    """The marks, declared types and frozen names of one object's attributes."""

    kinds: dict[Keys, Kind] = field(default_factory=dict)
    declared: dict[str, Declared] = field(default_factory=dict)
    frozen: frozenset[str] = frozenset()
    """The slots that `freeze` has made constants of."""
    transient: frozenset[str] = frozenset()
    """The buffers that are not persistent, and so are in no state dict."""

    def register(self, name: str, kind: Kind, persistent: bool = True) -> None:
        self.kinds[name,] = kind
        self.transient = self.transient - {name} if persistent else self.transient | {name}

    def note(self, owner: type, name: str, value: Any) -> Any:
        """Remember what a marker says of the slot `name`, and give the value to store there."""
        if type(value) is Attribute:
            declared = declare(value.type, HintScope.of_class(owner))
            value = value.value
            self.declared[name] = optional(declared) if value is None else declared
        if kind := Kind.marked_on(value):
            self.register(name, kind, kind is Kind.PARAMETER or name not in self.transient)
        return value

    def copy(self) -> Slots:
        return Slots(dict(self.kinds), dict(self.declared), self.frozen, self.transient)

    def __deepcopy__(self, memo: object) -> Slots:
        return self.copy()


@dataclass(eq=False)
class Place:
    """Where a value lies in a model. Linked, so that a long chain takes linear space."""

    step: str
    parent: Place | None = None

    def __str__(self) -> str:
        steps, place = [self.step], self
        while place.parent:
            place = place.parent
            steps.append(place.step)
        return "".join(reversed(steps))


class Owner(Protocol):
    """What a record needs of the session that has converted its object."""

    records: dict[int, ModuleRecord[Any]]
    check_types: bool
    optimize: bool
    marshaller: Marshaller | None

    def extend(self, record: ModuleRecord[Any], names: Collection[str]) -> None:
        """Compile the methods that an object has gained."""


S = TypeVar("S", bound=Owner, covariant=True)


class ModuleRecord(Generic[S]):
    """What is known of a converted object. It keeps neither that nor its handle alive.

    The exception is an object whose class has `__slots__` and allows no weak reference.
    """

    def __init__(
        self, target: Any, slots: Slots, place: Place, session: S, training: bool = True
    ) -> None:
        self.slots, self.place, self.session = slots, place, session
        self.training = training
        """The mode of an object that has no `training` attribute to hold it."""
        self.is_weak = bool(type(target).__weakrefoffset__)
        self._target: Callable[[], Any] = lambda: target
        self.handle: Callable[[], Any] = lambda: None
        """A weak reference, once it has had a handle."""
        if self.is_weak:
            self._target = ref(target, partial(_forget, ref(self), id(target)))

    @property
    def target(self) -> Any:
        return self._target()

    @property
    def marshaller(self) -> Marshaller | None:
        """A loaded submodule keeps its own, in a model that was not loaded."""
        origin = ClassCache.about(type(self.target))
        return origin.marshaller if origin is not None else self.session.marshaller

    def forget(self, key: int) -> None:
        """Leave the tables, before another object can come to have the `id` that is `key`."""
        for table in (self.session.records, RECORDS):
            if table.get(key) is self:
                del table[key]


def _forget(record: ref[ModuleRecord[Owner]], key: int, _: object) -> None:
    if live := record():
        live.forget(key)


RECORDS: WeakValueDictionary[int, ModuleRecord[Owner]] = WeakValueDictionary()
"""By the `id` of the object, for `Module.parameters` and the like when compiled code calls them."""
_beside: dict[int, Slots] = {}
"""The slots of the plain objects that have been differentiated, by `id`."""

EAGER_MODULES: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""Each `Module` that has been told the kind of a slot, by `id`."""


class Handle(ScriptedObject):
    """The part of a `ScriptModule` that the code below it needs."""

    __slots__ = ("__methods__", "__weakref__")
    """No `__dict__`, in which `object.__setattr__` could leave what compiled code would not see."""
    __record__: ModuleRecord[Owner]
    __methods__: dict[str, Any]


def unwrap(value: Any) -> Any:
    return value.__target__ if issubclass(type(value), Handle) else value


def path_in_model(obj: object) -> str | None:
    record = RECORDS.get(id(obj))
    return str(record.place) if record else None


def slots_of(obj: object, otherwise: Callable[[object], Slots] = lambda _: Slots()) -> Slots:
    """What is known of an object's slots. If nothing is, they come from `otherwise`."""
    if record := RECORDS.get(id(obj := unwrap(obj))):
        return record.slots
    return instance_dict(obj).get(SLOTS_ATTRIBUTE) or attached_slots(obj) or otherwise(obj)


def kinds_in_plain(obj: object) -> dict[Keys, Kind]:
    """The kinds in `slots_of(obj)`, several times as fast. It must have an ordinary `__dict__`."""
    weak = RECORDS.data.get(key := id(obj))  # type: ignore[attr-defined]  # `get` catches a KeyError
    record = weak and weak()
    slots = record.slots if record else obj.__dict__.get(SLOTS_ATTRIBUTE) or _beside.get(key)
    return slots.kinds if slots else {}


def attached_slots(obj: object) -> Slots | None:
    return _beside.get(id(obj))


def attach_slots(obj: object) -> Slots:
    """New slots for a plain object, which last as long as it does and leave it as it is."""
    slots = Slots()
    if type(obj).__weakrefoffset__:
        _beside[id(obj)] = slots
        finalize(obj, _beside.pop, id(obj), None).atexit = False
    return slots
