"""The kinds of object that an archive can hold. Each is described and remade in one place."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from recursive.annotations.declared import Declared, class_name
from recursive.archive.kinds import (
    callables,
    classes,
    code,
    data,
    declarations,
    functions,
    generated,
    generators,
    library,
    modules,
    ndarrays,
    recipes,
    reduced,
    values,
)
from recursive.archive.survey import Json, Survey, Unsavable
from recursive.core.base.unsaved import Unsaved
from recursive.core.objects.checkers import is_checker
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import nearest_base
from recursive.core.sandbox.proxies import Guarded
from recursive.slots import Slots

Describers = dict[type, Callable[[Survey, Any], Json]]

_NAMELESS: Describers = {
    modules.Unimported: library.describe_unimported,
    modules.Fork: modules.describe,
    code.SavedCode: code.describe,
    ndarrays.ArrayMemory: ndarrays.describe_memory,
    np.dtype: ndarrays.describe_dtype,
    np.generic: ndarrays.describe_scalar,
    recipes.PickleRecipe: recipes.describe,
    Declared: declarations.describe,
    Slots: declarations.describe_slots,
    Enum: generated.describe_member,
}
"""By base class. These are saved by value, even if a library has a name for them."""
_BY_BASE: Describers = {
    type: classes.describe,
    ModuleType: modules.describe,
    np.ndarray: ndarrays.describe,
}
_BY_CLASS: Describers = {**callables.DESCRIBERS, **generators.DESCRIBERS, **values.DESCRIBERS}


def describe(survey: Survey, value: Any) -> Json:
    """The record of an object. Raises `Unsavable`."""
    cls = type(value)
    if cls is Unsaved:  # a loaded program already does without it
        raise Unsavable(value._unsaved[1], blocks=False)
    if cls is Unsavable:
        raise value
    if cls is Guarded and type(value.original) in values.DESCRIBERS:  # such as an `attrgetter`
        return describe(survey, value.original)
    if base := nearest_base(cls, _NAMELESS):
        return _NAMELESS[base](survey, value)
    if is_checker(value):
        return functions.describe_checked(survey, value)
    if record := library.describe(survey, value):
        return record
    if cls is FunctionType:
        is_stored = not (is_library(value) or callables.is_ours(value))
        return (functions.describe if is_stored else callables.describe_decorated)(survey, value)
    if describer := _BY_CLASS.get(cls):
        return describer(survey, value)
    if base := nearest_base(cls, _BY_BASE):
        return _BY_BASE[base](survey, value)
    if record := reduced.describe(survey, value) or data.describe(survey, value):
        return record
    raise Unsavable(f"a `{class_name(cls)}`, whose state is not in Python")
