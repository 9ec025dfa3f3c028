"""What `explain` gives: whether a call is native, and by source line what is not."""

from __future__ import annotations

import html
from collections.abc import Iterator

from recursive.core.ir import Graph
from recursive.core.passes.memory import describe_allocations
from recursive.core.specialise.flow import Blocker
from recursive.core.specialise.specialiser import Specialised


class Report:
    """For a function that is not compiled, `outcome` says why, as in "is marked `@ignore`"."""

    def __init__(self, name: str, outcome: Specialised | str, optimize: bool = True) -> None:
        result, self._why = (None, outcome) if isinstance(outcome, str) else (outcome, "")
        self.graph: Graph | None = result.graph if result else None
        blockers = result.obstacles if result else ()
        by_line = {(str(found.span), found.reason): found for found in blockers}
        self.blockers: list[Blocker] = list(by_line.values())
        """What stays outside native code, each with its `span` and `reason`."""
        self._name, self._optimize, self._returns = name, optimize, bool(result and result.returns)
        self.fully_native = optimize and self._returns and not blockers

    def __str__(self) -> str:
        return "\n".join(self._lines())

    __repr__ = __str__

    def to_html(self) -> str:
        title, text = html.escape(self._name), html.escape(str(self))
        return f'<!doctype html><meta charset="utf-8"><title>{title}</title><pre>{text}</pre>'

    def _lines(self) -> Iterator[str]:
        name = self._name
        if not self.graph:
            yield f"{name} is not fully native: it {self._why}"
        elif not self._optimize:
            yield f"{name} runs through NumPy, because of `optimize=False`"
        elif self.blockers:
            yield f"{name} is not fully native. These run through Python and NumPy:"
            for blocker in self.blockers:
                yield from _describe(blocker)
            yield "The code between them is specialised on the values that arrive."
        elif not self._returns:
            yield f"{name} raises an exception for these arguments"
        else:
            yield f"{name} is fully native"
            yield from (f"  {note}" for note in describe_allocations(self.graph))


def _describe(blocker: Blocker) -> Iterator[str]:
    yield f"  {blocker.span}: {blocker.reason}"
    yield f"      {blocker.span.text.strip()}"
    yield from (f"      {call}" for call in blocker.calls if call.span)
