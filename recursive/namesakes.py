"""Let a loaded program take arguments of the classes that its own were remade from.

Without this, `colour is Colour.RED` would be false for the caller's own `Colour.RED`.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

from recursive.annotations.declared import InstanceOf, Mismatch
from recursive.objects import attributes, instance_dict, is_module_class


def full_name(cls: type) -> tuple[str, str]:
    return cls.__module__, cls.__qualname__


@dataclass(frozen=True)
class InstanceOfNamesake(InstanceOf):
    """A remade class, as a declared type. An instance of the original passes too."""

    def mismatch(self, value: Any) -> Mismatch | None:
        names = map(full_name, type(value).__mro__)
        return None if full_name(self.cls) in names else Mismatch(self, value)


class Namesakes(dict[tuple[str, str], type]):
    """The remade classes of a session, by their full names."""

    def counterpart(self, value: Any) -> Any:
        """The same member, an equal named tuple, or an object with the very same `__dict__`."""
        cls = type(value)
        remade: Any = self.get(full_name(cls), cls)
        if remade is cls:
            return value
        if issubclass(cls, enum.Enum) and issubclass(remade, enum.Enum):
            return remade(value._value_) if issubclass(cls, enum.Flag) else remade[value._name_]
        if issubclass(cls, tuple) and issubclass(remade, tuple):
            return tuple.__new__(remade, map(self.counterpart, value))
        is_plain = is_module_class(cls) and is_module_class(remade) and remade.__dictoffset__
        if is_plain and cls.__dictoffset__ and len(attributes(value)) == len(instance_dict(value)):
            twin = object.__new__(remade)
            object.__setattr__(twin, "__dict__", instance_dict(value))
            return twin
        return value
