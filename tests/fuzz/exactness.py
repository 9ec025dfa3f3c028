"""Finds how many of a program's calls have only one right answer, so no tolerance is needed.

Native code may reorder a sum and round a maths function differently, and NumPy itself leaves open
the larger of two zeros and the integer that a NaN casts to. A watched run in plain Python stops at
the first operation whose result could depend on any of these.
"""

import ast
import builtins
import contextlib
import operator
import warnings

import numpy as np

_NUMERIC = (int, float, np.ndarray, np.generic)
_SUMS = {"sum", "mean", "cumsum", "reduce"}
_PRODUCTS = {"matmul", "dot"}
_EXTREMES = {"max", "min", "maximum", "minimum", "fmin", "clip"}
_MATHS = {"tanh", "sin", "cos"}
"""The programs use these only as `rint(4 * f(x))`."""


def count_exact_calls(source):
    doubts = []

    def watched(function, /, *args, **kwargs):
        name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
        if name not in _SUMS | _PRODUCTS | _EXTREMES | _MATHS or owner is builtins:
            return function(*args, **kwargs)
        operands = [owner, *args, kwargs.get("max")]
        before = [np.array(x, float) for x in operands if isinstance(x, _NUMERIC)]
        result = function(*args, **kwargs)
        if np.asarray(result).dtype.kind == "f" and not _is_exact(name, before, result):
            doubts.append(name)
        return result

    namespace = {"_call": watched, "_matmul": operator.matmul}
    tree = ast.fix_missing_locations(_Watch().visit(ast.parse(source)))
    exec(compile(tree, "<watched>", "exec"), namespace)
    model, calls = namespace["Model"](), namespace["calls"]()
    for count, arguments in enumerate(calls):
        with warnings.catch_warnings(record=True) as caught, contextlib.suppress(Exception):
            warnings.simplefilter("always")
            model.forward(*arguments)
        if doubts or any("invalid value encountered in cast" in str(w.message) for w in caught):
            return count
        if any(map(_is_exploding, [model, model.part, *model.layers])):
            return count + 1
    return len(calls)


def _is_exploding(state):
    """An int that is squared again and again would keep even plain Python from finishing."""
    return any(type(x) is int and x.bit_length() > 100_000 for x in vars(state).values())


class _Watch(ast.NodeTransformer):
    def visit_Call(self, node):
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "super":
            return node
        return ast.Call(ast.Name("_call", ast.Load()), [node.func, *node.args], node.keywords)

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if not isinstance(node.op, ast.MatMult):
            return node
        operands = [ast.Name("_matmul", ast.Load()), node.left, node.right]
        return ast.Call(ast.Name("_call", ast.Load()), operands, [])


def _is_exact(name, arrays, result):
    if name in _EXTREMES:
        signs = {sign for array in arrays for sign in np.signbit(array[array == 0])}
        return len(signs) < 2
    if name in _MATHS:
        return not (abs(4 * np.asarray(result, float) % 1 - 0.5) < 1e-3).any()
    if name == "dot" and any(array.size == 1 for array in arrays):  # BLAS skips a zero factor
        return all(array.all() for array in arrays) and _is_exact("matmul", arrays, result)
    factors = arrays[: 1 + (name in _PRODUCTS)]
    terms = max(array.size for array in factors)
    return sum(map(_bits, factors)) + terms.bit_length() <= np.finfo(result.dtype).nmant


def _bits(array):
    """The width of a fixed-point format that holds every finite element."""
    sizes = abs(array[np.isfinite(array) & (array != 0)])
    if not sizes.size:
        return 0
    if sizes.max() > 2**40 or sizes.min() < 2**-40:  # a product may overflow or underflow
        return np.inf
    ratios = [float(size).as_integer_ratio() for size in sizes]
    return np.log2(sizes.max() / min((top & -top) / bottom for top, bottom in ratios)) + 1
