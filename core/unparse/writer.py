"""A generic graph as the Python that a person would have written.

This is the structural half of the base tier, shared with the printer of readable source. It leaves
to a subclass all that depends on where the code will live: `constant`, and the `write_` methods for
globals, cells, closures, imports, `check_bound`, `invoke` and `unsupported`.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from recursive.core.ir import Graph, Node, Value
from recursive.core.ops.python import Operator
from recursive.core.unparse import syntax
from recursive.core.unparse.flow import FlowWriter

Argument = tuple[str | None, ast.expr]
"""One argument of a call, after its keyword: None, a name, "*" or "**"."""


def call_with(callee: ast.expr, arguments: Sequence[Argument]) -> ast.Call:
    call = syntax.call(callee)
    for keyword, value in arguments:
        if keyword in (None, "*"):
            call.args.append(ast.Starred(value, ast.Load()) if keyword else value)
        else:
            call.keywords.append(ast.keyword(None if keyword == "**" else keyword, value))
    return call


class PythonWriter(FlowWriter):
    """Writes the ops of `ops/python.py`. A subclass may spell each `express_` in its own way."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._slices: dict[ast.expr, ast.Slice] = {}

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
            self.define(node.result, express(node, *self.operands(node.inputs)))
        else:
            super().write(node)

    def define_all(self, results: Sequence[Value], expression: ast.expr) -> None:
        """Drop the outcome of `expression`, or name it, or unpack it, to suit `results`."""
        if len(results) == 1:
            self.define(results[0], expression)
        elif results:
            self._unpack(results, None, expression)
        else:
            self.add(ast.Expr(expression))

    # Operators

    def write_operator(self, node: Node, op: Operator) -> None:
        operands = self.operands(node.inputs)
        if op.plain:
            self.augment(node.result, op, *operands)
        else:
            self.define(node.result, self.operate(op, *operands))

    def operate(self, op: Operator, left: ast.expr, right: ast.expr | None = None) -> ast.expr:
        if right is None:
            return ast.UnaryOp(syntax.UNARY[op.symbol], left)
        if op.symbol in syntax.COMPARISONS:
            return syntax.compare(left, op.symbol, right)
        return ast.BinOp(left, syntax.BINARY[op.symbol], right)

    def augment(self, result: Value, op: Operator, left: ast.expr, right: ast.expr) -> None:
        name = self.name(result)
        if not syntax.is_name(left, name):
            if result.variable:  # `right` may read the variable's old value
                self.suite.spent.append(name := self.fresh_name())
            self.add(syntax.assign(name, left))
        self.add(ast.AugAssign(syntax.store(name), syntax.BINARY[op.symbol[:-1]], right))
        self.move([result], [syntax.load(name)])

    def express_not(self, node: Node, value: ast.expr) -> ast.expr:
        return ast.UnaryOp(ast.Not(), self.condition(value))

    def express_is(self, node: Node, left: ast.expr, right: ast.expr) -> ast.expr:
        return syntax.compare(left, node.op.name.replace("_", " "), right)

    express_is_not = express_is

    def express_in(self, node: Node, item: ast.expr, container: ast.expr) -> ast.expr:
        return syntax.compare(item, "in", container)

    def express_not_in(self, node: Node, item: ast.expr, container: ast.expr) -> ast.expr:
        return syntax.compare(item, "not in", container)

    # Attributes and items

    def receiver(self, node: Node, owner: ast.expr) -> ast.expr:
        """What `node` should take an attribute or an item of, in place of `owner`."""
        return owner

    def express_getattr(self, node: Node, owner: ast.expr) -> ast.expr:
        return syntax.attribute(owner, node.attrs["name"])

    def write_setattr(self, node: Node) -> None:
        value, owner = self.operands(node.inputs[::-1])
        target = ast.Attribute(self.receiver(node, owner), node.attrs["name"], ast.Store())
        self.add(ast.Assign([target], value))

    def write_delattr(self, node: Node) -> None:
        owner = self.receiver(node, self.operand(node.inputs[0]))
        self.add(ast.Delete([ast.Attribute(owner, node.attrs["name"], ast.Del())]))

    def express_getitem(self, node: Node, container: ast.expr, key: ast.expr) -> ast.expr:
        return self._item(node, container, key, ast.Load())

    def write_setitem(self, node: Node) -> None:
        value, container, key = self.operands([node.inputs[2], *node.inputs[:2]])
        self.add(ast.Assign([self._item(node, container, key, ast.Store())], value))

    def write_delitem(self, node: Node) -> None:
        container, key = self.operands(node.inputs)
        self.add(ast.Delete([self._item(node, container, key, ast.Del())]))

    def express_slice(self, node: Node, *bounds: ast.expr) -> ast.expr:
        call = syntax.call(self.constant(slice), *bounds)
        given = [None if isinstance(b, ast.Constant) and b.value is None else b for b in bounds]
        self._slices[call] = ast.Slice(*given)
        return call

    def _item(self, node: Node, owner: ast.expr, key: ast.expr, use: ast.expr_context) -> ast.expr:
        if isinstance(key, ast.Tuple):
            key = syntax.tuple_of(self._slices.get(item, item) for item in key.elts)
        return ast.Subscript(self.receiver(node, owner), self._slices.get(key, key), use)

    # Calls

    def write_call(self, node: Node) -> None:
        pairs = zip(node.attrs["keywords"], node.inputs[1:], strict=True)
        # Python evaluates `*args` before the keywords, wherever it stands.
        ordered = sorted(pairs, key=lambda pair: pair[0] not in (None, "*"))
        callee, *values = self.operands([node.inputs[0], *(value for _, value in ordered)])
        arguments = [(pair[0], value) for pair, value in zip(ordered, values, strict=True)]
        self.define(node.result, self.call(node, callee, arguments))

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
        return ast.Set(list(items)) if items else syntax.call(self.constant(set))

    def express_dict(self, node: Node, *parts: ast.expr) -> ast.expr:
        return ast.Dict(list(parts[::2]), list(parts[1::2]))

    def express_to_tuple(self, node: Node, items: ast.expr) -> ast.expr:
        return syntax.call(self.constant(tuple), items)

    def write_append(self, node: Node) -> None:
        items, item = self.operands(node.inputs)
        self.add(ast.Expr(syntax.call(syntax.attribute(items, "append"), item)))

    def write_extend(self, node: Node) -> None:
        items, more = self.operands(node.inputs)
        self.add(ast.Expr(syntax.call(syntax.attribute(items, "extend"), self.iterable(more))))

    def write_unpack(self, node: Node) -> None:
        self._unpack(node.results, node.attrs["star"], self.iterable(self.operand(node.inputs[0])))

    def _unpack(self, results: Sequence[Value], star: int | None, items: ast.expr) -> None:
        targets: list[ast.expr] = [syntax.store(self.name(value)) for value in results]
        if star is not None:
            targets[star] = ast.Starred(targets[star], ast.Store())
        self.add(ast.Assign([ast.Tuple(targets, ast.Store())], items))

    def express_format(self, node: Node, value: ast.expr, spec: ast.expr | None = None) -> ast.expr:
        conversion = ord(node.attrs["conversion"]) if node.attrs["conversion"] else -1
        return ast.JoinedStr([ast.FormattedValue(value, conversion, spec and _joined([spec]))])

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
