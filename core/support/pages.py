"""Copy memory without touching the pages that hold only zeros.

The system gives `np.zeros` its pages as they are first written, so a huge table that is mostly
unused costs next to nothing. A plain copy would write them all.
"""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_PAGES_AT_ONCE = 256


def is_large(array: Array) -> bool:
    """Whether `copy_pages` is worth its while, and can take the elements for bytes."""
    return array.nbytes >= _PAGES_AT_ONCE * mmap.PAGESIZE and not array.dtype.hasobject


def copy_pages(source: Array, zeros: Array) -> None:
    """Copy a contiguous array into one of the same layout that holds only zeros."""
    if not is_large(source):
        zeros[...] = source
        return
    old: Array
    new: Array
    old, new = (array.ravel("K").view(np.uint8) for array in (source, zeros))
    end = old.size - old.size % mmap.PAGESIZE
    new[end:] = old[end:]
    old, new = (it[:end].view(np.uint64).reshape(-1, mmap.PAGESIZE // 8) for it in (old, new))
    for start in range(0, len(old), _PAGES_AT_ONCE):
        pages, copies = old[start : start + _PAGES_AT_ONCE], new[start : start + _PAGES_AT_ONCE]
        if pages[:, 0].all() or (is_used := pages.max(axis=1) != 0).all():
            copies[...] = pages
        else:
            copies[is_used] = pages[is_used]
