"""Attribute access, by Python's rules for classes, descriptors and instances."""

from __future__ import annotations

import collections
import enum
import sys
import types
import weakref
from typing import Any

from recursive.annotations.types import BOOL, Instance
from recursive.core.declarations import constants_of, declared_overloads
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.directives import Marked, Scripted, ScriptedObject
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT, class_member, super_member
from recursive.core.objects.stored import is_loaded_enum
from recursive.core.ops import objects
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise import calls, names, sequences, symbols
from recursive.core.specialise.context import Context
from recursive.core.specialise.heap import would_gain
from recursive.core.specialise.loading import Trust, is_plain_class, is_plain_tuple, peek
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import MISSING, Built, Known, Record, Symbol, class_of, lift
from recursive.core.support.remedies import Remedy

_TUPLE_FIELD = type(vars(collections.namedtuple("_", "field"))["field"])
_FROZEN = (
    np.dtype,
    np.finfo,
    np.iinfo,
    np.ufunc,
    str,
    bytes,
    complex,
    types.NoneType,
    type(sys.float_info),
    type(sys.version_info),
)
_BUILTIN_DESCRIPTORS = (
    types.GetSetDescriptorType | types.MethodDescriptorType | types.WrapperDescriptorType
)
_CLOSED = (list, tuple, dict, range, slice, np.ndarray)
"""Unlike a bound method or a proxy, these have only the attributes of their class."""
_HOT_LOOP_UNROLL = 32


def shows_its_class(cls: type) -> bool:
    """Whether the `__class__` of an instance is its type."""
    is_inherited = class_member(cls, "__class__") is vars(object)["__class__"]
    return is_inherited and cls not in weakref.ProxyTypes


def special_method(owner: Symbol, name: str) -> Symbol | None:
    """A special method that is written in Python, bound."""
    member = class_member(class_of(owner), name)
    member = member.original if issubclass(type(member), Scripted) else member
    return bind(member, owner) if isinstance(member, types.FunctionType) else None


def bind(function: object, owner: Symbol) -> Built:
    return Built(types.MethodType, (Known(function), owner))


def get_attribute(cx: Context, owner: Symbol, name: str) -> Symbol:
    """`MISSING` if there is no such attribute."""
    owner = cx.member(owner)
    if cx.confinement and (held := cx.confinement.read(cx, owner, name)) is not None:
        return held
    cls = class_of(owner)
    if isinstance(owner, Known) and not symbols.scalar_type(owner):
        return _of_constant(cx, owner.value, name)
    if symbols.is_built(owner, super):
        return _of_super(cx, owner, name)
    if issubclass(cls, ScriptedObject):
        return _of_handle(cx, owner, name)
    if name == "__class__" and shows_its_class(cls):
        return Known(cls)
    if symbols.is_subclassed(owner) and not hasattr(np.ndarray, name):
        return _of_subclassed(cx, owner, name)
    if symbols.is_subclassed(owner) and issubclass(cls, Marked):  # whose mark nothing inherits
        return _of_builtin(cx, symbols.plain_array(owner), name)
    if is_plain_class(cls) or (is_plain_tuple(cls) and cls is not tuple):
        return _of_object(cx, owner, name)
    return _of_builtin(cx, owner, name)


def load_member(cx: Context, owner: Symbol, name: str) -> Symbol:
    """An attribute of a library's object that compiled code never assigns."""
    pointer, examples = _pointer_and_examples(cx, owner)
    found = [getattr(example, name) for example in examples]
    return cx.loader.load(cx.ir.load_attribute(pointer, name), found, (class_of(owner), name))


def behind_handle(cx: Context, handle: Symbol) -> Symbol:
    """The object that a `ScriptModule` is on."""
    cx.program.custody.take(class_member(class_of(handle), "__seals__"))
    found = load_member(cx, handle, "__target__")
    if not (isinstance(found, Value) and isinstance(found.type, Instance)):
        raise symbols.no_native_form("this scripted", handle)
    return found


