"""A program's derivatives: one for each function, `wrt` and signature, made when first needed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import field, replace
from types import FunctionType, MethodType
from typing import Any, NoReturn

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import BOOL, INT, Array, Scalar
from recursive.core.autodiff.capture import Capture, GradientRequest
from recursive.core.autodiff.derivative import Derivative, derive
from recursive.core.autodiff.normal_form import NormalForm
from recursive.core.autodiff.runtime.guards import GuardFailure
from recursive.core.autodiff.runtime.numerics import own_error_state
from recursive.core.base.profile import Profile
from recursive.core.base.program import Program
from recursive.core.ir import Graph, Span, Value
from recursive.core.objects.gradients import GuardFor, Positions, as_written
from recursive.core.objects.libraries import is_library, user_functions_in
from recursive.core.objects.mro import class_member
from recursive.core.ops import objects
from recursive.core.specialise import calls, dicts
from recursive.core.specialise.context import Context
from recursive.core.specialise.examples import example_of, laid_out
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import (
    Built,
    Known,
    Record,
    Symbol,
    class_of,
    same_constant,
    tuple_of,
)
from recursive.core.support.errors import ArgumentError, CompileError, GradientError
from recursive.core.support.float_errors import why_observed

MAX_DERIVATIVES = 16
"""For one request. The oldest is evicted."""
_UNKNOWN = 23
"""In an example, a size or an int that is known only at run time."""


class _GradientProfile(Profile):
    """Keeps the lengths of lists constant, however often they vary."""

    def has_varied(self, path: Hashable, value: int | str) -> bool:
        if isinstance(path, tuple) and path[-1] == "length":  # a gradient has its list's length
            return False
        return value == _UNKNOWN or super().has_varied(path, value)


class _ExactProfile(Profile):
    """Keeps every size and int constant."""

    def has_varied(self, path: Hashable, value: int | str) -> bool:
        return False


@dataclass
class _Family:
    """The derivatives that one kind of request has had, and the profile that they share."""

    profile: Profile = field(default_factory=_GradientProfile)
    members: list[Derivative] = field(default_factory=list)
    """The newest first."""
    has_met_nan: bool = False


class Derivatives:
    def __init__(self, program: Program, guard_for: GuardFor) -> None:
        self._program, self._guard_for = program, guard_for
        self._families: dict[GradientRequest, _Family] = {}

    def clear(self) -> None:
        self._families = {}

    def forget(self, function: FunctionType, wrt: Positions) -> None:
        for request in self._requests(function, wrt):
            self._families.pop(request, None)

    def graphs(self, function: FunctionType, wrt: Positions) -> list[Graph]:
        """The derivatives made so far."""
        found = map(self._family, self._requests(function, wrt))
        return [member.function.graph for family in found for member in reversed(family.members)]

    def call(self, function: FunctionType, wrt: Positions, /, *args: Any, **kwargs: Any) -> Any:
        """`differentiate`, in the base tier."""
        request, arguments = _request(function, wrt, len(args), kwargs), (*args, *kwargs.values())
        if why_observed():
            request = replace(request, arithmetic_may_raise=True)
        for derivative in self._family(request).members:
            try:
                return _run(derivative, arguments)
            except GuardFailure as error:
                if error.check.is_at_entry:
                    continue
                misfit = error.with_traceback(None)
            return self._recover(request, misfit, arguments)
        return self._start_afresh(request, arguments, self._family(request).profile)

    def inline(self, cx: Context, given: Sequence[Symbol], kwargs: Mapping[str, Symbol]) -> Symbol:
        """`differentiate`, while specialising. The derivative's own checks make any choice safe."""
        if len(given) < 2:
            raise Unsupported("this call of `differentiate` has no native form")
        function, wrt, *args = given
        if isinstance(function, Record) and function.pointer:  # a closure, but always the same one
            with cx.ir.at_entry():
                pointers = [function.pointer, cx.ir.pointer(function.example)]
                cx.ir.guard(cx.ir.emit(objects.SAME, pointers, BOOL))
            function = Known(function.example)
        target, positions = cx.constant(function, "the function"), cx.constant(wrt, "`wrt`")
        request, symbols = _request(target, positions, len(args), kwargs), [*args, *kwargs.values()]
        family, examples = self._family(request), [_example_for(cx, symbol) for symbol in symbols]
        cannot_retry = not cx.target.defers_to_numpy  # as in another derivative, or in an export
        usable = (it for it in family.members if not (cannot_retry and it.has_plain_products))
        fitting = (it for it in usable if it.prologue.evaluate(examples) is not None)
        try:
            derivative = next(fitting, None)
            derivative = derivative or self._derive(request, examples, family.profile, cannot_retry)
        except CompileError as error:  # the base tier raises it, if this call is ever reached
            raise Unsupported(f"{error.message}, at {error.span}", error.remedy) from None
        if derivative is None:
            cx.ir.exit()
        callee = Built(calls.Closure(derivative.function, ()), ())
        recover = Known(functools.partial(self._recover, request))
        frame = self._program.function(_run_or_recover)  # type: ignore[arg-type]
        return calls.inline(cx, frame, [callee, recover, tuple_of(symbols)])

    def _requests(self, function: FunctionType, wrt: Positions) -> list[GradientRequest]:
        return [it for it in list(self._families) if (it.function, it.wrt) == (function, wrt)]

    def _family(self, request: GradientRequest) -> _Family:
        return self._families.get(request) or self._families.setdefault(request, _Family())

    def _derive(
        self,
        request: GradientRequest,
        arguments: Sequence[object],
        profile: Profile,
        skips_zeros: bool,
    ) -> Derivative | None:
        if not (written := user_functions_in(as_written(request.function), is_library)):
            raise GradientError(None, f"`{request.function.__qualname__}` is not compiled code")
        with self._program.compiling():
            function, family = self._program.function(written[0]), self._family(request)
            _refuse_other_defaults(request.function, arguments, function.graph.span)
            for can_resume in (False, True):  # few need it, and it keeps more values alive
                capture = Capture(function, request, arguments, profile, self._guard_for)
                if not capture.graph:
                    return None
                form = NormalForm(capture, capture.graph, can_resume)
                if not form.effects.may_precede_a_check():
                    break
            derivative = derive(self._program, form, skips_zeros or family.has_met_nan)
            family.members = [derivative, *family.members[: MAX_DERIVATIVES - 1]]
        return derivative

    def _start_afresh(
        self, request: GradientRequest, arguments: Sequence[object], profile: Profile
    ) -> Any:
        if not (derivative := self._derive(request, arguments, profile, skips_zeros=False)):
            self._fail(request, None, arguments)
        try:
            return _run(derivative, arguments)
        except GuardFailure as error:
            misfit = error.with_traceback(None)
        if misfit.check.is_at_entry:
            self._fail(request, misfit, arguments)
        return self._recover(request, misfit, arguments)

    def _recover(
        self, request: GradientRequest, misfit: GuardFailure, arguments: Sequence[object]
    ) -> Any:
        """A check has failed: a guess was wrong, or else the function raises."""
        check, family = misfit.check, self._family(request)
        if check.is_for_nan:
            family.has_met_nan = True
            family.members = [it for it in family.members if not it.has_plain_products]
        if check.is_at_entry or check.is_for_nan:
            args, kwargs = request.split(arguments)
            return self.call(request.function, request.wrt, *args, **kwargs)
        if not check.may_be_a_guess:
            self._fail(request, misfit, arguments)
        return self._start_afresh(request, arguments, _ExactProfile(trusts_examples=False))

    def _fail(
        self, request: GradientRequest, misfit: GuardFailure | None, arguments: Sequence[object]
    ) -> NoReturn:
        """Let the function raise its own error. Where it has none, it has no gradient."""
        check = misfit and misfit.check
        if check and check.reason:
            raise GradientError(check.span, check.reason, check.hint)
        if misfit and check and check.resume:
            check.resume(*misfit.live)
        elif not (check and check.is_late):
            args, kwargs = request.split(arguments)
            self._program.entry(request.function)(*args, **kwargs)
        message = (
            "for these arguments the function leaves native code here, and no gradient follows"
        )
        hint = "it may handle an exception, or broadcast a size that the data decide"
        written = user_functions_in(as_written(request.function), is_library)
        function = self._program.function(written[0])
        raise GradientError(check.span if check else function.graph.span, message, hint)


