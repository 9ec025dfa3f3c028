"""The hooks by which scripted objects are saved and pickled. `recursive.archive` sets them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    from recursive.core.support.files import File


class Archives:
    """Filled in when `recursive.archive` is imported, as it is before anything is scripted."""

    save: ClassVar[Callable[[Any, File, Mapping[str, str | bytes] | None], object]]
    reduce: ClassVar[Callable[[Any], tuple[Any, ...]]]
    token: ClassVar[Callable[[Any], str]]


class Marshaller(Protocol):
    """Translates the values that pass between Python and code that was loaded from an archive."""

    diverting: list[bool]
    """Its one item says whether even calls with only numbers and arrays must come to `call`."""

    def call(self, callee: Callable[..., Any], skipped: int, /, *args: Any, **kwargs: Any) -> Any:
        """The first `skipped` arguments are the program's own already."""

    def inward(self, value: Any) -> Any:
        """For a value that the caller stores in the program's state, or asks about."""

    def outward(self, value: Any, is_state: bool = False) -> Any:
        """For a result, or for part of the state, which the caller may go on to change."""

    def flush(self) -> None:
        """Carry the caller's changes into the program's state, before that is saved or copied."""
