"""Source files as they were when first looked at, for code that is parsed only much later."""

from __future__ import annotations

import linecache
import os
from typing import Any

_kept: dict[str, dict[bytes, None]] = {}


def keep(path: str, namespace: dict[str, Any]) -> bytes:
    """The file or notebook cell as it is now, or nothing. `namespace` has its module's loader."""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            text = file.read()
    else:
        text = "".join(linecache.getlines(path, namespace)).encode(errors="replace")
    if text:
        _kept.setdefault(path, {})[text] = None
    return text


def kept(path: str) -> list[bytes]:
    return list(_kept.get(path, ()))
