"""Call the LAPACK that NumPy has loaded, as NumPy does, so that even the signs of vectors agree.

Each task takes the block that `ops.routines.LAPACK` describes, with its rows and columns.
"""

from __future__ import annotations

from collections.abc import Callable

from recursive.core.backends.llvm.emit import BOOL, F64, I64, U8, Index, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper, is_null
from recursive.core.backends.llvm.values import flag
from recursive.core.library import c_routines


def _call(rt: Runtime, name: str, options: str, *arguments: Index | Pointer) -> Reg:
    """Whether it succeeded. Fortran takes all by reference, and then the length of each string."""
    code, status = rt.code, rt.integers([0])
    letters = [code.stack(U8, 1) for _ in options]
    for room, letter in zip(letters, options, strict=True):
        room.store(code.constant(ord(letter), U8))
    references = [a if isinstance(a, Pointer) else rt.integers([a]) for a in arguments]
    lengths = [code.index(1)] * len(options)
    rt.run(rt.link(name, c_routines.lapack(name)), *letters, *references, status, *lengths)
    return status.load().eq(0)


@helper(BOOL)
def _solve(rt: Runtime, a: Pointer, n: Reg, columns: Reg) -> Reg:
    code, spare, sides = rt.code, a + n * (columns - 1), columns - n - 1
    pivots, succeeded = spare.view(I64), Local(flag(code, True))
    with code.when(sides.eq(0)):
        succeeded.set(_call(rt, "dgetrf", "", n, n, a, n, pivots))
    with code.when(sides.ne(0)):
        succeeded.set(_call(rt, "dgesv", "", n, sides, a, n, pivots, a + n * n, n))
    sign = Local(code.constant(1, F64))
    with code.range(0, n) as i:
        sign.set((pivots + i).load().eq(i + 1).select(sign.get(), -sign.get()))
    spare.store(sign.get())
    return succeeded.get()


@helper(BOOL)
def _cholesky(rt: Runtime, a: Pointer, n: Reg, columns: Reg) -> Reg:
    return _call(rt, "dpotrf", "L", n, a, n)


@helper(BOOL)
def _symmetric(rt: Runtime, a: Pointer, n: Reg, columns: Reg, job: str) -> Reg:
    code, values = rt.code, a + n * (columns - 1)
    wanted_floats, wanted_ints = code.stack(F64, 1), code.stack(I64, 1)
    _call(rt, "dsyevd", job + "L", n, a, n, values, wanted_floats, -1, wanted_ints, -1)
    floats, ints = wanted_floats.load().cast(I64), wanted_ints.load()
    work = rt.call("PyMem_RawMalloc", (floats + ints) * 8).view(F64)
    with code.when(is_null(work), likely=False):
        rt.give(flag(code, False))
    succeeded = _call(rt, "dsyevd", job + "L", n, a, n, values, work, floats, work + floats, ints)
    rt.run("PyMem_RawFree", work)
    return succeeded


TASKS: dict[str, Callable[[Runtime, Pointer, Reg, Reg], Reg]] = {
    "solve": _solve,
    "cholesky": _cholesky,
    "eigh": lambda rt, a, n, columns: _symmetric(rt, a, n, columns, "V"),
    "eigvalsh": lambda rt, a, n, columns: _symmetric(rt, a, n, columns, "N"),
}
