"""Writes whole programs: a module with a class `Model`, and a function `calls` of its arguments.

Each program comes to an end, and is a function of its seed alone.
"""

import random
import re
from dataclasses import dataclass
from textwrap import indent

from fuzz import grammar
from fuzz.repair import repair
from hypothesis import strategies

_LONGEST = 4200
"""Characters. The time to compile a program grows faster than what it tests."""
_HOLE = re.compile(r"(\$[a-zA-Z]+|#[a-zA-Z]+|![a-zA-Z]\b)")
_HEADER = """\
import math

import numpy as np

from fuzz.fixtures import Clock, Counted, Pair, data, outside

m = {m}


class State:
    def __init__(self, seed, clock):
        self.clock = clock
        self.weight, self.bias = {weight}, {bias}
        self.row, self.ids = {row}, data(seed, m, "int32")
        self.count, self.total, self.rate, self.flag = seed, 0, 0.5, True
        self.last, self.cache, self.mode = None, None, "a"
        self.zero_d, self.gains = np.array(1.5), (2, 0.5)
        self.cube = data(seed, (2, m, m), "int16", "F" if m % 2 else "C")
        self.arrays, self.named = [self.bias, -self.bias], {{"a": self.row, "b": self.bias + 1}}
        self.history, self.table = [1.0, 2.5], {{"a": 1, "b": 0.5}}

    @property
    def level(self):
        return self.rate * 2

    @level.setter
    def level(self, value):
        self.rate = value / 2
"""
_MODEL = """\
class Model(State):
    def __init__(self):
        super().__init__(0, clock := Clock())
        self.part = Part(1, clock)
        self.layers = {layers}
"""
_STATE = {
    "G": ["self.weight"],
    "W": ["self.bias", "self.row"],
    "I": ["self.count"],
    "F": ["self.total", "self.rate"],
    "B": ["self.flag"],
    "O": ["self.last"],
    "P": ["self.cache"],
    "L": ["self.history"],
    "D": ["self.table"],
    "H": ["self.arrays"],
    "E": ["self.named"],
}
_HELPERS = {"step": "V", "score": "F", "items": None}
_LAYERS = [
    "[Part(2, clock), Part(3, clock)]",
    "[Part(2, clock), self.part, Part(4, clock)]",
    "(Part(2, clock), Other(3, clock))",
    "[Part(seed, clock) for seed in range(6)]",
    "[Part(2, clock), Other(3, clock)] * 3",
]
_LAYOUTS = ["C"] * 10 + ["F", "F", "strided", "strided", "reversed"]


def programs():
    """The strategy. A failure is made small by `fuzz.reduce`, which also survives crashes."""
    return strategies.integers(0, 2**32).map(program)


def program(seed):
    rng = random.Random(seed)
    style = _Style(is_loose=rng.random() < 0.4, leaves_native_code=rng.random() < 0.2)
    may_raise = rng.random() < 0.05
    while True:
        source = _write(rng, style)
        if len(source) < _LONGEST and (source := source if may_raise else repair(source)):
            return source


@dataclass(frozen=True)
class _Style:
    is_loose: bool
    """Odd operands and little control flow, instead of the reverse."""
    leaves_native_code: bool


def _write(rng, style):
    m = rng.choice([2, 2, 3, 3, 4, 9])
    row = rng.choice(["self.weight[0]", "self.weight[:, 1]", "self.bias", "data(seed, m)"])
    weight, bias = _array(rng, "(m, m)", "seed + "), _array(rng, "m", "seed + ")
    is_late = rng.random() < 0.8
    parts = {"C": ["self.part"], "S": ["self.layers"]}
    helpers = {name: [f"self.{name}"] for name in _HELPERS}
    arguments = {"V": ["x", "y"], "M": ["a"], "K": ["k"], "I": ["i"], "F": ["f"]}

    def method(name, kind, scope=()):
        writer = _Writer(rng, kind, style, _STATE, {"V": ["x"], "I": ["i"]}, *scope)
        return writer.method(f"{name}(self, x, i=1)", rng.randint(1, 2))

    writer = _Writer(rng, "result", style, _STATE, parts, helpers, arguments)
    length = rng.randint(4, 9) if style.is_loose else rng.choice([1, 2, 2, 3, 4])
    # A NumPy integer is never taken for a constant, as a Python int is at first.
    opening = ["self.clock.left = int(alarm)", *["i = int(i)"] * is_late]
    model = writer.method("forward(self, x, y, a, k, i, f, alarm)", length, opening)
    for name, kind in _HELPERS.items():
        model += method(name, kind, [parts]) if f"self.{name}(" in model else ""
    part = other = "\n    pass\n"
    if used := [(n, k) for n, k in [("forward", "V"), ("score", "F")] if _is_called(n, model)]:
        part, other = "".join(method(*entry) for entry in used), method(*used[0])
    return "\n\n".join(
        [
            _HEADER.format(m=m, weight=weight, bias=bias, row=row),
            f"class Part(State):{part}",
            f"class Other(Part):{other}",
            _MODEL.format(layers=rng.choice(_LAYERS)) + model,
            _calls(rng, "np.int64" if is_late else "int"),
        ]
    )


