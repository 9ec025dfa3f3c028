"""Writes whole programs. Each comes to an end, and is a function of its seed alone.

A program is a module with these names, and holds all that its check needs:

    ROUTE, FEATURES                  the names of those in its style
    Model                            a class, whose method `forward` is called
    calls()                          the arguments of each call
    between(module, model, number)   if it is there, what Python does before a call
    on_signal(self, x)               if it is there, what a signal handler does to the model
"""

import random
import re
from textwrap import indent

from fuzz import arguments
from fuzz.features import DEFINITIONS, MEMBERS, SIGNALS, WARNINGS
from fuzz.repair import repair
from fuzz.styles import choose_style
from fuzz.writer import Writer

_LONGEST = 1250
"""Characters of generated code. The time to compile it grows faster than what it tests."""
_IMPORTS = """\
import copy, functools, math, operator, warnings

import numpy as np

import recursive
from fuzz.fixtures import Bell, Clock, Counted, Pair, data, guarded_ratio, outside, weighted
from fuzz.fixtures import cached, fickle, look, meddle, touch
"""
_BASE = """\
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
_INIT = """\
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
_PARTS = {"C": ["self.part"], "S": ["self.layers"]}
_ARGUMENTS = {"V": ["x", "y"], "M": ["a"], "K": ["k"], "I": ["i"], "F": ["f"]}
_MOMENTS = ["== 0", "== 1", "== 2", "== 2", "== 3", ">= 2"]
_ATTRIBUTES = {
    "callback": "self.callback = functools.partial(ignored, self)",
    "bell": "self.bell = Bell()",
    "tuned": "self.tuned = data(9, m)",
}
"""The model has those that its methods name."""


def program(seed, routes=(), features=()):
    rng = random.Random(seed)
    style = choose_style(rng, routes, features)
    may_raise = rng.random() < 0.05 and style.route.has_side_exits
    while True:
        draft = _Draft(rng, style)
        source = draft.source()
        if draft.length > _LONGEST or not (source := source if may_raise else repair(source)):
            continue
        methods = source[source.index("def forward(self, x, y") :].partition("\ndef ")[0]
        if all(re.search(feature.evidence, methods) for feature in style.features):
            return source


