"""Cut one function out of its file, with just enough round it to give the same bytecode.

    import numpy as np
    class Net:
        def __init__(self): ...                 class Net:
        def forward(self, x):       becomes         def forward(self, x):
            return np.tanh(x)                           return np.tanh(x)
                                                import np

Lines keep their numbers. This goes by the look of the text, so an excerpt is only a guess, which
counts once it has compiled to the code that is running.
"""

from __future__ import annotations

import re
from collections.abc import Sequence, Set
from types import CodeType

from recursive.core.objects.introspection import code_objects

_IMPORT = re.compile(r"\n[ \t]*(?:from [\w.]+ )?import (\([^)]*|[^#\n]*)")


def imported_names(text: str) -> set[str]:
    """Those that `import` statements seem to bind. Python calls their members in another way."""
    clauses = re.sub(r"#.*|\(", "", "\n,".join(_IMPORT.findall(f"\n{text}"))).split(",")
    return {words[-1].partition(".")[0] for clause in clauses if (words := clause.split())}


def excerpt_of(code: CodeType, lines: Sequence[str], imported: Set[str]) -> str | None:
    """Only of a `def` that is directly in its module, or in a class that is."""
    *owners, name = code.co_qualname.split(".")
    first = code.co_firstlineno - 1
    if not (len(owners) <= 1 and name.isidentifier() and len(owners) <= first < len(lines)):
        return None
    codes = list(code_objects(code))
    last = max(first + 1, *(line or 0 for it in codes for _, _, line in it.co_lines()))
    indent = lines[first].removesuffix(lines[first].lstrip(" \t"))
    end = next((i for i in range(last, len(lines)) if _is_outside(lines[i], indent)), len(lines))
    names = imported & {name for it in codes for name in it.co_names + it.co_varnames}
    return "".join(
        [
            "\n" * (first - len(owners)),
            *(f"class {owner}:\n" for owner in owners),
            *lines[first:end],
            *(f"import {name}\n" for name in names),
        ]
    )


def _is_outside(line: str, indent: str) -> bool:
    """Whether this line ends a block whose header has this indent."""
    rest = line.lstrip(" \t")
    is_code = not rest.startswith(("\n", "#", "\f", "\\", ")", "]", "}"))
    return is_code and indent.startswith(line.removesuffix(rest))
