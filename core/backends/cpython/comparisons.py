"""Compare Python objects in ways that run none of the user's code."""

from __future__ import annotations

from types import BuiltinMethodType, FunctionType, MethodType

from recursive.core.backends.cpython import fields
from recursive.core.backends.llvm import abi, values
from recursive.core.backends.llvm.emit import BOOL, I32, I64, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, class_of, helper


@helper(BOOL)
def are_equal(rt: Runtime, a: Pointer, b: Pointer) -> Reg:
    with rt.when(a.eq(b) | ~class_of(a).eq(class_of(b))):
        rt.give(a.eq(b))
    answer = rt.number("PyObject_RichCompareBool", a, b, rt.constant(abi.COMPARE_EQUAL, I32))
    with rt.when(answer < 0, likely=False):
        rt.run("PyErr_Clear")
    return answer > 0


@helper(BOOL)
def are_interchangeable(rt: Runtime, a: Pointer, b: Pointer) -> Reg:
    """Whether two reads gave one object, or equal ones of a class that each read makes anew."""
    rt.give_if(a.eq(b), True, likely=None)
    with rt.when(rt.has_class(a, MethodType) & rt.has_class(b, MethodType)):
        functions, owners = ([it.pointer_at(field) for it in (a, b)] for field in abi.PyMethod)
        rt.give(Pointer.eq(*functions) & Pointer.eq(*owners))
    with rt.when(rt.has_class(a, int) | rt.has_class(a, str) | rt.has_class(a, BuiltinMethodType)):
        rt.give(are_equal(rt, a, b))
    return values.flag(rt, False)


@helper(BOOL)
def is_method(rt: Runtime, owner: Pointer, name: Pointer, function: Pointer) -> Reg:
    """Whether `owner.name` is `function` bound to `owner`. It makes no bound method to find out."""
    room, cls = rt.stack(I64, 1), class_of(owner)
    with (
        rt.when(has_plain_lookup(rt, owner) & fields.surely_lacks(rt, owner, name), likely=True),
        rt.when(rt.call("_PyType_Lookup", cls, name).eq(function), likely=True),
        rt.when(rt.has_class(function, FunctionType), likely=True),
    ):
        rt.give(True)
    room.store_pointer(rt.null())
    is_unbound = rt.number("_PyObject_GetMethod", owner, name, room).ne(0)
    found = room.load_pointer()
    rt.recover_if_null(found, False)
    with rt.when(~is_unbound & rt.has_class(found, MethodType), likely=False):
        matches = found.pointer_at(abi.PyMethod.FUNCTION).eq(function)
        matches &= found.pointer_at(abi.PyMethod.SELF).eq(owner)
        rt.release(found)
        rt.give(matches)
    rt.release(found)
    return is_unbound & found.eq(function)


def has_plain_lookup(rt: Runtime, owner: Pointer) -> Reg:
    """Whether its class has no `__getattr__` or `__getattribute__`."""
    classes = class_of(owner), rt.object(object)
    return Pointer.eq(*(cls.pointer_at(abi.PyType.GET_ATTRIBUTE) for cls in classes))
