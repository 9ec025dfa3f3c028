"""LLVM's passes, and how many of them each module gets.

Kernels arrive vectorised and unrolled, with their invariants hoisted, and the code between them is
mostly guards and calls. A few passes make those as fast as the standard pipeline does, in a seventh
of its time. Only loops over scalars need the rest.

The time for one function grows faster than its length, in the code generator above all. So the
loops of a very long one move into functions of their own, and the rest is translated as it stands.
"""

from __future__ import annotations

import functools
import re
from typing import Literal

from recursive.core.backends.llvm import capi

HOT = "hot"
"""The attribute of a function whose module gets all the passes."""
LONGEST_OPTIMISED = 10_000
"""Lines of one function."""

_FIRST_PASSES = "AlwaysInliner", "SROA", "SimplifyCFG"
_FEW_PASSES = *_FIRST_PASSES, "InstCombine", "LoopRotate", "SimplifyCFG"
_LOOP_EXTRACTION = "LoopSimplify", "LoopExtractor"
_HOT_DEFINITION = re.compile(rf"\ndefine .*\).* {HOT} ")
_DEFINED_NAME = re.compile(r'@(?:"([^"]+)"|([^(]+))')


@functools.cache
def host_machine(
    thread: Literal["foreground", "background"], is_quick: bool = False
) -> capi.TargetMachine:
    """Each thread has its own, as they may run at once."""
    return capi.TargetMachine(*capi.host(), is_quick=is_quick)


def object_file(text: str, machine: capi.TargetMachine, *, fully: bool = False) -> bytes:
    with capi.parsed(text, machine) as module:
        if not machine.is_quick:
            optimise(module, text, fully=fully)
        return module.object_file()


def optimise(module: capi.Module, text: str, *, fully: bool = False) -> None:
    is_hot = _HOT_DEFINITION.search(text) is not None
    if not fully and text.count("\n") > LONGEST_OPTIMISED and (long := _long_functions(module)):
        module.run(_FIRST_PASSES + _LOOP_EXTRACTION * is_hot)
        for name in long | _long_functions(module):
            module.add_attribute(name, "noinline")
            module.add_attribute(name, "optnone")
    module.run(None if fully or is_hot else _FEW_PASSES)


def _long_functions(module: capi.Module) -> set[str]:
    definitions = str(module).split("\ndefine ")[1:]
    long = (it for it in definitions if it.count("\n", 0, it.index("\n}")) > LONGEST_OPTIMISED)
    return {name[1] or name[2] for name in map(_DEFINED_NAME.search, long) if name}
