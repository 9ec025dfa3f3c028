"""What the tiers ask before confined code may use a name, an attribute or a callable.

`core/sandbox` implements these protocols and makes every decision. A refusal is an exception.
"""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from types import ModuleType
from typing import Any, Protocol, TypeVar

from recursive.core.ir import Node

ContextT = TypeVar("ContextT", contravariant=True)
SymbolT = TypeVar("SymbolT")

ATTRIBUTE_HOOKS = ("__getattr__", "__getattribute__")
"""Methods that could make up any special attribute. Generated code keeps them from it, by name."""


class AttributePolicy(Protocol):
    readable: dict[str, set[type]]
    """By name, the classes whose instances are known to need no check. The sets grow."""
    writable: dict[str, set[type]]

    def is_special(self, name: str) -> bool:
        """Whether every read of this attribute must go through `read`."""

    def read(self, owner: Any, name: str) -> Any: ...

    def gate(self, owner: object, name: str) -> Any:
        """An object on which Python's own look-up of `name`, which is not special, is safe."""

    def write_gate(self, owner: object, name: str) -> Any:
        """An object on which Python's own assignment or deletion of `name` is safe."""

    def is_reserved(self, hook: str, name: object) -> bool:
        """Whether one of `ATTRIBUTE_HOOKS` must leave this name to `read_reserved`."""

    def read_reserved(self, owner: object, name: str) -> object: ...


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
    def refusal(self) -> type[Exception]:
        """No handler in confined code may catch this."""

    @property
    def attributes(self) -> AttributePolicy: ...

    @property
    def native(self) -> NativePolicy[Any, Any]: ...

    def allows(self, module: str) -> bool: ...

    def confines(self, namespace: dict[str, Any]) -> bool:
        """Whether the functions that have these globals are confined."""

    def admit(self, value: Any) -> Any:
        """What confined code gets for a value: the value itself, or a stand-in."""

    def admit_global(self, name: str, value: object) -> Any: ...

    def check_global(self, name: str) -> None:
        """Call before confined code assigns or deletes a global."""

    def view_globals(self, namespace: dict[str, Any]) -> MutableMapping[str, Any]:
        """What confined code gets for `globals()`."""

    def member(self, module: ModuleType, name: str) -> Any: ...

    def import_name(
        self, namespace: dict[str, Any], module: Any, level: Any, name: Any
    ) -> object: ...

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
