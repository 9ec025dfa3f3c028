"""Find the text of a running function.

No file name or time stamp is trusted. Each text that might be the source is compiled by Python,
and counts only if that gives the very bytecode that is running.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import importlib.util
import inspect
import linecache
import os
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.frontend.excerpts import excerpt_of, imported_names
from recursive.core.ir import Source, Span
from recursive.core.objects.introspection import code_objects
from recursive.core.objects.prompts import cells, typed_texts
from recursive.core.objects.sources import kept_text
from recursive.core.support.errors import CompileError

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_RELOADED_CLASS = "__autoreload_class__"
_SENT = "<dynamic-code>"
"""The file name that `cloudpickle` gives to code."""


class NoSourceError(CompileError):
    """The function came from `exec`, a bare prompt or a `.pyc` file without its source."""


@dataclass(frozen=True)
class Location:
    """Where a function is written."""

    source: Source
    node: FunctionNode
    class_name: str | None = None
    """The innermost enclosing class, which private names are mangled with."""

    @property
    def span(self) -> Span:
        """From `def` or `lambda` to the end of the body."""
        return span_of(self.node, self.source)


def span_of(node: ast.stmt | ast.expr, source: Source) -> Span:
    def column(line: int, utf8_offset: int) -> int:
        text = source.lines[line - 1]
        return utf8_offset if text.isascii() else len(text.encode()[:utf8_offset].decode())

    line, end_line = node.lineno, node.end_lineno or node.lineno
    end_column = column(end_line, node.end_col_offset or 0)
    return Span(source, line, column(line, node.col_offset), end_line, end_column)


def source_from_text(text: str, path: str) -> Source:
    # Not `splitlines`, which also breaks at form feeds and other characters that Python reads past.
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return Source(path, [line + "\n" for line in text.removesuffix("\n").split("\n")])


def parse(source: Source) -> ast.Module:
    """Raises `CompileError` for text that Python would not compile."""
    try:
        tree = ast.parse("".join(source.lines), source.path)
        compile(tree, source.path, "exec", dont_inherit=True)  # finds a stray `break` too
    except SyntaxError as error:
        line, column = error.lineno or 1, max((error.offset or 1) - 1, 0)
        raise CompileError(Span(source, line, column, line, column), error.msg) from None
    except (ValueError, RecursionError, MemoryError) as error:
        reason = error if isinstance(error, ValueError) else "it is nested too deeply"
        message = f"Python cannot parse this text: {reason}"
        raise CompileError(Span(source, 1, 0, 1, 0), message) from None
    return tree


def locate(function: FunctionType) -> Location:
    code = function.__code__
    path = code.co_filename
    has_text = False
    for text in _candidate_texts(function):
        has_text = True
        with contextlib.suppress(SyntaxError, ValueError):
            file = _read(text, path)
            found = file.find_in_excerpt(function) or file.find(function)
            if location := found or file.find_reloaded(function):
                return location

    span = Span(Source(path, ()), code.co_firstlineno, 0, code.co_firstlineno, 0)
    if has_text and not path.startswith("<"):
        raise CompileError(
            span,
            f"the source of `{code.co_qualname}` has changed since it was imported, "
            "and is not the code that is running",
            hint="reload the module or restart Python; "
            "if an import hook rewrites this function, mark it `@ignore`",
        )
    raise NoSourceError(
        span,
        f"`{code.co_qualname}` has no source code to compile",
        hint="define it in a file or a notebook cell, record it with `trace`, "
        "or leave it to Python with `@ignore`",
    )


def place_of(function: FunctionType) -> Span:
    """Its first line, whether or not there is any text."""
    path, line = function.__code__.co_filename, function.__code__.co_firstlineno
    return Span(Source(path, linecache.getlines(path)), line, 0, line, 0)


def _candidate_texts(function: FunctionType) -> Iterator[str]:
    """Notebook cells, then the file, then what the module's loader has, such as a zip member."""
    code, namespace = function.__code__, function.__globals__
    if lines := linecache.getlines(code.co_filename):
        yield "".join(lines)
    yield from typed_texts(code)
    if code.co_filename == _SENT:  # it may be from any cell
        yield from reversed(cells())

    paths = [code.co_filename]
    module_path = namespace.get("__file__")
    if isinstance(module_path, str) and Path(module_path).name == Path(paths[0]).name:
        paths.append(module_path)  # the folder may have moved since the bytecode was cached
    elif isinstance(module_path, str) and code.co_filename in ("<string>", _SENT):
        paths.append(module_path)  # `%autoreload` names no file for a property or a new function
    get_data = getattr(namespace.get("__loader__"), "get_data", None)
    for path in paths:
        with contextlib.suppress(OSError, ImportError, SyntaxError, ValueError):
            if os.path.isfile(path):
                yield importlib.util.decode_source(Path(path).read_bytes())
            elif get_data:
                yield importlib.util.decode_source(get_data(path))
    if text := kept_text(code):  # the file may have been edited since a warm start
        with contextlib.suppress(SyntaxError, ValueError):
            yield importlib.util.decode_source(text)


