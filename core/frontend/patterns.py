"""Lower the patterns of `match` to tests.

Captures travel as plain values, so that names are bound only once the whole pattern has matched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import libcst as cst

from recursive.core.frontend import support
from recursive.core.frontend.bindings import Bindings, star_position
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


class Patterns(Bindings):
    def pattern(self, node: Subpattern, subject: Value) -> Outcome:
        match node:
            case cst.MatchValue():
                expected = self.expression(node.value)
                return Outcome(
                    self.value(python.COMPARISONS["=="], node.value, subject, expected), {}
                )
            case cst.MatchSingleton():
                expected = self.expression(node.value)
                return Outcome(self.value(python.IS, node.value, subject, expected), {})
            case cst.MatchStar():
                return Outcome(None, self._capture(node.name, subject))
            case cst.MatchAs():
                inner = self.pattern(node.pattern, subject) if node.pattern else Outcome(None, {})
                return Outcome(inner.test, inner.captures | self._capture(node.name, subject))
            case cst.MatchOr():
                return self._any(node, [option.pattern for option in node.patterns], subject)
            case cst.MatchList() | cst.MatchTuple():
                is_sequence = self.call(node, support.is_sequence, subject)
                return self._provided(node, is_sequence, lambda: self._sequence(node, subject))
            case cst.MatchMapping():
                is_mapping = self.call(node, support.is_mapping, subject)
                return self._provided(node, is_mapping, lambda: self._mapping(node, subject))
        return self._instance(cst.ensure_type(node, cst.MatchClass), subject)

    def _capture(self, name: cst.Name | None, value: Value) -> Captures:
        return {self.syntax.identifier(name): value} if name and name.value != "_" else {}

    def _flatten(self, at: cst.CSTNode, outcome: Outcome, names: Sequence[str]) -> list[Value]:
        return [outcome.test or self.constant(at, True), *(outcome.captures[n] for n in names)]

    def _provided(
        self, at: cst.CSTNode, test: Value | None, rest: Callable[[], Outcome]
    ) -> Outcome:
        """Go on with `rest` only if `test` holds."""
        if test is None:
            return rest()
        names: list[str] = []

        def passed() -> list[Value]:
            outcome = rest()
            names.extend(outcome.captures)
            return self._flatten(at, outcome, names)

        def failed() -> list[Value]:
            return [self.constant(at, False), *(self.constant(at, None) for _ in names)]

        matched, *values = self.branch(at, test, passed, failed)
        return Outcome(matched, dict(zip(names, values, strict=True)))

    def _all(self, at: cst.CSTNode, pairs: Sequence[tuple[Subpattern, Value]]) -> Outcome:
        if not pairs:
            return Outcome(None, {})
        first = self.pattern(*pairs[0])
        if len(pairs) == 1:
            return first
        rest = self._provided(at, first.test, lambda: self._all(at, pairs[1:]))
        return Outcome(rest.test, first.captures | rest.captures)

    def _any(self, at: cst.CSTNode, options: Sequence[cst.MatchPattern], subject: Value) -> Outcome:
        first = self.pattern(options[0], subject)
        if len(options) == 1 or first.test is None:
            return first
        names = list(first.captures)
        matched, *values = self.branch(
            at,
            first.test,
            lambda: self._flatten(at, Outcome(None, first.captures), names),
            lambda: self._flatten(at, self._any(at, options[1:], subject), names),
        )
        return Outcome(matched, dict(zip(names, values, strict=True)))

    def _has_length(self, at: cst.CSTNode, subject: Value, comparison: str, size: int) -> Value:
        length = self.call(at, len, subject)
        return self.value(python.COMPARISONS[comparison], at, length, self.constant(at, size))

    def _sequence(self, node: cst.MatchList | cst.MatchTuple, subject: Value) -> Outcome:
        parts = [part if isinstance(part, cst.MatchStar) else part.value for part in node.patterns]
        star = star_position(parts)

        def elements() -> Outcome:
            wanted = [(i, part) for i, part in enumerate(parts) if not _is_wildcard(part)]
            if not wanted:
                return Outcome(None, {})
            if star is None or not _is_wildcard(parts[star]):
                items = self.unpack(node, subject, len(parts), star)
                return self._all(node, list(zip(parts, items, strict=True)))
            # What `*_` skips is never read, so that a long sequence costs nothing.
            return self._all(
                node,
                [
                    (part, self._item(node, subject, i - len(parts) * (i > star)))
                    for i, part in wanted
                ],
            )

        if star is None:
            return self._provided(node, self._has_length(node, subject, "==", len(parts)), elements)
        return self._provided(node, self._has_length(node, subject, ">=", len(parts) - 1), elements)

    def _item(self, at: cst.CSTNode, sequence: Value, position: int) -> Value:
        index = self.constant(at, position)
        if position < 0:  # a sequence need not take negative indices
            index = self.value(python.BINARY["+"], at, self.call(at, len, sequence), index)
        return self.value(python.GETITEM, at, sequence, index)

    def _mapping(self, node: cst.MatchMapping, subject: Value) -> Outcome:
        def entries() -> Outcome:
            keys = self.value(python.TUPLE, node, *(self.expression(e.key) for e in node.elements))
            found = self.call(node, support.match_keys, subject, keys)
            outcome = self._found(node, found, [element.pattern for element in node.elements])
            if not node.rest:
                return outcome
            rest = self._provided(node, outcome.test, lambda: remainder(keys))
            return Outcome(rest.test, outcome.captures | rest.captures)

        def remainder(keys: Value) -> Outcome:
            rest = self.call(node, support.without_keys, subject, keys)
            return Outcome(None, self._capture(node.rest, rest))

        is_large_enough = self._has_length(node, subject, ">=", len(node.elements))
        return self._provided(node, is_large_enough, entries)

    def _instance(self, node: cst.MatchClass, subject: Value) -> Outcome:
        cls = self.expression(node.cls)
        count = self.constant(node, len(node.patterns))
        names = [self.constant(keyword.key, spelling(keyword.key)) for keyword in node.kwds]
        keywords = self.value(python.TUPLE, node, *names)
        found = self.call(node, support.match_class, subject, cls, count, keywords)
        parts = [*(part.value for part in node.patterns), *(part.pattern for part in node.kwds)]
        return self._found(node, found, parts)

    def _found(self, at: cst.CSTNode, found: Value, parts: Sequence[cst.MatchPattern]) -> Outcome:
        """Match `parts` against `found`, a tuple of as many values or else None."""
        is_found = self.value(python.IS_NOT, at, found, self.constant(at, None))
        if not parts:
            return Outcome(is_found, {})
        return self._provided(
            at,
            is_found,
            lambda: self._all(
                at, list(zip(parts, self.unpack(at, found, len(parts)), strict=True))
            ),
        )


def _is_wildcard(node: Subpattern) -> bool:
    if isinstance(node, cst.MatchStar) or (isinstance(node, cst.MatchAs) and not node.pattern):
        return node.name is None or node.name.value == "_"
    return False
