"""Library code that wraps a user's function, rebuilt around the compiled one."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

import numpy as np

from recursive.core.objects.introspection import captured_by, cells_of
from recursive.core.objects.libraries import holds_user_code
from recursive.core.objects.mro import class_member, definers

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

    cells = cells_of(wrapper)
    for name, value in captured_by(wrapper).items():
        if value is inner:
            cells[name] = CellType(functools.wraps(inner)(_calling(inner, resolve)))
    return _copy(wrapper, wrapper.__code__, tuple(cells.values()))


def rewrap_dataclass_init(init: FunctionType, resolve: Resolve) -> Any:
    """A generated `__init__` that calls compiled default factories and `__post_init__`."""
    if not any("dflt_" in name for name in init.__code__.co_freevars):
        return _with_post_init(init, resolve)
    rebuilt: list[Callable[..., None]] = []

    def __init__(self: object, /, *args: Any, **kwargs: Any) -> None:
        if not rebuilt:  # only an instance leads to the fields
            rebuilt.append(_with_post_init(_with_factories(init, type(self), resolve), resolve))
        rebuilt[0](self, *args, **kwargs)

    return __init__ if init.__name__ == "__init__" else init


def _with_factories(init: FunctionType, cls: type, resolve: Resolve) -> FunctionType:
    """The generated code holds each factory in a cell that is named after its field."""
    owner = next((it for it in definers(cls, "__init__") if vars(it)["__init__"] is init), object)
    cells = cells_of(init)
    for field in dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ():
        for name in cells.keys() & {f"_dflt_{field.name}", f"__dataclass_dflt_{field.name}__"}:
            if (factory := cells[name].cell_contents) is field.default_factory:
                cells[name] = CellType(_calling(factory, resolve))
    return _copy(init, init.__code__, tuple(cells.values()))


def _with_post_init(init: FunctionType, resolve: Resolve) -> Any:
    names = init.__code__.co_names
    if "__post_init__" not in names:
        return init
    # There is no source to edit, but the call can be aimed at a method that does nothing.
    harmless = tuple("__sizeof__" if name == "__post_init__" else name for name in names)
    set_fields = _copy(init, init.__code__.replace(co_names=harmless), init.__closure__)

    def __init__(self: object, /, *args: Any, **kwargs: Any) -> None:
        finish = class_member(type(self), "__post_init__")
        code = getattr(finish, "__code__", None)
        if code and code.co_argcount == 1 and not code.co_flags & inspect.CO_VARARGS:
            set_fields(self, *args, **kwargs)
            resolve(finish)(self)
        else:  # it takes `InitVar`s, which only the generated code knows
            init(self, *args, **kwargs)

    return __init__


def rewrap_vectorize(original: Any, resolve: Resolve) -> np.vectorize:
    made: Any = copy.copy(original)
    made.pyfunc, made._ufunc = resolve(original.pyfunc), {}
    return made  # type: ignore[no-any-return]


def _calling(callee: object, resolve: Resolve) -> Callable[..., Any]:
    return lambda *args, **kwargs: resolve(callee)(*args, **kwargs)


def _copy(fn: FunctionType, code: Any, cells: tuple[CellType, ...] | None) -> FunctionType:
    made = FunctionType(code, fn.__globals__, fn.__name__, fn.__defaults__, cells)
    made.__kwdefaults__, made.__dict__ = fn.__kwdefaults__, fn.__dict__
    return made
