"""Our own versions of the library functions whose callbacks no stand-in argument can redirect.

One is used only once the program has met a class that its hook concerns.
"""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from recursive.core.datamodel import copying
from recursive.core.datamodel.hooks import Hook, Special
from recursive.core.datamodel.objects import Objects
from recursive.core.ops.python import AUGMENTED, BINARY, COMPARISONS, Operator


@dataclass(frozen=True)
class Substitute:
    hook: Hook
    run: Callable[..., Any]
    """Takes `Objects`, then the arguments."""

    def fits(self, positional: int, keywords: Iterable[str]) -> bool:
        """Whether `run` takes such arguments. Other calls go to the library, to raise its error."""
        try:
            inspect.signature(self.run).bind(None, *range(positional), **dict.fromkeys(keywords))
        except TypeError:
            return False
        return True


def hook_of(op: Operator) -> Special:
    """The methods that an operator may call."""
    names = [op.method, op.reflected, "__eq__" if op.symbol == "!=" else None]
    if op.plain:
        names += [op.plain.method, op.plain.reflected]
    return Special(tuple(name for name in names if name))


def _operate(op: Operator, objects: Objects, left: object, right: object, /) -> object:
    return objects.operate(op, left, right)


def _operator(op: Operator) -> Substitute:
    return Substitute(hook_of(op), functools.partial(_operate, op))


def _sum(objects: Objects, items: Iterable[object], /, start: Any = 0) -> object:
    """Python's own takes the leading plain data, since it has its own way of adding floats."""
    add, remaining, stopped_at = BINARY["+"], iter(items), []
    adders = objects.concerned(hook_of(add))

    def leading() -> Iterator[Any]:
        for item in remaining:
            if type(item) in adders:
                stopped_at.append(item)
                return
            yield item

    total = start
    if type(start) not in adders or isinstance(start, (str, bytes, bytearray)):
        total = sum(leading(), start)
        if not stopped_at:
            return total
        total = objects.operate(add, total, stopped_at.pop())
    for item in remaining:
        total = objects.operate(add, total, item)
    return total


_DIVMOD = replace(
    BINARY["//"], symbol="divmod()", reference=divmod, method="__divmod__", reflected="__rdivmod__"
)
_OPERATORS = [*BINARY.values(), *AUGMENTED.values(), *COMPARISONS.values(), _DIVMOD]
_SUBSTITUTES: dict[int, Substitute] = {
    **{id(op.reference): _operator(op) for op in _OPERATORS},
    id(pow): _operator(BINARY["**"]),
    id(sum): Substitute(hook_of(BINARY["+"]), _sum),
    id(copy.copy): Substitute(copying.COPYING, copying.shallow),
    id(copy.deepcopy): Substitute(copying.COPYING, copying.deep),
}


def substitute_for(callee: object) -> Substitute | None:
    return _SUBSTITUTES.get(id(callee))
