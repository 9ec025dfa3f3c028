"""Choose the tile that a reduction reads at each step.

A tile spans one kept and one reduced axis. Whichever is cheaper to read runs along the vectors,
and the other adds independent accumulators.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from recursive.core.backends.llvm.emit import Index, is_known
from recursive.core.backends.llvm.kernels.axes import Axis, known_count, strip_widths
from recursive.core.backends.llvm.kernels.folds import ArgExtreme, Dot, Fold, Product
from recursive.core.backends.llvm.kernels.microkernel import access_cost, padded

SHORT = 8
"""NumPy adds fewer elements than this one after another, and so do we."""
BAND = 8
"""How many rows of a large matrix are read side by side. Prefetchers follow only a few streams."""
BANDED_WIDTH, BANDED_BYTES = 128, 64 * 1024
"""A narrower or smaller matrix is read in one band."""


@dataclass(frozen=True)
class Tiling:
    kept_width: int
    reduced_width: int
    along_reduced: bool
    """Whether neighbouring lanes are neighbours on the reduced axis, or on the kept one."""

    def tile(self, kept: Axis, reduced: Axis) -> list[Axis]:
        return [kept, reduced] if self.along_reduced else [reduced, kept]

    def reduced_offsets(self, lanes: int, width: int) -> list[int]:
        """For each lane of a tile, how far along the reduced axis it lies."""
        run = 1 if self.along_reduced else lanes // width
        return [lane // run % width for lane in range(lanes)]

    def kept_offsets(self, lanes: int, width: int) -> list[int]:
        return [i // width if self.along_reduced else i % (lanes // width) for i in range(lanes)]


def choose_tiling(
    kept: Axis, reduced: Axis, fold: Fold, lanes: int, is_light: bool, along_reduced: bool
) -> Tiling:
    in_order = _is_float_product(fold) or known_count([reduced]) < SHORT
    along_reduced = not in_order and (along_reduced or is_known(kept.size, 1))
    main, other = (reduced, kept) if along_reduced else (kept, reduced)

    is_dense = all(access_cost(stride) <= 1 for stride in main.strides[:-2])
    registers = (8 if is_light else 2) if is_dense else 1
    if isinstance(fold, ArgExtreme):  # with positions beside the values, more would spill
        is_narrow = along_reduced and fold.position_dtype.itemsize <= fold.dtype.itemsize
        registers = min(registers, 4 if is_narrow else 2)
    if isinstance(main.size, int):
        most = registers if isinstance(fold, Dot) and not along_reduced else min(registers, 4)
        width = min(most * lanes, padded(main.size))
    else:
        width = min(registers, 2) * lanes  # the ragged end goes one element at a time

    rows = max(min(registers * lanes // width, registers, 4), 1)
    if not along_reduced and (in_order or width >= 4 * lanes or known_count([other]) < 4 * SHORT):
        rows = 1
    elif isinstance(other.size, int):
        rows = math.gcd(rows, other.size)
    elif len(strip_widths(main.size, width)) > 1:
        rows = 1  # two ragged ends would take four copies of the body
    return Tiling(rows, width, True) if along_reduced else Tiling(width, rows, False)


def _is_float_product(fold: Fold) -> bool:
    """Reordered, a product of large and small factors could overflow where NumPy's does not."""
    return isinstance(fold, Product) and fold.dtype.kind == "f"


def band_height(kept: Axis, reduced: Axis, fold: Fold) -> Index | None:
    """How many rows to fold at a time when reducing the columns of a matrix, if not all.

    Bands are added to the output naively, as NumPy adds the rows of such a matrix.
    """
    steps = zip(kept.strides[:-2], reduced.strides, strict=False)
    if not any(is_known(across, 1) and not is_known(down, 0) for across, down in steps):
        return None
    if isinstance(fold, ArgExtreme) or _is_float_product(fold):
        return None
    if known_count([kept, reduced]) * fold.dtype.itemsize <= BANDED_BYTES:
        return None
    if isinstance(kept.size, int):
        return BAND if kept.size >= BANDED_WIDTH else None
    return (kept.size >= BANDED_WIDTH).select(BAND, kept.size.like(1) + reduced.size)