class _File:
    def __init__(self, source: Source, excerpt: str | None = None) -> None:
        self.source, self.text = source, excerpt or "".join(source.lines)
        self._compiled: dict[tuple[int, bool], list[CodeType]] = {}

    @functools.cached_property
    def tree(self) -> ast.Module:
        return ast.parse(self.text, self.source.path)

    @functools.cached_property
    def _imported(self) -> set[str]:
        return imported_names(self.text)

    def find_in_excerpt(self, function: FunctionType) -> Location | None:
        """Most functions compile alone as they do in their file, which then need not be parsed."""
        with contextlib.suppress(SyntaxError):
            if excerpt := excerpt_of(function.__code__, self.source.lines, self._imported):
                return _File(self.source, excerpt).find(function)
        return None

    def find(self, function: FunctionType) -> Location | None:
        running = function.__code__
        wanted = fingerprint(running)
        for code in self._recompiled(function):
            if code.co_firstlineno == running.co_firstlineno and fingerprint(code) == wanted:
                candidates = list(self._definitions_at(code.co_firstlineno, code.co_name))
                if len(candidates) > 1:  # lambdas, told apart by their columns
                    if list(code.co_positions()) != list(running.co_positions()):
                        continue
                    candidates = [found for found in candidates if _holds(found.node, code)]
                # A lambda's body also holds the lambdas within it, which come later.
                return candidates[-1] if candidates else None
        return None

    def find_reloaded(self, function: FunctionType) -> Location | None:
        """After an edit, IPython's `%autoreload` replaces only the functions that have changed.

        The others may have moved. Those that it replaces are compiled alone, from `ast.unparse`.
        """
        running = function.__code__
        wanted = fingerprint(running)
        for code in self._recompiled(function):
            has_same_name = code.co_qualname == running.co_qualname and code.co_name != "<lambda>"
            if has_same_name and fingerprint(code) == wanted:
                return next(self._definitions_at(code.co_firstlineno, code.co_name), None)

        is_method = running.co_qualname.startswith(f"{_RELOADED_CLASS}.")
        name = running.co_qualname.split(".")[is_method]
        for node in ast.walk(self.tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
                text = ast.unparse(node)
                if is_method:
                    text = f"class {_RELOADED_CLASS}:\n{textwrap.indent(text, '    ')}"
                if location := _File(source_from_text(text, self.source.path)).find(function):
                    return location
        return None

    def _recompiled(self, function: FunctionType) -> Iterator[CodeType]:
        running = function.__code__
        flags = running.co_flags & __future__.annotations.compiler_flag
        rewritten = any("@pytest_ar" in code.co_names for code in code_objects(running))
        if (flags, rewritten) not in self._compiled:
            tree = self._as_pytest_rewrites(function.__globals__) if rewritten else self.tree
            self._compiled[flags, rewritten] = self._compile(tree, flags)
        yield from self._compiled[flags, rewritten]

        # IPython compiles statement by statement, and calls into imported modules then differ.
        for statement in self.tree.body:
            if _first_line(statement) <= running.co_firstlineno <= (statement.end_lineno or 0):
                yield from self._compile(ast.Module([statement], []), flags)

    def _compile(self, tree: ast.Module, flags: int) -> list[CodeType]:
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return list(code_objects(compile(tree, self.source.path, "exec", flags, dont_inherit=True)))

    def _as_pytest_rewrites(self, namespace: dict[str, Any]) -> ast.Module:
        tree = ast.parse(self.text, self.source.path)
        if rewriter := sys.modules.get("_pytest.assertion.rewrite"):
            config = getattr(namespace.get("__loader__"), "config", None)
            rewriter.rewrite_asserts(tree, self.text.encode(), self.source.path, config)
        return tree

    def _definitions_at(self, line: int, name: str) -> Iterator[Location]:
        """The functions of this name that start on this line, outer ones first."""
        pending: list[tuple[ast.AST, str | None]] = [(self.tree, None)]
        while pending:
            node, class_name = pending.pop()
            if isinstance(node, ast.stmt) and not (
                _first_line(node) <= line <= (node.end_lineno or line)
            ):
                continue
            if (
                isinstance(node, FunctionNode)
                and _first_line(node) == line
                and getattr(node, "name", "<lambda>") == name
            ):
                yield Location(self.source, node, class_name)
            for child in ast.iter_child_nodes(node):
                if isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt):
                    pending.append((child, node.name))
                else:
                    pending.append((child, class_name))


@functools.lru_cache(maxsize=32)
def _read(text: str, path: str) -> _File:
    return _File(source_from_text(text, path))


def _first_line(node: ast.stmt | ast.expr) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return (decorators[0] if decorators else node).lineno


def fingerprint(constant: object) -> object:
    """Equal for code that does the same. `==` would confuse 1 with 1.0, and no NaN with itself."""
    match constant:
        case CodeType() as code:
            return (
                (code.co_name, code.co_code, code.co_exceptiontable, fingerprint(code.co_consts)),
                (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
                (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
                code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
            )
        case tuple():
            return tuple(map(fingerprint, constant))
        case frozenset():
            return frozenset(map(fingerprint, constant))
        case float() | complex():
            return type(constant), repr(constant)
    return type(constant), constant


def _holds(node: FunctionNode, code: CodeType) -> bool:
    """Whether the instructions of `code` come from the body of this lambda."""
    if not isinstance(node, ast.Lambda):
        return False
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    inside = [
        start <= (line, column) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    if inside:
        return all(inside)
    # Python 3.12 records no columns for a lambda that returns a constant, which needs no context.
    alone = compile(ast.Expression(node), code.co_filename, "eval", dont_inherit=True)
    return fingerprint(code) in map(fingerprint, alone.co_consts)
