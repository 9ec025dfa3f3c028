"""What traced code finds in its globals, closures, defaults and classes.

NumPy does not dispatch `np.asarray`, `np.zeros`, a random draw or most of SciPy. So as each of the
user's functions starts, the variables that it names are given stand-ins, until the run ends. To any
other thread a stand-in acts as what it stands for.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from collections.abc import Iterator, Mapping, MutableSequence
from types import BuiltinMethodType, CodeType, FrameType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.callables import ScriptCallable
from recursive.core.base.boundary import (
    CACHE_WRAPPER,
    is_library,
    is_library_namespace,
    user_functions_in,
)
from recursive.core.directives import Scripted
from recursive.core.introspection import cells_of
from recursive.markers import unmark
from recursive.objects import ABSENT, SCALARS
from recursive.slots import Handle
from recursive.streams import global_generators
from recursive.tracing import contents
from recursive.tracing.effects import GENERATORS
from recursive.tracing.gradients import CompiledGradient
from recursive.tracing.operands import Operands
from recursive.tracing.recording import Recording
from recursive.tracing.snapshot import Variable, is_holder
from recursive.tracing.tracers import Intercepted, Tracer
from recursive.views import View

if TYPE_CHECKING:
    from recursive.tracing.state import State

_INTERCEPTED = ("numpy", "random", "scipy")
_GATEWAY = "<call from Python>"


class Surroundings:
    def __init__(self, recording: Recording, state: State) -> None:
        self._recording, self._state = recording, state
        self._stand_ins: dict[int, tuple[Any, Any]] = {}
        self._patches: dict[Variable, tuple[Any, Any]] = {}
        """The real value of each variable that the code names, and its stand-in."""
        self._is_users: dict[tuple[CodeType, int], bool] = {}
        self._mentioned: set[str] = set()
        self._namespaces: list[Any] = []
        """Modules and classes, of which any code may use any member that it mentions."""
        self.kept: dict[int, Any] = {}
        """What the run has left in global variables and containers. That is done only once."""

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        profiler: Any = sys.getprofile()
        sys.setprofile(self._hear)
        try:
            yield
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            if hasattr(profiler, "enable"):  # `cProfile`, whose hook is in C
                profiler.enable()

    def _hear(self, frame: FrameType, event: str, argument: object) -> None:
        if event != "call":
            return
        code, namespace = frame.f_code, frame.f_globals
        is_users = self._is_users.get(key := (code, id(namespace)))
        if is_users is False or not self._recording.is_listening:
            return
        if code.co_filename == _GATEWAY:
            hint = "hold it in an attribute, a global or a closure"
            self._recording.refuse("compiled code is called by a way that tracing cannot see", hint)
        if is_users is None:
            self._is_users[key] = not (
                is_library_namespace(namespace) or _is_named_tuples(namespace)
            )
            if not self._is_users[key]:
                return
            self._recording.places.enter(frame, None)  # for what `_meet` may have to say
            self._meet(code, namespace)
        # Only now: Python writes a frame's locals back, which would undo a patch to a cell.
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        self._recording.places.enter(frame, self._state.paths.get(id(first)))

    def _meet(self, code: CodeType, namespace: dict[str, Any]) -> None:
        new = [name for name in code.co_names if name not in self._mentioned]
        self._mentioned.update(new)
        for home in list(self._namespaces):
            self._patch_members(home, new)
        for name, is_stored in _globals_used(code).items():
            if is_stored or name in namespace:
                self._patch(namespace, name)

    def _patch_members(self, home: Any, names: Any) -> None:
        for name in [name for name in names if name in vars(home) and not name.startswith("__")]:
            member = vars(home)[name]
            if issubclass(type(home), type) and hasattr(type(member), "__get__"):
                self._open_functions(member)
            else:
                self._patch(home, name)

    def _patch(self, home: Any, name: str) -> None:
        snapshot = self._recording.snapshot
        if (variable := snapshot.variable(home, name)) not in self._patches:
            real = variable.read()
            self._patches[variable] = real, real
            snapshot.add(variable, name)
            self._patches[variable] = real, (stand_in := self.stand_in(real, name))
            variable.write(stand_in)

    def stand_in(self, value: Any, name: str = "constant") -> Any:
        """What the code gets in place of a value that is the same object on every call."""
        if type(value) in SCALARS or value is ABSENT or issubclass(type(value), _OURS):
            return value
        if (found := self._state.find(value)) is not None:
            return found
        if id(value) not in self._stand_ins:
            self._stand_ins[id(value)] = value, value
            self._stand_ins[id(value)] = value, self._make(value, name)
        return self._stand_ins[id(value)][1]

    def member(self, value: Any, name: str) -> Any:
        """The same, for a member of a library."""
        return self.stand_in(value, name) if self._recording.is_listening else value

    def _make(self, value: Any, name: str) -> Any:
        cls, recording = type(value), self._recording
        if issubclass(cls, ModuleType) and _is_intercepted(value):
            return _Library(value, self)
        if issubclass(cls, (ModuleType, type)):
            homes = value.__mro__ if issubclass(cls, type) else [value]
            for home in (it for it in homes if not is_library(it)):
                if all(home is not known for known in self._namespaces):
                    self._namespaces.append(home)
                    self._open_functions(vars(home).get("__call__"))
                    self._patch_members(home, list(self._mentioned))
            return value
        if issubclass(cls, np.ndarray) or is_holder(cls) or is_driven(value):
            recording.snapshot.add(value, name)
            node = recording.speller.named(unmark(value), name)
            if is_holder(cls):
                return self._state.open_outside(value, node, name)
            return recording.tracer(value, node, is_data=False)
        if issubclass(cls, tuple):
            return contents.with_items(value, [self.stand_in(item, name) for item in value])
        if issubclass(cls, (Mapping, MutableSequence)):
            recording.warn(f"the trace takes what a `{cls.__name__}` holds to be constant")
        if _is_intercepted(value):
            return Intercepted(value, recording)
        return self._callable(value, name)

    def _callable(self, value: Any, name: str) -> Any:
        cls = type(value)
        if cls is MethodType:
            owner, fn = self.stand_in(value.__self__, name), self.stand_in(value.__func__)
            return (
                value if fn is value.__func__ and owner is value.__self__ else MethodType(fn, owner)
            )
        if cls is functools.partial:
            keywords = {key: self.stand_in(it, key) for key, it in value.keywords.items()}
            return cls(self.stand_in(value.func), *self.stand_in(value.args, name), **keywords)
        if cls is CACHE_WRAPPER:
            return functools.wraps(value)(functools.partial(self._call_cached, value))
        self._open_functions(value.original if issubclass(cls, Scripted) else value)
        return value

    def _open_functions(self, member: object) -> None:
        for fn in user_functions_in(member):
            for name, cell in cells_of(fn).items():
                if name != "__class__":
                    self._patch(cell, name)
            if not SCALARS.issuperset(map(type, fn.__defaults__ or ())):
                self._patch(fn, "__defaults__")
            if not SCALARS.issuperset(map(type, (fn.__kwdefaults__ or {}).values())):
                self._patch(fn, "__kwdefaults__")

    def _call_cached(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A cache must never come to hold a tracer, so what it gives is a constant."""
        recording, found = self._recording, Operands(self._state.holders)
        args, kwargs = found.unwrap((args, kwargs))
        if not recording.is_listening:
            return fn(*args, **kwargs)
        for tracer in found.tracers:
            recording.force(tracer, "passing it to a cached function")
        with recording.suspend([]), recording.paused():
            result = fn(*args, **kwargs)
        return self.stand_in(result)

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Give every variable its real value, for a callee that is not traced."""
        unwrap = Operands(self._state.holders).unwrap
        held = {variable: variable.read() for variable in self._patches}
        for variable, (real, stand_in) in self._patches.items():
            variable.write(real if held[variable] is stand_in else unwrap(held[variable]))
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
        span = next((node.span for node in made if node), None)
        self._recording.warn(f"`{name}` is changed only now, and not by later calls", span)

    def finish(self) -> list[tuple[Variable, Any]]:
        """The variables that the trace takes to be constant, with their values."""
        constant = []
        for variable, (real, stand_in) in self._patches.items():
            now = variable.read()
            if now is stand_in or Operands(self._state.holders).unwrap(now) is real:
                constant.append((variable, real))
            else:
                self.keep(variable, variable.name, now)
        return constant

    def close(self) -> None:
        self._patches.clear()
        self._stand_ins.clear()


class _Library:
    """A module of NumPy or SciPy, or `random`."""

    def __init__(self, module: ModuleType, surroundings: Surroundings) -> None:
        self.__module, self.__surroundings = module, surroundings

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__module, name)
        return self.__surroundings.member(member, name)


_OURS = (Tracer, Intercepted, _Library)


def is_driven(value: object) -> bool:
    """Whether the trace calls on this object as a whole, and does not look inside it."""
    cls = type(value)
    if issubclass(cls, (Handle, ScriptCallable, CompiledGradient, View, *GENERATORS)):
        return True
    if hasattr(cls, "__get__") or cls in (MethodType, BuiltinMethodType):
        owner = getattr(value, "__self__", None)
        return isinstance(owner, GENERATORS) and not any(owner is it for it in global_generators())
    is_value = issubclass(cls, (np.dtype, np.finfo, np.iinfo, np.generic, np.ufunc, np.errstate))
    is_value |= issubclass(cls, (np.ndarray, type, type(np.s_), ModuleType)) or is_holder(cls)
    return (
        not is_value and is_library(cls) and cls.__module__.partition(".")[0] in ("numpy", "scipy")
    )


def _is_intercepted(value: Any) -> bool:
    """Whether this is such a module or one of its functions. A ufunc always dispatches."""
    if issubclass(type(value), ModuleType):
        return is_library(value) and value.__name__.partition(".")[0] in _INTERCEPTED
    if not callable(value) or issubclass(type(value), (type, np.ufunc, np.errstate)):
        return False
    if isinstance(getattr(value, "__self__", None), GENERATORS):
        return True
    home = str(getattr(value, "__module__", ""))
    return is_library(value) and home.partition(".")[0] in _INTERCEPTED


def _is_named_tuples(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).startswith("namedtuple_")


@functools.lru_cache(maxsize=256)
def _globals_used(code: CodeType) -> dict[str, bool]:
    """Whether it assigns each. `co_names` would add any global that is named as an attribute is."""
    used: dict[str, bool] = {}
    for step in dis.get_instructions(code):
        if "_GLOBAL" in step.opname or step.opname == "LOAD_NAME":
            used[step.argval] = used.get(step.argval, False) or step.opname == "STORE_GLOBAL"
    return used
