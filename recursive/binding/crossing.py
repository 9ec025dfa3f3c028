"""Wrap and unwrap the values that pass between Python and a session's objects.

Going in, handles and views give way to the real objects. Coming out, submodules become handles.
Where that would cost a container its type or identity, the real objects come out instead, which
is safe: they hold the same state, and their methods are the user's own.
"""

from __future__ import annotations

from collections import abc
from functools import partial
from types import MethodType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from recursive.binding.conversion import Conversion, note_markers
from recursive.containers import ModuleList
from recursive.convert.object_graph import Share
from recursive.core.objects.directives import Scripted
from recursive.core.objects.finalisers import held_by
from recursive.core.objects.instances import (
    PLAIN,
    attributes,
    is_module_class,
    items_in,
    nested_items,
)
from recursive.core.support.sealed import give_away, is_sealed
from recursive.markers import MarkedArray, protected, unmark
from recursive.slots import Handle, ModuleRecord, Place
from recursive.state.checks import check_assignment, check_changeable, check_rebindable
from recursive.state.views import PROXIES, VIEW_CLASSES, ContainerView, replace_contents

if TYPE_CHECKING:
    from recursive.binding.session import Session

TUPLE_DEPTH = 8
"""How deep in nested tuples handles are looked for."""
VIEW_DEPTH = 32
"""How deep in nested containers submodules read as handles."""


