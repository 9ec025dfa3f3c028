"""What one call of `script` makes: an executor, the converted objects, and their handles."""

from __future__ import annotations

import sys
from collections.abc import Collection, Container, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, WeakValueDictionary, ref

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.binding import sharing
from recursive.binding.addresses import Addresses
from recursive.binding.callables import ScriptCallable
from recursive.binding.conversion import Conversion
from recursive.binding.crossing import Crossing
from recursive.binding.derivatives import INTRINSICS
from recursive.binding.handles import has_member, make_handle, refit
from recursive.binding.methods import Methods
from recursive.binding.script_module import ScriptModule
from recursive.convert.memory import OwnArrays
from recursive.convert.object_graph import Share
from recursive.convert.originals import Originals
from recursive.core.declarations import declared_overloads
from recursive.core.objects.arrays import Array
from recursive.core.objects.directives import is_exported
from recursive.core.objects.instances import SCALARS, attributes
from recursive.core.objects.mro import class_members
from recursive.core.runtime import Executor
from recursive.core.support.locking import COMPILER
from recursive.core.support.sealed import Seal, seals_of
from recursive.slots import RECORDS, ModuleRecord, Place, path_in_model, slots_of

if TYPE_CHECKING:
    from recursive.core.objects.stored import Marshaller, Policy


@dataclass(frozen=True)
class Options:
    optimize: bool = True
    require_native: bool = False
    check_types: bool = True


class _Cache:
    """Holds handles and views. It refers to itself, so it lasts until the next collection."""

    def __init__(self) -> None:
        self.held: dict[int, object] = {}
        self._cycle = self


