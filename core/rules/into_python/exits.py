"""The side exits at calls into Python. Each teaches the profile something, and goes on natively."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from recursive.annotations.types import DYNAMIC
from recursive.core.analysis.liveness import ResumeAt
from recursive.core.analysis.queries import bodies_around
from recursive.core.base import continuations
from recursive.core.base.call_profile import CallProfile, SiteProfile
from recursive.core.base.tracebacks import takes_over
from recursive.core.ir import Node
from recursive.core.ops import control
from recursive.core.ops.python import UNBOUND
from recursive.core.rules import Context, Symbol
from recursive.core.rules.into_python import outlining, results
from recursive.core.specialise import iteration, symbols
from recursive.core.specialise.boxing import Recipe
from recursive.core.specialise.findings import PythonCall
from recursive.core.specialise.frames import InlinedFrame, Resume, SavedFrame
from recursive.core.specialise.symbols import Built, Known

MAX_EXITS = 5
"""From one call, after which it becomes a graph break."""
_DESCRIBED = (iteration.skip, iter, enumerate, zip)


def refuse(profile: CallProfile, site: SiteProfile) -> None:
    """The plan that is running finds this at its next safepoint."""
    site.is_refused = True
    profile.revise()


class _ContinuingResume(Resume):
    """Finishes each frame in a continuation, which may be native, and not in the base tier."""

    def rest_of(self, frame: SavedFrame) -> Callable[..., Any]:
        return functools.partial(
            continuations.resume_in_continuation, frame.function, frame.graph, frame.point
        )


class EarlyTrap(_ContinuingResume):
    """A trap where no call can be made. It goes back to an `earlier` deopt state, as guards do."""

    def __init__(self, earlier: Resume, profile: CallProfile, site: SiteProfile) -> None:
        vars(self).update(vars(earlier))
        self._profile, self._site = profile, site

    def outcome(self, error: BaseException | None, result: Any) -> Callable[[], Any]:
        self._profile.traps_taken += 1
        refuse(self._profile, self._site)
        return super().outcome(error, result)


class _ExitAtCall(_ContinuingResume):
    """A side exit that resumes just after a call into Python, with that call's result."""

    def __init__(
        self, cx: Context, call: PythonCall, stub: object, recipe: Recipe, result: Symbol
    ) -> None:
        frame, self._profile = cx.frame, cx.frame.function.call_profile
        self._site, self._nodes = self._profile.site(frame.node), call.nodes
        self._scope = getattr(stub, "__globals__", None)
        frames = [*map(_with_descriptions, cx.frames[cx.activation.first_frame :])]
        frames[-1].node = call.nodes[-1]
        super().__init__(frames, ResumeAt.INSIDE, recipe, result, (), cx.activation.shared)

    def _note(self, result: object) -> None:
        site = self._site
        if not outlining.is_statement(self._nodes):
            site.form = results.widened(site.form, result)
        if site.form == DYNAMIC:
            whole = outlining.extent(self._nodes[0], set(), is_widened=True)
            site.is_refused |= len(whole) <= len(self._nodes)
            site.form, site.is_widened = None, True

    def _without_stub(self, error: BaseException) -> BaseException:
        """The frame that resumes takes its place in the traceback."""
        entry = error.__traceback__
        while entry and entry.tb_frame.f_globals is not self._scope:
            entry = entry.tb_next
        return BaseException.with_traceback(error, entry.tb_next) if entry else error


class Trap(_ExitAtCall):
    """Its `result` is the call, which has not been made."""

    def outcome(self, error: BaseException | None, call: Any) -> Callable[[], Any]:
        self._profile.traps_taken += 1
        self._site.is_reached = True
        self._profile.revise()
        return functools.partial(self._call, call)

    @takes_over
    def _call(self, call: Callable[[], object]) -> object:
        try:
            result = call()
        except BaseException as error:
            self._without_stub(error)
            raise
        self._note(result)
        self._profile.revise()
        return result


class AfterCall(_ExitAtCall):
    """The call has raised, or given something new, or changed what the plan relies on."""

    def __init__(
        self, cx: Context, call: PythonCall, stub: object, recipe: Recipe, result: Symbol
    ) -> None:
        super().__init__(cx, call, stub, recipe, result)
        self._names = cx.assumptions.names
        self._may_be_caught = any(bodies_around(it.node, control.TRY) for it in cx.frames)

    def outcome(self, error: BaseException | None, result: Any) -> Callable[[], Any]:
        profile, site = self._profile, self._site
        site.exits += self._may_be_caught or not error
        if not error:
            self._note(result)
            for namespace, values in self._names.values():
                if namespace is not profile.version:
                    rebound = (it for it in values if namespace.get(it, UNBOUND) is not values[it])
                    profile.changed.update(rebound)
            profile.revise()
        if site.exits >= MAX_EXITS:
            refuse(profile, site)
        return super().outcome(error and self._without_stub(error), result)


def _with_descriptions(frame: InlinedFrame) -> InlinedFrame:
    def described(node: Node) -> Any:
        loop = frame.loops[node]
        if loop.remaining and _can_describe(loop.remaining):
            return replace(loop, remaining=_description(loop.remaining))
        return loop

    return replace(
        frame, loops={it: described(it) for it in frame.node.ancestors() if it in frame.loops}
    )


def _can_describe(source: Symbol) -> bool:
    """Whether it goes by position, so that it is the same whenever it is made."""
    if symbols.is_built(source, *_DESCRIBED):
        return all(map(_can_describe, source.parts))
    if symbols.is_array(source) or symbols.scalar_type(source):
        return True
    return not symbols.is_dynamic(source) and symbols.class_of(source) in (range, list, tuple, str)


def _description(source: Symbol) -> Symbol:
    if not symbols.is_built(source, *_DESCRIBED):
        return source
    parts: Sequence[Symbol] = [Known(source.maker), *map(_description, source.parts)]
    return Built(functools.partial, tuple(parts))
