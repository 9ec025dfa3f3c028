"""Seeded functions that tangle a few variables with every kind of jump, to stress SSA conversion.

They have the signature of the cases in `python_constructs`, and always come to an end.
"""

import random
from textwrap import indent

EXPRESSIONS = [
    "{e} + {e}",
    "{e} - {e}",
    "log({e})",
    "log({e})",
    "({v} := {e})",
    "({e} if {e} else {e})",
    "({e} and {e})",
    "({e} or {e})",
    "({e} < {e} < {e})",
    "6 // ({e})",
    "(lambda: {v})()",
    "sum([({v} := q + n) for q in ({v}, 1) if q])",
    "sum(({v} := q) for q in range(n))",
]
SIMPLE = [
    *["{v} = {e}", "log({v})"] * 3,
    "{v} += {e}",
    "{v} = {v} = {e}",
    "{v}, {v} = {e}, {e}",
    "{v}, {v} = [{e}, {e}]",
    "del {v}",
    "if {e}: return {e}",
    "if {e}: raise KeyError",
    "def g():\n nonlocal a\n a = 7\ng()",
]
JUMPS = ["break", "continue", "if {e}: break", "if {e}: continue"]
COMPOUND = [
    "if {e}:\n{block}",
    "if {e}:\n{block}\nelse:\n{block}",
    "for {v} in range(n):\n{body}",
    "for _ in range(2):\n{body}\nelse:\n{block}",
    "while next(fuel, 0) and {e}:\n{body}\nelse:\n{block}",
    "try:\n{block}\nexcept Exception:\n{block}",
    "try:\n{block}\nfinally:\n{block}",
    "try:\n{block}\nexcept KeyError:\n{block}\nelse:\n{block}\nfinally:\n{block}",
    "with log.spy(n & 1):\n{block}",
    "match {e}:\n case 0 | 1:\n {deeper}\n case {v} if {e}:\n {deeper}",
]


class RandomFunction:
    def __init__(self, seed):
        self._random = random.Random(seed)
        body = "\n".join(self._block(3, in_loop=False) for _ in range(2))
        start = " fuel = iter([1] * 6); a, b, c = n, 1, 2\n if n: d = 3"
        self.text = f"def f(log, n):\n{start}\n{body}\n return {self._expression(2)}\n"

    def _fill(self, template, **makers):
        makers["v"] = lambda: self._random.choice("aabbccd")
        pieces = template.replace("}", "{").split("{")
        pieces[1::2] = [makers[hole]() for hole in pieces[1::2]]
        return "".join(pieces)

    def _expression(self, depth):
        if depth == 0 or self._random.random() < 0.4:
            return self._fill(self._random.choice(["{v}", "{v}", "n", "0", "1"]))
        return self._fill(self._random.choice(EXPRESSIONS), e=lambda: self._expression(depth - 1))

    def _block(self, depth, in_loop):
        count = self._random.randint(1, 3)
        return indent("\n".join(self._statement(depth, in_loop) for _ in range(count)), " ")

    def _statement(self, depth, in_loop):
        is_compound = depth and self._random.random() < 0.45
        return self._fill(
            self._random.choice(COMPOUND if is_compound else SIMPLE + JUMPS * in_loop),
            e=lambda: self._expression(2),
            block=lambda: self._block(depth - 1, in_loop),
            deeper=lambda: indent(self._block(depth - 1, in_loop), " ")[1:],
            body=lambda: self._block(depth - 1, in_loop=True),
        )
