"""The calls being inlined, and the deopt states from which the base tier can finish them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from recursive.core.analysis.liveness import Entry, ResumePoint
from recursive.core.base.program import Function
from recursive.core.base.tracebacks import takes_over
from recursive.core.ir import Graph, Node, Value
from recursive.core.specialise.boxing import Recipe
from recursive.core.specialise.flow import Label
from recursive.core.specialise.symbols import Symbol
from recursive.core.specialise.write_back import WriteBack
from recursive.core.support.recipes import Step, follow


@dataclass
class OpenLoop:
    done: Label
    next: Label
    remaining: Symbol | None
    """For a `for` loop, an iterable of the items after this one."""


@dataclass
class InlinedFrame:
    function: Function
    graph: Graph
    returned: Label
    node: Node
    """The node being specialised."""
    replacement: Symbol | None = None
    """What the call gives in place of what the function returns, as for `__init__`."""
    consumer: Callable[[Symbol], None] | None = None
    """Takes what a generator yields."""
    values: dict[Value, Symbol] = field(default_factory=dict)
    loops: dict[Node, OpenLoop] = field(default_factory=dict)


@dataclass(frozen=True)
class _SavedFrame:
    function: Function
    graph: Graph
    point: ResumePoint
    arguments: Sequence[Step]
    replacement: Step | None


class Resume:
    """Finishes a call in the base tier: rebuilds the objects, then runs the rest of each frame."""

    def __init__(
        self, frames: Sequence[InlinedFrame], entry: Entry, recipe: Recipe, result: Value | None
    ) -> None:
        recipe.write_back()  # first, since an iterator over a dict notes its size
        stores = recipe.steps and WriteBack([*recipe.inputs.values()], recipe.steps)
        self.write_back = stores or None
        self._frames = [
            _save(frame, entry if frame is frames[-1] else Entry.INSIDE, recipe)
            for frame in reversed(frames)
        ]
        self._result = recipe.box(result) if result else None
        self._inputs, self._steps = list(recipe.inputs.values()), recipe.steps

    @takes_over
    def __call__(self, error: BaseException | None, *live: object) -> Any:
        return self.after_write_back(error, None, *live)

    @takes_over
    def after_write_back(
        self, error: BaseException | None, written: Sequence[object] | None, *live: object
    ) -> Any:
        """`written` has the objects that native code has made for `write_back`."""
        known = dict(zip(self._inputs, live, strict=True))
        if self.write_back and written is not None:
            known.update(zip(self.write_back.steps, written, strict=True))
        made = follow(self._steps, known)
        given = made[self._result] if self._result else None
        pending: Callable[[], Any] = functools.partial(_raise_or_give, error, given)
        for frame in self._frames:
            rest = frame.function.emit_resume(frame.graph, frame.point)
            pending = functools.partial(rest, pending, *(made[step] for step in frame.arguments))
            if frame.replacement:
                pending = functools.partial(_replace, pending, made[frame.replacement])
        return pending()


def _save(frame: InlinedFrame, entry: Entry, recipe: Recipe) -> _SavedFrame:
    point = frame.function.resume_point(frame.node, entry)
    remaining = [symbol for loop in point.open_loops if (symbol := frame.loops[loop].remaining)]
    symbols = [*remaining, *(frame.values[value] for value in point.live)]
    replacement = recipe.box(frame.replacement) if frame.replacement else None
    return _SavedFrame(frame.function, frame.graph, point, [*map(recipe.box, symbols)], replacement)


def _raise_or_give(error: BaseException | None, result: object) -> object:
    if error:
        raise error
    return result


def _replace(call: Callable[[], object], result: object) -> object:
    if (returned := call()) is not None:
        raise TypeError(f"__init__() should return None, not '{type(returned).__name__}'")
    return result
