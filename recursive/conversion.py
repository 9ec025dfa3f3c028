"""Turn the user's objects into a session's: clone them, record their slots, and check them.

Compiled code sees the clones, which are real instances of the user's classes.
"""

from __future__ import annotations

from collections.abc import Container
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.anatomy import Wrapped
from recursive.arrays import Array
from recursive.checks import check_converted
from recursive.cloning import Cloner, Node
from recursive.core.directives import Scripted
from recursive.markers import Attribute, MarkedArray, unmark
from recursive.module import Module, uninitialised
from recursive.objects import (
    ABSENT,
    CONTAINERS,
    PLAIN,
    class_member,
    contents,
    instance_dict,
    is_model_class,
    is_module_class,
    names_used_by,
    nested_items,
    store,
)
from recursive.slots import RECORDS, SLOTS_ATTRIBUTE, Handle, Kind, Place, Record, Slots, slots_of
from recursive.tree import leaves
from recursive.views import View

if TYPE_CHECKING:
    from recursive.session import Session


class Conversion:
    """One value on its way into a session, which knows nothing of it until `commit`."""

    def __init__(
        self, session: Session, share_memory: bool = True, sealing: Container[int] = ()
    ) -> None:
        self._session = session
        self._cloner = Cloner(self._substitute, session.owns, share_memory, sealing)
        self._records: dict[int, Record] = {}
        self._arrays: list[Array] = []
        self._classes: set[type] = set()

    def of_model(self, value: Any, place: Place) -> Any:
        clone = self._cloner.clone(value, place)
        found = []
        for node, copy in self._cloner.outcomes():
            self._classes.add(type(copy))
            is_root = copy is clone and place.parent is None
            if (is_model_class if is_root else is_module_class)(type(copy)):
                found.append((node, copy))
            elif isinstance(copy, np.ndarray):
                self._arrays.append(copy)
        hides_training = _reads_own_namespace({type(instance) for _, instance in found})
        for node, instance in found:
            record = self._describe(node, instance)
            if is_module_class(type(instance)) and not hides_training:
                _give_training_slot(record)
        for record in self._records.values():
            check_converted(record)
        return clone

    def of_assigned(self, value: Any, place: Place) -> Any:
        """Submodules are cloned. Mere data is stored by reference, as Python would store it."""
        if type(value) is Attribute:
            value = value.value
        if type(value) in PLAIN or issubclass(type(value), MarkedArray):
            return unmark(value)
        if issubclass(type(value), (Scripted, View)):
            return value.original
        parts = nested_items(value) if issubclass(type(value), CONTAINERS) else [value]
        if not self._session.owns(value) and any(map(self._needs_converting, parts)):
            return self.of_model(value, place)
        return value

    def commit(self) -> None:
        for cls in self._classes:  # a subclass of ndarray or dict is no module, but has methods
            self._session.executor.program.see(cls)
        self._session.adopt(list(self._records.values()), self._arrays)

    def _needs_converting(self, value: Any) -> bool:
        if is_module_class(type(value)):
            return not self._session.owns(value)
        return issubclass(type(value), (Attribute, Handle, MarkedArray, Scripted, View))

    def _substitute(self, value: Any) -> Any:
        cls = type(value)
        if issubclass(cls, View):
            return value.original
        if issubclass(cls, Handle):
            target = value.__record__.target
            is_own = value.__record__.session is self._session
            if is_own or callable(target) or not callable(value):
                return target
            # Its holder may call it, which only the handle allows.
            return Wrapped(target, lambda clone: self._session.handle(self._record(clone)))
        if class_member(cls, "__prepare_scriptable__") is ABSENT or self._session.owns(value):
            return value
        prepared = value.__prepare_scriptable__()
        return self._substitute(prepared) if issubclass(type(prepared), Handle) else prepared

    def _record(self, clone: object) -> Record:
        if id(clone) not in self._records:
            place = Place(type(clone).__name__)
            self._records[id(clone)] = Record(clone, Slots(), place, self._session)
        return self._records[id(clone)]

    def _describe(self, node: Node, clone: object) -> Record:
        """Move what the markers in the original say into the record of its clone."""
        record, known = self._record(clone), slots_of(node.original)
        record.place, record.slots = node.place, known.copy() if known else Slots()
        if earlier := RECORDS.get(id(node.original)):
            record.training = earlier.training
        if isinstance(clone, Module):
            if SLOTS_ATTRIBUTE not in instance_dict(clone):
                raise uninitialised(type(clone), str(node.place))
            store(clone, {SLOTS_ATTRIBUTE: record.slots})
        for name, value in contents(node.original).items():
            if type(value) not in PLAIN:
                note_markers(record.slots, clone, name, value)
        return record


def note_markers(slots: Slots, owner: object, name: str, value: Any) -> None:
    """Remember the markers in a value for the slot `name`, also those inside containers."""
    for leaf in leaves(owner, {name: slots.note(type(owner), name, value)}):
        if kind := Kind.marked_on(leaf.value):
            slots.kinds[leaf.keys] = kind


def _give_training_slot(record: Record) -> None:
    target = record.target
    if class_member(type(target), "training") is ABSENT:
        instance_dict(target).setdefault("training", True)


def _reads_own_namespace(classes: set[type]) -> bool:
    """Whether a `training` that nothing asks for could change an answer, by way of `vars`."""
    names = frozenset[str]().union(*map(names_used_by, classes))
    return "training" not in names and not names.isdisjoint({"vars", "__dict__", "dir"})
