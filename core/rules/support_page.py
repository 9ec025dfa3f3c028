"""Writes the manual's table of what is native, from the rules themselves: `make docs`."""

from __future__ import annotations

import pkgutil
import textwrap
from collections.abc import Collection, Iterator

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
- Any other call runs in Python, and the code after it is specialised on the value that arrives.
"""
_OWNERS = """
    numpy numpy.linalg numpy.fft numpy.lib.stride_tricks numpy.ndarray numpy.generic numpy.ufunc
    numpy.random.Generator numpy.random.RandomState math operator time builtins builtins.list
    builtins.dict collections.deque
"""


def _names(owner: object, functions: Collection[object]) -> list[str]:
    wanted = {id(function) for function in functions}
    public = (item for item in vars(owner).items() if not item[0].startswith("_"))
    return sorted(name for name, value in public if id(value) in wanted)


def _paragraph(label: str, names: list[str]) -> str:
    return textwrap.fill(f"**{label}:** " + ", ".join(f"`{name}`" for name in names), 100) + "\n"


def _lines() -> Iterator[str]:
    yield _INTRODUCTION
    native = rules().keys()
    owners = {path: pkgutil.resolve_name(path) for path in _OWNERS.split()}
    typed = (Fact.PYTHON_CALL.functions() | Fact.DRAWS.functions()) - native
    for path, owner in owners.items():
        yield f"## `{path.removeprefix('builtins.')}`\n"
        for label, functions in (("Native", native), ("Typed", typed)):
            if names := _names(owner, functions):
                yield _paragraph(label, names)
    yield "## Other modules\n"
    yield _paragraph("Native", sorted(path for path in native if isinstance(path, str)))


def support_page() -> str:
    return "\n".join(_lines())


if __name__ == "__main__":
    print(support_page(), end="")
