"""Cut from a draft the code that control never reaches.

    if c: return a              becomes         if c: return a
    else: return b                              else: return b
    x = 1                                       raise

Afterwards each block ends with its only jump. The `raise` is there for that reason alone.
"""

from __future__ import annotations

from recursive.core.ir import Block, Effect, Node
from recursive.core.ops import control


def remove_unreachable(block: Block) -> None:
    _trim(block, set())


def _trim(block: Block, left: set[Node]) -> bool:
    """Return whether the block reaches its `end`. `left` gathers the loops that have a `break`."""
    for position, node in enumerate(block.nodes):
        if node.op.effects & Effect.JUMPS:
            block.replace_nodes(block.nodes[: position + 1])
            if node.op is control.BREAK:
                left.add(node.attrs["target"])
            return node.op is control.END
        if node.blocks and not _is_passed(node, left):
            block.replace_nodes(block.nodes[: position + 1])
            block.append(Node(control.RAISE, [], node.span))
            return False
    raise AssertionError("a block without a jump")


def _is_passed(node: Node, left: set[Node]) -> bool:
    if node.op is control.TRY:
        body, handler, otherwise, cleanup = node.blocks
        if not _trim(body, left):
            otherwise.replace_nodes([Node(control.RAISE, [], node.span)])
        ends = [_trim(handler, left), _trim(otherwise, left)]
        return _trim(cleanup, left) and any(ends)
    ends = [_trim(block, left) for block in node.blocks]
    return any(ends) or node in left or node.op is control.WITH  # a manager may swallow errors
