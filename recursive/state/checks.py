"""Hold the values in slots to what is declared of them."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from recursive.annotations.declared import Declared, Mismatch, describe, optional
from recursive.core.declarations import constants_of, declared_attributes
from recursive.core.objects.directives import Scripted
from recursive.core.objects.instances import (
    SCALARS,
    attributes,
    containers_in,
    is_module_class,
    items_in,
    with_nested,
)
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.errors import ArgumentError
from recursive.slots import ModuleRecord, Owner, Slots, unwrap

_CONSTANTS = (
    *(*SCALARS, enum.Enum, np.dtype, np.ufunc, type(np.sum)),
    *(functools.partial, Scripted, tuple, list),
)


def checked_names(given: Any, option: str, expected: str) -> list[str]:
    """The value of an option that takes one string or several."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str):
            raise ArgumentError(f"{option}: expected {expected}, found {describe(name)}")
    return names


def type_error(mismatch: Mismatch, where: str) -> ArgumentError:
    hint = "hint: if the annotation is untrue, script with check_types=False"
    return ArgumentError(f"{mismatch.describe(where)}\n{hint}")


def first_value_errors(
    record: ModuleRecord[Owner], check_types: bool
) -> Iterator[tuple[str, ArgumentError]]:
    """What is wrong with an object's slots. One that starts as None may be None again."""
    cls, held = type(record.target), attributes(record.target)
    for name in sorted(constants_of(cls)):
        value = held.get(name, class_member(cls, name))
        if value is not ABSENT and (name in held or not inspect.isdatadescriptor(value)):
            yield from ((name, error) for error in _constant_errors(value, record, name))
    if not check_types:
        return
    for name in {**declared_attributes(cls), **record.slots.declared}:
        if name not in held or (declared := _declared(record, record.slots, name)) is None:
            continue
        if held[name] is None:
            record.slots.declared[name] = optional(declared)
        elif mismatch := declared.mismatch(held[name]):
            yield name, type_error(mismatch, f"{record.place}.{name}")


def frozen_error(where: str) -> ArgumentError:
    hint = "hint: change the module that it came from, and freeze or trace that again"
    return ArgumentError(
        f"{where} is a constant of a frozen module or a trace, and cannot change\n{hint}"
    )


def check_rebindable(record: ModuleRecord[Owner], name: str) -> None:
    if name in constants_of(type(record.target)) and name not in record.slots.frozen:
        raise ArgumentError(
            f"{record.place}.{name} is a constant, and cannot be changed\n"
            "hint: take it out of `Final` or `__constants__`, or set it before scripting"
        )
    check_changeable(record, name)


def check_changeable(record: ModuleRecord[Owner], name: str) -> None:
    """Whether the items of the container in a slot may change. Those of a `Final` one may."""
    if name in record.slots.frozen:
        raise frozen_error(f"{record.place}.{name}")
    held = with_nested(attributes(record.target).get(name)) if _is_authored(record) else ()
    if any(is_module_class(type(unwrap(part))) for part in held):
        raise ArgumentError(
            f"{record.place}.{name} is a compiled submodule, and cannot be replaced\n"
            "hint: change its state, as with `load_state_dict`, or make a new module"
        )


def check_deletable(record: ModuleRecord[Owner], name: str) -> None:
    if _is_authored(record):
        raise ArgumentError(f"{record.place}.{name} cannot be deleted from a ScriptModule subclass")
    check_rebindable(record, name)


def _is_authored(record: ModuleRecord[Owner]) -> bool:
    return class_member(type(record.target), "__is_sealed__") is True


def check_mode(record: ModuleRecord[Owner], value: Any) -> None:
    """Check a value for `training`, unless the class uses that name for something else."""
    held = attributes(record.target).get("training", class_member(type(record.target), "training"))
    is_ours = held is ABSENT or type(held) is bool
    if is_ours and record.session.check_types and not isinstance(value, (bool, np.bool_)):
        raise ArgumentError(f"{record.place}.training: expected bool, found {describe(value)}")


def check_assignment(record: ModuleRecord[Owner], slots: Slots, name: str, value: Any) -> None:
    """Check a value for the slot `name`, as `slots` describes it."""
    kind = slots.kinds.get((name,))
    if kind and value is not None and not isinstance(value, np.ndarray):
        expected = f"expected np.ndarray or None for a {kind.value}"
        raise ArgumentError(f"{record.place}.{name}: {expected}, found {describe(value)}")
    declared = _declared(record, slots, name) if record.session.check_types else None
    if declared and (mismatch := declared.mismatch(value)):
        raise type_error(mismatch, f"{record.place}.{name}")


def accepts_all_like(record: ModuleRecord[Owner], name: str, value: Any) -> bool:
    """Whether the slot takes every value of this one's class and, for a plain array, dtype."""
    cls, slots = type(value), record.slots
    if name == "training" and cls is not bool:
        return False
    if (name,) in slots.kinds and not (value is None or issubclass(cls, np.ndarray)):
        return False
    declared = _declared(record, slots, name) if record.session.check_types else None
    if declared is None or issubclass(cls, declared.sure_classes):
        return True
    return cls is np.ndarray and not declared.mismatch(value)


def _declared(record: ModuleRecord[Owner], slots: Slots, name: str) -> Declared | None:
    cls = type(record.target)
    declared = slots.declared.get(name) or declared_attributes(cls).get(name)
    return optional(declared) if declared and class_member(cls, name) is None else declared


def _constant_errors(value: Any, record: ModuleRecord[Owner], name: str) -> Iterator[ArgumentError]:
    items = (item for container in containers_in(value) for item in items_in(container))
    if _is_state(value) or any(map(_is_state, items)):
        return  # it keeps its kind, and merely cannot be rebound
    for part in with_nested(value):
        if not is_constant(part):
            found = describe(value) + (f" holding {describe(part)}" if part is not value else "")
            yield ArgumentError(
                f"{record.place}.{name} is not a valid constant: expected a bool, number, string, "
                f"None, dtype, enum or function, or a tuple or list of these, found {found}\n"
                "hint: take it out of `Final` or `__constants__`"
            )
            return


def _is_state(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_module_class(type(unwrap(value)))


def is_constant(value: object) -> bool:
    if isinstance(value, type):  # the usual spellings of a dtype
        return value in (bool, int, float, complex) or issubclass(value, np.generic)
    return isinstance(value, _CONSTANTS) or inspect.isroutine(value)
