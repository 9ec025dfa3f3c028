from textwrap import dedent

import numpy as np
from generic_graphs import graphs_from_source

from recursive.annotations.types import Scalar
from recursive.core.ir import Graph, Node, Op, Source, Span
from recursive.core.ops import control

SPAN = Span(Source("model.py", []), 1, 0, 1, 0)


class Opaque:
    def __repr__(self):
        raise AssertionError("the printer ran the user's code")


def test_typed_graph_with_unknown_ops_and_attributes():
    graph = Graph("f", "f", SPAN)
    x = graph.body.add_param(Scalar(float), "x")
    scope = graph.body.append(Node(control.SCOPE, [], SPAN))
    block = scope.add_block()
    attrs = {"op": Op("add"), "dtype": np.dtype("f4"), "of": (Opaque(), np.eye(2), len), "_own": 1}
    result = block.append(Node(Op("novel"), [x], SPAN, attrs)).add_result(Scalar(int))
    block.append(Node(control.BREAK, [result], SPAN, {"target": scope}))
    graph.body.append(Node(control.RETURN, [scope.add_result()], SPAN))
    assert str(graph) == dedent("""\
        graph f(%x: float):
          %0 = scope as @0
            body:
              %1: int = novel[op=add, dtype=float32, of=(<Opaque>, <float64[2, 2]>, len)](%x)
              break[target=@0](%1)
          return(%0)
        """)


def test_closures_follow_their_function():
    graph = graphs_from_source("def f(x): return lambda: x", "model.py")["f"]
    assert str(graph) == dedent("""\
        graph f(%x):
          %x_cell = cell[name='x'](%x)
          %0 = closure[graph=<lambda>, defaults=()](%x_cell)
          return(%0)

        graph <lambda>(%x_cell):
          %0 = cell_get[name='x'](%x_cell)
          return(%0)
        """)
