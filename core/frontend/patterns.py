"""Lower the patterns of `match` to tests.

Captures travel as plain values, so that names are bound only once the whole pattern has matched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import libcst as cst

from recursive.core.frontend import support
from recursive.core.frontend.bindings import star_position
from recursive.core.frontend.builder import DraftBuilder
from recursive.core.frontend.expressions import expression
from recursive.core.frontend.syntax import spelling
from recursive.core.ir import Value
from recursive.core.ops import python

Captures = dict[str, Value]
Subpattern = cst.MatchPattern | cst.MatchStar


class Outcome(NamedTuple):
    test: Value | None
    """None if the pattern always matches."""
    captures: Captures
    """These hold None if it did not match."""


def match_pattern(ir: DraftBuilder, node: Subpattern, subject: Value) -> Outcome:
    match node:
        case cst.MatchValue():
            expected = expression(ir, node.value)
            return Outcome(ir.value(python.COMPARISONS["=="], node.value, subject, expected), {})
        case cst.MatchSingleton():
            expected = expression(ir, node.value)
            return Outcome(ir.value(python.IS, node.value, subject, expected), {})
        case cst.MatchStar():
            return Outcome(None, _capture(ir, node.name, subject))
        case cst.MatchAs():
            inner = match_pattern(ir, node.pattern, subject) if node.pattern else Outcome(None, {})
            return Outcome(inner.test, inner.captures | _capture(ir, node.name, subject))
        case cst.MatchOr():
            return _any(ir, node, [option.pattern for option in node.patterns], subject)
        case cst.MatchList() | cst.MatchTuple():
            is_sequence = ir.call(node, support.is_sequence, subject)
            return _provided(ir, node, is_sequence, lambda: _sequence(ir, node, subject))
        case cst.MatchMapping():
            is_mapping = ir.call(node, support.is_mapping, subject)
            return _provided(ir, node, is_mapping, lambda: _mapping(ir, node, subject))
    return _instance(ir, cst.ensure_type(node, cst.MatchClass), subject)


def _capture(ir: DraftBuilder, name: cst.Name | None, value: Value) -> Captures:
    return {ir.syntax.identifier(name): value} if name and name.value != "_" else {}


def _flatten(
    ir: DraftBuilder, at: cst.CSTNode, outcome: Outcome, names: Sequence[str]
) -> list[Value]:
    return [outcome.test or ir.constant(at, True), *(outcome.captures[n] for n in names)]


def _provided(
    ir: DraftBuilder, at: cst.CSTNode, test: Value | None, rest: Callable[[], Outcome]
) -> Outcome:
    """Go on with `rest` only if `test` holds."""
    if test is None:
        return rest()
    names: list[str] = []

    def passed() -> list[Value]:
        outcome = rest()
        names.extend(outcome.captures)
        return _flatten(ir, at, outcome, names)

    def failed() -> list[Value]:
        return [ir.constant(at, False), *(ir.constant(at, None) for _ in names)]

    matched, *values = ir.branch(at, test, passed, failed)
    return Outcome(matched, dict(zip(names, values, strict=True)))


def _all(ir: DraftBuilder, at: cst.CSTNode, pairs: Sequence[tuple[Subpattern, Value]]) -> Outcome:
    if not pairs:
        return Outcome(None, {})
    first = match_pattern(ir, *pairs[0])
    if len(pairs) == 1:
        return first
    rest = _provided(ir, at, first.test, lambda: _all(ir, at, pairs[1:]))
    return Outcome(rest.test, first.captures | rest.captures)


def _any(
    ir: DraftBuilder, at: cst.CSTNode, options: Sequence[cst.MatchPattern], subject: Value
) -> Outcome:
    first = match_pattern(ir, options[0], subject)
    if len(options) == 1 or first.test is None:
        return first
    names = list(first.captures)
    matched, *values = ir.branch(
        at,
        first.test,
        lambda: _flatten(ir, at, Outcome(None, first.captures), names),
        lambda: _flatten(ir, at, _any(ir, at, options[1:], subject), names),
    )
    return Outcome(matched, dict(zip(names, values, strict=True)))


def _has_length(
    ir: DraftBuilder, at: cst.CSTNode, subject: Value, comparison: str, size: int
) -> Value:
    length = ir.call(at, len, subject)
    return ir.value(python.COMPARISONS[comparison], at, length, ir.constant(at, size))


def _sequence(ir: DraftBuilder, node: cst.MatchList | cst.MatchTuple, subject: Value) -> Outcome:
    parts = [part if isinstance(part, cst.MatchStar) else part.value for part in node.patterns]
    star = star_position(parts)

    def elements() -> Outcome:
        wanted = [(i, part) for i, part in enumerate(parts) if not _is_wildcard(part)]
        if not wanted:
            return Outcome(None, {})
        if star is None or not _is_wildcard(parts[star]):
            items = ir.unpack(node, subject, len(parts), star)
            return _all(ir, node, list(zip(parts, items, strict=True)))
        # What `*_` skips is never read, so that a long sequence costs nothing.
        return _all(
            ir,
            node,
            [(part, _item(ir, node, subject, i - len(parts) * (i > star))) for i, part in wanted],
        )

    if star is None:
        return _provided(ir, node, _has_length(ir, node, subject, "==", len(parts)), elements)
    return _provided(ir, node, _has_length(ir, node, subject, ">=", len(parts) - 1), elements)


def _item(ir: DraftBuilder, at: cst.CSTNode, sequence: Value, position: int) -> Value:
    index = ir.constant(at, position)
    if position < 0:  # a sequence need not take negative indices
        index = ir.value(python.BINARY["+"], at, ir.call(at, len, sequence), index)
    return ir.value(python.GETITEM, at, sequence, index)


def _mapping(ir: DraftBuilder, node: cst.MatchMapping, subject: Value) -> Outcome:
    def entries() -> Outcome:
        keys = ir.value(python.TUPLE, node, *(expression(ir, e.key) for e in node.elements))
        found = ir.call(node, support.match_keys, subject, keys)
        outcome = _found(ir, node, found, [element.pattern for element in node.elements])
        if not node.rest:
            return outcome
        rest = _provided(ir, node, outcome.test, lambda: remainder(keys))
        return Outcome(rest.test, outcome.captures | rest.captures)

    def remainder(keys: Value) -> Outcome:
        rest = ir.call(node, support.without_keys, subject, keys)
        return Outcome(None, _capture(ir, node.rest, rest))

    is_large_enough = _has_length(ir, node, subject, ">=", len(node.elements))
    return _provided(ir, node, is_large_enough, entries)


def _instance(ir: DraftBuilder, node: cst.MatchClass, subject: Value) -> Outcome:
    cls = expression(ir, node.cls)
    count = ir.constant(node, len(node.patterns))
    names = [ir.constant(keyword.key, spelling(keyword.key)) for keyword in node.kwds]
    keywords = ir.value(python.TUPLE, node, *names)
    found = ir.call(node, support.match_class, subject, cls, count, keywords)
    parts = [*(part.value for part in node.patterns), *(part.pattern for part in node.kwds)]
    return _found(ir, node, found, parts)


def _found(
    ir: DraftBuilder, at: cst.CSTNode, found: Value, parts: Sequence[cst.MatchPattern]
) -> Outcome:
    """Match `parts` against `found`, a tuple of as many values or else None."""
    is_found = ir.value(python.IS_NOT, at, found, ir.constant(at, None))
    if not parts:
        return Outcome(is_found, {})
    return _provided(
        ir,
        at,
        is_found,
        lambda: _all(ir, at, list(zip(parts, ir.unpack(at, found, len(parts)), strict=True))),
    )


def _is_wildcard(node: Subpattern) -> bool:
    if isinstance(node, cst.MatchStar) or (isinstance(node, cst.MatchAs) and not node.pattern):
        return node.name is None or node.name.value == "_"
    return False
