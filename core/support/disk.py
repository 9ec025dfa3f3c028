"""The cache on disk, so that a later process need not make machine code and plans again.

An entry is a checksum and its contents, named by a digest of all that went into it. It appears by
a rename, so processes need no lock. Whatever goes wrong here costs only a recompile.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

from recursive.core.support.metrics import count
from recursive.core.support.switches import is_on

MAX_BYTES = 256 << 20
_LEAST_BYTES = 1024
"""What an entry counts as, so that their number is bounded too."""
_SUFFIX = ".code"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_WRITES_BETWEEN_TRIMS = 64
_writes = 0


def cached(key: str, generate: Callable[[], bytes]) -> bytes:
    """The code for `key`, which must hold everything that `generate` depends on."""
    if not is_in_use():
        return generate()
    if (code := read(key)) is None:
        count("machine code", "generated")
        write(key, code := generate())
    else:
        count("machine code", "found on disk")
    return code


def is_in_use() -> bool:
    return _folder() is not None


def may_skip_compiler() -> bool:
    """Whether to use whole plans. Whoever asks to see or to check its graphs wants it to run."""
    return not (is_on("DUMP") or is_on("VERIFY")) and is_in_use()


def read(key: str) -> bytes | None:
    return _read(path) if (path := _path(key)) else None


def write(key: str, entry: bytes) -> None:
    if path := _path(key):
        _write(path, entry)


def _path(key: str) -> Path | None:
    folder = _folder()
    return folder and folder / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def _folder() -> Path | None:
    """None if the cache is off, or if someone else could put code in it."""
    if (chosen := os.environ.get("RECURSIVE_CACHE_DIR")) == "":
        return None
    try:
        shared = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(chosen or Path(shared, "recursive"), "code")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the second if there is no home
        return None
    return folder if _is_private(status) else None


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        with open(path, "rb") as file:
            # Whoever can write to a folder further up can swap ours after it has been checked.
            entry = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return code if checksum == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    global _writes
    with contextlib.suppress(OSError):
        draft = path.with_stem(os.urandom(16).hex())  # trimmed, if left behind
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(_checksum(path, code) + code)
        os.replace(draft, path)
        if _writes % _WRITES_BETWEEN_TRIMS == 0:
            _trim(path.parent)
    _writes += 1


def _trim(folder: Path) -> None:
    entries = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):  # another process may be trimming too
            status = path.stat()
            entries.append((status.st_mtime_ns, max(status.st_size, _LEAST_BYTES), path))
    kept = 0
    for _, size, path in sorted(entries, reverse=True):
        if (kept := kept + size) > MAX_BYTES:
            path.unlink(missing_ok=True)
