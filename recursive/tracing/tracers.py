"""The tracers and other proxies that traced code holds, and how to unwrap them.

A tracer is no subclass of its value's class, since C code could then read it unseen. It has the
same special methods and passes the same `isinstance` tests. Every way of getting at the value
records an operation, or tells the recording that the value was forced out.
"""

from __future__ import annotations

import copy
import functools
import math
import operator
import sys
from collections.abc import Callable, Container, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.ir import Op, Value
from recursive.core.objects.instances import CONTAINERS, SCALARS, has_only_attributes
from recursive.core.objects.introspection import weakly_cached
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.ops import python
from recursive.tracing import contents

if TYPE_CHECKING:
    from recursive.tracing.recording import Recording

ARRAYS = (np.ndarray, np.generic)
NUMBERS = (int, float, complex)

_LEAVING = frozenset("ctypes data dump dumps item tobytes tofile tolist".split())  # noqa: SIM905
"""The members of an array that take its contents out of NumPy."""
_RESHAPING = ("dtype", "resize", "shape", "strides")


class Tracer:
    __slots__ = ("__weakref__", "_is_data", "_node", "_recording", "_value")

    _value: Any
    _node: Value
    _is_data: bool
    """False for sizes, settings and constants, which can be guarded without loss."""
    _recording: Recording

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # such as `__array_interface__`, which would lay the data bare
            raise AttributeError(name)
        value, recording = self._value, self._recording
        if isinstance(value, np.dtype):
            forced = recording.force(self, f"`dtype.{name}`")
            return forced if name == "dtype" else getattr(forced, name)  # `np.dtype(...)` asks so
        if isinstance(value, ARRAYS) and name in _LEAVING:
            recording.cut_gradient(self)
            return getattr(recording.force(self, f"`.{name}`"), name)
        if isinstance(value, np.ndarray) and name == "resize":
            self._refuse_reshaping(name)
        if callable(class_member(type(value), name)):
            return functools.partial(recording.call_method, self, name)
        return recording.operate(python.GETATTR, lambda it: getattr(it, name), self, name=name)

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(self._value, np.ndarray) and name in _RESHAPING:
            self._refuse_reshaping(name)
        self._recording.operate(
            python.SETATTR, lambda it, new: setattr(it, name, new), self, value, name=name
        )

    def _refuse_reshaping(self, name: str) -> None:
        if self._recording.is_listening:
            message = f"changing an array in place by `.{name}` cannot be traced"
            self._recording.refuse(message, "make a new array, as with `reshape` or `view`")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        asker = str(sys._getframe(1).f_globals.get("__name__"))
        if asker.partition(".")[0] not in ("recursive", "numpy"):
            self._recording.fix_class(self)
        return type(self._value)

    def __copy__(self) -> Any:
        if isinstance(self._value, np.ndarray):
            return self._recording.call_method(self, "copy", "K")
        is_immutable = isinstance(self._value, (*NUMBERS, np.generic, np.dtype, tuple))
        return self if is_immutable else self._recording.call(copy.deepcopy, self)

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy.copy, (self._recording.force(self, "pickling"),)


def make_tracer(recording: Recording, value: Any, node: Value, is_data: bool) -> Tracer:
    tracer: Tracer = object.__new__(_tracer_class(type(value)))
    fields = {"_value": value, "_node": node, "_is_data": is_data, "_recording": recording}
    for name, field in fields.items():
        object.__setattr__(tracer, name, field)
    return tracer


class TraceProxy:
    """Takes the place of a function, a module or a class's data, and hands its uses on."""

    def __init__(self, real: Any, handler: Callable[..., Any]) -> None:
        """`handler` takes the real object first."""
        self.__wrapped__, self._handler = real, handler


class Intercepted(TraceProxy):
    """A library's function, whose calls are recorded even if NumPy would not dispatch them."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._handler(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == getattr(other, "__wrapped__", other) or self is other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


class LibraryProxy(TraceProxy):
    """Stands in for a module of NumPy or SciPy, or for `random`."""

    def __getattr__(self, name: str) -> Any:
        return self._handler(self.__wrapped__, name)


class ClassData(TraceProxy):
    """Stands in for data on a class, and reports the reads that bypass the attribute hooks."""

    def __get__(self, instance: object, owner: type) -> Any:
        is_class = issubclass(type(instance), type)  # then the owner is its metaclass
        return self._handler(self.__wrapped__, owner, *[instance] * is_class)


def plain(value: Any) -> Any:
    """What a proxy other than a tracer stands for."""
    return value.__wrapped__ if issubclass(type(value), TraceProxy) else value


class Operands:
    """Unwraps values, and notes what it finds in them.

    The objects whose `id` is in `lasting` stay themselves. Others are copied if they must be.
    """

    def __init__(self, lasting: Container[int] = ()) -> None:
        self._lasting = lasting
        self._seen: dict[int, Any] = {}
        self.tracers: list[Tracer] = []
        self.plain_arrays: list[Any] = []
        self.holders: list[Any] = []
        """The mutable containers and objects, as they were unwrapped."""

    def unwrap(self, value: Any) -> Any:
        cls = type(value)
        if cls in SCALARS:
            return value
        if issubclass(cls, Tracer):
            self.tracers.append(value)
            return value._value
        if cls is Intercepted:
            return value.__wrapped__
        if cls is slice:
            return slice(*map(self.unwrap, (value.start, value.stop, value.step)))
        if issubclass(cls, np.ndarray):
            self.plain_arrays.append(value)
        elif issubclass(cls, tuple):
            return contents.with_items(value, list(map(self.unwrap, value)))
        elif issubclass(cls, CONTAINERS) or has_only_attributes(cls):
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                if id(value) not in self._lasting:
                    self._seen[id(value)] = self._unwrap_holder(value)
                self.holders.append(self._seen[id(value)])
            return self._seen[id(value)]
        return value

    def _unwrap_holder(self, holder: Any) -> Any:
        held = contents.of(holder)
        plain = {key: self.unwrap(item) for key, item in held.items()}
        if contents.are_same(held, plain):
            return holder
        cls = type(holder)
        made = copy.copy(holder) if issubclass(cls, CONTAINERS) else object.__new__(cls)
        contents.refill(made, plain)
        return made


def _operator(op: python.Operator, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Tracer, *others: Any) -> Any:
        if any(_defers(self._value, other) for other in others):
            return NotImplemented
        operands = (*others, self) if is_reflected else (self, *others)
        result = self._recording.operate(op, op.reference, *operands)
        if op.plain and issubclass(type(result), Tracer) and result._value is self._value:
            object.__setattr__(self, "_node", result._node)
            return self
        return result

    return method


def _defers(value: object, other: object) -> bool:
    """Whether the other operand takes the operator, as in `[layer] * n` or with a user's class."""
    cls = type(other)
    if issubclass(cls, (Tracer, *ARRAYS, *NUMBERS)):
        return False
    if issubclass(cls, (list, tuple, str)):
        return type(value) in NUMBERS
    return not is_library(cls) and not hasattr(cls, "__array__")


