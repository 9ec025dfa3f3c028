"""The text of typed code, where `linecache` does not have it under the code's file name."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterator
from types import CodeType

_MAGIC_FILES = ("<timed ", "<magic-timeit", "<string>")
"""What IPython's `%%time`, `%%timeit` and `%%prun` call the code that they compile."""
_MAGIC_CALLS = ("run_cell_magic", "run_line_magic")


def typed_texts(code: CodeType) -> Iterator[str]:
    """All that may hold its source, the latest first."""
    # Python 3.13 keeps what was typed at its prompt apart from the rest of the cache.
    if (typed := getattr(linecache, "_getlines_from_code", None)) and (lines := typed(code)):
        yield "".join(line.removesuffix("\n") + "\n" for line in lines)
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    if code.co_filename.startswith(_MAGIC_FILES) and get_shell and (shell := get_shell()):
        pending = cells()
        while pending:
            for body in map(shell.transform_cell, _given_to_magics(pending.pop())):
                pending.append(body)  # which may start with another magic
                if code.co_name.strip("<>") in body:
                    yield body


def cells() -> list[str]:
    """The earliest first. Unlike a file, a cell has no time stamp."""
    entries = [it for it in [*linecache.cache.values()] if len(it) > 1]
    return ["".join(it[2]) for it in entries if it[1] is None]


def _given_to_magics(cell: str) -> list[str]:
    """IPython has made `%%time` and what follows into `run_cell_magic("time", "", "...")`."""
    if not any(name in cell for name in _MAGIC_CALLS):
        return []
    try:
        nodes = ast.walk(ast.parse(cell))
    except (SyntaxError, ValueError):
        return []
    calls = (it for it in nodes if isinstance(it, ast.Call) and it.args)
    lasts = (it.args[-1] for it in calls if getattr(it.func, "attr", None) in _MAGIC_CALLS)
    return [it.value for it in lasts if isinstance(it, ast.Constant) and type(it.value) is str]
