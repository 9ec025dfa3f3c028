"""Lower expressions and targets, in Python's order of evaluation."""

from __future__ import annotations

import enum
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import libcst as cst

from recursive.core.frontend import literals, support
from recursive.core.frontend.builder import LONGEST_NESTED, DraftBuilder
from recursive.core.frontend.literals import NOT_A_LITERAL, folded_set, literal_value
from recursive.core.frontend.locals import frame_call
from recursive.core.frontend.scopes import DELETE, LOAD, STORE, Draft
from recursive.core.frontend.syntax import op_of, parameters_of, spelling
from recursive.core.ir import Node, Op, Value
from recursive.core.ops import control, python

_ITERATOR = ".0"
"""The parameter of a generator expression, under a name that no user's code can mention."""
_DISPLAYS = {cst.List: python.LIST, cst.Set: python.SET, cst.Dict: python.DICT}
_COMPREHENSIONS = {cst.ListComp: python.LIST, cst.SetComp: python.SET, cst.DictComp: python.DICT}
_ON_ATTRIBUTE = {LOAD: python.GETATTR, STORE: python.SETATTR, DELETE: python.DELATTR}
_ON_ITEM = {LOAD: python.GETITEM, STORE: python.SETITEM, DELETE: python.DELITEM}

# For the value of `a and b or c` on one line, Python 3.11 tests a false `a` once, and later twice.
_REMEMBERS_TRUTH = sys.version_info < (3, 12)


class _DisplayItem(NamedTuple):
    """An element of a display."""

    at: cst.CSTNode
    is_starred: bool
    parts: Sequence[cst.CSTNode]
    """Its value, after its key if it has one."""


class _Wanted(enum.Flag):
    """What an `and` or `or` is lowered for. It gives one result for each, in this order."""

    VALUE = enum.auto()
    TRUTH = enum.auto()


def expression(ir: DraftBuilder, node: cst.CSTNode) -> Value:
    if (literal := literal_value(node)) is not NOT_A_LITERAL:
        return ir.constant(node, literal)
    match node:
        case cst.Name() | cst.Attribute() | cst.Subscript():
            return place(ir, node)(LOAD).add_result()
        case cst.Call(func=cst.Tuple(elements=[first, *others])) if links := ir.syntax.chain(node):
            total = expression(ir, first.value)
            for (op, span), term in zip(links, others, strict=True):
                operands = total, expression(ir, term.value)
                total = ir.block.append(Node(op, operands, span)).add_result()
            return total
        case cst.Call():
            return _call(ir, node)
        case cst.Slice():
            bounds = [optional(ir, node, bound) for bound in (node.lower, node.upper, node.step)]
            return ir.value(python.SLICE, node, *bounds)
        case cst.BinaryOperation():
            left, right = expression(ir, node.left), expression(ir, node.right)
            return ir.value(op_of(type(node.operator)), node, left, right)
        case cst.UnaryOperation():
            return ir.value(op_of(type(node.operator)), node, expression(ir, node.expression))
        case cst.Comparison():
            return _comparison(ir, node, expression(ir, node.left), node.comparisons, False)
        case cst.BooleanOperation():
            return _short_circuit(ir, node, _operands(ir, node), _Wanted.VALUE)[0]
        case cst.IfExp():
            return _conditional(ir, node, expression)
        case cst.Tuple():
            return _tuple(ir, node, _items(node.elements))
        case cst.List() | cst.Set() | cst.Dict():
            result = _display(ir, _DISPLAYS[type(node)], node, _items(node.elements))
            return _folded(ir, node, result, is_copied=True) if len(node.elements) > 2 else result
        case cst.FormattedString() | cst.ConcatenatedString():
            return _joined(ir, node, _strings(ir, node))
        case cst.NamedExpr(target=cst.Name() as target):
            value = expression(ir, node.value)
            ir.mention(
                STORE, target, ir.syntax.identifier(target), value, binder=ir.scope.of_statement
            )
            return value
        case cst.ListComp() | cst.SetComp() | cst.DictComp():
            return _comprehension(ir, node)
        case cst.GeneratorExp():
            return _generator_expression(ir, node)
        case cst.Lambda():
            return closure(ir, node, defaults_of(ir, node), lambda_draft(ir, node))
        case cst.Yield():
            ir.draft.graph.is_generator = True
            if isinstance(node.value, cst.From):
                return ir.value(python.YIELD_FROM, node, expression(ir, node.value.item))
            return ir.value(python.YIELD, node, optional(ir, node, node.value))
    return ir.unsupported(node, "this expression", "move it to a function marked `@ignore`")


def optional(ir: DraftBuilder, at: cst.CSTNode, node: cst.BaseExpression | None) -> Value:
    return expression(ir, node) if node else ir.constant(at, None)


# Targets


