"""`trace`: record one run of a function or a model, and script the recording."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from recursive.annotations.declared import describe
from recursive.api.scripting import example_arguments
from recursive.binding.callables import ScriptCallable
from recursive.binding.conversion import Conversion
from recursive.binding.disabling import is_disabled, left_callable
from recursive.binding.extending import add_methods
from recursive.binding.handles import main_name
from recursive.binding.in_place import as_written
from recursive.binding.session import Options, Session
from recursive.core.analysis.footprints import adopt_root
from recursive.core.objects.directives import Scripted, unscripted
from recursive.core.objects.instances import instance_dict, is_model_class
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.errors import ArgumentError
from recursive.slots import Handle
from recursive.state import tree
from recursive.tracing.calls import TracedCall, calling

if TYPE_CHECKING:
    from recursive.binding.callables import PlainFunction, TypedFunction
    from recursive.binding.script_module import HasForward, TypedModule
    from recursive.tracing.recorder import Trace

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound=Callable[..., Any])


class _Decorator(Protocol):
    def __call__(self, target: Callable[P, T], /) -> TypedFunction[P, T]: ...


@overload
def trace(
    target: PlainFunction[P, T], example_inputs: Any, optimize: bool = True
) -> TypedFunction[P, T]: ...
@overload
def trace(target: C, example_inputs: Any, optimize: bool = True) -> C: ...
@overload
def trace(target: HasForward[T], example_inputs: Any, optimize: bool = True) -> TypedModule[T]: ...
@overload
def trace(*examples: Any, optimize: bool = True) -> _Decorator: ...
def trace(
    target: Any = ABSENT, example_inputs: Any = ABSENT, *more: Any, optimize: bool = True
) -> Any:
    """Record what one call does to its arrays, and compile that. No source is needed.

        fast = trace(Model(), (x,))

        @trace(x, y)
        def blend(x, y): ...

    An object gives a `ScriptModule`, and a function a `ScriptFunction`. `example_inputs` is a tuple
    of arguments; a bare value counts as one. Loops are unrolled, and only the branches that the
    example takes are recorded. Where data decided one, there is a `TracerWarning`.
    """
    if not _is_target(target):
        examples = tuple(it for it in (target, example_inputs, *more) if it is not ABSENT)
        return lambda target: _trace(target, examples, optimize)
    if example_inputs is ABSENT:
        raise ArgumentError("trace: expected example inputs, as in `trace(model, (x,))`")
    if more and not (len(more) == 1 and type(more[0]) is bool):
        raise ArgumentError("trace: expected the example inputs in one tuple")
    return _trace(target, example_arguments(example_inputs), more[0] if more else optimize)


def _is_target(value: object) -> bool:
    """As against the first example of `@trace(...)`, which may be a named tuple or a dataclass."""
    if callable(value) or issubclass(type(value), Handle):
        return True
    if not is_model_class(type(value)) or isinstance(value, (tuple, list, dict)):
        return hasattr(value, "forward")
    return hasattr(value, "forward") or not dataclasses.is_dataclass(value)


def _trace(target: Any, examples: tuple[Any, ...], optimize: bool) -> Any:
    if issubclass(type(target := as_written(target)), (Handle, ScriptCallable)):
        return target
    if is_disabled():
        return left_callable(target, type(target))
    if isinstance(target, type) or not _is_target(target):
        raise ArgumentError(f"trace: expected a function or an instance, found {describe(target)}")
    adopt_root(target)
    session = Session(Options(optimize, check_types=False))
    if isinstance(target, MethodType) and is_model_class(type(target.__self__)):
        name, model = target.__name__, target.__self__
        return getattr(_trace_method(session, model, name, target.__func__, examples), name)
    if is_model_class(type(target)):
        return _trace_method(session, target, *main_method(target), examples)
    # A compiled function is traced along. Its gradient wraps nothing, and is called as it is.
    fn: Any = getattr(target, "__wrapped__", target) if isinstance(target, Scripted) else target
    name = getattr(fn, "__qualname__", type(fn).__name__)
    scripted = session.methods.function(_record(fn, name, examples, is_method=False).function)
    scripted.compile()
    with contextlib.suppress(TypeError, ValueError):  # it is written in C
        vars(scripted)["__signature__"] = _signature_up_to(inspect.signature(fn), scripted)
    return scripted


def _signature_up_to(original: inspect.Signature, traced: ScriptCallable) -> inspect.Signature:
    """That of the trace, which takes only what the example gave, with the original's hints."""
    own, written = inspect.signature(traced).parameters.values(), original.parameters
    return original.replace(
        parameters=[it.replace(annotation=written.get(it.name, it).annotation) for it in own]
    )


def main_method(model: object) -> tuple[str, Callable[..., Any]]:
    """The name of what calling the model runs, and that as a function of the model."""
    if name := main_name(model):
        fn = None if name in instance_dict(model) else unscripted(class_member(type(model), name))
        return name, fn if type(fn) is FunctionType else calling(name)
    raise ArgumentError(
        f"{type(model).__name__} has no `forward` or `__call__` to trace\n"
        "hint: name a method, as in `trace(model.predict, inputs)`"
    )


def _trace_method(
    session: Session, model: Any, name: str, fn: Callable[..., Any], examples: tuple[Any, ...]
) -> Any:
    made = _record(fn, f"{type(model).__name__}.{name}", (model, *examples), is_method=True)
    conversion = _AsTraced(session)
    clone = conversion.of_model(model)
    instance_dict(clone).pop(name, None)
    add_methods(clone, {name: made.function})
    conversion.pin(made.pinned)
    conversion.commit()
    return session.enter(clone, [name])


def _record(fn: Any, name: str, examples: tuple[Any, ...], is_method: bool) -> Trace:
    from recursive.tracing.recorder import record  # late, to keep `import recursive` quick

    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):
        signature = inspect.signature(lambda *args: None)  # it is written in C, and may take any
    try:
        given = [signature.parameters[it] for it in signature.bind(*examples).arguments]
    except TypeError as error:
        raise ArgumentError(f"trace: the example inputs do not fit `{name}`: {error}") from None
    made = record(TracedCall(fn, examples, is_method=is_method), name, is_reused=True)
    if given and given[-1].default is not inspect.Parameter.empty:
        made.function.__defaults__ = tuple(it.default for it in given if it.default is not it.empty)
    return made


class _AsTraced(Conversion):
    """The copy that a trace runs on, which must have the parts that the trace has read."""

    def _substitute(self, value: Any) -> Any:
        is_prepared = class_member(type(value), "__prepare_scriptable__") is not ABSENT
        is_plain = is_prepared and not issubclass(type(value), Handle)
        return value if is_plain else super()._substitute(value)

    def pin(self, slots: list[tuple[object, str]]) -> None:
        """Make constants of the slots that hold functions, unless they hold state as well."""
        for owner, name in slots:
            record = self._records.get(id(self.cloner.clone_of(owner)))
            if record and all(it.keys[0] != name for it in tree.own_arrays(record.target)):
                record.slots.frozen |= {name}
