"""An iteration space as a list of axes, outermost first, and the loops that walk it.

The loops are generators: the body of a `for` over one runs once for each copy of the loop body
that is emitted, with the builder inside that loop.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.backends.llvm.emit import Code, Index, Pointer, Reg, Strided, is_known

Place = Pointer | Reg
"""Where a loop has got to in an array, or a scalar, which is the same everywhere."""


@dataclass(frozen=True)
class Axis:
    size: Index
    strides: tuple[Index, ...]
    """One for each place."""

    def advance(self, places: Sequence[Place], steps: Index) -> list[Place]:
        return [
            place if is_known(stride, 0) or is_known(steps, 0) else place + steps * stride
            for place, stride in zip(places, self.strides, strict=True)
        ]

    def first(self, count: int) -> Axis:
        return Axis(count, self.strides)


def places_of(operands: Iterable[Strided | Reg]) -> list[Place]:
    return [operand.data if isinstance(operand, Strided) else operand for operand in operands]


def axes_of(shape: Sequence[Index], operands: Sequence[Strided | Reg]) -> list[Axis]:
    return [
        Axis(size, tuple(x.strides[i] if isinstance(x, Strided) else 0 for x in operands))
        for i, size in enumerate(shape)
    ]


def known_count(axes: Iterable[Axis]) -> float:
    """The number of positions, or infinity if only the run can tell."""
    sizes = [axis.size if isinstance(axis.size, int) else math.inf for axis in axes]
    return 0 if 0 in sizes else math.prod(sizes)


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """Drop axes of size 1, and join neighbours that every array walks as one."""
    result: list[Axis] = []
    for axis in axes:
        if is_known(axis.size, 1):
            continue
        if result and all(
            same_product([outer], [axis.size, inner])
            for outer, inner in zip(result[-1].strides, axis.strides, strict=True)
        ):
            axis = Axis(result.pop().size * axis.size, axis.strides)
        result.append(axis)
    return result


def same_product(left: Sequence[Index], right: Sequence[Index]) -> bool:
    """Whether two products are surely equal, looking through this function's multiplications."""
    return _factorise(left) == _factorise(right)


def _factorise(factors: Sequence[Index]) -> tuple[int, list[int]]:
    known = math.prod(factor for factor in factors if isinstance(factor, int))
    regs = [factor for factor in factors if isinstance(factor, Reg)]
    pending, unknown = [reg.ir for reg in regs], []
    while pending:
        value = pending.pop()
        if getattr(value, "opname", None) == "mul" and value.function is regs[0].code.function:
            pending.extend(value.operands)
        elif isinstance(getattr(value, "constant", None), int):
            known *= value.constant
        else:
            unknown.append(id(value))
    return known, sorted(unknown) if known else []


def nest(code: Code, axes: Sequence[Axis], places: Sequence[Place]) -> Iterator[list[Place]]:
    """Visit every position of `axes`."""
    if not axes:
        yield list(places)
        return
    with code.range(0, axes[0].size) as position:
        yield from nest(code, axes[1:], axes[0].advance(places, position))


def strip_widths(size: Index, width: int) -> list[int]:
    """The widths that `strips` uses. A ragged end is one short strip, if its length is known."""
    if isinstance(size, int):
        return [width] * (size >= width) + [size % width] * (size % width > 0)
    return [width, 1] if width > 1 else [1]


def strips(
    code: Code, axis: Axis, width: int, places: Sequence[Place]
) -> Iterator[tuple[list[Place], Axis]]:
    """Walk `axis` in steps of `width`, giving the start and the extent of each strip."""
    whole = axis.size - axis.size % width if width > 1 else axis.size
    for count in strip_widths(axis.size, width):
        start, stop = (0, whole) if count == width else (whole, axis.size)
        with code.range(start, stop, count) as position:
            yield axis.advance(places, position), axis.first(count)


def _select(condition: bool | Reg, chosen: Index, otherwise: Index) -> Index:
    if isinstance(condition, Reg):
        return condition.select(chosen, otherwise)
    return chosen if condition else otherwise


def smaller(a: Index, b: Index) -> Index:
    return _select(a < b, a, b)


def larger(a: Index, b: Index) -> Index:
    return _select(a < b, b, a)


def divided_up(size: Index, part: Index) -> Index:
    return (size + part - 1) // part


def rounded_up(size: Index, power_of_two: int) -> Index:
    return (size + (power_of_two - 1)) & -power_of_two
