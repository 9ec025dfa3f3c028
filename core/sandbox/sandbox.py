"""Which objects confined code may hold."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any, Final

from recursive.core.errors import ArchiveError
from recursive.core.sandbox import catalogue, names
from recursive.core.sandbox.standins import Inert, unguarded


class Sandbox:
    EVERYTHING: Final = ("*",)
    name_of = staticmethod(names.name_of)

    def __init__(self, allow: Iterable[str] = ()) -> None:
        self.is_open = allow is self.EVERYTHING
        self.allow = frozenset([allow] if isinstance(allow, str) else allow)

    def resolve(self, name: str) -> Any:
        """The object for a global or for state. It may be a stand-in, even for a safe class."""
        module, _, path = name.partition(":")
        allowed = self.is_open or any(names.is_within(module, one) for one in self.allow)
        listed = catalogue.SAFE.get(module, ())
        if not (allowed or (listed and (not path or path in listed))):
            return Inert(name, module.partition(".")[0])
        try:
            found = importlib.import_module(module)
            for part in filter(None, path.split(".")):
                found = getattr(found, part)
        except (ImportError, AttributeError) as error:
            raise ArchiveError(f"the archive needs `{name}`: {error}") from None
        return found

    def resolve_class(self, name: str) -> type:
        """The real class, for a base, a metaclass or an instance. Never let loaded code see it."""
        if type(found := unguarded(self.resolve(name))) is Inert:
            raise found.refusal()
        if not isinstance(found, type):
            raise ArchiveError(f"`{name}` is not a class")
        return found

    def check_class(self, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        """Call before making a class from `namespace`, to which this may add guards."""

    def check_attribute(self, owner: object, name: str) -> None:
        """Call before restoring an attribute of an instance, a class or a function."""

    def read(self, owner: object, name: str) -> Any:
        """`getattr` as confined code does it: the way to restore a bound method."""
        return getattr(owner, name)
