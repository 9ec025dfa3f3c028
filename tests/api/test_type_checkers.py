"""Functions under `@beartype` and `@jaxtyped` compile, and their checkers still have their say."""

import copy
import dataclasses
import io
import pickle
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
import pytest

import recursive
from recursive import ArgumentError, script

beartype = pytest.importorskip("beartype")
jaxtyping = pytest.importorskip("jaxtyping")
Violation = pytest.importorskip("beartype.roar").BeartypeCallHintViolation
Is = pytest.importorskip("beartype.vale").Is

Rows, Column, Shorter = (jaxtyping.Float[np.ndarray, it] for it in ("n 3", "n", "n-1"))
Positive = Annotated[int, Is[lambda x: x > 0]]
checked = jaxtyping.jaxtyped(typechecker=beartype.beartype)


@checked
def steps(x: Column, first: int = 1) -> Shorter:
    return x[first:] * 2


@beartype.beartype
class Model:
    def __init__(self):
        self.weight, self.calls = np.arange(3.0), np.zeros(1)

    @checked
    def forward(self, x: Rows, bias: Column, first: int = 1) -> Shorter:
        self.calls[0] += 1
        return steps(x @ self.weight + bias, first)

    @recursive.export
    def scale(self, by: float) -> float:
        return by * 2

    def loss(self, x: Rows):
        return steps(x @ self.weight).sum()


def test_checked_methods_are_native_and_checkers_raise_their_own_errors():
    fast, plain = script(Model()), Model()
    for rows in 2, 4, 5:
        inputs = np.ones((rows, 3)), np.arange(rows * 1.0)
        np.testing.assert_array_equal(fast(*inputs), plain.forward(*inputs))
    assert fast.forward.explain(*inputs).fully_native
    assert fast.scale.explain(0.5).fully_native
    with pytest.raises(ArgumentError, match=r"with shape \(4,\), but `n` is 5 in x"):
        fast(inputs[0], np.ones(4))
    for first in 2, 3, 0:  # the last ones meet a guard on a size that is not a constant
        with pytest.raises(jaxtyping.TypeCheckError, match="return value"):
            fast(*inputs, first)
    with pytest.raises(Violation):
        fast.scale(1)


def test_checked_methods_are_frozen_saved_and_differentiated():
    fast, inputs = script(Model()), (np.ones((2, 3)), np.ones(2))
    recursive.save(fast, file := io.BytesIO())
    loaded = recursive.load(io.BytesIO(file.getvalue()))
    for twin in loaded, recursive.freeze(fast), copy.deepcopy(fast):
        assert (twin(*inputs), twin.calls, twin.scale(0.5)) == (8, 1, 1)
        with pytest.raises(ArgumentError, match="`n` is 2 in x"):
            twin(inputs[0], np.ones(3))
    assert loaded.forward.explain(*inputs).fully_native
    for twin in loaded, pickle.loads(pickle.dumps(loaded)):
        with pytest.raises(ArgumentError, match=r"steps\(\): result: .* `n-1` is 1"):
            twin(*inputs, 2)
        with pytest.raises(ArgumentError, match="argument by: expected float, found int"):
            twin.scale(1)
    np.testing.assert_array_equal(recursive.grad(fast.loss)(inputs[0]), [[0, 0, 0], [0, 2, 4]])


def test_validator_runs_on_every_call():
    @script
    @beartype.beartype
    def root(x: Annotated[float, Is[lambda x: x >= 0]]):
        return x**0.5

    assert [root(4.0), root(9.0)] == [2, 3]
    with pytest.raises(Violation):
        root(-1.0)


@beartype.beartype
def total(xs: list[float], by: dict[str, float]) -> list[float]:
    return [sum(xs) * by["a"]] if xs else [0]


def test_items_are_tried_in_native_code():
    fast = script(total)
    assert fast([1.0, 2.0], {"a": 2.0}) == [6]
    assert fast.explain([1.0, 2.0], {"a": 2.0}).fully_native
    for inputs in ([1, 2], {"a": 2.0}), ([1.0, 2.0], {"a": 2}), ([], {"a": 2.0}):
        for fn in total, fast:
            with pytest.raises(Violation):
                fn(*inputs)


@checked
def product(xs: list[Column], y: Column, by: float, power: Positive = 1):
    return (xs[0] * y).sum() ** power * by


def test_gradients_and_exports_keep_the_checks_of_an_inner_call(tmp_path):
    class Dot:
        def forward(self, x, y):
            return product([x], y, 2.0)

    fast, x = script(Dot()), np.arange(3.0)
    gradient = recursive.grad(fast.forward)
    np.testing.assert_array_equal(gradient(x, x), 2 * x)
    for fn in Dot().forward, gradient:
        with pytest.raises(jaxtyping.TypeCheckError):
            fn(x, np.ones(1))  # which would broadcast
    with pytest.raises(recursive.ExportError, match=r"of product at .*test_type_checkers.py:\d+"):
        recursive.to_native(fast, tmp_path, (x, np.ones((1, 3))))


