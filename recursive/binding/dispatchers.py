"""The way from Python into one function of a session: check the arguments, call, wrap the result.

A dispatcher serves every receiver of its class, and compiles its function on first use.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from inspect import CO_VARARGS, CO_VARKEYWORDS, Parameter
from types import FunctionType
from typing import TYPE_CHECKING, Any

from recursive.annotations.declared import ANYTHING
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.shapes import NamedSizes
from recursive.annotations.signatures import is_enforced
from recursive.binding.wrappers import CALLEE, Expectation, make_wrapper
from recursive.core.backends.cpython.entry_points.trampolines import VARIADIC, Expected, Trampoline
from recursive.core.base.assumptions import Assumptions
from recursive.core.base.call_slot import CallSlot
from recursive.core.base.tracebacks import tidy
from recursive.core.declarations import Overloads, signature_for_callers
from recursive.core.objects.checkers import is_checker
from recursive.core.objects.directives import is_ignored, is_unused
from recursive.core.objects.gradients import follow_defaults
from recursive.core.objects.instances import PLAIN
from recursive.core.objects.libraries import is_large_library
from recursive.core.objects.mro import ABSENT
from recursive.core.objects.stored import marshaller_of
from recursive.core.support.errors import ArgumentError, CompileError
from recursive.core.support.locking import compiler_at_work
from recursive.slots import Handle
from recursive.state.checks import Violation, refuse

if TYPE_CHECKING:
    from recursive.binding.argument_guards import ArgumentGuards
    from recursive.binding.session import Session
    from recursive.core.runtime import Entry

_MAX_PLAIN = 128


@dataclass(frozen=True)
class Call:
    """A call as compiled code would receive it."""

    dispatcher: Dispatcher
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Dispatcher:
    """Owns the trampoline and the wrapper of one function, and aims both at its plan cache."""

    def __init__(self, session: Session, fn: FunctionType, owner: type | None, bound: bool) -> None:
        """`bound` says that the first argument is the receiver, which needs no check."""
        self.session, self._written, self._owner, self._bound = session, fn, owner, bound
        self.entry: Entry | None = None
        # Python asks any object whether it is equal, whatever the annotation says.
        self._check_types = session.options.check_types and fn.__name__ not in ("__eq__", "__ne__")
        is_iterator = fn.__name__ in ("__iter__", "__reversed__")
        self._finish = session.crossing.iterated if is_iterator else session.crossing.result
        self._marshaller = session.marshaller or marshaller_of(fn.__globals__)
        self.fn = fn
        self.trampoline = self._new_trampoline() if session.options.optimize else None
        self.call: Callable[..., Any] = (
            self.trampoline.builtin if self.trampoline else self._refresh_and_call
        )
        self._read_definition()

    def _read_definition(self) -> None:
        """Take the function's code, parameters and defaults as they are now."""
        self.fn, definition = _entry_for(self._written), _definition_of(self._written)
        self.signature = signature_for_callers(self.fn, self._owner)
        is_checked = self._check_types and is_enforced(self.signature.function)
        parameters = self.signature.python.parameters
        self._has_receiver = self._bound and self.signature.function.__code__.co_argcount > 0
        checked = list(parameters)[self._has_receiver :] if is_checked else []
        self._expected = {
            name: Expectation(it, self.signature.of_argument(name) if name in checked else ANYTHING)
            for name, it in parameters.items()
        }
        self._guarded = [name for name, it in self._expected.items() if it.is_guarded]
        self._guards: ArgumentGuards | None = None
        self._called: dict[str, bool] = {}
        self._fits, self._has_passed = CallSlot(lambda *_: False), False
        self._checked_call: Any = self._wrapper(self._first_call)
        self._scope = self._checked_call.__globals__
        if self._marshaller:
            self._checked_call = partial(self._marshaller.call, self._checked_call, self._bound)
        self._definition = definition
        if self.trampoline:
            self.trampoline.open(self._checked_call, definition)

    def _refresh(self) -> None:
        if self._definition.hold():
            return
        with compiler_at_work():
            self.entry = None
            vars(self).pop("_rehearse", None)
            self._read_definition()

    def _refresh_and_call(self, /, *args: Any, **kwargs: Any) -> Any:
        self._refresh()
        try:
            return self._checked_call(*args, **kwargs)
        except BaseException as error:
            tidy(error)
            raise

    @property
    def choices(self) -> list[Dispatcher]:
        return [self]

    @property
    def schemas(self) -> list[str]:
        self._refresh()
        return [str(self.signature)]

    @property
    def is_compiled(self) -> bool:
        return self.session.executor.program.is_compiled(self.fn)

    @property
    def why_uncompiled(self) -> str:
        if is_ignored(self.fn) or is_unused(self.fn):
            return f"is marked `@{'ignore' if is_ignored(self.fn) else 'unused'}`"
        if is_large_library(self.fn):
            return "is part of a large library, which is called as it is"
        return "is entered through a library's code, which runs as Python"

    def compile(self, receiver: Any) -> Entry:
        """Compile the function and check what it reaches, once."""
        self._refresh()
        if self.entry is None:
            executor = self.session.executor
            entry = executor.entry(self.fn)
            entry.check(receiver, self.session.path_of(receiver))
            self.link(entry)
            return entry
        return self.entry

    def link(self, entry: Entry) -> None:
        """Leave out `entry.call` wherever the arguments are already bound as it would bind them."""
        self.entry, self._scope[CALLEE] = entry, entry
        parameters = self.signature.python.parameters
        kinds = [parameter.kind for parameter in parameters.values()]
        is_decorated = list(parameters) != entry.parameters
        variadic = [name for name, it in parameters.items() if it.kind in VARIADIC]
        if is_decorated or (variadic and not self._may_pack(variadic)):
            return
        if not (entry.cells or variadic or Parameter.KEYWORD_ONLY in kinds):
            self._scope[CALLEE] = entry.cache
        if self.trampoline and (self._guards or not self._guarded):
            expected = list(self._trampoline_parameters())
            matcher = self._guards.addresses if self._guards else (0, 0)
            self.trampoline.aim(entry.cache, entry.cells, expected, kinds, matcher)

    def _may_pack(self, variadic: list[str]) -> bool:
        """Only if `*args` and `**kwargs` need no check, since the trampoline makes none."""
        expected = (self._expected[name] for name in variadic)
        is_checked = any(it.is_guarded or not it.is_sure_of(object) for it in expected)
        return bool(self.trampoline and self.trampoline.packs) and not is_checked

    def _new_trampoline(self) -> Trampoline:
        marshaller, expose, plain = self._marshaller, self._finish, set(PLAIN)

        def finish(result: Any) -> Any:
            if marshaller:
                return marshaller.outward(expose(result))
            classes = map(type, result if type(result) is tuple else (result,))
            if len(plain) < _MAX_PLAIN:  # the next of these classes can skip this
                plain.update(filter(self.session.crossing.returns_as_it_is, classes))
            return expose(result)

        is_variadic = self.fn.__code__.co_flags & (CO_VARARGS | CO_VARKEYWORDS)
        packs = bool(is_variadic) and not {"__wrapped__", "__signature__"} & vars(self.fn).keys()
        name = self.fn.__name__
        return Trampoline(name, self._refresh_and_call, plain, finish, marshaller, packs)

    def _trampoline_parameters(self) -> Iterator[Expected]:
        for index, (name, parameter) in enumerate(self.signature.python.parameters.items()):
            if parameter.kind in VARIADIC:
                yield None, None, None, True
                continue
            expected, is_receiver = self._expected[name], self._bound and index == 0
            keyword = None if parameter.kind is Parameter.POSITIONAL_ONLY else sys.intern(name)
            passing = None if is_receiver else expected.passing
            if passing is not None and self._marshaller:  # which has to look inside anything else
                passing = passing & PLAIN
            elif expected.is_left_to_guards:
                passing = None
            yield keyword, expected.default, passing, expected.is_sure_of(tuple)

    def admit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """Check and unwrap arguments as a call would, but call nothing."""
        self._refresh()
        self._has_passed = True  # so that no call after `prepare` waits for code
        call: Call = self._rehearse(*args, **kwargs)
        return call

    @cached_property
    def _rehearse(self) -> FunctionType:
        return self._wrapper(lambda *args, **kwargs: Call(self, args, kwargs))

    def _first_call(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.is_compiled:
            self.compile(args[0] if self._bound else None)
        elif self.session.options.require_native:
            message = f"`{self.fn.__qualname__}` {self.why_uncompiled}"
            raise CompileError(None, message, "`require_native=True` forbids leaving native code")
        else:
            self._scope[CALLEE] = CallSlot(self.session.executor.program.entry(self.fn))
        return self._scope[CALLEE].run(*args, **kwargs)

    def _wrapper(self, callee: Callable[..., Any]) -> FunctionType:
        return make_wrapper(
            self.signature,
            has_receiver=self._bound,
            expected=self._expected,
            callee=CallSlot(callee),
            admit=self._admit,
            guards=self._fits,
            check=self._check,
            refuse=self._refuse,
            plain=PLAIN,
            finish=self._finish,
        )

    def _admit(self, receiver: Any, name: str, value: Any) -> Any:
        if value is ABSENT:
            raise self._bad_call(receiver, f"is missing the argument `{name}`")
        unwrap, kind = self.session.crossing.argument, self.signature.python.parameters[name].kind
        if kind is Parameter.VAR_KEYWORD:
            unwrapped = {key: unwrap(item) for key, item in value.items()}
            items = tuple(value.values())
        else:
            cls, unwrapped = type(value), unwrap(value)
            if self.session.crossing.leaves_alone(cls):
                self._expected[name].learn(cls)
            if unwrapped is value:
                return value
            items = value if cls is tuple else (value,)
        if self._called.get(name) is False or not any(map(_only_handle_calls, items)):
            return unwrapped
        return value if self._may_call(name) else unwrapped

    def _may_call(self, name: str) -> bool:
        if name not in self._called:
            from recursive.core.base.called_parameters import may_call

            fn = follow_defaults(self.signature.function) or self.signature.function
            self._called[name] = may_call(self.session.executor.program, fn, name)
        return self._called[name]

    def _check(self, *values: Any) -> None:
        """Check each argument against its annotation, and learn guards for later calls."""
        signature, sizes = self.signature, NamedSizes()
        arguments = dict(zip(self._expected, values, strict=True))
        receiver = arguments.pop(next(iter(arguments))) if self._has_receiver else None
        refuse(
            Violation(it, f"{self._name(receiver)}(): argument {name}", signature.function, name)
            for name, it in signature.mismatches(arguments, sizes)
        )
        if self._guarded and self.trampoline and self._has_passed:
            self._learn(arguments, sizes)
        self._has_passed = True  # the first result does not wait for the code that tries guards

    def _learn(self, arguments: dict[str, Any], sizes: NamedSizes) -> None:
        if not self._guards:
            from recursive.binding.argument_guards import ArgumentGuards

            with compiler_at_work():
                if not self._guards:
                    self._guards = ArgumentGuards(self.signature, self._guarded)
                    self._fits.run = self._guards.fits
                    if self.entry:
                        self.link(self.entry)
        self._guards.learn(arguments, sizes)

    def _refuse(self, receiver: Any, surplus: tuple[Any, ...] | dict[str, Any]) -> None:
        if isinstance(surplus, tuple):
            count = f"{len(surplus)} positional argument{'s' * (len(surplus) > 1)}"
            raise self._bad_call(receiver, f"was given {count} too many")
        raise self._bad_call(receiver, f"takes no keyword argument `{next(iter(surplus))}`")

    def _bad_call(self, receiver: Any, fault: str) -> ArgumentError:
        return ArgumentError(f"{self._name(receiver)}() {fault}: expected {self.signature}")

    def _name(self, receiver: Any) -> str:
        return ".".join(filter(None, [self.session.path_of(receiver), self.fn.__name__]))


def _only_handle_calls(value: Any) -> bool:
    """Whether only the handle is callable: its object has a `forward` and no `__call__`."""
    return issubclass(type(value), Handle) and callable(value) and not callable(value.__target__)


def _entry_for(fn: FunctionType) -> FunctionType:
    if not is_checker(fn):
        return fn
    from recursive.core.declarations.checked import entry_for

    return entry_for(fn)


def _definition_of(fn: FunctionType) -> Assumptions:
    """What the signature rests on, which may be that of the function behind a wrapper."""
    definition = Assumptions()
    found: object = fn
    while type(found) is FunctionType and found not in definition.functions:
        differentiated = follow_defaults(found)
        definition.about_function(found)
        if (by_keyword := found.__kwdefaults__) is not None:
            code = found.__code__
            for name in code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]:
                definition.about_name(by_keyword, name)
        found = differentiated or vars(found).get("__wrapped__")
    return definition


