"""The ops of generic graphs: Python's own operations, on values of any type."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.ir import Effect, Node, Op, Trait
from recursive.core.objects.unbound import UNBOUND as UNBOUND

BIND = Op("bind", Effect.VIEWS)
"""`bind(value)`: the same object, in another variable."""
CHECK_BOUND = Op("check_bound", Effect.CHECKS, attrs="name _is_free?")
"""`check_bound[name](value)` raises `UnboundLocalError` if `value` is `UNBOUND`. No result."""

GLOBAL = Op("global", Effect.READS_HEAP | Effect.CHECKS, attrs="name")
"""`global[name]`: a global or a builtin."""
SET_GLOBAL = Op("set_global", Effect.ANY, attrs="name")

CELL = Op("cell", Effect.ALLOCATES, attrs="name _variable?")
"""`cell[name]()` or `cell[name](initial)`"""
CELL_GET = Op("cell_get", Effect.READS_HEAP | Effect.CHECKS, attrs="name _is_free?")
"""`cell_get[name](cell)`"""
CELL_SET = Op("cell_set", Effect.WRITES_HEAP | Effect.CAPTURES, attrs="name")
"""`cell_set[name](cell, value)`"""
CLOSURE = Op("closure", Effect.ALLOCATES | Effect.CAPTURES, attrs="graph defaults draft?")
"""`closure[graph, defaults](*cells, *values)`; `defaults` names the parameter of each value.

A name that ends in `ANNOTATION` is that of an annotation, as in `x:` and `return:`.
"""
ANNOTATION = ":"

GETATTR = Op("getattr", Effect.ANY, attrs="name")
"""`getattr[name](object)`, with private names already mangled."""
SETATTR = Op("setattr", Effect.ANY, attrs="name")
"""`setattr[name](object, value)`"""
GETITEM = Op("getitem", Effect.ANY)
SETITEM = Op("setitem", Effect.ANY)
"""`setitem(container, key, value)`"""

CALL = Op("call", Effect.ANY, attrs="keywords _is_plain?")
"""`call[keywords](callee, *arguments)`; each argument's keyword is None, a name, "*" or "**".

One that `_is_plain` is known to reach no code that has a compiled form.
"""
INVOKE = Op("invoke", Effect.ANY, attrs="slot")
"""`invoke[unit](*arguments)` is `unit.run(*arguments)`: a region, placed by the executor.

One result is the returned value. Several are unpacked from it, and with none it is dropped.
"""

TUPLE = Op("tuple", Effect.CAPTURES, traits=Trait.OWNS_RESULT)
"""`tuple(*items)`. A display with starred items is a `list`, extended, then `to_tuple`."""
LIST = Op("list", Effect.ALLOCATES | Effect.CAPTURES, traits=Trait.OWNS_RESULT)
DICT = Op("dict", Effect.ANY)
"""`dict(key, value, key, value, ...)`"""
SLICE = Op("slice", Effect.CAPTURES)
"""`slice(start, stop, step)`"""
APPEND = Op("append", Effect.WRITES_HEAP | Effect.CAPTURES)
"""`append(list, item)`, for displays and comprehensions."""
EXTEND = Op("extend", Effect.ANY)
TO_TUPLE = Op("to_tuple", Effect.READS_HEAP)
UNPACK = Op("unpack", Effect.ANY, attrs="star")
"""`unpack[star](iterable)` has one result per target; `star` is the starred one's index or None."""

ITER = Op("iter", Effect.ANY)
"""`iter(iterable)`: the argument of the closure that a generator expression calls."""
YIELD = Op("yield", Effect.ANY)
"""`yield(value)` gives what was sent."""

NOT = Op("not", Effect.ANY)
IS = Op("is")
IS_NOT = Op("is_not")
IN = Op("in", Effect.ANY)
"""`in(item, container)`"""
NOT_IN = Op("not_in", Effect.ANY)
TESTS = {"is": IS, "is not": IS_NOT, "in": IN, "not in": NOT_IN}

