"""The shape of generic graphs: what later stages rely on, beyond the right answer."""

import sys
from textwrap import dedent

import pytest
from generic_graphs import graphs_from_source
from python_constructs import CASES

from recursive.core.analysis.liveness import ResumeAt, ResumePoint
from recursive.core.analysis.verifier import verify
from recursive.core.frontend import graph_of
from recursive.core.frontend.builder import MAX_BLOCK_DEPTH
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError
from recursive.core.support.stack import MAX_SYNTAX_DEPTH


def graph(text):
    result = graphs_from_source(dedent(text), "model.py")["f"]
    verify(result)
    return result


def nodes(text, op):
    return [node for node in graph(text).body.walk() if node.op is op]


@pytest.mark.parametrize("function", CASES)
def test_graph_is_valid_and_no_variable_holds_two_live_values(function):
    verify(result := graph_of(function))
    for node in result.body.walk():
        names = [v.variable for v in ResumePoint(node, ResumeAt.BEFORE).live if v.variable]
        assert len(names) == len(set(names)), f"before {node} in\n{result}"


def test_loop_carries_only_what_is_read_later():
    assert str(
        graph("""
        def f(xs):
            total = -1
            for x in xs:
                square = x * x
                total += square
            return total
        """)
    ) == dedent("""\
        graph f(%xs):
          %total = constant[value=-1]
          %total.1 = for(%xs, %total) as @0
            body(%x, %total.2):
              %square = mul(%x, %x)
              %total.3 = iadd(%total.2, %square)
              continue[target=@0](%total.3)
            exhausted(%total.4):
              end(%total.4)
          return(%total.1)
        """)


def test_variable_assigned_on_one_path_is_checked_once():
    assert str(
        graph("""
        def f(c):
            if c:
                x = c
            return x + x
        """)
    ) == dedent("""\
        graph f(%c):
          %x = if(%c)
            then:
              %x.1 = bind(%c)
              end(%x.1)
            else:
              %0 = constant[value=UNBOUND]
              end(%0)
          check_bound[name='x'](%x)
          %1 = add(%x, %x)
          return(%1)
        """)


def test_captured_variable_is_still_a_value_in_its_own_function():
    assert not nodes("def f(x): return x, lambda: x", python.CELL_GET)


def test_only_what_a_handler_sees_half_way_gets_a_cell():
    text = """
        def f(g):
            seen = unseen = 0
            try:
                seen = g()
                unseen = g()
            except KeyError:
                return seen
            return unseen
        """
    assert [node.attrs["name"] for node in nodes(text, python.CELL)] == ["seen"]


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("class Local: pass", "a class defined inside a function"),
        ("async def g(): pass", "`async def`"),
        ("locals()", "`locals()`"),
        ("eval('c', None)", "`eval()`"),
        ("try: pass\n        except* KeyError: pass", "`except*`"),
    ],
)
def test_code_without_a_graph_fails_only_where_it_stands(statement, named):
    (node,) = nodes(f"def f(c):\n    if c:\n        {statement}\n    return 1", python.UNSUPPORTED)
    assert node.parent.owner.op is control.IF
    assert str(node.attrs["error"]).startswith(f"model.py:3:9: {named}")


def test_own_function_named_like_a_frame_reader_is_an_ordinary_call():
    text = "def eval(x): pass\ndef f(vars): return eval(1), vars(), dir(vars)"
    assert not nodes(text, python.UNSUPPORTED)


def test_span_counts_characters():
    (node,) = nodes("def f(a):\n    return 'é', a.wieght", python.GETATTR)
    assert node.span.text[node.span.column : node.span.end_column] == "a.wieght"


@pytest.mark.parametrize("text", ["def f(:", "def f(): break", "def f():\0"])
def test_bad_text_is_a_compile_error(text):
    with pytest.raises(CompileError, match=r"model\.py:1"):
        graph(text)


def long_sum(terms):
    return "def f(x): return " + " + ".join(["x"] * terms)


def long_path(depth):
    return "def f(x): return x" + ".a" * depth


def nested_choices(depth):
    return "def f(x): return " + "x if x else " * depth + "x"


def test_the_terms_of_a_long_chain_keep_their_operators_and_places():
    product = "*".join(["x"] * 70)
    terms = [f"(x.a{k}) # é + \n" if k % 9 == 0 else f"'é'.a{k}" for k in range(80)]
    text = f"def f(x): return ({product} // {' - '.join(terms)} >> x.b, x.c - {product}), x.d"
    found = nodes(text, python.GETATTR)
    assert len(found) == 83
    for node in found:
        written = node.span.text[node.span.column : node.span.end_column]
        assert written in (f"x.{node.attrs['name']}", f"'é'.{node.attrs['name']}")
    counts = {symbol: len(nodes(text, python.BINARY[symbol])) for symbol in ("*", "//", "-", ">>")}
    assert counts == {"*": 138, "//": 1, "-": 80, ">>": 1}


def test_code_just_within_the_limits_compiles():
    limit, depth = sys.getrecursionlimit(), MAX_SYNTAX_DEPTH - 5
    assert len(nodes(long_path(depth), python.GETATTR)) == depth
    assert len(nodes(long_sum(2500), python.BINARY["+"])) == 2499
    assert len(nodes("def f(x): return " + "x.a or " * 510 + "x", python.GETATTR)) == 510
    assert len(nodes("def f(x):\n if x: pass" + "\n elif x.a: pass" * 510, python.GETATTR)) == 510
    assert str(graph(nested_choices(MAX_BLOCK_DEPTH))).count("if(") == MAX_BLOCK_DEPTH
    assert sys.getrecursionlimit() == limit


@pytest.mark.parametrize(
    "text",
    [long_path(MAX_SYNTAX_DEPTH + 5), long_sum(100_000), nested_choices(MAX_BLOCK_DEPTH + 1)],
    ids=["path", "huge sum", "branches"],
)
def test_code_past_the_limits_is_refused(text):
    with pytest.raises(CompileError, match="nested"):
        graph(text)
