"""What a function reads, calls and assigns, by name. It is read from bytecode, with no parsing."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import field
from types import CodeType, FunctionType, ModuleType

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.library.facts import Fact
from recursive.core.objects.introspection import code_objects, weakly_cached
from recursive.core.objects.libraries import is_any_library
from recursive.core.support.reachable import breadth_first

_REFLECTION = frozenset(
    {"__dict__", "__getattribute__", "attrgetter", "dir", "getattr_static", "getmembers", "vars"}
)
_REFLECTIVE_WRITES = ("setattr", "vars", "__dict__", "__setattr__")
_MEMBER_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CALLS = ("PRECALL", "CALL")
_NAME_LOADS = ("LOAD_CONST", "LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL")
_CLASS_TESTS = ("isinstance", "issubclass", "super")
_ITEM_CHANGES = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
_SUMMARISED = frozenset(
    ("LOAD_GLOBAL", "LOAD_DEREF", "STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR")
).union(["IMPORT_NAME"], _CALLS, _ITEM_CHANGES)


@dataclass
class Mentions:
    """The summary of a function together with those that it defines."""

    names: set[str] = field(default_factory=set)
    """The names of globals, attributes and imports."""
    quoted: set[str] = field(default_factory=set)
    globals: dict[str, None] = field(default_factory=dict)
    """Those that it reads, in order."""
    passed: set[str] = field(default_factory=set)
    """The globals and free variables that may be called: not just `a.b` or `isinstance(x, a)`."""
    imports: list[str] = field(default_factory=list)
    """Modules, less any leading dots."""
    rebound_globals: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    """The attributes that it assigns."""
    changed: set[str] = field(default_factory=set)
    """The attributes that it may assign or delete, or whose items it may."""
    is_reflective: bool = False
    """Whether it may read an attribute that it does not spell out."""


@weakly_cached
def mentions_of(outermost: CodeType) -> Mentions:
    """Shared: never edit it."""
    found = Mentions()
    for code in code_objects(outermost):
        found.names.update(code.co_names)
        found.quoted.update(_strings_in(code.co_consts))
        found.is_reflective |= not _REFLECTION.isdisjoint(code.co_names)
        _read_instructions(code, found)
    return found


class Assignments:
    """Which attributes a program's code could assign. It errs towards yes."""

    def __init__(self, functions: Iterable[FunctionType], is_complete: bool = True) -> None:
        """`is_complete` is false if the program also runs code that is not among `functions`."""
        self._naming: dict[str, list[FunctionType]] = {}
        self._quoted: set[str] = set()
        self._assigning = functools.cache(functools.partial(_assigning, self._naming))
        for fn in functions:
            if str(fn.__module__).startswith("recursive."):
                continue  # `Module` assigns by reflection, but only names that its callers quote
            for code in code_objects(fn.__code__):
                for name in code.co_names:
                    self._naming.setdefault(name, []).append(fn)
                self._quoted.update(text for text in code.co_consts if isinstance(text, str))
        reflective = (fn for name in _REFLECTIVE_WRITES for fn in self._naming.get(name, ()))
        self._assigns_anything = not is_complete or any(map(_runs_later, reflective))

    def may_create(self, name: str) -> bool:
        """Whether an object that lacks this attribute could come to have it."""
        return self._assigns_anything or name in self._quoted or bool(self._assigning(name))

    def may_change(self, name: str) -> bool:
        """Whether the attribute of an object that has been constructed could be rebound."""
        return self._assigns_anything or any(map(_runs_later, self._assigning(name)))


def _assigning(naming: dict[str, list[FunctionType]], name: str) -> list[FunctionType]:
    return [fn for fn in naming.get(name, ()) if name in mentions_of(fn.__code__).assigned]


def _runs_later(fn: FunctionType) -> bool:
    return fn.__name__ not in ("__init__", "__post_init__", "__setstate__")


def imported_by(fn: FunctionType) -> Iterator[object]:
    """The modules, already loaded, that the function's own `import` statements may mean."""
    package = fn.__globals__.get("__package__")
    for name in mentions_of(fn.__code__).imports:
        for meant in (name, name.partition(".")[0], f"{package}.{name}".rstrip(".")):
            yield sys.modules.get(meant)


def with_module_members(values: Iterable[object], names: Collection[str]) -> Iterator[object]:
    """`values`, and the members of these names that the user's modules among them lead to."""

    def members(module: object) -> list[object]:
        is_users = type(module) is ModuleType and not is_any_library(module)
        return [vars(module)[name] for name in names if name in vars(module)] if is_users else []

    return breadth_first(values, members)


def _read_instructions(code: CodeType, found: Mentions) -> None:
    steps = _instructions(code)
    variables = list(dict.fromkeys([*code.co_varnames, *code.co_cellvars, *code.co_freevars]))
    changes_items, is_in_test = not Fact.WRITES_OWNER.names().isdisjoint(code.co_names), False
    for index, (operation, argument) in enumerate(steps):
        if operation not in _SUMMARISED:
            continue
        if operation in ("LOAD_GLOBAL", "LOAD_DEREF"):
            if operation == "LOAD_GLOBAL":
                found.globals[name := code.co_names[argument >> 1]] = None
            else:  # a class body may have a cell and a free variable of one name
                name = variables[min(argument, len(variables) - 1)]
            if not (is_in_test or steps[index + 1][0] in _MEMBER_LOADS):
                found.passed.add(name)
            if name in ("getattr", "hasattr"):
                found.is_reflective |= not _has_constant_name(steps[index + 1 : index + 9])
            is_in_test |= name in _CLASS_TESTS
        elif operation in _CALLS:
            is_in_test = False
        elif operation in ("STORE_ATTR", "DELETE_ATTR"):
            found.changed.add(name := code.co_names[argument])
            if operation == "STORE_ATTR":
                found.assigned.add(name)
        elif operation in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            found.rebound_globals.add(code.co_names[argument])
        elif operation == "IMPORT_NAME":
            found.imports.append(code.co_names[argument])
        elif operation in _ITEM_CHANGES:
            changes_items = True
    if changes_items:
        found.changed.update(code.co_names)


def _instructions(code: CodeType) -> list[tuple[str, int]]:
    """Decode the bytecode by hand, since `dis.get_instructions` takes far longer."""
    opcodes, arguments = code.co_code[::2], code.co_code[1::2]
    pairs = itertools.compress(zip(opcodes, arguments, strict=True), opcodes)  # `CACHE` is 0
    steps, prefix, names, extended = [], 0, dis.opname, dis.EXTENDED_ARG
    for opcode, byte in pairs:
        if opcode == extended:
            prefix = (prefix | byte) << 8
        else:
            steps.append((names[opcode], prefix | byte))
            prefix = 0
    return steps


def _has_constant_name(arguments: list[tuple[str, int]]) -> bool:
    """Whether these steps make a call like `getattr(a.b, "name", default)`.

    The count of arguments tells that call from one inside it, as in `getattr(find("key"), name)`.
    """
    match [step for step in arguments[1:] if step[0] != "LOAD_ATTR"]:
        case [("LOAD_CONST", _), (first, count), *_] if first in _CALLS:
            return count == 2
        case [("LOAD_CONST", _), (default, _), (second, count), *_]:
            return default in _NAME_LOADS and second in _CALLS and count == 3
    return False


def _strings_in(constants: tuple[object, ...] | frozenset[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _strings_in(constant)
