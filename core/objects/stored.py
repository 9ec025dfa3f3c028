"""What the compiler knows about code that came out of an archive.

Such a function has no source file. Its globals hold a `Stored`, which has its graph.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar, Protocol
from weakref import WeakKeyDictionary, ref

from recursive.core.ir import Graph
from recursive.core.objects.policy import Policy

STORED = "<stored>"
"""The key in a loaded module's globals. No source can spell it."""

OVERLOADS = "_recursive_overloads"
"""The attribute of a loaded function that stands in for the registry of `typing.overload`."""


class HasGraph(Protocol):
    @property
    def graph(self) -> Graph: ...


class Facts(dict[tuple[object, object], object]):
    """The `weakly_cached` cache for the classes of one archive, kept alive only by its code.

    An entry often refers to its class, so in a global cache it would keep every loaded program.
    """

    _homes: ClassVar[WeakKeyDictionary[object, ref[Facts]]] = WeakKeyDictionary()

    def adopt(self, cls: type) -> None:
        self._homes[cls] = ref(self)

    @classmethod
    def about(cls, subject: object) -> Facts | None:
        home = cls._homes.get(subject)
        return home() if home else None


@dataclass(eq=False)
class Stored:
    module: ModuleType
    sandbox: Policy | None
    """The one sandbox that this code may be compiled in, or None if it is trusted."""
    live: frozenset[str]
    """The globals that some code of the original module rebinds."""
    facts: Facts
    code: dict[int, HasGraph] = field(default_factory=dict)
    """By the identity of the code object."""
    marshaller: Any = None
    """What Python's calls go through, in whichever session the code has ended up."""


def stored_in(namespace: Mapping[str, Any]) -> Stored | None:
    stored = namespace.get(STORED)
    return stored if type(stored) is Stored else None
