import enum
import sys
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal, NamedTuple, NewType, Protocol, TypedDict, TypeVar

import numpy as np
import pytest
import typing_extensions
from numpy.typing import ArrayLike, NDArray

from recursive.annotations.declared import ANYTHING
from recursive.annotations.hints import HintScope, declare, is_final
from recursive.annotations.signatures import read_signature

SCOPE = HintScope(globals())
F32, F64, INTS = np.zeros(2, np.float32), np.zeros(2), np.zeros(2, np.int64)


class Colour(enum.Enum):
    RED = 1


class Link(NamedTuple):
    value: float
    rest: "Link | None" = None


@dataclass
class Point:
    x: float


class Runs(Protocol):
    def run(self): ...


class Runner:
    def run(self): ...


class Settings(TypedDict):
    rate: float


Tree = int | list["Tree"]

CASES = [
    (np.ndarray, [F32, np.ma.array([1])], [[1.0], 1.0, np.float64(1)]),
    (NDArray[np.float32], [F32], [F64, np.float32(1)]),
    (NDArray[np.floating[Any]], [F32, F64], [INTS]),
    (NDArray[np.float32 | np.int64], [F32, INTS, INTS.astype(np.longlong)], [F64]),
    (NDArray[Any], [INTS], [None]),
    (ArrayLike, [F32, [1, 2], 3.0], []),
    (float, [1.0, 1, True, np.float32(1), np.int8(1)], ["1", None, 1j, F64]),
    (int, [1, np.int32(1)], [1.0, np.float64(1)]),
    (bool, [True, np.True_], [1]),
    (complex, [1j, 1.0, np.complex64(1)], ["1j"]),
    (None, [None], [0]),
    (int | None, [1, None], ["a"]),
    ("Optional[int]", [1, None], ["a"]),
    ("Union[int, str]", [1, "a"], [None]),
    ("List[int]", [[], [1]], [(1,), [1, "a"]]),
    (dict[str, list[float]], [{"a": [1]}], [{1: []}, {"a": ["b"]}, []]),
    (tuple[int, str], [(1, "a")], [(1,), ("a", 1), [1, "a"]]),
    (tuple[int, ...], [(), (1, 2)], [(1, None)]),
    (set[int], [{1}], [{"a"}]),
    (Sequence[int], [[1], (1,), range(2)], [["a"], {1}]),
    (Mapping[str, int], [{"a": 1}], [{"a": None}]),
    (Link, [Link(1), Link(1, Link(2))], [(1, None), Link("a")]),
    (Point, [Point(1)], [Runner()]),
    (Colour, [Colour.RED], [1]),
    (Callable[[int], int], [abs, np.tanh], [1]),
    (Runs, [Runner()], [Point(1)]),
    (Settings, [{"rate": 1}], [{}, {"rate": "a"}]),
    (Annotated[int, "metres"], [1], ["a"]),
    (Final[float], [1], ["a"]),
    (Literal["a", 1], ["a", 1], ["b", F64]),
    (NewType("Id", int), [1], ["a"]),
    (TypeVar("Bounded", bound=str), ["a"], [1]),
    (list["Point"], [[Point(1)]], [[1]]),
    ("Tree", [1, [1, [2]]], ["a"]),
]


@pytest.mark.parametrize(("hint", "fitting", "unfitting"), CASES, ids=[str(c[0]) for c in CASES])
def test_hint_admits_and_refuses(hint, fitting, unfitting):
    declared = declare(hint, SCOPE)
    assert [declared.mismatch(value) for value in fitting] == [None] * len(fitting)
    assert all(declared.mismatch(value) for value in unfitting)


@pytest.mark.parametrize("hint", [Any, object, "Unknown", "B, L, D", "a note", 3, F64, typing.IO])
def test_unresolvable_hint_counts_as_absent(hint):
    assert declare(hint, SCOPE) is ANYTHING


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the `type` statement")
def test_type_statement():
    exec("type Pair[T] = tuple[T, T]", names := {})
    assert declare(names["Pair"][int], SCOPE).mismatch((1, "a"))


def test_checking_consumes_no_iterator():
    items = iter(["a"])
    assert declare(Iterable[int], SCOPE).mismatch(items) is None
    assert list(items) == ["a"]


def test_mismatch_names_the_path_and_both_types():
    mismatch = declare(dict[str, list[Link]] | None, SCOPE).mismatch({"a": [Link(1), Link(F32)]})
    assert mismatch.describe("x") == "x['a'][1].value: expected float, found np.ndarray of float32"


@pytest.mark.parametrize(
    "hint",
    [Final, Final[int], typing_extensions.Final[int], "t.Final[Unknown]", Annotated[Final[int], 1]],
)
def test_final_in_every_spelling(hint):
    assert is_final(hint, SCOPE)


def test_names_that_only_start_like_final():
    assert not is_final("Finally", SCOPE)
    assert not is_final(list[int], SCOPE)


def test_signature_from_a_type_comment_that_leaves_out_self():
    def method(self, x, *rest, scale=None): ...

    signature = read_signature(method, SCOPE, "(np.ndarray, *int, float) -> List[str]")
    expected = "method(self, x: np.ndarray, *rest: int, scale: float | None = None) -> list[str]"
    assert str(signature) == expected
    assert signature.fits((None, F32, 1, 2), {"scale": None})
    assert not signature.fits((None, F32, 1, "a"), {})
    assert not signature.fits((None,), {})
