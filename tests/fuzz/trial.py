"""Checks one program, by the route that it names."""

import hashlib
import importlib
import linecache
import math
import os
import random
import re
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from types import CodeType
from unittest import mock

from differential import everything_is_large
from fuzz.exactness import Watch
from fuzz.verdict import Verdict

from recursive.core.backends.cpython import frame, lowering
from recursive.core.backends.llvm.tiers import QuickCode
from recursive.core.base import trials
from recursive.core.passes import safepoints
from recursive.core.rules.into_python import choosing
from recursive.core.runtime import plan_cache, plans

MOVING, OPTIMISED = 0.3, 0.3
"""The shares of the programs that change tiers in their loops, and that have no quick code."""


@dataclass(frozen=True)
class Trial:
    source: str
    code: CodeType
    is_loose: bool
    count: int
    """How many calls, from the first, have only one right answer."""
    loss_is_rounded: bool
    rng: random.Random
    """For a route's own choices. It is the same for a program and for what that is reduced to."""


def tags(source):
    """The program's route, and its features."""
    return re.findall(r"'(.*?)'", re.search("^ROUTE, .*", source, re.MULTILINE)[0])


def check(source):
    """Raises unless the route gives what Python gives, or refuses at a line."""
    route, *features = tags(source)
    # An export may fail where Python has an infinity, a NaN or a large int.
    watch = Watch(source, route in ("onnx", "c"))
    if not (count := watch.count_exact_calls()):
        return Verdict()
    path = f"<program_{hashlib.sha1(source.encode()).hexdigest()[:8]}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    rng = random.Random(seed := re.search(r"self\.weight, .*", source)[0])
    trial_calls = 1 if random.Random(f"floor {seed}").random() < 0.2 else trials.CALLS
    code = compile(source, path, "exec")
    trial = Trial(source, code, "loose" in features, count, watch.loss_is_rounded, rng)
    check_route = importlib.import_module(f"fuzz.routes.{route}").check  # late, as some are slow
    with (
        everything_is_large() if rng.random() < 0.5 else nullcontext(),
        mock.patch.object(plan_cache, "WARM_UP", 0),  # so that a few calls reach every region
        mock.patch.object(trials, "CALLS", trial_calls),  # so that some reach the floor
        _pauses_after(100) if "signals" in features or rng.random() < 0.2 else nullcontext(),
        _tiers(rng.random()) as moves,
        _free_calls() if rng.random() < 0.7 else nullcontext(),
        mock.patch.object(plans, "build", wraps=plans.build) as build,
    ):
        verdict = check_route(trial)
    return replace(verdict, plans=build.call_count, has_moved=any(moves))


@contextmanager
def _tiers(draw):
    """Few programs get hot, and some faults show only once LLVM has optimised.

    Gives the addresses at which calls have gone on in optimised code.
    """
    moves, resumption = [], QuickCode.resumption

    def move(code, block):
        moves.append(address := resumption(code, block))
        return address

    with ExitStack() as patches:
        patch = patches.enter_context
        patch(mock.patch.object(QuickCode, "resumption", move))
        if draw < MOVING:
            patch(_pauses_after(int(draw / MOVING * 4) ** 3))  # in the first trip, or a later one
            patch(mock.patch.object(safepoints, "MAX_WORK", 0))
            patch(mock.patch.object(QuickCode, "hasten", lambda _: None))  # so each call moves
        elif draw < MOVING + OPTIMISED:
            patch(mock.patch.dict(os.environ, RECURSIVE_NO_QUICK_CODE="1"))
        yield moves


def _free_calls():
    """Have even the smallest loops call into Python, and not be cut."""
    return mock.patch.multiple(choosing, _CALL=0, _LARGE_SAVING=math.inf)


@contextmanager
def _pauses_after(work):
    """Have short loops pause for signal handlers and other threads, as long ones do."""
    with (
        mock.patch.object(frame, "SAFEPOINT_INTERVAL", work),
        mock.patch.object(lowering, "SAFEPOINT_INTERVAL", work),
    ):
        yield
