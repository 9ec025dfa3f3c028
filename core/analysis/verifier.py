"""Check the structure that every graph, generic or typed, must have. A failure is our own fault."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from recursive.core.ir.graph import Block, Graph, Node, Value
from recursive.core.ir.op import Effect
from recursive.core.ops import control, python, subroutines
from recursive.core.support.switches import is_on

_LOOPS = {control.FOR: 1, control.LOOP: 0, control.FOR_RANGE: 2}
"""With the number of inputs that each does not carry."""
_INPUT_COUNTS = {
    control.CONSTANT: (0,),
    control.IF: (1,),
    control.TRY: (0,),
    control.WITH: (1,),
    control.RETURN: (0, 1),
    control.RAISE: (0, 1, 2),
}


class InvalidGraph(AssertionError):
    """A graph is malformed. The message shows it, with the offending node marked."""


def verify(graph: Graph) -> None:
    """Check `graph` and the graphs of its closures."""
    verifier = _Verifier(graph)
    verifier.block(graph.body, None)
    verifier.check_users()


def run_passes(graph: Graph, *passes: Callable[[Graph], object]) -> None:
    """With the verifier after each if `RECURSIVE_VERIFY` is on, as it is in the tests."""
    for run in passes:
        run(graph)
        if is_on("VERIFY"):
            try:
                verify(graph)
            except InvalidGraph as error:
                raise InvalidGraph(f"after {getattr(run, '__name__', run)}: {error}") from None


class _Verifier:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.visible: set[Value] = set()
        self.users: dict[Value, set[Node]] = {}

    def fail(self, node: Node | None, problem: str, value: Value | None = None) -> NoReturn:
        from recursive.core.ir.printer import Printer  # late: it is seldom needed

        printer = Printer(self.graph, marked=node)
        subject = printer.name(value) if value else f"`{node.op.name}`" if node else "the graph"
        raise InvalidGraph(f"{subject} {problem}\n{printer.text}")

    def block(self, block: Block, owner: Node | None) -> None:
        if block.owner is not owner:
            self.fail(owner, "has a block that names another owner")
        if not block.nodes or not block.terminator.op.effects & Effect.JUMPS:
            self.fail(owner, "has a block that does not end with a jump")
        self._define(block.params, None, owner)
        for node in block.nodes:
            if node.parent is not block:
                self.fail(node, "names another block as its parent")
            for value in node.inputs:
                if value not in self.visible:
                    self.fail(node, "is used where it is not visible", value)
                self.users[value].add(node)
            self._check_shape(node)
            if node.op.effects & Effect.JUMPS:
                self._check_jump(node, block)
            for inner in node.blocks:
                shared = node.blocks[0].params if node.op is control.FOR_RANGE else []
                self.visible.update(shared)
                self.block(inner, node)
                self.visible.difference_update(shared)
            self._define(node.results, node, node)
        self.visible.difference_update(block.params, *(node.results for node in block.nodes))

    def check_users(self) -> None:
        for value, users in self.users.items():
            for node in users.symmetric_difference(value.users):
                self.fail(node, f"is wrong about whether `{node.op.name}` uses it", value)

    def _define(self, values: list[Value], definer: Node | None, at: Node | None) -> None:
        for value in values:
            if value in self.users:
                self.fail(at, "is defined twice", value)
            if value.node is not definer:
                self.fail(at, "names another node as its definition", value)
            self.users[value] = set()
            self.visible.add(value)

    def _check_shape(self, node: Node) -> None:
        op, inputs = node.op, len(node.inputs)
        if not op.accepts(node.attrs):
            self.fail(node, f"has the attributes {[*node.attrs]}, but declares `{op.attrs}`")
        returned = node.attrs.get("_paths", node.attrs.get("_types"))
        counts = _INPUT_COUNTS.get(op) if returned is None else (len(returned),)
        if op is subroutines.CALL:
            counts = (len(node.attrs["callee"].body.params) + 1,)
        if counts and inputs not in counts:
            self.fail(node, f"has {inputs} inputs")
        found = [len(block.params) for block in node.blocks]
        expected = {
            control.IF: [0, 0],
            control.FOR: [inputs, inputs - 1],
            control.LOOP: [inputs],
            control.FOR_RANGE: [inputs - 1, 0],
            control.SCOPE: [0],
            control.TRY: [0, 1, sum(found[2:3]), 0],
            control.WITH: [1],
        }.get(op, found)
        if len(found) != len(expected):
            self.fail(node, f"has {len(found)} blocks, not {len(expected)}")
        if found != expected:
            self.fail(node, f"has blocks with {found} parameters, not {expected}")
        if node.results and (op is control.WITH or op.effects & Effect.JUMPS):
            self.fail(node, "cannot have results")
        if op is python.CLOSURE:
            inner = node.attrs["graph"]
            if inputs != len(inner.free_variables) + len(node.attrs["defaults"]):
                self.fail(node, "needs one input for each cell and default")
            verify(inner)

    def _check_jump(self, node: Node, block: Block) -> None:
        if node is not block.terminator:
            self.fail(node, "is not the last node of its block")
        if node.op is control.END:
            expected = self._expected_by_end(node, block)
        elif node.op in (control.BREAK, control.CONTINUE):
            expected = self._expected_by_target(node)
        else:
            return
        if len(node.inputs) != expected:
            self.fail(node, f"carries {len(node.inputs)} values, not {expected}")

    def _expected_by_end(self, node: Node, block: Block) -> int:
        if (owner := block.owner) is None:
            self.fail(node, "cannot end a function")
        position = owner.blocks.index(block)
        if owner.op in control.LOOPS or (owner.op is control.FOR and position == 0):
            self.fail(node, "cannot end the body of a loop")
        if owner.op is control.TRY and position in (0, 3):
            return len(owner.blocks[2].params) if position == 0 else 0
        return len(owner.results)

    def _expected_by_target(self, node: Node) -> int:
        target: Node | None = node.attrs.get("target")
        holders = {it.parent.owner: it.parent for it in (node, *node.ancestors()) if it.parent}
        if not target or target not in holders:
            self.fail(node, "is not inside its target")
        if node.op is control.BREAK:
            if target.op not in (*_LOOPS, control.SCOPE):
                self.fail(node, f"cannot leave `{target.op.name}`")
            return len(target.results)
        if target.op not in _LOOPS or holders[target] is not target.blocks[0]:
            self.fail(node, "is not in the body of a loop that it targets")
        return len(target.inputs) - _LOOPS[target.op]
