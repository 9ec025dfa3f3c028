"""Finds the code whose errors an `except` would recover from, which a failed run cannot do."""

from __future__ import annotations

from collections.abc import Iterable

from recursive.core.ir import Block, Node, Span
from recursive.core.ops import control
from recursive.core.specialise.flow import Visit

_LEAPS = (control.RETURN, control.BREAK, control.CONTINUE)


def handled_spans(visits: Iterable[Visit]) -> set[Span]:
    return {visit.node.span for visit in visits if any(map(_is_handled, visit.site))}


def _is_handled(node: Node) -> bool:
    return any(
        owner.op is control.TRY and inner.parent is owner.blocks[0] and _recovers(owner.blocks[1])
        for inner in (node, *node.ancestors())
        if inner.parent and (owner := inner.parent.owner)
    )


def _recovers(handler: Block) -> bool:
    """As opposed to one that only raises another error."""
    return _may_end(handler) or any(node.op in _LEAPS for node in handler.walk())


def _may_end(block: Block) -> bool:
    branches = (node for node in block.nodes if node.op is control.IF)
    return block.terminator.op is control.END and all(
        any(map(_may_end, node.blocks)) for node in branches
    )
