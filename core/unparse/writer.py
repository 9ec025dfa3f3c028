"""A generic graph as the Python that a person would have written.

This is the structural half of the base tier, shared with the printer of readable source. It leaves
to a subclass all that depends on where the code will live: `constant`, and the `write_` methods for
globals, cells, closures, imports, `check_bound`, `invoke` and `unsupported`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import field
from functools import partial

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.ir import Block, Node, Op, Value
from recursive.core.ops import control
from recursive.core.ops.python import Operator
from recursive.core.unparse import syntax
from recursive.core.unparse.statements import StatementBuilder, Suite, short_circuit

Argument = tuple[str | None, ast.expr]
"""One argument of a call, after its keyword: None, a name, "*" or "**"."""


@dataclass
class _Loop:
    node: Node
    escapes: dict[tuple[Op, Node], str] = field(default_factory=dict)
    """The flag of each jump that goes through this loop to an outer one."""


def carried(loop: Node) -> list[Value]:
    return loop.blocks[0].params[loop.op is control.FOR :]


def repeats(cell: Node) -> bool:
    """Python makes a variable's cell once for each call, and a graph may for each iteration."""
    return any(owner.op in control.GENERIC_LOOPS for owner in cell.ancestors())


def call_with(callee: ast.expr, arguments: Sequence[Argument]) -> ast.Call:
    call = syntax.call(callee)
    for keyword, value in arguments:
        if keyword in (None, "*"):
            call.args.append(ast.Starred(value, ast.Load()) if keyword else value)
        else:
            call.keywords.append(ast.keyword(None if keyword == "**" else keyword, value))
    return call


