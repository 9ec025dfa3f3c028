"""Lower the ops that hand work to NumPy."""

from __future__ import annotations

from recursive.annotations.types import DType, Instance, Scalar
from recursive.core.backends.cpython.frame import PlanFrame, Rules
from recursive.core.backends.llvm import abi, ir
from recursive.core.backends.llvm.emit import BOOL, F32, F64, I32, I64, Index, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, catch, helper, put
from recursive.core.backends.llvm.values import Held, element_count, flag
from recursive.core.ir import Node, Value
from recursive.core.library import c_routines
from recursive.core.ops import python, routines

RULES = Rules()

_SORT_WORK, _DRAW_WORK, _PYTHON_CALL_WORK = 50, 20, 20_000
_DEEPEST_CALL = 16
"""Of one call into Python within itself. A recursion through plans would use up the C stack."""
_EIGEN_JOBS = {"eigh": "V", "eigvalsh": "N"}


@RULES.of(routines.PYTHON_CALL)
def _python_call(frame: PlanFrame, node: Node) -> Held:
    rt, code, keywords = frame.rt, frame.code, node.attrs["keywords"]
    arguments = rt.integers([frame.pointer(value).address for value in node.inputs])
    function, count = rt.object(node.attrs["function"]), len(node.inputs) - len(keywords)
    names = rt.object(keywords) if keywords else code.null()
    if frame.loop_depth:
        frame.free_list.trim()
    if last_call := node.attrs.get("_last_call"):
        depth = rt.scratch(1).pointer_at(abi.NdArray.DATA, I64)
        is_last = frame.has_lost() | (depth.load() >= _DEEPEST_CALL)
        function = is_last.choose(rt.object(last_call), function)
        depth.store(depth.load() + 1)
    result = rt.vectorcall(function, arguments, count, names)
    if last_call:
        depth.store(depth.load() - 1)
    with code.when(result.is_null, likely=False):
        catch(rt, frame.error_slot)
    put(rt, frame.new_slot(node.result), result)
    frame.charge(_PYTHON_CALL_WORK)
    return result.is_null.choose(rt.object(python.UNBOUND), result)


@RULES.of(routines.SORT, routines.ARGSORT)
def _sort(frame: PlanFrame, node: Node) -> None:
    rt, code, vector = frame.rt, frame.code, frame.array(node.inputs[-1])
    dtype, is_stable, length = vector.data.dtype, node.attrs["is_stable"], vector.shape[0]
    positions = [frame.array(value).data for value in node.inputs[:-1]]
    for start in positions:
        with code.range(0, length) as i:
            (start + i).store(code.index(i))
    name = f"{node.op.name}.{dtype}.{is_stable}"
    rt.link(name, c_routines.sorter, dtype, bool(positions), is_stable)
    status = rt.number(name, vector.data, *positions, code.index(length), code.null())
    frame.fail_for_memory_if(status < 0)
    frame.charge(length * _SORT_WORK)


def _generator(frame: PlanFrame, generator: Value) -> tuple[Pointer, c_routines.StreamLayout, bool]:
    """The object, its layout, and whether it is a `RandomState`."""
    assert isinstance(generator.type, Instance)
    layout = c_routines.stream_layout(generator.type.cls)
    assert layout
    return frame.pointer(generator), layout, generator.type.cls.__name__ == "RandomState"


@RULES.of(routines.CLAIM_STREAM)
def _claim_stream(frame: PlanFrame, node: Node) -> None:
    generator, layout, _ = _generator(frame, node.inputs[0])
    lock, deopt_state = generator.pointer_at(layout.lock), node.inputs[1]
    frame.exit_if(~frame.rt.has_class(lock, layout.lock_class), deopt_state)
    frame.exit_if(lock.number_at(layout.held).ne(0), deopt_state)


@RULES.of(routines.DRAW)
def _draw(frame: PlanFrame, node: Node) -> Held:
    rt, code, kind, type = frame.rt, frame.code, node.attrs["kind"], node.result.type
    assert isinstance(type, Scalar)
    generator, layout, is_legacy = _generator(frame, node.inputs[0])
    bitgen, highest = generator + layout.bitgen, [*map(frame.reg, node.inputs[1:])]
    frame.charge(_DRAW_WORK)
    if kind == "position":
        return _distribution(rt, "random_interval", I64, bitgen, *highest)
    if kind == "uniform" and type.dtype == F64:
        return _next_double(bitgen)
    if is_legacy and kind == "normal":
        return _polar_normal(rt, bitgen, generator + layout.spare_normal)
    if is_legacy:
        return -code.libm("log", 1 - _next_double(bitgen))
    name = f"random_standard_{kind}{'_f' * (type.dtype == F32)}"
    return _distribution(rt, name, type.dtype, bitgen)


