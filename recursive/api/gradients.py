"""`grad` and `value_and_grad`. A gradient is a small scripted function, or method:

    def loss_gradient(self, x):
        return differentiate(loss, 0, self, x)[1]

So it is called, inlined, copied and saved like any other. `core/autodiff` does the rest.
"""

from __future__ import annotations

import ast
import dataclasses
import inspect
import pickle
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, overload

from recursive.annotations.declared import describe
from recursive.annotations.signatures import is_enforced
from recursive.api.compiling import Compiled, compiled_behind
from recursive.api.scripting import script_with
from recursive.binding.callables import ScriptCallable
from recursive.binding.derivatives import differentiate
from recursive.binding.disabling import is_disabled
from recursive.binding.in_place import sending
from recursive.binding.methods import is_scriptable_function
from recursive.binding.script_module import main_entry
from recursive.binding.session import Options, Session, entries_of, exported_names
from recursive.binding.source_text import Text
from recursive.core.analysis.footprints import adopt_root
from recursive.core.declarations import signature_for_callers
from recursive.core.frontend.source import place_of
from recursive.core.ir import Span
from recursive.core.objects.directives import Scripted, unscripted
from recursive.core.objects.gradients import (
    CUT_GRADIENTS,
    GRADIENT_OF,
    STANDS_FOR,
    Positions,
    cut_by_trace,
    past_highest_order,
)
from recursive.core.objects.instances import is_model_class
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.errors import ArgumentError, GradientError
from recursive.core.unparse import syntax
from recursive.core.unparse.source import identifier
from recursive.slots import Handle, Slots, attach_slots, attached_slots, slots_of
from recursive.state.parameters import parameters_of
from recursive.state.tree import modules
from recursive.tracing.cache import Traces
from recursive.tracing.calls import RecordedWhole, TracedCall

if TYPE_CHECKING:
    from recursive.binding.callables import TypedFunction
    from recursive.binding.script_module import HasForward

P = ParamSpec("P")
R = TypeVar("R")
Wrt = int | str | tuple[int | str, ...]
PARAMETERS = "parameters"


@overload
def grad(target: Callable[P, Any], wrt: Wrt = 0) -> TypedFunction[P, Any]: ...
@overload
def grad(target: HasForward[Callable[P, Any]], wrt: Wrt = 0) -> TypedFunction[P, Any]: ...
@overload
def grad(target: object, wrt: Wrt = 0) -> Any: ...
def grad(target: Any, wrt: Wrt = 0) -> Any:
    """The compiled gradient of a function, method or module whose result is one real number.

        slope = grad(loss)(w, x)                    # for the first argument
        steps = grad(model, "parameters")(x, y)     # a dict, keyed as `named_parameters()`

    `wrt` is the position of an argument, `"parameters"`, or a tuple of those.
    """
    return _gradient(target, wrt, with_value=False)


@overload
def value_and_grad(target: Callable[P, R], wrt: Wrt = 0) -> TypedFunction[P, tuple[R, Any]]: ...
@overload
def value_and_grad(
    target: HasForward[Callable[P, R]], wrt: Wrt = 0
) -> TypedFunction[P, tuple[R, Any]]: ...
@overload
def value_and_grad(target: object, wrt: Wrt = 0) -> Any: ...
def value_and_grad(target: Any, wrt: Wrt = 0) -> Any:
    """As `grad`, but each call gives the result as well: `(value, gradient)`."""
    return _gradient(target, wrt, with_value=True)


def _gradient(target: Any, wrt: Wrt, with_value: bool) -> Any:
    if compiled := compiled_behind(target):
        return CompiledGradient(target, _positions(compiled.fn, wrt, compiled.receiver), with_value)
    in_place = _in_place(target)
    scripted = in_place or scripted_callable(target, "grad")
    (fn, receiver), methods = unbound(scripted.original), scripted.session.methods
    if not is_scriptable_function(fn):
        raise GradientError(None, f"{scripted!r} is overloaded", "name one of its overloads")
    positions = _positions(fn, wrt, receiver)
    if not receiver:
        return _signed_like(
            scripted, methods.function(gradient_function(fn, positions, with_value))
        )
    owner = type(receiver[0])
    is_module = _is_plain_model(target) or isinstance(target, Handle)
    is_late_bound = is_module and class_member(owner, fn.__name__) is fn
    wrapper = gradient_function(fn, positions, with_value, owner, is_late_bound)
    gradient = methods.method(wrapper, *receiver)
    if inner := _PlainRecipe(receiver[0], fn, ()) if in_place else scripted.plain_recipe:
        order = positions, with_value, owner, is_late_bound
        gradient.plain_recipe = inner._replace(orders=(*inner.orders, order))
    gradient.recipe = value_and_grad if with_value else grad, (target, wrt)
    return _signed_like(scripted, gradient)


