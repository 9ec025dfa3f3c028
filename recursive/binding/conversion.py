"""Turn the user's objects into a session's: clone them, record their slots, and check them.

Compiled code sees the clones, which are real instances of the user's classes.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.binding.loaded_enums import check_loaded_enums
from recursive.convert.anatomy import Wrapped
from recursive.convert.cloning import ObjectCloner
from recursive.convert.object_graph import ObjectGraph, ObjectNode, Share
from recursive.core.analysis.mentions import Mentions
from recursive.core.declarations import constants_of
from recursive.core.objects.arrays import Array
from recursive.core.objects.directives import Scripted
from recursive.core.objects.instances import (
    PLAIN,
    contents,
    instance_dict,
    is_model_class,
    is_module_class,
    names_used_by,
    store,
    with_nested,
)
from recursive.core.objects.mro import ABSENT, class_member
from recursive.markers import Attribute, MarkedArray, stored_view
from recursive.module import Module, uninitialised
from recursive.slots import (
    RECORDS,
    SLOTS_ATTRIBUTE,
    Handle,
    Kind,
    ModuleRecord,
    Place,
    Slots,
    slots_of,
    unwrap,
)
from recursive.state.checks import Violation, first_violations, refuse
from recursive.state.tree import leaves
from recursive.state.views import PROXIES, ContainerView
from recursive.state_dict import Refreshing, source_of

if TYPE_CHECKING:
    from recursive.binding.session import Session


class Conversion:
    """One value on its way into a session, which knows nothing of it until `commit`."""

    cloner: ObjectCloner

    def __init__(
        self, session: Session, share: Share = Share.PARTS, sealing: Container[int] = ()
    ) -> None:
        self._session, self._share, self._sealing = session, share, sealing
        self._graph: ObjectGraph | None = None
        self._destination: Place | None = None
        """The slot that the value is being assigned to, if it is."""
        self._records: dict[int, ModuleRecord[Session]] = {}
        self._scripted: set[Place] = set()
        """The places of the modules that had been converted before."""
        self._arrays: list[Array] = []
        self._classes: set[type] = set()

    def of_model(self, value: Any, memo: dict[int, Any] | None = None) -> Any:
        """`memo` is that of a `copy.deepcopy` of which this is a part."""
        session, share = self._session, self._share
        place = self._destination or Place(type(value).__name__)
        graph = ObjectGraph(value, place, share, self._substitute, session.owns, session.code)
        self._graph, self.cloner = graph, ObjectCloner(graph, share, self._sealing)
        clone = self.cloner.clone({} if memo is None else memo)
        for node, copy in self.cloner.outcomes():
            self._classes.add(type(copy))
            is_root = copy is clone and place.parent is None
            if (is_model_class if is_root else is_module_class)(type(copy)):
                self._describe(node, copy)
            elif isinstance(copy, np.ndarray) and id(copy) not in self.cloner.borrowed:
                self._arrays.append(copy)
        for record in self._records.values():
            if _may_hold_mode_unseen(type(record.target), graph.surroundings.mentions):
                instance_dict(record.target).setdefault("training", record.training)
            constants_of(type(record.target))  # a malformed list is reported now
        # Compiled code writes what it likes, so a copy of its state is not held to annotations.
        if session.check_types and share is Share.ALL:
            refuse(self._violations())
        check_loaded_enums([record.target for record in self._records.values()])
        return clone

    def of_assigned(self, value: Any, place: Place) -> Any:
        """Submodules are cloned. Mere data is stored by reference, as Python would store it."""
        if type(value) is Attribute:
            value = value.value
        if type(value) in PLAIN or issubclass(type(value), MarkedArray):
            return source_of(stored_view(value))
        if issubclass(type(value), (Scripted, ContainerView)):
            return value.original
        if not self._session.owns(value) and any(map(self._needs_converting, with_nested(value))):
            self._destination = place
            return self.of_model(value)
        return value

    def commit(self) -> None:
        for cls in self._classes:  # a subclass of ndarray or dict is no module, but has methods
            self._session.executor.program.see(cls)
        if graph := self._graph:
            self._session.code.update(graph.code)
            for shared in graph.shared:
                if is_module_class(type(shared)):
                    self._session.meet(shared)
            for node, copy in self.cloner.outcomes() if self._share is Share.ALL else ():
                if record := self._records.get(id(copy)):
                    self._session.originals.note(node.original, record)
            if _may_replace_submodules(graph):
                self._session.expect_replacements()
        self._session.adopt(list(self._records.values()), self._arrays)

    def _violations(self) -> Iterator[Violation]:
        for record in self._records.values():
            found = list(first_violations(record))
            if found and not self._is_scripted(record.place):
                yield from found

    def _is_scripted(self, place: Place | None) -> bool:
        while place and place not in self._scripted:
            place = place.parent
        return place is not None

    def _needs_converting(self, value: Any) -> bool:
        if is_module_class(type(value)):
            return not self._session.owns(value)
        return issubclass(type(value), (Attribute, MarkedArray, *PROXIES))

    def _substitute(self, value: Any) -> Any:
        cls = type(value)
        if issubclass(cls, ContainerView):
            return value.original
        if cls is Refreshing:
            return dict(value)
        if cls is np.ndarray:
            return source_of(value)
        if self._destination and is_module_class(type(target := unwrap(value))):
            earlier = self._session.originals.copy_of(target, self._destination)
            if earlier is not target:
                is_called = target is not value and callable(value) and not callable(earlier)
                return self._session.handle_on(earlier) if is_called else earlier
        if issubclass(cls, Handle):
            target = value.__record__.target
            is_own = value.__record__.session is self._session
            if is_own or callable(target) or not callable(value):
                return target
            # Its holder may call it, which only the handle allows.
            session, records = self._session, self._records  # but not `self`, which holds this
            return Wrapped(target, lambda clone: session.handle(_record(session, records, clone)))
        if class_member(cls, "__prepare_scriptable__") is ABSENT or self._session.owns(value):
            return value
        prepared = value.__prepare_scriptable__()
        return self._substitute(prepared) if issubclass(type(prepared), Handle) else prepared

    def _describe(self, node: ObjectNode, clone: object) -> None:
        """Move what the markers in the original say into the record of its clone."""
        record = _record(self._session, self._records, clone)
        record.place, record.slots = node.place, slots_of(node.original).copy()
        if earlier := RECORDS.get(id(node.original)):
            record.training = earlier.training
            self._scripted.add(node.place)
        if isinstance(clone, Module):
            if SLOTS_ATTRIBUTE not in instance_dict(clone):
                raise uninitialised(type(clone), str(node.place))
            store(clone, {SLOTS_ATTRIBUTE: record.slots})
        for name, value in contents(node.original).items():
            if type(value) not in PLAIN:
                note_markers(record.slots, clone, name, value)


def _record(
    session: Session, records: dict[int, ModuleRecord[Session]], clone: Any
) -> ModuleRecord[Session]:
    if id(clone) not in records:
        records[id(clone)] = ModuleRecord(clone, Slots(), Place(type(clone).__name__), session)
    return records[id(clone)]


def note_markers(slots: Slots, owner: object, name: str, value: Any) -> None:
    """Remember the markers in a value for the slot `name`, also those inside containers."""
    for leaf in leaves(owner, {name: slots.note(type(owner), name, value)}):
        if kind := Kind.marked_on(leaf.value):
            slots.kinds[leaf.keys] = kind


def _may_hold_mode_unseen(cls: type, code: Mentions) -> bool:
    """Whether to add `training` now, for the methods that read it and run as plain Python.

    Compiled code needs none. The attribute is added only where no code could tell that it was.
    """
    is_read = is_module_class(cls) and "training" in names_used_by(cls)
    is_probed = code.is_reflective or "training" in code.quoted or "AttributeError" in code.names
    is_supplied = any(class_member(cls, name) is not ABSENT for name in ("training", "__getattr__"))
    return is_read and not (is_probed or is_supplied)


def _may_replace_submodules(graph: ObjectGraph) -> bool:
    code = graph.surroundings.mentions
    if code.is_reflective or not code.names.isdisjoint(("setattr", "delattr", "add_module")):
        return True
    modules = [node for node in graph.nodes.values() if is_module_class(type(node.original))]
    holders = graph.with_holders(modules, lambda _: True)
    keys = {id(node.original) for node in holders}
    slots = (name for node in holders for name, it in node.attributes.items() if id(it) in keys)
    return not code.changed.isdisjoint(slots)
