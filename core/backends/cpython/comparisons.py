"""Compare Python objects in ways that run none of the user's code."""

from __future__ import annotations

from types import BuiltinMethodType, FunctionType, MethodType

from recursive.core.backends.cpython import fields
from recursive.core.backends.llvm import abi, values
from recursive.core.backends.llvm.emit import BOOL, I32, I64, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper, is_null, pointer_at, same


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


@helper(BOOL)
def is_method(rt: Runtime, owner: Pointer, name: Pointer, function: Pointer) -> Reg:
    """Whether `owner.name` is `function` bound to `owner`. It makes no bound method to find out."""
    code, room, cls = rt.code, rt.code.stack(I64, 1), pointer_at(owner, abi.Object.TYPE)
    with (
        code.when(has_plain_lookup(rt, owner) & fields.surely_lacks(rt, owner, name), likely=True),
        code.when(same(rt.call("_PyType_Lookup", cls, name), function), likely=True),
        code.when(rt.has_class(function, FunctionType), likely=True),
    ):
        rt.give(values.flag(code, True))
    room.store_pointer(code.null())
    is_unbound = rt.number("_PyObject_GetMethod", owner, name, room).ne(0)
    found = room.load_pointer()
    with code.when(is_null(found), likely=False):
        rt.run("PyErr_Clear")
        rt.give(values.flag(code, False))
    with code.when(~is_unbound & rt.has_class(found, MethodType), likely=False):
        matches = same(pointer_at(found, abi.Method.FUNCTION), function)
        matches &= same(pointer_at(found, abi.Method.SELF), owner)
        rt.release(found)
        rt.give(matches)
    rt.release(found)
    return is_unbound & same(found, function)


def has_plain_lookup(rt: Runtime, owner: Pointer) -> Reg:
    """Whether its class has no `__getattr__` or `__getattribute__`."""
    classes = pointer_at(owner, abi.Object.TYPE), rt.object(object)
    return same(*(pointer_at(cls, abi.Class.GET_ATTRIBUTE) for cls in classes))
