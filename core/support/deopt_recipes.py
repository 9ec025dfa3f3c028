"""How a deopt state makes, updates and reads again the objects that a plan keeps in registers.

A recipe is a straight line of calls, which Python or native code follows.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.support.reachable import depth_first


@dataclass(frozen=True, eq=False)
class RecipeStep:
    """One object of a recipe: a call, or with no function a constant or an input."""

    function: Callable[..., Any] | None = None
    arguments: tuple[RecipeStep, ...] = ()
    constant: object = None


def pack(*items: object) -> tuple[object, ...]:
    return items


def follow(
    steps: Iterable[RecipeStep], given: Mapping[RecipeStep, object]
) -> dict[RecipeStep, Any]:
    """Make each object that is not given."""
    made: dict[RecipeStep, Any] = dict(given)
    for step in steps:
        if step not in made:
            arguments = [made[argument] for argument in step.arguments]
            made[step] = step.function(*arguments) if step.function else step.constant
    return made


class FlatRecipe(NamedTuple):
    """A recipe that can be followed with no bytecode, and so with no signal handler in between.

    A list starts with the constants and then the inputs. Each call adds an item to it.
    """

    constants: tuple[object, ...]
    calls: tuple[tuple[Callable[..., Any] | None, Callable[..., Any]], ...]
    """A function, or None for `pack`, and what picks its arguments from the list."""


def flatten(inputs: Sequence[RecipeStep], outputs: Sequence[RecipeStep]) -> FlatRecipe:
    """Its last call packs the outputs. The others come in the order in which they are needed."""
    given, last = set(inputs), RecipeStep(pack, tuple(outputs))
    reached = depth_first(
        [last], lambda it: () if it in given else it.arguments, is_post_order=True
    )
    needed = [step for step in reached if step not in given]
    constants = [step for step in needed if not step.function]
    calls = [step for step in needed if step.function]
    positions = {step: i for i, step in enumerate([*constants, *inputs, *calls])}

    def picker(arguments: Sequence[RecipeStep]) -> Callable[..., Any]:
        indices = [positions[argument] for argument in arguments]
        if len(indices) > 1:
            return operator.itemgetter(*indices)
        return operator.itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))

    return FlatRecipe(
        tuple(step.constant for step in constants),
        tuple((None if it.function is pack else it.function, picker(it.arguments)) for it in calls),
    )


class Unwinding(BaseException):
    """The side exit of a subroutine, on its way to the plan's own. It is never raised.

    Its `args` are the deopt state's `_resume` and the arguments for that. Native code can make an
    exception with no bytecode, and so with no signal handler in between.
    """
