"""The machine code of `inline_caches.finder`. Python would have to bind the method."""

from __future__ import annotations

from recursive.core.backends.cpython import fields
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import Local, Pointer, Reg
from recursive.core.backends.llvm.linker import Linked
from recursive.core.backends.llvm.runtime import Builtin, class_of, length_of, list_item, tuple_item
from recursive.core.sandbox.inline_caches import MAX_ENTRIES, CacheEntry

_ENTRIES, _NAME, _LEARN = object(), object(), object()
"""They stand for what each finder has to itself."""


def emit() -> Linked:
    rt = Builtin("find", _ENTRIES, _NAME, _LEARN, takes_keywords=False)
    rt.optimise_fully()
    owner, entries, none = rt.arguments.load_pointer(), rt.object(_ENTRIES), rt.object(None)
    found = Local(rt.null())
    with rt.range(0, length_of(entries)) as i:
        is_meant = _field(entry := list_item(entries, i), "cls").eq(class_of(owner))
        found.set(is_meant.choose(entry, found.get()))
    entry = found.get()
    with rt.when(~entry.is_null, likely=True), rt.when(_is_current(rt, entry), likely=True):
        run = rt.retain(_field(entry, "run"))
        rt.give_if(run.eq(none), run)
        with rt.when(_has_generic_look_up(rt, entry), likely=True):
            is_unshadowed = fields.own_attribute(rt, owner, rt.object(_NAME)).is_null
            rt.give_if(is_unshadowed, run, likely=True)
        rt.release(run)
        rt.give(rt.retain(none))
    with rt.when(entry.is_null & (length_of(entries) >= MAX_ENTRIES)):
        rt.give(rt.retain(none))
    rt.give(rt.call("PyObject_CallOneArg", rt.object(_LEARN), class_of(owner)))
    return rt.load()


def _field(entry: Pointer, name: str) -> Pointer:
    return tuple_item(entry, CacheEntry._fields.index(name))


def _is_current(rt: Builtin, entry: Pointer) -> Reg:
    def or_none(value: Pointer) -> Pointer:
        return value.is_null.choose(rt.object(None), value)

    member = or_none(rt.call("_PyType_Lookup", _field(entry, "cls"), rt.object(_NAME)))
    is_current, function = Local(member.eq(_field(entry, "member"))), _field(entry, "function")
    with rt.when(~function.eq(rt.object(None))):
        for part in abi.PyFunction:
            is_same = or_none(function.pointer_at(part)).eq(_field(entry, part.name.lower()))
            is_current.set(is_current.get() & is_same)
    return is_current.get()


def _has_generic_look_up(rt: Builtin, entry: Pointer) -> Reg:
    """A `__getattr__` does not matter to a method, but a property's error would lead to it."""
    cls, generic = _field(entry, "cls"), rt.object(object).pointer_at(abi.PyType.GET_ATTRIBUTE)
    is_generic = Local(cls.pointer_at(abi.PyType.GET_ATTRIBUTE).eq(generic))
    with rt.when(
        ~is_generic.get() & ~rt.has_class(_field(entry, "member"), property), likely=False
    ):
        hook = rt.object("__getattribute__")
        ours, objects = (rt.call("_PyType_Lookup", it, hook) for it in (cls, rt.object(object)))
        is_generic.set(ours.eq(objects))
    return is_generic.get()
