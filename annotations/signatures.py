"""The declared types of a function's parameters, from annotations and type comments."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from inspect import Parameter
from types import FunctionType
from typing import Any

from recursive.annotations.declared import (
    ANYTHING,
    CollectionOf,
    Declared,
    MappingOf,
    Mismatch,
    optional,
)
from recursive.annotations.hints import HintScope, declare
from recursive.annotations.installed import is_installed
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.shapes import NamedSizes


@dataclass(frozen=True)
class Signature:
    name: str
    python: inspect.Signature
    declared: Mapping[str, Declared]
    """By parameter. For `*args` and `**kwargs`, the type of each item."""
    result: Declared
    function: FunctionType
    """The function that has the annotations."""

    def fits(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        bound = bind(self.python, args, kwargs)
        return bound is not None and not any(self.mismatches(bound.arguments, NamedSizes()))

    def of_argument(self, name: str) -> Declared:
        """The type of all that a parameter receives."""
        kind, declared = self.python.parameters[name].kind, self.declared[name]
        if kind is Parameter.VAR_POSITIONAL and declared is not ANYTHING:
            return CollectionOf(tuple, declared)
        if kind is Parameter.VAR_KEYWORD and declared is not ANYTHING:
            return MappingOf(dict, ANYTHING, declared)
        return declared

    def mismatches(
        self, arguments: Mapping[str, Any], sizes: NamedSizes
    ) -> Iterator[tuple[str, Mismatch]]:
        """Each mismatch with its parameter's name. A parameter's own default always passes."""
        for name, value in arguments.items():
            if value is not self.python.parameters[name].default:
                sizes.argument = name
                for mismatch in self.of_argument(name).mismatches(value, sizes):
                    yield name, mismatch

    def __str__(self) -> str:
        parameters = [
            parameter.replace(
                annotation=_shown(self.declared[name]),
                default=Verbatim("...") if parameter.default is ... else parameter.default,
            )
            for name, parameter in self.python.parameters.items()
        ]
        shown = inspect.Signature(parameters, return_annotation=_shown(self.result))
        return f"{self.name}{shown}"


def is_enforced(fn: FunctionType) -> bool:
    """Whether callers are held to its annotations."""
    return not (vars(fn).get("__no_type_check__") or is_installed(fn.__globals__))


def bind(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> inspect.BoundArguments | None:
    """None if it takes no such arguments."""
    try:
        return signature.bind(*args, **kwargs)
    except TypeError:
        return None


class Verbatim(str):
    """Text that a signature prints without quotes."""

    __repr__ = str.__str__


def _shown(declared: Declared) -> object:
    return Parameter.empty if declared is ANYTHING else Verbatim(declared)


def read_signature(
    fn: FunctionType,
    scope: HintScope,
    type_comment: str | None = None,
    parameter_comments: Mapping[str, str] | None = None,
) -> Signature:
    """The signature that `fn` itself has: a decorator's wrapper may change what it is passed."""
    bare = FunctionType(fn.__code__, fn.__globals__, None, fn.__defaults__, fn.__closure__)
    bare.__kwdefaults__ = fn.__kwdefaults__  # without `__wrapped__` and `__signature__`
    python = inspect.signature(bare)
    hints: dict[str, Any] = _comment_hints(type_comment, list(python.parameters))
    hints.update(parameter_comments or {})
    if not hasattr(fn, "__wrapped__"):  # else the annotations are copies of another function's
        hints.update(fn.__annotations__)
    declared, scope = {}, _in_own_class(fn, scope)
    for name, parameter in python.parameters.items():
        stated = declare(hints.get(name, Any), scope)
        declared[name] = optional(stated) if parameter.default is None else stated
    return Signature(fn.__name__, python, declared, declare(hints.get("return", Any), scope), fn)


def _in_own_class(fn: FunctionType, scope: HintScope) -> HintScope:
    """A method's annotations see the names of the class body, unlike its code."""
    path = fn.__qualname__.rpartition(".")[0]
    owner = scope.names.get(path.rpartition(".")[2])
    return scope.inside(owner) if isinstance(owner, type) and owner.__qualname__ == path else scope


def _comment_hints(comment: str | None, names: list[str]) -> dict[str, str]:
    """Split `(A, B) -> R`. In a method, the type of `self` may be left out."""
    if comment is None:
        return {}
    try:
        tree = ast.parse(re.sub(r"([(,]\s*)\*+", r"\1", comment.strip()), mode="func_type")
    except SyntaxError:
        return {}
    texts = [ast.unparse(argument) for argument in tree.argtypes]
    hints = {"return": ast.unparse(tree.returns)}
    if len(names) - len(texts) in (0, 1):
        hints.update(zip(reversed(names), reversed(texts), strict=False))
    return hints