def _is_called(name, text):
    return re.search(rf"(?<!self)\.{name}\(", text)


def _array(rng, shape, seed=""):
    return f"data({seed}{rng.randrange(99)}, {shape}, {_float(rng)!r}, {rng.choice(_LAYOUTS)!r})"


def _float(rng):
    return rng.choice(["float64", "float64", "float32"])


def _calls(rng, integer):
    """Mostly the same kinds with new values, so that a plan runs on more than it was made for."""
    choices = {
        "n": lambda: rng.choice([0, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 9, 19, 37]),
        "x": lambda: (_float(rng), rng.choice([*_LAYOUTS, "read-only"])),
        "a": lambda: (_float(rng), rng.choice([*_LAYOUTS, "read-only", "broadcast"])),
        "k": lambda: (rng.choice(["int64", "int64", "int32", "int8", "uint8"]), "C"),
        "y": lambda: rng.choice(["x", "x[::-1]", "a[:, 0]", "x + 1", "x * x", "1 - x", "-x"]),
        "i": lambda: rng.choice([0, 1, 2, 3] * 3 + [4, 5, -1, -2, 7, 2**62]),
        "f": lambda: rng.choice(["{}"] * 5 + ["np.float32({})", "np.float64({})", "int({})"]),
    }
    now = {name: choose() for name, choose in choices.items()}
    lines = ["def calls():", "    made = []"]
    for _ in range(rng.randint(4, 6)):
        for name, shape in [("x", now["n"]), ("a", f"({now['n']}, m)"), ("k", now["n"])]:
            dtype, layout = now[name]
            lines.append(f"    {name} = data({rng.randrange(99)}, {shape}, {dtype!r}, {layout!r})")
        real = now["f"].format(rng.randint(-8, 8) / 4)
        alarm = f"np.int64({rng.choice([0, 0, 0, 1, 1, 2, 2, 3, 4, 6])})"
        i = f"{integer}({choices['i']()})"
        lines.append(f"    made.append((x, {now['y']}, a, k, {i}, {real}, {alarm}))")
        if rng.random() < 0.1:
            for name in rng.sample([*choices, "n", "n", "n"], 2):
                now[name] = choices[name]()
    return "\n".join([*lines, "    return made\n"])


