"""Intercept traced code's reads of its globals, closures, defaults and classes.

NumPy does not dispatch `np.asarray`, `np.zeros`, a random draw or most of SciPy. So as each of the
user's functions starts, the variables that it names are given proxies, until the run ends. To any
other thread a proxy acts as what it stands for.
"""

from __future__ import annotations

import argparse
import builtins
import contextlib
import contextvars
import enum
import functools
import gc
import importlib.util
import io
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence
from types import CodeType, FrameType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.base.preconditions import are_alike
from recursive.core.ir import Span
from recursive.core.objects.instances import SCALARS, has_only_attributes
from recursive.core.objects.introspection import cells_of, is_dunder
from recursive.core.objects.libraries import (
    CACHE_WRAPPER,
    is_library,
    is_library_namespace,
    user_bases,
)
from recursive.core.objects.mro import ABSENT
from recursive.markers import unmark
from recursive.tracing import contents
from recursive.tracing.bytecode import summary_of
from recursive.tracing.effects import is_driven, is_intercepted
from recursive.tracing.identity import look_up, proxy_for_type
from recursive.tracing.locations import is_ours
from recursive.tracing.output import QUEUE_METHODS, Output
from recursive.tracing.preconditions import TracePreconditions, functions_behind
from recursive.tracing.recording import Recording
from recursive.tracing.snapshot import NamedSlot, is_holder
from recursive.tracing.tracers import (
    ClassData,
    Intercepted,
    LibraryProxy,
    Operands,
    TraceProxy,
    Tracer,
    plain,
)

if TYPE_CHECKING:
    from recursive.tracing.state import TracedState

_READING_ENVIRONMENT = type(os.environ).__getitem__.__code__
_REFLECTION = frozenset(("__dict__", "attrgetter", "import_module", "modules", "vars"))
_DISPATCHER = "<call from Python>"


