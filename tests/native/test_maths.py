import functools

import numpy as np
import pytest
from scalar_kernels import Kernels, assert_identical, random_bits, ulp_errors

from recursive.core.backends.llvm import ir, maths
from recursive.core.backends.llvm.emit import F32, F64, Code

CASES = [(name, dtype) for name in maths.FUNCTIONS for dtype in (F32, F64)]
every_function = pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
every_dtype = pytest.mark.parametrize("dtype", [F32, F64], ids=str)


def calling(name):
    return lambda kernel, *operands: kernel.maths(name, *operands)


def compile_all(lanes):
    rules = {
        (name, dtype): (calling(name), [dtype] * getattr(np, name).nin) for name, dtype in CASES
    }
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


def operands(name, dtype):
    """For two operands: unrelated values, values of like size, and every pair of special ones."""
    x, rng, info = arguments(dtype), np.random.default_rng(1), np.finfo(dtype)
    if getattr(np, name).nin == 1:
        return [x]
    special = np.array([0, info.smallest_subnormal, 1, info.max, np.inf, np.nan], dtype)
    left, right = (grid.ravel() for grid in np.meshgrid(*[np.r_[special, -special]] * 2))
    with np.errstate(all="ignore"):
        alike = x * rng.uniform(-3, 3, len(x)).astype(dtype)
    return [np.r_[x, x, left], np.r_[rng.permutation(x), alike, right]]


def check_error(kernels, name, dtype):
    wider, inputs = F64 if dtype == F32 else np.longdouble, operands(name, dtype)
    if np.finfo(wider).nmant <= np.finfo(dtype).nmant:
        pytest.skip("long double is no wider than float64 here")
    with np.errstate(all="ignore"):
        precise = getattr(np, name)(*(x.astype(wider) for x in inputs))
    limit = 4 if name in ("tan", "arctan2") else 3
    assert ulp_errors(kernels((name, dtype), *inputs), precise).max() <= limit


@every_function
def test_error_is_small_over_the_whole_range(name, dtype):
    check_error(compiled(8), name, dtype)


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
    check_error(compiled_without_fma(), name, dtype)


@every_function
@pytest.mark.parametrize("lanes", [8, 64])
def test_vectors_give_the_same_bits_as_scalars(name, dtype, lanes):
    inputs = np.random.default_rng(0).permutation(operands(name, dtype), axis=1)
    assert_identical(compiled(lanes)((name, dtype), *inputs), compiled(1)((name, dtype), *inputs))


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


def test_whole_powers_of_float32_are_exact():
    base, exponent = (grid.ravel().astype(F32) for grid in np.meshgrid(range(-10, 11), range(8)))
    assert_identical(compiled(8)(("power", F32), base, exponent), np.power(base, exponent))


@every_dtype
@pytest.mark.parametrize("name", ["sin", "cos", "tanh"])
def test_bounded_functions_reach_one_and_never_pass_it(name, dtype):
    assert np.nanmax(np.abs(compiled(8)((name, dtype), arguments(dtype)))) == 1


@every_dtype
@pytest.mark.parametrize("name", ["exp", "cos", "cosh"])
def test_zero_gives_exactly_one(name, dtype):
    assert_identical(compiled(8)((name, dtype), np.array([0, -0.0], dtype)), np.ones(2, dtype))


@every_dtype
def test_axes_and_diagonals_have_the_nearest_angles(dtype):
    """Programs compare headings with `np.pi`, and cut the circle into sectors."""
    y, x = (grid.ravel().astype(dtype) for grid in np.meshgrid([-1, 0, 1], [-1, 0, 1]))
    run = compiled(8)
    for name, inputs in ("arctan2", [y, x]), ("arcsin", [x]), ("arccos", [x]), ("arctan", [x]):
        nearest = getattr(np, name)(*(each.astype(F64) for each in inputs)).astype(dtype)
        assert_identical(run((name, dtype), *inputs), nearest, name)


@every_dtype
def test_whole_triangles_are_exact(dtype):
    m, n = (each.astype(dtype) for each in np.tril_indices(60))
    assert_identical(compiled(8)(("hypot", dtype), m * m - n * n, 2 * m * n), m * m + n * n)


def test_a_function_is_written_once_for_each_type():
    code = Code(ir.Function(ir.Module(), "user", ir.VOID, []))
    for lanes in (1, 8, 1, 8):
        maths.call("exp", code.constant(1, F32, lanes))
    written = [function.name for function in code.module.functions if function.blocks]
    assert written == ["user", "maths.exp.float32x1", "maths.exp.float32x8"]
