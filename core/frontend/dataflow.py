"""What control reaches in a draft, what each construct assigns, and where that may be read."""

from __future__ import annotations

from recursive.core.frontend import scopes
from recursive.core.frontend.scopes import Variable
from recursive.core.ir import Block, Effect, Node
from recursive.core.ops import control

Variables = frozenset[Variable]
_NONE: Variables = frozenset()


def assigned_in(*blocks: Block) -> Variables:
    """What these blocks, or any within them, store or delete."""
    nodes = (node for block in blocks for node in block.walk())
    return frozenset(node.attrs["variable"] for node in nodes if node.op in scopes.WRITES)


class Dataflow:
    def __init__(self, body: Block) -> None:
        self.results: dict[Node, Variables] = {}
        """What each construct assigns that may be read after it."""
        self._after_loop: dict[Node, Variables] = {}
        self.live_at_head: dict[Node, Variables] = {}
        """What the next iteration of a loop, or its exhaustion, may read."""
        self.live_into: dict[Block, Variables] = {}
        """The `else` of each `try`. Keeping this for all blocks would take quadratic memory."""
        self.exposed: set[Variable] = set()
        """What may be read after control has left a block at a point that carries no values."""
        self._is_estimate = False
        self._block(body, _NONE)

    def _block(self, block: Block, at_end: Variables) -> Variables:
        jump = block.terminator
        if jump.op is control.BREAK:
            live = set(self._after_loop[jump.attrs["target"]])
        elif jump.op is control.CONTINUE:
            live = set(self.live_at_head[jump.attrs["target"]])
        else:
            live = set(at_end if jump.op is control.END else ())
        for node in reversed(block.nodes):
            if node.op is scopes.STORE:
                live.discard(node.attrs["variable"])
            elif node.op in (scopes.LOAD, scopes.DELETE) and node.attrs["variable"]:
                live.add(node.attrs["variable"])
            elif node.op is scopes.ENTER:
                live.difference_update(node.attrs["scope"].variables.values())
            elif node.blocks:
                if not self._is_estimate:
                    self.results[node] = assigned_in(*node.blocks) & live
                live = set(self._construct(node, frozenset(live)))
        return frozenset(live)

    def _construct(self, node: Node, after: Variables) -> Variables:
        if node.op is control.IF:
            return _NONE.union(*(self._block(block, after) for block in node.blocks))
        if node.op is control.TRY:
            return self._try(node, after)
        if node.op is control.WITH:
            self.exposed |= assigned_in(*node.blocks) & after
            return self._block(node.blocks[0], after) | after
        return self._loop(node, after)

    def _loop(self, node: Node, after: Variables) -> Variables:
        """One pass finds what is live at the head, and a second carries that round the back edge.

        The first needs no second passes of the loops within, which keeps nests quadratic.
        """
        body, *exhausted = node.blocks
        self._after_loop[node] = after
        self.live_at_head[node] = self._block(exhausted[0], after) if exhausted else _NONE
        was_estimate, self._is_estimate = self._is_estimate, True
        self.live_at_head[node] |= self._block(body, _NONE)
        self._is_estimate = was_estimate
        if not was_estimate:
            self._block(body, _NONE)
        return self.live_at_head[node]

    def _try(self, node: Node, after: Variables) -> Variables:
        body, handler, otherwise, cleanup = node.blocks
        for_cleanup = self._block(cleanup, _NONE)
        for_handler = self._block(handler, after)
        self.live_into[otherwise] = self._block(otherwise, after)
        live = self._block(body, self.live_into[otherwise])
        self.exposed |= assigned_in(body) & for_handler
        self.exposed |= assigned_in(body, handler, otherwise) & for_cleanup

        # `cleanup` also runs on the way to wherever a `break` or `continue` is going.
        beyond = set(after)
        for outer in node.ancestors():
            if outer in self.live_at_head:
                beyond |= self.live_at_head[outer] | self._after_loop[outer]
        self.exposed |= assigned_in(cleanup) & beyond
        return live | for_handler | for_cleanup


def remove_unreachable(block: Block, left: set[Node]) -> bool:
    """Afterwards each block ends with its only jump. A `raise` may be added for that reason alone.

        if c: return a              becomes         if c: return a
        else: return b                              else: return b
        x = 1                                       raise

    Return whether the block reaches its `end`. `left` gathers the loops that have a `break`.
    """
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
        if not remove_unreachable(body, left):
            otherwise.replace_nodes([Node(control.RAISE, [], node.span)])
        ends = [remove_unreachable(handler, left), remove_unreachable(otherwise, left)]
        return remove_unreachable(cleanup, left) and any(ends)
    ends = [remove_unreachable(block, left) for block in node.blocks]
    return any(ends) or node in left or node.op is control.WITH  # a manager may swallow errors
