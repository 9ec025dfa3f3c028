"""The calls being inlined, and the deopt states from which the base tier can finish them."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.analysis.liveness import ResumeAt, ResumePoint
from recursive.core.base.function import Function
from recursive.core.base.tracebacks import takes_over
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ops.subroutines import Unwinding
from recursive.core.specialise.boxing import Recipe, WriteBack
from recursive.core.specialise.findings import Visit
from recursive.core.specialise.flow import Label
from recursive.core.specialise.merges import Pattern
from recursive.core.specialise.symbols import Record, Symbol
from recursive.core.support.deopt_recipes import RecipeStep, follow

_OUR_FRAMES = 40
"""What resuming a frame may need of the recursion limit."""
_Rest = Callable[[BaseException | None, object], Any]
"""Finishes a native frame, given what the call that it was in has raised or returned."""


@dataclass
class OpenLoop:
    """Where the `break` and the `continue` of a generic loop lead."""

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
    finished: dict[Node, Sequence[Symbol]] = field(default_factory=dict)
    """The results of the next few nodes, if a call into Python has taken them in."""
    is_ours: bool = field(init=False)
    """Whether it is of the library's own Python, which users should not be shown."""

    def __post_init__(self) -> None:
        self.is_ours = str(self.function.namespace.get("__name__")).startswith("recursive.core.")


@dataclass(eq=False)
class Subroutine:
    """A function that is called, and not inlined: see `subroutines.py`."""

    function: Function
    records: Sequence[Record]
    """The objects that it shares with its callers."""
    inputs: Pattern
    outputs: Pattern = field(default_factory=dict)
    """The result, and the fields that it changes. Empty until a path returns."""
    body: Block = field(default_factory=Block)
    visits: Sequence[Visit] = ()
    is_open: bool = True
    """Whether its body is being specialised."""

    def __post_init__(self) -> None:
        generic = self.function.graph
        self.graph = Graph(generic.name, generic.qualified_name, generic.span)


@dataclass(frozen=True)
class SavedFrame:
    """An inlined call in a deopt state: where it resumes, and how to make its live values."""

    function: Function
    graph: Graph
    point: ResumePoint
    arguments: Sequence[RecipeStep]
    replacement: RecipeStep | None


class Resume:
    """Finishes a call in the base tier: rebuilds the objects, then runs the rest of each frame.

    A subroutine and its caller both have the objects that it is passed. The subroutine rebuilds
    them, as `shared`, and the caller has them `received`.
    """

    def __init__(
        self,
        frames: Sequence[InlinedFrame],
        entry: ResumeAt,
        recipe: Recipe,
        result: Symbol | None,
        received: Sequence[Record],
        shared: Sequence[Record],
    ) -> None:
        self._received = {record: recipe.given(record) for record in received}
        recipe.write_back()  # first, since an iterator over a dict notes its size
        stores = recipe.steps and WriteBack([*recipe.inputs.values()], recipe.steps)
        self.write_back = stores or None
        self._frames = [
            _save(frame, entry if frame is frames[-1] else ResumeAt.INSIDE, recipe)
            for frame in reversed(frames)
        ]
        self._result = recipe.box(result) if result else None
        self._shared = {record: recipe.box(record) for record in shared}
        self._inputs, self._steps = list(recipe.inputs.values()), recipe.steps

    @takes_over
    def __call__(self, error: BaseException | None, *live: object) -> Any:
        return self.after_write_back(error, None, *live)

    @takes_over
    def after_write_back(
        self, error: BaseException | None, written: Sequence[object] | None, *live: object
    ) -> Any:
        """`written` has the objects that native code has made for `write_back`."""
        exits: list[tuple[Resume, Sequence[object]]] = [(self, live)]
        while type(error) is Unwinding:
            resume, error, *inner = error.args
            exits.append((resume, inner))
        objects: dict[Record, object] = {}
        rests = [resume._rebuild(values, written, objects) for resume, values in reversed(exits)]
        if len(rests) == 1:
            return rests[0](error, None)
        room = sys.getrecursionlimit() - sum(1 for _ in traceback.walk_stack(None)) - _OUR_FRAMES
        return _unwind(rests, len(rests) - 1, room, error)

    def _rebuild(
        self,
        live: Sequence[object],
        written: Sequence[object] | None,
        objects: dict[Record, object],
    ) -> _Rest:
        known = dict(zip(self._inputs, live, strict=True))
        known.update((step, objects[record]) for record, step in self._received.items())
        if self.write_back and written is not None:
            known.update(zip(self.write_back.steps, written, strict=True))
        made = follow(self._steps, known)
        objects.update((record, made[step]) for record, step in self._shared.items())
        return functools.partial(self._run, made)

    @takes_over
    def _run(self, made: dict[RecipeStep, Any], error: BaseException | None, result: object) -> Any:
        pending = self.outcome(error, made[self._result] if self._result else result)
        for frame in self._frames:
            rest = self.rest_of(frame)
            pending = functools.partial(rest, pending, *(made[step] for step in frame.arguments))
            if frame.replacement:
                pending = functools.partial(_replace, pending, made[frame.replacement])
        return pending()

    def outcome(self, error: BaseException | None, result: Any) -> Callable[[], Any]:
        """What the innermost frame calls first."""
        return functools.partial(_raise_or_give, error, result)

    def rest_of(self, frame: SavedFrame) -> Callable[..., Any]:
        return frame.function.emit_resume(frame.graph, frame.point)


def _unwind(rests: Sequence[_Rest], last: int, room: int, error: BaseException | None) -> Any:
    """Run the rests of native frames up to `last`, innermost first, each with the one's outcome.

    None runs inside another, since that would use up the C stack. This recurses instead, while
    there is room, so that each is about as deep as it would be in Python.
    """
    result, first = None, last if last and room > 0 else 0
    if first:
        try:
            result, error = _unwind(rests, last - 1, room - 1, error), None
        except BaseException as raised:
            error = raised
    for rest in rests[first:last]:
        try:
            result, error = rest(error, result), None
        except BaseException as raised:
            error = raised
    return rests[last](error, result)


def _save(frame: InlinedFrame, entry: ResumeAt, recipe: Recipe) -> SavedFrame:
    point = frame.function.resume_point(frame.node, entry)
    remaining = [symbol for loop in point.open_loops if (symbol := frame.loops[loop].remaining)]
    symbols = [*remaining, *(frame.values[value] for value in point.live)]
    replacement = recipe.box(frame.replacement) if frame.replacement else None
    arguments = tuple(map(recipe.box, symbols))
    return SavedFrame(frame.function, frame.graph, point, arguments, replacement)


def _raise_or_give(error: BaseException | None, result: object) -> object:
    if error:
        raise error
    return result


def _replace(call: Callable[[], object], result: object) -> object:
    if (returned := call()) is not None:
        raise TypeError(f"__init__() should return None, not '{type(returned).__name__}'")
    return result
