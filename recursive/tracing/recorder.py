"""Record one call, check the trace against plain Python, and leave all state as it was."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import inspect
import keyword
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.convert.generators import global_generators
from recursive.core.base.generated import function_from
from recursive.core.base.preconditions import Preconditions
from recursive.core.frontend import graph_of
from recursive.core.ir import Block, Node, Value
from recursive.core.ir.clone import Cloner
from recursive.core.objects.gradients import CUT_GRADIENTS
from recursive.core.objects.introspection import declared_parameters
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError, TraceMismatch, TracerWarning
from recursive.tracing.attribute_hooks import AttributeHooks
from recursive.tracing.calls import TRACE_MARK, TRACED_FROM, TRACING, TracedCall, tracing
from recursive.tracing.error_blocks import ErrorBlocks
from recursive.tracing.identity import IdentityTests
from recursive.tracing.locations import Locator
from recursive.tracing.outcomes import difference, outcome
from recursive.tracing.recording import Recording
from recursive.tracing.snapshot import Snapshot
from recursive.tracing.state import Origin

_GUARDS = (control.IF, python.PRECONDITION)


@dataclass(frozen=True)
class Trace:
    function: FunctionType
    """It takes all the arguments of the call, by position."""
    guards: tuple[str, ...]
    """How the message of each of its own guards starts."""
    opening: int
    """How many of the guards come before any effect."""
    pinned: list[tuple[object, str]]
    conditions: Preconditions
    snapshot: Callable[[tuple[Any, ...]], Snapshot] | None
    """Keeps all that a call may change, if a guard comes after a change to lasting state."""

    @functools.cached_property
    def opening_guards(self) -> FunctionType:
        """A function that makes only the tests which come before any effect."""
        graph = graph_of(self.function)
        ends = [0, *(i for i, node in enumerate(graph.body.nodes, 1) if node.op in _GUARDS)]
        head, cloner = dataclasses.replace(graph, body=Block()), Cloner()
        cloner.parameters(graph.body.params, head.body)
        cloner.all(graph.body.nodes[: ends[self.opening]], head.body)
        nothing = head.body.append(Node(control.CONSTANT, [], graph.span, {"value": None}))
        head.body.append(Node(control.RETURN, [nothing.add_result()], graph.span))
        return function_from(head, self.function.__globals__, "<trace>")


def _snapshotter(function: FunctionType, recording: Recording) -> Callable[..., Snapshot]:
    copies_arrays, follows_code = recording.writes_arrays, recording.calls_compiled_code

    def keep(args: tuple[Any, ...]) -> Snapshot:
        snapshot = Snapshot(copies_arrays)
        outside = [it for name, it in function.__globals__.items() if name.isidentifier()]
        snapshot.add((*args, *outside, *global_generators()), "state", follows_code)
        return snapshot

    return keep


def record(call: TracedCall, name: str, is_reused: bool) -> Trace:
    """`is_reused` says that the trace is the only one that there will be, and runs on a copy.

    Otherwise the caller traces again when a guard fails.
    """
    with tracing():
        recorder, trace = _record_settled(call, name, is_reused)
        recording = recorder.recording
        try:
            _note_escapes(recording)
            with recorder.interceptor.output.silenced():
                _check(call, trace, recording, is_reused)
        finally:
            recording.snapshot.restore()
    notes = list(recording.warnings.values())
    recording.forget()
    for span, message in notes:
        warnings.warn_explicit(message, TracerWarning, span.source.path, span.line)
    return trace


def _record_settled(call: TracedCall, name: str, is_reused: bool) -> tuple[_Recorder, Trace]:
    """Record again if the run has filled a global cache, imported a module, or compared arrays."""
    compared, has_settled = IdentityTests.NOTHING, False
    with contextlib.ExitStack() as undo:
        while True:
            recorder = _Recorder(call, is_reused, compared)
            recording, interceptor = recorder.recording, recorder.interceptor
            undo.callback(recording.snapshot.restore)
            try:
                trace = recorder.record(name)
            except Exception as error:
                if recording.identities.compared in compared:
                    with interceptor.output.silenced():
                        if error is recording.failure or _fails(call):
                            raise
                    raise _unsupported(error, recording) from error
            if recording.identities.compared not in compared:
                compared |= recording.identities.compared
            elif interceptor.changes:
                if has_settled or not is_reused:
                    changed, span = interceptor.changes[0]
                    recording.refuse_effect(f"this change to `{changed}`", span)
                recording.snapshot.restore(interceptor.kept)
                has_settled = True
            elif not interceptor.has_imported:
                if not is_reused:
                    interceptor.output.check_is_last()
                undo.pop_all()
                return recorder, trace


class _Recorder:
    def __init__(self, call: TracedCall, is_reused: bool, compared: IdentityTests) -> None:
        self._call, self._is_reused = call, is_reused
        self._names = _parameter_names(call)
        self.recording = Recording(
            Locator(call.fn), self._names, compared, self._suspend, lambda: self._state.catch_up()
        )
        self._hooks = AttributeHooks(self.recording, is_copied=is_reused)
        self._state = self._hooks.state
        self.interceptor = self._state.interceptor

    def record(self, name: str) -> Trace:
        recording, interceptor = self.recording, self.interceptor
        for index, generator in enumerate(global_generators()):
            recording.snapshot.add(generator, "random" if index == 2 else "np.random")
        try:
            result = self._run()
            built: dict[Any, Any] = {}
            returned = recording.speller.spell(result, built)
            self._state.flush(built, is_last=True)
            interceptor.finish()
            recording.identities.finish()
            recording.check_error_state()
        except Exception:
            if recording.failure:
                raise recording.failure from None
            raise
        finally:
            recording.stop()
            self._hooks.close()
            recording.snapshot.restore()
            self._state.close()
        if recording.failure:
            raise recording.failure
        guards = recording.guards
        guards.present(self._state.required, is_sparing=self._is_reused)
        conditions = self._add_preconditions()
        recording.tape.fixed(control.RETURN, [returned])
        graph = recording.tape.graph(name, recording.locator.start)
        ErrorBlocks(recording.speller).enclose(graph.body, recording.error_handling)
        function = function_from(graph, recording.speller.namespace, "<trace>")
        vars(function)[TRACE_MARK] = True
        if cuts := self._cut_gradients(graph.body.params):
            vars(function)[CUT_GRADIENTS] = cuts
        TRACED_FROM[function] = self._call.fn
        function.__doc__ = inspect.getdoc(self._call.fn)
        messages, opening = (*guards.opening, *guards.later), len(recording.tape.opening)
        snapshot = _snapshotter(function, recording) if guards.may_fail_late else None
        return Trace(function, messages, opening, self._state.pinned, conditions, snapshot)

    def _cut_gradients(self, parameters: list[Value]) -> tuple[tuple[int, int], ...]:
        lines: dict[int, int] = {}
        for sources, line in self.recording.cut_gradients:
            for index, parameter in enumerate(parameters):
                is_model = self._call.is_method and index == 0
                if not sources.isdisjoint(self.recording.marked if is_model else [parameter]):
                    lines.setdefault(index, line)
        return tuple(lines.items())

    def _add_preconditions(self) -> Preconditions:
        """`compile` checks those of the process by itself, which spares a plan for each miss."""
        assumed = self.interceptor.preconditions
        conditions = Preconditions(assumed.finish(), list(assumed.queries.values()), TRACING)
        if self._is_reused and (conditions.bindings or conditions.queries):
            self.recording.tape.precondition(conditions)
        return conditions

    def _run(self) -> Any:
        call, state, recording = self._call, self._state, self.recording
        for name, value in zip(self._names, call.args, strict=True):
            recording.snapshot.add(value, name)
        nodes = list(map(recording.tape.parameter, self._names))
        args = list(call.args[: call.is_method])
        if call.is_method:
            state.open_model(args[0], nodes[0])
        origin = Origin(is_fixed=not self._is_reused)
        pairs = list(zip(call.args, nodes, strict=True))[call.is_method :]
        args += [state.open(value, node, origin) for value, node in pairs]
        fn = state.interceptor.proxy_for(call.fn)
        with state.interceptor.following():
            return call.run(fn, args)

    @contextlib.contextmanager
    def _suspend(self, operands: Sequence[Any]) -> Iterator[None]:
        """The first operand is the callee, whose code may have state of its own."""
        state = self._state
        with state.concealed(operands), state.interceptor.lifted(), self._hooks.lifted():
            for callee in operands[:1]:
                self.recording.snapshot.add(callee, "a compiled callee", follows_code=True)
            yield


def _parameter_names(call: TracedCall) -> list[str]:
    parameters = declared_parameters(call.fn).values()
    own = [it.name for it in parameters if it.kind <= it.POSITIONAL_OR_KEYWORD]
    count = len(call.args) - len(call.keywords)
    names: list[str] = []
    for index, name in enumerate([*own[:count], *[""] * (count - len(own)), *call.keywords]):
        name = name if name.isidentifier() and not keyword.iskeyword(name) else f"input_{index}"
        while name in names:
            name += "_"
        names.append(name)
    return names


def _fails(call: TracedCall) -> bool:
    try:
        call.run(call.fn, call.args)
    except Exception:
        return True
    return False


def _unsupported(error: Exception, recording: Recording) -> CompileError:
    message = (
        f"this runs in plain Python, but not on traced values: {type(error).__name__}: {error}"
    )
    hint = "move it into a scripted function, which a trace can call"
    return CompileError(recording.locator.of_error(error), message, hint)


def _note_escapes(recording: Recording) -> None:
    """Nothing of ours holds a tracer any longer, so one that lives on is in a place unknown."""
    if any(ref() is not None for ref in recording.data):
        gc.collect()
    for tracer in (ref() for ref in recording.data):
        if tracer is not None:
            node = tracer._node.node
            message = "a traced value is left outside the trace, which later calls would not do"
            span = node.span if node else recording.locator.start
            raise CompileError(span, message, "return it, or store it in an attribute")


def _check(call: TracedCall, trace: Trace, recording: Recording, is_reused: bool) -> None:
    snapshot, span = recording.snapshot, recording.locator.start
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the recorded run has given them
        expected = outcome(snapshot, lambda: call.run(call.fn, call.args))
        snapshot.restore()
        inputs = Snapshot()
        inputs.add(call.args[call.is_method :], "the inputs")
        try:
            found = outcome(snapshot, lambda: trace.function(*call.args))
            how = difference(expected, found)
        except Exception as error:
            how = f"it raises {type(error).__name__}: {error}"
        if how:
            hint = "the code may use what tracing cannot see: an iterator, or a library's state"
            raise CompileError(span, f"the trace differs from plain Python: {how}", hint)
        if is_reused and recording.guards.opening:
            inputs.restore()
            _check_second_call(call, trace, recording)


def _check_second_call(call: TracedCall, trace: Trace, recording: Recording) -> None:
    try:
        trace.function(*call.args)
    except TraceMismatch as error:
        if error.args[0].startswith(tuple(recording.guards.opening)):
            message = (
                f"the call changes what its own trace depends on. On a second call: {error.args[0]}"
            )
            hint = "call it once before tracing, if that settles its state; or use `script`"
            raise CompileError(recording.locator.start, message, hint) from None
    except Exception:  # plain Python would raise it too
        pass
