"""The machine code of `links.finder`. Python could test the same only by binding the method."""

from __future__ import annotations

from recursive.core.backends.cpython import fields
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import Local, Pointer, Reg
from recursive.core.backends.llvm.linker import Linked
from recursive.core.backends.llvm.runtime import Builtin, class_of, length_of, list_item, tuple_item
from recursive.core.sandbox.links import MAX_LINKS, Link

_LINKS, _NAME, _LEARN = object(), object(), object()
"""They stand for what each finder has to itself."""


def emit() -> Linked:
    rt = Builtin("find", _LINKS, _NAME, _LEARN, takes_keywords=False)
    rt.optimise_fully()
    owner, links, none = rt.arguments.load_pointer(), rt.object(_LINKS), rt.object(None)
    found = Local(rt.null())
    with rt.range(0, length_of(links)) as i:
        is_meant = _field(link := list_item(links, i), "cls").eq(class_of(owner))
        found.set(is_meant.choose(link, found.get()))
    link = found.get()
    with rt.when(~link.is_null, likely=True), rt.when(_is_current(rt, link), likely=True):
        run = rt.retain(_field(link, "run"))
        rt.give_if(run.eq(none), run)
        with rt.when(_has_generic_look_up(rt, link), likely=True):
            is_unshadowed = fields.own_attribute(rt, owner, rt.object(_NAME)).is_null
            rt.give_if(is_unshadowed, run, likely=True)
        rt.release(run)
        rt.give(rt.retain(none))
    with rt.when(link.is_null & (length_of(links) >= MAX_LINKS)):
        rt.give(rt.retain(none))
    rt.give(rt.call("PyObject_CallOneArg", rt.object(_LEARN), class_of(owner)))
    return rt.load()


def _field(link: Pointer, name: str) -> Pointer:
    return tuple_item(link, Link._fields.index(name))


def _is_current(rt: Builtin, link: Pointer) -> Reg:
    def or_none(value: Pointer) -> Pointer:
        return value.is_null.choose(rt.object(None), value)

    member = or_none(rt.call("_PyType_Lookup", _field(link, "cls"), rt.object(_NAME)))
    is_current, function = Local(member.eq(_field(link, "member"))), _field(link, "function")
    with rt.when(~function.eq(rt.object(None))):
        for part in abi.PyFunction:
            is_same = or_none(function.pointer_at(part)).eq(_field(link, part.name.lower()))
            is_current.set(is_current.get() & is_same)
    return is_current.get()


def _has_generic_look_up(rt: Builtin, link: Pointer) -> Reg:
    """A `__getattr__` does not matter to a method, but a property's error would lead to it."""
    cls, generic = _field(link, "cls"), rt.object(object).pointer_at(abi.PyType.GET_ATTRIBUTE)
    is_generic = Local(cls.pointer_at(abi.PyType.GET_ATTRIBUTE).eq(generic))
    with rt.when(~is_generic.get() & ~rt.has_class(_field(link, "member"), property), likely=False):
        hook = rt.object("__getattribute__")
        ours, objects = (rt.call("_PyType_Lookup", it, hook) for it in (cls, rt.object(object)))
        is_generic.set(ours.eq(objects))
    return is_generic.get()
