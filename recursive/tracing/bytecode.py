"""Scan a traced function's bytecode for what no proxy can intercept, such as `is`."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import NamedTuple

_LASTING = ("_GLOBAL", "_ATTR", "_DEREF")
_PAST_SETATTR = frozenset(("__delattr__", "__dict__", "__setattr__", "delattr", "vars"))
_GETTERS = ("attrgetter", "getattr_static", "getmembers", "methodcaller")
_LOOKUPS = ("get", "pop", "setdefault")
_SIMPLE = ("LOAD_CONST", "LOAD_FAST", "LOAD_DEREF", "BUILD_LIST", "BUILD_MAP")
_TRUTH = ("__bool__", "__len__")
_SPECIAL_METHODS = {
    "LOAD_ATTR": ("__getattribute__",),
    "LOAD_METHOD": ("__getattribute__",),
    "STORE_ATTR": ("__setattr__",),
    "CONTAINS_OP": ("__contains__", "__iter__", "__eq__", "__hash__"),
    "GET_ITER": ("__iter__",),
    "UNPACK_SEQUENCE": ("__iter__",),
    "UNARY_NOT": _TRUTH,
    "FORMAT_VALUE": ("__format__", "__str__", "__repr__"),
    "==": ("__eq__",),
    "!=": ("__eq__", "__ne__"),
    "+=": ("__iadd__",),
    "-=": ("__isub__",),
    "*=": ("__imul__",),
    "/=": ("__itruediv__",),
    "@=": ("__imatmul__",),
    "bool": _TRUTH,
    "callable": ("__call__",),
    "str": ("__str__", "__repr__"),
    "repr": ("__repr__",),
}
"""The special methods that an instruction, an operator or a builtin uses if a class has them."""


class Operand(NamedTuple):
    """A variable and a chain of attributes, such as `self.cell.state`, or a constant."""

    root: str | None
    is_global: bool = False
    attributes: tuple[str, ...] = ()
    constant: object = None


class CodeSummary(NamedTuple):
    globals: dict[str, int]
    """Where it first names each global. `co_names` has attributes too."""
    stored_globals: frozenset[str]
    stored_attributes: frozenset[str]
    stores: dict[str, int]
    """Where it assigns each global, attribute or variable of an outer function."""
    imports: list[str]
    """Each module that it may import, with its leading dots."""
    identity_tests: list[tuple[Operand | None, Operand | None]]
    """The operands of each `is`. None for one that cannot be told as the function starts."""
    namespace_reads: list[Operand | None]
    """The objects in which it may look up a computed name, as through `__dict__`."""
    special_methods: frozenset[str]
    """The special methods that it can do without, and would use if a class gained them."""
    bypasses_setattr: bool
    """Whether it may change an attribute without a call of `__setattr__`."""


@functools.lru_cache(maxsize=256)
def summary_of(code: CodeType) -> CodeSummary:
    steps = [step for step in dis.get_instructions(code) if step.opname != "PRECALL"]
    used: dict[str, int] = {}
    for step in filter(_is_global, steps):
        used.setdefault(step.argval, _line(step, code))
    stores = [step for step in steps if step.opname.startswith(("STORE_", "DELETE_"))]
    assigned = {name for step in stores for name in _names(step)}
    tests = []
    for index in (index for index, step in enumerate(steps) if step.opname == "IS_OP"):
        right, end = _operand(steps, index, assigned)
        if right != Operand(None):
            tests.append((_operand(steps, end, assigned)[0] if end < index else None, right))
    return CodeSummary(
        used,
        frozenset(step.argval for step in stores if step.opname == "STORE_GLOBAL"),
        frozenset(step.argval for step in stores if step.opname.endswith("_ATTR")),
        {it.argval: _line(it, code) for it in stores if it.opname.endswith(_LASTING)},
        list(_imports(steps)),
        tests,
        list(_namespace_reads(steps, assigned)),
        frozenset(name for step in steps for name in _special_methods(step)),
        not _PAST_SETATTR.isdisjoint(code.co_names)
        or any(step.opname == "DELETE_ATTR" for step in stores),
    )


def _namespace_reads(
    steps: Sequence[dis.Instruction], assigned: set[str]
) -> Iterator[Operand | None]:
    for index, step in enumerate(steps):
        if step.opname == "LOAD_CONST" or not step.opname.startswith("LOAD_"):
            continue
        after = [it.opname for it in steps[index + 1 : index + 4] if it.opname != "PUSH_NULL"]
        if step.argval == "__dict__" and after[:2] != ["LOAD_CONST", "BINARY_SUBSCR"]:
            yield _operand(steps, index, assigned)[0]
        elif step.argval == "__getattribute__":  # an unknown owner is mostly `super()`
            yield from filter(None, _operand(steps, index, assigned)[:1])
        elif step.argval in _GETTERS and after[:2] != ["LOAD_CONST", "CALL"]:
            yield None


@functools.lru_cache(maxsize=256)
def keys_probed(code: CodeType, offset: int) -> tuple[object, ...] | None:
    """The keys that the code may miss in the dict which this instruction gives. None for any."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    after = [(it.opname, it.argval) for it in steps if it.offset > offset]
    match [step for step in after if step[0] != "PRECALL"]:
        case [("LOAD_CONST", key), ("BINARY_SUBSCR", _), *_]:
            return (key,)
        case [(load, _), ("BINARY_SUBSCR" | "COPY" | "DELETE_SUBSCR", _), *_] if load in _SIMPLE:
            return None if offset in caught_offsets(code) else ()
        case [(load, _), ("STORE_SUBSCR", _), *_] if load in _SIMPLE:
            return ()
        case [("LOAD_ATTR" | "LOAD_METHOD", "update"), *_]:
            return ()
        case [("LOAD_ATTR" | "LOAD_METHOD", name), ("LOAD_CONST", key), (one, _), (two, _), *_]:
            is_whole_argument = one == "CALL" or (one in _SIMPLE and two == "CALL")
            return (key,) if name in _LOOKUPS and is_whole_argument else None
        case [("CONTAINS_OP", _), *_]:
            before = steps[: -len(after)][::-1]
            depths = itertools.accumulate(dis.stack_effect(it.opcode, it.arg) for it in before)
            start = next(index for index, depth in enumerate(depths) if depth >= 1)
            if before[start + 1].opname == "LOAD_CONST" and not before[start].is_jump_target:
                return (before[start + 1].argval,)
    return None


