"""Entries, options, directives and bad input."""

from __future__ import annotations

import copy
import threading
from typing import Final, NamedTuple, overload

import numpy as np
import pytest
from numpy.typing import NDArray

from recursive import (
    ArgumentError,
    CompileError,
    Parameter,
    ScriptError,
    ScriptFunction,
    annotate,
    explain,
    export,
    ignore,
    is_scripting,
    script,
    unused,
)

X = np.arange(3.0)


class Counter:
    def __init__(self):
        self.count = 0
        self.lock = threading.Lock()

    def forward(self, x: NDArray[np.float64], scale: float = None, *, repeat: int = 1):  # noqa: RUF013
        self.count += repeat
        return x * self.count if scale is None else x * scale

    @export
    def reset(self, to):
        # type: (int) -> None
        self.count = to


class Holder:
    def __init__(self, part):
        self.parts = [part]

    def forward(self):
        return 0


def affine(x: np.ndarray, /, gain: float = 2, *shifts: int, **named: str):
    """Scales and shifts."""
    return x * gain + sum(shifts) + len(named)


def test_what_script_gives():
    fast, module = script(affine), script(Counter())
    assert isinstance(fast, ScriptFunction)
    assert (fast.__name__, fast.__doc__) == ("affine", "Scales and shifts.")
    assert fast(X, 3, 1, 1, x="a").tolist() == affine(X, 3, 1, 1, x="a").tolist()
    assert script(fast) is fast and script(module) is module and script(Counter) is Counter
    assert script(Counter().forward)(X).tolist() == X.tolist()


def test_scripted_function_inside_another():
    inner = script(affine)
    assert script(lambda x: inner(x) + 1)(X).tolist() == [1, 3, 5]


@pytest.mark.parametrize("target", [3, None, X, [Counter()], np.tanh])
def test_what_script_refuses(target):
    with pytest.raises(ArgumentError, match="expected a function, a class, or an instance"):
        script(target)


def test_disabled(monkeypatch):
    monkeypatch.setenv("RECURSIVE_DISABLE", "1")
    assert script(affine) is affine


def test_class_with_no_entry_lists_its_methods():
    class Filter:
        def predict(self):
            return 1

        def update(self): ...

    with pytest.raises(CompileError, match=r"Filter has no entry.*predict, update"):
        script(Filter())
    with pytest.raises(CompileError, match="did you mean `predict`"):
        script(Filter(), methods=["predcit"])
    fast = script(Filter(), methods=["predict"])
    assert fast.predict() == 1 and not callable(fast)


def test_entries_compile_at_once_and_the_rest_on_first_use():
    exec("def sourceless(self): return 1", names := {})

    class Part:
        helper = names["sourceless"]

    fast = script(Holder(Part()))
    with pytest.raises(CompileError, match="source"):
        fast.parts[0].helper()

    class Exporting:
        helper = export(names["sourceless"])

    with pytest.raises(CompileError, match="source"):
        script(Holder(Exporting()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m([1.0]), r"Holder.parts\[0\].forward\(\): argument x: expected NDArray"),
        (lambda m: m(X.astype(int)), "found np.ndarray of int64"),
        (lambda m: m(X, "a"), r"scale: expected float \| None, found str"),
        (lambda m: m(X, repeat=1.0), "repeat: expected int, found float"),
        (lambda m: m.reset(None), "to: expected int, found None"),
        (lambda m: m(), "missing the argument `x`"),
        (lambda m: m(X, 1, 2), "1 positional argument too many"),
        (lambda m: m(X, sclae=1), "no keyword argument `sclae`"),
    ],
)
def test_wrong_argument(call, message):
    counter = script(Holder(Counter())).parts[0]
    with pytest.raises(ArgumentError, match=message):
        call(counter)
    assert counter.count == 0


def test_wrong_variadic_argument():
    with pytest.raises(TypeError, match=r"shifts\[1\]: expected int"):
        script(affine)(X, 1, 2, 3.0)
    with pytest.raises(TypeError, match=r"named\['a'\]: expected str"):
        script(affine)(X, a=1)


def test_untrue_annotations():
    class Untrue:
        size: int = 0

        def forward(self, x: str):
            return x + self.size

    model = Untrue()
    model.size = 0.5
    with pytest.raises(ArgumentError, match=r"Untrue.size: expected int(.|\n)*check_types=False"):
        script(model)
    assert script(model, check_types=False)(1) == 1.5


