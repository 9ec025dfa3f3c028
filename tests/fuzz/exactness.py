"""Finds how many of a program's calls have only one right answer, so no tolerance is needed.

Native code may reorder a sum and round a maths function differently, and NumPy itself leaves open
the larger of two zeros and the integer that a NaN casts to. A watched run in plain Python stops at
the first operation whose result could depend on any of these.
"""

import ast
import builtins
import operator

import numpy as np
from fuzz.runs import Run

_NUMERIC = (int, float, np.ndarray, np.generic)
_SUMS = {"sum", "mean", "cumsum", "reduce"}
_PRODUCTS = {"matmul", "dot"}
_EXTREMES = {"max", "min", "maximum", "minimum", "fmin", "clip"}
_MATHS = {"tanh", "sin", "cos"}
"""The programs use these only as `rint(4 * f(x))`."""
_WATCHED = _SUMS | _PRODUCTS | _EXTREMES | _MATHS


class Watch:
    """Runs a program in plain Python, and notes what it meets."""

    def __init__(self, source, notes_extremes=False):
        self.is_inexact = False
        self.met_extreme = False
        """An infinity, a NaN or an int past 64 bits. Known only with `notes_extremes`."""
        self.met_root_of_zero = False
        self.loss_is_rounded = False
        """The order of the sum in `weighted` decides its last bits. Nothing else reads them."""
        tree = _Instrument(notes_extremes).visit(ast.parse(source))
        self._code = compile(ast.fix_missing_locations(tree), "<watched>", "exec")

    def start(self):
        return Run(self._code, _call=self._call, _matmul=operator.matmul, _note=self._note)

    def count_exact_calls(self):
        """With `notes_extremes`, only those before the first extreme."""
        with self.start() as run:
            for number in range(len(run.calls)):
                run.call(number, warning_action="always")
                is_cast_open = any("invalid value encountered in cast" in w for w in run.warnings)
                if self.is_inexact or is_cast_open or self.met_extreme:
                    return number
                if any(map(_is_exploding, [run.model, run.model.part, *run.model.layers])):
                    return number + 1
            return len(run.calls)

    def _call(self, function, /, *args, **kwargs):
        name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
        self.met_root_of_zero |= name == "sqrt" and not np.all(args[0])
        if name == "weighted":
            with np.errstate(all="ignore"):
                terms = np.multiply.outer(np.array(args[0], float), [1, 2, 3])
            self.loss_is_rounded |= not _is_exact("sum", [terms], np.float64())
        if name not in _WATCHED or owner is builtins:
            return function(*args, **kwargs)
        operands = [owner, *args, kwargs.get("max")]
        before = [np.array(x, float) for x in operands if isinstance(x, _NUMERIC)]
        result = function(*args, **kwargs)
        with np.errstate(all="ignore"):  # the program may have made warnings errors
            if np.asarray(result).dtype.kind == "f" and not _is_exact(name, before, result):
                self.is_inexact = True
        return result

    def _note(self, value):
        if isinstance(value, int):
            self.met_extreme |= not -(2**63) <= value < 2**63
        elif isinstance(value, _NUMERIC) and np.asarray(value).dtype.kind == "f":
            self.met_extreme |= not np.isfinite(value).all()
        return value


def _is_exploding(state):
    """An int that is squared again and again would keep even plain Python from finishing."""
    return any(type(x) is int and x.bit_length() > 100_000 for x in vars(state).values())


class _Instrument(ast.NodeTransformer):
    def __init__(self, notes_extremes):
        self._notes_extremes = notes_extremes

    def visit_FunctionDef(self, node):
        return node if node.name in ("__init__", "calls") else self.generic_visit(node)

    def visit_Call(self, node):
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "globals":  # it reads its caller
            return node
        return self._noted(_call_of("_call", node.func, *node.args, keywords=node.keywords))

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            node = _call_of("_call", ast.Name("_matmul", ast.Load()), node.left, node.right)
        return self._noted(node)

    def visit_AugAssign(self, node):
        """The target is read again, unless that would evaluate a subscript twice."""
        target = ast.unparse(node.target).partition("[")[0]
        self.generic_visit(node)
        if not self._notes_extremes or "(" in target:
            return node
        return [node, ast.Expr(self._noted(ast.parse(target, mode="eval").body))]

    def _noted(self, node):
        return _call_of("_note", node) if self._notes_extremes else node


def _call_of(name, *arguments, keywords=()):
    return ast.Call(ast.Name(name, ast.Load()), [*arguments], [*keywords])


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
