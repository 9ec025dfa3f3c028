import numpy as np
import pytest
from archives import loaded, saved
from numpy.testing import assert_array_equal

import recursive
from recursive import Parameter, VerifyError, is_scripting, script, trace, verify

X = np.array([0.5, -1.0, 2.0], np.float32)


def plainly(target):
    return script(target, optimize=False)


class Dropping:
    def __init__(self):
        self.weight = Parameter(np.linspace(-1, 1, 30, dtype=np.float32).reshape(3, 10))
        self.rng, self.total = np.random.default_rng(0), np.zeros(10, np.float32)

    def forward(self, x):
        hidden = np.maximum(x @ self.weight, 0) * (self.rng.random(10) > 0.3)
        self.total += hidden
        return hidden + np.random.rand(), self.total.sum()


def test_a_correct_model_passes_and_is_left_as_it_was():
    model, x = script(Dropping()), X.copy()
    np.random.seed(0)
    verify(model, (x,), lambda hidden, total: (hidden * hidden).sum() + total)
    assert model.rng.random() == np.random.default_rng(0).random()
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert not model.total.any() and model.weight.dtype == np.float32
    assert_array_equal(x, X)


def test_several_outputs_need_a_loss_and_loaded_code_is_refused():
    with pytest.raises(VerifyError, match=r"has 2 outputs[\s\S]*loss_fn"):
        verify(plainly(Dropping()), (X,))
    with pytest.raises(VerifyError, match="no original"):
        verify(loaded(saved(plainly(Dropping()))), (X,))


def test_the_error_says_which_output_differs_and_by_how_much():
    def f(x):
        return x, x + 0.25 * is_scripting()

    with pytest.raises(VerifyError, match=r"the result\[1\] differs by 0.25"):
        verify(plainly(f), (X,), np.dot)


def test_state_that_differs():
    class Counter:
        def __init__(self):
            self.total = np.zeros(3)

        def forward(self, x):
            self.total += is_scripting()
            return x

    with pytest.raises(VerifyError, match=r"`self`.total differs by 1"):
        verify(plainly(Counter()), X)


@pytest.mark.parametrize("size", [3, 100])
def test_a_gradient_that_differs_where_the_results_agree(size):
    class Flat:
        def __init__(self):
            self.weight = Parameter(np.ones(size))

        def forward(self, x):
            return x * (np.round(self.weight) if is_scripting() else self.weight)

    with pytest.raises(VerifyError, match="gradient for the parameter `weight` differs by"):
        verify(plainly(Flat()), (2.0,))


def test_a_trace_is_held_to_the_code_that_was_traced():
    unseen = bytearray([2])
    scale = unseen.__getitem__

    traced = trace(lambda x: x * scale(0), X, optimize=False)
    verify(traced, (X,))
    unseen[0] = 1
    with pytest.raises(VerifyError, match="differs by 2"):
        verify(traced, (X,))


def test_compiled_instances_kinks_and_results_with_no_gradient():
    @recursive.compile(optimize=False)
    class Rectifier:
        def __init__(self):
            self.weight = Parameter(np.array([0.0, 1.0, -1.0]))

        def forward(self, x):
            return np.clip(self.weight * x, 0, 1)

    verify(Rectifier(), (X,))
    verify(plainly(lambda x, name: (name * 2, x.argmax())[1]), (X, "a"))
    with pytest.warns(RuntimeWarning, match="only the results were verified.*spacing"):
        verify(plainly(lambda x: np.spacing(x)), (X,))
