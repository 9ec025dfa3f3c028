"""Where an annotation is written, for errors."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import FunctionType

from recursive.core.objects.gradients import GRADIENT_OF, as_written
from recursive.core.objects.introspection import functions_in
from recursive.core.objects.stored import ClassCache, stored_in


def place_of(owner: type | FunctionType, name: str) -> str | None:
    """The file and line for a class's attribute or a function's parameter. Loaded code has none."""
    if isinstance(owner, FunctionType):
        return _of_parameter(owner, name)
    bases = [base for base in owner.__mro__ if ClassCache.about(base) is None]
    found = (
        _of_attribute(base, name, kind) for kind in (ast.AnnAssign, ast.Assign) for base in bases
    )
    return next(filter(None, found), None)


def _of_parameter(fn: FunctionType, name: str) -> str | None:
    if stored_in(fn.__globals__):
        return None
    if request := vars(fn).get(GRADIENT_OF):
        return _of_parameter(inspect.unwrap(as_written(request[0])), name)
    code = fn.__code__
    for node in _nodes_in(code.co_filename):
        if isinstance(node, ast.FunctionDef) and _lines_of(node)[0] == code.co_firstlineno:
            named = (it for it in ast.walk(node.args) if isinstance(it, ast.arg) and it.arg == name)
            return f"{code.co_filename}:{next(named, node).lineno}"
    return f"{code.co_filename}:{code.co_firstlineno}"


def _of_attribute(cls: type, name: str, kind: type[ast.AnnAssign | ast.Assign]) -> str | None:
    """A plain assignment stands for a type comment or an `Attribute`."""
    spellings = name, name.removeprefix(f"_{cls.__name__.lstrip('_')}")
    for path, definition in _definitions_of(cls):
        own = (it for it in definition.body if isinstance(it, kind))
        for statement in (*own, *(it for it in ast.walk(definition) if isinstance(it, kind))):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            field = "id" if statement in definition.body else "attr"
            if any(getattr(target, field, None) in spellings for target in targets):
                return f"{path}:{statement.lineno}"
    return None


def _definitions_of(cls: type) -> Iterator[tuple[str, ast.ClassDef]]:
    """A method tells the class from others of its name, and finds it in a notebook too."""
    functions = (fn for member in vars(cls).values() for fn in functions_in(member))
    members = (inspect.unwrap(fn) for fn in functions if type(fn) is FunctionType)
    codes = (fn.__code__ for fn in members if type(fn) is FunctionType)
    method = next((it for it in codes if it.co_qualname.startswith(f"{cls.__qualname__}.")), None)
    module = sys.modules.get(cls.__module__)
    path = method.co_filename if method else getattr(module, "__file__", None) or ""
    for node in _nodes_in(path):
        if isinstance(node, ast.ClassDef) and node.name == cls.__name__:
            yield from (
                [(path, node)] if not method or method.co_firstlineno in _lines_of(node) else ()
            )


def _lines_of(node: ast.ClassDef | ast.FunctionDef) -> range:
    first = min(it.lineno for it in (node, *node.decorator_list))
    return range(first, (node.end_lineno or first) + 1)


def _nodes_in(path: str) -> Iterator[ast.AST]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has already warned about this text
            return ast.walk(ast.parse("".join(linecache.getlines(path))))
    except (SyntaxError, ValueError, RecursionError):
        return iter(())