def place(ir: DraftBuilder, node: cst.BaseExpression) -> Callable[..., Node]:
    """Evaluate any owner and key. The result emits a `LOAD`, a `STORE` of a value or a `DELETE`."""
    if isinstance(node, cst.Attribute):
        owner, name = expression(ir, node.value), ir.syntax.identifier(node.attr)
        return lambda use, *value: ir.emit(_ON_ATTRIBUTE[use], node, owner, *value, name=name)
    if isinstance(node, cst.Subscript):
        container, key = expression(ir, node.value), _subscript_key(ir, node)
        return lambda use, *value: ir.emit(_ON_ITEM[use], node, container, key, *value)
    name = ir.syntax.identifier(cst.ensure_type(node, cst.Name))
    return lambda use, *value: ir.mention(use, node, name, *value)


def assign(ir: DraftBuilder, target: cst.BaseExpression, value: Value) -> None:
    if isinstance(target, cst.Tuple | cst.List):
        items = ir.unpack(target, value, len(target.elements), star_position(target.elements))
        for element, item in zip(target.elements, items, strict=True):
            assign(ir, element.value, item)
    else:
        place(ir, target)(STORE, value)


def star_position(elements: Sequence[cst.CSTNode]) -> int | None:
    starred = (cst.StarredElement, cst.MatchStar)
    return next((i for i, element in enumerate(elements) if isinstance(element, starred)), None)


# Truth


def condition(ir: DraftBuilder, node: cst.BaseExpression) -> Value:
    """A value that is as true as `node`, for the caller to test once.

    An operand whose truth has been tested is replaced by that truth, so none is asked twice.
    """
    match node:
        case cst.BooleanOperation():
            return _short_circuit(ir, node, _operands(ir, node), _Wanted.TRUTH)[0]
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
    split = len(operands) // 2 if len(operands) > LONGEST_NESTED else 1
    first = _short_circuit(ir, node, operands[:split], wanted | _Wanted.TRUTH)

    def stop() -> list[Value]:
        value = first[:1] if _Wanted.VALUE in wanted else []
        return [*value, ir.constant(node, is_or)] if _Wanted.TRUTH in wanted else value

    def go_on() -> list[Value]:
        return _short_circuit(ir, node, operands[split:], wanted)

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
        return _short_circuit(ir, node, _operands(ir, node), wanted)
    return [expression(ir, node)] * len(wanted)


def _comparison(
    ir: DraftBuilder,
    node: cst.Comparison,
    left: Value,
    links: Sequence[cst.ComparisonTarget],
    is_condition: bool,
) -> Value:
    right = expression(ir, links[0].comparator)
    outcome = ir.value(op_of(type(links[0].operator)), node, left, right)
    if len(links) == 1:
        return outcome
    return ir.choose(
        node,
        outcome,
        lambda: _comparison(ir, node, right, links[1:], is_condition),
        lambda: ir.constant(node, False) if is_condition else outcome,
    )


# Displays


def _items(elements: Iterable[cst.BaseElement | cst.BaseDictElement]) -> list[_DisplayItem]:
    return [
        _DisplayItem(it, False, [it.key, it.value])
        if isinstance(it, cst.DictElement)
        else _DisplayItem(it.value, not isinstance(it, cst.Element), [it.value])
        for it in elements
    ]


def _add_items(ir: DraftBuilder, op: Op, result: Value, items: Iterable[_DisplayItem]) -> Value:
    """Put more into a list, a set or a dict that `op` has made."""
    for at, is_starred, parts in items:
        values = [expression(ir, part) for part in parts]
        if op is python.LIST:
            ir.emit(python.EXTEND if is_starred else python.APPEND, at, result, *values)
        elif op is python.SET:
            ir.call_method(at, result, "update" if is_starred else "add", *values)
        elif is_starred:
            ir.call(at, support.merge_mapping, result, *values)
        else:
            ir.emit(python.SETITEM, at, result, *values)
    return result


def _display(ir: DraftBuilder, op: Op, at: cst.CSTNode, items: Sequence[_DisplayItem]) -> Value:
    leading = list(itertools.takewhile(lambda item: not item.is_starred, items))
    result = ir.value(op, at, *[expression(ir, part) for item in leading for part in item.parts])
    return _add_items(ir, op, result, items[len(leading) :])


def _tuple(ir: DraftBuilder, at: cst.CSTNode, items: Sequence[_DisplayItem]) -> Value:
    if any(item.is_starred for item in items):
        return ir.value(python.TO_TUPLE, at, _display(ir, python.LIST, at, items))
    return _display(ir, python.TUPLE, at, items)


def iterable(ir: DraftBuilder, node: cst.BaseExpression) -> Value:
    """What a `for` runs over. For a set of constants, Python takes its `frozenset` as it is."""
    return _folded(ir, node, expression(ir, node), is_copied=False)


def _folded(ir: DraftBuilder, node: cst.CSTNode, value: Value, is_copied: bool) -> Value:
    if isinstance(node, cst.Set) and value.node and (folded := folded_set(ir.syntax, node)):
        value.node.attrs |= {"_folded": folded, "_is_copied": is_copied}
    return value


def _subscript_key(ir: DraftBuilder, node: cst.Subscript) -> Value:
    """What is between the brackets."""
    items = [
        _DisplayItem(it, bool(it.star), [it.value])
        if isinstance(it, cst.Index)
        else _DisplayItem(it, False, [it])
        for it in (element.slice for element in node.slice)
    ]
    if len(items) == 1 and not (items[0].is_starred or isinstance(node.slice[0].comma, cst.Comma)):
        return expression(ir, *items[0].parts)
    return _tuple(ir, node, items)


