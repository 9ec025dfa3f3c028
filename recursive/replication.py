"""Copies of a module for threads to use side by side."""

from __future__ import annotations

import copy
from numbers import Integral
from typing import Any

from recursive.annotations.declared import describe
from recursive.core.errors import ArgumentError
from recursive.script_module import ScriptModule
from recursive.scripting import is_disabled
from recursive.slots import unwrap


def replicate(module: Any, n: int) -> list[Any]:
    """`n` new modules that share parameters and compiled code with this one.

        left, right = replicate(script(Filter()), 2)

    Each starts with its own copy of the buffers and attributes as they are now. Read-only arrays
    are shared, as `script` shares them. A plan that one makes is a hit for all the others.
    """
    if not isinstance(n, Integral) or isinstance(n, bool) or n < 0:
        raise ArgumentError(f"replicate: expected a number of modules, 0 or more, found {n!r}")
    if not isinstance(module, ScriptModule):
        if is_disabled():
            return [copy.deepcopy(module) for _ in range(n)]
        found = f"found {describe(module)}\nhint: replicate(script(model), n)"
        raise ArgumentError(f"replicate: expected a scripted module, {found}")
    # A session keeps its objects alive, so each replica has its own, and can go when it is done.
    sessions = [module.__record__.session.fork(share_code=True) for _ in range(n)]
    return [session.handle_on(session.convert(unwrap(module))) for session in sessions]
