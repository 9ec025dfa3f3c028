"""What confined code remembers of its checks lets nothing through, and changes no answer."""

import os
import pathlib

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
