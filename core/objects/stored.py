"""What the compiler knows about code that came out of an archive, and what it must ask.

Such a function has no source file. Its globals hold a `Stored`, which has its graph and the
`Policy` that confines it. `core/sandbox` implements that, and refuses by raising an exception.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from enum import Enum
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar
from weakref import WeakKeyDictionary, ref

from recursive.annotations.lazy_dataclasses import dataclass

if TYPE_CHECKING:
    from recursive.core.ir import Graph, Node

STORED = "<stored>"
"""The key in a loaded module's globals. No source can spell it."""

OVERLOADS = "_recursive_overloads"
"""The attribute of a loaded function that stands in for the registry of `typing.overload`."""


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
    """What the tiers ask before confined code may use a name, an attribute or a callable."""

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
        """What confined code gets for a value: the value itself, or a proxy."""

    def admit_global(self, name: str, value: object) -> Any: ...

    def foresee(self, node: Node, subject: object) -> object:
        """Raise if `node`, which is sure to run, is forbidden. Else give its result.

        `subject` is its first input. Both are `ABSENT` where they are not known.
        """


class CheckingProxy:
    """A proxy that checks the arguments of `original`."""

    __slots__ = ()
    original: Any


def unguarded(value: Any) -> Any:
    """The object behind a guard. Confined code must never get to see the result."""
    return value.original if issubclass(type(value), CheckingProxy) else value


class HasGraph(Protocol):
    @property
    def graph(self) -> Graph: ...


class ClassCache(dict[tuple[object, object], object]):
    """The `weakly_cached` cache for the classes of one archive, kept alive only by its code.

    An entry often refers to its class, so in a global cache it would keep every loaded program.
    """

    _homes: ClassVar[WeakKeyDictionary[object, ref[ClassCache]]] = WeakKeyDictionary()
    marshaller: Marshaller | None = None
    """That of the archive, in whichever session its code and its objects have ended up."""

    def adopt(self, cls: type) -> None:
        self._homes[cls] = ref(self)

    @classmethod
    def about(cls, subject: object) -> ClassCache | None:
        home = cls._homes.get(subject)
        return home() if home else None


def is_loaded_enum(value: object) -> bool:
    return issubclass(type(value), Enum) and ClassCache.about(type(value)) is not None


class Marshaller(abc.ABC):
    """Translates the values that pass between loaded code and all other code."""

    __slots__ = ("intercepts",)
    intercepts: bool
    """Whether even calls with only numbers and arrays must come to `call`."""

    @abc.abstractmethod
    def call(self, callee: Callable[..., Any], skipped: int, /, *args: Any, **kwargs: Any) -> Any:
        """The first `skipped` arguments are the program's own already."""

    @abc.abstractmethod
    def inward(self, value: Any) -> Any:
        """For a value that the caller stores in the program's state, or asks about."""

    @abc.abstractmethod
    def outward(self, value: Any, is_state: bool = False) -> Any:
        """For a result, or for part of the state, which the caller may go on to change."""

    @abc.abstractmethod
    def outward_error(self, error: BaseException) -> BaseException:
        """What to raise, if a call that has not come to `call` ends in this error."""

    @abc.abstractmethod
    def flush(self) -> None:
        """Carry the caller's changes into the program's state, before that is saved or copied."""

    @abc.abstractmethod
    def adopt(self, program: object) -> None:
        """Note a program that is entered only by way of this marshaller."""

    @abc.abstractmethod
    def stands_before(self, program: object) -> bool:
        """Whether the calls that this program makes into the loaded code need translating."""


@dataclass(eq=False)
class Stored:
    """What the globals of a loaded module hold under `STORED`."""

    module: ModuleType
    sandbox: Policy | None
    """The one sandbox that this code may be compiled in, or None if it is trusted."""
    live: frozenset[str]
    """The globals that some code of the original module rebinds."""
    facts: ClassCache
    code: dict[int, HasGraph] = field(default_factory=dict)
    """By the identity of the code object."""


def stored_in(namespace: Mapping[str, Any]) -> Stored | None:
    stored = namespace.get(STORED)
    return stored if type(stored) is Stored else None


def marshaller_of(namespace: Mapping[str, Any]) -> Marshaller | None:
    stored = stored_in(namespace)
    return stored.facts.marshaller if stored else None
