"""`is`, `id` and `type`, which look at a tracer and not at its value.

`is` cannot be hooked. Its operands are looked up as the function starts, and if they may be
arrays, the call is recorded again with one tracer for each array, and guards on which are one.
"""

from __future__ import annotations

import enum
import inspect
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.ir import Value
from recursive.core.objects.mro import ABSENT
from recursive.markers import MarkedArray
from recursive.tracing.bytecode import Operand, summary_of
from recursive.tracing.tracers import ARRAYS, NUMBERS, Tracer, plain

if TYPE_CHECKING:
    from recursive.tracing.recording import Recording

_MAY_GIVE_THEIR_OPERAND = """
    array asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray astype atleast_1d
    atleast_2d atleast_3d conj conjugate diff nan_to_num real real_if_close require squeeze
"""


class IdentityTests(enum.Flag):
    """What the code may test the identity of."""

    NOTHING = 0
    ARRAYS = enum.auto()
    SINGLETONS = enum.auto()
    """Bools and dtypes."""


class Identities:
    def __init__(self, recording: Recording, kept: IdentityTests) -> None:
        self._recording = recording
        self.kept = kept
        """What keeps its identity in this run."""
        self.compared = IdentityTests.NOTHING
        self._lasting: dict[int, tuple[Tracer, Value]] = {}
        """The arrays in the inputs and the state, by `id`."""
        self._numbered: dict[int, Tracer] = {}
        """The arrays that `id` was called on."""

    def close(self) -> None:
        self._lasting.clear()
        self._numbered.clear()

    def note_tests(self, frame: FrameType) -> None:
        if not {"is_", "is_not"}.isdisjoint(frame.f_code.co_names):
            self.compared |= IdentityTests.ARRAYS
        for operands in summary_of(frame.f_code).identity_tests:
            left, right = (look_up(operand, frame) for operand in operands)
            kinds = _kinds(left) & _kinds(right)
            are_tracers = all(issubclass(type(it), Tracer) for it in (left, right))
            if kinds is IdentityTests.ARRAYS and are_tracers and left._value is not right._value:
                self._recording.guards.distinct(left._node, right._node)
            else:
                self.compared |= kinds

    def lasting(self, tracer: Tracer, node: Value) -> Tracer:
        """The one tracer for an array in the inputs or the state, which `node` is as it comes."""
        if IdentityTests.ARRAYS not in self.kept:
            return tracer
        first, original = self._lasting.setdefault(id(tracer._value), (tracer, node))
        if first is not tracer:
            self._recording.guards.identical(node, original)
        return first

    def result(self, tracer: Any, operands: list[Tracer], name: str | None) -> Any:
        """The one tracer for the result of the function `name`, or of an untraced one if None."""
        if not issubclass(type(tracer), Tracer) or not _kinds(tracer) & self.kept:
            return tracer
        if not isinstance(tracer._value, np.ndarray):
            return self._recording.force(tracer, "testing it with `is`")
        if name is None or name in _MAY_GIVE_THEIR_OPERAND.split():
            for operand in (it for it in operands if isinstance(it._value, np.ndarray)):
                self._guard(tracer, operand)
                if operand._value is tracer._value:
                    return operand
        return tracer

    def finish(self) -> None:
        self._recording.guards.all_distinct([node for _, node in self._lasting.values()])

    def id_of(self, subject: Any, /) -> int:
        if not issubclass(type(subject), Tracer):
            return id(subject)
        if isinstance(subject._value, np.ndarray) and self._recording.is_listening:
            if all(subject is not other for other in self._numbered.values()):
                for other in self._numbered.values():
                    self._guard(subject, other)
            self._numbered.setdefault(id(subject._value), subject)
            self._recording.speller.ids[id(subject._value)] = subject._node
        return id(subject._value)

    def type_of(self, subject: Any) -> type:
        if not issubclass(type(subject), Tracer):
            return type(subject)
        cls, recording = type(subject._value), self._recording
        if issubclass(cls, MarkedArray):  # compiled code sees it as a plain array
            recording.fix_class(subject)
        elif issubclass(cls, (*ARRAYS, *NUMBERS)) and recording.is_listening:
            recording.guards.gives(type, subject._node, cls)
        return cls

    def _guard(self, one: Tracer, other: Tracer) -> None:
        guards = self._recording.guards
        guard = guards.identical if one._value is other._value else guards.distinct
        guard(one._node, other._node)


def proxy_for_type(identities: Identities) -> type:
    """A proxy for `type`. It is a class, since code also uses `type` as one."""

    class Meta(type):
        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            found = identities.type_of(plain(*args)) if len(args) == 1 else type(*args, **kwargs)
            return cls if found is type else found

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, type)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return issubclass(subclass, type)

    return Meta("type", (type,), {})


def look_up(operand: Operand | None, frame: FrameType) -> Any:
    """The value of an operand, or `ABSENT` if only running code could tell."""
    if operand is None or operand.root is None:
        return operand.constant if operand else ABSENT
    if operand.is_global:
        value = frame.f_globals.get(operand.root, frame.f_builtins.get(operand.root, ABSENT))
    else:
        value = frame.f_locals.get(operand.root, ABSENT)
    for name in operand.attributes:
        owner = plain(value)
        if issubclass(type(owner), enum.EnumType):
            return owner
        value = plain(inspect.getattr_static(owner, name, ABSENT))
        is_computed = hasattr(type(value), "__get__") and not callable(value)
        if value is ABSENT or (is_computed and type(owner) is not ModuleType):
            return ABSENT
    return value


def _kinds(value: Any) -> IdentityTests:
    if value is ABSENT:
        return IdentityTests.ARRAYS | IdentityTests.SINGLETONS
    cls = type(value._value if issubclass(type(value), Tracer) else value)
    if issubclass(cls, np.ndarray):
        return IdentityTests.ARRAYS
    return (
        IdentityTests.SINGLETONS
        if issubclass(cls, (bool, np.bool, np.dtype))
        else IdentityTests.NOTHING
    )
