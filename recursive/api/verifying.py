"""`verify`: compiled results against the original code, and gradients against differences."""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from recursive.annotations.declared import describe
from recursive.api.compiling import compiled_behind
from recursive.api.gradients import gradient_function, scripted_callable, unbound
from recursive.api.scripting import example_arguments
from recursive.binding.callables import ScriptCallable
from recursive.binding.in_place import uncompiled
from recursive.binding.session import Options, Session
from recursive.binding.source_text import Text
from recursive.convert.generators import global_generators
from recursive.convert.object_graph import Share
from recursive.core.objects.arrays import Array
from recursive.core.objects.stored import stored_in
from recursive.core.support.errors import ArgumentError, GradientError, VerifyError
from recursive.slots import Kind
from recursive.state import tree
from recursive.state_dict import astype
from recursive.tracing.calls import TRACED_FROM
from recursive.tracing.outcomes import difference, outcome
from recursive.tracing.snapshot import Snapshot

_DIGITS = 0.5
"""The share of its digits in which a float must agree. Sums are made in another order."""
_STEP = 1e-6
_EACH_ELEMENT_UP_TO, _DIRECTIONS = 24, 4
"""A larger array is probed along a few random directions."""
_LOSS = """
def loss(*args):
    result = function(*args)
    return loss_fn(*result) if type(result) is tuple else loss_fn(result)
"""


def verify(target: Any, args: Any, loss_fn: Callable[..., Any] = np.sum) -> None:
    """Raise `VerifyError` unless compiled code agrees with the original on these arguments.

    That covers the results, the state that the call leaves, and the gradient of `loss_fn(*results)`
    for each floating-point argument and each parameter. State and generators are left as they were.
    """
    if not callable(loss_fn):
        raise ArgumentError(f"verify: expected a function as `loss_fn`, found {describe(loss_fn)}")
    subject = _Subject(target, example_arguments(args))
    with subject.restoring() as snapshot:
        expected = outcome(snapshot, subject.run_original)
        snapshot.restore()
        found = outcome(snapshot, subject.run_compiled)
        snapshot.restore()
        result = subject.run_original()
    if how := difference(expected, found, _DIGITS):
        raise VerifyError(f"{subject.name} does not agree with its original: {how}")
    if type(result) is tuple and len(result) > 1 and loss_fn is np.sum:
        hint = "hint: pass a `loss_fn` that takes them as separate arguments"
        raise VerifyError(f"{subject.name} has {len(result)} outputs, and no one loss\n{hint}")
    outputs = result if type(result) is tuple else (result,)
    if loss_fn is not np.sum or all(map(_is_floating, outputs)):
        _verify_gradients(subject, loss_fn)


class _Subject:
    """`function` is what is compiled. It and `original` take `args`, which hold any receiver."""

    def __init__(self, target: Any, args: tuple[Any, ...]) -> None:
        scripted: ScriptCallable
        if compiled := compiled_behind(target):
            call = compiled.call_with(*args)
            scripted, receiver = compiled.traces.compiled_for(call), compiled.receiver
            self.function, self.original = scripted.original, compiled.traces.untraced(call.fn)
        else:
            scripted = scripted_callable(target, "verify")
            self.function, receiver = unbound(scripted.original)
            self.original = TRACED_FROM.get(self.function, self.function)
        if type(self.original) is FunctionType and stored_in(self.original.__globals__):
            raise VerifyError("loaded code has no original to be verified against")
        self.run_compiled = functools.partial(compiled or scripted, *args)
        self.session, self.is_method = scripted.session, bool(receiver)
        self.args = (*receiver, *self.session.crossing.argument(args))
        self.name = getattr(self.original, "__qualname__", repr(self.original))
        code = getattr(inspect.unwrap(self.original), "__code__", None)
        names = dict(enumerate(code.co_varnames[: code.co_argcount] if code else ()))
        self.names = [names.get(n, f"argument {n}") for n in range(len(self.args))]

    def run_original(self) -> Any:
        with uncompiled():
            return self.original(*self.args)

    @contextlib.contextmanager
    def restoring(self, args: tuple[Any, ...] | None = None) -> Iterator[Snapshot]:
        snapshot = Snapshot()
        for name, argument in zip(self.names, args or self.args, strict=True):
            snapshot.add(argument, name, follows_code=True)
        snapshot.add(self.original, self.name, follows_code=True)
        for generator in global_generators():
            snapshot.add(generator, "np.random")
        try:
            yield snapshot
        finally:
            snapshot.restore()

    def in_float64(self) -> tuple[Any, ...]:
        """A copy of the arguments. A frozen module keeps its dtypes."""
        first = int(self.is_method)
        models = [Session(Options(False)).convert(it, Share.NOTHING) for it in self.args[:first]]
        for model in models:
            with contextlib.suppress(ArgumentError):
                astype(model, np.float64)
        rest = (np.array(it, np.float64) if _is_floating(it) else it for it in self.args[first:])
        return (*models, *rest)


