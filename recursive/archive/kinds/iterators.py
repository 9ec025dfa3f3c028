"""Iterators over sequences, which carry on from where they were."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from typing import Any

from recursive.archive.survey import Json, Survey, Unsavable
from recursive.archive.table import Fields, Making, Stage, remakes
from recursive.core.objects.parts import layout_of

_SEQUENCES = (list, tuple, range, str)
_EXAMPLES: tuple[Any, ...] = ([], (), range(0), "a", "é")


def reduced(value: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # for `itertools`, until Python 3.14
        return value.__reduce__()


def _describe(survey: Survey, iterator: Any) -> Json:
    _, (sequence,), *position = reduced(iterator)
    return {
        "kind": "iterator",
        "sequence": survey.value(sequence),
        "position": next(filter(None, position), 0),
    }


@remakes("iterator")
def _iterator(fields: Fields) -> Making:
    sequence = fields.value("sequence", _SEQUENCES)
    layout: Any = layout_of(type(sequence))
    yield (iterator := layout.__iter__(sequence))
    yield Stage.CLASSES  # a list is at its full length by now
    iterator.__setstate__(fields.integer("position"))


def _describe_cycle(survey: Survey, cycle: Any) -> Json:
    _, (source,), (seen, is_complete) = reduced(cycle)
    if type(source) not in DESCRIBERS:
        raise Unsavable(f"a `cycle` over a `{type(source).__name__}`")
    return {
        "kind": "cycle",
        "source": survey.essential(source),
        "is_complete": bool(is_complete),
        "state": {"seen": survey.values(seen)},
    }


@remakes("cycle")
def _cycle(fields: Fields) -> Making:
    cycle: Any = itertools.cycle(fields.value("source", tuple(DESCRIBERS)))
    yield cycle
    cycle.__setstate__((fields.state.values("seen"), fields.flag("is_complete")))


DESCRIBERS: dict[type, Callable[[Survey, Any], Json]] = {
    **{type(iter(example)): _describe for example in _EXAMPLES},
    itertools.cycle: _describe_cycle,
}
