"""The ops that hand work to NumPy: to one of its C routines, or to a whole Python function."""

from recursive.core.ir import Effect, Op, Trait
from recursive.core.ops import onnx_array_rules

SORT = Op("sort", Effect.READS | Effect.WRITES, attrs="is_stable")
"""`sort[is_stable](vector)` sorts a contiguous vector in place."""
ARGSORT = Op("argsort", Effect.READS | Effect.WRITES, attrs="is_stable")
"""`argsort[is_stable](positions, vector)` fills `positions`. Both are contiguous."""

LAPACK = Op("lapack", Effect.READS | Effect.WRITES, attrs="task", onnx=onnx_array_rules.lapack)
"""`lapack[task](block)` works in place on `[A | B | spare]`, a float64 matrix in Fortran order.

`A` is square, and `spare` is one column. It gives a `bool`: whether LAPACK succeeded. The tasks:

- "solve" leaves the solution in `B`, the LU factors in `A`, and the sign of their permutation at
  the top of `spare`.
- "cholesky" leaves the factor in the lower triangle of `A`.
- "eigh" and "eigvalsh" read that triangle, and leave vectors in `A` and values in `spare`.
"""

STREAM = "<stream>"
"""The `name` of the next three ops, as if they wrote such an attribute of the generator."""
CLAIM_STREAM = Op("claim_stream", Effect.CHECKS | Effect.WRITES_HEAP, attrs="name")
"""`claim_stream[name](generator, deopt_state)` exits if a thread holds the generator's lock.

Otherwise none can use the generator until native code next lets go of the GIL.
"""
DRAW = Op("draw", Effect.WRITES_HEAP, attrs="name kind")
"""`draw[name, kind](generator, *highest)`: the next number of a claimed stream, as NumPy gives it.

The kinds "uniform", "normal" and "exponential" give a standard float, and "position" gives an `int`
from 0 to `highest`, as `shuffle` picks it.
"""
DRAW_INTEGERS = Op("draw_integers", Effect.WRITES | Effect.WRITES_HEAP, attrs="name")
"""`draw_integers[name](array, generator, lowest, span)` fills a dense array of int64."""

PYTHON_CALL = Op(
    "python_call",
    Effect.ANY,
    traits=Trait.OWNS_RESULT,
    attrs="function keywords _graph_break _runs_python _cost? _changed? _last_call?",
)
"""`python_call[function, keywords, _graph_break](*objects)` calls any function.

If that raises, the op gives `UNBOUND`, and the next side exit raises the error.

A call that may reach the user's code adds `_cost` nanoseconds to Python's own. The set `_changed`
gets the names of the attributes that it is found to have changed. Once such calls have cost too
much, `_last_call` is called instead.
"""
