"""Each kind of object comes apart and goes back together, and none of its class's code runs."""

import functools
import types
import weakref
from collections import OrderedDict, defaultdict, deque

import numpy as np
import pytest

from recursive.core.objects.parts import ARRAY, CODE, DATA, EXCEPTION, WRAPPERS, layout_of


def refuse(*args, **kwargs):
    raise AssertionError("the class's own code has run")


def guarded(base):
    hooks = ("__init__", "__iter__", "__setitem__", "add", "clear", "extend", "items", "update")
    return type("Guarded", (base,), dict.fromkeys(hooks, refuse))


def remade(anatomy, original, cls, change=lambda part: part):
    parts = [change(part) for part in anatomy.parts(original)]
    if anatomy.build:
        return anatomy.build(original, cls, parts)
    anatomy.fill(made := anatomy.empty(original, cls), parts)
    return made


CONTAINERS = [
    [1, "a"],
    (1, "a"),
    {1, 2},
    frozenset({1, 2}),
    deque([1, 2], maxlen=3),
    {"b": 1, "a": 2},
    OrderedDict(b=1, a=2),
    defaultdict(list, b=1),
]


@pytest.mark.parametrize("original", CONTAINERS, ids=lambda it: type(it).__name__)
def test_a_container_is_made_again_in_another_class(original):
    anatomy, cls = DATA[base := type(original)], guarded(type(original))
    made = remade(anatomy, original, cls)
    assert type(made) is cls and layout_of(cls) is base
    assert repr(remade(anatomy, made, base)) == repr(original)


@pytest.mark.parametrize("original", [[1, 2], {1, 2}, deque([1, 2]), {1: 2}, OrderedDict({1: 2})])
def test_filling_replaces_what_was_there(original):
    DATA[type(original)].fill(original, [3, 4])
    assert list(DATA[type(original)].parts(original)) == [3, 4]


def test_only_an_array_of_objects_has_parts():
    assert ARRAY.parts(np.ones(2)) == []
    ARRAY.fill(array := np.empty((1, 2), object), [[1], [2]])
    assert ARRAY.parts(array) == [[1], [2]]


@pytest.mark.parametrize("original", [3, 1.5, 2j, "a", b"a"])
def test_a_number_or_a_string_keeps_its_value(original):
    made = remade(WRAPPERS[type(original)], original, cls := guarded(type(original)))
    assert type(made) is cls and made == original


def test_a_view_is_made_over_the_new_mapping():
    view = {"a": 1}.values()
    assert list(remade(WRAPPERS[type(view)], view, type(view), lambda _: {"b": 2})) == [2]


def test_an_exception_is_its_arguments():
    assert remade(EXCEPTION, KeyError(1, 2), guarded(KeyError), str).args == ("1", "2")


def test_a_callable_is_made_again_around_new_parts():
    old, new = [], []

    def closure():
        return old

    def swap(part):
        if type(part) is types.CellType:
            return remade(CODE[types.CellType], part, types.CellType, swap)
        return new if part is old else (new,) if part == (old,) else part

    for fn in (
        closure,
        functools.partial(lambda it: it, old),
        types.MethodType(lambda it: it, old),
    ):
        assert remade(CODE[type(fn)], fn, type(fn), swap)() is new
    remade(CODE[type(old.append)], old.append, type(old.append), swap)(1)
    assert (old, new) == ([], [1])


def test_what_has_gone_is_no_part():
    assert CODE[types.CellType].parts(types.CellType()) == []
    proxy = weakref.proxy(set())
    assert CODE[weakref.ProxyType].parts(proxy) == []
