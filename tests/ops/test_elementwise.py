import functools
import math
import platform
import re
import subprocess
import sys

import numpy as np
import pytest
from scalar_kernels import (
    DTYPES,
    Kernels,
    assert_identical,
    has_loop,
    operands,
    ulp_errors,
)

from recursive.core.backends.llvm import capi, ir, optimiser
from recursive.core.backends.llvm.arithmetic import RuleBuilder
from recursive.core.backends.llvm.emit import BOOL, F32, F64, I64, U32, Code, Reg, llvm_type
from recursive.core.ops import elementwise as ops

TRANSCENDENTAL = {
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
    *(np.power, np.float_power, np.cbrt, np.hypot),
}
IS_X86 = platform.machine() in ("x86_64", "AMD64")

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
every_width = pytest.mark.parametrize("lanes", [1, 8])


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def check_ufunc(ufunc, run, inputs):
    dtype = inputs[0].dtype
    if ufunc is np.power and dtype.kind == "i":
        inputs = [x[inputs[1] >= 0] for x in inputs]
    actual, expected = run(*inputs), ufunc(*inputs)
    assert actual.dtype == expected.dtype
    if dtype.kind == "f" and ufunc in TRANSCENDENTAL:
        precise = ufunc(*(x.astype(np.longdouble) for x in inputs))
        precise = np.where(np.isinf(inputs[0]), expected, precise)  # glibc's powl errs at -inf
        assert ulp_errors(actual, precise).max() <= 4
    elif ufunc in (np.logaddexp, np.logaddexp2):  # whose last addition may cancel
        tolerance = 4 * np.finfo(dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    elif ufunc in (np.fmax, np.fmin) or (ufunc in (np.maximum, np.minimum) and not IS_X86):
        np.testing.assert_array_equal(actual, expected)  # NumPy's loops differ on 0.0 against -0.0
    else:
        assert_identical(actual, expected)


@functools.cache
def compiled_ufuncs(dtype, lanes):
    rules = {f: (op.scalar, [dtype] * f.nin) for f, op in ops.UFUNCS.items() if has_loop(f, dtype)}
    return Kernels(rules, lanes)


@every_width
@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [(ufunc, dtype) for dtype in DTYPES for ufunc in ops.UFUNCS if has_loop(ufunc, dtype)],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_ufunc_matches_numpy(ufunc, dtype, lanes):
    assert dtype.kind in ops.UFUNCS[ufunc].kinds
    run = functools.partial(compiled_ufuncs(dtype, lanes), ufunc)
    check_ufunc(ufunc, run, operands(dtype, ufunc.nin))


def test_table_has_every_real_ufunc_under_its_own_name():
    ufuncs = {f for f in vars(np).values() if isinstance(f, np.ufunc)}
    wanted = {f for f in ufuncs if f.nout == 1 and not f.signature} - {np.isnat, np.ldexp}
    assert {f: getattr(ops, f.__name__.upper()) for f in wanted} == ops.UFUNCS


def test_table_does_not_import_the_back_end():
    program = f"import sys, {ops.__name__}; print('backends' in str([*sys.modules]))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


@every_width
@every_dtype
def test_cast_matches_astype(dtype, lanes):
    rules = {to: (lambda _, x, to=to: ops.cast(x, to), [dtype]) for to in DTYPES}
    run = Kernels(rules, lanes)
    for target in DTYPES:
        (x,) = operands(dtype, 1)
        if dtype.kind == "f" and target.kind in "iu" and not IS_X86:
            x = x[(x >= 0) & (x < np.iinfo(target).max)]
        # Out of range, NumPy's vector loop for uint32 disagrees with its scalar one.
        expected = [value.astype(target) for value in x] if target == U32 else x.astype(target)
        assert_identical(run(target, x), np.asarray(expected), f"to {target}")


@every_width
@every_dtype
def test_where_and_clip_match_numpy(dtype, lanes):
    rules = {
        "where": (ops.WHERE.scalar, [BOOL, dtype, dtype]),
        "clip": (ops.CLIP.scalar, [dtype] * 3),
    }
    run, (x, a, b) = Kernels(rules, lanes), operands(dtype, 3)
    assert_identical(run("where", x > a, a, b), np.where(x > a, a, b))
    np.testing.assert_array_equal(run("clip", x, a, b), np.clip(x, a, b), strict=True)


def test_clip_keeps_the_sign_of_a_zero_within_bounds():
    run = Kernels({"clip": (lambda k, x: ops.CLIP.scalar(k, x, x.like(0), x.like(1)), [F64])}, 1)
    assert_identical(run("clip", np.array([-0.0, 0, -1, 2])), np.array([-0.0, 0, 0, 1]))


def python_results(function, inputs):
    """Infinity stands for an exception."""

    def attempt(*arguments):
        try:
            return function(*arguments)
        except (ValueError, OverflowError):
            return math.inf

    return np.array(list(map(attempt, *(x.tolist() for x in inputs))))


@functools.cache
def compiled_libm():
    binary = math.atan2, math.pow, math.fmod, math.remainder, math.nextafter, math.copysign
    rules = {f: (op.scalar, [F64] * (1 + (f in binary))) for f, op in ops.LIBM.items()}
    return Kernels(rules, 1), {f: len(dtypes) for f, (_, dtypes) in rules.items()}


@pytest.mark.parametrize("function", ops.LIBM, ids=lambda function: function.__name__)
def test_libm_is_python_to_the_bit_and_not_finite_where_python_raises(function):
    run, arities = compiled_libm()
    inputs = operands(F64, arities[function])
    actual, expected = run(function, *inputs), python_results(function, inputs)
    is_finite = np.isfinite(expected)
    assert_identical(np.isfinite(actual), is_finite)
    assert_identical(actual[is_finite], expected[is_finite])


def test_llvm_does_not_rewrite_a_libm_call_with_a_constant_operand():
    run = Kernels({"pow": (lambda k, x: ops.LIBM[math.pow].scalar(k, x.like(8), x), [F64])}, 1)
    x = np.random.default_rng(0).uniform(-50, 50, 200)
    assert_identical(run("pow", x), python_results(lambda value: 8**value, [x]))


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_special_functions_match_math(dtype):
    special = ops.ERF, ops.ERFC
    run = Kernels({op: (op.scalar, [dtype]) for op in special}, 8)
    x, tolerance = np.linspace(-4.95, 9.05, 141, dtype=dtype), 16 * np.finfo(dtype).eps
    for op in special:
        expected = python_results(op.reference, [x])
        np.testing.assert_allclose(run(op, x), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [F32, I64], ids=str)
@pytest.mark.parametrize("exponent", [2, 3])
def test_small_constant_power_is_only_multiplications(dtype, exponent):
    vector = llvm_type(dtype, 8)
    code = Code(ir.Function(ir.Module(), "raised", vector, [vector]))
    x = Reg(code, code.function.args[0], dtype, 8)
    code.builder.ret(ops.POWER.scalar(RuleBuilder(code), x, x.like(exponent)).ir)
    with capi.parsed(text := str(code.module), optimiser.host_machine("foreground")) as module:
        optimiser.optimise(module, text)
        opcodes = re.findall(r"\n  %\S+ = f?(\w+)", str(module))
    assert opcodes == ["mul"] * (exponent - 1)
