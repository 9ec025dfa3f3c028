"""From any callable to what compiled code calls in its place.

`resolve` returns before the call is made, so compiled code recurses as deeply as Python does.
"""

from __future__ import annotations

import functools
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from recursive.core.base import tracebacks
from recursive.core.base.assumptions import definition_parts
from recursive.core.base.trials import NO_TRIAL, Trial
from recursive.core.datamodel import wrappers
from recursive.core.datamodel.hooks import ORDER, delegating, is_mixin
from recursive.core.datamodel.objects import Objects
from recursive.core.datamodel.roles import KEYED, NAMES_WITH_ROLES, Callback, Role, Roles, roles_of
from recursive.core.datamodel.substitutes import key_for, substitute_for
from recursive.core.declarations import Overloads, checked, overloads_of
from recursive.core.ir import Span
from recursive.core.objects import directives
from recursive.core.objects.checkers import behind_checkers, is_checker
from recursive.core.objects.gradients import follow_defaults
from recursive.core.objects.introspection import CONSTRUCTORS
from recursive.core.objects.libraries import (
    CACHE_WRAPPER,
    is_any_library,
    is_generated,
    is_large_library,
    is_library,
)
from recursive.core.objects.mro import InPlace, class_member
from recursive.core.objects.stored import ClassCache, marshaller_of, stored_in
from recursive.core.support.errors import CompileError, CompilerWarning

if TYPE_CHECKING:
    from recursive.core.base.function import Function
    from recursive.core.base.program import Program

_MAX_OVERLOADS = 64
_RESOLVING = 400
"""What a call of a Python function costs the base tier over Python, in nanoseconds, at most."""
_CONSTRUCT = vars(type)["__call__"]


def unused_called(span: Span | None, fn: FunctionType) -> CompileError:
    message = f"`{fn.__qualname__}` is marked @unused, so compiled code cannot call it"
    return CompileError(span, message, "mark it @ignore to call it as plain Python")


def constant_assigned(span: Span | None, cls: type, name: str) -> CompileError:
    message = f"`{name}` is a constant of {cls.__name__}, and cannot be assigned outside __init__"
    return CompileError(span, message, "if it has to change, drop its `Final` or `__constants__`")


def _check_constant_write(target: object, name: str) -> None:
    """Only a constructor of `target` may assign or delete one of its constants."""
    compiled = {frame: function.graph.name for function, frame in tracebacks.compiled_frames()}
    for frame, _ in traceback.walk_stack(sys._getframe()):  # that of a `@script` class is plain
        is_constructor = compiled.get(frame, frame.f_code.co_name) in CONSTRUCTORS
        if is_constructor and any(it is target for it in frame.f_locals.values()):
            return
    tracebacks.refuse(constant_assigned(None, type(target), name))


