"""Lower expressions, in Python's order of evaluation."""

from __future__ import annotations

import enum
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

import libcst as cst

from recursive.core.frontend import literals, support
from recursive.core.frontend.builder import DraftBuilder
from recursive.core.frontend.literals import NOT_A_LITERAL, folded_set, literal_value
from recursive.core.frontend.locals import frame_call
from recursive.core.frontend.syntax import op_of, spelling
from recursive.core.ir import Value
from recursive.core.ops import python

# For the value of `a and b or c` on one line, Python 3.11 tests a false `a` once, and later twice.
_REMEMBERS_TRUTH = sys.version_info < (3, 12)

Item = tuple[cst.CSTNode, bool]
"""An element of a display, and whether it is starred."""


class _Wanted(enum.Flag):
    """What an `and` or `or` is lowered for. It gives one result for each, in this order."""

    VALUE = enum.auto()
    TRUTH = enum.auto()


def expression(ir: DraftBuilder, node: cst.CSTNode) -> Value:
    if (literal := literal_value(node)) is not NOT_A_LITERAL:
        return ir.constant(node, literal)
    match node:
        case cst.Name():
            return ir.load(node, ir.syntax.identifier(node))
        case cst.Attribute():
            name = ir.syntax.identifier(node.attr)
            return ir.value(python.GETATTR, node, expression(ir, node.value), name=name)
        case cst.Call():
            return _call(ir, node)
        case cst.Subscript():
            container, key = expression(ir, node.value), subscript_key(ir, node)
            return ir.value(python.GETITEM, node, container, key)
        case cst.Slice():
            bounds = [optional(ir, node, bound) for bound in (node.lower, node.upper, node.step)]
            return ir.value(python.SLICE, node, *bounds)
        case cst.BinaryOperation():
            left, right = expression(ir, node.left), expression(ir, node.right)
            return ir.value(op_of(node.operator), node, left, right)
        case cst.UnaryOperation():
            return ir.value(op_of(node.operator), node, expression(ir, node.expression))
        case cst.Comparison():
            return _comparison(ir, node, expression(ir, node.left), node.comparisons, False)
        case cst.BooleanOperation():
            return _short_circuit(ir, node, _operands(node), _Wanted.VALUE)[0]
        case cst.IfExp():
            return _conditional(ir, node, expression)
        case cst.Tuple():
            return _tuple(ir, node, _items(node.elements))
        case cst.List():
            return _list(ir, node, _items(node.elements))
        case cst.Set():
            return _set(ir, node)
        case cst.Dict():
            return _dict(ir, node)
        case cst.FormattedString() | cst.ConcatenatedString():
            return _joined(ir, node, _strings(ir, node))
        case cst.NamedExpr(target=cst.Name() as target):
            value = expression(ir, node.value)
            ir.store(target, ir.syntax.identifier(target), value, ir.scope.of_statement)
            return value
        case cst.Lambda() | cst.BaseComp():
            return ir.lower_scoped(ir, node)
        case cst.Yield():
            ir.draft.graph.is_generator = True
            if isinstance(node.value, cst.From):
                return ir.value(python.YIELD_FROM, node, expression(ir, node.value.item))
            return ir.value(python.YIELD, node, optional(ir, node, node.value))
    return ir.unsupported(node, "this expression", "move it to a function marked `@ignore`")


def optional(ir: DraftBuilder, at: cst.CSTNode, node: cst.BaseExpression | None) -> Value:
    return expression(ir, node) if node else ir.constant(at, None)


# Truth


def condition(ir: DraftBuilder, node: cst.BaseExpression) -> Value:
    """A value that is as true as `node`, for the caller to test once.

    An operand whose truth has been tested is replaced by that truth, so none is asked twice.
    """
    match node:
        case cst.BooleanOperation():
            return _short_circuit(ir, node, _operands(node), _Wanted.TRUTH)[0]
        case cst.Comparison():
            return _comparison(ir, node, expression(ir, node.left), node.comparisons, True)
        case cst.IfExp():
            return _conditional(ir, node, condition)
        case cst.UnaryOperation(operator=cst.Not()):
            return ir.value(python.NOT, node, condition(ir, node.expression))
    return expression(ir, node)


