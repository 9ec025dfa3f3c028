"""Lower `locals()` to ordinary reads, so that nothing later needs a frame.

    locals()      becomes      try: found["x"] = x
                               except: found.pop("x", None)      for each variable

Only a function's own code object gives the order of its variables. So the functions and
comprehensions inside the one being lowered are left out.
"""

from __future__ import annotations

import sys

import libcst as cst

from recursive.core.frontend.builder import DraftBuilder
from recursive.core.ir import Block, Value
from recursive.core.ops import python

_IS_SNAPSHOT = sys.version_info >= (3, 13)
"""Before that, a frame has one dict, which every call of `locals()` brings up to date."""
_FRAME_DICT = ".variables"


def read_locals(builder: DraftBuilder, at: cst.Call) -> Value | None:
    """None where the variables are not known."""
    if builder.frame_names is None or builder.draft.parent or builder.scope.is_comprehension:
        return None
    found = builder.value(python.DICT, at) if _IS_SNAPSHOT else _frame_dict(builder, at)
    for name in builder.frame_names:
        _copy_if_bound(builder, at, found, name)
    return found


def _frame_dict(builder: DraftBuilder, at: cst.Call) -> Value:
    if _FRAME_DICT not in builder.scope.variables:
        body, current, builder.block = builder.draft.graph.body, builder.block, Block()
        builder.store(at, _FRAME_DICT, builder.value(python.DICT, at))
        for node in builder.block.nodes:
            node.parent = body
        body.nodes[:0], builder.block = builder.block.nodes, current
    return builder.load(at, _FRAME_DICT)


def _copy_if_bound(builder: DraftBuilder, at: cst.Call, found: Value, name: str) -> None:
    def copy() -> None:
        value = builder.load(at, name)
        # From Python 3.12 the names include those of comprehensions, which a global may share.
        builder.draft.mentions[-1].attrs["never_global"] = True
        builder.emit(python.SETITEM, at, found, builder.constant(at, name), value)

    def remove(exception: Value) -> None:
        pop = builder.value(python.GETATTR, at, found, name="pop")
        builder.call(at, pop, builder.constant(at, name), builder.constant(at, None))

    builder.attempt(at, copy, remove)