class _Writer:
    """Writes one method, keeping track of the names that are bound."""

    def __init__(self, rng, returns, style, *scopes):
        self._rng, self._returns, self._style = rng, returns, style
        self._places = [(k, name) for scope in scopes for k in scope for name in scope[k]]
        self._pending = []
        self._names = 0
        self._nesting = self._loops = 0

    def method(self, signature, length, opening=()):
        lines = [self._statement() for _ in range(length)]
        body = "\n".join([*opening, *lines, self._return(is_last=True)])
        return "\n" + indent(f"def {signature}:\n{indent(body, '    ')}\n", "    ")

    def _return(self, is_last=False):
        if self._returns is None:  # a generator
            return self._fill(
                "for !j in range($count):$loop\n    yield $F" if is_last else "return"
            )
        if self._returns != "result":
            return f"return {self._expression(self._returns, 2 if is_last else 1)}"
        names = [name for kind, name in self._places if "." not in name and kind != "g"]
        kept = [
            name for name in names if self._rng.random() < (0.8 if name[-1].isdigit() else 0.15)
        ]
        kinds = "YYZ" if self._style.is_loose else "VVFFMWAI"
        last = self._expression(self._rng.choice(kinds), 1 + is_last)
        return f"return {', '.join([*kept, last])}"

    def _statement(self):
        statement = self._plain_statement()
        is_risky = self._loops or self._returns != "result"
        ticks = self._rng.random() < (0.6 if is_risky else 0.15)
        return f"{statement}\nself.clock.tick()" if ticks else statement

    def _plain_statement(self):
        rng, roll = self._rng, self._rng.random()
        if self._style.is_loose and rng.random() < 0.85:
            return self._choose(grammar.LOOSE, depth=rng.choice([1, 1, 2]))
        if roll < (0.4, 0.25, 0.1, 0)[self._nesting]:
            return self._choose(grammar.COMPOUNDS)
        if self._loops and roll > 0.85:
            return self._choose(grammar.JUMPS)
        if rng.random() < 0.04:
            return f"if {self._expression('B', 1)}:\n    {self._return()}"
        if self._style.leaves_native_code and rng.random() < 0.25:
            return self._choose(grammar.OUTSIDE)
        return self._choose(grammar.STATEMENTS, depth=rng.choice([1, 1, 2]))

    def _block(self, is_loop=False, is_risky=False):
        outside = list(self._places)
        self._bind()
        self._nesting, self._loops = self._nesting + 1, self._loops + is_loop
        makers = [self._statement] * self._rng.choice([1, 1, 2, 2, 3])
        if is_risky:
            makers[self._rng.randrange(len(makers))] = lambda: self._choose(grammar.WORDS["risk"])
        lines = [make() for make in makers]
        self._nesting, self._loops = self._nesting - 1, self._loops - is_loop
        if self._rng.random() < 0.95:  # or else a name may turn out to be unbound
            self._places = outside
        return "\n" + indent("\n".join(lines), "    ")

    def _while(self):
        fuel = self._fresh("fuel")
        test = self._rng.choice([f"{fuel} < $count", f"{fuel} < 4 and $B"])
        start = self._fill(f"{fuel} = 0\nwhile {test}:\n    {fuel} += 1", binds=False)
        return start + self._block(is_loop=True)

    def _expression(self, kind, depth):
        if depth > 0 and self._rng.random() < 0.75:
            return self._choose(grammar.EXPRESSIONS[kind], kind, depth - 1, binds=False)
        if self._holding(kind) and self._rng.random() < (0.65 if kind in "IFBYZ" else 0.95):
            return self._place(kind)
        return self._choose(grammar.LEAVES[kind], kind, 0, binds=False)

    def _choose(self, templates, kind="", depth=1, binds=True):
        while True:
            template = self._rng.choice(templates)
            template = template.replace("$X", f"${kind}").replace("#X", f"#{kind}")
            needed = re.findall(r"#(\w+)", template)
            earlier_lines = template.rpartition("\n")[0]
            if all(self._holding(k) or f"!{k}" in earlier_lines for k in needed):
                return self._fill(template, depth, binds)

    def _fill(self, template, depth=1, binds=True):
        pieces = _HOLE.split(template)
        for position in range(1, len(pieces), 2):
            if binds and "\n" in pieces[position - 1]:
                self._bind()
            pieces[position] = self._hole(pieces[position][0], pieces[position][1:], depth)
        if binds:
            self._bind()
        return "".join(pieces)

    def _hole(self, sigil, name, depth):
        if sigil == "#":
            return self._place(name)
        if sigil == "!":
            self._pending.append((name, self._fresh(name.lower())))
            return self._pending[-1][1]
        if name in ("block", "loop", "risky"):
            return self._block(is_loop=name == "loop", is_risky=name == "risky")
        if name == "while":
            return self._while()
        if name in grammar.WORDS:
            return self._choose(grammar.WORDS[name], depth=0, binds=False)
        return self._expression(name, depth)

    def _holding(self, kind):
        kinds = {"I": "Ij", "F": "FN", "Y": "YVWMGKA"}.get(kind, [kind])
        return [name for k, name in self._places if k in list(kinds)]

    def _place(self, kind):
        """The newest names are the likeliest, so that statements depend on one another."""
        names = self._holding(kind)
        return self._rng.choices(names, range(2, len(names) + 2))[0]

    def _fresh(self, stem):
        self._names += 1
        return f"{stem}{self._names}"

    def _bind(self):
        self._places += self._pending
        self._pending = []