# Comprehensions and closures


def _comprehension(ir: DraftBuilder, node: cst.ListComp | cst.SetComp | cst.DictComp) -> Value:
    result = ir.value(op := _COMPREHENSIONS[type(node)], node)
    item = _DisplayItem(
        node, False, [node.key, node.value] if isinstance(node, cst.DictComp) else [node.elt]
    )
    items = iterable(ir, node.for_in.iter)  # the one part that is outside the new scope
    with ir.comprehension_scope(node):
        _clause(ir, node, node.for_in, items, lambda: _add_items(ir, op, result, [item]))
    return result


def _generator_expression(ir: DraftBuilder, node: cst.GeneratorExp) -> Value:
    def produce() -> None:
        ir.value(python.YIELD, node.elt, expression(ir, node.elt))

    with ir.function(node, "<genexpr>") as draft:
        draft.graph.is_generator = ir.scope.is_comprehension = True
        ir.add_parameter(_ITERATOR, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        _clause(ir, node, node.for_in, ir.load(node, _ITERATOR), produce)
    function = closure(ir, node, {}, draft)
    items = node.for_in.iter
    return ir.call(node, function, ir.value(python.ITER, items, iterable(ir, items)))


def _clause(
    ir: DraftBuilder,
    at: cst.BaseComp,
    clause: cst.CompFor,
    items: Value,
    innermost: Callable[[], object],
) -> None:
    def filtered(tests: Sequence[cst.CompIf]) -> None:
        if tests:
            test = tests[0].test
            ir.branch(test, condition(ir, test), lambda: filtered(tests[1:]), lambda: None)
        elif inner := clause.inner_for_in:
            _clause(ir, at, inner, iterable(ir, inner.iter), innermost)
        else:
            innermost()

    if clause.asynchronous:
        ir.unsupported(at, "`async for`", "move it to a function marked `@ignore`")
    loop = ir.emit(control.FOR, at, items)
    with ir.inside(loop) as body:
        assign(ir, clause.target, body.add_param())
        filtered(clause.ifs)
        ir.emit(control.CONTINUE, at, target=loop)
    with ir.inside(loop):
        ir.emit(control.END, at)


def defaults_of(ir: DraftBuilder, node: cst.Lambda | cst.FunctionDef) -> dict[str, Value]:
    return {
        ir.syntax.identifier(parameter.name): expression(ir, parameter.default)
        for parameter, _ in parameters_of(node.params)
        if parameter.default
    }


def closure(ir: DraftBuilder, at: cst.CSTNode, given: dict[str, Value], draft: Draft) -> Value:
    """The function object. Its cells are added once names have been resolved."""
    return ir.value(python.CLOSURE, at, *given.values(), draft=draft, defaults=tuple(given))


def lambda_draft(ir: DraftBuilder, node: cst.Lambda) -> Draft:
    with ir.function(node, "<lambda>") as draft:
        ir.emit(control.RETURN, node.body, expression(ir, node.body))
    return draft


# F-strings


def _joined(ir: DraftBuilder, at: cst.CSTNode, pieces: Iterable[str | Value]) -> Value:
    parts = [ir.constant(at, piece) if isinstance(piece, str) else piece for piece in pieces]
    return parts[0] if len(parts) == 1 else ir.value(python.CONCAT, at, *parts)


def _strings(ir: DraftBuilder, node: cst.BaseExpression) -> Iterator[str | Value]:
    if isinstance(node, cst.ConcatenatedString):
        yield from _strings(ir, node.left)
        yield from _strings(ir, node.right)
    elif isinstance(node, cst.FormattedString):
        yield from _pieces(ir, node.parts, is_raw="r" in node.prefix)
    else:
        yield str(literal_value(node))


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
        spread = [_DisplayItem(argument, True, [argument.value])]
        if is_exposed and argument.star == "**":
            values.append(_display(ir, python.DICT, argument, spread))
        elif is_exposed and len(positional) > 1:
            values.append(_tuple(ir, argument, spread))
        else:
            values.append(expression(ir, argument.value))
    keywords = tuple(
        spelling(one.keyword) if one.keyword else one.star or None for one in arguments
    )
    return ir.value(python.CALL, node, callee, *values, keywords=keywords)


def _operands(ir: DraftBuilder, node: cst.BooleanOperation) -> list[cst.BaseExpression]:
    """`a or b or c` as one chain, in which no operand is tested twice."""
    left = node.left
    if ir.syntax.is_joint(node.operator):
        assert isinstance(left, cst.BooleanOperation)
        assert isinstance(node.right, cst.BooleanOperation)
        return [*_operands(ir, left), *_operands(ir, node.right)]
    if (
        isinstance(left, cst.BooleanOperation)
        and type(left.operator) is type(node.operator)
        and not left.lpar
    ):
        return [*_operands(ir, left), node.right]
    return [left, node.right]
