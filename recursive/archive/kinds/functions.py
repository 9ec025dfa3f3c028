"""Python functions: their code, globals, cells, defaults, declared types and marks."""

from __future__ import annotations

import inspect
from types import CellType, FunctionType
from typing import no_type_check

from recursive.annotations.declared import ANYTHING, Declared
from recursive.annotations.signatures import is_enforced
from recursive.archive.kinds.code import Codes
from recursive.archive.kinds.declarations import is_kept
from recursive.archive.kinds.modules import Packages
from recursive.archive.stubs import StoredCode
from recursive.archive.survey import Json, Saved, Survey, Unsavable
from recursive.archive.table import Fields, Making, remakes
from recursive.core.declarations import overload_stubs, signature_of
from recursive.core.objects.checkers import STAND_IN_PATH, is_checkers_own
from recursive.core.objects.directives import is_ignored, is_unused
from recursive.core.objects.gradients import follow_defaults
from recursive.core.objects.introspection import cells_of, is_dunder
from recursive.core.objects.stored import OVERLOADS
from recursive.core.sandbox.members import is_special
from recursive.core.support.remedies import Remedy

_SAVED_DUNDERS = ("__isabstractmethod__", "__wrapped__")


def describe(survey: Survey, fn: FunctionType) -> Json:
    if is_unused(fn):
        raise Unsavable(f"`{fn.__qualname__}`, which is marked @unused", blocks=False)
    if is_ignored(fn):
        raise Unsavable(f"`{fn.__qualname__}`, which is marked @ignore", blocks=True)
    survey.helper(Packages).check_size(fn)
    follow_defaults(fn)
    code = survey.essential(survey.helper(Codes).of(fn))
    cells = sorted(cells_of(fn).items())
    signature = signature_of(fn, _owner_of(survey.current))
    declared = {**signature.declared, "return": signature.result}
    marks = {name: it for name, it in vars(fn).items() if _is_attribute_name(name)}
    with survey.aside():
        stubs = survey.values(overload_stubs(fn))
    state = {
        "defaults": survey.values(fn.__defaults__ or ()),
        "keyword_defaults": survey.named(fn.__kwdefaults__ or {}),
        "declared": {name: survey.item(it) for name, it in declared.items() if it is not ANYTHING},
        "is_unchecked": not is_enforced(fn),
        "overloads": stubs,
        "attributes": survey.members(marks),
    }
    return {
        "kind": "function",
        "code": code,
        "name": fn.__name__,
        "qualname": fn.__qualname__,
        "doc": fn.__doc__ if type(fn.__doc__) is str else None,
        "cells": [survey.item(cell, name, name) for name, cell in cells],
        "state": {key: value for key, value in state.items() if value},
    }


def describe_checked(survey: Survey, wrapper: FunctionType) -> Json:
    """A stand-in with the marks of a type checker's wrapper, and with its checks."""
    from recursive.core.declarations import checked

    checker, label = checked.Checker(wrapper), checked.label_of(wrapper)
    signature = checker.checks.signature
    with survey.aside():
        survey.item(signature.function)  # from here, so that its hints may name the class
        hints = {**signature.declared, "return": signature.result}.items()
        lost = [*checker.opaque, *(name for name, it in hints if not is_kept(survey, it))]
    if lost and not checker.is_idle:
        reason = f"{label}, where only its type checker can test the annotation of `{lost[0]}`"
        raise Unsavable(reason, blocks=True, hint=Remedy.TEST_IN_CODE.value)
    stand_in = checked.stand_in_to_store(wrapper, checker)
    marks = {name: it for name, it in vars(wrapper).items() if not is_checkers_own(name)}
    with survey.aside():
        survey.item(inspect.unwrap(stand_in))  # likewise, since it may be a copy
    vars(stand_in).update(marks)
    record = describe(survey, stand_in)
    record["code"].record["path"] = f"{STAND_IN_PATH} of {label}>"  # the same in every process
    return record


def _owner_of(item: Saved | None) -> type | None:
    """The class that a function was found in, which its hints may name."""
    for _ in range(3):  # it may be behind a descriptor
        if (item := item and item.holder) and isinstance(item.original, type):
            return item.original
    return None


def _is_attribute_name(name: object) -> bool:
    if type(name) is not str or name == OVERLOADS:
        return False
    return name in _SAVED_DUNDERS or not (is_dunder(name) and is_special(name))


@remakes("function")
def _function(fields: Fields) -> Making:
    fn = fields.value("code", StoredCode).function(fields.values("cells", CellType))
    fn.__name__, fn.__qualname__ = fields.text("name"), fields.text("qualname")
    fn.__doc__ = fields.value("doc", str | None)
    yield fn
    state = fields.state
    fn.__defaults__ = tuple(state.values("defaults")) or None
    fn.__kwdefaults__ = state.members("keyword_defaults") or None
    fn.__annotations__ = state.members("declared", Declared)
    attributes, stubs = state.members("attributes"), state.values("overloads", FunctionType)
    if len(fn.__defaults__ or ()) > fn.__code__.co_argcount:
        raise ValueError("it has more defaults than parameters")
    if not all(map(_is_attribute_name, attributes)):
        raise ValueError("it has an attribute that a function may not be given")
    vars(fn).update(attributes, **{OVERLOADS: tuple(stubs)} if stubs else {})
    if state.flag("is_unchecked"):
        no_type_check(fn)
