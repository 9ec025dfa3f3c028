"""Make `id(self)` in compiled code the `id` that Python has for the module, which is its handle's.

    GAINS[id(fast)] = 2.0           GAINS[id(self)] in a method finds that

A model keeps its objects' own if it also takes them where it is not compiled, since those agree.
A plain callback that comes only at run time, and takes one too, is given the handle.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from recursive.convert.surroundings import Surroundings
from recursive.core.analysis.mentions import mentions_of
from recursive.core.objects.directives import HandleAddresses, is_ignored
from recursive.core.objects.introspection import is_class
from recursive.core.objects.libraries import CACHE_WRAPPER
from recursive.core.objects.mro import class_member
from recursive.core.support.locking import on_demand
from recursive.slots import RECORDS, ModuleRecord, unwrap
from recursive.state.tree import submodules

_CALLED_FROM_C = ("__del__", "__eq__", "__hash__", "__lt__")
_COPYING = ("__deepcopy__", "deepcopy")
"""A memo goes by `id`."""
_takers: WeakKeyDictionary[CodeType, bool] = WeakKeyDictionary()


def _holder_of(value: object) -> object:
    record: Any = RECORDS.get(id(value := unwrap(value)))
    return record.session.addresses.holder_of(record) if record else value


def _for_callback(value: object) -> object:
    record: Any = RECORDS.get(id(value))
    is_taken = record and record.session.addresses.are_taken
    return record.session.addresses.holder_of(record) if is_taken else value


def _are_taken_by(fn: FunctionType) -> bool:
    """A library's helpers are not searched. The closures of one `def` share an answer."""
    if fn.__code__ not in _takers:
        helpers = Surroundings((), [fn], None).functions if is_ignored(fn) else ()
        _takers[fn.__code__] = any(map(_calls_id, [fn, *helpers]))
    return _takers[fn.__code__]


HandleAddresses.holder_of, HandleAddresses.for_callback = _holder_of, _for_callback
HandleAddresses.are_taken_by = _are_taken_by


class Addresses:
    def __init__(self, records: Mapping[int, ModuleRecord[Any]], code: Iterable[Any]) -> None:
        """Both are the session's own."""
        self._records, self._code = records, code
        self._handles: dict[int, Any] = {}
        """Those whose `id` has been taken, which must last as long as their modules are in use."""

    def holder_of(self, record: ModuleRecord[Any]) -> object:
        if self._are_own:
            return record.target
        return self._handles.setdefault(id(record.target), record.session.handle(record))

    def release(self) -> None:
        """Let go of the modules that have left the state."""
        records = list(self._records.values()) if self._handles else []
        held = {id(leaf.value) for record in records for leaf in submodules(record.target)}
        held.update(id(record.target) for record in records if not record.place.parent)
        self._handles = {key: it for key, it in self._handles.items() if key in held}

    @on_demand
    def are_taken(self) -> bool:
        return any(map(_calls_id, Surroundings(list(self._code), (), None).functions))

    @on_demand
    def _are_own(self) -> bool:
        code = list(self._code)
        reached = Surroundings(code, (), None).objects.values()
        functions = [it for it in reached if type(it) is FunctionType]
        plain = [
            *(fn for fn in functions if is_ignored(fn) or _copies(fn)),
            *(it.__wrapped__ for it in reached if type(it) is CACHE_WRAPPER),
            *(class_member(cls, name) for cls in filter(is_class, code) for name in _CALLED_FROM_C),
        ]
        return any(map(_calls_id, plain))


def _calls_id(fn: object) -> bool:
    return type(fn) is FunctionType and "id" in mentions_of(fn.__code__).globals


def _copies(fn: FunctionType) -> bool:
    return not {fn.__name__, *mentions_of(fn.__code__).names}.isdisjoint(_COPYING)
