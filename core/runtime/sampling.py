"""Measure how a call's time is spread over its lines.

Profiled plans keep the mark of their line in one word, and a thread that needs no GIL reads it
thousands of times a second. That gives the share of each native line, and that of Python as a
whole. Only tracing tells Python's lines apart, and it slows them, so a second round of calls is
traced, and serves only to divide Python's share.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from recursive.core.backends.llvm import ir, jit
from recursive.core.backends.llvm.emit import I32, I64, POINTER, VOID, Code, Pointer, new_function
from recursive.core.backends.llvm.linker import Loaded
from recursive.core.base.trials import Meter
from recursive.core.support.line_marks import IDLE, IN_PYTHON, LineMarks, SourceLine
from recursive.core.support.threads import single_threaded

_PAUSE_MICROSECONDS = 50
_ENOUGH_SAMPLES, _ENOUGH_CALLS, _LOG_LENGTH = 2000, 8, 1 << 22
_SECONDS, _PATIENCE = 1.0, 5.0
"""How long a round may last, and how long if it still has no sample."""
_MOST_DISCARDED = 32
"""Of calls that compile something."""
_COST_OF_A_SAMPLE = 2e-4
"""In seconds, at most, for a call that has to share its CPU with the sampler."""
_WORTH_TRACING = 0.02
_MOST_FOR_AN_EVENT = 2e-6
"""In seconds. What the two rounds differ by beyond this is noise, and no cost of tracing."""
_COUNT, _STOP, _LOG = range(3)
"""The words that the sampler shares with Python."""


class _Round(NamedTuple):
    seconds: dict[int, float]
    """In one call, by what the word held."""
    events: dict[int, float]
    """Of tracing, in the same way."""

    def in_python(self) -> dict[int, float]:
        return {mark: spent for mark, spent in self.seconds.items() if mark <= IN_PYTHON}


class Sampler:
    """Makes `call` again and again, after `reset`. `meter` tells which calls have compiled."""

    def __init__(
        self, call: Callable[[], object], reset: Callable[[], None], marks: LineMarks, meter: Meter
    ) -> None:
        self._call, self._reset, self._marks, self._meter = call, reset, marks, meter

    def shares(self, lines: Sequence[SourceLine]) -> dict[SourceLine, float]:
        """Python's time goes to the innermost of `lines` that is running, or else to the first."""
        for line in lines:
            self._marks.mark_of(line)
        with single_threaded():
            plain = self._round(None)
            seconds, python = dict(plain.seconds), sum(plain.in_python().values())
            if python > _WORTH_TRACING * sum(seconds.values()):
                traced = _without_tracing(self._round(_Tracer(self._marks, lines)), python)
                if traced:
                    seconds = {mark: it for mark, it in seconds.items() if mark > 0} | traced
        named = {mark: line for line, mark in self._marks.marks.items()} | {IN_PYTHON: lines[0]}
        shares = dict.fromkeys(self._marks.marks, 0.0)
        total = sum(seconds.values())
        for mark, spent in seconds.items():
            shares[named[abs(mark)]] += spent / total
        return {line: min(share, 1.0) for line, share in shares.items()}

    def _round(self, tracer: _Tracer | None) -> _Round:
        sampled: list[tuple[float, list[int]]] = []
        events, count, calls, discarded = Counter[int](), 0, 0, 0
        quickest, start = math.inf, time.perf_counter()
        with _sampling(self._marks) as shared:
            while not calls or not _is_enough(count, calls, time.perf_counter() - start):
                self._reset()
                epoch, shared[_COUNT] = self._meter.epoch, 0
                with tracer.tracing() if tracer else nullcontext(()) as traced:
                    seconds = self._timed_call()
                if self._meter.epoch != epoch and discarded < _MOST_DISCARDED:
                    discarded, start = discarded + 1, start + seconds
                    continue
                calls += 1
                if seconds < quickest:
                    quickest = seconds
                    count = sum(len(log) for took, log in sampled if _is_undisturbed(took, seconds))
                if traced:
                    events.update(traced)
                if shared[_COUNT]:
                    sampled.append((seconds, log := shared[_LOG:][: shared[_COUNT]].tolist()))
                    count += len(log) if _is_undisturbed(seconds, quickest) else 0
        logs = [log for seconds, log in sampled if _is_undisturbed(seconds, quickest)]
        samples = Counter(itertools.chain(*logs or (log for _, log in sampled)))
        each = quickest / max(samples.total(), 1)  # the mean would depend on the machine's load
        return _Round(
            {mark: count * each for mark, count in samples.items()},
            {mark: count / calls for mark, count in events.items()},
        )

    def _timed_call(self) -> float:
        word, call, start = self._marks.word, self._call, time.perf_counter()
        word.value = IN_PYTHON
        result = call()
        word.value = IDLE
        del result  # only now, as freeing it is the caller's work
        return time.perf_counter() - start


