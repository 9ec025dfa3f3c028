"""The assignments that are pending at a deopt state, to be made before any Python code can look."""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from recursive.core.support.recipes import Flat, Step, flatten

_READERS: dict[object, Callable[..., Any]] = {
    object.__setattr__: object.__getattribute__,
    operator.setitem: operator.getitem,
}
_MUTABLE = (list, dict, types.CellType, types.SimpleNamespace, object.__new__)


class WriteBack:
    """The start of a side exit's recipe. Its inputs are the first of the deopt state's."""

    def __init__(self, inputs: Sequence[Step], steps: Sequence[Step]) -> None:
        self.count, self.steps = len(inputs), [*inputs, *steps]

    @cached_property
    def stores(self) -> Flat:
        """Gives the object of each of `steps`."""
        return flatten(self.steps[: self.count], self.steps)

    @cached_property
    def reads(self) -> Flat:
        """From those objects, gives what changes if Python overwrites a store or uses a new object.

        Native code goes on with its own copy of a new object, so one that Python keeps or changes
        ends the plan's run.
        """
        given = {step: Step() for step in self.steps}
        new = [step for step in self.steps if step.function in _MUTABLE]
        counts = [Step(sys.getrefcount, (given[step],)) for step in new]
        reads = [read for step in self.steps for read in _reads(step, given)]
        # Identities, since a reference would be counted. The stored objects stay alive meanwhile.
        identities = [Step(id, (read,)) for read in reads]
        lengths = [Step(len, (given[step],)) for step in new if step.function in (list, dict)]
        return flatten([*given.values()], [*counts, *lengths, *identities])


def _reads(step: Step, given: dict[Step, Step]) -> Iterator[Step]:
    if reader := _READERS.get(step.function):
        yield Step(reader, tuple(given[argument] for argument in step.arguments[:2]))
    elif step.function is list:
        for index in range(len(step.arguments[0].arguments)):
            yield Step(operator.getitem, (given[step], Step(constant=index)))
