"""`@script` on a class: members that run compiled code on the user's own instances.

Each method is replaced by one that compiles at its first call, and is then the function's
trampoline. Nothing is kept in an instance. The compiler's look-ups see the members as they were
written (`core/objects/mro.py`), so compiled code inlines them as it does any others.
"""

from __future__ import annotations

import dis
import functools
import inspect
import operator
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from recursive.binding.callables import ScriptFunction, ScriptMethod
from recursive.binding.crossing import Crossing
from recursive.binding.disabling import is_disabled
from recursive.binding.dispatchers import Dispatcher, OverloadedDispatcher
from recursive.binding.session import Options, Session
from recursive.core.backends.cpython.entry_points import ClassGuard
from recursive.core.backends.llvm.abi import (
    bind_as_function,
    call_without_binding,
    inherit_vectorcall,
)
from recursive.core.base.tracebacks import tidy
from recursive.core.declarations import declared_overloads, overloaded_names
from recursive.core.objects.directives import export, is_exported, is_unused
from recursive.core.objects.instances import has_only_attributes, is_housekeeping
from recursive.core.objects.introspection import functions_in, is_dunder
from recursive.core.objects.libraries import is_library, user_functions_in
from recursive.core.objects.mro import (
    ABSENT,
    InPlace,
    InPlaceFunction,
    class_member,
    class_members,
    definers,
    own_members,
    super_member,
    written_form,
)
from recursive.core.support.errors import ArgumentError, CompileError, CompilerWarning
from recursive.core.support.locking import COMPILER, compiler_at_work

if TYPE_CHECKING:
    from recursive.binding.sending import Origins

_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_OPERATORS = {
    name for name, it in vars(operator).items() if is_dunder(name) and inspect.isbuiltin(it)
}.difference(_COMPARISONS)
_COMPUTING = {*_OPERATORS, *(f"__r{name[2:]}" for name in _OPERATORS), "__iter__", "__next__"}
"""The special methods that are compiled. The rest make, copy, compare or describe an object."""
_WORK = ("BINARY", "CALL", "FOR_ITER", "JUMP_BACKWARD")
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MEMBER_FIELDS = frozenset(
    ("scripted", "name", "written", "original", "direct", "definition", "is_inherited")
) | {"_receiver", "_bound", "_first_step", "_detour", "_made"}
"""What a `ScriptMember` keeps to itself."""
_fields_of = vars(functools.partial)["__dict__"].__get__
"""The real `__dict__` of a `_FunctionMember`."""

_members: WeakValueDictionary[int, ScriptMember] = WeakValueDictionary()
_uncompiled_threads: list[int] = []


def compile_in_place(cls: type, options: Options, entries: Sequence[str] = ()) -> None:
    """Replace the methods of a class, and those of its later subclasses."""
    scripted = ScriptedClass(cls, options, tuple(entries))
    scripted.replace_members()
    own_hook = own_members(cls).get("__init_subclass__", ABSENT)
    type.__setattr__(cls, "__init_subclass__", _SubclassHook(scripted, own_hook))


def scripted_class(cls: type) -> ScriptedClass | None:
    """That of the nearest base which has a member that is compiled in place."""
    members = (member for base in cls.__mro__ for member in list(vars(base).values()))
    if found := next((it.scripted for it in members if issubclass(type(it), _Member)), None):
        found.find_sources()
    return found


def is_compiled_in_place(cls: type, name: str) -> bool:
    return issubclass(type(inspect.getattr_static(cls, name, None)), _Member)


def method_in_place(target: object) -> ScriptMethod | None:
    """For a bound method that is compiled in place: the same, with all that can be asked of it."""
    if type(target) is MethodType and isinstance(member := target.__func__, ScriptMember):
        return ScriptMethod(member._dispatcher, MethodType(member.original, target.__self__))
    return None


