"""Fills the templates of the grammar, to write one function."""

import functools
import re
from textwrap import indent

from fuzz import grammar

_HOLE = re.compile(r"(\$[a-zA-Z]+|#[a-zA-Z]+|![a-zA-Z]\b)")


class Writer:
    """Keeps track of the names that are bound.

    `returns` is a kind, None for a generator, "result" for a tuple, or "loss" for one number.
    """

    def __init__(self, rng, returns, style, *scopes):
        self._rng, self._returns, self._style = rng, returns, style
        self._places = [(k, name) for scope in scopes for k in scope for name in scope[k]]
        self._pending = []
        self._names = 0
        self._nesting = self._loops = 0

    def function(self, signature, length, opening=(), features=()):
        """It has `length` statements, and one more from each of `features`."""
        makers = [self._statement] * length
        for feature in features:
            maker = functools.partial(self.choose, feature.statements)
            makers.insert(self._rng.randint(0, len(makers)), maker)
        body = "\n".join([*opening, *(make() for make in makers), self._return(is_last=True)])
        return f"def {signature}:\n{indent(body, '    ')}\n"

    def _return(self, is_last=False):
        if self._returns is None:  # a generator
            return self._fill(
                "for !j in range($count):$loop\n    yield $F" if is_last else "return"
            )
        if self._returns == "loss":
            return f"return {self._loss()}"
        if self._returns != "result":
            return f"return {self._expression(self._returns, 2 if is_last else 1)}"
        if self._style.route.is_export and not is_last:
            return "pass"
        names = [name for kind, name in self._locals() if kind in self._style.route.result_kinds]
        kept = [
            name for name in names if self._rng.random() < (0.8 if name[-1].isdigit() else 0.15)
        ]
        kinds = "YYZ" if self._style.is_loose else "VVFFMWAI"
        last = self._expression(self._rng.choice(kinds), 1 + is_last)
        return f"return {', '.join([*kept, last])}"

    def _loss(self):
        """Weighted, so that a gradient that lands on the wrong element shows."""
        reals = [name for kind, name in self._locals() if kind in "FVWMGA"]
        terms = [*self._rng.sample(reals, 2), *reals[-3:], self._expression("V", 1)]
        return " + ".join(f"weighted({term})" for term in dict.fromkeys(terms))

    def _locals(self):
        return [(kind, name) for kind, name in self._places if re.fullmatch(r"[a-z]\d*", name)]

    def _statement(self):
        statement = self._plain_statement()
        is_risky = self._loops or self._returns not in ("result", "loss")
        ticks = self._rng.random() < (0.6 if is_risky else 0.15)
        return f"{statement}\nself.clock.tick()" if ticks else statement

    def _plain_statement(self):
        rng, roll = self._rng, self._rng.random()
        if self._style.features and self._nesting < 3 and rng.random() < 0.2:
            return self.choose(rng.choice(self._style.features).statements)
        if self._style.is_loose and rng.random() < 0.85:
            return self.choose(grammar.LOOSE, depth=rng.choice([1, 1, 2]))
        if roll < (0.4, 0.25, 0.1, 0)[self._nesting]:
            return self.choose(grammar.COMPOUNDS)
        if self._loops and roll > 0.85:
            return self.choose(grammar.JUMPS)
        if rng.random() < 0.04:
            return f"if {self._expression('B', 1)}:\n    {self._return()}"
        if self._style.leaves_native_code and rng.random() < 0.25:
            return self.choose(grammar.OUTSIDE)
        return self.choose(grammar.STATEMENTS, depth=rng.choice([1, 1, 2]))

    def _block(self, is_loop=False, is_risky=False):
        outside = list(self._places)
        self._bind()
        self._nesting, self._loops = self._nesting + 1, self._loops + is_loop
        makers = [self._statement] * self._rng.choice([1, 1, 2, 2, 3])
        if is_risky:
            makers[self._rng.randrange(len(makers))] = lambda: self.choose(grammar.WORDS["risk"])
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
        added = [it for feature in self._style.features for it in feature.leaves.get(kind, ())]
        if added and self._rng.random() < 0.2:
            return self.choose(added, kind, 0, binds=False)
        if depth > 0 and self._rng.random() < 0.75:
            return self.choose(grammar.EXPRESSIONS[kind], kind, depth - 1, binds=False)
        if self._holding(kind) and self._rng.random() < (0.65 if kind in "IFBYZ" else 0.95):
            return self._place(kind)
        return self.choose(grammar.LEAVES[kind], kind, 0, binds=False)

    def choose(self, templates, kind="", depth=1, binds=True):
        while True:
            template = self._rng.choice(templates)
            template = template.replace("$X", f"${kind}").replace("#X", f"#{kind}")
            if self._style.route.avoids(template):
                continue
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
            return self.choose(grammar.WORDS[name], depth=0, binds=False)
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