def _recorded(op: Op, perform: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *rest: self._recording.operate(op, perform, self, *rest)


def _calling(fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *rest: self._recording.call(fn, self, *rest)


def _forcing(convert: Callable[..., Any], how: str) -> Callable[..., Any]:
    def method(self: Tracer, *args: Any, **kwargs: Any) -> Any:
        converted = convert(self._value, *args, **kwargs)  # first: NumPy probes for `__index__`
        self._recording.force(self, how, is_copied=convert in (float, int, complex, np.asarray))
        if convert in (float, complex, np.asarray):
            self._recording.cut_gradient(self)
        return converted

    return method


def _ufunc(self: Tracer, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    fn = ufunc if method == "__call__" else getattr(ufunc, method)
    if len(kwargs.get("out", ())) == 1:
        (kwargs["out"],) = kwargs["out"]
    return self._recording.call(fn, *args, **kwargs)


def _function(self: Tracer, fn: Any, types: object, args: Any, kwargs: Any) -> Any:
    return self._recording.call(fn, *args, **kwargs)


def _rdivmod(self: Tracer, other: Any) -> Any:
    return self._recording.call(divmod, other, self)


def _length(self: Tracer) -> int:
    return self._recording.length(self)


def _contains(self: Tracer, item: Any) -> Any:
    return self._recording.operate(python.IN, lambda one, whole: one in whole, item, self)


def _iterate(self: Tracer) -> Iterator[Any]:
    if not isinstance(self._value, (np.ndarray, np.flatiter, tuple)):
        listed: list[Any] = self._recording.call(list, self)
        return iter(listed)
    iter(self._value)  # which raises for a 0-d array
    items: Any = self
    return (items[index] for index in range(len(items)))


_BINARY = {**python.BINARY, **python.AUGMENTED, **python.COMPARISONS}.values()
_SPECIAL: dict[str, Callable[..., Any]] = {
    **{op.method: _operator(op) for op in (*python.UNARY.values(), *_BINARY)},
    **{str(op.reflected): _operator(op, is_reflected=True) for op in python.BINARY.values()},
    **{f"__{fn.__name__}__": _calling(fn) for fn in (abs, divmod, round)},
    **{f"__{fn.__name__}__": _calling(fn) for fn in (math.ceil, math.floor, math.trunc)},
    **{f"__{fn.__name__}__": _forcing(fn, f"`{fn.__name__}()`") for fn in (complex, float, int)},
    **{f"__{fn.__name__}__": _forcing(fn, "formatting") for fn in (format, repr, str)},
    "__hash__": _forcing(hash, "hashing"),
    "__index__": _forcing(operator.index, "using it as an integer"),
    "__rdivmod__": _rdivmod,
    "__getitem__": _recorded(python.GETITEM, operator.getitem),
    "__setitem__": _recorded(python.SETITEM, operator.setitem),
    "__contains__": _contains,
    "__call__": lambda self, /, *args, **kwargs: self._recording.call(self, *args, **kwargs),
    "__len__": _length,
    "__iter__": _iterate,
}
_array = _forcing(np.asarray, "converting it to a plain array")
_NUMERIC = {"__array__": _array, "__array_function__": _function, "__array_ufunc__": _ufunc}


@weakly_cached
def _tracer_class(cls: type) -> type[Tracer]:
    own = {name: class_member(cls, name) for name in _SPECIAL}
    namespace = {name: it and _SPECIAL[name] for name, it in own.items() if it is not ABSENT}
    if issubclass(cls, (*ARRAYS, *NUMBERS, tuple, np.flatiter)):
        namespace.update(_NUMERIC)
    if cls is tuple:
        namespace["__radd__"] = _SPECIAL["__radd__"]
    namespace["__bool__"] = lambda self: self._recording.branch(self)
    return type(f"traced {cls.__name__}", (Tracer,), {"__slots__": (), **namespace})
