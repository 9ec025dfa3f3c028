"""`@script` on a class: members that run compiled code on the user's own instances.

Each method is replaced by one that compiles at its first call, and is then the function's
trampoline. Nothing is kept in an instance. The compiler's look-ups see the members as they were
written (`core/objects/mro.py`), so compiled code inlines them as it does any others.
"""

from __future__ import annotations

import inspect
from types import MethodType
from typing import Any

from recursive.binding.callables import ScriptMethod
from recursive.binding.in_place.classes import ScriptedClass, compile_in_place
from recursive.binding.in_place.definitions import ScriptedDefinition
from recursive.binding.in_place.members import Member, ScriptMember, uncompiled
from recursive.core.support.errors import ArgumentError

__all__ = [
    "ABSENT",
    "COMPILER",
    "ClassGuard",
    "CompileError",
    "CompilerWarning",
    "Crossing",
    "Dispatcher",
    "FunctionMember",
    "InPlace",
    "InPlaceFunction",
    "Options",
    "OverloadedDispatcher",
    "ScriptFunction",
    "ScriptMember",
    "ScriptedDefinition",
    "Session",
    "as_written",
    "bind_as_function",
    "call_without_binding",
    "class_member",
    "class_members",
    "compile_in_place",
    "compiler_at_work",
    "declared_overloads",
    "definers",
    "export",
    "functions_in",
    "has_only_attributes",
    "inherit_vectorcall",
    "is_compiled_in_place",
    "is_disabled",
    "is_dunder",
    "is_exported",
    "is_housekeeping",
    "is_library",
    "is_unused",
    "method_in_place",
    "overloaded_names",
    "own_members",
    "scripted_class",
    "super_member",
    "tidy",
    "uncompiled",
    "user_functions_in",
    "written_form",
]


def scripted_class(cls: type) -> ScriptedClass | None:
    """The `ScriptedClass` of the first class in the MRO that has a member compiled in place."""
    members = (member for base in cls.__mro__ for member in list(vars(base).values()))
    if found := next((it.scripted for it in members if issubclass(type(it), Member)), None):
        found.find_sources()
    return found


def is_compiled_in_place(cls: type, name: str) -> bool:
    return issubclass(type(inspect.getattr_static(cls, name, None)), Member)


def method_in_place(target: object) -> ScriptMethod | None:
    """A bound method that is compiled in place as a `ScriptMethod`, which has `explain` and kin."""
    if type(target) is MethodType and isinstance(member := target.__func__, ScriptMember):
        return ScriptMethod(member._dispatcher, MethodType(member.original, target.__self__))
    return None


def as_written(target: Any) -> Any:
    """The user's own function or bound method, for one that is compiled in place."""
    if type(target) is MethodType and isinstance(member := target.__func__, ScriptMember):
        if member.is_overloaded:
            raise ArgumentError(
                f"`{member.name}` stands for several methods\n"
                "hint: pass one of those, or the instance"
            )
        member.scripted.find_sources()
        return MethodType(member.written, target.__self__)
    return target.written if isinstance(target, ScriptMember) else target
