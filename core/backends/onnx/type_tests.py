"""Find where code can tell that state has been given one type for all calls.

    self.total = 0                          in the model, a float from the start
    isinstance(self.total, float)           in Python, false until the first call is over

The code is specialised for each type that the state has in Python, and the answers are compared.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from recursive.annotations.types import Type
from recursive.core.ir import Node
from recursive.core.ops import python
from recursive.core.specialise.findings import Visit
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.symbols import Known
from recursive.core.support.errors import CompileError

Types = dict[str, Type]
_TESTS = (isinstance, type, hasattr, np.isscalar)
_REASON = "this tests the type of state that changes its type, and in ONNX it has only one"


def changed_answers(
    settled: Specialised, others: Iterable[Types], specialise: Callable[[Types], Specialised]
) -> list[CompileError]:
    """The type tests that answer otherwise for one of the `others` than for the settled types."""
    answers = _answers(settled.visits)
    spans = (
        site[-1].span
        for types in (others if answers else ())
        for site, found in _answers(specialise(types).visits).items()
        if found != answers.get(site, found)
    )
    hint = "give it one type, from its first value on"
    return [CompileError(span, _REASON, hint) for span in dict.fromkeys(spans)]


def _answers(visits: Iterable[Visit]) -> dict[tuple[Node, ...], set[object]]:
    """None stands for an answer that depends on the data."""
    found: dict[tuple[Node, ...], set[object]] = {}
    for visit in filter(_is_type_test, visits):
        answers = (it.value if isinstance(it, Known) else None for it in visit.results)
        found.setdefault(visit.site, set()).update(answers)
    return found


def _is_type_test(visit: Visit) -> bool:
    if visit.node.op is python.GETATTR:
        return bool(visit.node.attrs["name"] == "__class__")
    callee = visit.inputs[0] if visit.node.op is python.CALL else None
    return isinstance(callee, Known) and any(callee.value is test for test in _TESTS)
