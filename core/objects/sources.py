"""What can be known of a function's source without the parser, in a process that may never parse.

The text behind a digest is kept, since the file may be edited before anything needs it.
"""

from __future__ import annotations

import functools
import hashlib
import linecache
import os
import weakref
from dataclasses import field
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.objects.prompts import typed_texts


@dataclass(frozen=True)
class Definition:
    """What only the text of a function declares. Types are as written, and names are mangled."""

    type_comment: str | None = None
    """What follows `# type:` under the `def`, such as `(int, str) -> float`."""
    parameter_comments: dict[str, str] = field(default_factory=dict)
    attribute_annotations: dict[str, str] = field(default_factory=dict)
    """From `self.x: T = ...` and `self.x = ...  # type: T`. The first for each name counts."""


class _DigestedText(NamedTuple):
    contents: bytes
    digest: bytes


_known: dict[int, _DigestedText] = {}
"""By the identity of a code object, because those from different files can be equal."""


def digest_of(fn: FunctionType) -> bytes:
    """Of its code and its whole file, whose comments and other functions the compiler reads too."""
    if (key := id(code := fn.__code__)) not in _known:
        file = _file(code, fn.__globals__)
        digest = hashlib.sha256(file.digest + ascii(spell(code)).encode()).digest()
        _known[key] = _DigestedText(file.contents, digest)
        weakref.finalize(code, _known.pop, key, None).atexit = False
    return _known[key].digest


def kept_text(code: CodeType) -> bytes:
    """What `digest_of` has read for it, if anything."""
    return text.contents if (text := _known.get(id(code))) else b""


def _file(code: CodeType, namespace: dict[str, Any]) -> _DigestedText:
    if os.path.isfile(path := code.co_filename):
        return _read(path, (status := os.stat(path)).st_size, status.st_ctime_ns)
    lines = linecache.getlines(path, namespace) or typed_texts(code)
    return _digested("".join(lines).encode(errors="replace"))


@functools.lru_cache(maxsize=64)
def _read(path: str, *version: int) -> _DigestedText:
    with open(path, "rb") as file:
        return _digested(file.read())


def _digested(contents: bytes) -> _DigestedText:
    return _DigestedText(contents, hashlib.sha256(contents).digest())


def spell(constant: Any) -> object:
    """A scalar, or a constant of some code, in a form whose `repr` tells it from any other."""
    match constant:
        case np.generic():
            return constant.dtype.char, constant.dtype.str, constant.tobytes()
        case int():
            return type(constant).__name__, hex(constant)
        case tuple():
            return [*map(spell, constant)]
        case frozenset():
            return "set", sorted(map(repr, map(spell, constant)))
        case CodeType() as code:
            return (
                (code.co_qualname, code.co_firstlineno, code.co_flags, code.co_code),
                (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
                (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
                (code.co_exceptiontable, code.co_linetable, spell(code.co_consts)),
            )
    return (constant,)