def _of_handle(cx: Context, handle: Symbol, name: str) -> Symbol:
    """What the handle adds to its object is left to Python."""
    if class_member(class_of(handle), name) is ABSENT:
        found = get_attribute(cx, behind_handle(cx, handle), name)
        if isinstance(found, Known) and is_loaded_enum(found.value):
            raise Unsupported(f"`.{name}` is translated from loaded code", Remedy.USE_ORIGINAL)
        if name != "training" or not symbols.is_missing(found):
            return found
    raise Unsupported(f"`.{name}` of a `ScriptModule` has no native form")


def _of_constant(cx: Context, owner: Any, name: str) -> Symbol:
    cx.assumptions.about_class(owner if isinstance(owner, type) else type(owner))
    if isinstance(owner, type) and _class_computes(owner, name):
        raise Unsupported(
            f"`{owner.__name__}.{name}` is computed by a descriptor or metaclass", Remedy.LOCAL
        )
    if isinstance(owner, type | types.ModuleType):
        member = class_member(owner, name) if isinstance(owner, type) else vars(owner).get(name)
        if isinstance(member, classmethod):
            return bind(member.__func__, Known(owner))
        value = getattr(owner, name, UNBOUND)
        if type(owner) is types.ModuleType and name in vars(owner):
            return names.read_name(cx, vars(owner), name, vars(owner)[name])
        is_data = not (callable(value) or isinstance(value, types.ModuleType | float | None))
        if _is_fixed_in_enum(owner, name) or (is_library(owner) and not is_data):
            return cx.loader.adopt_constant(value, (owner, name))
        return _of_namespace(cx, owner, name)
    if isinstance(owner, enum.Enum) and name in ("name", "value"):
        return cx.loader.adopt_constant(getattr(owner, name), (owner, name))
    if not isinstance(owner, _FROZEN):
        raise symbols.no_native_form(f"attribute `{name}` of", Known(owner))
    value = getattr(owner, name, UNBOUND)
    if isinstance(value, types.BuiltinMethodType):
        return Built(getattr, (Known(owner), Known(name)))
    return cx.loader.adopt_constant(value, (id(owner), name))


def _is_fixed_in_enum(owner: Any, name: str) -> bool:
    """Besides its members and its code, an enum may have data that can be rebound."""
    if not isinstance(owner, enum.EnumType):
        return False
    member = class_member(owner, name)
    return name in owner.__members__ or member is ABSENT or hasattr(type(member), "__get__")


def _class_computes(cls: type, name: str) -> bool:
    """Whether reading this attribute of the class itself may run the user's code."""
    if is_library(cls) or isinstance(cls, enum.EnumType):
        return False
    if any(special_method(Known(cls), hook) for hook in ("__getattr__", "__getattribute__")):
        return True
    members = class_member(cls, name), class_member(type(cls), name)
    return not all(_is_passive(m) or isinstance(m, _BUILTIN_DESCRIPTORS) for m in members)


def _of_namespace(cx: Context, owner: Any, name: str) -> Symbol:
    """A name in a class or module that Python may rebind between calls."""
    ir, value = cx.ir, getattr(owner, name, UNBOUND)
    if (key := (id(owner), name)) not in cx.loader.members:
        is_final = isinstance(owner, type) and name in constants_of(owner)
        with ir.at_entry():
            inputs = [ir.pointer(owner), ir.pointer(name), ir.pointer(UNBOUND)]
            pointer = ir.call_builtin(getattr, *inputs)
            trust = Trust.ALWAYS if is_final else Trust.UNTIL_IT_VARIES
            cx.loader.members[key] = cx.loader.adopt(pointer, value, (owner, name), trust)
    return cx.loader.members[key]


def _of_super(cx: Context, proxy: Built, name: str) -> Symbol:
    start, owner = cx.constant(proxy.parts[0], "the class"), proxy.parts[1]
    cls = class_of(owner)
    if start not in cls.__mro__:
        raise Unsupported("`super()` outside an instance method has no native form")
    member = super_member(cls, name, start)
    if isinstance(member, property):
        return calls.call(cx, Known(member.fget), [owner])
    if isinstance(member, types.FunctionType | types.WrapperDescriptorType):
        return bind(member, owner)
    if isinstance(member, staticmethod):
        return Known(member.__func__)
    raise Unsupported(f"`super().{name}` is no method or property")


