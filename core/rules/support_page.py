"""Writes the manual's table of what is native, from the rules themselves: `make docs`."""

from __future__ import annotations

import builtins
import collections
import math
import operator
import textwrap
import time
from collections.abc import Collection, Iterator

import numpy as np

from recursive.core.library.facts import Fact
from recursive.core.rules import rulebook  # noqa: F401
from recursive.core.rules.registry import rules

_INTRODUCTION = """\
# Library support

Compiled code can call every function of NumPy, SciPy and the standard library. This page says which
calls stay in native code. `make docs` generates it from the compiler's tables.

- **Native** holds for bool, integer, `float32` and `float64` data, and for the usual arguments.
  `explain` names any call that falls outside.
- **Typed** calls run through NumPy from inside native code, which goes on with the result. So do
  the other forms of the native functions, every ufunc, and the common functions of `scipy.linalg`,
  `scipy.special`, `scipy.signal` and `scipy.spatial.distance`.
- After any other call, the next region specialises on the value that arrives.
"""
_OWNERS: dict[str, object] = {
    "numpy": np,
    "numpy.linalg": np.linalg,
    "numpy.fft": np.fft,
    "numpy.lib.stride_tricks": np.lib.stride_tricks,
    "numpy.ndarray": np.ndarray,
    "numpy.generic": np.generic,
    "numpy.ufunc": np.ufunc,
    "numpy.random.Generator": np.random.Generator,
    "numpy.random.RandomState": np.random.RandomState,
    "math": math,
    "operator": operator,
    "time": time,
    "builtins": builtins,
    "list": list,
    "dict": dict,
    "collections.deque": collections.deque,
}


def _names(owner: object, functions: Collection[object]) -> list[str]:
    wanted = {id(function) for function in functions}
    public = (item for item in vars(owner).items() if not item[0].startswith("_"))
    return sorted(name for name, value in public if id(value) in wanted)


def _lines() -> Iterator[str]:
    yield _INTRODUCTION
    native = rules().keys()
    typed = (Fact.PYTHON_CALL.functions() | Fact.DRAWS.functions()) - native
    for title, owner in _OWNERS.items():
        yield f"## `{title}`\n"
        for label, functions in (("Native", native), ("Typed", typed)):
            if names := _names(owner, functions):
                yield (
                    textwrap.fill(f"**{label}:** " + ", ".join(f"`{n}`" for n in names), 100) + "\n"
                )
    by_path = ", ".join(f"`{path}`" for path in sorted(p for p in native if isinstance(p, str)))
    yield "## Other modules\n"
    yield textwrap.fill(f"**Native:** {by_path}", 100) + "\n"


def support_page() -> str:
    return "\n".join(_lines())


if __name__ == "__main__":
    print(support_page(), end="")