DELATTR = Op("delattr", Effect.ANY, attrs="name")
"""`delattr[name](object)`. `del x` of a local is `check_bound`, then `x` holds `UNBOUND`."""
DELITEM = Op("delitem", Effect.ANY)
"""`delitem(container, key)`"""
DEL_GLOBAL = Op("del_global", Effect.ANY, attrs="name")
"""`del_global[name]()`; its counterpart is `set_global[name](value)`."""
CELL_DEL = Op("cell_del", Effect.WRITES_HEAP | Effect.CHECKS, attrs="name _is_free?")
"""`cell_del[name](cell)` empties the cell, and raises as `cell_get` does if it is empty."""
GLOBALS = Op("globals", Effect.READS_HEAP)
"""`globals()`: the namespace of the function's module."""

SET = Op("set", Effect.ANY, attrs="_folded? _is_copied?")
"""`set(*items)`. Starred items and comprehensions go through its `update` and `add` methods.

`_folded` is the `frozenset` that Python has made of constant items, which decides their order.
Unless `_is_copied`, only a loop sees the result, and runs over that very object.
"""
FORMAT = Op("format", Effect.ANY, attrs="conversion")
"""`format[conversion](value)` or `(value, spec)`: a field of an f-string. None, "r", "s" or "a"."""
CONCAT = Op("concat")
"""`concat(*strings)` joins the parts of an f-string."""

IMPORT = Op("import", Effect.ANY, attrs="module level name?")
"""`import[module, level, name]()` is `from module import name`, after `level` leading dots.

Without `name` it is `import module as result`. `module` is "" in `from . import name`.
"""
YIELD_FROM = Op("yield_from", Effect.ANY)
"""`yield_from(iterable)` gives what the iterable returned."""

PRECONDITION = Op("precondition", Effect.ANY, attrs="_conditions")
"""`precondition[_conditions]()` checks a trace's `Preconditions`. No result."""

UNSUPPORTED = Op("unsupported", Effect.ANY, attrs="error")
"""`unsupported[error]` raises the `CompileError` of code that has no graph. No result.

Like any other node that control never passes, it is followed by a `raise()` that never runs.
"""


def imported_by(node: Node) -> tuple[str, int, str | None]:
    """The `module`, `level` and `name` of an `import`."""
    return node.attrs["module"], node.attrs["level"], node.attrs.get("name")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Operator(Op):
    """An operator that classes overload."""

    symbol: str
    reference: Callable[..., Any]
    method: str
    reflected: str | None = None
    plain: Operator | None = None
    """For an augmented assignment, the operator that it falls back on."""


def _operator(name: str, symbol: str, reflected: str | None = None, **rest: Any) -> Operator:
    method = f"__{name}__"
    return Operator(
        name,
        Effect.ANY,
        symbol=symbol,
        reference=getattr(operator, method),
        method=method,
        reflected=reflected and f"__{reflected}__",
        **rest,
    )


UNARY = {s: _operator(name, s) for s, name in {"-": "neg", "+": "pos", "~": "invert"}.items()}
BINARY = {
    symbol: _operator(name, symbol, f"r{name}")
    for symbol, name in {
        "+": "add",
        "-": "sub",
        "*": "mul",
        "/": "truediv",
        "//": "floordiv",
        "%": "mod",
        "**": "pow",
        "@": "matmul",
        "&": "and",
        "|": "or",
        "^": "xor",
        "<<": "lshift",
        ">>": "rshift",
    }.items()
}
AUGMENTED = {f"{s}=": _operator(f"i{op.name}", f"{s}=", plain=op) for s, op in BINARY.items()}
COMPARISONS = {
    symbol: _operator(name, symbol, reflected)
    for symbol, name, reflected in [
        ("==", "eq", "eq"),
        ("!=", "ne", "ne"),
        ("<", "lt", "gt"),
        ("<=", "le", "ge"),
        (">", "gt", "lt"),
        (">=", "ge", "le"),
    ]
}
