"""Python's rules for attributes, operators and construction, calling compiled methods.

Each routine is right for any object. Generated code comes here only for the classes that need it.
"""

from __future__ import annotations

import array
import collections
import functools
from collections.abc import Callable, Container
from types import FunctionType, MethodType, WrapperDescriptorType
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.datamodel.hooks import ORDER, Hook, Read
from recursive.core.declarations import Overloads, constants_of, declared_overloads
from recursive.core.ir import Node
from recursive.core.objects.mro import ABSENT, class_member, super_member
from recursive.core.ops import control, python
from recursive.core.ops.python import COMPARISONS, Operator

_TRAINING = Read("training")
_NUMERIC = frozenset({int, float, np.float64, np.ndarray})
_SEQUENCES = (list, tuple, str, bytes, bytearray, collections.deque, array.array)


@dataclass(eq=False)
class Objects:
    """Python's object protocol, calling compiled methods by way of the base tier."""

    resolve: Callable[[Any], Any]
    concerned: Callable[[Hook], set[type]]
    selector: Callable[[Overloads], Callable[..., Any]]
    check_constant_write: Callable[[object, str], None]
    with_mode: Container[type]

    @functools.cached_property
    def ordered(self) -> set[type]:
        return self.concerned(ORDER)

    def bind(self, member: Any, target: object) -> Any:
        """The compiled method that a member of a class gives for an instance."""
        if target is None:  # which `__get__` would take to mean that there is no instance
            return functools.partial(member, None)
        if type(member) is FunctionType:
            return MethodType(self.resolve(member), target)
        if (get := class_member(type(member), "__get__")) is not ABSENT:
            member = get(member, target, type(target))
        return self.resolve(member)

    def special(self, target: object, name: str) -> Any:
        """The compiled special method, which the class must have."""
        return self.bind(class_member(type(target), name), target)

    def constructor(self, cls: Any) -> Callable[..., Any]:
        """What calling a class does, unless its metaclass defines `__call__`."""
        resolve = self.resolve

        def construct(*args: Any, **kwargs: Any) -> Any:
            new = cls.__new__
            made = new(cls) if new is object.__new__ else resolve(new)(cls, *args, **kwargs)
            if type(made) is cls or cls in type(made).__mro__:
                returned = resolve(type(made).__init__)(made, *args, **kwargs)
                if returned is not None:
                    kind = type(returned).__name__
                    raise TypeError(f"__init__() should return None, not {kind!r}")
            return made

        return construct

    # Attributes

    def read(self, target: Any, name: str) -> object:
        cls = type(target)
        if cls is super:
            return self._read_inherited(target, name)
        if issubclass(cls, type):
            return getattr(target, name)
        try:
            return self._read_present(target, name)
        except AttributeError:
            if (fallback := class_member(cls, "__getattr__")) is ABSENT:
                raise
        return self.bind(fallback, target)(name)

    def read_mode(self, target: Any) -> object:
        """A plain read of `training`: see `reads_mode`."""
        try:
            is_hooked = type(target) in self.concerned(_TRAINING)
            return self.read(target, "training") if is_hooked else target.training
        except AttributeError:
            cls = type(target)
            if cls not in self.with_mode or class_member(cls, "training") is not ABSENT:
                raise
        return True

    def getter(self, target: object, name: str) -> Any:
        """The function that reads an attribute which is likely to be a property."""
        if type(member := getattr(type(target), name, None)) is property and member.fget:
            return self.resolve(member.fget)
        return functools.partial(self.read, name=name)

    def _read_present(self, target: Any, name: str) -> object:
        cls = type(target)
        generic = class_member(cls, "__getattribute__")
        if type(generic) is not WrapperDescriptorType:
            return self.bind(generic, target)(name)
        member = class_member(cls, name)
        kind = type(member)
        if hasattr(cls, "__overloads__") and (overloads := declared_overloads(cls).get(name)):
            return MethodType(self.selector(overloads), target)
        get = ABSENT if member is ABSENT else class_member(kind, "__get__")
        if get is property.__get__ and member.fget:
            return self.resolve(member.fget)(target)
        if type(get) is FunctionType:
            state = generic(target, "__dict__") if cls.__dictoffset__ else None
            if kind is functools.cached_property and state is not None:
                if member.attrname not in state:
                    state[member.attrname] = self.resolve(member.func)(target)
                return state[member.attrname]
            if hasattr(kind, "__set__") or hasattr(kind, "__delete__") or name not in (state or ()):
                return self.resolve(get)(member, target, cls)
        return generic(target, name)

    def _read_inherited(self, proxy: Any, name: str) -> object:
        target, cls = proxy.__self__, proxy.__self_class__
        if cls is not None and target is not cls:
            member = super_member(cls, name, proxy.__thisclass__)
            if type(member) is property and member.fget:
                return self.resolve(member.fget)(target)
        return getattr(proxy, name)

    def write(self, target: object, name: str, value: object) -> None:
        change = self._changer(target, name, "__setattr__", "__set__", "fset")
        change(value) if change else setattr(target, name, value)

    def delete(self, target: object, name: str) -> None:
        change = self._changer(target, name, "__delattr__", "__delete__", "fdel")
        change() if change else delattr(target, name)

    def _changer(
        self, target: object, name: str, of_class: str, of_descriptor: str, of_property: str
    ) -> Callable[..., object] | None:
        """The Python code that a change to an attribute runs, if there is any."""
        if name in constants_of(type(target)):
            self.check_constant_write(target, name)
        if type(method := class_member(type(target), of_class)) is not WrapperDescriptorType:
            return functools.partial(self.bind(method, target), name)
        member = class_member(type(target), name)
        method = class_member(type(member), of_descriptor)
        if type(method) is FunctionType:
            return functools.partial(self.resolve(method), member, target)
        if method is vars(property)[of_descriptor] and (fn := getattr(member, of_property)):
            return MethodType(self.resolve(fn), target)
        return None

    # Operators

    def operate(self, op: Operator, left: object, right: object) -> object:
        """A binary operator, a comparison or an augmented assignment."""
        first, has_declined = type(left), False
        own = class_member(first, op.method)
        goes_first = op.plain or first is type(right) or type(right) in _NUMERIC
        if goes_first and type(own) is FunctionType:  # the usual case
            if (result := self.resolve(own)(left, right)) is not NotImplemented:
                return result
            has_declined = not op.plain
        elif op.plain and (own is not ABSENT or issubclass(first, _SEQUENCES)):
            return op.reference(left, right)
        return self._negotiate(op, left, right, has_declined)

    def _negotiate(self, op: Operator, left: object, right: object, has_declined: bool) -> object:
        symbol, op = op.symbol, op.plain or op
        attempts = _attempts(op, left, right)
        if attempts is None:
            return op.reference(left, right)
        for member, target, other in attempts[has_declined:]:
            if member is ABSENT:
                continue
            if member is object.__ne__:
                result = self.bind(class_member(type(target), "__eq__"), target)(other)
                result = result if result is NotImplemented else not result
            else:
                result = self.bind(member, target)(other)
            if result is not NotImplemented:
                return result
        if symbol in ("==", "!="):
            return (left is right) == (symbol == "==")
        kinds = f"{type(left).__name__!r} and {type(right).__name__!r}"
        if symbol in COMPARISONS:
            raise TypeError(f"{symbol!r} not supported between instances of {kinds}")
        raise TypeError(f"unsupported operand type(s) for {symbol}: {kinds}")


