"""What C cannot do is refused at the user's lines, all at once, and no file is left."""

import inspect
import time

import numpy as np
import pytest

import recursive
from recursive import ArgumentError, ExportError, script, to_native

X = np.ones(4)


@recursive.ignore
def in_python(x):
    return x


class Unfit:
    def __init__(self):
        self.table, self.history, self.seen = {"a": X, "b": X}, [], np.zeros(2)
        self.rng, self.chain = np.random.default_rng(0), ()

    def forward(self, x, key: str, n: int):  # refused
        y = in_python(x)  # refused
        z = self.table[key]  # refused
        self.history.append(x.sum())  # refused
        padding = np.zeros(n)  # refused
        return y + z + padding.sum() + np.linalg.svd(x[:, None])[1]  # refused

    def others(self, x):
        self.seen = np.concatenate([self.seen, x])  # refused
        halves = []
        while x[0] > 1:
            x = x / 2
            halves.append(x)  # refused
        noise = self.rng.normal()  # refused
        now = time.time()  # refused
        return noise + now + np.linalg.eigvalsh(np.outer(x, x)) + len(halves)  # refused

    def nesting(self, x):
        self.chain = (x, self.chain)
        return x  # refused

    def ragged(self, x):
        return x[x > 0]  # refused

    def optional(self, x):
        if x[0] > 0:
            return x
        return None  # refused

    def text(self, x):
        return "done"  # refused

    def handles(self, x, i: int):
        try:
            return x[i]  # refused
        except IndexError:
            return 0.0

    def changes(self, xs):
        xs[0] = xs[0] + 1
        return 0  # refused

    def raises(self, x):
        raise NotImplementedError("later")  # refused


def marked_lines(*methods):
    sources = (inspect.getsourcelines(getattr(Unfit, method)) for method in methods)
    return {n for lines, first in sources for n, it in enumerate(lines, first) if "# refused" in it}


@pytest.mark.parametrize(
    "examples",
    [
        {"forward": (X, "a", 3), "others": (X,), "handles": (X, 0)},
        {"ragged": (X - np.arange(4),), "optional": (X,), "text": (X,), "raises": (X,)},
        {"nesting": (X,), "changes": ([X],)},
    ],
    ids="-".join,
)
def test_every_place_is_listed_and_nothing_is_written(examples, tmp_path):
    with pytest.raises(ExportError) as caught:
        to_native(script(Unfit()), tmp_path / "out", examples)
    assert {place.span.line for place in caught.value.places} == marked_lines(*examples)
    assert all(f"{__file__}:{line}:" in str(caught.value) for line in marked_lines(*examples))
    assert not [*tmp_path.iterdir()]


class Named:
    def forward(self, x):
        return x

    init = état = forward


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"name": "my model"}, ExportError, "no C identifier"),
        ({"name": "../up"}, ExportError, "no C identifier"),
        ({"name": None}, ArgumentError, "a str for `name`"),
        ({"folder": 3}, ArgumentError, "a path for `folder`"),
        ({"example_inputs": {"init": X}}, ExportError, "`model_init` is taken"),
        ({"example_inputs": {"état": X}}, ExportError, "cannot have a function"),
        ({"example_inputs": X.astype(complex)}, ExportError, "an array of complex128"),
        ({"example_inputs": (X, X)}, ArgumentError, "too many"),
        ({"scripted": Named()}, ArgumentError, "expected a scripted"),
        ({"target": "abacus-none-elf"}, ExportError, "cannot compile for `abacus"),
        ({"target": "powerpc64-linux-gnu"}, ExportError, "big-endian"),
        ({"cpu": "abacus"}, ExportError, "no CPU `abacus`"),
        ({"cpu": "native", "target": "thumbv7m-none-eabi"}, ExportError, "this machine's"),
    ],
)
def test_bad_options(options, error, cause, tmp_path):
    usual = {"scripted": script(Named()), "folder": tmp_path, "example_inputs": X}
    with pytest.raises(error, match=cause):
        to_native(**usual | options)
    assert not [*tmp_path.iterdir()]


def test_a_failed_write_leaves_the_earlier_files(tmp_path):
    (tmp_path / "model.h").write_text("earlier")
    (tmp_path / "model.o").mkdir()
    with pytest.raises(IsADirectoryError):
        to_native(script(Named()), tmp_path, X)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.h", "model.o"]
    assert (tmp_path / "model.h").read_text() == "earlier"
