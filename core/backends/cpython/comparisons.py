"""Compare Python objects in ways that run none of the user's code."""

from __future__ import annotations

from types import BuiltinMethodType, MethodType

from recursive.core.backends.llvm import abi, values
from recursive.core.backends.llvm.emit import BOOL, I32, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper, pointer_at, same


@helper(BOOL)
def are_equal(rt: Runtime, a: Pointer, b: Pointer) -> Reg:
    code = rt.code
    classes = pointer_at(a, abi.Object.TYPE), pointer_at(b, abi.Object.TYPE)
    with code.when(same(a, b) | ~same(*classes)):
        rt.give(same(a, b))
    answer = rt.number("PyObject_RichCompareBool", a, b, code.constant(abi.COMPARE_EQUAL, I32))
    with code.when(answer < 0, likely=False):
        rt.run("PyErr_Clear")
    return answer > 0


@helper(BOOL)
def are_interchangeable(rt: Runtime, a: Pointer, b: Pointer) -> Reg:
    """Whether two reads gave one object, or equal ones of a class that each read makes anew."""
    code = rt.code
    with code.when(same(a, b)):
        rt.give(values.flag(code, True))
    with code.when(rt.has_class(a, MethodType) & rt.has_class(b, MethodType)):
        functions, owners = ([pointer_at(it, field) for it in (a, b)] for field in abi.Method)
        rt.give(same(*functions) & same(*owners))
    with code.when(
        rt.has_class(a, int) | rt.has_class(a, str) | rt.has_class(a, BuiltinMethodType)
    ):
        rt.give(are_equal(rt, a, b))
    return values.flag(code, False)