@RULES.of(routines.DRAW_INTEGERS)
def _draw_integers(frame: PlanFrame, node: Node) -> None:
    rt, code, array = frame.rt, frame.code, frame.array(node.inputs[0])
    generator, layout, is_legacy = _generator(frame, node.inputs[1])
    name, count = "random_bounded_uint64_fill", code.index(element_count(array.shape))
    lowest, span = map(frame.reg, node.inputs[2:])
    arguments = lowest, span, count, code.constant(is_legacy, I32), array.data
    rt.run(rt.link(name, c_routines.distribution, name), generator + layout.bitgen, *arguments)
    frame.charge(count * _DRAW_WORK)


def _distribution(rt: Runtime, name: str, dtype: DType, *arguments: Reg | Pointer) -> Reg:
    return rt.number(rt.link(name, c_routines.distribution, name), *arguments, dtype=dtype)


def _next_double(bitgen: Pointer) -> Reg:
    function = bitgen.pointer_at(abi.BitGenerator.NEXT_DOUBLE)
    code, state = bitgen.code, bitgen.pointer_at(abi.BitGenerator.STATE)
    return Reg(code, code.call_at(function, ir.DOUBLE, state), F64)


@helper(F64)
def _polar_normal(rt: Runtime, bitgen: Pointer, spare: Pointer) -> Reg:
    """Marsaglia's method gives two numbers, of which `RandomState` keeps the first for later."""
    has_spare, kept = spare.view(I32), (spare + 8).view(F64)
    with rt.when(has_spare.load().ne(0)):
        number = kept.load()
        has_spare.store(rt.constant(0, I32))
        kept.store(rt.constant(0, F64))
        rt.give(number)

    def throw(*_: Reg) -> list[Reg]:
        x, y = (_next_double(bitgen) * 2 - 1 for _ in range(2))
        square = x * x + y * y
        return [(square >= 1) | square.eq(0), x, y, square]

    unset = [rt.constant(0, F64)] * 3
    _, x, y, square = rt.iterate(throw, [rt.constant(True, BOOL), *unset])
    stretch = rt.intrinsic("sqrt", rt.libm("log", square) * -2 / square)
    has_spare.store(rt.constant(1, I32))
    kept.store(x * stretch)
    return y * stretch


@RULES.of(routines.LAPACK)
def _lapack(frame: PlanFrame, node: Node) -> Held:
    """Call the LAPACK that NumPy has loaded, as NumPy does, so that even vectors' signs agree."""
    rt, task, block = frame.rt, node.attrs["task"], frame.array(node.inputs[0])
    rows, columns = map(rt.index, block.shape)
    frame.charge(rows * rows * columns)
    if task in _EIGEN_JOBS:
        return _symmetric(rt, block.data, rows, columns, _EIGEN_JOBS[task])
    return {"solve": _solve, "cholesky": _cholesky}[task](rt, block.data, rows, columns)


def _fortran(rt: Runtime, name: str, options: str, *arguments: Index | Pointer) -> Reg:
    """Whether it succeeded. Fortran takes all by reference, and then the length of each string."""
    status = rt.integers([0])
    letters = [rt.object(letter.encode()) + abi.PyObject.BYTES for letter in options]
    references = [a if isinstance(a, Pointer) else rt.integers([a]) for a in arguments]
    lengths = [rt.index(1)] * len(options)
    rt.run(rt.link(name, c_routines.lapack, name), *letters, *references, status, *lengths)
    return status.load().eq(0)


@helper(BOOL)
def _solve(rt: Runtime, a: Pointer, n: Reg, columns: Reg) -> Reg:
    spare, sides = a + n * (columns - 1), columns - n - 1
    pivots, succeeded = spare.view(I64), Local(flag(rt, True))
    with rt.when(sides.eq(0)):
        succeeded.set(_fortran(rt, "dgetrf", "", n, n, a, n, pivots))
    with rt.when(sides.ne(0)):
        succeeded.set(_fortran(rt, "dgesv", "", n, sides, a, n, pivots, a + n * n, n))
    sign = Local(rt.constant(1, F64))
    with rt.range(0, n) as i:
        sign.set((pivots + i).load().eq(i + 1).select(sign.get(), -sign.get()))
    spare.store(sign.get())
    return succeeded.get()


@helper(BOOL)
def _cholesky(rt: Runtime, a: Pointer, n: Reg, columns: Reg) -> Reg:
    return _fortran(rt, "dpotrf", "L", n, a, n)


@helper(BOOL)
def _symmetric(rt: Runtime, a: Pointer, n: Reg, columns: Reg, job: str) -> Reg:
    routine = "dsyevd", job + "L", n, a, n, a + n * (columns - 1)
    wanted_floats, wanted_ints = rt.stack(F64, 1), rt.stack(I64, 1)
    _fortran(rt, *routine, wanted_floats, -1, wanted_ints, -1)
    floats, ints = wanted_floats.load().cast(I64), wanted_ints.load()
    work = rt.call("PyMem_RawMalloc", (floats + ints) * 8).view(F64)
    rt.give_if(work.is_null, False)
    succeeded = _fortran(rt, *routine, work, floats, work + floats, ints)
    rt.run("PyMem_RawFree", work)
    return succeeded
