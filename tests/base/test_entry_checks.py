"""`check_reach` reports what is sure to fail, and nothing else."""

from typing import Final

import pytest

from recursive.containers import Sequential
from recursive.core.base.entry_checks import check_reach
from recursive.core.base.program import Program
from recursive.core.objects.directives import is_scripting, unused
from recursive.core.support.errors import CompileError

sourceless = eval("lambda x: x")


def check(model):
    check_reach(program := Program(), type(model).forward, model, "Net")
    return program


class Layer:
    def __init__(self, act=abs):
        self.weight, self.act = 2, act

    def forward(self, x):
        return self.act(x * self.weight)


class Misspelt(Layer):
    def forward(self, x):
        return super().forward(x) * self.wieght


class Stack:
    def __init__(self, blocks):
        self.blocks = blocks

    def forward(self, x):
        for _, block in enumerate(self.blocks):
            x = block.forward(x)
        return x


def test_error_names_the_path_and_the_likely_attribute():
    with pytest.raises(CompileError, match="Misspelt has no attribute `wieght`") as caught:
        check(Stack([Layer(), Layer(), Misspelt()]))
    assert [site.callee for site in caught.value.chain] == ["Net.blocks[2].forward", "Net.forward"]
    assert caught.value.hint == "did you mean `weight`?"


def test_callee_without_source_is_found_through_containers():
    with pytest.raises(CompileError, match="no source") as caught:
        check(Stack([Sequential(Layer(), Layer(sourceless))]))
    assert caught.value.chain[0].callee == "Net.blocks[0][1].act"


class Unfinished:
    @unused
    def later(self):
        pass

    def forward(self):
        self.later()


class Resized:
    size: Final = 1

    def forward(self):
        self.size = 2


class Asynchronous:
    def forward(self):
        async def inner():
            pass

        return inner()


@pytest.mark.parametrize(
    "model, message", [(Unfinished, "@unused"), (Resized, "constant"), (Asynchronous, "async")]
)
def test_sure_failure_is_reported(model, message):
    with pytest.raises(CompileError, match=message):
        check(model())


class Careful:
    def __init__(self):
        self.ready, self.step, self.empty = True, sourceless, []

    def fit(self):
        self.fitted, self.step = 1, abs

    def forward(self, x):
        if self.ready:
            sourceless(x)
        if not is_scripting():
            sourceless(x)
        if hasattr(self, "optional"):
            x = self.optional
        try:
            x = self.absent
        except AttributeError:
            x = defined_later  # noqa: F821
        for _ in self.empty:
            sourceless(x)
        self.step(self.fitted)
        if x:
            return x
        return self.missing


def test_what_may_not_run_is_not_reported_or_compiled():
    assert [function.name for function in check(Careful()).functions] == ["Careful.forward"]


def test_deep_wide_and_cyclic_models_are_walked_to_the_end():
    model = Stack([Layer() for _ in range(2000)] + [Misspelt()])
    model.blocks.insert(0, model)
    for _ in range(2000):
        model = Stack([model])
    with pytest.raises(CompileError, match="wieght"):
        check(model)