def test_gradients_hold_numbers_to_the_checkers_settings():
    @beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))
    def lenient(x: Column, y: Column, by: float):
        return x.sum() * by

    x = np.arange(3.0)
    np.testing.assert_array_equal(recursive.grad(lambda x: lenient(x, x[1:], 2))(x), [2, 2, 2])
    with pytest.raises(jaxtyping.TypeCheckError):
        recursive.grad(lambda x: product([x], x, 2))(x)


def test_validator_is_refused_where_it_cannot_run():
    class Power:
        def forward(self, x):
            return product([x], x, 2.0, 3)

    fast, place = script(Power()), r"(?s)product at \S*test_type_checkers.py:\d+.*`power`.*`raise`"
    with pytest.raises(recursive.GradientError, match=place):
        recursive.grad(fast.forward)(np.ones(2))
    with pytest.raises(recursive.ArchiveError, match=place):
        recursive.save(fast, io.BytesIO())


def test_guard_of_a_union_passes_only_what_its_first_fit_would():
    @script
    def count(x: Rows | jaxtyping.Float[np.ndarray, "m _"], y: Column):  # noqa: F722
        return len(x) + len(y)

    assert [count(np.ones((4, 2)), np.ones(5)) for _ in range(3)] == [9, 9, 9]
    with pytest.raises(ArgumentError, match="`n` is 4 in x"):
        count(np.ones((4, 3)), np.ones(5))


def test_generator_is_checked_when_it_starts():
    @beartype.beartype
    def twice(n: int) -> Iterator[int]:
        yield n
        yield n

    def summed(n, starts):
        items = twice(n)
        return sum(items) if starts else 0

    fast = script(summed)
    assert (fast(2, True), fast(2.0, False)) == (4, 0)
    with pytest.raises(Violation):
        fast(2.0, True)


@beartype.beartype
@dataclasses.dataclass(frozen=True)
class Reading:
    value: float
    scale: dataclasses.InitVar[int] = 2
    notes: list[float] = dataclasses.field(default_factory=list, kw_only=True)
    unit: str = dataclasses.field(default="m", init=False)

    def __post_init__(self, scale):
        self.notes.append(self.value * scale)


@beartype.beartype
class Pair(NamedTuple):
    left: int
    right: float = 1


def test_archive_keeps_the_checks_of_generated_constructors():
    def read(value, left=0):
        return repr(
            [Pair(left), Pair._field_defaults, Reading(value), Reading(value, 3, notes=[0.5])]
        )

    loaded = pickle.loads(pickle.dumps(script(read, optimize=False)))
    assert loaded(1.5) == pickle.loads(pickle.dumps(loaded))(1.5) == read(1.5)
    with pytest.raises(ArgumentError, match="argument value: expected float, found int"):
        loaded(1)
    with pytest.raises(ArgumentError, match="argument left: expected int, found float"):
        loaded(1.5, 0.5)


class Defaults:
    @beartype.beartype
    def forward(self, x: float, by: float = 2, *, shift: float = None) -> float:  # noqa: RUF013
        return x * by + (0 if shift is None else shift)

    @recursive.export
    def passing(self, x, by, shift):
        return self.forward(x, by, shift=shift)

    @recursive.export
    @beartype.beartype
    def modulus(self, x: float) -> float:
        return abs(complex(self.forward(x), 1))


def test_default_that_the_checker_would_refuse_is_refused_by_loaded_code():
    loaded = pickle.loads(pickle.dumps(script(Defaults())))
    again = pickle.loads(pickle.dumps(loaded))
    for twin, error in (Defaults(), Violation), (loaded, ArgumentError), (again, ArgumentError):
        assert (twin.forward(1.5), twin.passing(1.5, 2.0, 1.0)) == (3, 4)
        for inputs in (2, 1.0), (2.0, None):
            with pytest.raises(error):
                twin.passing(1.5, *inputs)
    for named in {"by": 2}, {"shift": None}:
        with pytest.raises(ArgumentError):
            loaded(1.5, **named)
    assert loaded.forward.explain(1.5).fully_native


def test_report_names_a_checked_method_and_lists_only_written_code():
    fast = script(Defaults())
    for twin in fast, pickle.loads(pickle.dumps(fast)):
        report = str(twin.modulus.explain(1.5))
        assert report.startswith("Defaults.modulus is not fully native")
        assert "<type checks" not in report
