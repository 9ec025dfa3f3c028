"""Call the LAPACK that NumPy has loaded, as NumPy does, so that even the signs of vectors agree.

Each task takes the block that `ops.routines.LAPACK` describes, with its rows and columns.
"""

from __future__ import annotations

from collections.abc import Callable

from recursive.core.backends.llvm.emit import BOOL, F64, I64, U8, Index, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper
from recursive.core.backends.llvm.values import flag
from recursive.core.library import c_routines


def _call(rt: Runtime, name: str, options: str, *arguments: Index | Pointer) -> Reg:
    """Whether it succeeded. Fortran takes all by reference, and then the length of each string."""
    status = rt.integers([0])
    letters = [rt.stack(U8, 1) for _ in options]
    for room, letter in zip(letters, options, strict=True):
        room.store(rt.constant(ord(letter), U8))
    references = [a if isinstance(a, Pointer) else rt.integers([a]) for a in arguments]
    lengths = [rt.index(1)] * len(options)
    rt.run(rt.link(name, c_routines.lapack(name)), *letters, *references, status, *lengths)
    return status.load().eq(0)


@helper(BOOL)
def _solve(rt: Runtime, a: Pointer, n: Reg, columns: Reg) -> Reg:
    spare, sides = a + n * (columns - 1), columns - n - 1
    pivots, succeeded = spare.view(I64), Local(flag(rt, True))
    with rt.when(sides.eq(0)):
        succeeded.set(_call(rt, "dgetrf", "", n, n, a, n, pivots))
    with rt.when(sides.ne(0)):
        succeeded.set(_call(rt, "dgesv", "", n, sides, a, n, pivots, a + n * n, n))
    sign = Local(rt.constant(1, F64))
    with rt.range(0, n) as i:
        sign.set((pivots + i).load().eq(i + 1).select(sign.get(), -sign.get()))
    spare.store(sign.get())
    return succeeded.get()


@helper(BOOL)
def _cholesky(rt: Runtime, a: Pointer, n: Reg, columns: Reg) -> Reg:
    return _call(rt, "dpotrf", "L", n, a, n)


@helper(BOOL)
def _symmetric(rt: Runtime, a: Pointer, n: Reg, columns: Reg, job: str) -> Reg:
    values = a + n * (columns - 1)
    wanted_floats, wanted_ints = rt.stack(F64, 1), rt.stack(I64, 1)
    _call(rt, "dsyevd", job + "L", n, a, n, values, wanted_floats, -1, wanted_ints, -1)
    floats, ints = wanted_floats.load().cast(I64), wanted_ints.load()
    work = rt.call("PyMem_RawMalloc", (floats + ints) * 8).view(F64)
    rt.give_if(work.is_null, False)
    succeeded = _call(rt, "dsyevd", job + "L", n, a, n, values, work, floats, work + floats, ints)
    rt.run("PyMem_RawFree", work)
    return succeeded


TASKS: dict[str, Callable[[Runtime, Pointer, Reg, Reg], Reg]] = {
    "solve": _solve,
    "cholesky": _cholesky,
    "eigh": lambda rt, a, n, columns: _symmetric(rt, a, n, columns, "V"),
    "eigvalsh": lambda rt, a, n, columns: _symmetric(rt, a, n, columns, "N"),
}