class Crossing:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._views: WeakValueDictionary[int, ContainerView] = WeakValueDictionary()

    def argument(self, value: Any, depth: int = TUPLE_DEPTH) -> Any:
        cls = type(value)
        if cls is tuple:
            return _map_tuple(self.argument, value, depth)
        if issubclass(cls, Handle):
            self._session.executor.program.custody.take(value.__seals__)
            value = value.__record__.target
        elif issubclass(cls, (Scripted, ContainerView)):
            return value.original
        elif issubclass(cls, MarkedArray):
            return unmark(value)
        else:
            value = self._inward(value)
        if type(value) not in PLAIN:
            self._session.executor.program.see(value)
        return value

    def leaves_alone(self, cls: type) -> bool:
        """Whether `argument` has nothing to do for any instance, once it has seen one."""
        return cls is not tuple and not issubclass(cls, (*PROXIES, MarkedArray, type))

    def returns_as_it_is(self, cls: type) -> bool:
        """Whether `result` has nothing to do for any instance of a class that is not plain.

        The trampoline then also lets those in as items of a tuple, or as surplus arguments.
        """
        return issubclass(cls, np.ndarray) and not issubclass(cls, MarkedArray)

    def _inward(self, value: Any, owner: ModuleRecord[Session] | None = None) -> Any:
        marshaller = (owner or self._session).marshaller
        return marshaller.inward(value) if marshaller else value

    def _outward(
        self, value: Any, owner: ModuleRecord[Session] | None = None, is_state: bool = True
    ) -> Any:
        marshaller = (owner or self._session).marshaller
        return marshaller.outward(value, is_state) if marshaller else value

    def result(self, value: Any, depth: int = TUPLE_DEPTH) -> Any:
        """Only converted objects become handles: one that a method has made is just a value."""
        cls, session = type(value), self._session
        if cls is tuple:
            return _map_tuple(self.result, value, depth)
        if cls in PLAIN:
            return value
        if record := session.records.get(id(value)):
            return session.handle(record)
        if session.marshaller and is_module_class(cls) and session.owns(value):
            return session.handle_on(value)  # Python holds that already, so it needs no copy
        if cls in VIEW_CLASSES:
            if not session.records.keys().isdisjoint(map(id, items_in(value))):
                return self.attribute(value, None, "")
        elif issubclass(cls, ModuleList) and any(map(session.owns, value._items)):  # a slice
            return session.handle_on(value)
        return value

    def iterated(self, value: Any) -> Any:
        """The result of a method that lists what a container holds."""
        if id(value) in self._session.records or not isinstance(value, abc.Iterable):
            return self.result(value)
        items = map(partial(self._outward, is_state=False), map(self.result, value))
        return items if isinstance(value, abc.Iterator) else list(items)

    def attribute(self, value: Any, record: ModuleRecord[Session] | None, name: str) -> Any:
        """What Python sees of a value that was read from the slot `name`."""
        return self._expose(record, name, set(), VIEW_DEPTH, value)

    def _expose(
        self,
        record: ModuleRecord[Session] | None,
        name: str,
        open_views: set[int],
        depth: int,
        value: Any,
    ) -> Any:
        cls, session = type(value), self._session
        if cls in PLAIN:
            return self._outward(protected(value))
        if is_module_class(cls) and (session.owns(value) or record):
            # A result gives the caller's copy, and a handle beside that would miss its changes.
            if not session.owns(value) and (copy := self._outward(value, record)) is not value:
                return copy
            return session.handle_on(value, Place(f".{name}", record.place) if record else None)
        if cls is MethodType and (owner := session.records.get(id(value.__self__))):
            return session.methods.bind(value, owner.target)
        is_tuple = issubclass(cls, tuple) and (cls is tuple or hasattr(cls, "_make"))
        if not (is_tuple or cls in VIEW_CLASSES) or not depth:
            return self._bare(value, record)
        if not (_holds_modules(value) or (record and name in record.slots.frozen)):
            return self._bare(value, record)
        expose = partial(self._expose, record, name, open_views, depth - 1)
        if is_tuple:
            return tuple.__new__(cls, map(expose, value))
        if (view := self._views.get(id(value))) is None:
            view = self._views[id(value)] = VIEW_CLASSES[cls]()
            view.original = value
        if record or not hasattr(view, "edit"):
            view.expose, view.edit = expose, partial(self._edit, record, name, value)
        if id(value) not in open_views:
            open_views.add(id(value))
            try:
                view.refill()
            finally:
                open_views.remove(id(value))
        return view

    def _bare(self, value: Any, record: ModuleRecord[Session] | None) -> Any:
        """Python gets the object itself, and so any frozen weight that it leads to."""
        for array in filter(is_sealed, held_by([value]) if self._session.seals else ()):
            give_away(array)
        return self._outward(value, record)

    def assign(self, record: ModuleRecord[Session], name: str, value: Any) -> None:
        """Nothing changes until every check has passed."""
        check_rebindable(record, name)
        value = self._inward(value, record)
        conversion, slots = Conversion(self._session, Share.ALL), record.slots.copy()
        note_markers(slots, record.target, name, value)
        converted = conversion.of_assigned(value, Place(f".{name}", record.place))
        check_assignment(record, slots, name, converted)
        conversion.commit()
        replaces_modules = _holds_modules([attributes(record.target).get(name)])
        self._session.executor.program.set_attribute(record.target, name, converted)
        record.slots.kinds.update(slots.kinds)  # in place, since shortcuts watch these
        record.slots.declared.update(slots.declared)
        record.slots.transient = slots.transient
        if replaces_modules:
            self._session.release()

    def stored(self, values: tuple[Any, ...], place: Place) -> tuple[Any, ...]:
        """Convert arguments that a container is about to keep."""
        values = tuple(map(self._inward, values))
        conversions = [Conversion(self._session, Share.ALL) for _ in values]
        converted = tuple(c.of_assigned(v, place) for c, v in zip(conversions, values, strict=True))
        for conversion in conversions:
            conversion.commit()
        return converted

    def _edit(
        self,
        record: ModuleRecord[Session] | None,
        name: str,
        container: Any,
        method: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        place = Place(f".{name}[...]", record.place) if record else Place("result[...]")
        if record:
            check_changeable(record, name)
        args = self.stored(args, place)
        kwargs = dict(zip(kwargs, self.stored(tuple(kwargs.values()), place), strict=True))
        before = container.copy()
        try:
            result = getattr(container, method)(*args, **kwargs)
            if record and name in (held := attributes(record.target)):
                check_assignment(record, record.slots, name, held[name])
        except Exception:
            replace_contents(container, before)
            raise
        if not set(map(id, items_in(container))).issuperset(map(id, items_in(before))):
            self._session.release()
        return result


def _holds_modules(container: Any) -> bool:
    return any(is_module_class(type(item)) for item in nested_items(container))


def _map_tuple(
    change: abc.Callable[[Any, int], Any],
    items: tuple[Any, ...],
    depth: int,
) -> Any:
    """The very same tuple, unless an item changes."""
    changed = None
    for index, item in enumerate(items):
        if type(item) not in PLAIN and depth and (new := change(item, depth - 1)) is not item:
            changed = changed or list(items)
            changed[index] = new
    return items if changed is None else tuple(changed)
