"""The objects that a call finds, as items: which are inputs, which are weights, and their names."""

from __future__ import annotations

import enum
import functools
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import field
from types import MemberDescriptorType
from typing import Any, NamedTuple

from recursive.annotations.join import join
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Scalar, Type
from recursive.annotations.values import type_of
from recursive.core.backends.onnx.builder import ModelBuilder, TensorType
from recursive.core.backends.onnx.values import Cell, Group, Inexpressible, Item, List, Object, View
from recursive.core.base import profile
from recursive.core.ir import Span
from recursive.core.library import shipped_numpy as np
from recursive.core.ops.onnx_tensors import Tensor
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise import heap
from recursive.core.specialise.loading import is_plain_class, is_plain_tuple
from recursive.core.specialise.symbols import DICTS


class Role(enum.Enum):
    """What an array from outside the call is to the model."""

    CONSTANT = enum.auto()
    ARGUMENT = enum.auto()
    STATE = enum.auto()


class OutsideField(NamedTuple):
    """A field of an object, or with the key `CONTENTS` a whole list or array."""

    owner: Any
    key: Hashable
    name: str | None


@dataclass
class Interface:
    """What the model takes. It is settled over several translations."""

    arguments: Sequence[object]
    given: Mapping[int, str]
    """The position and name of each argument that is an input."""
    paths: Mapping[int, str]
    """By `id`, the name of each module, container and array in the state."""
    types: dict[str, Type] = field(default_factory=dict)
    """Of the inputs whose examples do not tell."""
    parts: dict[int, list[str]] = field(default_factory=dict)
    """By the `id` of its example, the names of an input that is part of an argument."""
    written: dict[Hashable, tuple[OutsideField, Span]] = field(default_factory=dict)
    first: dict[str, Type] = field(default_factory=dict)
    later: dict[str, list[Array | Scalar]] = field(default_factory=dict)
    """By the name of the state, its type in Python, and those that a call may leave it with."""

    def name_of(self, value: object, otherwise: str | None = None) -> str | None:
        name = self.paths.get(id(value))
        return otherwise if name is None else self.unclashing(name)

    def unclashing(self, name: str) -> str:
        return f"self.{name}" if name.partition(".")[0] in self.given.values() else name

    def name_inside(self, owner: object, name: str | None, key: Hashable) -> str | None:
        if name == "":
            return self.unclashing(dotted("", type(owner), key))
        return name and dotted(name, type(owner), key)

    def assumed(self, path: Hashable) -> Type | None:
        """The type of the input at one of the specialiser's paths, if it is not the example's."""
        return self.types.get(self._follow(path)[1] or "")

    def assumed_for(self, example: object) -> Type | None:
        """The type of the inputs inside arguments that have this very object for an example."""
        found = [self.types[name] for name in self.parts.get(id(example), ()) if name in self.types]
        return join(*found) if found else None

    def _follow(self, path: Any) -> tuple[Any, str | None, bool]:
        """The object there, its name, and whether it is in an argument."""
        if isinstance(path, int) and path < len(self.arguments):
            value = self.arguments[path]
            return value, self.given.get(path) or self.name_of(value), path in self.given
        if not (isinstance(path, tuple) and len(path) == 2):
            return None, None, False
        (owner, name, is_argument), key = self._follow(path[0]), path[1]
        if name is None or (isinstance(key, int) and not isinstance(owner, tuple)):
            return None, None, False
        value, name = heap.peek_field(owner, key), self.name_inside(owner, name, key)
        keeps_name = is_argument or isinstance(value, tuple | np.ndarray)
        return value, name if keeps_name else self.name_of(value, name), is_argument


def dotted(prefix: str, cls: type, key: Any) -> str:
    key = key.key if isinstance(key, profile.Item) else key
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        key = cls._fields[key]
    return f"{prefix}.{key}" if prefix else str(key)


