"""Values that say what kind of slot they are assigned to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, SupportsIndex
from weakref import WeakValueDictionary, finalize, ref

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recursive.annotations.declared import describe
from recursive.core.objects.arrays import Array
from recursive.core.objects.directives import Marked
from recursive.core.objects.instances import derives_from
from recursive.core.support.errors import ArgumentError
from recursive.core.support.sealed import is_sealed, on_loan


class MarkedArray(np.ndarray[Any, Any], Marked):
    """A view of an array that carries a mark, which nothing computed from it inherits."""

    def __new__(cls, array: ArrayLike | None) -> Any:
        if array is None:
            return None
        data = np.asarray(array)
        is_masked = derives_from(type(array), "numpy.ma.MaskedArray")
        if data.dtype.hasobject or data.dtype.kind in "SU" or is_masked:
            message = f"{cls.__name__} takes a plain array of numbers, found {describe(array)}"
            raise ArgumentError(message)
        return data.view(cls)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        result = getattr(ufunc, method)(*_unmark_all(inputs), **_unmark_options(options))
        if not (out := options.get("out")):
            return result
        # Giving back the very `out` keeps the mark through `self.weight -= step`.
        if len(out) == 1:
            return out[0]
        return tuple(made if o is None else o for o, made in zip(out, result, strict=True))

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        types = tuple(np.ndarray if issubclass(cls, MarkedArray) else cls for cls in types)
        plain = unmark(self)
        made = plain.__array_function__(func, types, _unmark_all(args), _unmark_options(kwargs))
        return protected(made)


class Parameter(MarkedArray):
    """A learnt array: `self.weight = Parameter(w)`. A scripted module shares its memory."""

    def __array_finalize__(self, source: object) -> None:
        PARAMETERS[id(self)] = self

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """By the view that scripted modules hold, so that one pickle keeps the memory common."""
        if type(self) is Parameter:
            return Parameter, (stored_view(self),)
        return super().__reduce_ex__(protocol)


PARAMETERS: WeakValueDictionary[int, Parameter] = WeakValueDictionary()
"""All that are alive, by `id`, so that a plain view of one can be known for what it is."""


class Buffer(MarkedArray):
    """An array that is state but is not learnt: `self.mean = Buffer(np.zeros(n))`."""


class Sealed(MarkedArray):
    """Python's view of a frozen weight.

    `np.add.at` and its like pay no heed to the read-only flag, so they are refused here.
    """

    _source: Array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "at" and isinstance(inputs[0], Sealed) and not inputs[0].flags.writeable:
            raise ValueError(f"{ufunc.__name__}.at: the weight of a frozen module is read-only")
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    @property
    def base(self) -> Any:
        """The seal, as for the array itself."""
        return getattr(unmark(self).base, "base", None)


def protected(value: Any) -> Any:
    """What Python gets for a value that may be a sealed array."""
    if not is_sealed(value):
        return value
    if (view := _PROTECTED.get(id(value))) is None:
        view = _PROTECTED[id(value)] = on_loan(value).view(Sealed)
        view._source = value  # so that no other array comes to have its `id`
    return view


_PROTECTED: WeakValueDictionary[int, Sealed] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Attribute:
    """A value with a declared type: `self.names = Attribute([], list[str])`."""

    value: Any
    type: Any


def unmark(value: Any) -> Any:
    return np.ndarray.view(value, np.ndarray) if isinstance(value, MarkedArray) else value


def stored_view(value: Any) -> Any:
    """As `unmark`, but the same view each time, so that all who held the array hold one object."""
    if not isinstance(value, MarkedArray):
        return value
    if id(value) not in _VIEWS:
        finalize(value, _VIEWS.pop, id(value), None).atexit = False
    view = unmark(value)
    earlier = _VIEWS.setdefault(id(value), ref(view))()
    if earlier is not None and earlier.__array_interface__ == view.__array_interface__:
        return earlier
    _VIEWS[id(value)] = ref(view)
    return view


_VIEWS: dict[int, ref[Array]] = {}
"""The latest `stored_view` of each live marked array, by the `id` of that."""


def _unmark_all(value: Any) -> Any:
    return type(value)(map(_unmark_all, value)) if type(value) in (list, tuple) else unmark(value)


def _unmark_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: _unmark_all(value) for name, value in options.items()}


def _on_plain_view(name: str) -> Callable[..., Any]:
    def method(self: NDArray[Any], *args: Any, **kwargs: Any) -> Any:
        return protected(getattr(unmark(self), name)(*_unmark_all(args), **_unmark_options(kwargs)))

    return method


def _plain_attribute(name: str) -> property:
    return property(
        lambda self: protected(getattr(unmark(self), name)), getattr(np.ndarray, name).__set__
    )


# These reach neither hook above, and NumPy would give their results the subclass.
_METHODS = """__getitem__ argmax argmin argpartition argsort astype byteswap choose compress conj
    conjugate copy diagonal dot flatten getfield ravel repeat reshape round squeeze swapaxes take
    transpose view"""
for _name in _METHODS.split():
    setattr(MarkedArray, _name, _on_plain_view(_name))
for _name in ("T", "flat", "imag", "mT", "real"):
    setattr(MarkedArray, _name, _plain_attribute(_name))
