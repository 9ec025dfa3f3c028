"""Call the BLAS that NumPy has loaded, which has threads and costs nothing to compile."""

from __future__ import annotations

import ctypes
import functools
import importlib
from typing import NamedTuple

from llvmlite import ir

from recursive.core.native.emit import F32, F64, I32, Code, Index, Reg, Strided, is_known
from recursive.core.native.kernels.axes import same_product

_GEMM = {F32: "sgemm", F64: "dgemm"}
# Only the suffix tells how wide a library's integers are, so names without one are passed over.
_SPELLINGS = ("scipy_cblas_{}64_", "cblas_{}64_")
_ROW_MAJOR, _AS_IS, _TRANSPOSED = 101, 111, 112


@functools.cache
def blas_symbols() -> dict[str, int]:
    """The addresses that `jit.load` needs for matrix products. Empty if no BLAS can be found."""
    try:
        library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    except (ImportError, AttributeError, OSError):
        return {}
    symbols = {}
    for routine in _GEMM.values():
        for spelling in _SPELLINGS:
            if function := getattr(library, spelling.format(routine), None):
                symbols[f"numpy.{routine}"] = ctypes.cast(function, ctypes.c_void_p).value or 0
    return symbols


class _Layout(NamedTuple):
    is_valid: bool | Reg
    transposition: int
    leading: Index


def _layout(matrix: Strided) -> _Layout:
    """BLAS wants contiguous rows or columns that do not overlap."""
    inner = 0 if is_known(matrix.strides[0], 1) and not is_known(matrix.strides[1], 1) else 1
    step, length, leading = matrix.strides[inner], matrix.shape[inner], matrix.strides[1 - inner]
    is_contiguous = step == 1 if isinstance(step, int) else step.eq(1)
    is_apart = same_product([leading], [length]) or leading >= length
    return _Layout(both(is_contiguous, is_apart), _AS_IS if inner else _TRANSPOSED, leading)


def both(a: bool | Reg, b: bool | Reg) -> bool | Reg:
    if isinstance(a, bool):
        return a and b
    return b and a if isinstance(b, bool) else a & b


def blas_accepts(a: Strided, b: Strided) -> bool | Reg:
    if f"numpy.{_GEMM[a.data.dtype]}" not in blas_symbols():
        return False
    return both(_layout(a).is_valid, _layout(b).is_valid)


def call_blas(code: Code, out: Strided, a: Strided, b: Strided) -> None:
    """Multiply two matrices that `blas_accepts`."""
    dtype, left, right = out.data.dtype, _layout(a), _layout(b)
    (m, k), n = a.shape, b.shape[1]

    def leading(stride: Index, length: Index = 1) -> Reg:
        # BLAS checks it even where it does not matter: in a single row, or in empty ones.
        at_least_one = code.intrinsic("smax", code.index(stride), 1)
        return code.intrinsic("smax", at_least_one, length)

    flags = _ROW_MAJOR, left.transposition, right.transposition
    code.call(
        f"numpy.{_GEMM[dtype]}",
        ir.VoidType(),
        *(code.constant(flag, I32) for flag in flags),
        *map(code.index, (m, n, k)),
        code.constant(1, dtype),
        *(a.data, leading(left.leading)),
        *(b.data, leading(right.leading)),
        code.constant(0, dtype),
        *(out.data, leading(out.strides[0], n)),
    )
