"""What generated code remembers of the sandbox's verdicts, so that it need not ask each time.

A verdict is about a class, and rests on nothing that code can assign, so it holds for good.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from recursive.core.base.emitter import Emitter
from recursive.core.base.function import Emission
from recursive.core.ir import Node, Value
from recursive.core.ops import control
from recursive.core.sandbox.accesses import Access, Accesses, Use, evident_class
from recursive.core.unparse import syntax

IsClear = Callable[[type, Use, str], bool]


class Clearance(dict[type, bool]):
    """For each class, whether its instances need no check for any of some accesses.

    The first such class is also a global of the generated code, under `key`, which is quicker.
    """

    def __init__(self, is_clear: IsClear, accesses: frozenset[Access], emission: Emission) -> None:
        self._is_clear, self._accesses = is_clear, accesses
        self._scope, self.key = emission.scope, emission.reserve()

    def __missing__(self, cls: type) -> bool:
        self[cls] = is_clear = all(self._is_clear(cls, *it) for it in self._accesses)
        if is_clear and self._scope[self.key] is None:
            self._scope[self.key] = cls
        return is_clear


class ClassTests:
    """Writes the tests by which generated code finds a class cleared, and skips a check."""

    def __init__(self, emitter: Emitter, is_clear: IsClear, accesses: Accesses) -> None:
        self._emitter, self._is_clear, self._accesses = emitter, is_clear, accesses
        self._clearances: dict[frozenset[Access], Clearance] = {}
        self._flags: dict[Value, tuple[str, frozenset[Access]]] = {}
        """For a value: a flag that is true if it is cleared, and the accesses that this covers."""

    def set_flags(self, values: Iterable[Value], place: Node) -> None:
        """Test each of these new values now, if several uses or a loop would do so later."""
        for value in values:
            users = self._emitter.out.users.get(value, ())
            uses = {it: access for it in users if (access := self._accesses.of(it, value))}
            if not uses or evident_class(value) or self._emitter.out.folded(value):
                continue
            if len(uses) > 1 or _depth(next(iter(uses))) > _depth(place):
                variable, accesses = syntax.load(self._emitter.out.name(value)), uses.values()
                if self.is_fixed(variable):
                    self._flags[value] = (
                        (flag := self._emitter.out.fresh_name()),
                        frozenset(accesses),
                    )
                    self._emitter.out.add(
                        syntax.assign(flag, self.test(variable, variable, *accesses))
                    )

    def _clearance(self, *accesses: Access) -> Clearance:
        if (key := frozenset(accesses)) not in self._clearances:
            self._clearances[key] = Clearance(self._is_clear, key, self._emitter.emission)
        return self._clearances[key]

    def test(self, first: ast.expr, again: ast.expr, *accesses: Access) -> ast.expr:
        clearance = self._clearance(*accesses)
        is_usual = syntax.compare(
            self._emitter.helper(type, first), "is", syntax.load(clearance.key)
        )
        is_clear = ast.Subscript(
            self._emitter.reference(clearance), self._emitter.helper(type, again), ast.Load()
        )
        return ast.BoolOp(ast.Or(), [is_usual, is_clear])

    def cleared(
        self, value: Value, owner: ast.expr, access: Access, check: Callable[[ast.expr], ast.expr]
    ) -> ast.expr:
        """`owner`, or what `check` puts in its place unless its class is cleared."""
        if (cls := evident_class(value)) and self._is_clear(cls, *access):
            return owner
        first, again = self._emitter.hold(owner)
        test = self.test(first, again, access)
        if first is again and access in self._flags.get(value, ("", ()))[1]:
            test = ast.BoolOp(ast.Or(), [syntax.load(self._flags[value][0]), test])
        return syntax.usually(test, again, check(again))

    def is_fixed(self, variable: ast.Name) -> bool:
        """Whether only this function's own statements can assign it."""
        return variable.id not in self._emitter.cell_variables.values()


def _depth(node: Node) -> int:
    return sum(owner.op in (control.FOR, control.LOOP) for owner in node.ancestors())
