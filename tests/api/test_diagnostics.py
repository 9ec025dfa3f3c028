"""What users are told: through decorators, about ignored entries, and by errors on a branch."""

import functools
from collections import deque
from typing import Final

import numpy as np
import pytest

from recursive import (
    ArgumentError,
    CompileError,
    ScriptModule,
    explain,
    ignore,
    is_scripting,
    script,
    unused,
)

X = np.arange(3.0)


def counted(fn):
    @functools.wraps(fn)
    def wrapper(self, *args, **kwargs):
        self.calls += 1
        return fn(self, *args, **kwargs)

    return wrapper


def transparent(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def converting(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*map(np.asarray, args), **kwargs)

    return wrapper


def supplying(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("gain", 3)
        return fn(*args, **kwargs)

    return wrapper


def test_annotations_hold_behind_wrappers_that_only_forward():
    class Model:
        calls = 0

        @transparent
        @counted
        def forward(self, x: np.ndarray, *, gain: int = 2):
            return x * gain

    fast = script(Model())
    assert fast.schema == "forward(self, x: np.ndarray, *, gain: int = 2)"
    assert (fast(X)[1], fast(x=X, gain=5)[1], fast.calls) == (2, 5, 2)
    assert explain(fast, X).fully_native
    with pytest.raises(ArgumentError, match="gain: expected int, found str"):
        fast(X, gain="a")


def test_annotations_do_not_hold_behind_wrappers_that_change_arguments():
    def scale(x: np.ndarray, gain: int = 2):
        return x * gain

    assert script(converting(scale))([1.0]) == 2
    assert script(supplying(scale))(X)[1] == 3


def test_decorated_overloads_are_told_apart():
    class Model:
        __overloads__ = {"forward": ["of_text", "of_number"]}  # noqa: RUF012

        @transparent
        def of_text(self, x: str):
            return "text"

        @transparent
        def of_number(self, x: int):
            return "number"

    fast = script(Model())
    assert (fast("a"), fast(1)) == ("text", "number")


class Ignored:
    @ignore
    def forward(self, x):
        return x


def test_ignored_entry_is_explained_and_is_not_native():
    report = explain(script(Ignored()), X)
    assert not report.fully_native
    assert "@ignore" in str(report) and "Ignored.forward" in report.to_html()
    with pytest.raises(CompileError, match="@ignore"):
        script(Ignored(), require_native=True)(X)


def test_entry_behind_a_decorator_of_the_library():
    class Model:
        @np.errstate(all="raise")
        def forward(self, x: np.ndarray):
            return 1 / x, is_scripting()

    fast = script(Model(), example_inputs=X)
    assert fast(X + 1)[1] and script(Model.forward)(None, X + 1)[1]
    assert not explain(fast, X).fully_native
    with pytest.raises(FloatingPointError):
        fast(X)
    with pytest.raises(ArgumentError, match=r"expected np\.ndarray"):
        fast(1.0)
    with pytest.raises(CompileError, match="require_native"):
        script(Model(), require_native=True)(X)


def test_compiled_code_cannot_delete_a_constant():
    class Model:
        def __init__(self):
            self.size: Final = 1

        def forward(self):
            del self.size

    with pytest.raises(CompileError, match="`size` is a constant"):
        script(Model())()


class Block:
    @unused
    def debug(self):
        pass

    def forward(self, x):
        if x > 1:
            self.debug()
        return x + 1


class Net:
    def __init__(self, blocks):
        self.blocks = blocks

    def forward(self, x):
        for block in self.blocks:
            x = block.forward(x)
        return x


@pytest.mark.parametrize("optimize", [False, True])
def test_error_on_a_branch_has_the_attribute_path_and_each_call_once(optimize):
    with pytest.raises(CompileError) as caught:
        script(Net([Block(), Block(), Block()]), optimize=optimize)(0)
    inner, outer = caught.value.chain
    assert (inner.callee, outer.callee) == ("Net.blocks[2].forward", "Net.forward")
    assert "block.forward(x)" in inner.span.text


def test_training_takes_only_a_bool():
    fast = script(Block(), optimize=False)
    with pytest.raises(ArgumentError, match=r"Block\.training: expected bool, found str"):
        fast.training = "no"
    assert fast.training is True


def test_submodules_in_a_deque_are_handles():
    fast = script(Net(deque([Block()], maxlen=2)), optimize=False)
    added = Block()
    fast.blocks.appendleft(added)
    fast.blocks.extendleft([Block()])
    assert isinstance(fast.blocks, deque) and fast.blocks.maxlen == 2
    assert all(isinstance(block, ScriptModule) for block in fast.blocks)
    assert fast(-5) == -3 and not hasattr(added, "training")


@pytest.mark.parametrize("container", [list, tuple])
def test_reading_deeply_nested_submodules(container):
    nest = Block()
    for _ in range(600):
        nest = container([nest])
    model = Block()
    model.nest = nest
    assert len(script(model, optimize=False).nest) == 1
