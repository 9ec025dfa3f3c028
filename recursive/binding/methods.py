"""Find what a name means on a converted object, and bind it to a dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from recursive.binding.callables import ScriptFunction, ScriptMethod
from recursive.binding.dispatchers import Dispatcher, OverloadedDispatcher
from recursive.containers import ModuleDict, ModuleList
from recursive.core.declarations import declared_overloads, overloads_of
from recursive.core.objects.directives import unscripted
from recursive.core.objects.instances import instance_dict, is_housekeeping, is_module_class
from recursive.core.objects.libraries import holds_user_code, is_library
from recursive.core.objects.mro import class_member
from recursive.module import Module
from recursive.slots import ModuleRecord, Place

if TYPE_CHECKING:
    from recursive.binding.session import Session

_LISTINGS = (ModuleList.__iter__, ModuleList.__reversed__, ModuleDict.values, ModuleDict.items)
_REMOVALS = ("__delitem__", "__setitem__", "add_module", "pop", "update")
_REGISTRATIONS = (Module.add_module, Module.register_buffer, Module.register_parameter)


def is_scriptable_function(fn: object) -> bool:
    """The user's function, perhaps behind a library's decorator such as `np.errstate`."""
    return isinstance(fn, FunctionType) and (not is_library(fn) or holds_user_code(fn))


class Methods:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._dispatchers: dict[tuple[FunctionType, bool], Dispatcher] = {}

    def find(self, record: ModuleRecord[Session], name: str) -> Any:
        """The method that the object's class gives to `name`, unless an attribute hides it."""
        target, cls = record.target, type(record.target)
        if name in instance_dict(target):
            return None
        if overloads := declared_overloads(cls).get(name):
            dispatcher = OverloadedDispatcher(self._session, overloads, cls, bound=True)
            method = ScriptMethod(dispatcher, MethodType(overloads.functions[0], target))
            method.original = MethodType(dispatcher.call, target)
            return method
        member = class_member(cls, name)
        if is_housekeeping(member):
            return self._housekeeping(member, record)
        member = unscripted(member)
        if isinstance(member, (FunctionType, staticmethod, classmethod)):
            return self.bind(member.__get__(target, cls), target)
        return None

    def entry(self, record: ModuleRecord[Session], name: str) -> Any:
        """The method `name`, or else the function that an attribute of that name holds."""
        if method := self.find(record, name):
            return method
        held = self._session.executor.program.get_attribute(record.target, name)
        if callable(held) and not is_module_class(type(held)):
            return self.bind(held, record.target)
        return self._session.crossing.attribute(held, record, name)

    def getter(self, record: ModuleRecord[Session], name: str) -> Any:
        """The scripted getter of the property `name`, if there is one."""
        member = class_member(type(record.target), name)
        if type(member) is not property or member.fget is None:
            return None
        return self.method(member.fget, record.target)

    def bind(self, callee: Any, target: object) -> Any:
        """The scripted form of a function or bound method that was found on `target`."""
        bound = isinstance(callee, MethodType)
        fn = callee.__func__ if bound else callee
        if not is_scriptable_function(fn):
            return self._session.executor.program.entry(callee)
        return ScriptMethod(self.selector(fn, type(target), bound), callee)

    def method(self, fn: Any, target: object) -> Any:
        return self.bind(MethodType(fn, target), target)

    def function(self, fn: FunctionType) -> ScriptFunction:
        return ScriptFunction(self.selector(fn, None, bound=False), fn)

    def dispatcher(self, fn: FunctionType, owner: type | None, bound: bool) -> Dispatcher:
        if (fn, bound) not in self._dispatchers:
            self._dispatchers.setdefault((fn, bound), Dispatcher(self._session, fn, owner, bound))
        return self._dispatchers[fn, bound]

    def relink(self) -> None:
        """Link the dispatchers anew, after the executor has changed to another program."""
        for dispatcher in self._dispatchers.values():
            if dispatcher.entry:
                dispatcher.link(self._session.executor.entry(dispatcher.fn))

    def selector(
        self, fn: FunctionType, owner: type | None, bound: bool
    ) -> Dispatcher | OverloadedDispatcher:
        """Its dispatcher or, if it has overloads, what chooses among theirs."""
        if overloads := overloads_of(fn):
            return OverloadedDispatcher(self._session, overloads, owner, bound)
        return self.dispatcher(fn, owner, bound)

    def _housekeeping(self, fn: Any, record: ModuleRecord[Session]) -> Callable[..., Any]:
        """These only rearrange submodules, so there is nothing to gain from compiling them."""
        if fn in _REGISTRATIONS:  # they assign, and it is the handle that converts
            return MethodType(fn, self._session.handle(record))
        crossing, target = self._session.crossing, record.target
        finish = crossing.iterated if fn in _LISTINGS else crossing.result
        takes_iterable = fn.__name__ in ("extend", "__iadd__", "update")

        def method(*args: Any, **kwargs: Any) -> Any:
            values = (*args, *kwargs.values())
            if takes_iterable:
                values = tuple(dict(it) if hasattr(it, "keys") else list(it) for it in values)
            values = crossing.stored(values, Place("[...]", record.place))
            named = dict(zip(kwargs, values[len(args) :], strict=True))
            result = fn(target, *values[: len(args)], **named)
            if fn.__name__ in _REMOVALS:
                self._session.release()
            return finish(result)

        return method
