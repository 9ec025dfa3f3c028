"""The `RECURSIVE_*` variables that are either on or off. Each is read where it matters."""

import os


def is_on(name: str) -> bool:
    return os.environ.get(f"RECURSIVE_{name}", "") not in ("", "0")
