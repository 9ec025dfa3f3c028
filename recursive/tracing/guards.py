"""A trace's guards: `if`s that raise `TraceMismatch`."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from recursive.core.frontend import support
from recursive.core.ir import Span, Value
from recursive.core.ops import control, python
from recursive.tracing.error_blocks import emit, raise_mismatch
from recursive.tracing.spelling import Speller
from recursive.tracing.tape import Tape

_NE, _EQ = python.COMPARISONS["!="], python.COMPARISONS["=="]
_MAX_PAIRS = 1024
"""With more pairs, one test of a set of `id`s, which is not native, stands for them all."""
_ARITHMETIC = frozenset([*python.BINARY.values(), python.GETATTR, python.GETITEM])


class Guards:
    def __init__(self, tape: Tape, speller: Speller, where: Callable[[], Span]) -> None:
        self._tape, self._speller, self._where = tape, speller, where
        self._known: set[Hashable] = set()
        self.opening: list[str] = []
        """How the messages start, of the guards that come before all effects."""
        self.later: list[str] = []
        self.has_effect = self.may_fail_late = False
        """Whether lasting state has changed for good, and whether a guard has come since."""
        self.undo: dict[Hashable, Callable[[], object]] = {}
        """Each records a write that takes back an assignment, for a later guard that fails."""

    def equal(self, value: Value, expected: Any, spelled: Value | None = None) -> None:
        tape, spell = self._tape, self._speller.spell
        if issubclass(type(expected), np.ndarray):
            has_nan = tape.constant(expected.dtype.kind in "fc")
            same = self._speller.call(np.array_equal, value, spell(expected), has_nan)
            self._add(value, self._negated(same), "the contents of {}", is_shown=False)
        elif expected is None or isinstance(expected, (bool, enum.Enum, type)):
            self._add(value, tape.floating(python.IS_NOT, [value, spell(expected)]), _at(expected))
        elif isinstance(expected, (float, np.floating)) and np.isnan(expected):
            self._add(value, tape.floating(_EQ, [value, value]), _at(expected))
        else:
            self._add(value, tape.floating(_NE, [value, spelled or spell(expected)]), _at(expected))

    def truth(self, value: Value, expected: bool, is_mutable: bool = False) -> None:
        tested = self._speller.call(bool, value) if is_mutable else value  # here, and not earlier
        fails = self._negated(tested) if expected else tested
        self._add(value, fails, f"{{}} as {'true' if expected else 'false'}", is_shown=False)

    def identical(self, value: Value, expected: Value) -> None:
        fails = self._tape.floating(python.IS_NOT, [value, expected])
        self._add(value, fails, "which object {} is", is_shown=False)

    def distinct(self, value: Value, other: Value) -> None:
        fails = self._tape.floating(python.IS, [value, other])
        name = f"`{text}`" if (text := describe(other)) else "the other inputs"
        self._add(value, fails, f"{{}} as another object than {name}", is_shown=False)

    def all_distinct(self, values: Sequence[Value], among: Sequence[Value] | None = None) -> None:
        """No two are one object. With `among`, it matters only that none is one of those."""
        among, tape = values if among is None else among, self._tape
        if (len(values) * len(among)) > _MAX_PAIRS:
            every = list(dict.fromkeys([*values, *among]))
            ids = tape.floating(python.SET, [self._builtin(id, value) for value in every])
            fails = tape.floating(_NE, [self._builtin(len, ids), tape.constant(len(every))])
            self._add(ids, fails, f"{len(every)} objects as distinct", is_shown=False)
            return
        done: set[Value] = set()
        for value in values:
            done.add(value)
            for other in (other for other in among if other not in done):
                self.distinct(value, other)

    def message(self, what: str, where: str | None = None) -> str:
        return f"{where or self._where()}: the trace fixed {what}"

    def gives(self, builtin: Callable[..., object], value: Value, expected: object) -> None:
        """Guard a length with `len`, a class with `type`, or keys with `list`."""
        self.equal(self._builtin(builtin, value), expected)

    def instance(self, value: Value, expected: type) -> None:
        spell = self._speller.spell
        fails = self._negated(self._tape.call(spell(isinstance), value, spell(expected)))
        self._add(value, fails, f"{{}} as of class `{expected.__name__}`", is_shown=False)

    def unhidden(self, value: Value, name: str) -> None:
        """Guard that an instance has no attribute of its own by this name."""
        spell = self._speller.spell
        fails = self._tape.call(spell(support.is_hidden), value, spell(name))
        self._add(value, fails, f"{{}} as having no `{name}` of its own", is_shown=False)

    def has_own(self, value: Value, name: str) -> None:
        """Guard that an instance has this name in its `__dict__`."""
        spell = self._speller.spell
        fails = self._negated(self._tape.call(spell(support.is_hidden), value, spell(name)))
        self._add(value, fails, f"{{}} as having its own `{name}`", is_shown=False)

    def attributes(self, value: Value, names: list[str]) -> None:
        """Guard which names an instance has in its `__dict__`, and their order."""
        found = self._builtin(list, self._builtin(vars, value))
        fails = self._tape.floating(_NE, [found, self._speller.spell(names)])
        self._add(value, fails, "which attributes {} has", is_shown=False)

    def present(self, values: list[Value], is_sparing: bool) -> None:
        """Guard that none is None. If `is_sparing`, skip those whose use would fail on None."""
        if is_sparing:
            users = (node for node in self._tape.fixed_nodes if node.op in _ARITHMETIC)
            refusing = {v for n in users for v in n.inputs[: 1 if n.op is python.GETITEM else 2]}
            values = [value for value in values if value not in refusing]
        for value in values:
            fails = self._tape.floating(python.IS, [value, self._tape.constant(None)])
            self._add(value, fails, "{} as not None", is_shown=False)

    def add_later(self, message: str) -> None:
        self.later.append(message)
        self.may_fail_late |= self.has_effect

    def _builtin(self, fn: object, value: Value) -> Value:
        return self._tape.shared(python.CALL, [self._speller.spell(fn), value], keywords=(None,))

    def _negated(self, value: Value) -> Value:
        return self._tape.floating(python.NOT, [value])

    def _add(self, value: Value, fails: Value, what: str, is_shown: bool = True) -> None:
        """`what` has a `{}` for the name of `value`."""
        if (key := self._tape.key(fails)) in self._known:
            return
        self._known.add(key)
        node = self._tape.node(control.IF, [fails])
        text = describe(value)
        subject = f"`{text}`" if text else "a value on this line"
        message = self.message(what.replace("{}", subject, 1))
        shown = value if is_shown else None
        raise_mismatch(node.add_block(), node.span, self._speller.name_for, message, shown)
        emit(node.add_block(), node.span, control.END)
        if self._tape.guard(node):
            self.opening.append(message)
            return
        self.add_later(message)
        with self._tape.inside(node.blocks[0]):
            for undo in self.undo.values():
                undo()


def _at(expected: object) -> str:
    text = expected.__name__ if isinstance(expected, type) else str(expected)
    return "{} at " + (text if len(text) < 60 else f"{text[:57]}...")


def describe(value: Value, depth: int = 8) -> str | None:
    """A short expression for a size or a part of the state."""
    if not (node := value.node):
        return value.variable
    parts = [describe(operand, depth - 1) if depth else None for operand in node.inputs]
    if None in parts:
        return None
    if node.op is control.CONSTANT:
        return repr(node.attrs["value"])
    if node.op in (python.GLOBAL, python.GETATTR):
        return ".".join([*map(str, parts), node.attrs["name"]])
    if node.op is python.GETITEM:
        return f"{parts[0]}[{parts[1]}]"
    if node.op is python.CALL and not any(node.attrs["keywords"]):
        return f"{parts[0]}({', '.join(map(str, parts[1:]))})"
    if isinstance(node.op, python.Operator) and len(parts) == 2:
        text = f"{parts[0]} {node.op.symbol} {parts[1]}"
        return text if depth == 8 else f"({text})"
    return None