def reads_mode(node: Node) -> bool:
    """Whether this is a plain read of `training`, which is true on a module that lacks one.

    `getattr`, `hasattr` and `vars` see what Python would, and so does a read that is ready for an
    `AttributeError`.
    """
    if node.attrs["name"] != "training":
        return False
    owners = list(node.ancestors())
    if not any(owner.op in (control.TRY, control.WITH) for owner in owners):
        return True
    nodes = owners[-1].parent.walk() if owners[-1].parent else ()
    return not any(n.op is python.GLOBAL and n.attrs["name"] == "AttributeError" for n in nodes)


def _attempts(op: Operator, left: object, right: object) -> list[tuple[Any, object, object]] | None:
    """The methods that Python tries, in order. None where it is better left to Python."""
    assert op.reflected
    first, second = type(left), type(right)
    forward, is_comparison = class_member(first, op.method), op.symbol in COMPARISONS
    if first is second and not is_comparison:
        return [(forward, left, right)] if type(forward) is FunctionType else None
    backward = class_member(second, op.reflected)
    if FunctionType not in (type(forward), type(backward)) and op.symbol != "!=":
        return None
    if op.symbol in ("+", "*") and (_is_of_sequence(forward) or _is_of_sequence(backward)):
        return None  # concatenation and repetition come last, and raise rather than decline
    attempts = [(forward, left, right), (backward, right, left)]
    is_subclass = first is not second and first in second.__mro__
    if is_subclass and (is_comparison or backward is not class_member(first, op.reflected)):
        attempts.reverse()
    return attempts


def _is_of_sequence(member: object) -> bool:
    return type(member) is WrapperDescriptorType and member.__objclass__ in _SEQUENCES
