"""What confined code gets for `vars(x)` and `globals()`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any


class Namespace(MutableMapping[str, Any]):
    """A live view of a namespace. The real dict would take any name, with no check."""

    __slots__ = ("_admit", "_check_write", "_names")

    def __init__(
        self,
        names: dict[str, Any],
        check_write: Callable[[str], None],
        admit: Callable[[str, Any], Any] = lambda name, value: value,
    ) -> None:
        self._names, self._check_write, self._admit = names, check_write, admit

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return dict  # for `isinstance`

    def __getitem__(self, name: str) -> Any:
        return self._admit(name := exact(name), self._names[name])

    def __setitem__(self, name: str, value: Any) -> None:
        self._check_write(name := exact(name))
        self._names[name] = value

    def __delitem__(self, name: str) -> None:
        self._check_write(name := exact(name))
        del self._names[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __or__(self, other: dict[str, Any]) -> dict[str, Any]:
        return self.copy() | other

    def __repr__(self) -> str:
        return repr(self.copy())

    def popitem(self) -> tuple[str, Any]:
        name = next(reversed(self._names), "")
        return name, self.pop(name)

    def copy(self) -> dict[str, Any]:
        return {name: self[name] for name in self._names}


def exact(name: Any) -> str:
    """A subclass of `str` could pass a check as one name, and then be looked up as another."""
    if not issubclass(type(name), str):
        raise TypeError(f"attribute name must be string, not {type(name).__name__!r}")
    return str.__str__(name)
