"""Replace the structural ops that a target does not take with loops, stores and C routines.

    %y = concatenate[axis=0](%a, %b)        becomes        %y = empty(%n)
                                                           store(slice_axis(%y, 0, %m), %a)
                                                           store(slice_axis(%y, %m, %k), %b)

The rule that emitted the op has made all the checks, so nothing here can fail. This runs straight
after the walk, with its context, which still knows the sizes that each array was made with. Asking
the array for them would keep it from fusing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from recursive.annotations.types import DType
from recursive.core.ir import Block, Graph, Op, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays, elementwise, routines, tensors
from recursive.core.rules.numpy import joins, sorting, views
from recursive.core.rules.numpy.operands import in_order
from recursive.core.rules.numpy.terms import Term, loop, nest
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import array_type


def expand_structural_ops(cx: Context, graph: Graph) -> None:
    illegal = _EXPANSIONS.keys() - cx.target.whole_ops
    cx.heap.state = {}  # so that the loops carry only their own variables
    for block in graph.all_blocks():
        for node in [node for node in block.nodes if node.op in illegal]:
            cx.ir.span = node.span
            with cx.ir.inside(expansion := Block()):
                _EXPANSIONS[node.op](cx, node.result, *node.inputs, **node.attrs)
            block.replace(node, expansion.nodes)


def _start(cx: Context, result: Value, source: Value | None = None) -> None:
    """Define `result` anew, as a copy of `source` or with nothing in it. Its users stay."""
    op, inputs = (elementwise.CAST, [source]) if source else (arrays.EMPTY, cx.ir.sizes(result))
    cx.ir.node(op, inputs).take_results([result])


def _concatenate(cx: Context, result: Value, *parts: Value, axis: int, to: DType) -> None:
    starts = [*itertools.accumulate([0, *(cx.ir.sizes(it)[axis] for it in parts[:-1])], cx.ir.add)]
    _start(cx, result)
    for part, start in zip(parts, starts, strict=True):
        joins.place(cx, result, part, axis, start)


def _accumulate(
    cx: Context, result: Value, array: Value, axis: int, combine: np.ufunc = np.add
) -> None:
    _start(cx, result, array)
    order = array_type(result).full_order
    totals, depth = Term(cx, views.transposed(cx, result, order)), order.index(axis)

    @nest(cx, totals.sizes[:depth])
    def _(*outer: Term) -> None:
        @loop(cx, 1, totals.sizes[depth])
        def _(i: Term) -> None:
            @nest(cx, totals.sizes[depth + 1 :])
            def _(*inner: Term) -> None:
                here = (*outer, i, *inner)
                totals[here] = totals[*outer, i - 1, *inner].apply(combine, totals[here])


def _sort(
    cx: Context, result: Value, array: Value, axis: int, gives_positions: bool, _is_stable: bool
) -> None:
    _start(cx, result, None if gives_positions else array)
    order = sorting.with_last(array_type(array).rank, axis)
    operands = [result, in_order(cx, array, order)] if gives_positions else [result]

    @sorting.for_each_row(axis, *(Term(cx, operand) for operand in operands))
    def _(*rows: Term) -> None:
        op = routines.ARGSORT if gives_positions else routines.SORT
        cx.ir.node(op, [row.value for row in rows], is_stable=_is_stable)


_EXPANSIONS: dict[Op, Callable[..., None]] = {
    tensors.CONCATENATE: _concatenate,
    tensors.CUMSUM: _accumulate,
    tensors.ACCUMULATE: _accumulate,
    tensors.SORTED: _sort,
}
