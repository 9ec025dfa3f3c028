"""What earlier calls have shown, by the path from the arguments to each value."""

from __future__ import annotations

import zlib
from collections.abc import Hashable
from dataclasses import field, replace
from typing import TYPE_CHECKING, cast

from recursive.annotations.lazy_dataclasses import dataclass

if TYPE_CHECKING:
    from recursive.annotations.types import Array

_FEW_VALUES = 12
"""Of one string, which may each have a plan. That leaves room for a plan that takes the rest."""


@dataclass(frozen=True)
class Item:
    """The field of a list or dict with this index or key. Other fields are attribute names."""

    key: Hashable


@dataclass
class Profile:
    """The arguments of earlier plans. A size, int or string is a constant until another is seen."""

    _seen: dict[Hashable, object] = field(default_factory=dict)
    trusts_examples: bool = True
    """Whether the objects that are picked at run time may be assumed to keep their sizes."""
    calls_subroutines: bool = True
    texts: dict[str | bytes, None] = field(default_factory=dict)
    """Those from outside the graphs that have been taken for constants. They may be secrets."""
    varying: tuple[int, ...] = ()
    """The positions of the arguments that are expected to vary, so are constants in no plan."""

    def copy(self) -> Profile:
        return replace(self, _seen=dict(self._seen), texts=dict(self.texts))

    def key(self) -> Hashable:
        return frozenset(self._seen.items()), self.trusts_examples, self.calls_subroutines

    def note_constant(self, value: object) -> None:
        if isinstance(value, str | bytes):
            self.texts[value] = None

    def has_varied(self, path: Hashable, value: int | str) -> bool:
        if self._seen.setdefault(path, value) != value:
            self._seen[path] = None
        return self._seen[path] is None

    def is_among_few(self, path: Hashable, value: int | str, few: int = _FEW_VALUES) -> bool:
        """Whether this is one of the first `few` values here that have been asked about."""
        if isinstance(value, str):  # which may be a secret, and a profile goes to the disk
            value = zlib.crc32(value.encode(errors="surrogatepass"))
        seen = cast(tuple[object, ...], self._seen.get(key := (path, "values"), ()))
        if len(seen) < few and value not in seen:
            self._seen[key] = seen = (*seen, value)
        return value in seen

    def generalise(self, path: Hashable, array: Array) -> Array:
        shape = tuple(
            None if size != 1 and self.has_varied((path, array.rank, axis), size or 0) else size
            for axis, size in enumerate(array.shape)
        )
        return replace(array, shape=shape)
