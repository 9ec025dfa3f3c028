"""Machine code that is the same for every program comes from the disk if it can, as plans do."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from recursive.core.backends.cpython import tables
from recursive.core.backends.llvm.linker import Linked
from recursive.core.persistence import pickling
from recursive.core.persistence.fingerprints import Fingerprint
from recursive.core.support import disk, versions
from recursive.core.support.locking import compiler_at_work


def load_or_emit(name: str, emit: Callable[[], Sequence[Linked]]) -> Sequence[Linked]:
    with compiler_at_work():
        if not disk.may_skip_compiler():
            return emit()
        with pickling.unless_impossible():
            if entry := disk.read(versions.of_environment() + name):
                return tuple(pickling.unpack(entry, Fingerprint(), tables.SHARED)[0])
        code = tuple(emit())
        with pickling.unless_impossible():
            pickler = pickling.Pickler(Fingerprint(), tables.SHARED)
            entry = pickling.pack(pickler.fingerprint, pickler.dumps(code))
            disk.write(versions.of_environment() + name, entry)
        return code
