"""The command `bench`."""

from __future__ import annotations

import copy
import enum
import functools
import math
import random
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import click
import numpy as np

from recursive.api.scripting import script
from recursive.binding.callables import ScriptCallable
from recursive.cli import options, terminal
from recursive.cli.targets import FoundTarget, Request
from recursive.cli.terminal import users_code
from recursive.cli.values import Arguments, parts_of, read_inputs
from recursive.core.objects.instances import PLAIN
from recursive.markers import unmark
from recursive.slots import Handle

_COMPARED_CALLS = 3
"""More than one, so that the state which a call leaves for the next counts too."""
_BATCHES = 7
_COMPARED = (*PLAIN, set, frozenset, enum.Enum)


@options.command()
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, max=3600),
    default=1.0,
    show_default=True,
    help="How long to time each side.",
)
@options.as_json
def bench(request: Request, inputs: tuple[str, ...], seconds: float, as_json: bool) -> None:
    """Time plain Python beside compiled code, and compare them.

    Exits with 1 if their results, their arguments or their state differ.
    """
    eager, compiled = _both_sides(request.find())
    arguments = read_inputs(inputs, compiled.original)
    with terminal.working("compiling"):
        start = time.perf_counter()
        arguments.pass_to(compiled.prepare)
        compiling = time.perf_counter() - start
        is_native = bool(arguments.pass_to(compiled.explain).fully_native)
    with terminal.working("comparing"):
        differences = [*_differences(eager, compiled, arguments)]
    with terminal.working("timing"), users_code("a repeated call"):
        slow, fast = (_seconds_per_call(side, arguments, seconds) for side in (eager, compiled))
    worst = max((error for _, error, _ in differences), default=0.0)
    wrong = list(dict.fromkeys(name for name, error, limit in differences if error > limit))
    if as_json:
        terminal.echo_json(
            {
                "eager_seconds": slow,
                "compiled_seconds": fast,
                "speedup": slow / fast,
                "compile_seconds": compiling,
                "fully_native": is_native,
                "agrees": not wrong,
                "relative_error": worst if math.isfinite(worst) else None,
                "differs_in": wrong,
            }
        )
    else:
        verdict = click.style("NO", fg="red") if wrong else click.style("yes", fg="green")
        where = terminal.printable(f", in {', '.join(wrong[:5])}" * bool(wrong))
        native = "fully native" if is_native else "not fully native; see `recursive explain`"
        terminal.echo(f"eager     {_duration(slow)}\ncompiled  {_duration(fast)} ({native})")
        terminal.echo(f"speed-up  {slow / fast:.3g}x, after {_duration(compiling)} of compiling")
        terminal.echo(f"agrees    {verdict}{where} (relative error {worst:.1e})")
    click.get_current_context().exit(1 if wrong else 0)


def _both_sides(target: FoundTarget) -> tuple[Callable[..., Any], ScriptCallable]:
    """Each has its own state. An archive has no original, so NumPy runs its stored code."""
    scripted = target.script()
    if issubclass(type(scripted), Handle):
        scripted = copy.deepcopy(scripted)  # which does not share even its parameters
    compiled = target.entry(scripted)
    if target.request.is_archive:
        return script(target.eager_entry(), optimize=False), compiled
    return target.eager_entry(), compiled


def _differences(
    eager: Callable[..., Any], compiled: ScriptCallable, arguments: Arguments
) -> Iterator[tuple[str, float, float]]:
    """For each part of each call's outcome: its name, its relative error, and the most allowed."""
    for _ in range(_COMPARED_CALLS):
        streams = np.random.get_state(), random.getstate()
        with users_code("the call in plain Python"):
            expected = _outcome(eager, arguments.copy())
        np.random.set_state(streams[0])
        random.setstate(streams[1])
        with users_code("the compiled call"):
            actual = _outcome(compiled, arguments.copy())
        for name in {**expected, **actual}:
            if name in expected and name in actual:
                yield name, *_compare(actual[name], expected[name])
            elif not name.endswith(".training"):  # which `script` adds
                yield name, math.inf, 0.0


def _outcome(callee: Any, arguments: Arguments) -> dict[str, Any]:
    owner = getattr(getattr(callee, "original", callee), "__self__", None)
    given = dict(enumerate(arguments.positional)) | arguments.named
    parts = parts_of({"result": arguments.pass_to(callee), "argument": given, "self": owner})
    values = ((name, unmark(part)) for name, part in parts)
    return {name: copy.copy(value) for name, value in values if isinstance(value, _COMPARED)}


def _compare(actual: Any, expected: Any) -> tuple[float, float]:
    """Floats may differ in the last half of their digits, relative to the largest of them."""
    found, wanted = np.asarray(actual), np.asarray(expected)
    if (type(actual), found.dtype, found.shape) != (type(expected), wanted.dtype, wanted.shape):
        return math.inf, 0.0
    if wanted.dtype.kind not in "fc":
        is_equal = np.array_equal(found, wanted, equal_nan=wanted.dtype.kind in "mM")
        return 0.0 if is_equal else math.inf, 0.0
    finite, limit = np.isfinite(wanted), float(np.finfo(wanted.dtype).eps) ** 0.5
    if not np.array_equal(found[~finite], wanted[~finite], equal_nan=True):
        return math.inf, limit
    with np.errstate(all="ignore"):
        gap = float(np.abs(found[finite] - wanted[finite]).max(initial=0))
    error = gap / (float(np.abs(wanted[finite]).max(initial=0)) or 1.0)
    return math.inf if math.isnan(error) else error, limit


def _seconds_per_call(callee: Callable[..., Any], arguments: Arguments, budget: float) -> float:
    """The best of several batches, of which the first few find their length."""
    own = arguments.copy()
    timer = timeit.Timer(functools.partial(callee, *own.positional, **own.named))
    calls, best, deadline = 1, math.inf, time.perf_counter() + budget
    while best == math.inf or time.perf_counter() < deadline:
        elapsed = timer.timeit(calls)
        best = min(best, elapsed / calls)
        calls *= 2 if elapsed < budget / _BATCHES / 2 else 1
    return best


def _duration(seconds: float) -> str:
    units = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6))
    unit, scale = next((it for it in units if seconds >= 0.9995 * it[1]), ("ns", 1e-9))
    return f"{seconds / scale:.3g} {unit}"
