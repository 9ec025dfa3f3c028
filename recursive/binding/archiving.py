"""The hooks by which scripted objects are saved and pickled. `recursive.archive` sets them.

A module pickles itself as an archive, and an archive loads as a module, so one of the two has to be
bound late. A session cannot be handed these: calling a subclass of `ScriptModule` makes one here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from recursive.core.support.files import File


class Archives:
    """Filled in when `recursive.archive` is imported, as it is before anything is scripted."""

    save: ClassVar[Callable[[Any, File, Mapping[str, str | bytes] | None], object]]
    reduce: ClassVar[Callable[[Any], tuple[Any, ...]]]
    token: ClassVar[Callable[[Any], str]]
