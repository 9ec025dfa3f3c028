"""A trace's `try` and `np.errstate` blocks.

A trace has no handlers, so an error that the user's code might catch is a `TraceMismatch`, and so
is the lack of one that it did catch.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import Unpack

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.frontend import support
from recursive.core.ir import Attributes, Block, Node, Op, Span, Value
from recursive.core.ops import control, python
from recursive.core.support.errors import TraceMismatch
from recursive.tracing.spelling import Speller


@dataclass(frozen=True)
class ErrorHandling:
    """What becomes of the errors of one operation."""

    modes: tuple[tuple[str, str], ...] = ()
    """The arguments of `np.errstate`."""
    is_caught: bool = False
    raised: type[Exception] | None = None
    """The class of the error that the operation raised for the example."""
    message: str = field(default="", compare=False)


class ErrorBlocks:
    """Puts the operations that ran under `np.errstate` or a `try` into blocks of their own.

        %y = truediv(1, %x)     becomes     with np.errstate(divide="raise"): y = 1 / x

    As in the frontend's graphs, values leave a block in cells.
    """

    def __init__(self, speller: Speller) -> None:
        self._name_for, self._fresh_name = speller.name_for, speller.fresh_name

    def enclose(self, body: Block, handling: Mapping[Node, ErrorHandling]) -> None:
        nodes, head, done = body.nodes, Block(), 0
        for start, stop in _runs(nodes, handling):
            for node in nodes[done:start]:
                head.append(node)
            self._block(head, nodes[start:stop], handling[nodes[start]])
            done = stop
        body.replace_nodes([*head.nodes, *nodes[done:]])

    def _block(self, body: Block, run: Sequence[Node], how: ErrorHandling) -> None:
        span, inside = run[0].span, set(run)
        kept = (it for node in run for it in node.results if not inside.issuperset(it.users))
        names = {value: self._fresh_name("value") for value in kept}
        cells = {
            value: emit(body, span, python.CELL, name=name).add_result()
            for value, name in names.items()
        }
        blocks = [self._try(body, span, how)] if how.is_caught else []
        if how.modes:
            blocks.append(self._errstate(blocks[-1] if blocks else body, span, dict(how.modes)))
        for node in run:
            blocks[-1].append(node)
        for value, cell in cells.items():
            read = emit(body, span, python.CELL_GET, cell, name=names[value])
            value.replace_uses(read.add_result())
            emit(blocks[-1], span, python.CELL_SET, cell, value, name=names[value])
        for block in blocks:
            emit(block, span, control.END)

    def _errstate(self, into: Block, span: Span, modes: dict[str, str]) -> Block:
        numpy = emit(into, span, python.GLOBAL, name=self._name_for(np, "np")).add_result()
        maker = emit(into, span, python.GETATTR, numpy, name="errstate").add_result()
        values = [_constant(into, span, mode) for mode in modes.values()]
        manager = emit(into, span, python.CALL, maker, *values, keywords=tuple(modes))
        block = emit(into, span, control.WITH, manager.add_result()).add_block()
        block.add_param()
        return block

    def _try(self, into: Block, span: Span, how: ErrorHandling) -> Block:
        node = emit(into, span, control.TRY)
        body, handler, otherwise, cleanup = (node.add_block() for _ in range(4))
        error = handler.add_param()
        if how.raised:
            matched, handler = self._clause(handler, span, error, how.raised, control.END)
            emit(matched, span, control.END)
            raise_mismatch(otherwise, span, self._name_for, how.message)
        else:
            emit(otherwise, span, control.END)
        matched, other = self._clause(handler, span, error, Exception, control.RAISE)
        raise_mismatch(matched, span, self._name_for, how.message)
        emit(other, dataclasses.replace(span), control.RAISE)
        emit(cleanup, span, control.END)
        return body

    def _clause(self, into: Block, span: Span, error: Value, cls: type, end: Op) -> list[Block]:
        """`except cls:`. The caller fills the two sides of its `if`."""
        wanted = emit(into, span, python.GLOBAL, name=self._name_for(cls)).add_result()
        catches = _constant(into, span, support.catches)
        test = emit(into, span, python.CALL, catches, error, wanted, keywords=(None, None))
        branch = emit(into, span, control.IF, test.add_result())
        emit(into, span, end)
        return [branch.add_block(), branch.add_block()]


def raise_mismatch(
    into: Block, span: Span, name_for: Callable[..., str], message: str, found: Value | None = None
) -> None:
    """End a block by raising `TraceMismatch`. `found` is the value that the message is to show."""
    cls = emit(into, span, python.GLOBAL, name=name_for(TraceMismatch)).add_result()
    ending = "which no longer holds" if found is None else "but it is now "
    text = _constant(into, span, f"{message}, {ending}")
    if found is not None:
        shown = emit(into, span, python.FORMAT, found, conversion=None).add_result()
        text = emit(into, span, python.CONCAT, text, shown).add_result()
    error = emit(into, span, python.CALL, cls, text, keywords=(None,)).add_result()
    # A span of its own, or the printer would take it for a dead end.
    emit(into, dataclasses.replace(span), control.RAISE, error)


def _runs(nodes: list[Node], handling: Mapping[Node, ErrorHandling]) -> Iterator[tuple[int, int]]:
    """The slices that can each share a block. A guard stays outside, to keep its own message."""
    current, start, stop = ErrorHandling(), 0, 0
    for index, node in enumerate(nodes):
        is_boundary = node.op in (control.IF, control.RETURN)
        if (how := handling.get(node, ErrorHandling() if is_boundary else None)) is None:
            continue
        if how != current or how.raised:
            if current != ErrorHandling():
                yield start, stop
            current, start = how, index
        stop = index + 1


def emit(into: Block, span: Span, op: Op, /, *inputs: Value, **attrs: Unpack[Attributes]) -> Node:
    return into.append(Node(op, list(inputs), span, attrs))


def _constant(into: Block, span: Span, value: object) -> Value:
    return emit(into, span, control.CONSTANT, value=value).add_result()
