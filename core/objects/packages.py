"""Which installed packages are large libraries: those that cost more to compile than they can gain.

The cost of a package is its lines of code. A use of files, threads or processes counts as many,
since such code is neither native nor fit for an archive. Its gain is its arithmetic. Both are
counted in its files, so the answer does not depend on what has been imported or run.

Code that is not installed is the user's, whatever its size. So is a package that imports us.
"""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from recursive.annotations.installed import package_path

MAX_LINES = 15_000
_MAX_BYTES = 2 << 20
"""With docstrings and comments. Past this there is no need to count."""
_FREE_LINES, _LINES_PER_OPERATOR, _LINES_PER_SYSTEM_USE = 2000, 16, 40

_STRING = rb'"""[^"]*(?:"(?!"")[^"]*)*"""|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_TEXT = b"|".join([rb"(?s)#[^\n]*", _STRING, _STRING.replace(b'"', b"'")])
_ARITHMETIC = rb"[\w)\]] ?(?:\*\*?|//?|-|@)=? ?[\w(.]"  # `+` and `%` mostly work on strings
_SYSTEM = rb"\b(?:multiprocessing|os|shutil|signal|socket|subprocess|sys|threading)\b"
_IMPORT_OF_US = rb"(?m)^[ \t]*(?:import recursive\b|from recursive[\w.]* import\b)"


@functools.cache
def lies_in_large_library(module: str, file: str) -> bool:
    """Of the module that has this name and this file."""
    home = package_path(module, file)
    return home is not None and _is_large(home)


@functools.cache
def _is_large(home: str) -> bool:
    kept, size = [], 0
    for source in map(_read, _files_of(home)):
        mentions_us = b"import recursive" in source or b"from recursive" in source
        if mentions_us and re.search(_IMPORT_OF_US, re.sub(_TEXT, b"", source)):
            return False
        if (size := size + len(source)) <= _MAX_BYTES:
            kept.append(source)
    return size > _MAX_BYTES or not _pays(kept)


def _pays(sources: list[bytes]) -> bool:
    """Nothing is counted once the answer is known, since searching is slow."""
    codes, lines = [], 0
    for source in sources:
        codes.append(code := re.sub(_TEXT, b"", source))
        if (lines := lines + sum(map(bool, map(bytes.strip, code.splitlines())))) > MAX_LINES:
            return False
    cost = lines + _LINES_PER_SYSTEM_USE * sum(len(re.findall(_SYSTEM, it)) for it in codes)
    counts = (_LINES_PER_OPERATOR * len(re.findall(_ARITHMETIC, it)) for it in codes)
    return any(cost <= gain for gain in itertools.accumulate(counts, initial=_FREE_LINES))


def _files_of(home: str) -> Iterator[str]:
    if os.path.isfile(home):
        yield home
    for folder, inner, names in os.walk(home):
        inner[:] = [name for name in inner if name not in ("__pycache__", "test", "tests")]
        yield from (os.path.join(folder, name) for name in names if name.endswith(".py"))


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""
