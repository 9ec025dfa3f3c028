"""Load mutated archives, most with valid checksums: `python -m archive_fuzzer [count] [seed]`.

Each must raise `ArchiveError` or give a module that can be shown, called and saved again. A crash
or a hang ends the process, after `faulthandler` has said where.
"""

import abc
import collections
import contextlib
import copy
import dataclasses
import faulthandler
import fractions
import functools
import itertools
import json
import random
import re
import sys
import threading
import warnings
import weakref
from typing import Final, Literal

import numpy as np
from archive_kinds import Everything, Heading, Mode
from archives import loaded, members_of, saved, zipped

import recursive

SECONDS_EACH = 60


@dataclasses.dataclass(frozen=True)
class Size:
    height: int = 2


class Stage(abc.ABC):
    __slots__ = ("gain",)

    @abc.abstractmethod
    def apply(self, x): ...


class Scale(Stage):
    def apply(self, x: np.ndarray, how: Literal["a"] | tuple[int, ...] = "a"):
        return x * self.gain


class Specimen:
    """Holds one of nearly every kind of object, and has no loop that a mutation could prolong."""

    limit: Final = 3

    def __init__(self):
        self.weight = recursive.Parameter(np.full((2, 3), 2.5, np.float32))
        self.row, self.cells = self.weight[::-1, 0], np.array([None, (1,)], object)
        self.table = np.zeros(2, [("a", "i2"), ("b", "f4", (2,))])
        self.masked, self.text = np.ma.array([1, 2], mask=[0, 1]), np.array(["a"], "T")
        self.old, self.rng = np.random.RandomState(0), np.random.default_rng(0)
        self.others = [np.random.Philox(0), np.random.SFC64(0), threading.Lock(), np.float16(1)]
        self.stage, self.layers = Scale(), recursive.ModuleList()
        self.stage.gain = gain = 0.5
        self.shift, self.tanh = lambda x: x + gain, functools.partial(np.tanh)
        self.log, self.parent = collections.deque([1], 4), weakref.ref(self)
        self.note, self.bound = self.log.append, self.stage.apply
        self.index = {Size(): Heading(), Mode.FAST | Mode.EXACT: {1, 2}, (1, b"a"): range(3)}
        self.turns = itertools.cycle([1, 2])
        self.numbers = 1 << 70, 1j, fractions.Fraction(1, 3), frozenset("a"), KeyError("k")

    @property
    def total(self):
        return self.weight.sum() + self.row[0] + self.table["b"].sum() + self.masked.sum()

    def forward(self, x):
        self.note(self.index[Size()].north + len(self.cells[1]))
        noise = self.rng.normal() + self.old.randn()
        return self.tanh(self.shift(self.bound(self.weight @ x))) + noise + self.total


_ODD = [None, True, 0, -1, 1, 7, 255, 1 << 31, 1 << 62, -(1 << 63), 1 << 200, 0.5, 1e308]
_ODD += [
    "",
    "a",
    "\0",
    "|O",
    "<U0",
    "__class__",
    "__dict__",
    "builtins:type",
    "numpy:ndarray",
    [],
    {},
]


def _places(tree):
    """Every container in the JSON, with each of its keys. Long lists of numbers count little."""
    for node in (pending := [tree]):
        keys = list(node) if isinstance(node, dict) else range(len(node))
        for key in keys if len(keys) < 500 else (0, -1):
            yield node, key
            if isinstance(node[key], (dict, list)):
                pending.append(node[key])


def _mutate_json(rng, text):
    tree = json.loads(text)
    places = list(_places(tree))
    node, key = rng.choice(places)
    old = node[key]
    alike = [it[at] for it, at in places if at == key and type(it[at]) is type(old)]
    match rng.randrange(6):
        case 0:
            del node[key]
        case 1 if type(old) is int:
            node[key] = old + rng.choice([-8, -1, 1, 2, 8, 1000])
        case 1 | 2:
            node[key] = copy.deepcopy(rng.choice(alike))
        case 3:
            node[key] = [rng.randrange(len(tree.get("objects", "?")))]
        case 4 if isinstance(node, dict):
            donor, name = rng.choice(places)
            node[str(name)] = copy.deepcopy(donor[name])
        case _:
            node[key] = rng.choice(_ODD)
    return json.dumps(tree).encode()


def _mutate_bytes(rng, data):
    at, size = rng.randrange(len(data)), rng.choice([1, 1, 2, 4, 8])
    patch = rng.choice([rng.randbytes(size), b"\xff" * size, b"\0" * size])
    return rng.choice([data[:at], *[data[:at] + patch + data[at + size :]] * 5])


def _mutate_code(rng, text):
    tokens = re.findall(rb"\w+|\s+|.", text)
    tokens[rng.randrange(len(tokens))] = rng.choice(
        [*tokens, b"", b"yield ", b"__class__", b"(" * 300]
    )
    return b"".join(tokens)


def mutate(rng, data):
    members, choice = members_of(data), rng.random()
    if choice < 0.12:  # most of the zip's own structure is at its end
        start = rng.choice([0, data.index(b"PK\x01\x02")])
        return data[:start] + _mutate_bytes(rng, data[start:])
    if choice < 0.75:
        for _ in range(rng.choice([1, 1, 2])):
            with contextlib.suppress(TypeError):  # the first has made "objects" a number
                members["manifest.json"] = _mutate_json(rng, members["manifest.json"])
    elif choice < 0.83:
        arrays = members["arrays.safetensors"]
        end = 8 + int.from_bytes(arrays[:8], "little")
        header = _mutate_json(rng, arrays[8:end])
        members["arrays.safetensors"] = len(header).to_bytes(8, "little") + header + arrays[end:]
    elif choice < 0.93:
        name = rng.choice([name for name in members if name.startswith("code/")])
        members[name] = _mutate_code(rng, members[name])
    else:
        name = rng.choice(list(members))
        members[name] = _mutate_bytes(rng, members[name])
    return zipped(members)


def attempt(data, saves_again):
    try:
        module = loaded(data)
    except recursive.ArchiveError:
        return "refused"
    assert isinstance(
        module, recursive.ScriptModule | recursive.ScriptFunction | recursive.ScriptMethod
    )
    assert repr(module)
    with contextlib.suppress(Exception):  # another program may well raise
        module(np.ones(3))
    if saves_again:
        with contextlib.suppress(recursive.ScriptError):
            saved(module)
    return "loaded"


def run(count, seed):
    specimens = [saved(recursive.script(Specimen(), optimize=it)) for it in (False, True)]
    specimens.append(saved(recursive.script(Everything(), optimize=False)))
    assert attempt(specimens[1], True) == "loaded"
    outcomes = collections.Counter()
    for number in range(seed, seed + count):
        specimen = specimens[2 if number % 5 == 2 else number % 50 == 49]
        mutant = mutate(random.Random(number), specimen)
        faulthandler.dump_traceback_later(SECONDS_EACH, exit=True, file=sys.__stderr__)
        try:
            with warnings.catch_warnings(action="ignore"):
                outcomes[attempt(mutant, saves_again=number % 4 == 0)] += 1
        except Exception as error:
            error.add_note(f"in mutant {number}")
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
    return outcomes


if __name__ == "__main__":
    faulthandler.enable()
    print(dict(run(*map(int, [*sys.argv[1:], *["10000", "0"][len(sys.argv) - 1 :]]))))
