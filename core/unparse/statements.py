"""Put a graph's flat list of operations back into statements with nested expressions.

    %1 = mul(a, b)           becomes        y = a * b + c
    %y = add(%1, c)

A temporary with one use, in its own block, waits on a stack. Its user takes it from there if that
keeps the order of evaluation. Anything else is stored in a local, which is emptied after its last
use so that no array lives longer than it would in Python.
"""

from __future__ import annotations

import ast
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.ir import Block, Graph, Node, Span, Value
from recursive.core.ops import control
from recursive.core.unparse import syntax

MAX_NESTING = 50
"""Python's compiler recurses over expressions."""


@dataclass
class Suite:
    """A list of statements in the making."""

    statements: list[ast.stmt] = field(default_factory=list)
    waiting: dict[Value, tuple[ast.expr, int]] = field(default_factory=dict)
    """Each expression with its depth."""
    spent: list[str] = field(default_factory=list)
    """Locals to empty once the expressions that read them have been placed."""


def short_circuit(node: Node) -> int | None:
    """For an `if` that is `a or b` or `a and b`, the block that only passes the condition on."""
    if node.op is control.IF and len(node.results) == 1:
        for index, block in enumerate(node.blocks):
            first = block.nodes[0]
            if first.op is control.END and first.inputs == node.inputs:
                return index
    return None


class StatementBuilder:
    """Appends Python statements. It names values, and decides which need no name."""

    def __init__(self, graph: Graph, constant: Callable[[object], ast.expr]) -> None:
        self.graph, self._constant = graph, constant
        self.suite = Suite()
        self.span: Span = graph.span
        """Where the code being made came from."""
        self.names: dict[Value, str] = {}
        self.users: dict[Value, list[Node]] = {}
        """In order, and once for each time that the text will name the value."""
        self.variables: Counter[str] = Counter()
        """How many values each source variable holds."""
        self._homes: dict[Value, Block] = {}
        self._dying: dict[Node, list[Value]] = {}
        self._counter = itertools.count()
        self._depth = 0
        self._find_uses()

    def folded(self, value: Value) -> ast.expr | None:
        """What to write at each use of a temporary that needs no computing."""
        if value.variable is None and value.node and value.node.op is control.CONSTANT:
            return self._constant(value.node.attrs["value"])
        return None

    def fresh_name(self) -> str:
        names = (f"_{number}" for number in self._counter)
        return next(name for name in names if name not in self.variables)

    def name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = value.variable or self.fresh_name()
        return self.names[value]

    def operands(self, values: Sequence[Value]) -> list[ast.expr]:
        """Expressions for `values`, which the caller must evaluate once each and in this order."""
        waiting = self.suite.waiting
        wanted = [value for value in values if value in waiting]
        taken: dict[Value, ast.expr] = {}
        while wanted and wanted[-1] is next(reversed(waiting)):
            value = wanted.pop()
            taken[value], depth = waiting.pop(value)
            self._depth = max(self._depth, depth)
        if wanted:
            self.flush()
        return [taken.get(value) or self._reference(value) for value in values]

    def operand(self, value: Value) -> ast.expr:
        return self.operands([value])[0]

    def define(self, value: Value, expression: ast.expr) -> None:
        """Note that evaluating `expression`, next, gives `value`."""
        depth, self._depth = self._depth + 1, 0
        if depth < MAX_NESTING and self._can_wait(value):
            self.suite.waiting[value] = syntax.locate(expression, self.span), depth
        elif value.variable is None and value not in self.users:
            self.add(ast.Expr(expression))
        elif not syntax.is_name(expression, self.name(value)):
            self.add(syntax.assign(self.name(value), expression))

    def move(self, targets: Sequence[Value], sources: Iterable[ast.expr]) -> None:
        """Assign all of `targets` at once."""
        pairs = zip(map(self.name, targets), sources, strict=True)
        moves = {name: source for name, source in pairs if not syntax.is_name(source, name)}
        if len(moves) == 1:
            self.add(syntax.assign(*moves.popitem()))
        elif moves:
            names = ast.Tuple([syntax.store(name) for name in moves], ast.Store())
            self.add(ast.Assign([names], syntax.tuple_of(moves.values())))

    def add(self, statement: ast.stmt) -> None:
        self.flush()
        self._depth = 0
        self.suite.statements.append(syntax.locate(statement, self.span))

    def flush(self) -> None:
        """Store every waiting expression, since something else has to run before its user."""
        for value, (expression, _) in self.suite.waiting.items():
            statement = syntax.assign(self.name(value), expression)
            ast.copy_location(statement.targets[0], expression)
            self.suite.statements.append(ast.copy_location(statement, expression))
        self.suite.waiting.clear()

    def retire(self, node: Node) -> None:
        """Let go of the temporaries that nothing after `node` uses."""
        dying = self._dying.get(node, ())
        self.suite.spent += [self.names[value] for value in dying if value in self.names]
        self.release()

    def release(self) -> None:
        """Empty the spent locals, unless a waiting expression may still read them."""
        if self.suite.spent and not self.suite.waiting:
            # Not `del`: a branch may have skipped the assignment.
            self.add(ast.Assign([syntax.store(n) for n in self.suite.spent], ast.Constant(None)))
            self.suite.spent = []

    @contextmanager
    def inside(self, suite: Suite) -> Iterator[Suite]:
        outer, self.suite, span = self.suite, suite, self.span
        yield suite
        self.suite, self.span = outer, span

    def _reference(self, value: Value) -> ast.expr:
        return self.folded(value) or syntax.load(self.name(value))

    def _can_wait(self, value: Value) -> bool:
        users = self.users.get(value, ())
        return value.variable is None and len(users) == 1 and users[0].parent is self._homes[value]

    def _find_uses(self) -> None:
        for block in self.graph.all_blocks():
            defined = [*block.params, *(value for node in block.nodes for value in node.results)]
            self._homes.update(dict.fromkeys(defined, block))
            self.variables.update(value.variable for value in defined if value.variable)
        implied: set[Node] = set()
        for node in self.graph.body.walk():
            if (index := short_circuit(node)) is not None:
                implied.add(node.blocks[index].terminator)
            if node not in implied:
                for value in node.inputs:
                    self.users.setdefault(value, []).append(node)
        for value, users in self.users.items():
            if value.variable is None:
                holders = itertools.chain([users[-1]], users[-1].ancestors())
                if last := next((n for n in holders if n.parent is self._homes[value]), None):
                    self._dying.setdefault(last, []).append(value)
