"""Compare Python objects in ways that run none of the user's code."""

from __future__ import annotations

from types import BuiltinMethodType, FunctionType, MethodType

import numpy as np

from recursive.core.backends.cpython import fields
from recursive.core.backends.llvm import abi, values
from recursive.core.backends.llvm.abi import NdArray
from recursive.core.backends.llvm.emit import BOOL, I32, I64, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, class_of, helper, length_of, tuple_item
from recursive.core.objects.mro import InPlaceFunction

_MIXER = 0x2545F4914F6CDD1D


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
    rt.give_if(~(rt.has_class(a, tuple) & rt.has_class(b, tuple)), False)
    rt.give_if(length_of(a).ne(length_of(b)), False)
    with rt.range(0, length_of(a)) as i:
        rt.give_if(~tuple_item(a, i).eq(tuple_item(b, i)), False)
    return values.flag(rt, True)


@helper(BOOL)
def is_method(rt: Runtime, owner: Pointer, name: Pointer, function: Pointer) -> Reg:
    """Whether `owner.name` is `function` bound to `owner`. It makes no bound method to find out."""
    room, cls = rt.stack(I64, 1), class_of(owner)
    with (
        rt.when(has_plain_lookup(rt, owner) & fields.surely_lacks(rt, owner, name), likely=True),
        rt.when(_written_form(rt, rt.call("_PyType_Lookup", cls, name)).eq(function), likely=True),
        rt.when(rt.has_class(function, FunctionType), likely=True),
    ):
        rt.give(True)
    room.store_pointer(rt.null())
    is_unbound = rt.number("_PyObject_GetMethod", owner, name, room).ne(0)
    found = room.load_pointer()
    rt.recover_if_null(found, False)
    with rt.when(~is_unbound & rt.has_class(found, MethodType), likely=False):
        matches = _written_form(rt, found.pointer_at(abi.PyMethod.FUNCTION)).eq(function)
        matches &= found.pointer_at(abi.PyMethod.SELF).eq(owner)
        rt.release(found)
        rt.give(matches)
    matches = _written_form(rt, found).eq(function)
    rt.release(found)
    return is_unbound & matches


def _written_form(rt: Runtime, member: Pointer) -> Pointer:
    """As `mro.written_form`, for a function or null."""
    found = Local(member)
    with (
        rt.when(~member.is_null, likely=True),
        rt.when(~rt.has_class(member, FunctionType), likely=False),
        rt.when(rt.number("PyType_IsSubtype", class_of(member), rt.object(InPlaceFunction)).ne(0)),
    ):
        found.set(member.pointer_at(abi.offset_of(InPlaceFunction, "written")))
    return found.get()


def has_plain_lookup(rt: Runtime, owner: Pointer) -> Reg:
    """Whether its class has no `__getattribute__` of its own."""
    classes = class_of(owner), rt.object(object)
    is_plain = Local(Pointer.eq(*(cls.pointer_at(abi.PyType.GET_ATTRIBUTE) for cls in classes)))
    with rt.when(~is_plain.get(), likely=False):  # it may only have a `__getattr__`
        name = rt.object("__getattribute__")
        is_plain.set(Pointer.eq(*(rt.call("_PyType_Lookup", cls, name) for cls in classes)))
    return is_plain.get()


@helper(I64)
def checksum(rt: Runtime, pointers: Pointer, count: Reg) -> Reg:
    """Of what Python can change in place: an object's class, and an array's memory and form."""
    total = Local(rt.index(0))

    def mix(word: Reg) -> None:
        mixed = (total.get() ^ word.cast(I64)) * _MIXER
        total.set(mixed ^ (mixed >> 32))

    with (
        rt.range(0, count) as i,
        rt.when(~(item := (pointers.view(I64) + i).load_pointer()).is_null),
    ):
        mix(class_of(item).address)
        with rt.when(rt.number("PyType_IsSubtype", class_of(item), rt.object(np.ndarray)).ne(0)):
            mix(item.number_at(NdArray.DATA) + item.number_at(NdArray.FLAGS, I32).cast(I64))
            mix(item.number_at(NdArray.DTYPE))
            with rt.range(0, item.number_at(NdArray.RANK, I32).cast(I64)) as axis:
                mix((item.pointer_at(NdArray.SHAPE, I64) + axis).load())
                mix((item.pointer_at(NdArray.STRIDES, I64) + axis).load())
    return total.get()
