"""The frontend finds the text of the running code wherever it is, and compiles no other."""

import ast
import dataclasses
import functools
import importlib.util
import linecache
import zipfile
import zipimport
from concurrent.futures import ThreadPoolExecutor

import pytest

from recursive.core.frontend import NoSourceError, definition_of, graph_of
from recursive.core.ops import control
from recursive.core.support.errors import CompileError

TEXT = '''\
import math

class Greeter:
    @staticmethod
    def greet():
        text = """é
left"""
# a comment at the margin
        return math.floor(7.5), text
'''


def constants(function):
    nodes = graph_of(function).body.walk()
    return [node.attrs["value"] for node in nodes if node.op is control.CONSTANT]


def execute(spec):
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return execute(importlib.util.spec_from_file_location(path.stem, path))


SAVED_FORMS = {
    "plain": TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "tabs": TEXT.replace("    ", "\t").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "latin-1": ("# coding: latin-1\n" + TEXT).encode("latin-1"),
    "form feed": TEXT.replace("\n\n", "\n\f\n").encode(),
    "no final newline": TEXT.rstrip().encode(),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_file_as_saved(tmp_path, form):
    greet = load(tmp_path / "model.py", SAVED_FORMS[form]).Greeter.greet
    assert constants(greet) == ["é\nleft", 7.5]
    span = graph_of(greet).body.terminator.span
    assert span.text[span.column : span.end_column] == "return math.floor(7.5), text"


@pytest.mark.parametrize("form", ["crlf", "bom", "form feed"])
def test_zip_import(tmp_path, form):
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        archive.writestr("zipped.py", SAVED_FORMS[form])
    module = execute(zipimport.zipimporter(str(tmp_path / "models.zip")).find_spec("zipped"))
    assert constants(module.Greeter.greet) == ["é\nleft", 7.5]


def test_notebook_cell_is_compiled_statement_by_statement(monkeypatch):
    name, namespace = "<ipython-input-3-0a1b>", {}
    monkeypatch.setitem(linecache.cache, name, (len(TEXT), None, TEXT.splitlines(True), name))
    for statement in ast.parse(TEXT).body:
        exec(compile(ast.Module([statement], []), name, "exec"), namespace)
    assert constants(namespace["Greeter"].greet) == ["é\nleft", 7.5]


def test_lambdas_on_one_line():
    one, two, three = (lambda: 1), (lambda x=(lambda: "é"): 2), (lambda: lambda: 3)
    found = [constants(f) for f in (one, two, two.__defaults__[0], three, three())]
    assert found == [[1], [2], ["é"], [], [3]]


def test_wrapper_is_not_mistaken_for_what_it_wraps():
    def traced(function):
        @functools.wraps(function)
        def wrapper():
            return function(), "wrapper"

        return wrapper

    @traced
    def inner():
        return "inner"

    assert constants(inner) == ["wrapper"]
    assert graph_of(inner).free_variables == ("function",)
    assert constants(inner.__wrapped__) == ["inner"]


@pytest.mark.parametrize(
    "edit",
    ["def f(x): return x + 1.0", "def f(x): return x - 1", "def f(y): return y + 1", "def ("],
)
def test_edited_file_is_refused(tmp_path, edit):
    module = load(tmp_path / "model.py", "def f(x): return x + 1")
    (tmp_path / "model.py").write_text(edit)
    with pytest.raises(CompileError, match=r"model\.py:1.*`f` has changed since it was imported"):
        graph_of(module.f)


def test_edit_elsewhere_in_the_file_does_not_matter(tmp_path):
    module = load(tmp_path / "model.py", "def f(x): return x + 1\n")
    (tmp_path / "model.py").write_text("def f(x): return x + 1  # one more\nlimit = 3\n")
    assert constants(module.f) == [1]


def test_method_is_found_without_parsing_its_neighbours(tmp_path):
    greet = load(tmp_path / "model.py", TEXT).Greeter.greet
    (tmp_path / "model.py").write_text(TEXT + "    def half_written(\n", encoding="utf-8")
    assert constants(greet) == ["é\nleft", 7.5]


@pytest.mark.parametrize("tail", ["'''\nat the margin'''", "(1,\n2)", "1\n# a comment\n\n\f    2"])
def test_function_ends_where_its_text_does_and_not_its_code(tmp_path, tail):
    text = f"def f():\n    return 0\n    {tail}\n"
    function = load(tmp_path / "model.py", text + "limit = 3\n").f
    assert graph_of(function).span.end_line == text.count("\n")


def test_rewritten_assert_is_no_edit():
    def checked(x):
        assert x > 5

    assert constants(checked) == [5, AssertionError, None]


def test_equal_code_from_two_files_keeps_its_own_path(tmp_path):
    first, second = (load(tmp_path / name, "def f(): pass").f for name in ("a.py", "b.py"))
    assert first.__code__ == second.__code__
    assert [graph_of(f).span.source.path[-4:] for f in (first, second)] == ["a.py", "b.py"]


def test_threads_share_one_graph(tmp_path):
    function = load(tmp_path / "model.py", TEXT).Greeter.greet
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(graph_of, [function] * 8))) == 1


def test_no_source_says_what_to_do():
    with pytest.raises(NoSourceError, match=r"(?s)<string>:1.*no source.*`trace`.*`@ignore`"):
        graph_of(eval("lambda: 0"))


def test_generated_method_has_no_source():
    with pytest.raises(NoSourceError):
        graph_of(dataclasses.make_dataclass("Pair", ["a", "b"]).__init__)


def test_definition_has_comments_and_attribute_annotations():
    class Layer:
        def __init__(
            this,
            size,  # type: int
            *rest,  # type: ignore
            __scale=1.0,  # type: float  # a remark
        ):
            # type: (...) -> None
            this.sizes: list[int] = [size]
            if rest:
                this.__table = {}  # type: dict[str, int]
            rest.other: int = 0

    definition = definition_of(Layer.__init__)
    assert definition.type_comment == "(...) -> None"
    assert definition.parameter_comments == {"size": "int", "_Layer__scale": "float"}
    assert definition.attribute_annotations == {
        "sizes": "list[int]",
        "_Layer__table": "dict[str, int]",
    }
