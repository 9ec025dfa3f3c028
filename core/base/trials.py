"""Whether a function is better compiled, or left as the user's own.

Native code credits the program's `Meter` with the time that it saves, and the base tier charges it
with the time that it adds. Both are estimates from counts, in nanoseconds, so the same calls always
lead to the same verdict. A `Trial` reads the meter round some calls of one function.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

if TYPE_CHECKING:
    from recursive.core.support.line_marks import LineMarks

WATCHED, COMPILED, ORIGINAL = range(3)
"""What a call is to run. They are plain ints, which Python indexes with fastest."""

CALLS = 256
"""The length of a trial. It ends sooner if the function has lost `MAX_LOSS`."""
MAX_LOSS = 500_000


class Meter:
    """The nanoseconds that one program has saved and spent, compared with plain Python."""

    def __init__(self) -> None:
        self.saved = np.zeros(1, np.int64)
        """Native code adds to it."""
        self.spent = 0
        self.watchers = 0
        """The calls being watched. With none, the base tier need not count."""
        self.epoch = 0
        """Changes when the code does, which makes what has been measured of it worthless."""
        self.line_marks: LineMarks | None = None
        """Set before anything is compiled, if the program is made to be profiled."""
        self._trials: WeakValueDictionary[int, Trial] = WeakValueDictionary()

    def read(self) -> int:
        return self.saved.item() - self.spent

    def add(self, trial: Trial) -> None:
        self._trials[id(trial)] = trial

    def trials(self) -> list[Trial]:
        """The references are copied in one step, since another thread may be adding one."""
        return [trial for reference in self._trials.valuerefs() if (trial := reference())]


class Trial:
    """Native code reads `choice`, straight after the object's header. Slots go by their names."""

    __slots__ = ("__weakref__", "choice", "gain", "may_run_original", "meter", "seen")

    def __init__(self, meter: Meter, may_run_original: Callable[[], bool]) -> None:
        self.meter, self.may_run_original = meter, may_run_original
        self.reopen()
        meter.add(self)

    def reopen(self) -> None:
        self.choice, self.gain, self.seen = WATCHED, 0, 0

    def review(self) -> None:
        """The program has met more code."""
        if self.choice == ORIGINAL and not self.may_run_original():
            self.choice = COMPILED

    def watch(self, compiled: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self.choice != WATCHED:
            return compiled(*args, **kwargs)
        meter = self.meter
        epoch, before = meter.epoch, meter.read()
        self.choice = COMPILED  # so that a recursion is one call, and has no more frames
        meter.watchers += 1
        try:
            return compiled(*args, **kwargs)
        finally:
            meter.watchers -= 1
            self.choice = WATCHED
            if meter.epoch == epoch:
                self._count(meter.read() - before)
            else:
                self.gain = self.seen = 0

    def _count(self, gain: int) -> None:
        self.gain += gain
        self.seen += 1
        if self.gain <= 0:  # callers are judged as if it had already given way
            self.meter.spent += gain
        if self.seen >= CALLS or self.gain <= -MAX_LOSS:
            self.choice = ORIGINAL if self.gain <= 0 and self.may_run_original() else COMPILED


NO_TRIAL = Trial(Meter(), bool)
"""For code that has no original."""
NO_TRIAL.choice = COMPILED