def as_written(target: Any) -> Any:
    """The user's own function or bound method, for one that is compiled in place."""
    if type(target) is MethodType and isinstance(member := target.__func__, ScriptMember):
        if member.is_overloaded:
            raise ArgumentError(
                f"`{member.name}` stands for several methods\n"
                "hint: pass one of those, or the instance"
            )
        member.scripted.find_sources()
        return MethodType(member.written, target.__self__)
    return target.written if isinstance(target, ScriptMember) else target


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


class ScriptedClass:
    """What the members of one class share."""

    def __init__(
        self,
        cls: type,
        options: Options,
        entries: tuple[str, ...] = (),
        origins: Origins | None = None,
    ) -> None:
        """`origins` come with a class that has been pickled by value."""
        self.cls, self.options, self.entries, self._origins = cls, options, entries, origins
        self.sessions: dict[Options, Session] = {}

    def replace_members(self) -> None:
        cls, own = self.cls, own_members(self.cls)
        for name, written in class_members(cls).items():
            if not self._is_worth_compiling(name, written):
                continue
            if type(vars(cls).get(name)) is _DecoratedMethod:  # which has options of its own
                continue
            if name in own:
                type.__setattr__(cls, name, _replacement(self, name, written))
            elif type(written) is FunctionType and vars(next(definers(cls, name)))[name] is written:
                type.__setattr__(cls, name, _InheritedMethod(self, name, written))
        for name, methods in overloaded_names(cls).items():
            written = own.get(name, class_member(cls, min(methods, default=name)))
            if type(written) is FunctionType:
                type.__setattr__(cls, name, _OverloadedMethod(self, name, written, name in own))

    def _is_worth_compiling(self, name: object, member: object) -> bool:
        if type(name) is not str or type(member) not in (FunctionType, *_HOLDERS):
            return False
        # The compiler itself iterates over a container, and so must not be called back by one.
        special = _COMPUTING if has_only_attributes(self.cls) else ()
        if is_dunder(name) and name != "__call__" and name not in special:
            return False
        functions = functions_in(member)
        if isinstance(member, property | functools.cached_property):
            return any(_is_compilable(fn) and _does_work(fn) for fn in functions)
        return _is_compilable(functions[0])

    def find_sources(self) -> None:
        if origins := self._origins:
            from recursive.binding import sending

            self._origins = None
            sending.restore(self.cls, origins)

    def session_for(self, name: str) -> Session:
        """An operator may be given anything, whatever its annotation says, and then declines."""
        is_checked = self.options.check_types and (name == "__call__" or name not in _COMPUTING)
        options = Options(**{**vars(self.options), "check_types": is_checked})
        if options not in self.sessions:
            self.sessions[options] = session = Session(options)
            session.crossing = _AsTheyAre(session)
            session.executor.program.falls_back = not options.require_native
        return self.sessions[options]

    def __reduce__(self) -> tuple[Any, ...]:
        from recursive.binding import sending  # late: few classes are ever sent

        origins = self._origins or sending.origins_of(self.cls)
        return ScriptedClass, (self.cls, self.options, self.entries, origins)


def _is_compilable(fn: object) -> bool:
    if type(fn) is not FunctionType or is_housekeeping(fn) or is_unused(fn):
        return False
    found = user_functions_in(fn)
    is_async = any(it.__code__.co_flags & _ASYNC for it in (fn, *found))
    return bool(found) and not (is_async or getattr(fn, "__isabstractmethod__", False))


def _does_work(accessor: FunctionType) -> bool:
    """One that only reads or assigns attributes is quickest as it is."""
    return any(step.opname.startswith(_WORK) for step in dis.get_instructions(accessor))


class _AsTheyAre(Crossing):
    """An ordinary object keeps what it is given: a `Parameter` or a `ScriptModule` stays one."""

    def argument(self, value: Any, depth: int = 0) -> Any:
        for item in value if type(value) is tuple else (value,):
            self._session.executor.program.see(item)
        return value

    def leaves_alone(self, cls: type) -> bool:
        return cls is not tuple and not issubclass(cls, type)

    def returns_as_it_is(self, cls: type) -> bool:
        return cls is not tuple

    def iterated(self, value: Any) -> Any:
        return self.result(value)