def _is_undisturbed(seconds: float, quickest: float) -> bool:
    """The calls are alike. One that has waited for a CPU has all that time on one line."""
    return seconds < 2 * quickest + _COST_OF_A_SAMPLE


def _is_enough(samples: int, calls: int, seconds: float) -> bool:
    is_late = seconds > (_SECONDS if samples else _PATIENCE)
    return is_late or (samples >= _ENOUGH_SAMPLES and calls >= _ENOUGH_CALLS)


def _without_tracing(traced: _Round, untraced: float) -> dict[int, float]:
    """Divide Python's `untraced` time. What tracing has added is spread evenly over its events."""
    seconds, events = traced.in_python(), sum(traced.events.values())
    cost = min(max(sum(seconds.values()) - untraced, 0) / max(events, 1), _MOST_FOR_AN_EVENT)
    left = {mark: max(it - cost * traced.events.get(mark, 0), 0) for mark, it in seconds.items()}
    left = left if any(left.values()) else seconds
    return {mark: untraced * it / sum(left.values()) for mark, it in left.items()}


class _Tracer:
    """Keeps the word up to date while Python runs some lines."""

    def __init__(self, marks: LineMarks, lines: Sequence[SourceLine]) -> None:
        self._word, self._events = marks.word, Counter[int]()
        self._files: dict[str, dict[int, int]] = {}
        for path, number in lines:
            self._files.setdefault(path, {})[number] = -marks.mark_of((path, number))

    @contextmanager
    def tracing(self) -> Iterator[Counter[int]]:
        self._events, earlier = Counter(), sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield self._events
        finally:
            sys.settrace(earlier)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        word, events = self._word, self._events
        if (outer := word.value) != IDLE:
            events[outer] += 1
        if not (marks := self._files.get(frame.f_code.co_filename)):
            return None

        def on_line(frame: FrameType, event: str, argument: object) -> Any:
            word.value = mark = outer if event == "return" else marks.get(frame.f_lineno, outer)
            events[mark] += 1
            return on_line

        return on_line


@contextmanager
def _sampling(marks: LineMarks) -> Iterator[np.ndarray[Any, Any]]:
    shared = np.zeros(_LOG + _LOG_LENGTH, np.int64)
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(_sampler().address)
    memory = ctypes.byref(marks.word), shared.ctypes  # the thread keeps it alive, even past Ctrl-C
    thread = threading.Thread(target=run, args=memory, daemon=True)
    try:
        thread.start()
        yield shared
    finally:
        shared[_STOP] = 1
        if thread.is_alive():
            thread.join()


@functools.cache
def _sampler() -> Loaded:
    """Logs the word after each pause, until it is told to stop."""
    module = ir.Module()
    code = Code(new_function(module, "sample", VOID, [POINTER, POINTER], is_internal=False))
    word, shared = (Pointer(code, argument, I64) for argument in code.function.args)
    with code.loop() as leave_if:
        code.number("usleep", code.constant(_PAUSE_MICROSECONDS, I32))
        leave_if((shared + _STOP).load().ne(0))
        mark, count = word.load(), (shared + _COUNT).load()
        with code.when(mark.ne(IDLE) & (count < _LOG_LENGTH)):
            (shared + _LOG + count).store(mark)
            (shared + _COUNT).store(count + 1)
    code.give()
    return jit.load(module, "sample")
