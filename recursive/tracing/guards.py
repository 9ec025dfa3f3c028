"""A trace's guards, and its `try` and `np.errstate` blocks. Both raise `TraceMismatch`.

Most guards are `if`s. A trace has no handlers either, so an error that the user's code might catch
is a mismatch, and so is the lack of one that it did catch.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np

from recursive.core.analysis.queries import substitute
from recursive.core.frontend import support
from recursive.core.ir import Attributes, Block, Node, Op, Span, Value
from recursive.core.ops import control, python
from recursive.core.support.errors import TraceMismatch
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

    def present(self, values: list[Value], is_sparing: bool) -> None:
        """Guard that none is None. If `is_sparing`, skip those whose use would fail on None."""
        if is_sparing:
            users = (node for node in self._tape.users() if node.op in _ARITHMETIC)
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
        _raise_mismatch(node.add_block(), node.span, self._speller.name_for, message, shown)
        _emit(node.add_block(), node.span, control.END)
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


@dataclass(frozen=True)
class ErrorHandling:
    """What becomes of the errors of one operation."""

    modes: tuple[tuple[str, str], ...] = ()
    """The arguments of `np.errstate`."""
    is_caught: bool = False
    raised: type[Exception] | None = None
    """The class of the error that the operation raised for the example."""
    message: str = field(default="", compare=False)


class ErrorBlocks:
    """Puts the operations that ran under `np.errstate` or a `try` into blocks of their own.

        %y = truediv(1, %x)     becomes     with np.errstate(divide="raise"): y = 1 / x

    As in the frontend's graphs, values leave a block in cells.
    """

    def __init__(self, speller: Speller) -> None:
        self._name_for, self._fresh_name = speller.name_for, speller.fresh_name

    def enclose(self, body: Block, handling: Mapping[Node, ErrorHandling]) -> None:
        if all(it == ErrorHandling() for it in handling.values()):
            return
        nodes = body.nodes
        users = ((index, user) for index, node in enumerate(nodes) for user in node.walk())
        last_use = {value: index for index, user in users for value in user.inputs}
        body.nodes, renamed, done = [], dict[Value, Value](), 0
        for start, stop in [*_runs(nodes, handling), (len(nodes), len(nodes))]:
            for user in (user for node in nodes[done:stop] for user in node.walk()):
                substitute(user, renamed)
            for node in nodes[done:start]:
                body.append(node)
            if run := nodes[start:stop]:
                kept = [v for node in run for v in node.results if last_use.get(v, 0) >= stop]
                renamed.update(self._block(body, run, kept, handling[run[0]]))
            done = stop

    def _block(
        self, body: Block, run: Sequence[Node], kept: Sequence[Value], how: ErrorHandling
    ) -> dict[Value, Value]:
        span, names = run[0].span, {value: self._fresh_name("value") for value in kept}
        cells = {
            value: _emit(body, span, python.CELL, name=name).add_result()
            for value, name in names.items()
        }
        blocks = [self._try(body, span, how)] if how.is_caught else []
        if how.modes:
            blocks.append(self._errstate(blocks[-1] if blocks else body, span, dict(how.modes)))
        for node in run:
            blocks[-1].append(node)
        for value, cell in cells.items():
            _emit(blocks[-1], span, python.CELL_SET, cell, value, name=names[value])
        for block in blocks:
            _emit(block, span, control.END)
        return {
            value: _emit(body, span, python.CELL_GET, cell, name=names[value]).add_result()
            for value, cell in cells.items()
        }

    def _errstate(self, into: Block, span: Span, modes: dict[str, str]) -> Block:
        numpy = _emit(into, span, python.GLOBAL, name=self._name_for(np, "np")).add_result()
        maker = _emit(into, span, python.GETATTR, numpy, name="errstate").add_result()
        values = [_constant(into, span, mode) for mode in modes.values()]
        manager = _emit(into, span, python.CALL, maker, *values, keywords=tuple(modes))
        block = _emit(into, span, control.WITH, manager.add_result()).add_block()
        block.add_param()
        return block

    def _try(self, into: Block, span: Span, how: ErrorHandling) -> Block:
        node = _emit(into, span, control.TRY)
        body, handler, otherwise, cleanup = (node.add_block() for _ in range(4))
        error = handler.add_param()
        if how.raised:
            matched, handler = self._clause(handler, span, error, how.raised, control.END)
            _emit(matched, span, control.END)
            _raise_mismatch(otherwise, span, self._name_for, how.message)
        else:
            _emit(otherwise, span, control.END)
        matched, other = self._clause(handler, span, error, Exception, control.RAISE)
        _raise_mismatch(matched, span, self._name_for, how.message)
        _emit(other, dataclasses.replace(span), control.RAISE)
        _emit(cleanup, span, control.END)
        return body

    def _clause(self, into: Block, span: Span, error: Value, cls: type, end: Op) -> list[Block]:
        """`except cls:`. The caller fills the two sides of its `if`."""
        wanted = _emit(into, span, python.GLOBAL, name=self._name_for(cls)).add_result()
        catches = _constant(into, span, support.catches)
        test = _emit(into, span, python.CALL, catches, error, wanted, keywords=(None, None))
        branch = _emit(into, span, control.IF, test.add_result())
        _emit(into, span, end)
        return [branch.add_block(), branch.add_block()]


def _raise_mismatch(
    into: Block, span: Span, name_for: Callable[..., str], message: str, found: Value | None = None
) -> None:
    """End a block by raising `TraceMismatch`. `found` is the value that the message is to show."""
    cls = _emit(into, span, python.GLOBAL, name=name_for(TraceMismatch)).add_result()
    ending = "which no longer holds" if found is None else "but it is now "
    text = _constant(into, span, f"{message}, {ending}")
    if found is not None:
        shown = _emit(into, span, python.FORMAT, found, conversion=None).add_result()
        text = _emit(into, span, python.CONCAT, text, shown).add_result()
    error = _emit(into, span, python.CALL, cls, text, keywords=(None,)).add_result()
    # A span of its own, or the printer would take it for a dead end.
    _emit(into, dataclasses.replace(span), control.RAISE, error)


def _runs(nodes: list[Node], handling: Mapping[Node, ErrorHandling]) -> Iterator[tuple[int, int]]:
    """The slices that can each share a block. A guard stays outside, to keep its own message."""
    current, start, stop = ErrorHandling(), 0, 0
    for index, node in enumerate(nodes):
        is_boundary = node.op in (control.IF, control.RETURN)
        if (how := handling.get(node, ErrorHandling() if is_boundary else None)) is None:
            continue
        if how != current or how.raised:
            if current != ErrorHandling():
                yield start, stop
            current, start = how, index
        stop = index + 1


def _emit(into: Block, span: Span, op: Op, /, *inputs: Value, **attrs: Unpack[Attributes]) -> Node:
    return into.append(Node(op, list(inputs), span, attrs))


def _constant(into: Block, span: Span, value: object) -> Value:
    return _emit(into, span, control.CONSTANT, value=value).add_result()
