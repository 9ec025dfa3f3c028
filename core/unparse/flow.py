"""The control flow of a generic graph as Python statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from recursive.core.ir import Block, Graph, Node, Op, Value
from recursive.core.ops import control
from recursive.core.unparse import syntax
from recursive.core.unparse.nesting import Nester, Suite, short_circuit


@dataclass
class _Loop:
    node: Node
    escapes: dict[tuple[Op, Node], str] = field(default_factory=dict)
    """The flag of each jump that goes through this loop to an outer one."""


def carried(loop: Node) -> list[Value]:
    return loop.blocks[0].params[loop.op is control.FOR :]


class FlowWriter(Nester):
    """Writes each node with the method `write_<op>`. This class has those of `ops/control.py`."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._loops: list[_Loop] = []

    def condition(self, value: ast.expr) -> ast.expr:
        """What to test for the truth of `value`."""
        return value

    def iterable(self, value: ast.expr) -> ast.expr:
        """What to iterate over for the items of `value`."""
        return value

    def manager(self, value: ast.expr) -> ast.expr:
        """What to enter for the context manager `value`."""
        return value

    def write(self, node: Node) -> None:
        getattr(self, f"write_{node.op.name}")(node)

    def write_nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.span = node.span
            self.write(node)
            if node.parent and node is not node.parent.terminator:
                self.retire(node)

    def write_block(self, block: Block) -> None:
        self.write_nodes(block.nodes)

    def statements(self, write: Callable[[], object]) -> list[ast.stmt]:
        """What `write` writes, as the body of a compound statement."""
        with self.inside(Suite()) as suite:
            write()
            self.flush()
        return suite.statements

    def body(self, block: Block) -> list[ast.stmt]:
        return self.statements(lambda: self.write_block(block))

    def write_constant(self, node: Node) -> None:
        if node.result.variable:
            self.define(node.result, self.constant(node.attrs["value"]))

    def write_if(self, node: Node) -> None:
        value = self.operand(node.inputs[0])
        test = self.condition(value)
        branches = [Suite(), Suite()]
        for branch, block in zip(branches, node.blocks, strict=True):
            with self.inside(branch):
                self.write_nodes(block.nodes[:-1])
        is_expression = len(node.results) == 1 and all(
            block.terminator.op is control.END and not branch.statements
            for branch, block in zip(branches, node.blocks, strict=True)
        )
        if (passing := short_circuit(node)) is not None:
            if is_expression and test is value:
                other = self._outcome(branches[1 - passing], node.blocks[1 - passing])
                self.define(node.result, ast.BoolOp((ast.Or, ast.And)[passing](), [value, other]))
                return
            name = self.name(node.inputs[0])
            if self.folded(node.inputs[0]) is None and not syntax.is_name(value, name):
                self.add(syntax.assign(name, value))
                test = self.condition(syntax.load(name))
        if is_expression:
            then, otherwise = map(self._outcome, branches, node.blocks)
            self.define(node.result, ast.IfExp(test, then, otherwise))
            return
        for branch, block in zip(branches, node.blocks, strict=True):
            with self.inside(branch):
                self.write_nodes(block.nodes[-1:])
                if block.terminator.op is control.END:
                    self.release()
        self.add(ast.If(test, branches[0].statements or [ast.Pass()], branches[1].statements))

    def _outcome(self, branch: Suite, block: Block) -> ast.expr:
        with self.inside(branch):
            outcome = self.operand(block.terminator.inputs[0])
        self.suite.spent += branch.spent
        return outcome

    def write_for(self, node: Node) -> None:
        items, *initial = self.operands(node.inputs)
        if not all(map(syntax.is_name, initial, map(self.name, carried(node)))):
            # The move may overwrite the variable that `items` reads.
            self.suite.spent.append(name := self.fresh_name())
            self.add(syntax.assign(name, items))
            self.move(carried(node), initial)
            items = syntax.load(name)
        self.repeat(node, items)

    def write_loop(self, node: Node) -> None:
        self.move(carried(node), self.operands(node.inputs))
        self.repeat(node, None)

    def repeat(self, node: Node, items: ast.expr | None) -> None:
        """Write a loop whose carried values are in place."""

        def exhausted() -> None:
            block = node.blocks[1]
            self.move(block.params, [syntax.load(self.name(value)) for value in carried(node)])
            self.write_block(block)

        def statement(body: list[ast.stmt]) -> ast.stmt:
            if items is None:
                return ast.While(ast.Constant(True), body, [])
            item = syntax.store(self.name(node.blocks[0].params[0]))
            return ast.For(item, self.iterable(items), body, self.statements(exhausted))

        self.add_loop(node, lambda: self.write_block(node.blocks[0]), statement)

    def add_loop(
        self,
        node: Node,
        write_body: Callable[[], object],
        statement: Callable[[list[ast.stmt]], ast.stmt],
    ) -> None:
        """Add a Python loop that the jumps to `node` in its body break or continue."""
        self._loops.append(loop := _Loop(node))
        body = self.statements(write_body)
        self._loops.pop()
        if body and isinstance(body[-1], ast.Continue):
            body.pop()
        for flag in loop.escapes.values():
            self.add(syntax.assign(flag, ast.Constant(False)))
        self.add(statement(body or [ast.Pass()]))
        for jump, flag in loop.escapes.items():
            with self.inside(Suite()) as onward:
                self._jump(*jump)
            self.add(ast.If(syntax.load(flag), onward.statements, []))

    def write_break(self, node: Node) -> None:
        target = node.attrs["target"]
        self.move(target.results, self.operands(node.inputs))
        self.release()
        if any(loop.node is target for loop in self._loops):
            self._jump(node.op, target)
        else:  # from the loop's `else`, which falls out of it anyway
            assert node.parent is target.blocks[1]

    def write_continue(self, node: Node) -> None:
        self.move(carried(node.attrs["target"]), self.operands(node.inputs))
        self.release()
        self._jump(node.op, node.attrs["target"])

    def _jump(self, op: Op, target: Node) -> None:
        loop = self._loops[-1]
        if loop.node is target:
            self.add(ast.Break() if op is control.BREAK else ast.Continue())
            return
        flag = loop.escapes.setdefault((op, target), self.fresh_name())
        self.add(syntax.assign(flag, ast.Constant(True)))
        self.add(ast.Break())

    def write_end(self, node: Node) -> None:
        assert node.parent and node.parent.owner
        owner = node.parent.owner
        targets = owner.results
        if owner.op is control.TRY and node.parent is owner.blocks[0]:
            targets = owner.blocks[2].params
        elif owner.op is control.TRY and node.parent is owner.blocks[3]:
            targets = []
        self.move(targets, self.operands(node.inputs))
        self.release()

    def write_return(self, node: Node) -> None:
        self.add(ast.Return(self.operand(node.inputs[0])))

    def write_raise(self, node: Node) -> None:
        self.add(ast.Raise(*self.operands(node.inputs)))

    def write_with(self, node: Node) -> None:
        manager = self.manager(self.operand(node.inputs[0]))
        (entered,) = node.blocks[0].params
        is_named = entered.variable or entered in self.users
        item = ast.withitem(manager, syntax.store(self.name(entered)) if is_named else None)
        self.add(ast.With([item], self.body(node.blocks[0]) or [ast.Pass()]))

    def write_try(self, node: Node) -> None:
        self.add_try(node, self.body(node.blocks[0]))

    def add_try(self, node: Node, body: list[ast.stmt]) -> None:
        handlers, otherwise = self.handlers(node.blocks[1]), self.body(node.blocks[2])
        if not handlers:
            body, otherwise = body + otherwise, []
        cleanup = self.body(node.blocks[3]) or ([] if handlers else [ast.Pass()])
        self.add(ast.Try(body or [ast.Pass()], handlers, otherwise, cleanup))

    def handlers(self, block: Block) -> list[ast.ExceptHandler]:
        (exception,), first = block.params, block.nodes[0]
        if first.op is control.RAISE and first.inputs in ((), (exception,)):
            return []
        # Python unbinds the name after the clause, which must not happen to a variable.
        caught = self.fresh_name() if exception.variable else self.name(exception)
        with self.inside(Suite()) as suite:
            self.move([exception], [syntax.load(caught)])
            self.write_block(block)
        body = suite.statements or [ast.Pass()]
        return [ast.ExceptHandler(self.constant(BaseException), caught, body)]
