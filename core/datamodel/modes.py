"""`module.training` reads as true on a scripted module that has no such attribute.

Only a plain read does. `getattr`, `hasattr` and `vars` see what Python would, and so does a read
that is ready for an `AttributeError`.
"""

from __future__ import annotations

from recursive.core.ir import Node
from recursive.core.ops import control, python


def reads_mode(node: Node) -> bool:
    """Whether this `getattr` node is such a plain read."""
    if node.attrs["name"] != "training":
        return False
    block, is_guarded = node.parent, False
    while block and block.owner:
        is_guarded |= block.owner.op in (control.TRY, control.WITH)
        block = block.owner.parent
    names = (it.attrs["name"] for it in block.walk() if it.op is python.GLOBAL) if block else ()
    return not (is_guarded and "AttributeError" in names)
