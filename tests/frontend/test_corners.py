"""Odd spellings, nested functions' metadata, sets of constants, and iterators that start late."""

import importlib.util
import itertools
import py_compile
import traceback

import numpy as np
import pytest
from archives import loaded, saved

import recursive
from recursive import CompileError

NUMBERS = itertools.count()


@pytest.fixture
def define(tmp_path):
    def define(text, is_cached=False):
        path = tmp_path / f"corner_{next(NUMBERS)}.py"
        path.write_text(text)
        if is_cached:
            py_compile.compile(path)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.f

    return define


def outcome(fn, *args):
    try:
        return fn(*args)
    except (RuntimeError, ValueError) as error:
        return type(error), str(error)


@pytest.mark.parametrize(
    "body",
    [
        "return(lambda y: y + 1)(x)",
        "return not(lambda: x)()",
        "return[y for y in(lambda: [x])()if(lambda: y)()]",
        "assert(lambda: x)(); return 1if x else(lambda: 2)()",
        "if(lambda: x)():return{1:x}[1]",
        "return list((lambda:(yield(lambda: x)()))())",
        "try: raise(lambda: KeyError)()from(None)\n    except(KeyError)as e: return x",
        "(y): int = x\n    return y",
        "try: return x\n    except KeyError : pass",
        "return x\\\n\\\n  + 1",
        "y = x\n\f    return y",
        "return 1..real + 0x_f + x.__abs__ ( )",
        "return f'{x!r:>{x}}{x = }' f'''{(lambda: x)()}''' if(lambda: x)() else 0",
        "match(x):\n        case 3if(lambda: x)(): return x",
        "for(y)in[x]:del(x)\n    return y",
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
def test_any_spelling_that_python_takes(define, body):
    f = define(f"def f(x):\n    {body}\n")
    assert recursive.script(f, optimize=False)(3) == f(3)


def test_respelled_code_keeps_its_lines(define):
    f = define("def f(x):\n\n    # a remark\n    return(lambda y:\n        1 // y)(x)\n")
    with pytest.raises(ZeroDivisionError) as caught:
        recursive.script(f)(0)
    assert [frame.lineno for frame in traceback.extract_tb(caught.tb)][-2:] == [4, 5]
    assert recursive.script(define("f = lambda x:not(lambda: x)()"))(0) is True


def test_type_comment_is_never_dropped(define):
    f = define("def f(x):\n    # type: (int) -> int\n    return(lambda: x)()\n")
    with pytest.raises(CompileError, match=r"py:1:.*type comments"):
        recursive.script(f)


DESCRIBED = '''
import functools

def f(kind):
    def inner(a: int, /, b: kind = 2, *rest: "str", c: list[int] = None, **more) -> float | None:
        """Its first line.

        And "more".
        """
    def bare():
        return "no docstring"
    @functools.wraps(inner)
    def outer(): ...
    return [(it.__doc__, list(it.__annotations__.items())) for it in (inner, bare, outer)]
'''


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_nested_function_has_its_docstring_and_annotations(define, header):
    f = define(header + DESCRIBED)
    assert recursive.script(f)(bytes) == f(bytes)


def test_annotated_nested_function_stays_native_and_is_saved(define):
    f = define("""
from collections.abc import Callable
from typing import Optional
import numpy as np
from numpy.typing import NDArray

def twice(step, x):
    return step(step(x))

def f(x):
    def step(y: NDArray[np.float64], by: float | None = 2.0, *, _: Optional[int] = 1) -> np.ndarray:
        "Scales."
        return y * by
    def unused(g: Callable[[int], tuple[int, ...]], h: dict[str, list[float]]): ...
    return twice(step, x), step, unused
""")
    scripted, x = recursive.script(f), np.ones(2)
    assert recursive.explain(scripted, x).fully_native
    for each in (scripted, loaded(saved(scripted))):
        y, step, _ = each(x)
        assert (y == 4).all() and step.__doc__ == "Scales."


@pytest.mark.parametrize("is_cached", [False, True])
def test_set_of_constants_has_pythons_order(define, is_cached):
    rng = np.random.default_rng(0)
    sets = ["{" + ", ".join(map(str, 8 * rng.permutation(20)[:n])) + "}" for n in range(2, 12)]
    uses = [f"list({it}), [y for y in {it}], list(y for y in {it})" for it in sets]
    f = define(f"def f():\n    return {', '.join(uses)}\n", is_cached)
    assert recursive.script(f, optimize=False)() == f()


@pytest.mark.parametrize(
    "lines",
    [
        "it = iter(d); d['c'] = 3",
        "it = iter(d); d['a'] = 3",
        "it = iter(d.values()); d['c'] = 3",
        "it = enumerate(zip(d.items(), a)); d['c'] = 3",
        "it = (key for key in d); d['c'] = 3",
        "it = map(len, d); d['c'] = 3",
        "it = d.keys(); d['c'] = 3",
        "it = zip(a, b, strict=True); a.append(3)",
        "it = zip(a, b, strict=True); b.pop()",
        "it = zip(a, b, strict=True); a.append(3); b.append(4)",
        "it = zip(a, b, strict=True); grows = True",
    ],
)
@pytest.mark.parametrize("start", ["pass", "d, a, b = {'a': 1, 'b': 2}, [1, 2], [3, 4]"])
def test_container_that_changes_size_under_an_iterator(define, start, lines):
    f = define(f"""
def f(d, a, b):
    {start}
    count, grows = 0, False
    {lines}
    for _ in it:
        count += 1
        if grows:
            a.append(count)
    return count
""")
    scripted = recursive.script(f)
    found, expected = (outcome(it, {"a": 1, "b": 2}, [1, 2], [3, 4]) for it in (scripted, f))
    assert found == expected
