"""Which functions need the base tier, because it does something for them that Python does not.

Those are the ones that use `is_scripting`, `@unused`, overloads or a gradient, read `training`,
assign a constant, or could ask whether a handle is its object; those that a sandbox confines; and
loaded or traced ones, which have no original. An original calls only originals, so all that may
call one of them need it too. Calls are found by name, and the answer errs towards yes.
"""

from __future__ import annotations

import builtins
import dis
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from recursive.core.analysis.mentions import imported_by, mentions_of, with_module_members
from recursive.core.datamodel.hooks import declared
from recursive.core.declarations import constants_of, overload_stubs
from recursive.core.objects.directives import Scripted, ScriptedObject, is_scripting, is_unused
from recursive.core.objects.instances import is_module_class
from recursive.core.objects.introspection import (
    CONSTRUCTORS,
    captured_by,
    code_objects,
    is_class,
    is_dunder,
    is_module,
)
from recursive.core.objects.libraries import user_bases, user_functions_in
from recursive.core.objects.mro import ABSENT
from recursive.core.objects.stored import stored_in
from recursive.core.support.reachable import reachable

if TYPE_CHECKING:
    from recursive.core.base.program import Program

_EXTENSIONS = (is_scripting, operator.is_, operator.is_not)
_NAMES = frozenset(fn.__name__ for fn in _EXTENSIONS)
_LABELS = ("__hash__", "__repr__", "__str__")
"""Any `id` will do for these, or else it is the object's own."""
_ANYONE = object()
"""The caller of what Python or a library may call, with no name being spelled."""


def needing_base_tier(program: Program) -> set[FunctionType]:
    """Of the functions that the program has found."""
    functions = program.hierarchy.surveyed()
    classes = [base for cls in list(program.classes) for base in user_bases(cls)]
    overloaded = {name for cls in classes for name in vars(cls).get("__overloads__", ())}
    extended: list[object] = [fn for fn in functions if _is_extended(program, fn, overloaded)]
    if not extended:
        return set()
    callers = _callers(functions, classes)

    def callers_of(fn: object) -> list[object]:
        is_entry = type(fn) is FunctionType and fn.__code__ in program.entries
        return callers.get(fn) or ([] if is_entry else [_ANYONE])

    found = reachable(extended, callers_of)
    return {fn for fn in functions if fn in found or _ANYONE in found}


def _callers(functions: list[FunctionType], classes: list[type]) -> dict[object, list[object]]:
    callers: dict[object, list[object]] = defaultdict(list)
    naming: dict[str, list[FunctionType]] = defaultdict(list)
    for fn in functions:
        mentions = mentions_of(fn.__code__)
        for name in mentions.names | mentions.quoted:
            naming[name].append(fn)
        for value in _named_by(fn):
            for callee in user_functions_in(value):
                callers[callee].append(fn)
    reflective = [fn for fn in functions if mentions_of(fn.__code__).is_reflective]
    for cls in classes:
        for name, member in list(vars(cls).items()):
            for method in user_functions_in(member):
                callers[method] += [_ANYONE] if is_dunder(name) else [*naming[name], *reflective]
    return callers


def _named_by(fn: FunctionType) -> Iterator[object]:
    mentions, namespace = mentions_of(fn.__code__), fn.__globals__
    named = [namespace[name] for name in mentions.globals if name in namespace]
    held = [*captured_by(fn).values(), *(fn.__defaults__ or ())]
    return with_module_members([*named, *held, *imported_by(fn)], mentions.names)


def _is_extended(program: Program, fn: FunctionType, overloaded: set[str]) -> bool:
    if stored_in(fn.__globals__) or program.sandbox_for(fn) or is_unused(fn) or overload_stubs(fn):
        return True
    mentions = mentions_of(fn.__code__)
    return (
        not mentions.names.isdisjoint(_NAMES | overloaded)
        or any(
            program.is_intrinsic(it) or _is_extension(it) or _is_way_in(it, fn)
            for it in _named_by(fn)
        )
        or (fn.__name__ not in CONSTRUCTORS and _may_assign_constant(program, fn))
        or any(_has_extended_step(fn, code) for code in code_objects(fn.__code__))
    )


def _is_extension(value: object) -> bool:
    return any(value is extension for extension in _EXTENSIONS)


def _is_way_in(value: Any, fn: FunctionType) -> bool:
    """Whether the original would recurse by its scripted name, with our frames at each level."""
    is_own = issubclass(type(value), Scripted) and getattr(value, "original", None) is fn
    return is_own and bool(value.adds_frames)


def _may_assign_constant(program: Program, fn: FunctionType) -> bool:
    mentions = mentions_of(fn.__code__)
    constants = {name for cls in list(program.classes) for name in declared(constants_of, cls)}
    is_reflective = not mentions.globals.keys().isdisjoint(("setattr", "delattr"))
    return bool(constants if is_reflective else constants & mentions.changed)


def _has_extended_step(fn: FunctionType, code: CodeType) -> bool:
    has_is = dis.opmap["IS_OP"] in code.co_code[::2]
    if not has_is and {"training", "id"}.isdisjoint(code.co_names):
        return False
    steps = list(dis.get_instructions(code))
    for index, step in enumerate(steps):
        if step.opname == "IS_OP" and (step.is_jump_target or _may_be_module(fn, steps[:index])):
            return True
        if (step.opname, step.argval) == ("LOAD_ATTR", "training"):
            return True
        if (step.opname, step.argval) == ("LOAD_GLOBAL", "id") and not (
            fn.__name__ in _LABELS
            and steps[index + 1].argval == "self"
            and "CALL" in steps[index + 2].opname
        ):
            return True
    return False


def _may_be_module(fn: FunctionType, steps: Sequence[dis.Instruction]) -> bool:
    """Whether the value that these steps end with could be a handle, or the object of one."""
    value = _last_value(fn, steps)
    cls = type(value)
    return value is ABSENT or is_module_class(cls) or issubclass(cls, ScriptedObject)


def _last_value(fn: FunctionType, steps: Sequence[dis.Instruction]) -> object:
    """A constant, a global, or a member of a global class or module. Otherwise `ABSENT`."""
    last = steps[-1]
    if last.opname == "LOAD_CONST":
        return last.argval
    if last.opname == "LOAD_GLOBAL":
        return fn.__globals__.get(last.argval, vars(builtins).get(last.argval, ABSENT))
    if last.opname == "LOAD_ATTR" and not last.is_jump_target:
        owner = _last_value(fn, steps[:-1])
        if is_class(owner) or is_module(owner):
            return vars(owner).get(last.argval, ABSENT)
    return ABSENT
