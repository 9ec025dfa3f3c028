import functools

import numpy as np
import pytest
from llvmlite import ir
from scalar_kernels import Kernels, assert_identical, random_bits, ulp_errors

from recursive.core.native import maths
from recursive.core.native.emit import F32, F64, Code

MAX_ULP = 3
CASES = [(name, dtype) for name in maths.FUNCTIONS for dtype in (F32, F64)]
every_function = pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
every_dtype = pytest.mark.parametrize("dtype", [F32, F64], ids=str)


def compile_all(lanes):
    rules = {case: (functools.partial(maths.call, case[0]), [case[1]]) for case in CASES}
    return Kernels(rules, lanes)


compiled = functools.cache(compile_all)


@functools.cache
def arguments(dtype, size=10_000):
    """All magnitudes, the ranges in common use, and both sides of each place where steps change."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant - 2, info.maxexp + 2, 0.5)
    quarter_turns = np.concatenate([np.arange(1000), rng.integers(2**23, size=1000)])
    with np.errstate(all="ignore"):
        edges = [0, np.inf, np.nan, info.max], 2**exponents, exponents, exponents * np.log(2)
        edges = np.concatenate([*edges, quarter_turns * (np.pi / 2)]).astype(dtype)
        edges = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    widths = 0.01, 0.5, 2, 20, 110, 750, 1e7
    ranges = [rng.uniform(-width, width, size).astype(dtype) for width in widths]
    near_one = (1 + rng.normal(size=size) * 10 ** rng.uniform(-16, 0, size)).astype(dtype)
    anywhere = random_bits(rng, dtype, 2 * size)
    return np.concatenate([edges, -edges, *ranges, near_one, -near_one, anywhere])


def worst_ulp(kernels, name, x):
    wider = F64 if x.dtype == F32 else np.longdouble
    if np.finfo(wider).nmant <= np.finfo(x.dtype).nmant:
        pytest.skip("long double is no wider than float64 here")
    with np.errstate(all="ignore"):
        return ulp_errors(kernels((name, x.dtype), x), getattr(np, name)(x.astype(wider))).max()


@every_function
def test_error_is_small_over_the_whole_range(name, dtype):
    assert worst_ulp(compiled(8), name, arguments(dtype)) <= MAX_ULP


@functools.cache
def compiled_without_fma():
    intrinsic = Code.intrinsic

    def unfused(code, name, a, *rest):
        return a * rest[0] + rest[1] if name == "fmuladd" else intrinsic(code, name, a, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Code, "intrinsic", unfused)
        return compile_all(4)


@every_function
def test_error_is_small_on_a_cpu_without_fma(name, dtype):
    assert worst_ulp(compiled_without_fma(), name, arguments(dtype)) <= MAX_ULP


@every_function
@pytest.mark.parametrize("lanes", [8, 64])
def test_vectors_give_the_same_bits_as_scalars(name, dtype, lanes):
    x = np.random.default_rng(0).permutation(arguments(dtype))
    assert_identical(compiled(lanes)((name, dtype), x), compiled(1)((name, dtype), x))


@every_dtype
def test_whole_powers_are_exact(dtype):
    """Programs take `floor(log10(x))`, where one ulp would cost a whole digit."""
    info, run = np.finfo(dtype), compiled(8)
    binary = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype.type(1), binary)
    assert_identical(run(("exp2", dtype), binary.astype(dtype)), powers)
    assert_identical(run(("log2", dtype), powers), binary.astype(dtype))
    decimal = np.arange(int(np.log10(info.tiny)), int(np.log10(info.max)) + 1)
    powers = np.array([float(f"1e{n}") for n in decimal], dtype)
    assert_identical(run(("log10", dtype), powers), decimal.astype(dtype))


@every_dtype
@pytest.mark.parametrize("name", ["sin", "cos", "tanh"])
def test_bounded_functions_reach_one_and_never_pass_it(name, dtype):
    assert np.nanmax(np.abs(compiled(8)((name, dtype), arguments(dtype)))) == 1


@every_dtype
@pytest.mark.parametrize("name", ["exp", "cos"])
def test_zero_gives_exactly_one(name, dtype):
    assert_identical(compiled(8)((name, dtype), np.array([0, -0.0], dtype)), np.ones(2, dtype))


def test_a_function_is_written_once_for_each_type():
    code = Code(ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "user"))
    for lanes in (1, 8, 1, 8):
        code.maths("exp", code.constant(1, F32, lanes))
    written = [function.name for function in code.module.functions if function.blocks]
    assert written == ["user", "maths.exp.float32x1", "maths.exp.float32x8"]
