"""The types that a function's variables, attributes and result were found to have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from recursive.annotations.join import members
from recursive.annotations.types import DYNAMIC, Singleton
from recursive.core.ir import Graph, Value
from recursive.core.ops import control, python
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise.patterns import Mismatch
from recursive.core.specialise.symbols import Known, Symbol, class_of, is_tuple, scalar_type
from recursive.core.specialise.visits import Visit

_MOST_SHOWN = 4
"""Of the types of one name, and of the items of one tuple."""
_METHODS = ("method", "builtin_function_or_method", "function")


def types_in(graph: Graph, visits: Sequence[Visit]) -> dict[str, str]:
    """Parameters come first. A function that is inlined several times has the types of them all."""
    found: dict[str, dict[str, None]] = {name: {} for name in graph.signature.parameters}
    returned: dict[str, None] = {}
    for visit in visits:
        if visit.graph is not graph:
            continue
        if visit.node.op is control.RETURN:
            returned.update(dict.fromkeys(_spellings(visit.inputs[0])))
        for name, symbol in _named(visit):
            found.setdefault(name, {}).update(dict.fromkeys(_spellings(symbol)))
    found["return"] = returned
    return {name: _some(" | ", [*types]) for name, types in found.items() if types}


def _named(visit: Visit) -> Iterator[tuple[str, Symbol]]:
    node = visit.node
    values, symbols = (*node.inputs, *node.results), (*visit.inputs, *visit.results)
    for value, symbol in zip(values, symbols, strict=False):  # a blocked node has no results
        if value.variable and value.variable.isidentifier():
            yield value.variable, symbol
    if node.op in (python.GETATTR, python.SETATTR) and node.inputs[0].variable == "self":
        for symbol in symbols[1:]:
            if not any(spelling in _METHODS for spelling in _spellings(symbol)):
                yield f"self.{node.attrs['name']}", symbol


def _spellings(symbol: Symbol) -> list[str]:
    """One for each member of a union, and none for what is not known yet."""
    if isinstance(symbol, Value):
        absent = DYNAMIC, Singleton(UNBOUND)
        return [str(type) for type in members(symbol.type) if type not in absent]
    if is_tuple(symbol):
        items = [" | ".join(_spellings(part)) or "?" for part in symbol.parts[: _MOST_SHOWN + 1]]
        return [f"{class_of(symbol).__name__}[{_some(', ', items) or '()'}]"]
    if isinstance(symbol, Known) and (symbol.value is UNBOUND or class_of(symbol) is Mismatch):
        return []
    if isinstance(symbol, Known) and symbol.value is None:
        return ["None"]
    return [str(scalar_type(symbol) or class_of(symbol).__name__)]


def _some(separator: str, items: Sequence[str]) -> str:
    return separator.join([*items[:_MOST_SHOWN], *["..."] * (len(items) > _MOST_SHOWN)])
