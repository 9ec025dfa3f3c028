"""What the tiers ask before confined code may use a name, an attribute or a callable.

`core/sandbox` implements these protocols and makes every decision. A refusal is an exception.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from recursive.core.ir import Graph, Node

ContextT = TypeVar("ContextT", contravariant=True)
SymbolT = TypeVar("SymbolT")


class NativePolicy(Protocol[ContextT, SymbolT]):
    """For the specialiser, whose context and symbols these are. None means "as usual"."""

    def read(self, cx: ContextT, owner: SymbolT, name: str) -> SymbolT | None: ...

    def check_write(self, owner: SymbolT, name: str) -> None: ...

    def call(
        self, cx: ContextT, callee: Any, args: Sequence[SymbolT], kwargs: Mapping[str, SymbolT]
    ) -> SymbolT | None: ...


class Policy(Protocol):
    allow: frozenset[str]
    """The modules that the user has permitted."""

    @property
    def native(self) -> NativePolicy[Any, Any]: ...

    def emitter(self, emission: Any, graph: Graph) -> Any:
        """For the base tier's `Emission`, an `Emitter` whose code checks before it acts."""

    def allows(self, module: str) -> bool: ...

    def confines(self, namespace: dict[str, Any]) -> bool:
        """Whether the functions that have these globals are confined."""

    def admit(self, value: Any) -> Any:
        """What confined code gets for a value: the value itself, or a stand-in."""

    def admit_global(self, name: str, value: object) -> Any: ...

    def foresee(self, node: Node, subject: object) -> object:
        """Raise if `node`, which is sure to run, is forbidden. Else give its result.

        `subject` is its first input. Both are `ABSENT` where they are not known.
        """


class CheckedStandIn:
    """A stand-in that checks the arguments of `original`."""

    __slots__ = ()
    original: Any


def unguarded(value: Any) -> Any:
    """The object behind a guard. Confined code must never get to see the result."""
    return value.original if issubclass(type(value), CheckedStandIn) else value
