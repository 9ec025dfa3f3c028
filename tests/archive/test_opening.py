"""What `save` accepts, `load` opens, with no permission for what is harmless."""

import abc
import array
import collections
import collections.abc as interfaces
import datetime
import decimal
import functools
import gc
import hashlib
import io
import json
import numbers
import os
import statistics
import struct
import threading
import typing
import uuid

import numpy as np
import pytest
from archives import loaded, saved

import recursive
from recursive import ArchiveError, script

T = typing.TypeVar("T")
__author__ = "someone"


def through(model):
    return loaded(saved(script(model, optimize=False)))


class Holder:
    def __init__(self, part):
        self.part = part

    def forward(self, x):
        return x


def one(self, *args):
    return 1


class Sized(typing.Protocol[T]):
    @abc.abstractmethod
    def size(self): ...


def test_a_subclass_of_any_abstract_base():
    bases = [getattr(interfaces, name) for name in interfaces.__all__]
    bases += [numbers.Number, numbers.Complex, numbers.Real, numbers.Rational, numbers.Integral]
    bases += [abc.ABC, Sized]
    classes = [
        type(base)("Heir", (base,), dict.fromkeys(base.__abstractmethods__, one))
        for base in bases
        if base.__name__ != "Buffer"
    ]
    parts = through(Holder({n: (object.__new__(cls),) for n, cls in enumerate(classes)})).part
    for cls, (part,) in zip(classes, parts.values(), strict=True):
        names = [base.__name__ for base in part.__target__.__class__.__mro__]
        assert names[:2] == ["Heir", cls.__base__.__name__]


class Table(interfaces.MutableMapping, typing.Generic[T]):
    def __init__(self):
        self.rows, self.log = {"a": 1}, collections.UserList([1])

    def __getitem__(self, key):
        return self.rows[key]

    def __setitem__(self, key, value):
        self.rows[key] = value

    def __delitem__(self, key):
        del self.rows[key]

    def __iter__(self):
        return iter(self.rows)

    def __len__(self):
        return len(self.rows)

    def forward(self, x):
        self.update(b=x)
        self.log.append(self.pop("a"))
        return list(self.items()), self.get("c"), self.keys() & {"b"}, list(self.log)


def test_the_methods_that_a_base_lends():
    assert through(Table())(2) == Table().forward(2)


class Labelled:
    __version__, __tags__ = "1.2", ("a", {"b": 1})

    def __init__(self):
        self.__name__, self.__revision__ = "name", 3

    def forward(self):
        self.__revision__ += 1
        labels = self.__version__, Labelled.__tags__, one.__since__, __author__
        return labels, self.__name__, self.__revision__


one.__since__ = "0.1"


def test_inert_names_with_double_underscores():
    assert through(Labelled())() == Labelled().forward()


class Shape(type):
    def __instancecheck__(cls, value):
        return np.ndim(value) == 2


class Matrix(metaclass=Shape):
    pass


class Exposed:
    __array_interface__ = property(one)


def test_a_class_that_needs_permission_stops_only_the_code_that_uses_it():
    class Model(Holder):
        def forward(self, x: Matrix, other: Exposed = None):
            return isinstance(x, Matrix) if other else x.sum()

    module = through(Model(Exposed()))
    assert module(np.ones((2, 2))) == 4
    with pytest.raises(ArchiveError, match=r"py:\d+.*Shape.__instancecheck__"):
        module(np.ones((2, 2)), True)


def test_what_would_not_load_is_left_out_or_refused():
    class Reader(Holder):
        def forward(self, x):
            return len(self.part)

    colliding = {n * ((1 << 61) - 1) for n in range(300)}
    assert through(Holder(colliding))(1) == 1
    with pytest.raises(ArchiveError, match=r"py:\d+.*cannot save Reader\.part.*same hash"):
        saved(script(Reader(colliding)))


def test_the_trial_in_save_finalises_nothing(capsys):
    class Noisy(Holder):
        def __del__(self):
            print("closed")

    fast = script(original := Noisy(1))
    saved(fast)
    gc.collect()
    assert capsys.readouterr().out == ""
    assert original.part == 1


def harmless(x):
    row, text, local = array.array("d", x), io.StringIO(), threading.local()
    row.append(2.0)
    print(row.tolist(), file=text)
    local.count = 1
    with threading.RLock():
        digest = hashlib.sha256(struct.pack("<d", row[0])).hexdigest()
    return (
        (text.getvalue(), np.frombuffer(row).sum(), digest, local.count, len(uuid.uuid4().hex)),
        (json.loads(json.dumps({"a": x})), statistics.median(x), np.strings.upper("a")),
        (datetime.date(2020, 1, 2).isoformat(), decimal.Decimal("0.25").sqrt()),
    )


def test_harmless_calls_need_no_permission():
    assert through(harmless)([1.0, 3.0]) == harmless([1.0, 3.0])


def test_a_weight_that_changes_while_it_is_written():
    class Meddling(io.BytesIO):
        def write(self, data):
            weight[:] += 1
            return super().write(data)

    fast = script(Holder(np.zeros(100_000)))
    weight = fast.part
    recursive.save(fast, stream := Meddling())
    assert 0 < loaded(stream.getvalue()).part.min() < weight[0]


def test_the_file_is_on_the_disk_before_it_replaces_the_old_one(tmp_path, monkeypatch):
    (path := tmp_path / "model.rsm").write_bytes(b"old")
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), path.read_bytes())))
    recursive.save(script(Holder(1)), path)
    (file, before), (folder, after) = synced
    assert (file.st_ino, file.st_size, before) == (path.stat().st_ino, len(after), b"old")
    assert folder.st_ino == tmp_path.stat().st_ino


def test_a_class_based_decorator():
    class Twice:
        def __init__(self, fn):
            functools.update_wrapper(self, fn)

        def __call__(self, x):
            return 2 * self.__wrapped__(x)

    class Model(Holder):
        def forward(self, x):
            return self.part(x), self.part.__name__

    assert through(Model(Twice(one)))(0) == (2, "one")
