"""Replace the ops that call C routines with ones that give values, and so can have gradient rules.

sort(%v)        becomes        store(%v, take(%v, sorting_order(%v)))
"""

from __future__ import annotations

import numpy as np

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array, DType
from recursive.core.analysis.queries import array_type
from recursive.core.autodiff.normal.ops import SORTING_ORDER, TAKE, TRUE_POSITIONS
from recursive.core.autodiff.normal.rewriting import Rewriter
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import arrays, routines


def expand_routines(graph: Graph) -> None:
    ir = Rewriter(graph.span)
    for block in graph.all_blocks():
        with ir.rebuilding(block) as nodes:
            for node in nodes:
                if node.op in (routines.SORT, routines.ARGSORT, arrays.COMPRESS):
                    ir.span = node.span
                    ir.node(arrays.STORE, [node.inputs[0], _stored_by(ir, node)])
                else:
                    ir.keep(node)


def _stored_by(ir: Rewriter, node: Node) -> Value:
    target, *operands = node.inputs
    indices = _vector_like(target, np.dtype(np.intp))
    if node.op is arrays.COMPRESS:
        positions, sources = ir.emit(TRUE_POSITIONS, operands[:1], indices), operands[1:]
    else:
        positions = ir.emit(SORTING_ORDER, node.inputs[-1:], indices, **node.attrs)
        sources = [] if operands else [target]
    if not sources:
        return positions
    return ir.emit(TAKE, [*sources, positions], _vector_like(target, array_type(target).dtype))


def _vector_like(model: Value, dtype: DType) -> Array:
    shape = array_type(model).shape
    return Array(dtype, shape, Layout.dense(shape))
