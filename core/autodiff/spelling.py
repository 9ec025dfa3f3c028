"""Each typed op that gives a value, as an expression in NumPy and Python.

A Python float is held as an `np.float64`, whose arithmetic never raises. All else keeps its type.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recursive.annotations.types import BOOL, FLOAT, INT, Array, DType, Instance, Scalar, Type
from recursive.core.analysis.queries import array_type, element_type
from recursive.core.autodiff import ops
from recursive.core.autodiff.runtime import contents, guards, numerics
from recursive.core.autodiff.writer import Expression, apply, call, reference
from recursive.core.base.assumptions import Assumptions
from recursive.core.ir import Node, Op, Value
from recursive.core.objects.directives import Marked
from recursive.core.ops import arrays, checks, control, elementwise, objects, python, routines
from recursive.core.ops.linalg import COFACTORS, Factorisation
from recursive.core.rules.numpy.ufuncs import UFUNC_OF
from recursive.core.specialise import heap
from recursive.core.specialise.loading import peek
from recursive.core.specialise.symbols import same_constant
from recursive.core.support.errors import GradientError

NUMPY = reference(np)
WHOLE = slice(None)

OBJECT_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    objects.LOAD_ATTRIBUTE: peek,
    objects.HAS_METHOD: contents.has_method,
    objects.OWNS_DICT: heap.owns_dict,
    checks.ASSUMPTIONS_HOLD: Assumptions.hold,
    objects.LENGTH: len,
    objects.SAME: same_constant,
    objects.EQUAL: same_constant,
    python.LIST: contents.new_list,
    ops.FIND: contents.find,
    ops.DISTINCT: guards.distinct,
    ops.DISJOINT: guards.are_disjoint,
}
"""Each takes the inputs of its op, and then the attributes."""

_OPERATORS = {
    elementwise.UFUNCS[ufunc]: op for op, ufunc in UFUNC_OF.items() if ufunc is not np.power
}
_BUILTINS: dict[object, object] = {operator.mul: contents.repeated, np.asarray: contents.unmarked}


def spell(node: Node, inputs: Sequence[Expression]) -> Expression:
    op, attrs = node.op, node.attrs
    if op in OBJECT_FUNCTIONS:
        return call(OBJECT_FUNCTIONS[op], *inputs, *attrs.values())
    if isinstance(op, elementwise.Elementwise):
        return _elementwise(node, op, inputs)
    if isinstance(op, Factorisation):
        return call(op.reference if op is COFACTORS else getattr(NUMPY.linalg, op.name), *inputs)
    if op is objects.CALL_BUILTIN:
        return call(_BUILTINS.get(attrs["function"], attrs["function"]), *inputs)
    if op in arrays.VIEWS:
        made = view(node, inputs[0], inputs[1:], array_type(node.result).writeable)
        return made[...] if made is inputs[0] else made  # a view of all of it is another object
    if op in (python.TUPLE, python.FORMAT, python.CONCAT):
        return apply(op, *inputs, **attrs)
    if op not in _SPELLINGS:
        raise GradientError(node.span, f"this cannot be differentiated: it compiles to `{op}`")
    return _SPELLINGS[op](node, *inputs)


def scalar_class(dtype: DType) -> Expression:
    return getattr(NUMPY, dtype.name)  # type: ignore[no-any-return]


def dtype_of(value: Value) -> Expression:
    return scalar_class(element_type(value).dtype)


def fits(pointer: Expression, type: Type, is_strict: bool = False) -> Expression:
    if isinstance(type, Array):
        return call(guards.is_array, pointer, guards.describe_array(type), *[True] * is_strict)
    if isinstance(type, Instance) and issubclass(type.cls, Marked):
        return call(isinstance, pointer, np.ndarray)  # as a later order sees it without its mark
    if isinstance(type, Scalar | Instance):
        return apply(python.IS, call(builtins.type, pointer), type.cls)
    return call(same_constant, pointer, _constant_of(type.value, type))  # type: ignore[attr-defined]


def new_array(maker: Expression, type: Array, sizes: Sequence[object]) -> Expression:
    """`maker` is `np.empty` or `np.zeros`. The array is dense, in the order of `type`."""
    order = _order(type)
    made = maker(tuple(sizes[axis] for axis in order), scalar_class(type.dtype))
    return _transposed(made, np.argsort(order).tolist())


def view(
    node: Node, array: Expression, sizes: Sequence[Expression], writeable: bool = True
) -> Expression:
    """What `node` makes of its array, made of this one."""
    outer = (WHOLE,) * node.attrs.get("axis", 0)
    if node.op is arrays.PICK:
        return array[*outer, sizes[0], *[...] * (not ops.shape_of(node.result))]
    if node.op is arrays.RESHAPE:
        return array.reshape(tuple(sizes))
    if node.op is arrays.REMAP:
        shape, rank = ops.shape_of(node.result), array_type(node.inputs[0]).rank
        given = [size if known is None else known for known, size in zip(shape, sizes, strict=True)]
        stays_so = writeable or not array_type(node.inputs[0]).writeable
        return remapped(array, rank, node.attrs["sources"], given, stays_so)
    start, count = (it.node.attrs.get("value") if it.node else None for it in node.inputs[1:])
    if (step := node.attrs["step"]) > 0 and start is not None and count is not None:
        return array[*outer, start : start + count * step : None if step == 1 else step]
    return call(numerics.window, array, len(outer), *sizes, step)


def remapped(
    array: Expression, rank: int, sources: Any, sizes: Sequence[object], writeable: bool = True
) -> Expression:
    axes = [axis for along in sources for axis in along]
    pairs = zip(sources, (type(size) is int and size == 1 for size in sizes), strict=True)
    is_simple = all(len(along) == 1 or (not along and is_one) for along, is_one in pairs)
    if writeable and is_simple and sorted(axes) == list(range(rank)):
        moved = _transposed(array, axes)
        return moved if len(sources) == rank else moved[*(WHOLE if a else None for a in sources)]
    return call(numerics.remap, array, sources, tuple(sizes), *[False] * (not writeable))


def _order(type: Array) -> list[int]:
    is_c = list(type.layout.order) == sorted(type.layout.order)
    stretched = any(n != 1 and axis not in type.layout.order for axis, n in enumerate(type.shape))
    return list(range(type.rank) if is_c and not stretched else type.full_order)


def _transposed(array: Expression, axes: Sequence[int]) -> Expression:
    return array if list(axes) == sorted(axes) else array.transpose(*axes)


def _held_as(type: Scalar) -> type:
    return np.float64 if type == FLOAT else type.cls


def _converted(number: Expression, type: Scalar) -> Expression:
    return call(type.cls, number) if type in (INT, BOOL) else scalar_class(type.dtype)(number)


def _constant_of(value: Any, type: Type) -> Expression:
    if isinstance(type, Scalar) and type not in (INT, BOOL):
        return scalar_class(type.dtype)(np.asarray(value).item())
    if isinstance(value, tuple | slice):
        return reference(value)
    return Expression(lambda code: code.value(value))


def _elementwise(
    node: Node, op: elementwise.Elementwise, inputs: Sequence[Expression]
) -> Expression:
    type = node.result.type
    if op is elementwise.CAST:
        return _cast(node.inputs[0].type, type, inputs[0])
    is_python = all(value.type in (INT, BOOL) for value in node.inputs)
    if op is elementwise.LOGICAL_NOT and type == BOOL:
        return apply(python.NOT, *inputs)
    if op is elementwise.LOGICAL_AND and all(value.type == BOOL for value in node.inputs):
        op = elementwise.BITWISE_AND
    if op in _OPERATORS and not (is_python and type not in (INT, BOOL)):
        result = apply(_OPERATORS[op], *inputs)
    elif op is elementwise.POWER and isinstance(type, Scalar) and ops.is_floating(node.result):
        result = inputs[0] ** inputs[1]  # `np.power` may take a square root
    elif op in (numerics.TIMES, numerics.OVER):
        result = call(op.reference, *inputs)
    elif op.name.startswith("math_"):
        if type != FLOAT:  # as `scipy.special` has it
            return call(numerics.mapped, op.reference, *inputs)
        return _converted(call(op.reference, *inputs), FLOAT)
    else:
        function = numerics.where if op is elementwise.WHERE else getattr(NUMPY, op.name)
        result, is_python = call(function, *inputs), False
    return _converted(result, type) if type in (INT, BOOL) and not is_python else result


def _cast(old: Type, new: Type, operand: Expression) -> Expression:
    if isinstance(new, Scalar):
        assert isinstance(old, Scalar)
        if _held_as(old) is _held_as(new):
            return operand
        if new.dtype.kind in "iu" and not new.is_python:  # which wraps, and does not raise
            wide = _converted(operand, Scalar(old.dtype.type)) if old.is_python else operand
            return wide.astype(scalar_class(new.dtype))
        return _converted(operand, new)
    assert isinstance(old, Array) and isinstance(new, Array)
    result = operand if old.dtype == new.dtype else operand.astype(scalar_class(new.dtype))
    if old.dtype != new.dtype and old.layout.order == new.layout.order:
        return result
    order = _order(new)
    return _transposed(_transposed(result, order).copy(), np.argsort(order).tolist())


def _reduce(node: Node, array: Expression) -> Expression:
    reduction, axes = node.attrs["reduction"], node.attrs["axes"]
    options: dict[str, object] = {"keepdims": True} if node.attrs["keepdims"] else {}
    if reduction.name in ("sum", "prod") and not ops.is_floating(node.result):
        options["dtype"] = dtype_of(node.result)
    is_whole = len(axes) == array_type(node.inputs[0]).rank
    along = () if is_whole else (axes if len(axes) > 1 else axes[0],)
    return call(apply(python.GETATTR, array, name=reduction.name), *along, **options)


def _unbox(node: Node, pointer: Expression) -> Expression:
    type, source = node.result.type, node.inputs[0].node
    if (cls := guards.class_of_type(type)) and source and source.op is objects.LOAD_ITEM:
        pointer = call(guards.narrowed, pointer, cls)
    return NUMPY.float64(pointer) if type == FLOAT else pointer


def _python_call(node: Node, *arguments: Expression) -> Expression:
    named = node.attrs["keywords"]
    keywords = (*[None] * (len(arguments) - len(named)), *named)
    return apply(python.CALL, node.attrs["function"], *arguments, keywords=keywords)


def _zeros_like(node: Node, model: Expression) -> Expression:
    type = array_type(node.result)
    sizes = [model.shape[axis] if size is None else size for axis, size in enumerate(type.shape)]
    return new_array(NUMPY.zeros, type, sizes)


def _filler(node: Node) -> Expression:
    type = node.result.type
    if isinstance(type, Array):
        return new_array(NUMPY.empty, type, [2 if size is None else size for size in type.shape])
    return _constant_of(type.cls(0) if isinstance(type, Scalar) else None, type)


_SPELLINGS: dict[Op, Callable[..., Expression]] = {
    control.FILLER: _filler,
    control.CONSTANT: lambda node: _constant_of(node.attrs["value"], node.result.type),
    checks.CHECKED: lambda node, a, b: getattr(operator, node.attrs["operation"])(a, b),
    checks.POSITION: lambda node, *inputs: call(guards.position, *inputs, node.attrs["check"]),
    arrays.DIM: lambda node, array: array.shape[node.attrs["axis"]],
    arrays.EMPTY: lambda node, *sizes: new_array(NUMPY.empty, array_type(node.result), sizes),
    arrays.ELEMENT: lambda node, array, *indices: array[indices],
    arrays.REDUCE: _reduce,
    arrays.MATMUL: lambda node, a, b: a @ b,
    objects.BOX: lambda node, it: call(float, it) if node.inputs[0].type == FLOAT else it,
    objects.UNBOX: _unbox,
    objects.LOAD_ITEM: lambda node, sequence, index: sequence[index],
    objects.LOOKUP: lambda node, mapping, key: call(dict.get, mapping, key, python.UNBOUND),
    objects.FITS: lambda node, pointer: fits(pointer, node.attrs["wanted"]),
    routines.PYTHON_CALL: _python_call,
    ops.SORTING_ORDER: lambda node, vector: vector.argsort(stable=node.attrs["is_stable"]),
    ops.TRUE_POSITIONS: lambda node, mask: NUMPY.flatnonzero(mask),
    ops.TAKE: lambda node, vector, positions: vector[positions],
    ops.ZEROS_LIKE: _zeros_like,
    ops.AS_ARRAY: lambda node, pointer: call(guards.narrowed, pointer, np.ndarray),
}
