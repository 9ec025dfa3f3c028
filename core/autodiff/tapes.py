"""Save or recompute the forward values that the backward pass needs.

What is defined outside any construct is still in its variable. Views, indices and cheap arithmetic
are computed again. The rest goes on a tape: an array with a row for each iteration if their number
is known beforehand, and otherwise a list. Only what some rule asks for is saved.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import field

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import BOOL, INT, Array, Scalar
from recursive.core.analysis.queries import constant_of, element_type
from recursive.core.autodiff import spelling
from recursive.core.autodiff.forward import Forward
from recursive.core.autodiff.ops import base_of, constructs_round, is_floating, shape_of
from recursive.core.autodiff.runtime import contents
from recursive.core.autodiff.spelling import NUMPY
from recursive.core.autodiff.writer import Assignable, DerivativeWriter, Expression, call
from recursive.core.ir import Block, Node, Value
from recursive.core.ops import arrays, checks, control, elementwise

_NEVER_FAIL = (
    *(control.CONSTANT, checks.CHECKED, arrays.DIM),
    *(elementwise.ADD, elementwise.SUBTRACT, elementwise.MULTIPLY),
    *(elementwise.MAXIMUM, elementwise.MINIMUM, elementwise.CAST),
)


@dataclass
class _Reversal:
    """A block that is being run backwards."""

    start: Block
    """A gap at the start of its reversal."""
    cursor: Assignable | None = None
    """Its present place in its lists."""
    snapshots: dict[tuple[Value, Node], Expression] = field(default_factory=dict)


class Tapes:
    """Saves and restores forward values. Those in `by_reference` are never copied or recomputed."""

    def __init__(self, forward: Forward, by_reference: set[Value]) -> None:
        self.code, self.memory = forward.code, forward.memory
        self._forward, self._by_reference = forward, by_reference
        self._start = self.code.gap()
        self._known: ChainMap[Value, Expression] = ChainMap()
        self.read_directly: set[Value] = set()
        """What the backward pass reads straight from the variables of the forward pass."""
        self._readers: dict[Value, Expression] = {}
        self._reversals: dict[Block, _Reversal] = {}

    @contextmanager
    def reversing(self, block: Block, counter: Expression | None = None) -> Iterator[None]:
        self._reversals[block] = _Reversal(self.code.gap())
        self._known = self._known.new_child()
        if counter:
            self._known[block.params[0]] = counter
        yield
        self._known = self._known.parents

    def contents(self, value: Value, node: Node) -> Expression:
        """`value` as it was just after `node`."""
        if not (isinstance(value.type, Array) and self.memory.changes_after(value, node)):
            return self.restore(value)
        assert node.parent
        block, gap = node.parent, self._forward.after[node]
        taken = self._reversals[block].snapshots

        def emit(code: DerivativeWriter) -> Value:
            if (value, node) not in taken:
                taken[value, node] = self._save(value, block, gap, must_copy=True)
            return code.value(taken[value, node])

        return Expression(emit)

    def restore(self, value: Value) -> Expression:
        """`value`, with whatever it holds once its block has ended."""
        return Expression(lambda code: code.value(self._restore(value)))

    def sizes(self, value: Value) -> tuple[object, ...]:
        sizes = enumerate(shape_of(value))
        return tuple(self.restore(value).shape[axis] if n is None else n for axis, n in sizes)

    def _restore(self, value: Value) -> Expression:
        node, block = value.node, self.memory.home[value]
        if not block.owner or (node and node.op is control.CONSTANT):
            self.read_directly.add(value)
            return self._forward.terms[value]
        if value not in self._known:
            if node and self._is_recomputed(node):
                term = spelling.spell(node, [self.restore(operand) for operand in node.inputs])
            elif node and node.attrs.get("is_counted") and value is node.results[0]:
                term = call(int, NUMPY.maximum(*map(self.restore, node.inputs[:2])))
            else:
                if value not in self._readers:
                    self._readers[value] = self._save(value, block, self._forward.at_end[block])
                term = self._readers[value]
            self._known[value] = self.code.let("saved", term)
        return self._known[value]

    def _is_recomputed(self, node: Node) -> bool:
        if node.op in arrays.VIEWS or node.op in (checks.CHECKED, checks.POSITION):
            return True
        inner = [value for value in node.inputs if not self._is_at_hand(value)]
        if node.op in (arrays.DIM, arrays.ELEMENT) and node.inputs[0] in inner:
            return False
        if node.op is arrays.DIM:
            return True
        if any(self.memory.changes_after(it, node) for it in node.inputs if shape_of(it)):
            return False
        if node.op is arrays.ELEMENT:
            return not self.memory.changes_after(node.inputs[0], node)
        if not isinstance(node.op, elementwise.Elementwise) or node.result in self._by_reference:
            return False
        if not any(shape_of(value) or is_floating(value) for value in node.inputs):
            return True
        is_cheap = node.op.cost <= 1 and is_floating(node.result)
        return is_cheap and len(set(inner)) <= 1 and not self.memory.writes_to(node.result)

    def _is_at_hand(self, value: Value) -> bool:
        base = base_of(value)
        is_constant = base.node is not None and base.node.op is control.CONSTANT
        return is_constant or not self.memory.home[base].owner or base in self._readers

    def _save(self, value: Value, block: Block, gap: Block, must_copy: bool = False) -> Expression:
        """Save `value` in `gap`, and give the expression that reads it back."""
        code, term = self.code, self._forward.terms[value]
        if not (constructs := constructs_round(block)):
            with code.inside(gap):
                return code.let("before", term.copy())
        scans = [it for it in constructs if it.op is control.SCAN]
        opening = self._forward.before[constructs[0]]
        lengths = [self._length(scan) for scan in scans]
        type = value.type
        is_regular = None not in (*lengths, *shape_of(value)) and value not in self._by_reference
        if is_regular and (isinstance(type, Scalar) or (scans and shape_of(value))):
            with code.inside(opening):
                shape = (*lengths, *shape_of(value))
                tape = code.let("tape", NUMPY.empty(shape, spelling.dtype_of(value)))
            with code.inside(gap):
                code.set_item(tape, self._row(scans, self._forward.terms.__getitem__), term)
            read = tape[self._row(scans, self.restore)]
            return call(element_type(value).cls, read) if type in (INT, BOOL) else read
        with code.inside(opening):
            tape = code.let("tape", call(contents.new_list))
        with code.inside(gap):
            code.run(tape.append(term.copy() if must_copy else term))
        return tape[self._cursor(block, tape)]

    def _row(
        self, scans: list[Node], term_of: Callable[[Value], Expression]
    ) -> tuple[Expression, ...]:
        def index(counter: Value, start: Value) -> Expression:
            is_zero = constant_of(start) == 0
            return term_of(counter) if is_zero else term_of(counter) - term_of(start)

        return tuple(index(scan.blocks[0].params[0], scan.inputs[0]) for scan in scans)

    def _cursor(self, block: Block, tape: Expression) -> Assignable:
        code, reversal = self.code, self._reversals[block]
        if reversal.cursor is None:
            with code.inside(self._start):
                reversal.cursor = code.let("cursor", call(len, tape))
            with code.inside(reversal.start):
                code.assign(reversal.cursor, reversal.cursor - 1)
        return reversal.cursor

    def _length(self, scan: Node) -> Expression | None:
        """The number of iterations, if it can be computed before any construct round it starts."""
        start, stop = (self._in_advance(value) for value in scan.inputs[:2])
        if not scan.attrs["is_counted"] or start is None or stop is None:
            return None
        return call(int, NUMPY.maximum(stop - start, 0))

    def _in_advance(self, value: Value) -> Expression | None:
        if not self.memory.home[value].owner:
            return self._forward.terms[value]
        if not (node := value.node) or node.op not in _NEVER_FAIL:
            return None
        if node.op is elementwise.CAST and is_floating(node.inputs[0]):
            return None
        inputs = [self._in_advance(operand) for operand in node.inputs]
        return None if None in inputs else spelling.spell(node, inputs)  # type: ignore[arg-type]
