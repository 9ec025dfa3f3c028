"""Join symbols where paths meet, into a pattern with holes (anti-unification).

    (x, 1, self)  and  (y, 2.0, self)    give    (<float64[3]>, <int | float>, self)

Each hole becomes a result of the `if` or a parameter of the loop. The rest needs no run-time value.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from recursive.annotations.join import join
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DYNAMIC, Type
from recursive.core.ir import Value
from recursive.core.specialise import symbols
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import Built, Items, Known, Record, Symbol, runtime_type
from recursive.core.support.remedies import Remedy


class JoinFailure(Unsupported):
    """Two symbols have no common run-time form."""

    def __init__(self, reason: str, remedy: Remedy, *culprits: Symbol) -> None:
        super().__init__(reason, remedy)
        self.culprits = culprits
        self.short_loop: Hashable = None
        """The loop at whose head they met, if unrolling it is an option."""


@dataclass(eq=False, repr=False, slots=True)
class Hole(Value):
    """A place in a pattern that differs from path to path."""


def abstract(symbol: Symbol, is_hidden: Callable[[Value], bool] = lambda value: True) -> Symbol:
    """The pattern with a hole for each run-time value that `is_hidden`."""
    if isinstance(symbol, Built):
        return symbol.with_parts(abstract(part, is_hidden) for part in symbol.parts)
    return Hole(symbol.type) if isinstance(symbol, Value) and is_hidden(symbol) else symbol


def generalise(pattern: Symbol, symbol: Symbol) -> Symbol:
    """The least pattern that also matches `symbol`: `pattern` itself, if it already does."""
    if pattern is symbol:
        return pattern
    pattern, symbol = _as_subclassed(pattern, symbol), _as_subclassed(symbol, pattern)
    match pattern, symbol:
        case Known(value=a), Known(value=b) if symbols.same_constant(a, b):
            return pattern
        case Built() as a, Built() as b if a.maker == b.maker and len(a.parts) == len(b.parts):
            return a.with_parts(map(generalise, a.parts, b.parts))
    if symbols.is_dynamic(pattern) or symbols.is_dynamic(symbol):
        joined: Type = DYNAMIC
    else:
        try:
            joined = join(runtime_type(pattern), runtime_type(symbol))
        except Unsupported as error:
            reason, remedy = str(error), error.remedy
            if isinstance(pattern, Built) and pattern.maker == Items(list):
                reason, remedy = "the length of this list depends on the data", Remedy.PREALLOCATE
            raise JoinFailure(reason, remedy, pattern, symbol) from None
        if joined == DYNAMIC:
            raise JoinFailure("a variable takes too many types", Remedy.ONE_TYPE)
    return pattern if isinstance(pattern, Hole) and pattern.type == joined else Hole(joined)


def _as_subclassed(symbol: Symbol, other: Symbol) -> Symbol:
    """Where a plain value meets an array of a subclass, it is one with no parent."""
    is_plain = isinstance(symbol, Value | Known) and not symbols.is_dynamic(symbol)
    if is_plain and symbols.is_subclassed(other) and not symbols.is_missing(symbol):
        return Built(other.maker, (symbol, symbols.NONE, symbols.NONE))
    return symbol


def holes(pattern: Symbol, symbol: Symbol) -> Iterator[tuple[Type, Symbol]]:
    """The type of each hole, and what `symbol` has there."""
    if isinstance(pattern, Hole):
        yield pattern.type, symbol
    elif isinstance(pattern, Built):
        symbol = _as_subclassed(symbol, pattern)
        assert isinstance(symbol, Built)
        for inner, part in zip(pattern.parts, symbol.parts, strict=True):
            yield from holes(inner, part)


def fill(pattern: Symbol, values: Iterator[Value]) -> Symbol:
    if isinstance(pattern, Hole):
        return next(values)
    if isinstance(pattern, Built):
        return pattern.with_parts(fill(part, values) for part in pattern.parts)
    return pattern


def leaves(symbol: Symbol) -> Iterator[Value | Known | Record]:
    if isinstance(symbol, Built):
        for part in symbol.parts:
            yield from leaves(part)
    else:
        yield symbol


def has_unmade_subclass(symbol: Symbol) -> bool:
    if not isinstance(symbol, Built) or symbol.pointer:
        return False
    return symbols.is_subclassed(symbol) or any(map(has_unmade_subclass, symbol.parts))


def local_records(symbol: Symbol) -> list[Record]:
    """The mutable objects in `symbol` that exist only while compiling."""
    return [it for it in leaves(symbol) if isinstance(it, Record) and not it.pointer]