class OverloadedDispatcher:
    """Chooses among dispatchers by the types of the arguments."""

    def __init__(
        self, session: Session, overloads: Overloads, owner: type | None, bound: bool
    ) -> None:
        from recursive.core.declarations.choices import ChoiceCache  # late: few programs need it

        self.session, self._overloads, self._cache = session, overloads, ChoiceCache(overloads)
        self.name = overloads.name.rpartition(".")[2]
        functions = [*overloads.functions, *filter(None, [overloads.implementation])]
        self._dispatchers = {fn: session.methods.dispatcher(fn, owner, bound) for fn in functions}
        self.choices = [self._dispatchers[fn] for fn in overloads.functions]
        self.schemas = [str(signature) for signature, _ in overloads.candidates]

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._choose(args, kwargs).call(*args, **kwargs)

    def admit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return self._choose(args, kwargs).admit(args, kwargs)

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Dispatcher:
        key = None if kwargs else self._cache.key(args)
        if fn := self._cache.chosen.get(key):
            return self._dispatchers[fn]
        unwrap, strict = self.session.crossing.argument, self.session.options.check_types
        named = {name: unwrap(value) for name, value in kwargs.items()}
        self._cache.add(key, fn := self._overloads.select(unwrap(args), named, strict))
        return self._dispatchers[fn]
