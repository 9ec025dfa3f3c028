"""The names that a function spells out, read from its bytecode and that of its inner functions."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

from recursive.convert.mutators import CHANGING_MEMBERS
from recursive.core.objects.introspection import code_objects

_REFLECTION = frozenset(
    {"__dict__", "__getattribute__", "attrgetter", "dir", "getattr_static", "getmembers", "vars"}
)
_MEMBER_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CALLS = ("PRECALL", "CALL")
_NAME_LOADS = ("LOAD_CONST", "LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL")
_CLASS_TESTS = ("isinstance", "issubclass", "super")
_ITEM_CHANGES = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")


@dataclass
class Mentions:
    names: set[str] = field(default_factory=set)
    """Of globals, attributes and imports."""
    quoted: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    passed: set[str] = field(default_factory=set)
    """The globals and free variables that may be called: not just `a.b` or `isinstance(x, a)`."""
    changed: set[str] = field(default_factory=set)
    """The attributes that it may rebind, or whose items it may."""
    is_reflective: bool = False
    """Whether it may read an attribute that it does not spell out."""


@functools.lru_cache(maxsize=8192)
def mentions_of(outermost: CodeType) -> Mentions:
    found = Mentions()
    for code in code_objects(outermost):
        found.names.update(code.co_names)
        found.quoted.update(_strings_in(code.co_consts))
        found.is_reflective |= not _REFLECTION.isdisjoint(code.co_names)
        _read_instructions(code, found)
    return found


def _read_instructions(code: CodeType, found: Mentions) -> None:
    steps = list(_instructions(code))
    variables = list(dict.fromkeys([*code.co_varnames, *code.co_cellvars, *code.co_freevars]))
    changes_items, is_in_test = not CHANGING_MEMBERS.isdisjoint(code.co_names), False
    for index, (operation, argument) in enumerate(steps):
        if operation in ("LOAD_GLOBAL", "LOAD_DEREF"):
            following = [operation for operation, _ in steps[index + 1 : index + 9]]
            if operation == "LOAD_GLOBAL":
                found.globals.add(name := code.co_names[argument >> 1])
            else:  # a class body may have a cell and a free variable of one name
                name = variables[min(argument, len(variables) - 1)]
            if not (is_in_test or following[0] in _MEMBER_LOADS):
                found.passed.add(name)
            if name in ("getattr", "hasattr") and not _has_constant_name(following):
                found.is_reflective = True
            is_in_test |= name in _CLASS_TESTS
        elif operation in _CALLS:
            is_in_test = False
        elif operation in ("STORE_ATTR", "DELETE_ATTR"):
            found.changed.add(code.co_names[argument])
        changes_items |= operation in _ITEM_CHANGES
    if changes_items:
        found.changed.update(code.co_names)


def _instructions(code: CodeType) -> Iterator[tuple[str, int]]:
    """`dis.get_instructions` takes far longer."""
    words, prefix = code.co_code, 0
    for opcode, byte in zip(words[::2], words[1::2], strict=True):
        if opcode == dis.EXTENDED_ARG:
            prefix = (prefix | byte) << 8
        elif dis.opname[opcode] != "CACHE":
            yield dis.opname[opcode], prefix | byte
            prefix = 0


def _has_constant_name(arguments: list[str]) -> bool:
    """Whether these operations make a call like `getattr(a.b, "name", default)`."""
    match [operation for operation in arguments[1:] if operation != "LOAD_ATTR"]:
        case ["LOAD_CONST", first, *_] if first in _CALLS:
            return True
        case ["LOAD_CONST", default, second, *_]:
            return default in _NAME_LOADS and second in _CALLS
    return False


def _strings_in(constants: tuple[object, ...] | frozenset[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _strings_in(constant)
