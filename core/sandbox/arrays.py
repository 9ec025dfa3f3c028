"""Guards for the parts of NumPy that could reach memory outside an array, or a caller's frame."""

from __future__ import annotations

import collections
import operator
from array import array as python_array
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from recursive.core.objects.stored import unguarded
from recursive.core.sandbox.guards import GuardRegistry
from recursive.core.sandbox.names import listed_name

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

GUARDS = GuardRegistry()

VIEW = "view"
_NEVER_CALLED = (bool, dict, float, int, list, str, tuple, type(None), np.ndarray)
_MT19937_WORDS = 624
_PHILOX_WORDS = 4


@GUARDS.function("numpy:ndarray", "numpy.typing:NDArray")
def _ndarray(sandbox: Sandbox, _: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _allocate(sandbox, np.ndarray, *args, **kwargs)


@GUARDS.member(np.ndarray, "__new__")
def _new(sandbox: Sandbox, new: Any, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if new is not np.ndarray.__new__:
        return new(cls, *args, **kwargs)
    return _allocate(sandbox, unguarded(cls), *args, **kwargs)


def _allocate(
    sandbox: Sandbox,
    cls: Any,
    /,
    shape: Any,
    dtype: Any = float,
    buffer: Any = None,
    offset: Any = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    dtype, action = np.dtype(dtype), "make an `ndarray` over memory that is not an array's numbers"
    if buffer is None and strides is None:
        return np.ndarray.__new__(cls, shape, dtype, order=order)
    layout = shape, dtype, buffer, offset, strides, order
    if dtype.hasobject or not _holds_numbers(buffer):
        sandbox.require("numpy", action)
        return np.ndarray.__new__(cls, *layout)
    plain = np.ndarray(*layout)  # checked first, since a subclass's code would get to see it
    if not _lies_within(plain, np.asarray(buffer)):
        sandbox.require("numpy", action)
    start = plain.ctypes.data - np.asarray(buffer).ctypes.data
    return np.ndarray.__new__(cls, plain.shape, plain.dtype, buffer, start, plain.strides)


def _holds_numbers(buffer: Any) -> bool:
    return issubclass(type(buffer), np.ndarray) and not np.asarray(buffer).dtype.hasobject


@GUARDS.member(np.ndarray, "view")
def _view(sandbox: Sandbox, method: Any, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    """This only puts the real `ndarray` for its proxy. NumPy itself refuses to view objects."""

    def real(value: object) -> object:
        return np.ndarray if unguarded(value) is np.ndarray else value

    classes = {name: real(kwargs[name]) for name in ("dtype", "type") if name in kwargs}
    return method(array, *map(real, args[:2]), *args[2:], **(kwargs | classes))


@GUARDS.function("numpy.ma:getdata")
def _getdata(sandbox: Sandbox, original: Any, a: Any, subok: Any = True) -> Any:
    """Without `subok`, it would hand the real `ndarray` to any object's `view`."""
    return original(a) if subok else np.asarray(original(a))


@GUARDS.function("numpy:frombuffer")
def _frombuffer(sandbox: Sandbox, original: Any, buffer: Any, *args: Any, **kwargs: Any) -> Any:
    if not (_holds_numbers(buffer) or type(buffer) in (bytes, bytearray, python_array)):
        sandbox.require("numpy", f"view the memory of {type(buffer).__name__} with `frombuffer`")
    return original(buffer, *args, **kwargs)


@GUARDS.function("numpy.lib.stride_tricks:as_strided")
def _as_strided(
    sandbox: Sandbox,
    original: Any,
    x: Any,
    shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    subok: bool = False,
    writeable: bool = True,
) -> Any:
    x = np.asarray(x)
    sizes = x.shape if shape is None else tuple(map(operator.index, shape))
    steps = None if strides is None else tuple(map(operator.index, strides))
    view = original(x, sizes, steps, writeable=writeable)  # which reads no element
    if subok or not _lies_within(view, x):
        sandbox.require("numpy", "use `as_strided` to reach beyond the numbers of an array")
    return view


def _lies_within(view: Any, source: Any) -> bool:
    """Whether `view` keeps to the memory that holds `source`, and that has no pointers in it."""
    owner = link = source
    while link is not None:
        if isinstance(link, np.ndarray):
            owner = np.asarray(link)
            if owner.dtype.hasobject:
                return False
        link = getattr(link, "base", None)
    low = high = view.ctypes.data
    for size, step in zip(view.shape, view.strides, strict=True):
        low, high = low + min(0, (size - 1) * step), high + max(0, (size - 1) * step)
    start, end = byte_bounds(owner)
    return 0 in view.shape or bool(start <= low and high + view.itemsize <= end)


@GUARDS.function("numpy:bmat", "numpy:r_", "numpy:c_")
def _from_blocks(sandbox: Sandbox, original: Any, obj: Any) -> Any:
    if isinstance(obj, str):
        sandbox.require("numpy", "build a matrix from the names of variables")
    return original(obj) if callable(original) else original[obj]


# A generator's state has a position in it, which NumPy uses as an index without checking it.


@GUARDS.setter(np.random.BitGenerator, "state")
def _bit_generator_state(sandbox: Sandbox, owner: Any, state: Any) -> Any:
    scratch = type(owner)(0)
    scratch.state = state
    return checked_state(scratch.state)


@GUARDS.member(np.random.RandomState, "set_state")
def _set_state(sandbox: Sandbox, method: Any, owner: Any, state: Any) -> None:
    kind = np.random.RandomState.get_state(owner, legacy=False)["bit_generator"]
    scratch = np.random.RandomState(getattr(np.random, kind)(0))
    scratch.set_state(state)
    method(owner, checked_state(scratch.get_state(legacy=False)))


@GUARDS.function("numpy.random:set_state")
def _set_global_state(sandbox: Sandbox, original: Any, state: Any) -> None:
    _set_state(sandbox, np.random.RandomState.set_state, original.__self__, state)


def checked_state(state: Any) -> Any:
    """`state` must be one that a generator gave, so that it holds only plain data."""
    positions = (
        (state["state"].get("pos", 0), _MT19937_WORDS),
        (state.get("buffer_pos", 0), _PHILOX_WORDS),
    )
    if not all(0 <= position <= limit for position, limit in positions):
        raise ValueError("the position in this generator's state is out of range")
    return state


class Masking:
    """Keeps masked arrays apart from a `view` attribute that confined code controls.

    `numpy.ma` copies an operand's attributes into its result, and then calls
    `result.view(ndarray)`. A `view` of the program's would so be handed the real class, which makes
    arrays of any memory. An operator such as `**` is enough, and no guard can stand in front of
    that. So a program may have masked arrays or a `view` of its own, and whichever comes second is
    refused.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._feature: str | None = None
        """The one of the two that the program has asked for."""

    @property
    def excludes_masks(self) -> bool:
        return self._feature == VIEW and not self._sandbox.allows("numpy")

    def note_member(self, value: object) -> None:
        """Call before the program gets a listed member of a module."""
        if value is collections.namedtuple:  # which makes attributes of any name
            self._note(VIEW)
        elif (listed_name(value) or "").startswith("numpy.ma:"):
            self._note("masks")

    def note_class(self, cls: type) -> None:
        """Call before the program is handed an instance."""
        if issubclass(cls, np.ma.MaskedArray):
            self._note("masks")

    def note_names(self, names: Container[str]) -> None:
        """Call before some object can get these attributes, with any values."""
        if VIEW in names:
            self._note(VIEW)

    def note_values(self, attributes: dict[str, Any]) -> None:
        if type(attributes.get(VIEW)) not in _NEVER_CALLED:
            self._note(VIEW)

    def _note(self, feature: str) -> None:
        if self._feature not in (None, feature):
            self._sandbox.require("numpy", "use masked arrays and have a `view` of its own")
        self._feature = feature
