"""Lower `locals()` and its like to ordinary reads, so that nothing later needs a frame.

    locals()      becomes      try: found["x"] = x
                               except: found.pop("x", None)      for each variable

Only a function's own code object gives the order of its variables. So the functions and
comprehensions inside the one being lowered are left out.
"""

from __future__ import annotations

import sys

import libcst as cst

from recursive.core.frontend.builder import DraftBuilder
from recursive.core.frontend.literals import literal_value
from recursive.core.frontend.scopes import STORE
from recursive.core.ir import Block, Value
from recursive.core.ops import python

_IS_SNAPSHOT = sys.version_info >= (3, 13)
"""Before that, a frame has one dict, which every call of `locals()` brings up to date."""
_FRAME_DICT = ".variables"

# Builtins that look into their caller's frame, unless they get at least this many arguments.
_FRAME_READERS = {"locals": 1, "vars": 1, "dir": 1, "eval": 2, "exec": 2}


def frame_call(ir: DraftBuilder, node: cst.Call, name: str) -> Value | None:
    """Lower a call of a builtin that would look at the frame, which compiled code lacks."""
    if name == "super" and not node.args and ir.scope.lookup("__class__"):
        for first in ir.draft.parameters:
            callee, owner = ir.load(node.func, name), ir.load(node, "__class__")
            return ir.call(node, callee, owner, ir.load(node, first.name))
    if name == "globals" and not node.args and ir.is_builtin(name):
        return ir.value(python.GLOBALS, node)
    is_outermost = not (ir.draft.parent or ir.scope.is_comprehension)
    is_locals = name in ("locals", "vars") and not node.args and ir.is_builtin(name)
    if is_locals and is_outermost and (code := ir.syntax.code):
        found = ir.value(python.DICT, node) if _IS_SNAPSHOT else _frame_dict(ir, node)
        for variable in dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars):
            _copy_if_bound(ir, node, found, variable)
        return found
    explicit = [
        one for one in node.args if literal_value(one.value) is not None or one is node.args[0]
    ]
    if len(explicit) < _FRAME_READERS.get(name, 0) and ir.is_builtin(name):
        return ir.unsupported(
            node,
            f"`{name}()`, which reads the caller's variables by name,",
            "pass the values explicitly, or move this to a function marked `@ignore`",
        )
    return None


def _frame_dict(ir: DraftBuilder, at: cst.Call) -> Value:
    if _FRAME_DICT not in ir.scope.variables:
        body, current, ir.block = ir.draft.graph.body, ir.block, Block()
        ir.mention(STORE, at, _FRAME_DICT, ir.value(python.DICT, at))
        body.replace_nodes([*ir.block.nodes, *body.nodes])
        ir.block = current
    return ir.load(at, _FRAME_DICT)


def _copy_if_bound(ir: DraftBuilder, at: cst.Call, found: Value, name: str) -> None:
    def copy() -> None:
        value = ir.load(at, name)
        # From Python 3.12 the names include those of comprehensions, which a global may share.
        ir.draft.mentions[-1].attrs["never_global"] = True
        ir.emit(python.SETITEM, at, found, ir.constant(at, name), value)

    def remove(exception: Value) -> None:
        ir.call_method(at, found, "pop", ir.constant(at, name), ir.constant(at, None))

    ir.attempt(at, copy, remove)
