"""With `RECURSIVE_DISABLE`, a program written for compiled models runs on the originals."""

from __future__ import annotations

from typing import Any, TypeVar

from recursive.core.objects.instances import Addition, is_model_class
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.switches import is_on

T = TypeVar("T")


def is_disabled() -> bool:
    return is_on("DISABLE")


class _CallsForward(Addition):
    """A `__call__` with no frame of its own, so that a debugger steps straight into `forward`."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else instance.forward


def left_callable(target: T, cls: type) -> T:
    """`target` itself. Calling an instance of `cls` runs `forward`, as it would once compiled."""
    has_forward = class_member(cls, "forward") is not ABSENT
    if is_model_class(cls) and has_forward and class_member(cls, "__call__") is ABSENT:
        type.__setattr__(cls, "__call__", _CallsForward())
    return target