def _signed_like(target: ScriptCallable, gradient: ScriptCallable) -> ScriptCallable:
    """For `help` and editors, which would show the annotations in the form that checks take."""
    signature = inspect.signature(target)
    vars(gradient)["__signature__"] = signature.replace(return_annotation=signature.empty)
    return gradient


class _PlainRecipe(NamedTuple):
    """How to pickle the gradient of a plain model: by reference to that, as its methods are."""

    model: Any
    fn: FunctionType
    orders: tuple[tuple[Positions, bool, type, bool], ...]
    """The further arguments of `gradient_function`, for each order of derivative."""

    def __call__(self) -> tuple[Any, ...] | None:
        """None if the pickler could not name the code, and so could not take the model either."""
        marked = [(it, (attached_slots(it) or Slots()).kinds) for it in modules(self.model)]
        classes = [*dict.fromkeys(type(module) for module, _ in marked)]
        try:
            pickle.dumps([self.fn, *classes])
        except (pickle.PicklingError, AttributeError):
            if not sending.is_sending_by_value():
                return None
            return _sent_gradient, ({it: sending.origins_of(it) for it in classes}, *self, marked)
        return _plain_gradient, (*self, marked)


def _sent_gradient(origins: dict[type, sending.SentSources], *recipe: Any) -> ScriptCallable:
    """Pickles name this function."""
    for cls, found in origins.items():
        sending.restore(cls, found)
    return _plain_gradient(*recipe)


def _plain_gradient(model: Any, fn: FunctionType, orders: Any, marked: Any) -> ScriptCallable:
    """Pickles name this function. The model is still empty if it holds its own gradient."""
    session, wrapper = Session(Options(optimize=not is_disabled())), fn
    for module, kinds in marked:
        session.meet(module)
        if kinds:
            slots_of(module, attach_slots).kinds.update(kinds)
    for order in orders:
        wrapper = gradient_function(wrapper, *order)
    gradient: ScriptCallable = session.methods.method(wrapper, model)
    gradient.plain_recipe = _PlainRecipe(model, fn, orders)
    return gradient


def unbound(fn: Any) -> tuple[Any, tuple[Any, ...]]:
    """The function behind a callable, and the receiver that is bound to it, if any."""
    return (fn.__func__, (fn.__self__,)) if isinstance(fn, MethodType) else (fn, ())


def _in_place(target: Any) -> ScriptCallable | None:
    """The compiled method of a plain object, which `script` would copy."""
    fn, receiver = unbound(target)
    model = receiver[0] if receiver else target
    if _is_plain_model(model) and class_member(type(model), "__prepare_scriptable__") is not ABSENT:
        model = model.__prepare_scriptable__()
    if not _is_plain_model(model):
        return None
    adopt_root(model)
    session = Session(Options(optimize=not is_disabled()))
    for module in modules(model):
        session.meet(module)
    if receiver:
        method = session.methods.method(unscripted(fn), model)
    else:
        session.entry_names = exported_names(type(model))
        method = entries_of(model) and main_entry(session.handle_on(model))
    if not isinstance(method, ScriptCallable):  # `script` says what is wrong
        return None
    method.compile()
    session.share_program()
    return method


def _is_plain_model(value: object) -> bool:
    return is_model_class(type(value)) and not issubclass(type(value), (Handle, Scripted, type))


def scripted_callable(target: Any, caller: str) -> ScriptCallable:
    """The scripted function or method that calling `target` would run."""
    is_model = is_model_class(type(target)) or issubclass(type(target), Handle)
    if isinstance(target, type) or not (is_model or callable(target)):
        expected = "a function, a method or a module"
        raise ArgumentError(f"{caller}: expected {expected}, found {describe(target)}")
    scripted = script_with(Options(optimize=not is_disabled()), target)
    return main_entry(scripted) if issubclass(type(scripted), Handle) else scripted


def _positions(fn: Any, wrt: Any, receiver: Sequence[Any]) -> Positions:
    """The positions of `wrt` among all the arguments, of which a method's first is its object."""
    declared = inspect.signature(fn).parameters.values()
    count = sum(it.kind < inspect.Parameter.VAR_POSITIONAL for it in declared) - len(receiver)
    is_open = any(it.kind is inspect.Parameter.VAR_POSITIONAL for it in declared)

    def position(one: object) -> int:
        if type(one) is str and one == PARAMETERS:
            if not (receiver and any(parameters_of(*receiver))):
                hint = "differentiate a module or its method, and mark its weights as `Parameter`s"
                message = f"`{fn.__qualname__}` has no parameters"
                raise GradientError(place_of(fn), message, hint)
            return 0
        if type(one) is not int or one < 0:
            expected = 'a position, "parameters" or a tuple of those'
            raise ArgumentError(f"wrt: expected {expected}, found {wrt!r}")
        if one >= count and not is_open:
            takes = f"takes {count} argument{'s' * (count != 1)} by position"
            raise ArgumentError(f"wrt: there is no argument {one}: `{fn.__qualname__}` {takes}")
        return one + len(receiver)

    return tuple(map(position, wrt)) if type(wrt) in (tuple, list) and wrt else position(wrt)