def _conditional(
    ir: DraftBuilder, node: cst.IfExp, lower: Callable[[DraftBuilder, cst.BaseExpression], Value]
) -> Value:
    test = condition(ir, node.test)
    return ir.choose(node, test, lambda: lower(ir, node.body), lambda: lower(ir, node.orelse))


def _short_circuit(
    ir: DraftBuilder,
    node: cst.BooleanOperation,
    operands: Sequence[cst.BaseExpression],
    wanted: _Wanted,
) -> list[Value]:
    if len(operands) == 1:
        return _operand(ir, node, operands[0], wanted)
    is_or = isinstance(node.operator, cst.Or)
    first = _operand(ir, node, operands[0], wanted | _Wanted.TRUTH)

    def stop() -> list[Value]:
        value = first[:1] if _Wanted.VALUE in wanted else []
        return [*value, ir.constant(node, is_or)] if _Wanted.TRUTH in wanted else value

    def go_on() -> list[Value]:
        return _short_circuit(ir, node, operands[1:], wanted)

    return ir.branch(node, first[-1], *((stop, go_on) if is_or else (go_on, stop)))


def _operand(
    ir: DraftBuilder, parent: cst.BooleanOperation, node: cst.BaseExpression, wanted: _Wanted
) -> list[Value]:
    if wanted is _Wanted.TRUTH:
        return [condition(ir, node)]
    if (
        _REMEMBERS_TRUTH
        and isinstance(node, cst.BooleanOperation)
        and ir.syntax.span(node).line == ir.syntax.span(parent).line
    ):
        return _short_circuit(ir, node, _operands(node), wanted)
    return [expression(ir, node)] * len(wanted)


def _comparison(
    ir: DraftBuilder,
    node: cst.Comparison,
    left: Value,
    links: Sequence[cst.ComparisonTarget],
    is_condition: bool,
) -> Value:
    right = expression(ir, links[0].comparator)
    outcome = ir.value(op_of(links[0].operator), node, left, right)
    if len(links) == 1:
        return outcome
    return ir.choose(
        node,
        outcome,
        lambda: _comparison(ir, node, right, links[1:], is_condition),
        lambda: ir.constant(node, False) if is_condition else outcome,
    )


# Displays


def _leading(ir: DraftBuilder, items: Sequence[Item]) -> list[Value]:
    """The values of the items before the first starred one."""
    plain = itertools.takewhile(lambda item: not item[1], items)
    return [expression(ir, node) for node, _ in plain]


def _list(ir: DraftBuilder, at: cst.CSTNode, items: Sequence[Item]) -> Value:
    leading = _leading(ir, items)
    return _extended(ir, ir.value(python.LIST, at, *leading), items[len(leading) :])


def _extended(ir: DraftBuilder, result: Value, items: Sequence[Item]) -> Value:
    for node, is_starred in items:
        op = python.EXTEND if is_starred else python.APPEND
        ir.emit(op, node, result, expression(ir, node))
    return result


def _tuple(ir: DraftBuilder, at: cst.CSTNode, items: Sequence[Item]) -> Value:
    if any(is_starred for _, is_starred in items):
        return ir.value(python.TO_TUPLE, at, _list(ir, at, items))
    return ir.value(python.TUPLE, at, *_leading(ir, items))


def iterable(ir: DraftBuilder, node: cst.BaseExpression) -> Value:
    """What a `for` runs over. For a set of constants, Python takes its `frozenset` as it is."""
    value = expression(ir, node)
    if isinstance(node, cst.Set) and value.node and (folded := folded_set(ir.syntax, node)):
        value.node.attrs |= {"_folded": folded, "_is_copied": False}
    return value