class PythonWriter:
    """Writes each node with its method `write_<op>`, or `express_<op>` if it is an expression."""

    def __init__(self, out: StatementBuilder) -> None:
        self.out, self.graph = out, out.graph
        self._loops: list[_Loop] = []
        self._slices: dict[ast.expr, ast.Slice] = {}

    def constant(self, value: object) -> ast.expr:
        """An expression for an object that is known now."""
        raise NotImplementedError

    def function_body(self) -> list[ast.stmt]:
        body = self.body(self.graph.body)
        if self.graph.is_generator:
            kinds = (ast.Yield, ast.YieldFrom)
            if not any(isinstance(tree, kinds) for top in body for tree in ast.walk(top)):
                body.append(ast.Expr(ast.Yield()))  # never reached, but it makes a generator
        return body

    def write(self, node: Node) -> None:
        if isinstance(node.op, Operator):
            self.write_operator(node, node.op)
        elif express := getattr(self, f"express_{node.op.name}", None):
            self.out.define(node.result, express(node, *self.out.operands(node.inputs)))
        else:
            getattr(self, f"write_{node.op.name}")(node)

    def define_all(self, results: Sequence[Value], expression: ast.expr) -> None:
        """Drop the outcome of `expression`, or name it, or unpack it, to suit `results`."""
        if len(results) == 1:
            self.out.define(results[0], expression)
        elif results:
            self._unpack(results, None, expression)
        else:
            self.out.add(ast.Expr(expression))

    def condition(self, value: ast.expr) -> ast.expr:
        """What to test for the truth of `value`."""
        return value

    def iterable(self, value: ast.expr) -> ast.expr:
        """What to iterate over for the items of `value`."""
        return value

    def receiver(self, node: Node, value: ast.expr) -> ast.expr:
        """What `node` should assign to, subscript, search, enter or format, in place of `value`."""
        return value

    def write_nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.out.span = node.span
            self.write(node)
            if node.parent and node is not node.parent.terminator:
                self.out.retire(node)

    def statements(self, write: Callable[[], object]) -> list[ast.stmt]:
        """What `write` writes, as the body of a compound statement."""
        with self.out.inside(Suite()) as suite:
            write()
            self.out.flush()
        return suite.statements

    def body(self, block: Block) -> list[ast.stmt]:
        return self.statements(lambda: self.write_nodes(block.nodes))

    # Control flow

    def write_constant(self, node: Node) -> None:
        if node.result.variable:
            self.out.define(node.result, self.constant(node.attrs["value"]))

    def write_if(self, node: Node) -> None:
        value = self.out.operand(node.inputs[0])
        test = self.condition(value)
        branches = [Suite(), Suite()]
        for branch, block in zip(branches, node.blocks, strict=True):
            with self.out.inside(branch):
                self.write_nodes(block.nodes[:-1])
        is_expression = len(node.results) == 1 and all(
            block.terminator.op is control.END and not branch.statements
            for branch, block in zip(branches, node.blocks, strict=True)
        )
        if (passing := short_circuit(node)) is not None:
            if is_expression and test is value:
                other = self._outcome(branches[1 - passing], node.blocks[1 - passing])
                self.out.define(
                    node.result, ast.BoolOp((ast.Or, ast.And)[passing](), [value, other])
                )
                return
            name = self.out.name(node.inputs[0])
            if self.out.folded(node.inputs[0]) is None and not syntax.is_name(value, name):
                self.out.add(syntax.assign(name, value))
                test = self.condition(syntax.load(name))
        if is_expression:
            then, otherwise = map(self._outcome, branches, node.blocks)
            self.out.define(node.result, ast.IfExp(test, then, otherwise))
            return
        for branch, block in zip(branches, node.blocks, strict=True):
            with self.out.inside(branch):
                self.write_nodes(block.nodes[-1:])
        self.out.add(ast.If(test, branches[0].statements or [ast.Pass()], branches[1].statements))

    def _outcome(self, branch: Suite, block: Block) -> ast.expr:
        with self.out.inside(branch):
            outcome = self.out.operand(block.terminator.inputs[0])
        self.out.suite.spent += branch.spent
        return outcome

    def write_for(self, node: Node) -> None:
        items, *initial = self.out.operands(node.inputs)
        if not all(map(syntax.is_name, initial, map(self.out.name, carried(node)))):
            # The move may overwrite the variable that `items` reads.
            self.out.suite.spent.append(name := self.out.fresh_name())
            self.out.add(syntax.assign(name, items))
            self.out.move(carried(node), initial)
            items = syntax.load(name)
        self.repeat(node, items)

    def write_loop(self, node: Node) -> None:
        self.out.move(carried(node), self.out.operands(node.inputs))
        self.repeat(node, None)

    def repeat(self, node: Node, items: ast.expr | None) -> None:
        """Write a loop whose carried values are in place."""

        def exhausted() -> None:
            block, names = node.blocks[1], [self.out.name(value) for value in carried(node)]
            self.out.move(block.params, map(syntax.load, names))
            self.write_nodes(block.nodes)

        def statement(body: list[ast.stmt]) -> ast.stmt:
            if items is None:
                return ast.While(ast.Constant(True), body, [])
            item = syntax.store(self.out.name(node.blocks[0].params[0]))
            return ast.For(item, self.iterable(items), body, self.statements(exhausted))

        self.add_loop(node, lambda: self.write_nodes(node.blocks[0].nodes), statement)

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
            self.out.add(syntax.assign(flag, ast.Constant(False)))
        self.out.add(statement(body or [ast.Pass()]))
        for jump, flag in loop.escapes.items():
            self.out.add(ast.If(syntax.load(flag), self.statements(partial(self._jump, *jump)), []))

    def write_break(self, node: Node) -> None:
        target = node.attrs["target"]
        self.out.move(target.results, self.out.operands(node.inputs))
        self.out.release()
        if any(loop.node is target for loop in self._loops):
            self._jump(node.op, target)
        else:  # from the loop's `else`, which falls out of it anyway
            assert node.parent is target.blocks[1]

    def write_continue(self, node: Node) -> None:
        self.out.move(carried(node.attrs["target"]), self.out.operands(node.inputs))
        self.out.release()
        self._jump(node.op, node.attrs["target"])

    def _jump(self, op: Op, target: Node) -> None:
        loop = self._loops[-1]
        if loop.node is target:
            self.out.add(ast.Break() if op is control.BREAK else ast.Continue())
            return
        flag = loop.escapes.setdefault((op, target), self.out.fresh_name())
        self.out.add(syntax.assign(flag, ast.Constant(True)))
        self.out.add(ast.Break())

    def write_end(self, node: Node) -> None:
        assert node.parent and node.parent.owner
        owner = node.parent.owner
        targets = owner.results
        if owner.op is control.TRY and node.parent is owner.blocks[0]:
            targets = owner.blocks[2].params
        elif owner.op is control.TRY and node.parent is owner.blocks[3]:
            targets = []
        self.out.move(targets, self.out.operands(node.inputs))
        self.out.release()

    def write_return(self, node: Node) -> None:
        self.out.add(ast.Return(self.out.operand(node.inputs[0])))

    def write_raise(self, node: Node) -> None:
        self.out.add(ast.Raise(*self.out.operands(node.inputs)))

    def write_with(self, node: Node) -> None:
        manager = self.receiver(node, self.out.operand(node.inputs[0]))
        (entered,) = node.blocks[0].params
        is_named = entered.variable or entered in self.out.users
        item = ast.withitem(manager, syntax.store(self.out.name(entered)) if is_named else None)
        self.out.add(ast.With([item], self.body(node.blocks[0]) or [ast.Pass()]))

    def write_try(self, node: Node) -> None:
        self.add_try(node, self.body(node.blocks[0]))

    def add_try(self, node: Node, body: list[ast.stmt]) -> None:
        handlers, otherwise = self.handlers(node.blocks[1]), self.body(node.blocks[2])
        if not handlers:
            body, otherwise = body + otherwise, []
        cleanup = self.body(node.blocks[3]) or ([] if handlers else [ast.Pass()])
        self.out.add(ast.Try(body or [ast.Pass()], handlers, otherwise, cleanup))

    def handlers(self, block: Block) -> list[ast.ExceptHandler]:
        (exception,), first = block.params, block.nodes[0]
        if first.op is control.RAISE and first.inputs in ((), (exception,)):
            return []
        # Python unbinds the name after the clause, which must not happen to a variable.
        caught = self.out.fresh_name() if exception.variable else self.out.name(exception)
        with self.out.inside(Suite()) as suite:
            self.out.move([exception], [syntax.load(caught)])
            self.write_nodes(block.nodes)
        body = suite.statements or [ast.Pass()]
        return [ast.ExceptHandler(self.constant(BaseException), caught, body)]

    # Operators

    def write_operator(self, node: Node, op: Operator) -> None:
        operands = self.out.operands(node.inputs)
        if op.plain:
            self.augment(node.result, op, *operands)
        else:
            self.out.define(node.result, self.operate(op, *operands))

    def operate(self, op: Operator, left: ast.expr, right: ast.expr | None = None) -> ast.expr:
        if right is None:
            return ast.UnaryOp(syntax.UNARY[op.symbol], left)
        if op.symbol in syntax.COMPARISONS:
            return syntax.compare(left, op.symbol, right)
        return ast.BinOp(left, syntax.BINARY[op.symbol], right)

    def augment(self, result: Value, op: Operator, left: ast.expr, right: ast.expr) -> None:
        name = self.out.name(result)
        if not syntax.is_name(left, name):
            if result.variable:  # `right` may read the variable's old value
                self.out.suite.spent.append(name := self.out.fresh_name())
            self.out.add(syntax.assign(name, left))
        self.out.add(ast.AugAssign(syntax.store(name), syntax.BINARY[op.symbol[:-1]], right))
        self.out.move([result], [syntax.load(name)])

    def express_not(self, node: Node, value: ast.expr) -> ast.expr:
        return ast.UnaryOp(ast.Not(), self.condition(value))

    def express_is(self, node: Node, left: ast.expr, right: ast.expr) -> ast.expr:
        return syntax.compare(left, node.op.name.replace("_", " "), right)

    def express_in(self, node: Node, item: ast.expr, container: ast.expr) -> ast.expr:
        return self.express_is(node, item, self.receiver(node, container))

    express_is_not, express_not_in = express_is, express_in

    # Attributes and items

    def express_getattr(self, node: Node, owner: ast.expr) -> ast.expr:
        return syntax.attribute(owner, node.attrs["name"])

    def express_getitem(self, node: Node, container: ast.expr, key: ast.expr) -> ast.expr:
        return self._place(node, ast.Load(), container, key)

    def write_setitem(self, node: Node) -> None:
        value, *parts = self.out.operands([node.inputs[-1], *node.inputs[:-1]])
        self.out.add(ast.Assign([self._place(node, ast.Store(), *parts)], value))

    def write_delitem(self, node: Node) -> None:
        self.out.add(ast.Delete([self._place(node, ast.Del(), *self.out.operands(node.inputs))]))

    write_setattr, write_delattr = write_setitem, write_delitem

    def express_slice(self, node: Node, *bounds: ast.expr) -> ast.expr:
        call = syntax.call(self.constant(slice), *bounds)
        given = [None if isinstance(b, ast.Constant) and b.value is None else b for b in bounds]
        self._slices[call] = ast.Slice(*given)
        return call

    def _place(
        self, node: Node, use: ast.expr_context, owner: ast.expr, key: ast.expr | None = None
    ) -> ast.expr:
        if key is None:
            return ast.Attribute(self.receiver(node, owner), node.attrs["name"], use)
        if isinstance(key, ast.Tuple):
            key = syntax.tuple_of(self._slices.get(item, item) for item in key.elts)
        return ast.Subscript(self.receiver(node, owner), self._slices.get(key, key), use)

    # Calls

    def write_call(self, node: Node) -> None:
        pairs = zip(node.attrs["keywords"], node.inputs[1:], strict=True)
        # Python evaluates `*args` before the keywords, wherever it stands.
        ordered = sorted(pairs, key=lambda pair: pair[0] not in (None, "*"))
        callee, *values = self.out.operands([node.inputs[0], *(value for _, value in ordered)])
        arguments = [(pair[0], value) for pair, value in zip(ordered, values, strict=True)]
        self.out.define(node.result, self.call(node, callee, arguments))

    def call(self, node: Node, callee: ast.expr, arguments: list[Argument]) -> ast.expr:
        return call_with(callee, arguments)

    # Containers and strings

    def express_bind(self, node: Node, value: ast.expr) -> ast.expr:
        return value

    def express_tuple(self, node: Node, *items: ast.expr) -> ast.expr:
        return syntax.tuple_of(items)

    def express_list(self, node: Node, *items: ast.expr) -> ast.expr:
        return ast.List(list(items), ast.Load())

    def express_set(self, node: Node, *items: ast.expr) -> ast.expr:
        return ast.Set(list(items))

    def express_dict(self, node: Node, *parts: ast.expr) -> ast.expr:
        return ast.Dict(list(parts[::2]), list(parts[1::2]))

    def express_to_tuple(self, node: Node, items: ast.expr) -> ast.expr:
        return syntax.call(self.constant(tuple), items)

    def write_append(self, node: Node) -> None:
        items, item = self.out.operands(node.inputs)
        self.out.add(ast.Expr(syntax.call(syntax.attribute(items, "append"), item)))

    def write_extend(self, node: Node) -> None:
        items, more = self.out.operands(node.inputs)
        self.out.add(ast.Expr(syntax.call(syntax.attribute(items, "extend"), self.iterable(more))))

    def write_unpack(self, node: Node) -> None:
        self._unpack(
            node.results, node.attrs["star"], self.iterable(self.out.operand(node.inputs[0]))
        )

    def _unpack(self, results: Sequence[Value], star: int | None, items: ast.expr) -> None:
        targets: list[ast.expr] = [syntax.store(self.out.name(value)) for value in results]
        if star is not None:
            targets[star] = ast.Starred(targets[star], ast.Store())
        self.out.add(ast.Assign([ast.Tuple(targets, ast.Store())], items))

    def express_format(self, node: Node, value: ast.expr, spec: ast.expr | None = None) -> ast.expr:
        conversion = ord(node.attrs["conversion"]) if node.attrs["conversion"] else -1
        field = ast.FormattedValue(self.receiver(node, value), conversion, spec and _joined([spec]))
        return ast.JoinedStr([field])

    def express_concat(self, node: Node, *strings: ast.expr) -> ast.expr:
        return _joined(strings)

    # Generators

    def express_iter(self, node: Node, items: ast.expr) -> ast.expr:
        return syntax.call(self.constant(iter), self.iterable(items))

    def express_yield(self, node: Node, value: ast.expr) -> ast.expr:
        return ast.Yield(value)

    def express_yield_from(self, node: Node, items: ast.expr) -> ast.expr:
        return ast.YieldFrom(self.iterable(items))


def _joined(strings: Sequence[ast.expr]) -> ast.JoinedStr:
    parts: list[ast.expr] = []
    for string in strings:
        if isinstance(string, ast.JoinedStr):
            parts += string.values
        else:
            is_text = isinstance(string, ast.Constant)
            parts.append(string if is_text else ast.FormattedValue(string, -1, None))
    return ast.JoinedStr(parts)