class Session:
    """The converted objects of one model, and the executor that runs their code."""

    def __init__(
        self, options: Options, executor: Executor | None = None, sandbox: Policy | None = None
    ) -> None:
        self.options = options
        self.check_types, self.optimize = options.check_types, options.optimize
        self.executor = executor or Executor(
            **vars(options), intrinsics=INTRINSICS, sandbox=sandbox, path_of=path_in_model
        )
        self.crossing, self.methods = Crossing(self), Methods(self)
        self.records: dict[int, ModuleRecord[Session]] = {}
        """The converted objects that are alive, by `id`."""
        self.code: WeakSet[Any] = WeakSet()
        """The classes and the functions in the state."""
        self.addresses = Addresses(self.records, self.code)
        self.originals = Originals(self.records)
        self.seals: WeakSet[Seal] = WeakSet()
        self.handle_classes: dict[type, type] = {}
        """If there are seals, the subclass that stands for each class of handles."""
        self.replicas_made = 0
        self.entry_names: list[str] = []
        self.marshaller: Marshaller | None = None
        """That of the archive which the session was loaded from."""
        self._visitors: WeakValueDictionary[int, ModuleRecord[Session]] = WeakValueDictionary()
        """Objects that compiled code has put in the state, for as long as a handle is on them."""
        self._arrays = OwnArrays(self.records)
        self._classes: set[type] = set()
        self._strong: dict[int, ModuleRecord[Session]] = {}
        """The records that keep their objects alive."""
        self._lasting_cache: _Cache | None = _Cache()
        self._cache = ref(self._lasting_cache)

    def convert(
        self,
        model: object,
        share: Share = Share.ALL,
        sealing: Container[int] = (),
        memo: dict[int, Any] | None = None,
    ) -> Any:
        conversion = Conversion(self, share, sealing)
        clone = conversion.of_model(model, memo)
        conversion.commit()
        return clone

    def deepcopy(self, model: object, memo: dict[int, Any]) -> ScriptModule:
        """A copy in a session of its own, unless this `copy.deepcopy` has made one already."""
        record = RECORDS.get(id(memo[id(model)])) if id(model) in memo else None
        if record and isinstance(record.session, Session):
            return record.session.handle_on(record.target)
        fork = self.fork()
        return fork.handle_on(fork.convert(model, Share.SURROUNDINGS, memo=memo))

    def fork(self, share_code: bool = False) -> Session:
        """An empty session with the same settings."""
        if self.marshaller:
            self.marshaller.flush()
        fork = Session(
            self.options, self.executor if share_code else None, self.executor.program.sandbox
        )
        fork.entry_names, fork.marshaller = self.entry_names, self.marshaller
        if self.marshaller:
            self.marshaller.adopt(fork.executor.program)
        return fork

    def adopt(self, records: list[ModuleRecord[Session]], arrays: list[Array]) -> None:
        """Take in converted objects, and compile the exported methods of classes new to us."""
        for record in records:
            self.meet(record.target)
        self.offer_constants(records)
        for record in records:
            self.records[id(record.target)] = RECORDS[id(record.target)] = record
            if not record.is_weak:
                self._strong[id(record.target)] = record
        self._arrays.add(arrays, records)
        if seals := seals_of(arrays):
            self.seals.update(seals)
            self.executor.program.custody.take(seals)
        for record in records:
            if (cls := type(record.target)) not in self._classes:
                for name in exported_names(cls):
                    self.compile(record, name)
                self._classes.add(cls)

    def enter(self, root: object, names: Iterable[str]) -> ScriptModule:
        """Make these the entries, compile those that the root has, and give the handle on it."""
        module, self.entry_names = self.handle_on(root), list(names)
        for name in self.entry_names:
            if has_member(root, name):
                self.compile(module.__record__, name)
        return module

    def extend(self, record: ModuleRecord[Session], names: Collection[str]) -> None:
        self.executor.program.see(type(record.target))
        for name in names:
            self.compile(record, name)
        self.entry_names = list(dict.fromkeys([*self.entry_names, *names]))
        if (handle := record.handle()) is not None:
            refit(handle, names)

    def share_program(self, function: FunctionType | None = None) -> None:
        """Take over an earlier program that is the same. Call it after compiling, before a run."""
        targets = [it.target for it in list(self.records.values())]
        with COMPILER:
            if sharing.share(self.executor, self.options, targets, function):
                self.executor.program.custody.take(self.seals)
                self.methods.relink()

    def meet(self, module: object) -> None:
        """Note the class of a module in the state, whether that is our copy or is shared."""
        self.code.add(cls := type(module))
        self.executor.program.see(cls)
        if cls.__dictoffset__:
            self.executor.program.with_mode.add(cls)

    def offer_constants(self, records: Collection[ModuleRecord[Session]]) -> None:
        """Let the compiler fold the numbers in the slots that are frozen throughout their class."""
        frozen: dict[tuple[type, str], bool] = {}
        for record in records if any(it.slots.frozen for it in records) else ():
            for name, value in attributes(record.target).items():
                if type(value) in SCALARS:
                    slot = type(record.target), name
                    frozen[slot] = frozen.get(slot, True) and name in record.slots.frozen
        self.executor.program.frozen.update(slot for slot in frozen if frozen[slot])

    def compile(self, record: ModuleRecord[Session], name: str) -> None:
        method = self.methods.getter(record, name) or self.methods.entry(record, name)
        if isinstance(method, ScriptCallable):
            method.compile()

    def owns(self, value: object) -> bool:
        """Whether this is already part of our state, and so needs no converting."""
        key = id(value)
        return key in self.records or key in self._visitors or value in self._arrays

    def handle(self, record: ModuleRecord[Session]) -> ScriptModule:
        handle: ScriptModule | None = record.handle()
        if handle is None:
            record.handle = ref(handle := make_handle(record, ScriptModule))
            if id(record.target) in self.records:
                self.keep(handle)
        return handle

    def keep(self, exposed: object) -> None:
        """Keep a handle or a view, so that the next read gives the same one, and quickly."""
        if (cache := self._cache()) is None:
            self._cache = ref(cache := _Cache())
        cache.held[id(exposed)] = exposed

    def expect_replacements(self) -> None:
        """From now on, let no handle or view keep a submodule past the next collection."""
        self._lasting_cache = None

    def release(self) -> None:
        """Let go of the submodules that Python has just taken out of the state."""
        self.expect_replacements()
        self.addresses.release()
        if cache := self._cache():
            cache.held.clear()
        for key in list(self._strong):
            # Its record has one reference, and the argument here is the other.
            if sys.getrefcount(self._strong[key].target) <= 2:
                self._strong.pop(key).forget(key)

    def handle_on(self, target: object, place: Place | None = None) -> ScriptModule:
        record = self.records.get(id(target)) or self._visitors.get(id(target))
        if record is None:
            place = place or Place(type(target).__name__)
            record = ModuleRecord(target, slots_of(target), place, self)
            self._visitors[id(target)] = record
            self.executor.program.see(target)
        return self.handle(record)

    def path_of(self, receiver: object) -> str:
        if record := self.records.get(id(receiver)):
            return str(record.place)
        if receiver is None:
            return ""
        return receiver.__name__ if isinstance(receiver, type) else type(receiver).__name__


def entries_of(root: object, methods: Iterable[str] = ()) -> list[str]:
    """The main methods, then `methods`, then the exported ones."""
    main = [name for name in ("forward", "__call__") if has_member(root, name)]
    return [*main, *methods, *exported_names(type(root))]


def exported_names(cls: type) -> list[str]:
    declared_overloads(cls)  # a malformed table is reported now
    return [name for name, member in class_members(cls).items() if is_exported(member)]