class Constant:
    value: Final

    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    "value",
    [1j, None, np.int8(1), np.dtype("f4"), np.float32, (1, ["a", np.tanh, abs]), X, [Holder(1)]],
)
def test_valid_constant_cannot_be_rebound(value):
    part = script(Holder(Constant(value))).parts[0]
    with pytest.raises(ArgumentError, match=r"Holder.parts\[0\].value is a constant"):
        part.value = value


@pytest.mark.parametrize("value", [{"a": 1}, (1, {2}), object(), threading.Lock()])
def test_final_takes_any_value(value):
    test_valid_constant_cannot_be_rebound(value)


def test_example_inputs_specialise_and_change_nothing():
    for examples in (X, (X,), {"forward": (X,), "reset": 3}):
        fast = script(Counter(), example_inputs=examples)
        assert fast.count == 0
        misses = fast.misses
        fast(X)
        assert (fast.hits, fast.misses) == (1, misses)
    with pytest.raises(ArgumentError, match="argument x"):
        script(Counter(), example_inputs=("a",))


def test_looking_at_a_method_runs_nothing():
    fast = script(Counter())
    assert fast.reset.schema == "reset(self, to: int) -> None"
    assert fast.graph is fast.forward.graph
    assert "float64" in str(fast.graph_for(X))
    assert explain(fast, X).fully_native and explain(fast.reset, 1).fully_native
    assert fast.count == 0
    with pytest.raises(ArgumentError, match="expected a scripted"):
        explain(Counter(), X)


class Marked:
    def forward(self, debug):
        if debug:
            self.plot()
        return is_scripting(), self.outside(), self.mode, annotate(list[int], [])

    @ignore
    def outside(self):
        return is_scripting(), type(self)

    @ignore
    @property
    def mode(self):
        return is_scripting()

    @unused
    def plot(self):
        return "plotted"


def test_ignore_and_unused():
    fast = script(Marked())
    assert fast(False) == (True, (False, Marked), False, [])
    assert fast.outside() == (False, Marked)
    assert Marked().forward(True) == (False, (False, Marked), False, [])
    for call in (lambda: fast(True), fast.plot):
        with pytest.raises(ScriptError, match="@unused"):
            call()


def test_ignored_forward():
    class Opaque:
        @ignore
        def forward(self):
            return is_scripting()

    assert script(Opaque())() is False


class Overloaded:
    __overloads__ = {"forward": ["of_number", "of_pair"]}  # noqa: RUF012

    def of_number(self, x: float):
        return "number"

    def of_pair(self, x: tuple[int, int]):
        return "pair of " + self.forward(x[0])

    @overload
    def twice(self, x: int) -> int: ...
    @overload
    def twice(self, x: str) -> str: ...
    def twice(self, x):
        return x * 2


class Dispatching(Overloaded):
    pass


def test_overloads():
    fast = script(Dispatching())
    assert [fast(1), fast.forward((1, 2)), fast.twice("a")] == ["number", "pair of number", "aa"]
    with pytest.raises(ArgumentError, match=r"of_number\(self, x: float\)\n.*of_pair"):
        fast("a")
    with pytest.raises(ArgumentError, match=r"twice\(self, x: int\) -> int"):
        fast.twice([1])
    assert script(Overloaded(), check_types=False).twice([1]) == [1, 1]


def test_model_that_is_also_a_container():
    class Weights(NamedTuple):
        gain: np.ndarray

        def forward(self, x):
            return x * self.gain

    class Pipeline(list):
        def forward(self, x):
            for stage in self:
                x = stage.forward(x)
            return x

    weights = script(Weights(Parameter(X)))
    assert weights(X).tolist() == [0, 1, 4]
    assert [name for name, _ in weights.named_parameters()] == ["gain"]
    pipeline = script(Pipeline([Counter(), Weights(X)]))
    assert (pipeline(X).tolist(), len(pipeline)) == ([0, 1, 4], 2)
    assert list(pipeline.state_dict()) == ["1.0"]


def test_method_behind_a_librarys_decorator_is_compiled():
    class Quiet:
        @np.errstate(all="ignore")
        def forward(self):
            return is_scripting()

    fast = script(Quiet())
    assert fast() is fast.forward() is True


def test_deep_copy_of_an_overloaded_method():
    class Either:
        __overloads__ = {"forward": ["of_int", "of_str"]}  # noqa: RUF012

        def of_int(self, x: int):
            return 1

        def of_str(self, x: str):
            return 2

    assert copy.deepcopy(script(Either(), optimize=False).forward)("a") == 2
