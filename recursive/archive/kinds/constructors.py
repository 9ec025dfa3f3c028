"""Generated constructors as source, so that a type checker's checks round them can be stored.

Each function here gives a copy of the wrapper, round one that does what the generated one does.
"""

from __future__ import annotations

import dataclasses
import inspect
import sys
import zlib
from types import FunctionType
from typing import Any

from recursive.core.declarations.checked import define_from, parameters_of, with_callee
from recursive.core.objects.checkers import behind_checkers


def tuple_new(cls: Any, wrapper: FunctionType) -> FunctionType:
    generated, items = behind_checkers(wrapper), "".join(f"{it}, " for it in cls._fields)
    body = [f"return _recursive_tuple.__new__({generated.__code__.co_varnames[0]}, ({items}))"]
    made = _define(cls, generated, body, {"_recursive_tuple": tuple})
    made.__defaults__ = generated.__defaults__
    return with_callee(wrapper, made)


def dataclass_init(cls: Any, wrapper: FunctionType) -> FunctionType:
    generated = behind_checkers(wrapper)
    parameters = inspect.signature(generated).parameters
    receiver, unset = next(iter(parameters)), list[object]()
    names: dict[str, Any] = {"_recursive_unset": unset}
    body, passed, defaults = [], [], {}
    for index, field in enumerate(cls.__dataclass_fields__.values()):
        value, role, source = field.name, field._field_type.name, f"_recursive_{index}"
        if role == "_FIELD_CLASSVAR":
            continue
        if field.default_factory is not dataclasses.MISSING:
            names[source], defaults[value] = field.default_factory, unset
            value = f"{source}()" + f" if {value} is _recursive_unset else {value}" * field.init
        elif field.default is not dataclasses.MISSING:
            names[source] = defaults[value] = field.default
            value = value if field.init else source
        is_left_to_class = field.default_factory is dataclasses.MISSING and (
            field.default is dataclasses.MISSING or "__slots__" not in vars(cls)
        )
        if role == "_FIELD_INITVAR":
            passed.append(field.name)
        elif field.init or not is_left_to_class:
            plainly = f"_recursive_object.__setattr__({receiver}, {field.name!r}, {value})"
            is_frozen = cls.__dataclass_params__.frozen
            body.append(plainly if is_frozen else f"{receiver}.{field.name} = {value}")
    if "__post_init__" in generated.__code__.co_names:
        body.append(f"{receiver}.__post_init__({', '.join(passed)})")
    made = _define(cls, generated, body or ["pass"], {**names, "_recursive_object": object})
    given = [it for it in parameters.values() if it.default is not it.empty]
    by_keyword = {it.name: defaults[it.name] for it in given if it.kind is it.KEYWORD_ONLY}
    made.__defaults__ = tuple(defaults[it.name] for it in given if it.name not in by_keyword)
    made.__kwdefaults__ = by_keyword
    return with_callee(wrapper, made)


def _define(
    cls: type, generated: FunctionType, body: list[str], names: dict[str, Any]
) -> FunctionType:
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})  # which its hints may name
    name, namespace = generated.__name__, {**module, **names, "__name__": cls.__module__}
    listed, _ = parameters_of(generated)
    digest = zlib.crc32(repr([listed, body]).encode())  # classes from one factory share a name
    made = define_from(name, listed, body, f"<{cls.__qualname__}.{name} {digest:08x}>", namespace)
    made.__qualname__, made.__annotations__ = generated.__qualname__, generated.__annotations__
    return made
