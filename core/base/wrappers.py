"""Library code that wraps a user's function, rebuilt around the compiled one."""

from __future__ import annotations

import copy
import functools
import gc
import inspect
from collections.abc import Callable
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

import numpy as np

from recursive.core.base.boundary import CACHE_WRAPPER, holds_user_code
from recursive.core.base.hooks import lookup

Resolve = Callable[[Any], Any]


def rewrap_decorator(wrapper: Any, resolve: Resolve) -> Any:
    """For `contextmanager`, `np.errstate` and their like, which hold the function in a cell."""
    inner = vars(wrapper).get("__wrapped__")
    if not holds_user_code(inner):
        return wrapper
    if wrapper.__code__.co_qualname.startswith("singledispatch."):

        def by_class(*args: Any, **kwargs: Any) -> Any:
            chosen = resolve(wrapper.dispatch(args[0].__class__)) if args else wrapper
            return chosen(*args, **kwargs)

        return by_class
    cells = list(wrapper.__closure__ or ())
    for index, cell in enumerate(cells):
        with suppress(ValueError):  # the cell is empty
            if cell.cell_contents is inner:
                cells[index] = CellType(resolve(inner))
    return _copy(wrapper, wrapper.__code__, tuple(cells))


def rewrap_dataclass_init(init: FunctionType, resolve: Resolve) -> Any:
    """A generated `__init__` that leaves its last step, `__post_init__`, to compiled code."""
    names = init.__code__.co_names
    if "__post_init__" not in names:
        return init
    # There is no source to edit, but the call can be aimed at a method that does nothing.
    harmless = tuple("__sizeof__" if name == "__post_init__" else name for name in names)
    set_fields = _copy(init, init.__code__.replace(co_names=harmless), init.__closure__)

    def __init__(self: object, /, *args: Any, **kwargs: Any) -> None:
        finish = lookup(type(self), "__post_init__")
        code = getattr(finish, "__code__", None)
        if code and code.co_argcount == 1 and not code.co_flags & inspect.CO_VARARGS:
            set_fields(self, *args, **kwargs)
            resolve(finish)(self)
        else:  # it takes `InitVar`s, which only the generated code knows
            init(self, *args, **kwargs)

    return __init__


def rewrap_cache(original: Any, resolve: Resolve) -> Any:
    """A second `lru_cache`, which on a miss still prefers what the first one remembers."""
    parameters = original.cache_parameters()

    def compute(*args: Any, **kwargs: Any) -> Any:
        is_known = _remembers(original, args, kwargs, parameters["typed"])
        return (original if is_known else resolve(original.__wrapped__))(*args, **kwargs)

    return functools.lru_cache(**parameters)(compute)


def _remembers(cache: Any, args: tuple[Any, ...], kwargs: dict[str, Any], typed: bool) -> bool:
    """`lru_cache` has no way to ask without calling, so this looks at its table."""
    if type(cache) is not CACHE_WRAPPER or not cache.cache_info().currsize:
        return False
    parts = gc.get_referents(cache)
    key: tuple[Any, ...] = args
    if kwargs:
        separator = next((part for part in reversed(parts) if type(part) is object), None)
        key += (separator, *(part for item in kwargs.items() for part in item))
    if typed:
        key += tuple(map(type, (*args, *kwargs.values())))
    table = next(p for p in reversed(parts) if type(p) is dict and p is not vars(cache))
    return (key[0] if len(key) == 1 and type(key[0]) in (int, str) else key) in table


def rewrap_vectorize(original: Any, resolve: Resolve) -> np.vectorize:
    twin: Any = copy.copy(original)
    twin.pyfunc, twin._ufunc = resolve(original.pyfunc), {}
    return twin  # type: ignore[no-any-return]


def _copy(fn: FunctionType, code: Any, cells: tuple[CellType, ...] | None) -> FunctionType:
    twin = FunctionType(code, fn.__globals__, fn.__name__, fn.__defaults__, cells)
    twin.__kwdefaults__, twin.__dict__ = fn.__kwdefaults__, fn.__dict__
    return twin
