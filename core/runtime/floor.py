"""The user's own function, which takes the calls of an entry that gain nothing from being compiled.

Each kind of call that has no plan has a trial. Its verdict holds for arguments up to a few times as
large as it has seen, and for many times as many calls as it took.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from recursive.core.base.call_slot import CallSlot
from recursive.core.base.program import Program
from recursive.core.base.trials import COMPILED, ORIGINAL, WATCHED, Trial
from recursive.core.objects.checkers import wrapper_behind
from recursive.core.objects.kinds import Kinds, extent_of, instances_near
from recursive.core.objects.stored import stored_in
from recursive.core.runtime.negative_cache import BackOff
from recursive.core.runtime.originals import for_entry
from recursive.core.support.locking import compiler_at_work, on_demand

_MAX_KINDS = 256
_GROWTH, _MAX_LIMIT = 8, (1 << 63) - 1
_PATIENCE = 64
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class _Case:
    """The trial of one kind of call, and the extents of the arguments that its verdict covers."""

    def __init__(self, trial: Trial, count: int) -> None:
        self.trial, self.limits = trial, np.zeros(count, np.int64)
        self.calls = 0
        """Since the verdict."""

    def reopen(self) -> None:
        """Start all the program's trials again, since the callees may fare differently too."""
        self.calls = 0
        for trial in self.trial.meter.trials():
            trial.reopen()


Cases = dict[Kinds, _Case]
"""What the modules that enter one function have in common."""


class Floor:
    """Sends each call of an entry that has no plan to the residual code or to the original."""

    def __init__(self, fn: FunctionType, program: Program, cases: Cases) -> None:
        self._fn, self._program, self._cases = fn, program, cases
        self._has_settled, self._is_loaded = False, stored_in(fn.__globals__) is not None
        self._code, self._cell_count = fn.__code__, len(fn.__closure__ or ())

    def run(self, residual: CallSlot, kinds: Kinds, arguments: Sequence[object]) -> Any:
        case = self._case(kinds)
        for position, extent in enumerate(map(extent_of, arguments)):
            if extent >= case.limits.item(position):
                case.limits[position] = min((extent + 1) * _GROWTH, _MAX_LIMIT)
                case.reopen()
        if self._is_loaded:  # so it has no original
            case.trial.choice = COMPILED
        if case.trial.choice == ORIGINAL:
            return self._original(*arguments[self._cell_count :])
        result = case.trial.watch(residual.run, *arguments)
        if case.trial.choice != WATCHED and not self._has_settled:
            self._has_settled = True
            _compact(arguments)  # again, since regions have been compiled
        return result

    def takes(self, kinds: Kinds, arguments: Sequence[object]) -> bool:
        """Whether `run` would call the original."""
        if not (case := self._cases.get(kinds)) or case.trial.choice != ORIGINAL:
            return False
        return all(map(operator.lt, map(extent_of, arguments), case.limits.tolist()))

    def review(self, kinds: Kinds, arguments: Sequence[object], calls: int) -> None:
        """After so many calls, this kind still has no plan. The state may have changed."""
        if calls != 1:
            _compact(arguments)
        if (case := self._cases.get(kinds)) and case.trial.choice != WATCHED:
            self._has_settled = True
            case.calls += calls
            if case.calls >= _PATIENCE * case.trial.seen:
                case.reopen()

    def link(
        self,
        residual: CallSlot,
        kinds: Kinds,
        counter: BackOff,
        following: Callable[..., Any],
    ) -> Callable[..., Any]:
        """Native code that does what `run` would, whenever there is a verdict."""
        case, original = self._case(kinds), (self._original, self._cell_count)
        fields = kinds, case.limits, counter, case.trial, residual, *original, following
        link: Callable[..., Any] = _native().Bypass(*fields).builtin()
        return link

    def _case(self, kinds: Kinds) -> _Case:
        if not (case := self._cases.get(kinds)):
            if len(self._cases) >= _MAX_KINDS:
                self._cases.popitem()
            trial = Trial(
                self._program.meter, functools.partial(self._program.may_run_original, self._code)
            )
            case = self._cases.setdefault(kinds, _Case(trial, len(kinds)))
        return case

    @on_demand
    def _original(self) -> Callable[..., Any]:
        """It takes one positional argument for each parameter, as a plan does."""
        fn, code = self._fn, self._code
        if not (code.co_kwonlyargcount or code.co_flags & _VARIADIC):
            fn = wrapper_behind(fn) or fn
            made = FunctionType(for_entry(fn.__code__), fn.__globals__, closure=fn.__closure__)
            made.__kwdefaults__ = fn.__kwdefaults__  # where `beartype` keeps what it needs
            return made
        start, end = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        code = code.replace(
            co_argcount=end + (code.co_flags & _VARIADIC).bit_count(),
            co_kwonlyargcount=0,
            co_flags=code.co_flags & ~_VARIADIC,
        )
        flat = FunctionType(for_entry(code), fn.__globals__, closure=fn.__closure__)
        if start == end or not self._code.co_flags & inspect.CO_VARARGS:
            return flat
        # In a frame, `*args` comes after the keyword-only parameters.
        return lambda *it: flat(*it[:start], *it[start + 1 : end + 1], it[start], *it[end + 1 :])


def _compact(arguments: Sequence[object]) -> None:
    """Python is about to run on the state, and is slower on what `script` has looked into."""
    if instances := instances_near(arguments):
        _native().compactor()(*instances)


@functools.cache
def _native() -> ModuleType:
    with compiler_at_work():
        from recursive.core.backends.cpython import bypass

        bypass.prepare()
        return bypass
