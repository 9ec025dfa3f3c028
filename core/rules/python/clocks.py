"""The clocks of `time`, which controllers and filters read on every step."""

from __future__ import annotations

import functools
import time
from types import BuiltinFunctionType

from recursive.annotations.types import Scalar
from recursive.core.ops import objects
from recursive.core.rules.registry import rule
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import Symbol


def _read(clock: object, cls: type, cx: Context) -> Symbol:
    """A side exit may read it again, which is as if the first reading had come a little later."""
    reading = cx.ir.call_builtin(clock)
    return cx.ir.emit(objects.UNBOX, [reading, cx.ir.exit_target()], Scalar(cls))


for _name in ("monotonic", "perf_counter", "process_time", "time"):
    for _clock, _cls in ((getattr(time, _name), float), (getattr(time, f"{_name}_ns"), int)):
        if isinstance(_clock, BuiltinFunctionType):  # and not a test's stand-in
            rule(_clock)(functools.partial(_read, _clock, _cls))
