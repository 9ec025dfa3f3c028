"""Resuming at any point of a graph finishes the call as Python would have."""

import itertools

import pytest

from recursive.core.analysis.liveness import ResumeAt, ResumePoint
from recursive.core.base.program import Program
from recursive.core.ir import Node
from recursive.core.ops import control, python


def nested_loops(log, n):
    total = 0
    for i in range(n):
        if i == 1:
            continue
        for j in range(i):
            log.append((i, j))
            if j == 2:
                break
            total += i * j + 1
        else:
            total -= 7
    else:
        log.append("done")
    return total


def while_with_else(log, n):
    a, b = 0, 1
    for _ in range(3):
        while a < n and b != 8:
            a, b = b, a + b
            log.append(a if a % 2 else -a)
        else:
            if b > 4:
                break
        n += 1
    return a, b


def guarded(log, n):
    seen = []
    for i in range(n):
        try:
            seen.append(6 // (i - 2))
        except ZeroDivisionError:
            log.append("zero")
        else:
            log.append([k * i for k in range(2)])
        finally:
            log.append(i)
    return seen


def captured(log, n):
    scale = 2

    def scaled(x):
        return x * scale

    for i in range(n):
        scale += 1
        if i > 2:
            return scaled(i) or None
        log.append(scaled(i))


class Left(BaseException):
    pass


class Stepper:
    """Interprets a graph up to one visit to a point, then hands over, as native code does."""

    def __init__(self, function, point, visit):
        self.function, self.point, self.visits_left = function, point, visit
        self.values, self.iterators = {}, {}

    def run(self, *arguments):
        try:
            return self.block(self.function.graph.body, arguments)[1][0], False
        except Left as left:
            return left.args[0], True

    def reach(self, node, entry, pending=lambda: None):
        if self.point == ResumePoint(node, entry):
            self.visits_left -= 1
            if self.visits_left < 0:
                resume = self.function.emit_resume(self.function.graph, self.point)
                remaining = [self.iterators[loop] for loop in self.point.open_loops]
                raise Left(resume(pending, *remaining, *map(self.values.get, self.point.live)))

    def block(self, block, arguments=()):
        self.values.update(zip(block.params, arguments, strict=True))
        for node in block.nodes:
            self.reach(node, ResumeAt.BEFORE)
            inputs = [self.values[value] for value in node.inputs]
            if node is block.terminator:
                return node, inputs
            jump, results = (self.compound if node.blocks else self.simple)(node, inputs)
            if jump and not (jump.op is control.END or jump.attrs.get("target") is node):
                return jump, results
            self.values.update(zip(node.results, results, strict=True))

    def simple(self, node, inputs):
        alone = self.function.emit(graph_of_one(self.function.graph, node))
        if len(node.results) < 2:
            self.reach(node, ResumeAt.INSIDE, lambda: (alone(*inputs) or [None])[0])
        return None, alone(*inputs)

    def compound(self, node, inputs):
        if node.op is control.IF:
            return self.block(node.blocks[not inputs[0]])
        if node.op is control.TRY:
            try:
                passed = self.block(node.blocks[0])[1]
            except Exception as error:
                outcome = self.block(node.blocks[1], [error])
            else:
                outcome = self.block(node.blocks[2], passed)
            self.block(node.blocks[3])
            return outcome
        is_for = node.op is control.FOR
        self.iterators[node] = items = iter(inputs[0]) if is_for else itertools.count()
        carried = inputs[is_for:]
        while True:
            self.values.update(zip(node.blocks[0].params[is_for:], carried, strict=True))
            self.reach(node, ResumeAt.LOOP_HEAD)
            if not (item := list(itertools.islice(items, 1))):
                return self.block(node.blocks[1], carried)
            jump, carried = self.block(node.blocks[0], item[:is_for] + carried)
            if jump.op is not control.CONTINUE or jump.attrs["target"] is not node:
                return jump, carried


ALONE = {}


def graph_of_one(graph, node):
    """A graph that runs one node and returns the tuple of its results."""
    if node not in ALONE:
        ALONE[node] = alone = type(graph)("alone", "alone", node.span)
        params = [alone.body.add_param() for _ in node.inputs]
        copy = alone.body.append(Node(node.op, params, node.span, node.attrs))
        results = [copy.add_result() for _ in node.results]
        packed = alone.body.append(Node(python.TUPLE, results, node.span)).add_result()
        alone.body.append(Node(control.RETURN, [packed], node.span))
    return ALONE[node]


@pytest.mark.parametrize("sample", [nested_loops, while_with_else, guarded, captured])
def test_every_point_resumes(sample):
    function = Program().function(sample)
    emit, emitted = function.emit, {}
    function.emit = lambda graph: emitted.get(graph) or emitted.setdefault(graph, emit(graph))
    expected = sample(expected_log := [], 5)
    resumed = 0
    for node, entry in itertools.product(function.graph.body.walk(), ResumeAt):
        for visit in range(4):
            result, has_left = Stepper(function, ResumePoint(node, entry), visit).run(log := [], 5)
            assert (result, log) == (expected, expected_log), (node, entry, visit)
            resumed += has_left
            if not has_left:
                break
    assert resumed > len(list(function.graph.body.walk()))


def test_pending_raises_inside_the_enclosing_try():
    function = Program().function(guarded)
    division = next(n for n in function.graph.body.walk() if n.op is python.BINARY["//"])
    point = ResumePoint(division, ResumeAt.INSIDE)
    stepper = Stepper(function, point, 0)
    reach = stepper.reach
    stepper.reach = lambda node, entry, pending=None: reach(node, entry, lambda: 1 // 0)
    assert stepper.run(log := [], 1) == ([], True)
    assert log == ["zero", 0]
