"""`profile`: where the time of a call goes."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable
from contextlib import redirect_stdout
from types import MethodType
from typing import TYPE_CHECKING, Any

from recursive.annotations.declared import describe
from recursive.api.call_snapshot import CallSnapshot
from recursive.api.compiling import compiled_behind
from recursive.api.scripting import explain, scripted_entry
from recursive.binding.callables import ScriptCallable
from recursive.binding.disabling import is_disabled
from recursive.binding.dispatchers import Call
from recursive.binding.script_module import ScriptModule
from recursive.binding.session import Session
from recursive.convert.object_graph import Share
from recursive.convert.surroundings import Surroundings
from recursive.core.objects.instances import is_model_class
from recursive.core.support.errors import ArgumentError
from recursive.core.support.line_marks import LineMarks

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
        with open(os.devnull, "w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
            shares = Sampler(call, reset, marks, meter).shares(lines)
    finally:
        snapshot.restore()
    report.add_shares(shares)
    return report


def _on_a_copy(
    entry: ScriptCallable, call: Call, session: Session
) -> tuple[Callable[[], object], CallSnapshot]:
    """The same call in `session`, and all that it may change, in the copy or beyond it."""
    fn, args, names = call.dispatcher.fn, call.args, call.dispatcher.fn.__code__.co_varnames
    originals = Surroundings([fn], (*args, *call.kwargs.values()), None)
    if is_method := isinstance(entry.original, MethodType):
        if is_model_class(type(args[0])):
            args = (session.convert(args[0], Share.SURROUNDINGS), *args[1:])
        callee = session.methods.method(fn, args[0])
    else:
        callee = session.methods.function(fn)
    labels = itertools.chain(names[: fn.__code__.co_argcount], itertools.repeat("an argument"))
    snapshot = CallSnapshot(fn, [*zip(labels, args, strict=False), *call.kwargs.items()])
    for value, place in snapshot.irreversible(originals):
        raise ArgumentError(
            f"profile: the call is repeated, and `{place}` is {describe(value)}, "
            "which cannot be put back as it was\n"
            "hint: pass a list of its items, or profile a method that does not use it"
        )
    return functools.partial(callee, *args[is_method:], **call.kwargs), snapshot