class _Draft:
    def __init__(self, rng, style):
        self._rng, self._style = rng, style
        self.length = 0
        self._is_late = rng.random() < 0.8
        """A NumPy integer is never taken for a constant, as a Python int is at first."""
        ties = [tie for feature in style.features for tie in feature.ties.items()]
        self._ties = {key: rng.choice(lines) for key, lines in rng.sample(ties, min(len(ties), 3))}
        self._reach = f"{', '.join(self._ties)},"
        callees = [name for feature in style.features for name in feature.callees]
        self._callees = {it: [f"self.{it}" if it in _ATTRIBUTES else it] for it in callees}

    def source(self):
        rng, style = self._rng, self._style
        methods = self._methods()
        init = _INIT.format(layers=rng.choice(_LAYERS))
        init += "".join(f"    {line}\n" for line in self._attributes(methods))
        parts = self._parts(methods)
        rest = [f"class Model(State):\n{_members([init, methods])}", *self._between(methods)]
        rest = self._with_definitions("\n".join([parts, *rest]), rest)
        text = "\n".join(
            [
                _IMPORTS,
                f"ROUTE, FEATURES = {style.route.name!r}, {style.tags}",
                f"m = {rng.choice([2, 2, 3, 3, 4, 9])}\n",
                self._base("\n".join([parts, *rest])),
                parts,
                *rest,
                arguments.calls(rng, style.route, "np.int64" if self._is_late else "int"),
            ]
        )
        # Finite differences need all the digits.
        return text.replace("float32", "float64") if style.route.name == "grad" else text

    def _function(self, name, kind="V", *scopes):
        writer = Writer(self._rng, kind, self._style, _STATE, {"V": ["x"], "I": ["i"]}, *scopes)
        length = 1 if self._style.features else self._rng.randint(1, 2)
        return self._counted(writer.function(f"{name}(self, x, i=1)", length))

    def _counted(self, text):
        self.length += len(text)
        return text

    def _methods(self):
        rng, style = self._rng, self._style
        scopes = [_PARTS, {name: [f"self.{name}"] for name in _HELPERS}, self._callees, _ARGUMENTS]
        opening = ["self.clock.left = int(alarm)", *["i = int(i)"] * self._is_late]
        if SIGNALS in style.features:
            opening.append("self.bell.waits_left = 2")
        if self._ties:
            opening.append(f"reached = {rng.choice([self._reach, 'reach(self)'])}")
        if style.route.name == "grad":
            opening.append("w = self.tuned * f")
            scopes.append({"W": ["w"]})
        length = rng.randint(4, 9) if style.is_loose else rng.choice([1, 2, 2, 3, 4])
        writer = Writer(rng, style.route.returns, style, _STATE, *scopes)
        signature = "forward(self, x, y, a, k, i, f, alarm)"
        length = max(length - len(style.features), 1)
        text = self._counted(writer.function(signature, length, opening, style.features))
        for name, kind in _HELPERS.items():
            if f"self.{name}(" in text:
                text += self._function(name, kind, _PARTS, self._callees)
        return text

    def _attributes(self, methods):
        named = [line for name, line in _ATTRIBUTES.items() if f"self.{name}" in methods]
        return [*self._ties.values(), *named]

    def _parts(self, methods):
        kinds = {"forward": "V", "score": "F"}
        used = [it for it in kinds.items() if re.search(rf"(?<!self)\.{it[0]}\(", methods)]
        part, other = ([self._function(*it) for it in own] for own in (used, used[:1]))
        return f"class Part(State):\n{_members(part)}\nclass Other(Part):\n{_members(other)}"

    def _between(self, methods):
        rng, lines = self._rng, []
        if self._style.route.name in ("save", "onnx", "c"):  # these have globals of their own
            return []
        for feature in self._style.features:
            options = [them for text, them in feature.between.items() if text in methods]
            for them in rng.sample(options, min(len(options), rng.choice([1, 1, 2]))):
                # A filter lasts for one call.
                test = rng.choice([">= 0", ">= 1", "% 2"] if feature is WARNINGS else _MOMENTS)
                lines.append(f"    if number {test}:\n        {rng.choice(them)}\n")
        return [f"def between(module, model, number):\n{''.join(lines)}"] if lines else []

    def _with_definitions(self, text, rest):
        """`rest`, after all that it names."""
        functions = [self._function(name) for name in ("helper", "other") if _names(text, name)]
        if _names(text, "ignored"):
            functions.append(f"@recursive.ignore\n{self._function('ignored')}")
        if SIGNALS in self._style.features:
            functions.append(self._function("on_signal", "V", _PARTS))
        if _names(text, "reach"):
            functions.append(f"def reach(self):\n    return {self._reach}\n")
        if _names(text, "second"):
            functions.append(f"{self._function('second')}\nState.second = second")
        text = "\n".join([text, *functions]).replace("put_rate", "get_rate")
        text += " keeper" * bool(re.search("get_r", text)) + " GAIN" * _names(text, "set_gain")
        return [*(it for name, it in DEFINITIONS.items() if _names(text, name)), *functions, *rest]

    def _base(self, text):
        rng = self._rng
        row = rng.choice(["self.weight[0]", "self.weight[:, 1]", "self.bias", "data(seed, m)"])
        if self._style.route.name == "onnx" and rng.random() < 0.8:  # written overlaps are refused
            row = "data(seed, m)"
        weight, bias = (arguments.array(rng, shape, "seed + ") for shape in ("(m, m)", "m"))
        members = [f"{it}\n" for name, it in MEMBERS.items() if _names(text, name)]
        return _BASE.format(weight=weight, bias=bias, row=row) + indent("".join(members), "    ")


def _members(texts):
    return indent("\n".join(texts) or "pass\n", "    ")


def _names(text, name):
    return bool(re.search(rf"\b{name}\b", text))