def gradient_function(
    fn: FunctionType,
    wrt: Positions,
    with_value: bool,
    owner: type | None = None,
    is_late_bound: bool = False,
) -> FunctionType:
    """If `is_late_bound`, each call finds the method anew, in its object or the class.

    Only the names of parameters and methods, which are identifiers, go into the text.
    """
    for index, line in vars(fn).get(CUT_GRADIENTS, ()):
        if index in _each(wrt):  # the trace would leave out the share of a float that it has fixed
            raise cut_by_trace(dataclasses.replace(place_of(fn), line=line, end_line=line))
    signature = signature_for_callers(fn, owner)
    declared = signature.python.parameters
    # Loaded code may not name a global such as `__call__`.
    inner, step = identifier(fn.__name__.strip("_") or "function"), differentiate.__name__
    while inner in (*declared, step):
        inner += "_"
    while step in (*declared, inner):
        step += "_"
    name = f"{inner}_{'value_and_' * with_value}gradient"
    bare = (inspect.Parameter(it.name, it.kind) for it in declared.values())
    passed = [f"{it}={it}" if it.kind is it.KEYWORD_ONLY else str(it) for it in bare]
    parameters = ast.unparse(syntax.parameters(signature.python))
    target = fn
    if is_late_bound and (passed[0] + fn.__name__).isidentifier():
        callee = passed[0] if fn.__name__ == "__call__" else f"{passed[0]}.{fn.__name__}"
        text = f"def {inner}({parameters}):\n    return {callee}({', '.join(passed[1:])})\n"
        target = Text(text, {}).define((), False)[inner]
        target.__qualname__, vars(target)[STANDS_FOR] = fn.__qualname__, fn
    result = f"{step}({', '.join([inner, repr(wrt), *passed])}){'' if with_value else '[1]'}"
    text = f"def {name}({parameters}):\n    return {result}\n"
    scope = {inner: target, step: differentiate}
    wrapper: FunctionType = Text(text, scope).define((), False)[name]
    defaults = [it for it in declared.values() if it.default is not it.empty]
    wrapper.__defaults__ = tuple(it.default for it in defaults if it.kind < it.KEYWORD_ONLY) or None
    wrapper.__kwdefaults__ = {it.name: it.default for it in defaults if it.kind is it.KEYWORD_ONLY}
    wrapper.__annotations__ = dict(signature.declared) if is_enforced(signature.function) else {}
    vars(wrapper)[GRADIENT_OF] = target, wrt
    return wrapper


class CompiledGradient(Compiled, Scripted, RecordedWhole):
    """The gradient of a `@compile` function or instance, which differentiates each trace.

    Scripted code calls `original`, the gradient of the source, as it does for `@compile`.
    """

    def __init__(self, target: Any, wrt: Positions, with_value: bool) -> None:
        inner, self._recipe = compiled_behind(target), (target, wrt, with_value)
        assert inner
        old, order = inner.traces, lambda fn: gradient_function(fn, wrt, with_value)
        if old.nderivs < 1:
            raise past_highest_order(_place(inner.fn), old.name)
        traces = Traces(old.name, old.nderivs - 1, old.optimize, *old.orders, order)
        super().__init__(inner.fn, traces, *inner.receiver)
        self.highest_order = traces.nderivs
        earlier = inner._last if isinstance(inner, CompiledGradient) else 0
        self._last: int = max(earlier, *_each(wrt))
        if type(inner.fn) is FunctionType:
            gradient = traces.untraced(inner.fn)
            self.original = MethodType(gradient, *inner.receiver) if inner.receiver else gradient

    def call_with(self, /, *args: Any, **kwargs: Any) -> TracedCall:
        """A trace takes only what was passed, so an argument in `wrt` must not be left out."""
        call = super().call_with(*args, **kwargs)
        if len(call.args) - len(call.keywords) > self._last:
            return call
        bound = call.run(inspect.signature(self.fn, follow_wrapped=False).bind, call.args)
        for name, parameter in [*bound.signature.parameters.items()][: self._last + 1]:
            if parameter.kind < parameter.VAR_POSITIONAL:
                bound.arguments.setdefault(name, parameter.default)
        if (count := len(bound.args)) <= self._last:
            message = f"`wrt` names argument {self._last}, but the call has {count} by position"
            raise GradientError(_place(self.fn), message)
        return super().call_with(*bound.args[len(self.receiver) :], **bound.kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle has no traces."""
        return CompiledGradient, self._recipe


def _each(wrt: Positions) -> tuple[int, ...]:
    return wrt if isinstance(wrt, tuple) else (wrt,)


def _place(fn: object) -> Span | None:
    return place_of(fn) if type(fn) is FunctionType else None
