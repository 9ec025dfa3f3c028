"""`differentiate`, the intrinsic that a gradient function calls."""

from __future__ import annotations

import functools
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

from recursive.core.base.program import Program
from recursive.core.objects.gradients import Positions
from recursive.state.parameters import guard_for

if TYPE_CHECKING:
    from recursive.core.autodiff.cache import Derivatives


def differentiate(function: FunctionType, wrt: Positions, /, *args: Any, **kwargs: Any) -> Any:
    """The result of `function(*args, **kwargs)`, and its gradient for the arguments at `wrt`.

    Compiled code does not run this body: it uses the derivatives of its own program.
    """
    return derivatives_of(_plain_program()).call(function, wrt, *args, **kwargs)


def derivatives_of(program: Program) -> Derivatives:
    return cast("Derivatives", program.intrinsic(differentiate))


def _new_derivatives(program: Program) -> Derivatives:
    from recursive.core.autodiff.cache import Derivatives  # late: few programs have any

    return Derivatives(program, guard_for)


INTRINSICS = {differentiate: _new_derivatives}
_plain_program = functools.cache(lambda: Program(intrinsics=INTRINSICS))
