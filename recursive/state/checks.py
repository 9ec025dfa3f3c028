"""Hold the values in slots to what is declared of them."""

from __future__ import annotations

import enum
import functools
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from recursive.annotations.declared import Declared, Mismatch, arrays_in, describe, optional
from recursive.annotations.shapes import NamedSizes
from recursive.core.declarations import constants_of, declared_attributes
from recursive.core.objects.directives import Scripted
from recursive.core.objects.instances import SCALARS, attributes, is_module_class, with_nested
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.errors import ArgumentError
from recursive.slots import ModuleRecord, Owner, Slots, unwrap

_CONSTANTS = (
    *(*SCALARS, enum.Enum, np.dtype, np.ufunc, type(np.sum)),
    *(functools.partial, Scripted, tuple, list),
)
_MAX_FOR_ONE_ANNOTATION = 10
UNTRUE = "if the annotation is untrue, script with check_types=False"


def checked_names(given: Any, option: str, expected: str) -> list[str]:
    """The value of an option that takes one string or several."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str):
            raise ArgumentError(f"{option}: expected {expected}, found {describe(name)}")
    return names


class Violation(NamedTuple):
    """A mismatch in the value at `path`. The class or function `owner` annotates that as `name`."""

    mismatch: Mismatch
    path: str
    owner: Any
    name: str

    def __str__(self) -> str:
        return self.mismatch.describe(self.path)


def refuse(violations: Iterable[Violation]) -> None:
    """Raise one error for them all, if there are any. They are listed by their annotations."""
    shown: dict[tuple[Any, str], list[str]] = {}
    counts: Counter[tuple[Any, str]] = Counter()
    for violation in violations:
        counts[key := (violation.owner, violation.name)] += 1
        if counts[key] <= _MAX_FOR_ONE_ANNOTATION:
            shown.setdefault(key, []).append(str(violation))
    if not shown:
        return
    from recursive.core.declarations.places import place_of  # late: only an error needs it

    lines = []
    for key, listed in shown.items():
        lines += listed
        if more := counts[key] - len(listed):
            lines.append(f"  and {more} more")
        if place := place_of(*key):
            lines.append(f"  annotated at {place}")
    raise ArgumentError("\n".join([*lines, f"hint: {UNTRUE}"]))


def first_violations(record: ModuleRecord[Owner]) -> Iterator[Violation]:
    """What is wrong with an object's slots. One that starts as None may be None again."""
    held = attributes(record.target)
    for name in {**declared_attributes(type(record.target)), **record.slots.declared}:
        if name not in held or (declared := _declared(record, record.slots, name)) is None:
            continue
        if held[name] is None:
            record.slots.declared[name] = optional(declared)
        else:
            yield from _violations(record, name, declared, held[name])


def _violations(
    record: ModuleRecord[Owner], name: str, declared: Declared, value: Any
) -> Iterator[Violation]:
    for mismatch in declared.mismatches(value, NamedSizes()):
        yield Violation(mismatch, f"{record.place}.{name}", type(record.target), name)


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
    if declared:
        refuse(_violations(record, name, declared, value))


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
    is_shaped = any(array.shape for array in arrays_in(declared))
    return cls is np.ndarray and not (is_shaped or declared.mismatch(value))


def _declared(record: ModuleRecord[Owner], slots: Slots, name: str) -> Declared | None:
    cls = type(record.target)
    declared = slots.declared.get(name) or declared_attributes(cls).get(name)
    member = class_member(cls, name)
    if declared and _is_of_descriptor(declared, member):
        return None
    return optional(declared) if declared and member is None else declared


def _is_of_descriptor(declared: Declared, member: object) -> bool:
    """As in `rate: Positive = Positive()`, which says nothing of what the instance stores."""
    classes = tuple(cls for cls in declared.sure_classes if hasattr(cls, "__get__"))
    return isinstance(member, classes)


def is_constant(value: object) -> bool:
    if isinstance(value, type):  # the usual spellings of a dtype
        return value in (bool, int, float, complex) or issubclass(value, np.generic)
    return isinstance(value, _CONSTANTS) or inspect.isroutine(value)