def _is_floating(value: object) -> bool:
    return isinstance(value, float | np.ndarray | np.generic) and np.result_type(value).kind == "f"


def _verify_gradients(subject: _Subject, loss_fn: Callable[..., Any]) -> None:
    args, names = subject.args, subject.names
    positions = [position for position, argument in enumerate(args) if _is_floating(argument)]
    if subject.is_method and any(tree.named_arrays(args[0], Kind.PARAMETER)):
        positions.insert(0, 0)
    if not positions:
        return
    scopes = ({"function": it, "loss_fn": loss_fn} for it in (subject.function, subject.original))
    loss, original_loss = (Text(_LOSS, scope).define((), False)["loss"] for scope in scopes)
    gradient = subject.session.methods.function(gradient_function(loss, tuple(positions), False))
    try:
        with subject.restoring():
            found = gradient(*args)
    except GradientError as error:
        warnings.warn(f"only the results were verified: {error}", RuntimeWarning, stacklevel=3)
        return
    wide = subject.in_float64()
    scalars = {k for k, it in enumerate(args) if isinstance(it, float | np.floating)}

    def evaluate() -> Any:
        return original_loss(*(it[()] if k in scalars else it for k, it in enumerate(wide)))

    with subject.restoring(wide) as snapshot:
        for position, claimed in zip(positions, found, strict=True):
            if type(claimed) is dict:
                for name, array in tree.named_arrays(wide[position], Kind.PARAMETER):
                    _compare(f"the parameter `{name}`", claimed[name], array, evaluate, snapshot)
            else:
                _compare(f"`{names[position]}`", claimed, wide[position], evaluate, snapshot)


def _compare(
    name: str, claimed: Any, point: Array, evaluate: Callable[[], Any], snapshot: Snapshot
) -> None:
    """A difference may fall anywhere between those on its two sides, as it must at a kink."""
    claimed = np.asarray(claimed)

    def at(offset: Array) -> Any:
        point.flags.writeable = True
        point[...] += offset
        try:
            return evaluate()
        finally:
            snapshot.restore()

    middle = at(np.zeros(point.shape))
    precision = np.finfo(np.result_type(middle, 1.0)).eps  # less than float64's, if the code casts
    step = max(_STEP, float(precision) ** (1 / 3) / 8) * max(
        1.0, float(np.abs(point).mean() if point.size else 0)
    )
    scale = np.linalg.norm(claimed.ravel()) / max(claimed.size, 1) ** 0.5
    for where, direction in _directions(point.shape):
        slopes = [(at(sign * step * direction) - middle) / (sign * step) for sign in (-1, 1)]
        slope, expected = float((claimed * direction).sum()), float(np.mean(slopes))
        noise = 16 * precision * max(abs(middle), 1) / step + abs(slopes[0] - slopes[1]) / 2
        allowed = noise + max(1e-5, 8 * np.finfo(claimed.dtype).eps ** _DIGITS) * (
            abs(expected) + scale
        )
        if np.isfinite(expected) and not abs(slope - expected) <= allowed:
            raise VerifyError(
                f"the gradient for {name} differs by {abs(slope - expected):.3g} {where}: "
                f"it is {slope:.6g}, and finite differences give {expected:.6g}"
            )


def _directions(shape: tuple[int, ...]) -> Iterator[tuple[str, Array]]:
    """The unit vectors along which to probe an array, each with its description."""
    if np.prod(shape) <= _EACH_ELEMENT_UP_TO:
        for index in np.ndindex(shape):
            (direction := np.zeros(shape))[index] = 1
            yield f"at {list(index)}" if index else "here", direction
        return
    rng = np.random.default_rng(0)
    for _ in range(_DIRECTIONS):
        direction = rng.standard_normal(shape)
        yield "along a random direction", direction / np.linalg.norm(direction.ravel())
