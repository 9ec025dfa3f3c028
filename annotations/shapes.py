"""Declared shapes, in jaxtyping's notation, which also serves for NumPy's.

3       that size                 n       one size wherever `n` stands in a call
2|3     either size               #n      `n`, or 1
_       any size                  *batch  any number of axes, the same wherever it stands
...     any number of axes        2*n+1   worked out from the names before it
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from recursive.annotations.lazy_dataclasses import dataclass

Name = str | tuple[str, int]
"""A name, or one of the axes of a `*name`, counted from the last. `*name` alone is their number."""

_AXIS = r"(?:[#*?]|\w*=(?!=))*"
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


class NamedSizes(dict[Name, tuple[int, str]]):
    """The size that each name has been given so far, and by which argument."""

    argument = ""

    def copy(self) -> NamedSizes:
        made = NamedSizes(self)
        made.argument = self.argument
        return made


class DeclaredAxis(NamedTuple):
    """With none of its first three fields, it has any size."""

    choices: tuple[int, ...] = ()
    name: Name | None = None
    formula: str = ""
    may_be_one: bool = False
    is_variadic: bool = False

    @property
    def is_free(self) -> bool:
        return not (self.choices or self.name or self.formula)


@dataclass(frozen=True)
class Shape:
    text: str

    @cached_property
    def axes(self) -> tuple[DeclaredAxis, ...]:
        return tuple(map(_read_axis, self.text.split()))

    def spread(self, rank: int) -> tuple[list[DeclaredAxis], dict[Name, int]] | None:
        """An axis for each of an array's, and how many its `*name` has. None for a wrong rank."""
        axes = list(self.axes)
        place = next((i for i, axis in enumerate(axes) if axis.is_variadic), None)
        if place is None:
            return (axes, {}) if len(axes) == rank else None
        if (count := rank - len(axes) + 1) < 0:
            return None
        many = axes[place]
        names = [(str(many.name), i - count) if many.name else None for i in range(count)]
        axes[place : place + 1] = [
            DeclaredAxis(name=name, may_be_one=many.may_be_one) for name in names
        ]
        return axes, {many.name: count} if many.name and not many.may_be_one else {}

    def objection(self, shape: Sequence[int], sizes: NamedSizes) -> str | None:
        """None if the shape fits, and then its names are in `sizes`. The text may be empty."""
        if (spread := self.spread(len(shape))) is None:
            return ""
        (axes, counts), trial = spread, sizes.copy()
        named = list(counts.items())
        pairs = [it for it in zip(axes, shape, strict=True) if it[1] != 1 or not it[0].may_be_one]
        for name, size in named + [(axis.name, size) for axis, size in pairs if axis.name]:
            known, source = trial.setdefault(name, (size, sizes.argument))
            if known != size:
                return _conflict(name, known) + (f" in {source}" if source else "")
        for axis, size in pairs:
            if axis.choices and size not in axis.choices:
                return ""
            values = {name: known for name, (known, _) in trial.items()}
            if axis.formula and (wanted := evaluate(axis.formula, values)) not in (None, size):
                return f"`{axis.formula}` is {wanted}"
        sizes.update(trial)
        return None

    def __str__(self) -> str:
        words = self.text.split()
        return f"({', '.join(words)}{',' * (len(words) == 1)})"


def _read_axis(word: str) -> DeclaredAxis:
    """What only a tree of arrays or the other arguments' values could tell is left free."""
    body = re.sub(f"^{_AXIS}", "", word)
    marks = word.removesuffix(body)
    is_variadic, may_be_one = "*" in marks or body == "...", "#" in marks
    if "?" in marks or not body or body.startswith(("_", "...")):
        return DeclaredAxis(is_variadic=is_variadic)
    if body.isidentifier():
        return DeclaredAxis((), "*" * is_variadic + body, "", may_be_one, is_variadic)
    if re.fullmatch(r"\d{1,18}(\|\d{1,18})*", body):
        return DeclaredAxis(tuple(map(int, body.split("|"))), may_be_one=may_be_one)
    return DeclaredAxis(formula=body, may_be_one=may_be_one)


def _conflict(name: Name, size: int) -> str:
    if isinstance(name, tuple):
        return f"axis {name[1]} of `{name[0]}` is {size}"
    return (
        f"`{name}` has {size} ax{'i' if size == 1 else 'e'}s"
        if "*" in name
        else f"`{name}` is {size}"
    )


def names_in(formula: str) -> list[str]:
    return re.findall(r"[^\W\d]\w*", formula)


def evaluate(
    formula: str, values: Mapping[Name, Any], operators: Mapping[type, Any] = _OPERATORS
) -> Any:
    """None unless it is arithmetic on known names. It may come from an archive, so nothing runs."""

    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name):
                return values[name]
            case ast.BinOp(left=left, op=op, right=right):
                return operators[type(op)](value_of(left), value_of(right))
        raise KeyError(node)

    try:
        return value_of(ast.parse(formula, mode="eval").body)
    except (KeyError, MemoryError, RecursionError, SyntaxError, ValueError, ZeroDivisionError):
        return None
