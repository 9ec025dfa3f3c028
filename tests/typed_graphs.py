"""Build small typed graphs by hand."""

from contextlib import contextmanager

import numpy as np

from recursive.annotations.layout import Layout
from recursive.annotations.types import BOOL, DYNAMIC, INT, Array, Scalar, Singleton
from recursive.core.ir import Graph, Node, Source, Span
from recursive.core.ops import checks, control, elementwise, objects, python

SPAN = Span(Source("<test>", []), 1, 0, 1, 0)
DEOPT_STATE = checks.DeoptStateType()
F64 = Scalar(np.float64)


def dense(*shape, dtype="f8", order=None):
    return Array(np.dtype(dtype), shape, Layout.dense(shape, order))


def type_of(array):
    layout = Layout.of(array.shape, array.strides, array.itemsize)
    return Array(array.dtype, array.shape, layout, array.flags.writeable)


def report_exit(error, *live):
    return ("exit", error, *live)


class Builder:
    """Starts by unboxing one parameter for each type, into `arguments`."""

    def __init__(self, *types):
        self.graph = Graph("f", "f", SPAN)
        self.block = self.graph.body
        params = [self.block.add_param() for _ in types]
        self.miss = self.add(checks.MISS, type=DEOPT_STATE)
        self.arguments = [
            param if type == DYNAMIC else self.add(objects.UNBOX, param, self.miss, type=type)
            for param, type in zip(params, types, strict=True)
        ]

    def add(self, op, *inputs, type=None, **attrs):
        inputs = [self.constant(v) if isinstance(v, int | float) else v for v in inputs]
        node = self.block.append(Node(op, inputs, SPAN, attrs))
        return node.add_result(type) if type else node

    def constant(self, value):
        is_number = isinstance(value, int | float | np.generic)
        kind = Scalar(type(value)) if is_number else Singleton(value)
        return self.add(control.CONSTANT, type=kind, value=value)

    def deopt_state(self, *live):
        return self.add(checks.DEOPT_STATE, *live, type=DEOPT_STATE, _resume=report_exit)

    def box(self, value):
        return self.add(objects.BOX, value, type=DYNAMIC)

    def attribute(self, owner, name, type, deopt_state):
        loaded = self.add(objects.LOAD_ATTRIBUTE, owner, type=DYNAMIC, name=name)
        return self.add(objects.UNBOX, loaded, deopt_state, type=type)

    def returns(self, *values):
        boxes = [self.box(value) for value in values]
        result = boxes[0] if len(boxes) == 1 else self.add(python.TUPLE, *boxes, type=DYNAMIC)
        self.add(control.RETURN, result)
        return self.graph

    @contextmanager
    def inside(self, node):
        outer, self.block = self.block, node.add_block()
        yield self.block
        self.block = outer

    def repeat(self, count, initial, step):
        """`for i in range(count): state = step(i, *state)`, giving the last state."""
        self.deopt_state(*initial)
        loop = self.add(control.LOOP, 0, *initial)
        with self.inside(loop) as body:
            i, *state = [body.add_param(value.type) for value in loop.inputs]
            self.add(checks.SAFEPOINT, self.deopt_state(i, *state))
            branch = self.add(control.IF, self.add(elementwise.LESS, i, count, type=BOOL))
            with self.inside(branch):
                following = step(i, *state)
                i = self.add(elementwise.ADD, i, 1, type=INT)
                self.add(control.CONTINUE, i, *following, target=loop)
            with self.inside(branch):
                self.add(control.END)
            self.add(control.BREAK, *state, target=loop)
        return [loop.add_result(value.type) for value in initial]
