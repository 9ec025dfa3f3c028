"""What takes the place of a function in a class. It compiles at its first call."""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from recursive.binding.callables import ScriptFunction
from recursive.binding.dispatchers import Dispatcher, OverloadedDispatcher
from recursive.core.base.tracebacks import tidy
from recursive.core.objects.mro import (
    InPlace,
    InPlaceFunction,
    written_form,
)
from recursive.core.support.errors import CompileError, CompilerWarning
from recursive.core.support.locking import COMPILER, compiler_at_work

if TYPE_CHECKING:
    from recursive.binding.in_place.classes import ScriptedClass


_MEMBER_FIELDS = frozenset(
    ("scripted", "name", "written", "original", "direct", "definition", "is_inherited")
) | {"_receiver", "_bound", "_first_step", "_detour", "_made"}
"""What a `ScriptMember` keeps to itself."""
_fields_of = vars(functools.partial)["__dict__"].__get__
"""The real `__dict__` of a `FunctionMember`."""

_members: WeakValueDictionary[int, ScriptMember] = WeakValueDictionary()
_uncompiled_threads: list[int] = []


@contextmanager
def uncompiled() -> Iterator[None]:
    """Have this thread run the methods as they were written."""
    with COMPILER:
        _uncompiled_threads.append(threading.get_ident())
        for member in list(_members.values()):
            member.aim()
    try:
        yield
    finally:
        with COMPILER:
            _uncompiled_threads.remove(threading.get_ident())
            for member in list(_members.values()):
                member.aim()


class Member(InPlace):
    __slots__ = ()
    scripted: ScriptedClass
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.scripted).restore_member, (self.scripted, self.name, self.written)


class FunctionMember(Member, InPlaceFunction):
    """Passes for its function with decorators, metaclasses and mocks, as a proxy does."""

    __setstate__: Callable[[tuple[Any, ...]], None]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A pickler would send a function's code, and leave the copy of the class uncompiled.

        A plain class has no entry for an inherited method, so decorators are to pass ours over.
        But `mock` takes the first entry along the MRO for the method.
        """
        asker = sys._getframe(1)
        if asker.f_code.co_name == "reducer_override":
            return type(self)
        is_mock = asker.f_globals.get("__name__") in ("unittest.mock", "mock.mock")
        return FunctionType if is_mock or not self.is_inherited else type(self)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """`functools.wraps` copies this to a wrapper."""
        function: FunctionType = self.written
        return vars(function)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "written"), name)

    def _call_with(self, target: Callable[..., Any]) -> None:
        self.__setstate__((target, (), None, _fields_of(self)))


class ScriptMember(FunctionMember, ScriptFunction):
    """A function of a class that is compiled in place."""

    _bound: bool
    _made: Dispatcher | OverloadedDispatcher | None = None
    _first_step: Callable[..., Any]
    _detour: Callable[..., Any]

    def __new__(
        cls, scripted: ScriptedClass, name: str, fn: FunctionType, bound: bool = True
    ) -> Self:
        self = functools.partial.__new__(cls, fn)
        _fields_of(self).update(
            ((it, getattr(fn, it)) for it in functools.WRAPPER_ASSIGNMENTS), __wrapped__=fn
        )
        self.scripted, self.name, self.written, self.original = scripted, name, fn, fn
        self._receiver, self._bound = [], bound
        # A call in progress only borrows what the `partial` holds, so these are kept here too.
        self._first_step, self._detour = self._compile_and_call, self._call_for_this_thread
        self.direct = self._first_step
        with COMPILER:
            _members[id(self)] = self
            self.aim()
        return self

    def __init__(self, *_: object, **__: object) -> None:
        pass

    @property
    def _dispatcher(self) -> Dispatcher | OverloadedDispatcher:  # type: ignore[override]
        with compiler_at_work():
            if not self._made:
                self.scripted.find_sources()
                self._made = self._new_dispatcher()
            return self._made

    def _new_dispatcher(self) -> Dispatcher | OverloadedDispatcher:
        methods = self.scripted.session_for(self.name).methods
        return methods.selector(self.written, self.scripted.cls, self._bound)

    def aim(self) -> None:
        target = self._detour if _uncompiled_threads else self.direct
        self._call_with(target)
        dispatcher = self._made
        if (
            isinstance(dispatcher, Dispatcher)
            and target is dispatcher.call
            and dispatcher.trampoline
        ):
            dispatcher.trampoline.serve(self)

    def _call_for_this_thread(self, /, *args: Any, **kwargs: Any) -> Any:
        is_uncompiled = threading.get_ident() in _uncompiled_threads
        return (self.original if is_uncompiled else self.direct)(*args, **kwargs)

    def _compile_and_call(self, /, *args: Any, **kwargs: Any) -> Any:
        """A refusal may be due to a bad receiver, so it lasts only if the plain call succeeds."""
        try:
            callee = self._compile(args[0] if self._bound and args else None)
            if callee is self.original:
                result = callee(*args, **kwargs)
                self._settle(callee)
                return result
            self._settle(callee)
            return callee(*args, **kwargs)
        except BaseException as error:
            tidy(error)
            raise

    def _compile(self, receiver: object) -> Callable[..., Any]:
        try:
            for choice in self._dispatcher.choices:
                if choice.is_compiled:
                    choice.compile(receiver)
        except CompileError as error:
            if self.scripted.options.require_native:
                raise
            message = f"`{self.written.__qualname__}` runs as plain Python: {error}"
            warnings.warn(message, CompilerWarning, 3)
            return self.original
        return self._dispatcher.call

    def _settle(self, callee: Callable[..., Any]) -> None:
        with COMPILER:
            self.direct = callee
            self.aim()

    @property
    def func(self) -> Callable[..., Any]:
        """`inspect` looks here to tell a generator function."""
        return self.original

    def __eq__(self, other: object) -> bool:
        """Compiled code binds the function itself, and the two bound methods must be equal."""
        return self.written is written_form(other)

    def __hash__(self) -> int:
        return hash(self.written)

    def __setattr__(self, name: str, value: object) -> None:
        """Compiled code sees only the function, so that gets a new `__code__` or attribute."""
        if name not in _MEMBER_FIELDS:
            setattr(self.written, name, value)
        if name in _MEMBER_FIELDS or name in _fields_of(self):
            object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only a static or class method's gets here. Its name leads to the descriptor."""
        return _function_of, (self.scripted.cls, self.name)

    def __repr__(self) -> str:
        return f"<ScriptFunction {self.written.__qualname__}>"


def _function_of(cls: type, name: str) -> object:
    return vars(cls)[name].__func__
