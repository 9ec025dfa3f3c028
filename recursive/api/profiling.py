"""`profile`: where the time of a call goes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from types import MethodType
from typing import TYPE_CHECKING, Any

from recursive.annotations.declared import describe
from recursive.api.compiling import compiled_behind
from recursive.api.scripting import explain, scripted_entry
from recursive.binding.callables import ScriptCallable
from recursive.binding.disabling import is_disabled
from recursive.binding.dispatchers import Call
from recursive.binding.script_module import ScriptModule
from recursive.binding.session import Session
from recursive.convert.generators import global_generators
from recursive.convert.object_graph import Share
from recursive.core.objects.instances import is_model_class
from recursive.core.support.errors import ArgumentError
from recursive.core.support.line_marks import LineMarks
from recursive.tracing.snapshot import Snapshot

if TYPE_CHECKING:
    from recursive.report import Report


def profile(scripted: Any, /, *args: Any, **kwargs: Any) -> Report:
    """The report of `explain`, with each line's share of the time.

        print(profile(fast, x))

    The call is made many times, on a copy of the state, and each starts from the same state and
    arguments.
    """
    from recursive.core.runtime.sampling import Sampler  # late: it brings in LLVM

    if not isinstance(scripted, ScriptModule) and (compiled := compiled_behind(scripted)):
        traced = compiled.call_with(*args, **kwargs)
        return profile(compiled.traces.compiled_for(traced), *traced.args)
    if is_disabled():
        return explain(scripted, *args, **kwargs)
    entry = scripted_entry(scripted, "profile")
    if not (lines := (report := entry.explain(*args, **kwargs)).listed_lines()):
        return report
    session = entry.session.fork()
    meter = session.executor.program.meter
    marks = meter.line_marks = LineMarks()
    call, snapshot = _on_a_copy(entry, entry.admit(*args, **kwargs), session)
    try:
        call()
        reset = functools.partial(snapshot.restore, snapshot.changed())
        shares = Sampler(call, reset, marks, meter).shares(lines)
    finally:
        snapshot.restore()
    report.add_shares(shares)
    return report


def _on_a_copy(
    entry: ScriptCallable, call: Call, session: Session
) -> tuple[Callable[[], object], Snapshot]:
    """The same call in `session`, and all that it may change, in the copy or beyond it."""
    fn, args, snapshot = call.dispatcher.fn, call.args, Snapshot()
    if isinstance(entry.original, MethodType):
        receiver, args = args[0], args[1:]
        if is_model_class(type(receiver)):
            receiver = session.convert(receiver, Share.SURROUNDINGS)
        callee = session.methods.method(fn, receiver)
        snapshot.add(receiver, "self", follows_code=True)
    else:
        callee = session.methods.function(fn)
    for value in (fn, *args, *call.kwargs.values(), *global_generators()):
        if isinstance(value, Iterator):
            message = f"profile: the call is repeated, so it cannot take {describe(value)}"
            raise ArgumentError(f"{message}\nhint: pass a list of its items")
        snapshot.add(value, fn.__name__, follows_code=True)
    return functools.partial(callee, *args, **call.kwargs), snapshot