def _set(ir: DraftBuilder, node: cst.Set) -> Value:
    items = _items(node.elements)
    leading = _leading(ir, items)
    result = ir.value(python.SET, node, *leading)
    if len(items) > 2 and result.node and (folded := folded_set(ir.syntax, node)):
        result.node.attrs |= {"_folded": folded, "_is_copied": True}
    for item, is_starred in items[len(leading) :]:
        ir.call_method(item, result, "update" if is_starred else "add", expression(ir, item))
    return result


def _dict(ir: DraftBuilder, node: cst.Dict) -> Value:
    leading: list[Value] = []
    for element in node.elements:
        if not isinstance(element, cst.DictElement):
            break
        leading += [expression(ir, element.key), expression(ir, element.value)]
    result = ir.value(python.DICT, node, *leading)
    for element in node.elements[len(leading) // 2 :]:
        if isinstance(element, cst.DictElement):
            key, value = expression(ir, element.key), expression(ir, element.value)
            ir.emit(python.SETITEM, element, result, key, value)
        else:
            ir.call(element, support.merge_mapping, result, expression(ir, element.value))
    return result


def subscript_key(ir: DraftBuilder, node: cst.Subscript) -> Value:
    """What is between the brackets."""
    parts = [element.slice for element in node.slice]
    items = [
        (it.value, bool(it.star)) if isinstance(it, cst.Index) else (it, False) for it in parts
    ]
    if any(is_starred for _, is_starred in items):
        return ir.value(python.TO_TUPLE, node, _extended(ir, ir.value(python.LIST, node), items))
    if len(items) == 1 and not isinstance(node.slice[0].comma, cst.Comma):
        return expression(ir, items[0][0])
    return _tuple(ir, node, items)


# F-strings


def _joined(ir: DraftBuilder, at: cst.CSTNode, pieces: Iterable[str | Value]) -> Value:
    parts = [ir.constant(at, piece) if isinstance(piece, str) else piece for piece in pieces]
    return parts[0] if len(parts) == 1 else ir.value(python.CONCAT, at, *parts)


def _strings(ir: DraftBuilder, node: cst.BaseExpression) -> Iterator[str | Value]:
    for string in literals.adjacent(node):
        if isinstance(string, cst.FormattedString):
            yield from _pieces(ir, string.parts, is_raw="r" in string.prefix)
        else:
            yield str(literal_value(string))


def _pieces(
    ir: DraftBuilder, parts: Iterable[cst.BaseFormattedStringContent], is_raw: bool
) -> Iterator[str | Value]:
    for part in parts:
        if isinstance(part, cst.FormattedStringText):
            yield literals.text_of(part, is_raw)
            continue
        assert isinstance(part, cst.FormattedStringExpression)
        conversion, spec = part.conversion, part.format_spec
        if part.equal:
            before, after = part.whitespace_before_expression, part.whitespace_after_expression
            yield "".join(map(ir.syntax.text, (before, part.expression, after, part.equal)))
            if conversion is None and spec is None:
                conversion = "r"
        inputs = [expression(ir, part.expression)]
        if spec:
            inputs.append(_joined(ir, part, _pieces(ir, spec, is_raw)))
        yield ir.value(python.FORMAT, part, *inputs, conversion=conversion)


# Calls


def _call(ir: DraftBuilder, node: cst.Call) -> Value:
    if isinstance(node.func, cst.Name) and (special := frame_call(ir, node, node.func.value)):
        return special
    callee = expression(ir, node.func)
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
            values.append(copy := ir.value(python.DICT, argument))
            ir.call(argument, support.merge_mapping, copy, expression(ir, argument.value))
        elif is_exposed and len(positional) > 1:
            values.append(_tuple(ir, argument, [(argument.value, True)]))
        else:
            values.append(expression(ir, argument.value))
    keywords = tuple(
        spelling(one.keyword) if one.keyword else one.star or None for one in arguments
    )
    return ir.value(python.CALL, node, callee, *values, keywords=keywords)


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
