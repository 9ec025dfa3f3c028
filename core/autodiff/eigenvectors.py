"""Refuse the gradient of eigenvectors whose eigenvalue is repeated.

Any basis of their space will do, so they have no derivative. A function of them may have one, as a
matrix logarithm has, but it takes second derivatives that the backward pass does not have.
"""

from __future__ import annotations

from collections.abc import Sequence

from recursive.core.autodiff import runtime, spelling
from recursive.core.autodiff.memory import ArrayAliases
from recursive.core.autodiff.normal.ops import base_of
from recursive.core.autodiff.spelling import NUMPY
from recursive.core.autodiff.tapes import Tapes
from recursive.core.autodiff.writer import DerivativeWriter, Expression, call
from recursive.core.ir import Node, Value
from recursive.core.ops import arrays

_REPEATED = "the result depends on eigenvectors of a repeated eigenvalue, which have no gradient"
_HINT = "use only the vectors of distinct eigenvalues, or `eigvalsh`"


def require_distinct(
    code: DerivativeWriter, eigh: Node, values: Expression, used: Expression
) -> None:
    """`used` is other than zero where the result depends on the vectors."""
    check = runtime.Check(eigh.span, reason=_REPEATED, hint=_HINT)
    code.run(call(runtime.require, call(runtime.are_distinct, values, used), check))


def elements_read(
    code: DerivativeWriter,
    tapes: Tapes,
    memory: ArrayAliases,
    vectors: Value,
    users: Sequence[Node],
) -> Expression:
    """Ones where `users` may read `vectors`, and zeros elsewhere."""

    def part(view: Value) -> Expression:
        if view is vectors or not (node := view.node):
            return read
        whole = part(node.inputs[0])
        is_at_hand = memory.home[view] is memory.home[vectors] and node.op is not arrays.RESHAPE
        if not is_at_hand or (whole is read and node.inputs[0] is not vectors):
            return read
        return spelling.view(node, whole, [*map(tapes.restore, node.inputs[1:])])

    read = code.let("read", NUMPY.zeros(tapes.sizes(vectors)))
    for user in users:
        is_near = user.parent is memory.home[vectors]
        if is_near and user.op is arrays.ELEMENT and user.inputs[0] is vectors:
            code.set_item(read, tuple(map(tapes.restore, user.inputs[1:])), 1)
            continue
        for view in (it for it in user.inputs if base_of(it) is vectors):
            code.set_item(part(view), ..., 1)
    return read