class Interceptor:
    def __init__(self, recording: Recording, state: TracedState) -> None:
        self._recording, self._state = recording, state
        self.preconditions = TracePreconditions(recording)
        self.output = Output(recording, self.preconditions)
        handlers: dict[Any, Callable[..., Any]] = {
            id: lambda _, it: recording.identities.id_of(plain(it)),
            print: self.output.print,
            getattr: self._reflect,
            hasattr: self._reflect,
            vars: self._vars,
            globals: self._globals,
        }
        self._builtins: dict[int, Any] = {id(type): proxy_for_type(recording.identities)}
        self._builtins.update((id(fn), Intercepted(fn, it)) for fn, it in handlers.items())
        self._proxies: dict[int, tuple[Any, Any]] = {}
        self._patches: dict[NamedSlot, tuple[Any, Any]] = {}
        """The real value of each variable that the code names, and its proxy."""
        self._cells: dict[CodeType, list[NamedSlot]] = {}
        self._is_users: dict[tuple[CodeType, int], bool] = {}
        self._mentioned: set[str] = set()
        self._strings: set[str] = set()
        """The names that code may look up past any descriptor, as in `vars(cls)["name"]`."""
        self._reads_any_member = False
        """Whether some code looks up a computed name in an object that cannot be told."""
        self._exposed: set[int] = set()
        self._stored: set[str] = set()
        self._namespaces: list[Any] = []
        """Modules, classes and functions, of which any code may use any member that it mentions."""
        self._unimported: list[str] = []
        self._sets: list[tuple[set[Any], str, frozenset[Any]]] = []
        self.kept: dict[int, Any] = {}
        """What the run has left in global variables and containers, which a trace cannot do."""
        self.changes: list[tuple[str, Span]] = []
        """The name and the source location of each change in `kept`."""
        self._places: dict[str, Span] = {}
        """Where each name is assigned, or else where it was first met."""

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        profiler: Any = sys.getprofile()
        sys.setprofile(self._hear)
        try:
            with self.output.hearing_loggers():
                yield
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            if hasattr(profiler, "enable"):  # `cProfile`, whose hook is in C
                profiler.enable()

    def _hear(self, frame: FrameType, event: str, argument: object) -> None:
        if event not in ("call", "c_call") or not self._recording.is_listening:
            return
        code, namespace, recording = frame.f_code, frame.f_globals, self._recording
        is_users = self._is_users.get(key := (code, id(namespace)))
        if event == "c_call":
            if is_users or not is_ours(namespace):
                self.output.hear_builtin(argument, frame, bool(is_users))
            return
        if (
            code in QUEUE_METHODS
            and frame.f_back
            and frame.f_back.f_code in self.preconditions.started
        ):
            recording.refuse_effect(f"`{code.co_qualname}`")
        if code is _READING_ENVIRONMENT and not self.output.is_background(frame):
            self.preconditions.fix_environment(frame.f_locals["key"])
        if is_users is False:
            return
        if code.co_filename == _DISPATCHER:
            hint = "hold it in an attribute, a global or a closure"
            recording.refuse("compiled code is called by a way that tracing cannot see", hint)
        if is_users is None:
            self._is_users[key] = not (
                is_library_namespace(namespace) or _is_named_tuples(namespace)
            )
            if not self._is_users[key]:
                return
            recording.locator.enter(frame, None)  # for what `_meet` may have to say
            self._meet(code, namespace)
        # Only now: Python writes a frame's locals back, which would undo a patch to a cell.
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        recording.locator.enter(frame, self._state.paths.get(id(first)))
        if not is_ours(namespace):
            recording.identities.note_tests(frame)
            for operand in summary_of(code).namespace_reads:
                owner = look_up(operand, frame)
                self._reads_any_member |= owner is ABSENT
                for home in list(self._namespaces) if owner is ABSENT else [owner]:
                    self._expose(home)

    def _meet(self, code: CodeType, namespace: dict[str, Any]) -> None:
        summary, start = summary_of(code), self._recording.locator.innermost()
        is_imported = code.co_name == "<module>" and code.co_filename == namespace.get("__file__")
        is_users = not is_ours(namespace) and not is_imported
        if is_users:
            self.preconditions.started[code] = str(start)
            self._state.has_unheard_assignments |= summary.bypasses_setattr
        for name, line in summary.stores.items():
            self._places[name] = Span(start.source, line, 0, line, 0)
        is_reflective = not _REFLECTION.isdisjoint(code.co_names)
        strings = [it for it in code.co_consts if type(it) is str] if is_reflective else []
        self._strings.update(strings)
        new = [name for name in (*code.co_names, *strings) if name not in self._mentioned]
        self._mentioned.update(new)
        self._stored |= summary.stored_attributes
        for home in list(self._namespaces):
            self._patch_members(home, [*new, *summary.stored_attributes])
        for name, line in summary.globals.items():
            if name in summary.stored_globals or name in namespace or is_users:
                variable = self._patch(namespace, name, is_global=is_users)
                if is_users:
                    self._fix(variable, str(Span(start.source, line, 0, line, 0)))
        for variable in self._cells.get(code, ()) if is_users else ():
            self._fix(variable)
        if is_users and not {"import_module", "modules"}.isdisjoint(code.co_names):
            for name in (*strings, str(namespace.get("__name__"))):
                self._import(name)
        for name in summary.imports if is_users else ():
            with contextlib.suppress(ImportError):
                self._import(importlib.util.resolve_name(name, namespace.get("__package__")))

    def _import(self, name: str) -> None:
        """What a function imports by itself is no proxy, but its members may be."""
        if name not in sys.modules:
            self._unimported.append(name)
        for module in (sys.modules.get(it) for it in (name, name.partition(".")[0])):
            if module and not is_library(module):
                self.proxy_for(module)

    def _fix(self, variable: NamedSlot, where: str | None = None) -> None:
        self.preconditions.fix(variable.home, variable.name, self._patches[variable][0], where)

    def _patch_members(self, home: Any, names: Iterable[str]) -> None:
        is_class, members = issubclass(type(home), type), vars(home)
        is_enum = issubclass(type(home), enum.EnumType)
        is_librarys = type(home) is ModuleType and is_library(home)
        for name in list(names):
            member = members.get(name, ABSENT)
            if name.startswith("__"):  # Python reads these too, so they get no proxies
                if type(member) in (*SCALARS, tuple) and not is_librarys:
                    self.preconditions.fix(home, name, member)
            elif member is ABSENT or (is_class and hasattr(type(member), "__get__")):
                self._open_functions(member)
                if name in self._stored and not is_librarys:
                    self._patch(home, name, is_replaced=False)
            elif is_librarys:
                if callable(member) or type(member) in SCALARS:  # and not `sys.stdout`
                    self.preconditions.fix(home, name, member)
            elif is_class and not is_enum and name not in self._strings:
                self._patch(home, name)
            else:
                self._fix(self._patch(home, name, is_replaced=not is_enum))

    def _patch(
        self, home: Any, name: str, is_replaced: bool = True, is_global: bool = False
    ) -> NamedSlot:
        snapshot = self._recording.snapshot
        if (variable := snapshot.variable(home, name)) in self._patches:
            return variable
        real = proxy = variable.read()
        self._patches[variable] = real, real
        self._places.setdefault(name, self._recording.locator.innermost())
        snapshot.add(variable, name)
        if real is ABSENT:
            builtin = vars(builtins).get(name, ABSENT) if is_global else ABSENT
            proxy = self._builtins.get(id(builtin), ABSENT)
        elif is_replaced and issubclass(type(home), type) and name not in self._strings:
            proxy = ClassData(real, functools.partial(self._read_class_data, variable))
        elif is_replaced:
            proxy = self.proxy_for(real, name)
        self._patches[variable] = real, proxy
        variable.write(proxy)
        return variable

    def _read_class_data(self, variable: NamedSlot, real: Any, *classes: type) -> Any:
        if not self._recording.is_listening:
            return real
        self.preconditions.fix(variable.home, variable.name, real)
        for cls in classes:
            self.preconditions.fix_lookup(cls, variable.name)
        return self.proxy_for(real, variable.name)

    def _reflect(self, fn: Any, owner: Any, name: Any, /, *default: Any) -> Any:
        """`getattr` or `hasattr`, with a name that the code need not mention."""
        if self._recording.is_listening and self._is_namespace(owner) and type(name) is str:
            self.proxy_for(owner)
            for home in getattr(owner, "__mro__", [owner]):
                if type(home) is argparse.Namespace or not is_library(home):
                    self._patch_members(home, [name])
            if issubclass(type(owner), type):
                self.preconditions.fix_lookup(owner, name)
            elif name not in vars(owner):
                self.preconditions.fix(owner, name, ABSENT)
        return fn(owner, name, *default)

    def _vars(self, fn: Any, /, *owners: Any) -> Any:
        if not owners:
            return sys._getframe(2).f_locals
        if self._recording.is_listening:
            self._expose(owners[0])
        return fn(*owners)

    def _is_namespace(self, owner: object) -> bool:
        is_known = any(owner is known for known in self._namespaces)
        return is_known or issubclass(type(owner), (type, ModuleType))

    def _expose(self, home: Any) -> None:
        """The code may go on to look up any name in it, past any descriptor, or to list them."""
        if id(home) in self._exposed or not self._is_namespace(home):
            return
        if is_library(home) and type(home) is not argparse.Namespace:
            return
        self._exposed.add(id(home))
        self.preconditions.fix_names(home)
        names = [name for name in vars(home) if not is_dunder(name)]
        self._strings.update(names)
        for variable, (real, proxy) in list(self._patches.items()):
            if variable.home is home and type(proxy) is ClassData and variable.read() is proxy:
                variable.write(real)
                del self._patches[variable]
        self._patch_members(home, names)

    def _globals(self, fn: Any) -> dict[str, Any]:
        if self._recording.is_listening:
            self._recording.refuse_effect("what is done with `globals()`")
        return sys._getframe(2).f_globals

    def proxy_for(self, value: Any, name: str = "constant") -> Any:
        """What the code gets in place of a value that is the same object on every call."""
        if (
            type(value) in SCALARS
            or value is ABSENT
            or issubclass(type(value), (Tracer, TraceProxy))
        ):
            return value
        if (found := self._state.find(value)) is not None:
            return found
        if id(value) not in self._proxies:
            self._proxies[id(value)] = value, value
            self._proxies[id(value)] = value, self._make(value, name)
        return self._proxies[id(value)][1]

    def member(self, module: ModuleType, name: str) -> Any:
        """`proxy_for` for a member of a library's module."""
        value = getattr(module, name)
        if not self._recording.is_listening:
            return value
        if vars(module).get(name) is value:
            self.preconditions.fix(module, name, value)
        return self.proxy_for(value, name)

    def _make(self, value: Any, name: str) -> Any:
        cls, recording = type(value), self._recording
        if issubclass(cls, ModuleType) and is_intercepted(value):
            return LibraryProxy(value, self.member)
        if issubclass(cls, (ModuleType, type, argparse.Namespace)):
            if not issubclass(cls, type):
                self._add_namespace(value)
            elif not is_library(value):
                self.preconditions.classes[id(value)] = value
                self.proxy_for(cls)
                for home in user_bases(value):
                    self._add_namespace(home)
            return value
        if issubclass(cls, np.ndarray) or is_holder(cls) or is_driven(value):
            recording.snapshot.add(value, name)
            node = recording.speller.named(unmark(value), name)
            if has_only_attributes(cls):
                self.preconditions.fix_class(value, name)
            if is_holder(cls):
                return self._state.open_outside(value, node, name)
            tracer = recording.tracer(value, node, is_data=False)
            return recording.identities.lasting(tracer, node) if cls is np.ndarray else tracer
        if issubclass(cls, tuple):
            return contents.with_items(value, [self.proxy_for(item, name) for item in value])
        if issubclass(cls, (Mapping, MutableSequence, set)):
            return self._container(value, name)
        if issubclass(cls, (threading.local, contextvars.ContextVar)):
            recording.refuse_effect(f"the reading of `{name}`, which differs between threads")
        if issubclass(cls, io.IOBase):
            self.output.lasting_streams.add(id(value))
        if is_intercepted(value):
            return Intercepted(value, recording.call)
        return self._builtins.get(id(value)) or self._callable(value, name)

    def _add_namespace(self, home: Any) -> None:
        if all(home is not known for known in self._namespaces):
            self._namespaces.append(home)
            for name, member in list(vars(home).items()) if issubclass(type(home), type) else ():
                if is_dunder(str(name)):  # which code runs without mentioning it
                    self._open_functions(member)
            self._patch_members(home, list(self._mentioned))
            if self._reads_any_member:
                self._expose(home)

    def _container(self, value: Any, name: str) -> Any:
        """Guard the contents of a container that is no dict, list or deque."""
        cls = type(value)
        if cls is MappingProxyType:
            self.proxy_for(gc.get_referents(value)[0], name)
        elif inner := contents.wrapped_name(cls):
            self.preconditions.fix(vars(value), inner, getattr(value, inner))
            self.proxy_for(getattr(value, inner), name)
        elif issubclass(cls, set):
            self.preconditions.fix_members(value, name)
            self._sets.append((value, name, frozenset(value)))
        elif value is not os.environ:
            self.preconditions.fix_items(value, name)
        return value

    def _callable(self, value: Any, name: str) -> Any:
        cls = type(value)
        if cls is MethodType:
            owner, fn = self.proxy_for(value.__self__, name), self.proxy_for(value.__func__)
            return (
                value if fn is value.__func__ and owner is value.__self__ else MethodType(fn, owner)
            )
        if cls is functools.partial:
            for key, argument in value.keywords.items():
                self.preconditions.fix(value.keywords, key, argument)
            keywords = {key: self.proxy_for(it, key) for key, it in value.keywords.items()}
            return cls(self.proxy_for(value.func), *self.proxy_for(value.args, name), **keywords)
        if cls is CACHE_WRAPPER:
            return functools.wraps(value)(functools.partial(self._call_cached, value))
        self._open_functions(value)
        if cls is FunctionType and not is_library(value):
            self._add_namespace(value)
        return value

    def _open_functions(self, member: object) -> None:
        for fn in set(functions_behind(member)) - self.preconditions.functions:
            self.preconditions.functions.add(fn)
            for name, cell in cells_of(fn).items():
                if name != "__class__":
                    variable = self._patch(cell, name)
                    self._cells.setdefault(fn.__code__, []).append(variable)
                    if fn.__code__ in self.preconditions.started:
                        self._fix(variable)
            if not SCALARS.issuperset(map(type, fn.__defaults__ or ())):
                self._patch(fn, "__defaults__")
            if not SCALARS.issuperset(map(type, (fn.__kwdefaults__ or {}).values())):
                self._patch(fn, "__kwdefaults__")

    def _call_cached(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A cache must never come to hold a tracer, so what it gives is a guarded constant."""
        recording, found = self._recording, Operands(self._state.holders)
        args, kwargs = found.unwrap((args, kwargs))
        if not recording.is_listening:
            return fn(*args, **kwargs)
        for tracer in found.tracers:
            recording.force(tracer, "passing it to a cached function")
        with recording.suspend([]), recording.paused():
            result = fn(*args, **kwargs)
        self.preconditions.fix_result(fn, args, kwargs, result)
        return self.proxy_for(result)

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Give every variable its real value, for a callee that is not traced."""
        unwrap = Operands(self._state.holders).unwrap
        held = {variable: variable.read() for variable in self._patches}
        for variable, (real, proxy) in self._patches.items():
            variable.write(real if held[variable] is proxy else unwrap(held[variable]))
        shown = {variable: variable.read() for variable in self._patches}
        try:
            yield
        finally:
            for variable, value in held.items():
                if variable.read() is shown[variable]:
                    variable.write(value)

    def keep(self, holder: object, name: str, value: Any) -> None:
        found = Operands(self._state.holders)
        self.kept[id(holder)] = found.unwrap(value)
        made = (it._node.node for it in found.tracers if it._is_data)
        place = self._places.get(name, self._recording.locator.start)
        if type(holder) is not NamedSlot:
            place = next((node.span for node in made if node), place)
        self.changes.append((name, place))

    def finish(self) -> None:
        """Find the variables that the run has rebound, and the sets that it has changed."""
        for items, name, before in self._sets:
            if items != before:
                self.keep(items, name, set(items))
        for variable, (real, proxy) in list(self._patches.items()):
            if (now := variable.read()) is proxy:
                continue
            if issubclass(type(now), Tracer) and type(now._value) in SCALARS and not now._is_data:
                now = self._recording.force(now, "assigning it to a global")
            if are_alike(plain(now), real):  # so the assignment matters only if that changes
                self._fix(variable)
            else:
                self.keep(variable, variable.name, now)

    @property
    def has_imported(self) -> bool:
        """Whether the run has loaded a module of the user's, whose members it so read unseen."""
        loaded = (sys.modules.get(name) for name in self._unimported)
        return any(module and not is_library(module) for module in loaded)

    def close(self) -> None:
        self._patches.clear()
        self._proxies.clear()


def _is_named_tuples(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).startswith("namedtuple_")
