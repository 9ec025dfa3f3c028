"""What type checkers are told of scripted functions. Nothing imports this at run time."""

from __future__ import annotations

from types import CodeType
from typing import TYPE_CHECKING, Generic, ParamSpec, Protocol, TypeVar

from recursive.binding.callables import ScriptFunction

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class PlainFunction(Protocol[P, R]):
    """As opposed to an object that has a `__call__`, which keeps its own type."""

    @property
    def __code__(self) -> CodeType: ...

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


if TYPE_CHECKING:

    class TypedFunction(ScriptFunction, Generic[P, R]):
        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
