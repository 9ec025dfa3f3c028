"""Archives: one file with a program's code and state. `docs/format.md` specifies it.

`survey` turns objects into records and `table` turns them back, by the rules in `kinds`.
"""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from recursive.binding.archiving import Archives
from recursive.core.support.locking import COMPILER

if TYPE_CHECKING:
    from recursive.archive.container import Permissions
    from recursive.core.support.files import File

# The rest of the package is imported on first use, to keep `import recursive` quick.


def load(
    file: File, extra_files: MutableMapping[str, Any] | None = None, allow: Iterable[str] = ()
) -> Any:
    """Read what `save` wrote. Neither the original classes nor their source are needed.

    The keys of `extra_files` are given their files' bytes. `allow` names the modules that the
    code may use, beyond the safe ones.
    """
    from recursive.archive import loading

    return loading.load(file, extra_files, allow)


def reduce(scripted: Any) -> tuple[Any, ...]:
    """How `pickle` saves a scripted module or function. A loaded one stays confined."""
    from recursive.archive import ties

    return ties.reduce(scripted)


def unpickle(
    archive: bytes,
    allow: Permissions,
    shared: Mapping[int, Any] | None = None,
    mark: object = None,
    omitted: Mapping[int, Any] | None = None,
) -> Any:
    with COMPILER:  # or a fork could leave its child with half an import
        from recursive.archive import unpickling

    return unpickling.unpickle(archive, allow, shared or {}, omitted or {})


def token(scripted: Any) -> str:
    """Equal for equal code, state and permissions. Dask names its tasks by it."""
    from recursive.archive import saving

    allow = saving.save(scripted, archive := io.BytesIO(), None).permissions
    (digest := hashlib.sha256(archive.getbuffer())).update(repr(allow).encode())
    return digest.hexdigest()


def save(scripted: Any, file: File, extra_files: Mapping[str, str | bytes] | None = None) -> None:
    from recursive.archive import saving

    saving.save(scripted, file, extra_files)


Archives.save, Archives.reduce, Archives.token = save, reduce, token
