"""What confined code remembers of its checks lets nothing through, and changes no answer."""

import os
import pathlib
import sys

import numpy as np
import pytest
from archives import reloaded

from recursive.core.sandbox import Forbidden


class Note:
    def __init__(self):
        self.texts = []

    def touch(self):
        self.texts.append("touched")

    def mark(self, text):
        self.texts.append(text)


def touch_each(path):
    for item in [Note(), Note(), path]:
        item.touch()
        item.touch()


def read_each(path):
    return [getattr(item, "parent", None) for item in [Note(), path]]


def read_after_rebinding(path):
    item = Note()
    for _ in range(2):
        found = item.touch, item.touch
        item = path
    return found


parent_of = super


class Impostor(Note):
    def visit(self, path):
        names, real = globals(), parent_of

        def pretend(cls, instance):
            names["parent_of"] = real
            return path

        for _ in range(2):
            parent_of(Impostor, self).touch()
            names["parent_of"] = pretend


def imitate_super(path):
    Impostor().visit(path)


@pytest.mark.parametrize("program", [touch_each, read_each, read_after_rebinding, imitate_super])
def test_a_place_that_has_cleared_one_class_checks_the_next(program, tmp_path):
    with pytest.raises(Forbidden, match="pathlib"):
        reloaded(program, optimize=False)(pathlib.Path(tmp_path, "marker"))
    assert not list(tmp_path.iterdir())


def hide_on_instance(make, path):
    note = Note()
    note.mark(path)
    vars(note)["mark"] = make
    note.mark(path)


def hide_on_class(make, path):
    for _ in range(2):
        Note().mark(path)
        Note.mark = make


def format_internals(make, path):
    return f"{Note().mark.__globals__}"


@pytest.mark.parametrize("program", [hide_on_instance, hide_on_class, format_internals])
def test_a_method_that_is_replaced_or_guarded_is_checked(program, tmp_path):
    with pytest.raises(Forbidden):
        reloaded(program, optimize=False)(os.mkdir, str(tmp_path / "marker"))
    assert not list(tmp_path.iterdir())


def double(x):
    return 2 * x


def rebinds_names(x):
    found, names = [], globals()
    original = double
    for step in range(3):
        try:
            found.append((abs(x), double(x)))
        except NameError as error:
            found.append(str(error))
        if step == 0:
            names["abs"], names["double"] = str, float
        elif step == 1:
            del names["abs"], names["double"]
    names["double"] = original
    return found


def heir_of(base):
    class Heir(base):
        def mark(self, text):
            super().mark(text + "!")

    return Heir


ONCE = heir_of(Note)
TWICE = heir_of(ONCE)


def calls_super(x):
    notes = [cls() for cls in (TWICE, ONCE, Note, TWICE)]
    for note in notes:
        note.mark(str(x))
    return [note.texts for note in notes]


def takes_types(x):
    items = [x, np.zeros(1), np.ndarray, Note(), vars(Note())]
    return [
        (isinstance(it, np.ndarray), isinstance(it, type), type(it) is np.ndarray, type(it) is dict)
        for it in items
    ]


@pytest.mark.parametrize("program", [rebinds_names, calls_super, takes_types])
def test_same_answer_as_plain_python(program):
    loaded = reloaded(program, optimize=False)
    assert [loaded(-3), loaded(-4)] == [program(-3), program(-4)]


class Counter:
    def count(self, text, extra=0):
        return len(text) + extra

    @property
    def size(self):
        return 1

    def __call__(self, text):
        return text


class Recounter(Counter):
    def count(self, text):
        return super().count(text) + 1


def uses_members(text):
    """The host gets the raw objects between the rounds."""
    counters = [Counter(), Recounter()]
    while True:
        found = [(it.count(text), it.size, it(text), double(len(text))) for it in counters]
        yield counters, found


def warmed_up(optimize, text):
    rounds = reloaded(uses_members, optimize=optimize)(text)
    (_, first), _, (counters, last) = next(rounds), next(rounds), next(rounds)
    assert first == last == next(uses_members(text))[1]
    return rounds, counters


def make_folder(*arguments):
    os.mkdir(arguments[-1])


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    "replace",
    [
        lambda counter: setattr(counter, "count", os.mkdir),
        lambda counter: vars(counter).update(count=make_folder),
        lambda counter: setattr(type(counter), "count", make_folder),
        lambda counter: setattr(type(counter), "__call__", make_folder),
    ],
)
def test_a_method_that_the_host_replaces_is_checked(replace, optimize, tmp_path):
    rounds, counters = warmed_up(optimize, str(tmp_path / "marker"))
    replace(counters[0])
    with pytest.raises(Forbidden, match="os"):
        next(rounds)
    assert not list(tmp_path.iterdir())


def test_what_the_host_changes_in_a_class_is_seen():
    rounds, (counter, recounter) = warmed_up(True, "ab")
    type(counter).count.__defaults__, type(recounter).size = (10,), 5
    assert next(rounds)[1] == [(12, 1, "ab", 4), (13, 5, "ab", 4)]
    counter.__class__, recounter.count = type(recounter), counter.count
    assert next(rounds)[1] == [(13, 5, "ab", 4), (12, 5, "ab", 4)]


def test_what_the_host_changes_in_a_module_is_seen():
    rounds, (counter, _) = warmed_up(False, "ab")
    names = type(counter).count.__globals__
    names["len"] = lambda text: 7
    assert next(rounds)[1][0] == (7, 1, "ab", 14)
    del names["double"]
    with pytest.raises(NameError, match="'double' is not defined"):
        next(rounds)


class Chain:
    def descend(self, depth):
        return self.descend(depth - 1) if depth else "end"

    def forward(self, depth):
        yield self.descend(depth)


def test_a_loaded_method_recurses_as_deep_as_python():
    depth = sys.getrecursionlimit() * 3 // 4
    assert list(reloaded(Chain())(depth)) == ["end"]