class Callees:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._functions: dict[int, tuple[Any, ...]] = {}
        """By the identity of a live function: a weak reference, its trial, what to call for each
        choice of that, and its `definition_parts`. None stands for the function itself, which must
        not be kept alive."""
        self._meter = program.meter
        self._trials: dict[Function, Trial] = {}
        self._classes: dict[type, Any] = {}
        self._selectors: dict[Overloads, Callable[..., Any]] = {}
        self.concerned = program.hierarchy.concerned
        self.objects = Objects(
            self.resolve, self.concerned, self.selector, _check_constant_write, program.with_mode
        )

    def resolve(self, callee: Any) -> Any:
        """What to call in place of `callee`, which need not be callable: the call will say so."""
        kind = type(callee)
        if kind is FunctionType:
            try:
                _, trial, choices, code, defaults, by_keyword = self._functions[id(callee)]
            except KeyError:
                pass
            else:
                is_current = callee.__code__ is code and callee.__defaults__ is defaults
                if is_current and callee.__kwdefaults__ is by_keyword:
                    if self._meter.watchers:
                        self._meter.spent += _RESOLVING
                    return choices[trial.choice] or callee
            return self._function(callee)
        if kind is MethodType:
            return MethodType(self.resolve(callee.__func__), callee.__self__)
        if kind is BuiltinFunctionType:
            return self._builtin(callee) if callee.__name__ in NAMES_WITH_ROLES else callee
        # An `lru_cache` cannot be filled from outside, and a second one would drift from it.
        if kind is np.ufunc or kind is CACHE_WRAPPER:
            return callee
        if kind is type or (call := class_member(kind, "__call__")) is _CONSTRUCT:
            return self._classes.get(callee) or self._class(callee)
        if type(call) is FunctionType and kind is not np.vectorize:
            if kind not in self._program.hierarchy.met:
                self._program.see(kind)
            return MethodType(self.resolve(call), callee)
        return self._library_object(callee)

    def adapt(self, role: Role, argument: Any) -> Any:
        """What a library function gets in place of an argument that it calls back into."""
        if role is Callback.IDENTIFIED:
            is_handle = issubclass(type(argument), directives.ScriptedObject)
            return argument.__target__ if is_handle else argument
        if role is Callback.ADDRESSED:
            return directives.HandleAddresses.holder_of(argument)
        if role is Callback.IN_LIST:
            is_list = type(argument) in (list, tuple)
            return (
                [self.adapt(Callback.IF_FUNCTION, one) for one in argument] if is_list else argument
            )
        if isinstance(role, Callback):
            if role is Callback.CALLED and (ours := self._substitute(argument)):
                return ours
            is_function = type(argument) in (FunctionType, MethodType, functools.partial)
            return self.resolve(argument) if is_function or role is Callback.CALLED else argument
        if type(argument) in self.concerned(role):
            return role.proxy(self.objects, argument)
        return argument

    def _substitute(self, callee: Any) -> Callable[..., Any] | None:
        """Our own version of a callback such as `operator.add`, if the program needs one."""
        substitute = substitute_for(callee)
        if not substitute or substitute.hook is ORDER or not self.concerned(substitute.hook):
            return None  # `min` and its like are left to their roles
        fits = functools.cache(substitute.fits)
        ours = functools.partial(substitute.run, self.objects)
        return lambda *args: (ours if fits(len(args), ()) else callee)(*args)

    def selector(self, overloads: Overloads) -> Callable[..., Any]:
        """A function that runs the first of `overloads` to fit its arguments."""
        if overloads not in self._selectors:
            strict = self._program.check_types
            body = functools.lru_cache(_MAX_OVERLOADS)(lambda fn, *_: self._body(fn))

            def select(*args: Any, **kwargs: Any) -> Any:
                fn = overloads.select(args, kwargs, strict)
                return body(fn, *map(id, definition_parts(fn)))(*args, **kwargs)

            self._selectors[overloads] = select
        return self._selectors[overloads]

    def _function(self, fn: Any) -> Any:
        emission = getattr(fn, "__globals__", {}).get(tracebacks.EMISSION)
        if emission and emission.function.program is self._program:
            if fn.__code__ is not emission.code:  # a closure from before the code was remade
                fn.__code__ = emission.code
            return fn
        with self._program.lock:
            if follow_defaults(fn):  # not kept, since they are another function's
                return self._replacement(fn)
            parts, compiled = definition_parts(fn), self._replacement(fn)
            reference = weakref.ref(fn, functools.partial(self._functions.pop, id(fn)))
            trial, choices = self._choices(fn, compiled)
            self._functions[id(fn)] = reference, trial, choices, *parts
            return choices[trial.choice] or fn

    def _choices(self, fn: FunctionType, compiled: Any) -> tuple[Trial, tuple[Any, Any, None]]:
        """A generator has no trial, since its work is done after its call."""
        emission = getattr(compiled, "__globals__", {}).get(tracebacks.EMISSION)
        is_tried = self._program.is_metered and compiled is not fn and not stored_in(fn.__globals__)
        if not (emission and is_tried) or emission.function.graph.is_generator:
            return NO_TRIAL, (None, None if compiled is fn else compiled, None)
        if (function := emission.function) not in self._trials:
            code = behind_checkers(fn).__code__
            may_run_original = functools.partial(self._program.may_run_original, code)
            self._trials[function] = Trial(self._meter, may_run_original)
        trial = self._trials[function]

        @functools.wraps(compiled)
        def watched(*args: Any, **kwargs: Any) -> Any:
            return trial.watch(compiled, *args, **kwargs)

        return trial, (watched, compiled, None)

    def forget_closures(self) -> None:
        """A compiled closure holds the cells, and so perhaps the module that holds the closure."""
        for key, (reference, *_) in self._functions.copy().items():
            if (fn := reference()) and "<locals>" in fn.__code__.co_qualname:
                self._functions.pop(key, None)

    def _replacement(self, fn: Any) -> Any:
        if fn in (directives.is_scripting, checked.is_compiled):
            return lambda: True
        if intrinsic := self._program.intrinsic(fn):
            return intrinsic.call
        if directives.is_ignored(fn):
            return self._with_handles(fn, fn)
        if is_checker(fn):
            return self._body(checked.stand_in_for(fn))
        if fn is checked.check_result:
            return self._check_result
        if is_mixin(fn):
            return delegating(fn, self.objects)
        if is_generated(fn):
            return wrappers.rewrap_dataclass_init(fn, self.resolve)
        if is_library(fn):
            if roles := roles_of(fn):
                return self.adapting(fn, roles)
            return wrappers.rewrap_decorator(fn, self.resolve)
        if is_large_library(fn) and not self._program.is_compiled(fn):
            return self._with_handles(fn, wrappers.rewrap_decorator(fn, self.resolve))
        if overloads := overloads_of(fn):
            return functools.wraps(fn)(self.selector(overloads))
        return self._body(fn)

    def _with_handles(self, fn: FunctionType, plain: Callable[..., Any]) -> Callable[..., Any]:
        """Make a plain function that calls `id` agree with compiled code about a module's."""
        if not directives.HandleAddresses.are_taken_by(fn):
            return plain

        def convert(argument: object) -> object:
            given = directives.HandleAddresses.for_callback(argument)
            self._program.has_floor &= given is argument  # an original would not convert it
            return given

        @functools.wraps(plain)
        def call(*args: Any, **kwargs: Any) -> Any:
            return plain(*map(convert, args), **{name: convert(it) for name, it in kwargs.items()})

        return call

    def _check_result(self, checker: checked.Checker, /, *args: Any, **kwargs: Any) -> None:
        """It goes through the arguments again, which Python would not."""
        if self._meter.watchers:
            self._meter.spent += checker.cost
        checked.check_result(checker, *args, **kwargs)

    def _body(self, fn: FunctionType) -> Any:
        if directives.is_unused(fn):

            def refuse(*args: object, **kwargs: object) -> NoReturn:
                tracebacks.refuse(unused_called(None, fn))

            return refuse
        if not self._program.is_compiled(fn):
            return fn
        try:
            function = self._program.function(fn)
        except CompileError as error:
            if is_large_library(fn):  # as when it has been upgraded since it was imported
                return fn
            if not self._program.falls_back:
                tracebacks.refuse(error, fn.__qualname__)
            warnings.warn(f"`{fn.__qualname__}` runs as plain Python: {error}", CompilerWarning, 1)
            return fn
        compiled, marshaller = function.closure_like(fn), marshaller_of(fn.__globals__)
        if not (marshaller and marshaller.stands_before(self._program)):
            return compiled

        @functools.wraps(compiled)
        def enter(*args: Any, **kwargs: Any) -> Any:
            caller, _ = next(tracebacks.compiled_frames(), (None, None))
            if caller and marshaller_of(caller.namespace) is marshaller:
                return compiled(*args, **kwargs)
            has_receiver = bool(args) and ClassCache.about(type(args[0])) is not None
            return marshaller.call(compiled, has_receiver, *args, **kwargs)

        return enter

    def _class(self, cls: Any) -> Any:
        self._program.see(cls)
        if not is_any_library(cls) and FunctionType in (type(cls.__new__), type(cls.__init__)):
            return self._classes.setdefault(cls, self.objects.constructor(cls))
        return self._classes.setdefault(cls, self._with_roles(cls))

    def _library_object(self, callee: Any) -> Any:
        kind = type(callee)
        if issubclass(kind, InPlace):
            return callee if callee.is_overloaded else self.resolve(callee.written)
        if kind is functools.partial:
            return functools.partial(self.resolve(callee.func), *callee.args, **callee.keywords)
        if issubclass(kind, directives.Scripted) and self._is_entry(callee.original):
            return self.resolve(callee.original)  # a recursion, which needs no frames of ours
        if kind is staticmethod:
            return self.resolve(callee.__func__)
        if kind is np.vectorize and callable(callee.pyfunc):
            return wrappers.rewrap_vectorize(callee, self.resolve)
        return self._with_roles(callee)

    def _is_entry(self, fn: object) -> bool:
        return type(fn) is FunctionType and fn.__code__ in self._program.entries

    def _builtin(self, method: Any) -> Any:
        if method.__name__ == "sort" and (key := key_for(self.objects, method.__self__)):
            return self.adapting(functools.partial(method, key=key), KEYED)
        return self._with_roles(method)

    def _with_roles(self, callee: Any) -> Any:
        return self.adapting(callee, roles) if (roles := roles_of(callee)) else callee

    def adapting(self, callee: Any, roles: Roles) -> Callable[..., Any]:
        def adapted(place: int | str, argument: object, count: int) -> object:
            role = roles.of(place, count)
            return self.adapt(role, argument) if role else argument

        def call(*args: Any, **kwargs: Any) -> Any:
            count = len(args)
            keywords = {name: adapted(name, value, count) for name, value in kwargs.items()}
            return callee(*[adapted(*pair, count) for pair in enumerate(args)], **keywords)

        return call
