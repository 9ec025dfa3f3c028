"""Library functions that compute nothing: copies, clocks, `np.errstate` and our directives."""

from __future__ import annotations

import copy
import functools
import time
import types
import typing

from recursive.annotations.types import FLOAT, INT
from recursive.core.library import shipped_numpy as np
from recursive.core.objects import directives
from recursive.core.objects.gradients import limit_order
from recursive.core.ops import objects
from recursive.core.rules import Context, Symbol, WrongForm, rule
from recursive.core.specialise import calls, sequences, symbols
from recursive.core.specialise.heap import CONTENTS
from recursive.core.specialise.symbols import TRUE, Built, Known, class_of


@rule(np.errstate)
def _errstate(cx: Context, **modes: Symbol) -> Symbol:
    """Native code gives no floating-point warnings, and one that is asked for may be an error."""
    chosen = {name: cx.constant(mode, f"`{name}`") for name, mode in modes.items()}
    if not (chosen.keys() <= {"all", *np.geterr()} and {*chosen.values()} <= {"ignore"}):
        raise WrongForm("`np.errstate` is native if it only ignores errors")
    maker = functools.partial(np.errstate, **chosen)
    return cx.heap.new(np.errstate, cx.site, {CONTENTS: Built(maker, ())})


@rule(copy.copy)
def _copy(cx: Context, x: Symbol) -> Symbol:
    if class_of(x) in (list, dict):
        return calls.call(cx, Known(vars(class_of(x))["copy"]), [x])
    return x if class_of(x) is tuple else _deepcopy(cx, x)


@rule(copy.deepcopy)
def _deepcopy(cx: Context, x: Symbol) -> Symbol:
    if symbols.is_array(x):
        return calls.call(cx, Known(np.copy), [x])
    if symbols.scalar_type(x) or symbols.is_static(x):
        return x
    if class_of(x) in (list, tuple) and all(map(symbols.scalar_type, sequences.items(cx, x))):
        return _copy(cx, x)
    raise symbols.no_native_form("copying", x)


@rule(directives.is_scripting)
def _is_scripting(cx: Context) -> Symbol:
    return TRUE


@rule(directives.annotate, typing.cast, forwards=True)
def _annotate(cx: Context, type: Symbol, value: Symbol) -> Symbol:
    return value


@rule(limit_order)
def _limit_order(cx: Context, highest: Symbol, name: Symbol) -> None:
    """The limit matters only while differentiating."""


_CLOCKS = (time.monotonic, time.perf_counter, time.process_time, time.time)
_CLOCKS_IN_NS = (time.monotonic_ns, time.perf_counter_ns, time.process_time_ns, time.time_ns)


# Only the real ones, and not a test's mocks.
@rule({it: it for it in _CLOCKS + _CLOCKS_IN_NS if isinstance(it, types.BuiltinFunctionType)})
def _read_clock(clock: object, cx: Context) -> Symbol:
    """A side exit may read it again, which is as if the first reading had come a little later."""
    type = FLOAT if clock in _CLOCKS else INT
    return cx.ir.emit(objects.UNBOX, [cx.ir.call_builtin(clock), cx.ir.exit_target()], type)
