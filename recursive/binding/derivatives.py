"""The intrinsics: `differentiate`, which a gradient function calls, and the list of parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

from recursive.core.base.program import Intrinsic, Program
from recursive.core.objects.gradients import Positions
from recursive.state.parameters import guard_for
from recursive.state.tree import list_parameters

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


class _Listing:
    """`Module.parameters` is plain Python in the base tier."""

    def __init__(self, program: Program) -> None:
        self.call = list_parameters

    @property
    def inline(self) -> Callable[..., Any]:
        from recursive.binding.listings import inline  # late: it brings in the specialiser

        return inline

    def clear(self) -> None:
        pass


INTRINSICS: dict[Any, Callable[[Program], Intrinsic]] = {
    differentiate: _new_derivatives,
    list_parameters: _Listing,
}
_plain_program = functools.cache(lambda: Program(intrinsics=INTRINSICS))