def _special_methods(step: dis.Instruction) -> tuple[str, ...]:
    if step.opname.endswith(("IF_TRUE", "IF_FALSE", "_OR_POP")):
        return _TRUTH
    if step.opname in ("BINARY_OP", "COMPARE_OP"):
        return _SPECIAL_METHODS.get(step.argrepr.removeprefix("bool(").rstrip(")"), ())
    return _SPECIAL_METHODS.get(step.argval if _is_global(step) else step.opname, ())


def _is_global(step: dis.Instruction) -> bool:
    return "_GLOBAL" in step.opname or step.opname == "LOAD_NAME"


def _line(step: dis.Instruction, code: CodeType) -> int:
    return (step.positions and step.positions.lineno) or code.co_firstlineno


def _imports(steps: Sequence[dis.Instruction]) -> Iterator[str]:
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = steps[index - 2].argval, steps[index - 1].argval
            yield (path := "." * level + step.argval)
            yield from (path + "." * bool(step.argval) + member for member in members or ())


def _names(step: dis.Instruction) -> tuple[str, ...]:
    """The variables that an instruction names. In Python 3.13 there may be two."""
    return step.argval if type(step.argval) is tuple else (step.argval,)


def _operand(
    steps: Sequence[dis.Instruction], end: int, assigned: set[str]
) -> tuple[Operand | None, int]:
    """The expression that ends just before `end`, and where it starts, if it is a simple one."""
    start = end - 1
    while steps[start].opname in ("LOAD_ATTR", "EXTENDED_ARG"):
        start -= 1
    first, chain = steps[start], steps[start + 1 : end]
    if any(step.is_jump_target for step in steps[start + 1 : end + 1]):
        return None, end
    if first.opname == "CALL" and first.arg == 1 and not chain:
        callee = _operand(steps, start, assigned)[1] - 1
        callee -= steps[callee].opname == "PUSH_NULL"
        is_type = (steps[callee].opname, steps[callee].argval) == ("LOAD_GLOBAL", "type")
        return (Operand(None), callee) if is_type else (None, end)  # like None, never a tracer
    attributes = tuple(step.argval for step in chain if step.opname == "LOAD_ATTR")
    if first.opname == "LOAD_CONST" and not attributes:
        return Operand(None, constant=first.argval), start
    if not first.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")):
        return None, end
    *earlier, root = _names(first)
    is_settled = assigned.isdisjoint([root, *attributes])
    operand = Operand(root, first.opname == "LOAD_GLOBAL", attributes) if is_settled else None
    return operand, end if earlier else start


@functools.lru_cache(maxsize=256)
def caught_offsets(code: CodeType) -> frozenset[int]:
    """The instructions from which an error goes to an `except`, a `finally` or a `suppress`."""
    if not code.co_exceptiontable:
        return frozenset()
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    targets = {offset: it.target for it in entries for offset in range(it.start, it.end, 2)}

    def is_caught(offset: int) -> bool:
        if (target := targets.get(offset)) is None:
            return False
        first, second = (dis.opname[op] for op in (code.co_code + b"\0\0")[target : target + 4 : 2])
        is_quiet = second == "WITH_EXCEPT_START" and "suppress" not in code.co_names
        return (first == "PUSH_EXC_INFO" and not is_quiet) or (
            targets.get(target) != target and is_caught(target)
        )

    return frozenset(filter(is_caught, targets))