class _Member(InPlace):
    __slots__ = ()
    scripted: ScriptedClass
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_member, (self.scripted, self.name, self.written)


def _unpickle_member(scripted: ScriptedClass, name: str, written: object) -> object:
    """The class may have come by name, and then has the member already."""
    held = vars(scripted.cls).get(name)
    if isinstance(held, _Member) and held.written is written and not held.is_inherited:
        return held
    return written if is_disabled() else _replacement(scripted, name, written)


def _replacement(scripted: ScriptedClass, name: str, written: Any) -> object:
    if type(written) is FunctionType:
        return _Method(scripted, name, written)
    return _HOLDERS[type(written)](scripted, name, written)


class _FunctionMember(_Member, InPlaceFunction):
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


class ScriptMember(_FunctionMember, ScriptFunction):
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
        """A refusal may be due to this one receiver, so it stands only if Python does better."""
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
        """That of a static or class method, whose name no longer leads to the function."""
        return _function_of, (self.scripted.cls, self.name)

    def __repr__(self) -> str:
        return f"<ScriptFunction {self.written.__qualname__}>"


def _function_of(cls: type, name: str) -> object:
    return vars(cls)[name].__func__


class _Method(ScriptMember):
    """The class gives the function as written, which libraries inspect and `pickle` can name."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.written if instance is None else MethodType(self, instance)

    __reduce__ = _Member.__reduce__


class _DecoratedMethod(_Method):
    """The class gives what `@script` made of the function."""

    definition: MethodDefinition

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.definition if instance is None else MethodType(self, instance)


class MethodDefinition(ScriptFunction):
    """What `@script` gives in the body of a class. It has that one method compiled in place."""

    def __set_name__(self, owner: type, name: str) -> None:
        if is_exported(self):  # by a decorator above ours
            export(self.original)
        is_own = self.original.__qualname__.rpartition(".")[0] == owner.__qualname__
        if is_own and not getattr(self, "__isabstractmethod__", False):
            scripted = ScriptedClass(owner, self.session.options)
            scripted.sessions[scripted.options] = self.session
            member = _DecoratedMethod(scripted, name, self.original)
            member.definition = self
            type.__setattr__(owner, name, member)


class _OverloadedMethod(ScriptMember):
    """A name in `__overloads__`. Its `def`, if it has one, is not what compiled code would run."""

    is_overloaded = True

    def __new__(cls, scripted: ScriptedClass, name: str, written: Any, has_def: bool) -> Self:
        self = super().__new__(cls, scripted, name, written)
        self.is_inherited, self.original = not has_def, self._choose_and_call
        return self

    def _new_dispatcher(self) -> Dispatcher | OverloadedDispatcher:
        session, cls = self.scripted.session_for(self.name), self.scripted.cls
        return OverloadedDispatcher(session, declared_overloads(cls)[self.name], cls, bound=True)

    def _choose_and_call(self, /, *args: Any, **kwargs: Any) -> Any:
        overloads = declared_overloads(self.scripted.cls)[self.name]
        return overloads.select(args, kwargs, self.scripted.options.check_types)(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _OverloadedMethod, (self.scripted, self.name, self.written, not self.is_inherited)


class _InheritedMethod(_FunctionMember):
    """Compiles the method of a plain base, for as long as that is what Python would find."""

    is_inherited = True
    _method: _Method
    _first_step: Callable[..., Any]
    _guard: ClassGuard | None

    def __new__(cls, scripted: ScriptedClass, name: str, fn: FunctionType) -> Self:
        self = super().__new__(cls, fn)
        self.scripted, self.name, self.written = scripted, name, fn
        functools.update_wrapper(self, fn, updated=())
        self._method, self._guard = _Method(scripted, name, fn), None
        # A call in progress only borrows what the `partial` holds.
        self._first_step = self._look_up_and_call
        self._call_with(self._first_step)
        return self

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return getattr(super(self.scripted.cls, owner), self.name)
        found = getattr(super(self.scripted.cls, instance), self.name)
        is_ours = type(found) is MethodType and found.__func__ is self.written
        return MethodType(self._method, instance) if is_ours else found

    def _look_up_and_call(self, instance: object, /, *args: Any, **kwargs: Any) -> Any:
        """Later calls skip this, until the class of the receiver or one of its bases changes."""
        if not self._guard and self.scripted.options.optimize:
            with COMPILER:
                self._guard = self._guard or ClassGuard(self.name, self._method, self._first_step)
                self._call_with(self._guard.builtin)
                self._guard.serve(self)
        version = ClassGuard.version_of(cls := type(instance))
        if super_member(cls, self.name, self.scripted.cls) is not self.written:
            return self.__get__(instance)(*args, **kwargs)
        if self._guard:
            self._guard.let_pass(version)
        return self._method(instance, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _InheritedMethod, (self.scripted, self.name, self.written)


for _class in (_Method, _DecoratedMethod, _OverloadedMethod, _InheritedMethod):
    call_without_binding(_class)
inherit_vectorcall(_InheritedMethod)
bind_as_function(ScriptMember)  # a class method binds it at each call


class _StaticMethod(_Member, staticmethod):  # type: ignore[type-arg]
    def __init__(self, scripted: ScriptedClass, name: str, written: Any) -> None:
        super().__init__(ScriptMember(scripted, name, written.__func__, bound=False))
        self.scripted, self.name, self.written = scripted, name, written


class _ClassMethod(_Member, classmethod):  # type: ignore[type-arg]
    def __init__(self, scripted: ScriptedClass, name: str, written: Any) -> None:
        super().__init__(ScriptMember(scripted, name, written.__func__))
        self.scripted, self.name, self.written = scripted, name, written


class _Property(_Member, property):
    def __init__(self, scripted: ScriptedClass, name: str, written: property) -> None:
        def compiled(fn: Any) -> Any:
            return ScriptMember(scripted, name, fn) if _is_compilable(fn) and _does_work(fn) else fn

        super().__init__(compiled(written.fget), compiled(written.fset), written.fdel)
        self.scripted, self.name, self.written = scripted, name, written
        self.__doc__ = written.__doc__
        self.__set_name__(scripted.cls, name)  # type: ignore[attr-defined]
        vars(self).update(getter=written.getter, setter=written.setter, deleter=written.deleter)


class _CachedProperty(_Member, functools.cached_property[Any]):
    def __init__(self, scripted: ScriptedClass, name: str, written: Any) -> None:
        super().__init__(ScriptMember(scripted, name, written.func))
        self.scripted, self.name, self.written = scripted, name, written
        self.attrname = written.attrname


_HOLDERS: dict[type, Callable[[ScriptedClass, str, Any], object]] = {
    staticmethod: _StaticMethod,
    classmethod: _ClassMethod,
    property: _Property,
    functools.cached_property: _CachedProperty,
}


class _SubclassHook(_Member):
    """`__init_subclass__`. It runs the one that the class has or inherits, if any, first."""

    def __init__(self, scripted: ScriptedClass, written: Any = ABSENT) -> None:
        self.scripted, self.written, self.is_inherited = scripted, written, written is ABSENT

    def __get__(self, instance: object, owner: type) -> Callable[..., None]:
        return MethodType(self._run, owner)

    def _run(self, cls: type, /, **options: Any) -> None:
        if self.is_inherited:
            super(self.scripted.cls, cls).__init_subclass__(**options)  # type: ignore[arg-type]
        else:
            self.written.__get__(None, cls)(**options)
        if not (is_library(cls) or is_disabled()):
            ScriptedClass(cls, self.scripted.options, self.scripted.entries).replace_members()

    def __set_name__(self, owner: type, name: str) -> None:
        """The class has been made anew from its members, as by `dataclass(slots=True)`."""
        compile_in_place(owner, self.scripted.options, self.scripted.entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return _SubclassHook, (self.scripted, *([] if self.is_inherited else [self.written]))
