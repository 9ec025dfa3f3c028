"""Lower the patterns of `match` to tests.

Captures travel as plain values, so that names are bound only once the whole pattern has matched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import libcst as cst

from recursive.core.frontend import support
from recursive.core.frontend.builder import DraftBuilder
from recursive.core.frontend.expressions import expression, star_position
from recursive.core.frontend.syntax import spelling
from recursive.core.ir import Value
from recursive.core.ops import python

Captures = dict[str, Value]
Subpattern = cst.MatchPattern | cst.MatchStar


class Outcome(NamedTuple):
    """What a lowered pattern gives: whether it matches, and the names that it binds."""

    test: Value | None
    """None if the pattern always matches."""
    captures: Captures = {}  # noqa: RUF012 (never changed)
    """These hold None if it did not match."""


Rest = Callable[[], Outcome]
"""Writes more tests."""


def match_pattern(ir: DraftBuilder, node: Subpattern, subject: Value) -> Outcome:
    match node:
        case cst.MatchValue() | cst.MatchSingleton():
            test = python.COMPARISONS["=="] if isinstance(node, cst.MatchValue) else python.IS
            return Outcome(ir.value(test, node.value, subject, expression(ir, node.value)))
        case cst.MatchStar():
            return Outcome(None, _capture(ir, node.name, subject))
        case cst.MatchAs():
            inner = match_pattern(ir, node.pattern, subject) if node.pattern else Outcome(None)
            return Outcome(inner.test, inner.captures | _capture(ir, node.name, subject))
        case cst.MatchOr():
            return _any(ir, node, [option.pattern for option in node.patterns], subject)
        case cst.MatchList() | cst.MatchTuple():
            is_sequence = Outcome(ir.call(node, support.is_sequence, subject))
            return _provided(ir, node, is_sequence, lambda: _sequence(ir, node, subject))
        case cst.MatchMapping():
            is_mapping = Outcome(ir.call(node, support.is_mapping, subject))
            return _provided(ir, node, is_mapping, lambda: _mapping(ir, node, subject))
    return _instance(ir, cst.ensure_type(node, cst.MatchClass), subject)


def _capture(ir: DraftBuilder, name: cst.Name | None, value: Value) -> Captures:
    return {ir.syntax.identifier(name): value} if name and name.value != "_" else {}


def _branch(ir: DraftBuilder, at: cst.CSTNode, test: Value, passed: Rest, failed: Rest) -> Outcome:
    names: Captures = {}

    def results(outcome: Outcome) -> list[Value]:
        names.update(outcome.captures)
        matched = outcome.test or ir.constant(at, True)
        return [matched, *(outcome.captures.get(name) or ir.constant(at, None) for name in names)]

    matched, *values = ir.branch(at, test, lambda: results(passed()), lambda: results(failed()))
    return Outcome(matched, dict(zip(names, values, strict=True)))


def _provided(ir: DraftBuilder, at: cst.CSTNode, first: Outcome, rest: Rest) -> Outcome:
    """Go on with `rest` only if `first` has matched."""
    if first.test is None:
        later = rest()
    else:
        later = _branch(ir, at, first.test, rest, lambda: Outcome(ir.constant(at, False)))
    return Outcome(later.test, first.captures | later.captures)


def _all(
    ir: DraftBuilder, at: cst.CSTNode, parts: Sequence[Subpattern], items: Sequence[Value]
) -> Outcome:
    first = match_pattern(ir, parts[0], items[0])
    if len(parts) == 1:
        return first
    return _provided(ir, at, first, lambda: _all(ir, at, parts[1:], items[1:]))


def _any(
    ir: DraftBuilder, at: cst.CSTNode, options: Sequence[cst.MatchPattern], subject: Value
) -> Outcome:
    first = match_pattern(ir, options[0], subject)
    if len(options) == 1 or first.test is None:
        return first
    matched = Outcome(None, first.captures)
    return _branch(ir, at, first.test, lambda: matched, lambda: _any(ir, at, options[1:], subject))


def _has_length(ir: DraftBuilder, at: cst.CSTNode, subject: Value, test: str, size: int) -> Outcome:
    length = ir.call(at, len, subject)
    return Outcome(ir.value(python.COMPARISONS[test], at, length, ir.constant(at, size)))


def _sequence(ir: DraftBuilder, node: cst.MatchList | cst.MatchTuple, subject: Value) -> Outcome:
    parts = [part if isinstance(part, cst.MatchStar) else part.value for part in node.patterns]
    star = star_position(parts)

    def elements() -> Outcome:
        wanted = [i for i, part in enumerate(parts) if not _is_wildcard(part)]
        if not wanted:
            return Outcome(None)
        if star is None or star in wanted:
            return _all(ir, node, parts, ir.unpack(node, subject, len(parts), star))
        # What `*_` skips is never read, so that a long sequence costs nothing.
        items = [_item(ir, node, subject, i - len(parts) * (i > star)) for i in wanted]
        return _all(ir, node, [parts[i] for i in wanted], items)

    test, size = ("==", len(parts)) if star is None else (">=", len(parts) - 1)
    return _provided(ir, node, _has_length(ir, node, subject, test, size), elements)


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
        return _provided(ir, node, outcome, lambda: remainder(keys)) if node.rest else outcome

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
    is_found = Outcome(ir.value(python.IS_NOT, at, found, ir.constant(at, None)))
    if not parts:
        return is_found
    return _provided(
        ir, at, is_found, lambda: _all(ir, at, parts, ir.unpack(at, found, len(parts)))
    )


def _is_wildcard(node: Subpattern) -> bool:
    if isinstance(node, cst.MatchStar) or (isinstance(node, cst.MatchAs) and not node.pattern):
        return node.name is None or node.name.value == "_"
    return False
