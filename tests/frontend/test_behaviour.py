"""Each construct does what Python does: as a graph, and after a round trip through `code_of`."""

from textwrap import dedent

import pytest
from generic_graphs import graphs_from_source
from python_constructs import CASES, run
from random_control_flow import RandomFunction

from recursive.core.analysis.verifier import verify
from recursive.core.base.bindings import Bindings
from recursive.core.base.program import Program
from recursive.core.frontend import graph_of
from recursive.core.support.errors import CompileError
from recursive.core.unparse.source import code_of


def read_back(text, namespace):
    (graph,) = graphs_from_source(text, "printed.py").values()
    verify(graph)
    return Program().function_for(graph, Bindings(graph, namespace)).instantiate((), {})


def printed(text):
    return code_of(graphs_from_source(text, "model.py")["f"])


@pytest.mark.parametrize("function", CASES)
def test_graph_agrees_with_python(function):
    compiled = Program().entry(function)
    assert compiled.__code__ is not function.__code__
    for n in range(4):
        assert run(compiled, n) == run(function, n)


@pytest.mark.parametrize("function", CASES)
def test_printed_code_agrees_with_python(function):
    text = code_of(graph_of(function))
    compiled = read_back(text, function.__globals__)
    for n in range(4):
        assert run(compiled, n) == run(function, n), text


def test_ordinary_code_prints_as_it_was_written():
    text = dedent("""\
        def f(self, x, *rest, axis):
            assert x.ndim == 2 and axis >= 0, f'bad shape {x.shape!r:>8}'
            for i, layer in enumerate(self.layers):
                x = np.tanh(x @ layer.weight[:, ::2] + (-1) ** i)
                self.calls += 1
            while x.size > 1 or rest:
                x = x[1:]
            try:
                scale = self.table[axis]
            except KeyError as error:
                raise ValueError(axis) from error
            return (sum((v * scale for v in x if v)), lambda y=1: y + scale)
        """)
    assert printed(text) == text


def test_printed_code_does_not_use_the_modules_own_builtins():
    text = printed("def f(x):\n match x:\n  case [_, _]: return len(x)")
    assert read_back(text, {"len": lambda x: "own"})([1, 2]) == "own"


def test_free_variables_become_globals():
    def make(count):
        def step():
            nonlocal count
            count += 1
            return count

        return step

    step = read_back(code_of(graph_of(make(0))), {"count": 5})
    assert [step(), step()] == [6, 7]


def test_refusal_survives_printing():
    function = read_back(printed("def f(c):\n if c:\n  class A: pass\n return 1"), {})
    assert function(False) == 1
    with pytest.raises(CompileError, match=r"model\.py:3: a class defined inside a function"):
        function(True)


def test_long_chains_run_and_print():
    arms = "".join(f" elif x == {i}: y = {i}\n" for i in range(1, 120))
    text = f"def f(x):\n if x == 0: y = 0\n{arms} return y + {' + '.join(['x'] * 300)}"
    assert read_back(text, {})(119) == read_back(printed(text), {})(119) == 119 * 301


@pytest.mark.parametrize(
    ("start", "link", "end"),
    [
        ("if x(0): y = 0", "\n elif x({0}): y = {0}", "\n return y"),
        ("if x(0): return 0", "\n elif x({0}): return {0}", "\n else: return -1"),
        ("match 1:", "\n  case y if x({0}): return {0}", "\n  case _: return -1"),
        ("return x(0)", " or (x({0}))", ""),
        ("return x(0)", " and not x({0})", ""),
    ],
)
def test_a_chain_of_branches_may_be_longer_than_blocks_may_be_deep(start, link, end):
    text, namespace = f"def f(x):\n {start}{''.join(map(link.format, range(1, 160)))}{end}", {}
    exec(text, namespace)

    def observe(function, chosen):
        tested = []

        class Test(int):
            def __bool__(self):
                tested.append(int(self))
                return int(self) in chosen

        try:
            return function(Test), tested
        except UnboundLocalError:
            return None, tested

    compiled = read_back(text, {})
    for chosen in [(), (0,), (0, 64), (65, 80), (0, 159), (159,)]:
        assert observe(compiled, chosen) == observe(namespace["f"], chosen)


@pytest.mark.parametrize("seed", range(40))
def test_random_control_flow_agrees_with_python(seed):
    text, namespace = RandomFunction(seed).text, {}
    exec(text, namespace)
    forms = read_back(text, {}), read_back(printed(text), {})
    for n in range(4):
        expected = run(namespace["f"], n)
        assert [run(form, n) for form in forms] == [expected, expected], text
