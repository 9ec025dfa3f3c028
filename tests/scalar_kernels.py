"""Compile scalar rules into loops over arrays, many to a module, since each module costs time."""

import ctypes
import functools

import numpy as np

from recursive.core.backends.llvm import ir, jit
from recursive.core.backends.llvm.arithmetic import RuleBuilder
from recursive.core.backends.llvm.emit import I64, POINTER, Code, Pointer, Reg, llvm_type

DTYPES = [
    np.dtype(name) for name in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f", "d")
]


class Kernels:
    """`rules` maps any key to a rule and the dtypes of its operands."""

    def __init__(self, rules, lanes):
        module, word = ir.Module(), llvm_type(I64)
        code = Code(ir.Function(module, "run", ir.VOID, [word, word, POINTER]))
        choice, size = (Reg(code, argument, I64) for argument in code.function.args[:2])
        arrays = Pointer(code, code.function.args[2], I64)
        self.lanes, self.kernels = lanes, {}
        for number, (key, (rule, dtypes)) in enumerate(rules.items()):
            with code.when(choice.eq(number)), code.range(0, size, lanes) as i:
                inputs = [(arrays + k).load_pointer(dtype) for k, dtype in enumerate(dtypes)]
                result = rule(RuleBuilder(code), *((data + i).load(lanes) for data in inputs))
                ((arrays + len(dtypes)).load_pointer(result.dtype) + i).store(result)
            self.kernels[key] = number, result.dtype
        code.give()
        self.loaded = jit.load(module, "run")
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
        self.run = prototype(self.loaded.address)

    def __call__(self, key, *operands):
        (number, dtype), size = self.kernels[key], len(operands[0])
        padded = size + -size % self.lanes
        arrays = [np.pad(x, (0, padded - size)) for x in operands] + [np.empty(padded, dtype)]
        self.run(number, padded, (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays)))
        return arrays[-1][:size]


def assert_identical(actual, expected, label=""):
    """Equal in dtype and value, and in the signs of zeros. Any NaN is as good as another."""
    np.testing.assert_array_equal(actual, expected, err_msg=label, strict=True)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), label)


def ulp_errors(actual, precise):
    """How far each value is from a wider one. Where that rounds to no number, they must agree."""
    with np.errstate(all="ignore"):
        rounded = precise.astype(actual.dtype)
        is_number = np.isfinite(rounded) & (precise != 0)
        assert_identical(actual[~is_number], rounded[~is_number])
        info, precise = np.finfo(actual.dtype), precise[is_number]
        exponents = np.maximum(np.frexp(precise)[1] - 1, info.minexp)
        return np.abs(np.ldexp(actual[is_number] - precise, info.nmant - exponents))


def random_bits(rng, dtype, size):
    """Every value of the dtype is as likely as any other, so floats have all magnitudes."""
    values = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype)
    return np.where(np.isnan(values), np.nan, values) if dtype.kind == "f" else values


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 4, 300, 7e4, 2.0**31, 5e9, 2.0**63, 2.0**64]
        values = np.array([*values, info.smallest_subnormal, info.tiny, info.max, np.inf], dtype)
        return np.concatenate([values, -values, np.array([np.nan], dtype)])
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 12, info.bits - 1, info.bits, info.bits + 1, info.max - 1, info.max]
    values = np.array(values, dtype)
    return np.concatenate([values, ~values])


@functools.cache
def operands(dtype, count):
    """Every combination of edge values, then small random values, then any at all."""
    rng = np.random.default_rng(0)

    def random_values():
        if dtype.kind == "b":
            return []
        small = rng.normal(0, 2, 200), rng.integers(-40, 40, 200)
        return [*(values.astype(dtype) for values in small), random_bits(rng, dtype, 200)]

    grids = np.meshgrid(*[edge_values(dtype)] * count)
    return [np.concatenate([edges.ravel(), *random_values()]) for edges in grids]


def has_loop(ufunc, dtype):
    return any(loop.startswith(dtype.char * ufunc.nin + "->") for loop in ufunc.types)
