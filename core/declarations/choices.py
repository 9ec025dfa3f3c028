"""Remember which overload takes which arguments, where classes, dtypes and shapes decide that."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Hashable, Sequence
from enum import EnumType
from types import FunctionType
from typing import Any

import numpy as np

from recursive.annotations.declared import ANYTHING, Declared, InstanceOf, OneOfValues
from recursive.annotations.signatures import Signature
from recursive.core.declarations import Overloads
from recursive.core.objects.instances import SCALARS

_MAX_KEYS = 256


class ChoiceCache:
    """For calls by position with only numbers, strings and arrays."""

    def __init__(self, overloads: Overloads) -> None:
        signatures = [signature for signature, _ in overloads.candidates]
        self._is_on, self._has_sizes = all(map(_goes_by_form, signatures)), overloads.asks_for_sizes
        firsts = (next(iter(it.declared.values()), None) for it in signatures)
        self._skipped = int(all(first is ANYTHING for first in firsts))  # as `self` is
        self.chosen: dict[Hashable, FunctionType] = {}

    def key(self, args: Sequence[Any]) -> Hashable:
        """None if the choice cannot be remembered."""
        key: list[object] = [len(args)]
        for value in args[self._skipped :]:
            if (cls := type(value)) is np.ndarray:
                key.append((value.dtype, value.shape if self._has_sizes else value.ndim))
            elif cls in SCALARS:
                key.append(cls)
            else:
                return None
        return tuple(key) if self._is_on else None

    def add(self, key: Hashable, fn: FunctionType) -> None:
        if key is not None and len(self.chosen) < _MAX_KEYS:
            self.chosen[key] = fn


def _goes_by_form(signature: Signature) -> bool:
    """A default that does not fit passes all the same, unlike the rest of its class."""
    for name, parameter in signature.python.parameters.items():
        declared, default = signature.declared[name], parameter.default
        if _goes_by_value(declared) or (
            default is not parameter.empty and declared.mismatch(default)
        ):
            return False
    return True


def _goes_by_value(declared: Declared) -> bool:
    if isinstance(declared, InstanceOf):
        return type(declared.cls) not in (type, ABCMeta, EnumType)
    return isinstance(declared, OneOfValues) or any(map(_goes_by_value, declared.parts))
