"""Annotations at the boundary: what passes, what is refused, and what the refusal says."""

import collections
import copy
import dataclasses
import importlib.util
import io
import pickle
import re
import sys
import types
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, Literal, NamedTuple, NotRequired, Protocol, TypedDict

import numpy as np
import pytest
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Buffer

import recursive
from recursive import ArgumentError, Parameter, script
from recursive.annotations.declared import ArrayOf
from recursive.annotations.guards import guard_for
from recursive.annotations.hints import HintScope, declare
from recursive.annotations.shapes import NamedSizes, Shape
from recursive.annotations.signatures import Signature

if TYPE_CHECKING:
    from numpy.random import Generator

Points = np.ndarray[tuple[int, Literal[3]], np.dtype[np.float32]]


def ones(*shape):
    return np.ones(shape, np.float32)


def shaped(text):
    """As jaxtyping's `Shaped[np.ndarray, text]`."""
    return ArrayOf((), Shape(text))


class Pair(NamedTuple):
    left: float
    right: str


class Settings(TypedDict):
    rate: float
    name: "NotRequired[str]"


class Stage(Protocol):
    size: int

    def advance(self): ...


class Step:
    def __init__(self, **held):
        vars(self).update(held)

    def advance(self): ...


def through_an_archive(scripted):
    recursive.save(scripted, file := io.BytesIO())
    return recursive.load(io.BytesIO(file.getvalue()))


def taking(x_hint, y_hint=object):
    def constant(x: x_hint, y: y_hint = None):
        return 1

    return script(constant)


LONG = [0.5] * 21
GUARDED = [
    (NDArray[np.float32] | None, [ones(2), ones(2, 2), None], [np.ones(2), 1.0]),
    (Points, [ones(2, 3), ones(5, 3)], [ones(3), ones(2, 4), ones(2, 3, 1), np.ones((2, 3))]),
    (list[float], [[], LONG, [1, 0.5]], [[*LONG[:i], "a", *LONG[i:]] for i in (0, 9, 21)]),
    (Sequence[list[int]], [([1], []), [[2]]], [([1], [0.5]), [[2], 2]]),
    (set[int], [{1, 2}], [{1, "a"}, [1]]),
    (dict[str, int], [{"a": 1}], [{"a": 1, "b": None}, {1: 1}]),
    (tuple[int, str], [(1, "a")], [(1, 1), (1,), (1, "a", 1)]),
    (Pair, [Pair(0.5, "a")], [Pair(0.5, 1)]),
    (Settings, [{"rate": 0.5}], [{"rate": 0.5, "name": 1}, {"rate": "a"}, {"name": 0.5}]),
    (Literal["a", 1, None], ["a", 1], ["b", 2]),
    (Stage, [Step(size=1)], [Step()]),
]


def test_guards_take_over_from_python_and_pass_nothing_more(monkeypatch):
    for hint, fitting, unfitting in GUARDED:
        fast = taking(hint)
        assert [fast(value) for value in fitting * 2] == [1] * 2 * len(fitting)
        with monkeypatch.context() as patch:
            patch.delattr(Signature, "mismatches")
            assert [fast(value) for value in fitting] == [1] * len(fitting)
        for value in unfitting:
            with pytest.raises(ArgumentError, match="argument x"):
                fast(value)


NAMED = [
    ("n m", "m", [((2, 3), (3,)), ((4, 5), (5,))], [((2, 3), (2,))]),
    ("*b c", "*b", [((2, 3, 4), (2, 3)), ((2, 4), (2,))], [((2, 3, 4), (3,)), ((2, 4), (4,))]),
    ("... n", "#n 2|3", [((4,), (1, 2)), ((2, 4), (4, 3))], [((4,), (2, 2)), ((4,), (1, 4))]),
    ("n", "2*n+1", [((2,), (5,))], [((3,), (5,)), ((2,), (4,))]),
]


def test_named_axes_agree_across_arguments():
    for x, y, fitting, unfitting in NAMED:
        fast = taking(shaped(x), shaped(y))
        for shapes in fitting * 2:
            assert fast(*map(np.ones, shapes)) == 1
        for shapes in unfitting:
            with pytest.raises(ArgumentError, match=re.escape(f"with shape {shapes[1]}")):
                fast(*map(np.ones, shapes))


def test_array_like_takes_what_numpy_takes():
    fast = taking(ArrayLike | None)
    for value in (1.0, 2), [(1,)], range(2), collections.deque([1]), np.int8(1), None:
        assert fast(value) == 1
    with pytest.raises(ArgumentError, match=r"expected ArrayLike \| None, found dict"):
        fast({})


def line_with(text):
    with open(__file__, encoding="utf-8") as file:
        return next(n for n, line in enumerate(file, 1) if line.strip().startswith(text))


class Mixer:
    weight: Parameter
    offsets: Points

    def __init__(self, offsets, count=0):
        self.weight, self.offsets = Parameter(ones(3)), offsets
        self.count: int = count
        self.table: Final = {"a": 1}

    def forward(
        self,
        points: Points,
        stage: Stage = None,
        settings: Settings = None,
    ):
        self.count += points.sum()
        return self.count


