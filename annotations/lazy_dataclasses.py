"""`dataclass` for the compiler's own classes, which compiles each method at its first use.

The standard one compiles up to six methods for each class as its module is imported, and a process
calls few of them. The fields are the standard ones, so `field`, `fields` and `replace` all work.
"""

from __future__ import annotations

import dataclasses
import functools
import reprlib
from collections.abc import Callable
from dataclasses import MISSING
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]

_Writer = Callable[[type, dict[str, Any]], list[str]]
"""Gives the lines of a method of the class, and adds the globals that they need.

It calls the fields `_0`, `_1` and so on, so that classes of the same form share one compile.
"""


def _lazy_dataclass(
    cls: type | None = None,
    /,
    *,
    frozen: bool = False,
    eq: bool = True,
    repr: bool = True,
    slots: bool = False,
    kw_only: bool = False,
) -> Any:
    def declare(cls: type) -> type:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or the signature is worked out, to make one
        cls = dataclasses.dataclass(
            cls, init=False, repr=False, eq=False, slots=slots, kw_only=kw_only
        )
        methods: dict[str, object] = {"__init__": _LazyMethod(cls, "__init__", _write_init)}
        if repr:
            methods["__repr__"] = _repr
        if eq:
            methods["__eq__"] = _LazyMethod(cls, "__eq__", _write_eq)
            methods["__hash__"] = _LazyMethod(cls, "__hash__", _write_hash) if frozen else None
        if frozen:
            methods["__setattr__"], methods["__delattr__"] = _set_frozen, _delete_frozen
        if frozen and slots:
            methods["__getstate__"], methods["__setstate__"] = _get_state, _set_state
        for name, method in methods.items():
            if vars(cls).get(name) is None:
                setattr(cls, name, method)
        return cls

    return declare(cls) if cls else declare


# Under `dataclass_transform`, mypy would take a field that holds a function for a method.
if TYPE_CHECKING:
    from dataclasses import dataclass
else:
    dataclass = _lazy_dataclass


class _LazyMethod:
    """Stands in a class until it is looked up, and then puts the method in its place."""

    def __init__(self, cls: type, name: str, write: _Writer) -> None:
        self._cls, self._name, self._write = cls, name, write

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        scope: dict[str, Any] = {"__name__": self._cls.__module__}
        exec(_compiled("\n ".join(self._write(self._cls, scope))), scope)
        method = scope[self._name]
        _rename(method, {number: field.name for number, field in _numbered(self._cls)})
        method.__qualname__ = f"{self._cls.__qualname__}.{self._name}"
        setattr(self._cls, self._name, method)
        return method.__get__(instance, owner)


@functools.cache
def _compiled(text: str) -> CodeType:
    return compile(text, "<string>", "exec")


def _numbered(cls: type) -> list[tuple[str, dataclasses.Field[Any]]]:
    return [(f"_{i}", field) for i, field in enumerate(dataclasses.fields(cls))]


def _rename(method: FunctionType, names: dict[str, str]) -> None:
    def renamed(items: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(map(names.get, items, items))

    code = method.__code__
    method.__code__ = code.replace(
        co_varnames=renamed(code.co_varnames),
        co_names=renamed(code.co_names),
        co_consts=renamed(code.co_consts),
    )
    if defaults := method.__kwdefaults__:
        method.__kwdefaults__ = {names[number]: value for number, value in defaults.items()}


def _write_init(cls: type, scope: dict[str, Any]) -> list[str]:
    scope.update(_MISSING=MISSING, _assign=object.__setattr__)
    is_frozen = vars(cls).get("__setattr__") is _set_frozen
    by_position, by_keyword, body = ["self"], ["*"], []
    for name, field in _numbered(cls):
        default = f"_default{name}"
        if field.default_factory is not MISSING:
            scope[default], parameter = field.default_factory, f"{name}=_MISSING"
            value = (
                f"{default}() if {name} is _MISSING else {name}" if field.init else f"{default}()"
            )
        elif field.default is not MISSING:
            scope[default], parameter = field.default, f"{name}={default}"
            value = name if field.init else default
        elif field.init:
            parameter = value = name
        else:
            continue
        if field.init:
            (by_keyword if field.kw_only else by_position).append(parameter)
        body.append(f"_assign(self, {name!r}, {value})" if is_frozen else f"self.{name} = {value}")
    parameters = ", ".join(by_position + by_keyword).removesuffix("*")
    last = "self.__post_init__()" if hasattr(cls, "__post_init__") else "pass"
    return [f"def __init__({parameters}):", *body, last]


def _write_eq(cls: type, scope: dict[str, Any]) -> list[str]:
    return [
        "def __eq__(self, other):",
        "if other.__class__ is not self.__class__: return NotImplemented",
        f"return {_compared(cls, 'self')} == {_compared(cls, 'other')}",
    ]


def _write_hash(cls: type, scope: dict[str, Any]) -> list[str]:
    return ["def __hash__(self):", f"return hash({_compared(cls, 'self')})"]


def _compared(cls: type, owner: str) -> str:
    return f"({''.join(f'{owner}.{name},' for name, it in _numbered(cls) if it.compare)})"


@reprlib.recursive_repr()
def _repr(self: Any) -> str:
    shown = [field for field in dataclasses.fields(self) if field.repr]
    items = ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in shown)
    return f"{type(self).__qualname__}({items})"


def _set_frozen(self: Any, name: str, value: object) -> None:
    _check_not_field(self, name)
    object.__setattr__(self, name, value)


def _delete_frozen(self: Any, name: str) -> None:
    _check_not_field(self, name)
    object.__delattr__(self, name)


def _check_not_field(self: Any, name: str) -> None:
    if name in self.__dataclass_fields__:
        raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")


def _get_state(self: Any) -> list[object]:
    return [getattr(self, field.name) for field in dataclasses.fields(self)]


def _set_state(self: Any, state: list[object]) -> None:
    for field, value in zip(dataclasses.fields(self), state, strict=False):
        object.__setattr__(self, field.name, value)