def _of_object(cx: Context, owner: Symbol, name: str) -> Symbol:
    cls = class_of(owner)
    member = class_member(cls, name)
    if isinstance(class_member(cls, "__getattribute__"), types.FunctionType):
        raise Unsupported(f"{symbols.describe(owner)} defines `__getattribute__`", Remedy.LOCAL)
    if overloads := declared_overloads(cls).get(name):
        return Built(calls.Overloaded(overloads, cx.program, name), (owner,))
    if type(member) is property and member.fget:
        if special_method(owner, "__getattr__"):  # which takes over if the property fails
            with cx.atomically():
                return calls.call(cx, Known(member.fget), [owner])
        return calls.call(cx, Known(member.fget), [owner])
    if isinstance(member, _TUPLE_FIELD):
        return sequences.item(cx, owner, cls._fields.index(name))  # type: ignore[attr-defined]
    if isinstance(member, types.FunctionType) and has_method(cx, owner, name, member):
        return bind(member, owner)
    if not _is_passive(member):
        raise Unsupported(
            f"`{name}` is a `{type(member).__name__}`, which has no native form", Remedy.LOCAL
        )
    value = read_field(cx, owner, name)
    was_loaded = isinstance(owner, Value) or (isinstance(owner, Record) and owner.pointer)
    is_slot = isinstance(member, types.MemberDescriptorType)
    if symbols.is_missing(value) and not (was_loaded or is_slot):
        value = MISSING if member is ABSENT else _of_constant(cx, cls, name)
    if symbols.is_missing(value) and (fallback := special_method(owner, "__getattr__")):
        return calls.call(cx, fallback, [Known(name)])
    return value


def _of_subclassed(cx: Context, array: Built, name: str) -> Symbol:
    """What a subclass of `ndarray` adds to it."""
    member, instance = class_member(class_of(array), name), cx.member(array.parts[2])
    if type(member) is property and member.fget:
        return calls.call(cx, Known(member.fget), [array])
    if isinstance(member, types.FunctionType) and (
        not array.pointer or has_method(cx, array.pointer, name, member)
    ):
        return bind(member, array)
    if isinstance(instance, Known):
        cx.make_subclasses()
        cx.ir.exit()  # on the path that this stands for, it is no subclass
    return _of_object(cx, instance, name)


def _is_passive(member: object) -> bool:
    """Whether reading through this class member runs no Python code."""
    if isinstance(member, classmethod):
        return isinstance(member.__func__, types.FunctionType)
    is_simple = isinstance(member, types.FunctionType | types.MemberDescriptorType | staticmethod)
    return is_simple or not hasattr(type(member), "__get__")


def has_method(cx: Context, owner: Symbol, name: str, function: object) -> bool:
    """Whether the instance leaves the method of its class in force, with a guard if it does."""
    ir = cx.ir
    if isinstance(owner, Built):
        return True
    if isinstance(owner, Record) and name in cx.heap.state.get(owner, {}):
        return False
    if isinstance(owner, Record) and not owner.pointer:
        return True
    pointer, examples = _pointer_and_examples(cx, owner)
    if any(name in getattr(example, "__dict__", ()) for example in examples):
        return False
    is_tracked = isinstance(owner, Record) and cx.heap.tracks(owner, name)
    if isinstance(owner, Record) and is_tracked:
        cx.heap.note_method(owner, name)
    else:
        cx.heap.note_memory_access(class_of(owner), name, is_write=False)
    with ir.at_entry() if is_tracked else ir.inside(ir.block):
        ir.guard(ir.emit(objects.HAS_METHOD, [pointer], BOOL, name=name, function=function))
    return True