def test_one_error_lists_every_argument():
    with pytest.raises(ArgumentError) as caught:
        script(Mixer(ones(1, 3)))(ones(2, 7), Pair(1, "a"), {"name": 1})
    start = "Mixer.forward(): argument"
    assert str(caught.value).splitlines()[:-1] == [
        f"{start} points: expected NDArray[np.float32] with shape (_, 3), "
        "found np.ndarray of float32 with shape (2, 7)",
        f"  annotated at {__file__}:{line_with('points: Points')}",
        f"{start} stage: expected Stage, found Pair, which lacks `advance`, `size`",
        f"  annotated at {__file__}:{line_with('stage: Stage')}",
        f"{start} settings: expected Settings, found dict, which lacks 'rate'",
        f"{start} settings['name']: expected str, found int",
        f"  annotated at {__file__}:{line_with('settings: Settings')}",
    ]


def test_one_error_lists_every_attribute():
    with pytest.raises(ArgumentError) as caught:
        script(Mixer(ones(3), count=0.5))
    for text in "offsets: Points", "self.count: int":
        assert f"{__file__}:{line_with(text)}\n" in str(caught.value)


def test_shape_of_an_attribute_counts_at_every_assignment():
    fast = script(Mixer(ones(1, 3)))
    for rows in range(3):
        fast.offsets = ones(rows, 3)
    with pytest.raises(ArgumentError, match=r"with shape \(2, 4\)"):
        fast.offsets = ones(2, 4)


def test_module_that_has_written_against_an_annotation_is_copied_with_its_annotations():
    fast = script(Mixer(ones(1, 3)))
    fast(ones(1, 3))
    pickled = pickle.dumps(fast)
    twins = copy.deepcopy(fast), recursive.freeze(fast), *recursive.replicate(fast, 1)
    assert script(recursive.Sequential(fast))(ones(1, 3)) == 6
    for twin in *twins, pickle.loads(pickled), pickle.loads(pickled), through_an_archive(fast):
        assert twin(ones(1, 3)) == 6
        with pytest.raises(ArgumentError, match=r"with shape \(1, 4\)"):
            twin(ones(1, 4))
        with pytest.raises(ArgumentError, match="constant"):
            twin.table = {}


class ByShape:
    __overloads__ = {"pick": ["three", "other"]}  # noqa: RUF012

    def three(self, x: Points):
        return 3

    def other(self, x):
        return 0

    def forward(self, x):
        return self.pick(x)


def test_compiled_code_chooses_an_overload_by_the_real_shape():
    fast = script(ByShape())
    assert [fast(ones(2, size)) for size in (3, 2, 4, 3)] == [3, 0, 0, 3]
    arrays = ones(2, 3), ones(2, 4), np.ones((2, 3))
    assert [fast.pick(it) for it in arrays * 2] == [3, 0, 0] * 2


def test_annotations_in_an_installed_package_are_not_enforced(tmp_path, monkeypatch):
    (path := tmp_path / "site-packages" / "untrue.py").parent.mkdir()
    path.write_text(
        "from typing import Final\n"
        "class Model:\n"
        "    total: Final[str]\n"
        "    def __init__(self): self.total = 0\n"
        "    def forward(self, x: str):\n"
        "        self.total += x\n"
        "        return self.total\n"
    )
    spec = importlib.util.spec_from_file_location("untrue", path)
    monkeypatch.setitem(sys.modules, "untrue", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    fast = script(module.Model())
    assert (fast(1), through_an_archive(fast)(2)) == (1, 3)


def lazy_module():
    module = types.ModuleType("lazy")
    module.__getattr__ = {"size": 1, "advance": print}.get
    return module


STEP = Step(size=1)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        ("Generator | None", np.random.default_rng(0)),
        (Stage, weakref.proxy(STEP)),
        (Stage, lazy_module()),
        (NDArray[str | np.float32], np.array(["a"])),
        (bytes, bytearray(1)),
        (Buffer, ones(1)),
    ],
)
def test_rarer_true_annotations_pass(hint, value):
    assert declare(hint, HintScope(globals())).mismatch(value) is None


class Positive:
    def __get__(self, instance, owner):
        return 1.0 if instance is None else vars(instance)["rate"]

    def __set__(self, instance, value):
        vars(instance)["rate"] = abs(value)


def test_annotation_of_a_descriptor_or_an_init_var_is_not_that_of_what_is_stored():
    @dataclasses.dataclass
    class Model:
        count: dataclasses.InitVar
        rate: Positive = Positive()

        def __post_init__(self, count):
            self.count = count

        def forward(self, rng: "Generator"):
            return self.rate * self.count * rng.random()

    results = (it(np.random.default_rng(0)) for it in (script(Model(3, -2)), Model(3, -2).forward))
    assert next(results) == next(results)


def test_message_tells_classes_of_one_name_apart():
    other = type("Step", (), {"__module__": "elsewhere"})
    mismatch = declare(Step, HintScope()).mismatch(other())
    assert f"which is `elsewhere.Step` and not `{__name__}.Step`" in mismatch.describe("x")


def test_named_tuple_is_guarded_as_a_sequence():
    guard = guard_for(declare(Sequence[float], HintScope()), Pair(1.0, 2.0), NamedSizes())
    assert (guard.test.name, guard.cls) == ("TUPLE", Pair)


def test_string_names_a_nested_class_before_a_global():
    class Model:
        class Step:
            size = 2

        def forward(self, step: "Step"):
            return step.size

    fast = script(Model())
    assert fast(Model.Step()) == 2
    with pytest.raises(ArgumentError, match=r"and not `.*Model\.Step`"):
        fast(Step(size=1))