def _request(
    function: object, wrt: Any, count: int, keywords: Mapping[str, object]
) -> GradientRequest:
    positions = wrt if type(wrt) is tuple else (wrt,)
    if type(function) is not FunctionType or any(type(it) is not int for it in positions):
        raise ArgumentError("differentiate: expected a function, and positions of its arguments")
    return GradientRequest(function, wrt, count, tuple(keywords))


def _refuse_other_defaults(function: FunctionType, arguments: Sequence[object], span: Span) -> None:
    """A gradient binds its arguments as the method that it was made for does."""
    if (first := as_written(function)) is function or not arguments:
        return
    if (found := inspect.getattr_static(arguments[0], first.__name__, None)) is first:
        return
    if type(found) is FunctionType and found is class_member(type(arguments[0]), first.__name__):
        found = MethodType(found, arguments[0])
    old = inspect.signature(MethodType(first, arguments[0])).parameters
    new = inspect.signature(found).parameters if type(found) in (FunctionType, MethodType) else {}
    filled = (it for it in old.values() if it.default is not it.empty)
    if not all(it.name in new and same_constant(new[it.name].default, it.default) for it in filled):
        difference = "other defaults"
    elif _places(old, new) != _places(new, old):
        difference = "its parameters in another order"
    else:
        return
    message = f"`{first.__qualname__}` has been replaced by a function with {difference}"
    raise GradientError(span, message, "call `grad` again")


def _places(parameters: Mapping[str, inspect.Parameter], among: Container[str]) -> dict[str, int]:
    names = [it.name for it in parameters.values() if it.kind < it.VAR_POSITIONAL]
    return {name: at for at, name in enumerate(names) if name in among}


def _run(derivative: Derivative, arguments: Sequence[object]) -> Any:
    with own_error_state():
        return derivative.function.instantiate((), {})(*arguments)


def _run_or_recover(derivative: Callable[..., Any], recover: Any, arguments: Any) -> Any:
    """Inlined round a derivative, so that a side exit has a handler to come to."""
    try:
        return derivative(*arguments)
    except GuardFailure as error:
        misfit = error.with_traceback(None)  # or a cycle would keep the tapes
    return recover(misfit, arguments)


def _example_for(cx: Context, symbol: Symbol) -> Any:
    """An object of the type that `symbol` has, with its sizes."""
    symbol = cx.member(symbol)
    if isinstance(symbol, Value) and isinstance(symbol.type, Array):
        shape = [_UNKNOWN if size is None else size for size in symbol.type.shape]
        array = laid_out(symbol.type, shape)
        array.setflags(write=None if symbol.type.writeable else False)
        return array
    if isinstance(symbol, Value) and isinstance(symbol.type, Scalar):
        return _UNKNOWN if symbol.type == INT else symbol.type.cls(1)
    if class_of(symbol) is dict:
        keys = dicts.keys(cx, symbol)
        return {
            cx.constant(k, "a key"): _example_for(cx, dicts.lookup(cx, symbol, k)) for k in keys
        }
    return example_of(cx, symbol, _example_for)
