"""Random programs of aliases, writes, lists and jumps: `python -m gradient_fuzzer COUNT SEED`.

Even seeds run natively, and every third program is differentiated twice.
"""

import random
import sys

import numpy as np
from finite_differences import check_gradients

from recursive import CompilationUnit, grad, script, value_and_grad

VECTORS, NUMBERS = "uvw", "st"
PREAMBLE = """\
def program(a, v):
    m, u, w, s, t, kept = a * 1, a[0] * v, np.zeros(4), 0, v[0], [v * 2]
"""
RESULT = "np.sin(m).sum() + u @ np.cos(v) + np.sin(w).sum() + s * t + np.sin(np.stack(kept)).sum()"


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.block(1, (), self.random.randint(3, 7))
        self.text = PREAMBLE + "\n".join(self.lines) + f"\n    return {RESULT}\n"

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def index(self, counters):
        return self.pick("0", "1", "2", "-1", *counters, "int(u[0] > v[1])")

    def place(self, counters):
        """A vector that exists already."""
        row = self.index(counters)
        return self.pick(
            *VECTORS, *VECTORS, f"m[{row}]", f"a[{row}]", "u[::-1]", "kept[-1]", "kept[0]"
        )

    def number(self, counters):
        place = self.place(counters)
        return self.pick(
            *NUMBERS,
            "0.7",
            f"{place}[{self.index(counters)}]",
            f"np.sin({place} @ {self.place(counters)})",
            f"float({place}.mean())",
        )

    def vector(self, counters):
        first, second = self.place(counters), self.place(counters)
        return self.pick(
            f"np.tanh({first} * {second})",
            f"np.sin({first} + {self.number(counters)})",
            f"np.cos(m.T @ (a @ {first}))",
            f"np.sin(np.concatenate([{first}[2:], {second}[:2]]))",
            f"{first}.copy()",
        )

    def test(self, counters):
        return f"{self.number(counters)} > {self.random.uniform(-0.5, 0.5):.4f}"

    def simple(self, counters):
        name, other = self.random.sample(VECTORS, 2)
        place, vector, number = self.place(counters), self.vector(counters), self.number(counters)
        return self.pick(
            f"{name} = {vector}",
            f"{name} = {vector}",
            f"{name} = {place}",
            f"{name}, {other} = {other}, {name}",
            f"{place}[...] = {vector}",
            f"{place}[1:] = {self.place(counters)}[:-1]",
            f"{name} {self.pick('+=', '*=', '-=')} {vector}",
            f"{place}[{self.index(counters)}] {self.pick('=', '+=')} {number}",
            f"{self.pick(*NUMBERS)} = np.sin({number} + {self.pick(*NUMBERS)})",
            f"{self.pick(*NUMBERS)} += {number}",
            f"kept.append({self.pick(vector, name)})",
            f"m = np.sin(m * {place})",
        )

    def block(self, depth, counters, count):
        indent = "    " * depth
        for _ in range(count):
            kind = self.random.random() if depth < 4 else 1
            counter = f"i{depth}"
            if kind < 0.12:
                self.lines.append(
                    f"{indent}for {counter} in range({self.pick('3', '1, 3', '2 + int(t > 0)')}):"
                )
                self.block(depth + 1, (*counters, counter), self.random.randint(1, 3))
            elif kind < 0.26:
                for head in (f"if {self.test(counters)}:", "else:")[: self.random.randint(1, 2)]:
                    self.lines.append(indent + head)
                    self.block(depth + 1, counters, self.random.randint(1, 2))
            elif kind < 0.36:
                jumps = ("break", "continue") * bool(counters)
                jump = self.pick(f"return {RESULT} * 0.5", *jumps, *jumps)
                self.lines.append(f"{indent}if {self.test(counters)}: {jump}")
            else:
                self.lines.append(indent + self.simple(counters))


def check_program(seed, optimize, twice=False):
    text = Program(seed).text
    function = CompilationUnit(text, optimize).program.original
    if twice:
        first = grad(script(function, optimize=False), (0, 1))

        def function(a, v):
            of_a, of_v = first(a, v)
            return np.sin(of_a / 9).sum() + np.cos(of_v / 9).sum()

    both, rng = (
        value_and_grad(script(function, optimize=optimize), (0, 1)),
        np.random.default_rng(seed),
    )
    try:
        for _ in range(2):
            check_gradients(both, function, (rng.uniform(-1, 1, (3, 4)), rng.uniform(-1, 1, 4)))
    except Exception as error:
        error.add_note(f"seed {seed}:\n{text}")
        raise


if __name__ == "__main__":
    count, first_seed = map(int, sys.argv[1:])
    for seed in range(first_seed, first_seed + count):
        check_program(seed, optimize=seed % 2 == 0, twice=seed % 3 == 0)
    print(f"{count} programs agree with finite differences")