def _of_builtin(cx: Context, owner: Symbol, name: str) -> Symbol:
    if symbols.is_built(owner, slice, range) and name in ("start", "stop", "step"):
        return owner.parts[("start", "stop", "step").index(name)]
    cls = class_of(owner)
    if not hasattr(cls, name) and (cls in _CLOSED or symbols.scalar_type(owner)):
        return MISSING
    member = cx.rules.member(owner, name)
    if isinstance(member, types.GetSetDescriptorType):
        return calls.call(cx, Known(member), [owner])
    return Built(getattr, (owner, lift(name)))


def _pointer_and_examples(cx: Context, owner: Symbol) -> tuple[Value, list[Any]]:
    if isinstance(owner, Record):
        assert owner.pointer
        return owner.pointer, [owner.example]
    assert isinstance(owner, Value) and isinstance(owner.type, Instance)
    return owner, list(cx.loader.examples_of(owner))


def read_field(cx: Context, owner: Symbol, name: str) -> Symbol:
    if isinstance(owner, Built):
        return MISSING
    if isinstance(owner, Record) and cx.heap.tracks(owner, name):
        return cx.heap.read(owner, name)
    cls, (pointer, examples) = class_of(owner), _pointer_and_examples(cx, owner)
    cx.heap.note_memory_access(cls, name, is_write=False)
    found = [peek(example, name) for example in examples]
    present = [value for value in found if value is not UNBOUND]  # a rare gap takes a side exit
    loaded = cx.ir.load_attribute(pointer, name)
    return cx.loader.load(loaded, present or found, (cls, name))


def write_field(cx: Context, owner: Symbol, name: str, value: Symbol) -> None:
    if isinstance(owner, Record) and cx.heap.tracks(owner, name):
        cx.heap.write(owner, name, value)
        return
    pointer, examples = _pointer_and_examples(cx, owner)
    former = [peek(example, name) for example in examples]
    cx.heap.drops.check(former, lambda: cx.ir.load_attribute(pointer, name))
    if any(would_gain(example, name) for example in examples):
        cx.heap.keep_order_of_additions(class_of(owner))
    if len(cx.rolled) > 1:  # a store to memory would dominate an inner loop
        sequences.unroll_loop_behind(cx, pointer, _HOT_LOOP_UNROLL)
    boxed = cx.box(value)
    cx.heap.note_memory_access(class_of(owner), name, is_write=True)
    sequences.note_stored(cx, (class_of(owner), name), value)
    cx.ir.node(objects.STORE_ATTRIBUTE, [pointer, boxed], name=name)
    cx.ir.deopt_state = None


def set_attribute(cx: Context, owner: Symbol, name: str, value: Symbol) -> None:
    owner = cx.member(owner)
    if cx.confinement:
        cx.confinement.check_write(owner, name)
    is_new = isinstance(owner, Record) and not owner.pointer
    if name in constants_of(class_of(owner)) and not is_new:
        cx.ir.exit()
    if not isinstance(owner, Known) and (hook := special_method(owner, "__setattr__")):
        calls.call(cx, hook, [Known(name), value])
    else:
        set_plainly(cx, owner, name, value)


def set_plainly(cx: Context, owner: Symbol, name: str, value: Symbol) -> None:
    """`object.__setattr__`"""
    cls = class_of(owner)
    if isinstance(owner, Known) or not is_plain_class(cls):
        raise symbols.no_native_form("assigning to an attribute of", owner)
    former = peek(owner.example, name) if isinstance(owner, Record) and owner.pointer else None
    if hasattr(type(former), "__del__"):  # which must run now, and not when the call ends
        raise Unsupported(f"`{name}` holds an object with `__del__`, so Python must replace it")
    member = class_member(cls, name)
    if type(member) is property and member.fset:
        calls.call(cx, Known(member.fset), [owner, value])
    elif isinstance(member, types.MemberDescriptorType):
        write_field(cx, owner, name, value)
    elif hasattr(type(member), "__set__"):
        raise Unsupported(
            f"`{name}` is a `{type(member).__name__}`, which has no native form", Remedy.LOCAL
        )
    elif cls.__dictoffset__:
        write_field(cx, owner, name, value)
    else:
        cx.ir.exit()