def _is_of_class(owner: object, key: Hashable) -> bool:
    """Whether this is an attribute that the instance does not have itself."""
    if key == heap.CONTENTS or not isinstance(key, str) or key in getattr(owner, "__dict__", ()):
        return False
    return not isinstance(getattr(type(owner), key, None), MemberDescriptorType)


def _outermost(places: Iterable[OutsideField]) -> dict[str, OutsideField]:
    """By name. What is replaced as a whole stands for all that is written inside it."""
    named: dict[str, OutsideField] = {}
    for place in places:
        if place.name and (place.name not in named or place.key != heap.CONTENTS):
            named[place.name] = place
    return {
        name: place
        for name, place in named.items()
        if not any(name[:end] in named for end, character in enumerate(name) if character == ".")
    }


class Outside:
    """Wraps the arguments and the state as items, and collects the model's inputs."""

    def __init__(self, graph: ModelBuilder, interface: Interface) -> None:
        self._graph, self.interface = graph, interface
        self.inputs: dict[str, tuple[Tensor, Any]] = {}
        """With the example of each."""
        self.arrays: dict[Cell, tuple[np.ndarray[Any, Any], str | None, Role]] = {}
        self.overwritten: dict[Cell, Span] = {}
        """The arrays that are written in place."""
        self.records: set[Object] = set()
        """The objects that stand for their fields, since they are inputs or the code made them."""
        self._places: dict[Cell, OutsideField] = {}
        self._shared: dict[int, tuple[object, Role, Item]] = {}
        self._containers: dict[int, str | None] = {}
        self._replaceable: set[Cell] = set()
        self.changes_replaced_state = False
        """Whether a list or an object in the state is both changed and replaced."""
        self._roots = _outermost(place for place, _ in interface.written.values())
        self._learned = set(interface.written)
        self._written = {(id(place.owner), place.key) for place in self._roots.values()}
        self.arguments = [
            self.wrap(value, interface.given[at], Role.ARGUMENT)
            if at in interface.given
            else self.wrap(value)
            for at, value in enumerate(interface.arguments)
        ]
        self.state = {name: self._holder(name, place) for name, place in self._roots.items()}
        """What holds each part of the state that is known to be written."""

    def _holder(self, name: str, place: OutsideField) -> Cell | Item:
        if place.key == heap.CONTENTS:
            return self.wrap(place.owner, name)
        owner = self.wrap(place.owner, name.rpartition(".")[0])
        assert isinstance(owner, Object)
        return owner.cell(place.key)

    def note_write(self, cell: Cell) -> None:
        if cell in self.arrays:
            self.overwritten.setdefault(cell, self._graph.span)
        self.changes_replaced_state |= cell in self._replaceable
        if place := self._places.get(cell):
            if place.name is None:
                raise Inexpressible(
                    "this writes something that is neither an argument nor in the module"
                )
            key = id(place.owner), place.key
            if key not in self._written and key in self._learned:
                raise Inexpressible(f"`{place.name}` is replaced, and also written by another name")
            self.interface.written.setdefault(key, (place, self._graph.span))

    def home_of(self, container: Item) -> str | None:
        """The name of a list from outside that no other takes the place of."""
        place = self._places.get(container.cell) if isinstance(container, List) else None
        return place and (place.name or "a global")

    def wrap(self, value: Any, name: str | None = None, role: Role = Role.CONSTANT) -> Item:
        cls: type = type(value)
        found = type_of(value)
        if isinstance(found, Scalar) and role is Role.CONSTANT:
            return Group(found, (self._graph.literal(value, found.dtype),), origin=value)
        if isinstance(found, Scalar):
            found = self.interface.types.get(name or "", found)
            return Group(found, (self._input(name, value, found),))
        if is_plain_tuple(cls):
            return Group(cls, self._items(value, name, role), origin=value)
        if isinstance(found, Array) and role is not Role.CONSTANT:
            return self._array(value, name, role)
        if not (cls in (list, deque, *DICTS) or is_plain_class(cls)) or issubclass(cls, enum.Enum):
            role = Role.CONSTANT
        if role is Role.ARGUMENT:
            if (other := self._containers.setdefault(id(value), name)) != name:
                raise Inexpressible(
                    f"`{name}` is the same object as `{other}`", "give each its own copy"
                )
            return self._mutable(value, name, role)
        if id(value) not in self._shared:
            usual = self._usual_name(value) if role is Role.CONSTANT else None
            name = name if usual is None else usual
            self._shared[id(value)] = value, role, self._mutable(value, name, role)
        elif Role.STATE in (role, self._shared[id(value)][1]):
            raise Inexpressible(
                f"`{name}` is also in the state by another name, and one is replaced"
            )
        return self._shared[id(value)][2]

    def _usual_name(self, value: object) -> str | None:
        """Its first in `state_dict`, unless that comes to stand for something else."""
        name = self.interface.name_of(value)
        is_written = (id(value), heap.CONTENTS) in self._written
        is_replaced = any(f"{name}.".startswith(f"{root}.") for root in self._roots)
        return None if name and is_replaced and not is_written else name

    def _items(self, sequence: Any, name: str | None, role: Role) -> tuple[Item, ...]:
        inside = functools.partial(self.interface.name_inside, sequence, name)
        return tuple(self.wrap(item, inside(i), role) for i, item in enumerate(sequence))

    def new(self, example: object) -> Object:
        """An object that the code makes, with no fields yet."""
        born = self._graph.tick()
        self.records.add(made := Object(example, lambda _: Cell(born, lambda: self.wrap(UNBOUND))))
        return made

    def _mutable(self, value: Any, name: str | None, role: Role) -> Item:
        interface = self.interface

        def role_of(key: Hashable) -> Role:
            if role is not Role.CONSTANT and _is_of_class(value, key):
                return Role.CONSTANT
            is_written = role is Role.CONSTANT and (id(value), key) in self._written
            return Role.STATE if is_written else role

        def noted(cell: Cell, key: Hashable, name: str | None) -> Cell:
            if role is Role.CONSTANT:
                self._places[cell] = OutsideField(value, key, name)
            elif role is Role.STATE:
                self._replaceable.add(cell)
            return cell

        def load(key: Hashable) -> Cell:
            inner = interface.name_inside(value, name, key)
            cell = Cell(0, lambda: self.wrap(heap.peek_field(value, key), inner, role_of(key)))
            return noted(cell, key, inner)

        def items() -> Item:
            return Group(list, self._items(value, name, role_of(heap.CONTENTS)))

        if isinstance(type_of(value), Array):
            view = self._array(value, name, role_of(heap.CONTENTS))
            noted(view.cell, heap.CONTENTS, name)
            return view
        if type(value) in (list, deque):
            cell = noted(Cell(0, items), heap.CONTENTS, name)
            return List(cell, type(value), getattr(value, "maxlen", None))
        made = Object(value, load)
        self.records.update([made] if role is not Role.CONSTANT else [])
        if role is Role.ARGUMENT and "training" in getattr(value, "__dict__", ()):
            made.cell("training")  # it is an input whether or not the code uses it
        return made

    def _array(self, array: np.ndarray[Any, Any], name: str | None, role: Role) -> View:
        if role is Role.CONSTANT:
            tensor = self._graph.weight(name, array)
        else:
            tensor = self._input(name, array, self.interface.types.get(name or "", type_of(array)))
        view = View.holding(tensor, born=0)
        self.arrays[view.cell] = array, name, role
        return view

    def _input(self, name: str | None, example: Any, type: Type) -> Tensor:
        assert name and isinstance(type, Array | Scalar)
        if name in self.inputs:
            raise Inexpressible(f"two inputs would have the name `{name}`")
        slot = TensorType(type.dtype, type.shape if isinstance(type, Array) else ())
        self.inputs[name] = self._graph.input(name, slot), example
        return self.inputs[name][0]
