"""Lower expressions, in Python's order of evaluation."""

from __future__ import annotations

import abc
import enum
import itertools
import sys
from collections.abc import Callable, Iterable, Sequence

import libcst as cst

from recursive.core.frontend import support
from recursive.core.frontend.builder import Builder
from recursive.core.frontend.literals import (
    NOT_A_LITERAL,
    Field,
    folded_set,
    literal_value,
    string_pieces,
)
from recursive.core.frontend.locals import read_locals
from recursive.core.frontend.operators import op_of
from recursive.core.frontend.syntax import spelling
from recursive.core.ir import Value
from recursive.core.ops import python

# Builtins that look into their caller's frame, unless they get at least this many arguments.
_FRAME_READERS = {"locals": 1, "vars": 1, "dir": 1, "eval": 2, "exec": 2}

# For the value of `a and b or c` on one line, Python 3.11 tests a false `a` once, and later twice.
_REMEMBERS_TRUTH = sys.version_info < (3, 12)

Item = tuple[cst.BaseExpression, bool]
"""An element of a display, and whether it is starred."""


class _Wanted(enum.Flag):
    """What an `and` or `or` is lowered for. It gives one result for each, in this order."""

    VALUE = enum.auto()
    TRUTH = enum.auto()


class Expressions(Builder, abc.ABC):
    @abc.abstractmethod
    def scoped_expression(self, node: cst.Lambda | cst.BaseComp) -> Value: ...

    def expression(self, node: cst.BaseExpression) -> Value:
        if (literal := literal_value(node)) is not NOT_A_LITERAL:
            return self.constant(node, literal)
        match node:
            case cst.Name():
                return self.load(node, self.syntax.identifier(node))
            case cst.Attribute():
                name = self.syntax.identifier(node.attr)
                return self.value(python.GETATTR, node, self.expression(node.value), name=name)
            case cst.Call():
                return self._call(node)
            case cst.Subscript():
                return self.value(python.GETITEM, node, self.expression(node.value), self.key(node))
            case cst.BinaryOperation():
                left, right = self.expression(node.left), self.expression(node.right)
                return self.value(op_of(node.operator), node, left, right)
            case cst.UnaryOperation():
                return self.value(op_of(node.operator), node, self.expression(node.expression))
            case cst.Comparison():
                return self._comparison(node, self.expression(node.left), node.comparisons, False)
            case cst.BooleanOperation():
                return self._short_circuit(node, _operands(node), _Wanted.VALUE)[0]
            case cst.IfExp():
                return self._conditional(node, self.expression)
            case cst.Tuple():
                return self._tuple(node, _items(node.elements))
            case cst.List():
                return self._list(node, _items(node.elements))
            case cst.Set():
                return self._set(node)
            case cst.Dict():
                return self._dict(node)
            case cst.FormattedString() | cst.ConcatenatedString():
                return self._string(node, string_pieces(self.syntax, node))
            case cst.NamedExpr(target=cst.Name() as target):
                value = self.expression(node.value)
                self.store(target, self.syntax.identifier(target), value, self.scope.of_statement)
                return value
            case cst.Lambda() | cst.BaseComp():
                return self.scoped_expression(node)
            case cst.Yield():
                self.draft.graph.is_generator = True
                if isinstance(node.value, cst.From):
                    return self.value(python.YIELD_FROM, node, self.expression(node.value.item))
                return self.value(python.YIELD, node, self.optional(node, node.value))
        return self.unsupported(node, "this expression", "move it to a function marked `@ignore`")

    def optional(self, at: cst.CSTNode, node: cst.BaseExpression | None) -> Value:
        return self.expression(node) if node else self.constant(at, None)

    # Truth

    def condition(self, node: cst.BaseExpression) -> Value:
        """A value that is as true as `node`, for the caller to test once.

        An operand whose truth has been tested is replaced by that truth, so none is asked twice.
        """
        match node:
            case cst.BooleanOperation():
                return self._short_circuit(node, _operands(node), _Wanted.TRUTH)[0]
            case cst.Comparison():
                return self._comparison(node, self.expression(node.left), node.comparisons, True)
            case cst.IfExp():
                return self._conditional(node, self.condition)
            case cst.UnaryOperation(operator=cst.Not()):
                return self.value(python.NOT, node, self.condition(node.expression))
        return self.expression(node)

    def _conditional(self, node: cst.IfExp, lower: Callable[[cst.BaseExpression], Value]) -> Value:
        test = self.condition(node.test)
        return self.choose(node, test, lambda: lower(node.body), lambda: lower(node.orelse))

    def _short_circuit(
        self, node: cst.BooleanOperation, operands: Sequence[cst.BaseExpression], wanted: _Wanted
    ) -> list[Value]:
        if len(operands) == 1:
            return self._operand(node, operands[0], wanted)
        is_or = isinstance(node.operator, cst.Or)
        first = self._operand(node, operands[0], wanted | _Wanted.TRUTH)

        def stop() -> list[Value]:
            value = first[:1] if _Wanted.VALUE in wanted else []
            return [*value, self.constant(node, is_or)] if _Wanted.TRUTH in wanted else value

        def go_on() -> list[Value]:
            return self._short_circuit(node, operands[1:], wanted)

        return self.branch(node, first[-1], *((stop, go_on) if is_or else (go_on, stop)))

    def _operand(
        self, parent: cst.BooleanOperation, node: cst.BaseExpression, wanted: _Wanted
    ) -> list[Value]:
        if wanted is _Wanted.TRUTH:
            return [self.condition(node)]
        if (
            _REMEMBERS_TRUTH
            and isinstance(node, cst.BooleanOperation)
            and self.syntax.span(node).line == self.syntax.span(parent).line
        ):
            return self._short_circuit(node, _operands(node), wanted)
        return [self.expression(node)] * len(wanted)

    def _comparison(
        self,
        node: cst.Comparison,
        left: Value,
        links: Sequence[cst.ComparisonTarget],
        is_condition: bool,
    ) -> Value:
        right = self.expression(links[0].comparator)
        outcome = self.value(op_of(links[0].operator), node, left, right)
        if len(links) == 1:
            return outcome
        return self.choose(
            node,
            outcome,
            lambda: self._comparison(node, right, links[1:], is_condition),
            lambda: self.constant(node, False) if is_condition else outcome,
        )

    # Displays

    def _leading(self, items: Sequence[Item]) -> list[Value]:
        """The values of the items before the first starred one."""
        plain = itertools.takewhile(lambda item: not item[1], items)
        return [self.expression(node) for node, _ in plain]

    def _list(self, at: cst.CSTNode, items: Sequence[Item]) -> Value:
        leading = self._leading(items)
        result = self.value(python.LIST, at, *leading)
        for node, is_starred in items[len(leading) :]:
            op = python.EXTEND if is_starred else python.APPEND
            self.emit(op, node, result, self.expression(node))
        return result

    def _tuple(self, at: cst.CSTNode, items: Sequence[Item]) -> Value:
        if any(is_starred for _, is_starred in items):
            return self.value(python.TO_TUPLE, at, self._list(at, items))
        return self.value(python.TUPLE, at, *self._leading(items))

    def iterable(self, node: cst.BaseExpression) -> Value:
        """What a `for` runs over. For a set of constants, Python takes its `frozenset` as it is."""
        value = self.expression(node)
        if isinstance(node, cst.Set) and value.node and (folded := folded_set(self.syntax, node)):
            value.node.attrs.update(_folded=folded, _is_copied=False)
        return value

    def _set(self, node: cst.Set) -> Value:
        items = _items(node.elements)
        leading = self._leading(items)
        result = self.value(python.SET, node, *leading)
        if len(items) > 2 and result.node and (folded := folded_set(self.syntax, node)):
            result.node.attrs.update(_folded=folded, _is_copied=True)
        for item, is_starred in items[len(leading) :]:
            self.call_method(item, result, "update" if is_starred else "add", self.expression(item))
        return result

    def _dict(self, node: cst.Dict) -> Value:
        leading: list[Value] = []
        for element in node.elements:
            if not isinstance(element, cst.DictElement):
                break
            leading += [self.expression(element.key), self.expression(element.value)]
        result = self.value(python.DICT, node, *leading)
        for element in node.elements[len(leading) // 2 :]:
            if isinstance(element, cst.DictElement):
                key, value = self.expression(element.key), self.expression(element.value)
                self.emit(python.SETITEM, element, result, key, value)
            else:
                self.call(element, support.merge_mapping, result, self.expression(element.value))
        return result

    def _string(self, at: cst.CSTNode, pieces: Iterable[str | Field]) -> Value:
        parts = [
            self.constant(at, piece) if isinstance(piece, str) else self._field(piece)
            for piece in pieces
        ]
        return parts[0] if len(parts) == 1 else self.value(python.CONCAT, at, *parts)

    def _field(self, field: Field) -> Value:
        inputs = [self.expression(field.node.expression)]
        if field.spec:
            inputs.append(self._string(field.node, field.spec))
        return self.value(python.FORMAT, field.node, *inputs, conversion=field.conversion)

    def key(self, node: cst.Subscript) -> Value:
        """What is between the brackets."""
        parts = [element.slice for element in node.slice]
        if any(isinstance(part, cst.Index) and part.star for part in parts):
            result = self.value(python.LIST, node)
            for part in parts:
                op = python.EXTEND if isinstance(part, cst.Index) and part.star else python.APPEND
                self.emit(op, part, result, self._index(part))
            return self.value(python.TO_TUPLE, node, result)
        indices = [self._index(part) for part in parts]
        if len(indices) == 1 and not isinstance(node.slice[0].comma, cst.Comma):
            return indices[0]
        return self.value(python.TUPLE, node, *indices)

    def _index(self, node: cst.BaseSlice) -> Value:
        if isinstance(node, cst.Slice):
            bounds = [self.optional(node, bound) for bound in (node.lower, node.upper, node.step)]
            return self.value(python.SLICE, node, *bounds)
        return self.expression(cst.ensure_type(node, cst.Index).value)

    # Calls

    def _call(self, node: cst.Call) -> Value:
        if isinstance(node.func, cst.Name) and (special := self._frame_call(node, node.func.value)):
            return special
        callee = self.expression(node.func)
        positional = [one for one in node.args if not one.keyword and one.star != "**"]
        arguments = positional + [one for one in node.args if one.keyword or one.star == "**"]
        values = []
        for position, argument in enumerate(arguments):
            # `call` expands stars last, and Python at once: copy what later code could change.
            is_exposed = bool(argument.star) and not all(
                isinstance(later.value, cst.Name) or literal_value(later.value) is not NOT_A_LITERAL
                for later in arguments[position + 1 :]
            )
            if is_exposed and argument.star == "**":
                values.append(copy := self.value(python.DICT, argument))
                self.call(argument, support.merge_mapping, copy, self.expression(argument.value))
            elif is_exposed and len(positional) > 1:
                values.append(self._tuple(argument, [(argument.value, True)]))
            else:
                values.append(self.expression(argument.value))
        keywords = tuple(
            spelling(one.keyword) if one.keyword else one.star or None for one in arguments
        )
        return self.value(python.CALL, node, callee, *values, keywords=keywords)

    def _frame_call(self, node: cst.Call, name: str) -> Value | None:
        """Lower a call of a builtin that would look at the frame, which compiled code lacks."""
        if name == "super" and not node.args and self.scope.lookup("__class__"):
            for first in self.draft.parameters:
                callee, owner = self.expression(node.func), self.load(node, "__class__")
                return self.call(node, callee, owner, self.load(node, first.name))
        if name == "globals" and not node.args and self.is_builtin(name):
            return self.value(python.GLOBALS, node)
        is_locals = name in ("locals", "vars") and not node.args and self.is_builtin(name)
        if is_locals and (variables := read_locals(self, node)):
            return variables
        explicit = [
            one for one in node.args if literal_value(one.value) is not None or one is node.args[0]
        ]
        if len(explicit) < _FRAME_READERS.get(name, 0) and self.is_builtin(name):
            return self.unsupported(
                node,
                f"`{name}()`, which reads the caller's variables by name,",
                "pass the values explicitly, or move this to a function marked `@ignore`",
            )
        return None


def _items(elements: Iterable[cst.BaseElement]) -> list[Item]:
    return [(element.value, isinstance(element, cst.StarredElement)) for element in elements]


def _operands(node: cst.BooleanOperation) -> list[cst.BaseExpression]:
    """`a or b or c` as one chain, in which no operand is tested twice."""
    left = node.left
    if (
        isinstance(left, cst.BooleanOperation)
        and type(left.operator) is type(node.operator)
        and not left.lpar
    ):
        return [*_operands(left), node.right]
    return [left, node.right]
