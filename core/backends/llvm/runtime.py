"""How generated code reaches Python: constants, C functions, references and shared helpers.

No address of an object is compiled in. Objects come from a table, the builtin's `self`, so equal
graphs give equal text. A *slot* is a place that holds null or one counted reference.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeGuard, TypeVar, cast

from llvmlite import ir

from recursive.annotations.types import Array, DType
from recursive.core.backends.llvm import abi, jit
from recursive.core.backends.llvm.emit import (
    I32,
    I64,
    POINTER,
    U8,
    Code,
    Index,
    Pointer,
    Reg,
    llvm_type,
)
from recursive.core.library import c_routines

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Returns = DType | type[Pointer] | None

VOID = ir.VoidType()
_MORTAL_BELOW = 1 << 29


@dataclass
class LlvmModule:
    """What the functions of one LLVM module have in common."""

    objects: list[object] = field(default_factory=list)
    positions: dict[int, int] = field(default_factory=dict)
    helpers: dict[Hashable, ir.Function] = field(default_factory=dict)
    imports: dict[str, int] = field(default_factory=dict)
    """The addresses of the helpers that other modules hold, and of NumPy's routines."""

    def position_of(self, value: object) -> int:
        position = self.positions.setdefault(id(value), len(self.objects))
        if position == len(self.objects):
            self.objects.append(value)
        return position

    def load(self, entry: ir.Function, symbols: Mapping[str, int]) -> Linked:
        loaded = jit.load(entry.module, entry.name, {**symbols, **self.imports})
        return Linked(entry.ftype, loaded.address, (*self.objects, loaded))


@dataclass(frozen=True)
class Linked:
    """A function that is ready to call. Its table keeps its code in memory."""

    type: ir.FunctionType
    address: int
    table: tuple[object, ...]


_shared_helpers: dict[Hashable, Linked] = {}


class Runtime:
    """One function under construction, whose first parameter is the table."""

    def __init__(self, function: ir.Function, unit: LlvmModule) -> None:
        self.code, self.unit = Code(function), unit
        self.table = Pointer(self.code, function.args[0])

    def object(self, value: object) -> Pointer:
        """A borrowed reference to a constant."""
        loaded = pointer_at(self.table, abi.Object.ITEMS + 8 * self.unit.position_of(value))
        loaded.ir.set_metadata("invariant.load", self.code.module.add_metadata([]))
        return loaded

    def link(self, name: str, address: int | None) -> str:
        """Give a name to a C function that the process does not export."""
        assert address, f"`{name}` was not found"
        self.unit.imports[name] = address
        return name

    def call(self, name: str, *arguments: Reg | Pointer) -> Pointer:
        """Call a C function that returns a pointer."""
        return Pointer(self.code, self.code.call(name, POINTER, *arguments))

    def number(self, name: str, *arguments: Reg | Pointer, dtype: DType = I32) -> Reg:
        return Reg(self.code, self.code.call(name, llvm_type(dtype), *arguments), dtype)

    def run(self, name: str, *arguments: Reg | Pointer) -> None:
        self.code.call(name, VOID, *arguments)

    def retain(self, reference: Pointer) -> Pointer:
        """Count one more reference, unless it is null."""
        self._count(reference, 1, "Py_IncRef")
        return reference

    def release(self, reference: Pointer) -> None:
        self._count(reference, -1, "Py_DecRef")

    def _count(self, reference: Pointer, change: int, otherwise: str) -> None:
        """An object that is about to be freed, or may be immortal, is left to CPython."""
        code, counter = self.code, reference.view(I64)
        with code.when(~is_null(reference), likely=True):
            count = counter.load() + change
            with code.when(is_usual := (count > 0) & (count < _MORTAL_BELOW), likely=True):
                counter.store(count)
            with code.when(~is_usual, likely=False):
                self.run(otherwise, reference)

    def vectorcall(self, callee: Pointer, arguments: Pointer, count: Index) -> Pointer:
        code = self.code
        return self.call("PyObject_Vectorcall", callee, arguments, code.index(count), code.null())

    def copy_bytes(self, target: Pointer, source: Pointer, count: Index) -> None:
        self.call("memcpy", target, source, self.code.index(count))

    def has_class(self, reference: Pointer, cls: type) -> Reg:
        return same(pointer_at(reference, abi.Object.TYPE), self.object(cls))

    def integers(self, values: Sequence[Index]) -> Pointer:
        room = self.code.stack(I64, len(values))
        for i, value in enumerate(values):
            (room + i).store(self.code.index(value))
        return room

    def give(self, result: Reg | Pointer) -> None:
        """Return early."""
        self.code.builder.ret(result.ir)


def pointer_at(base: Pointer, offset: Index, dtype: DType = U8) -> Pointer:
    return (base.view(U8) + _plain(offset)).load_pointer(dtype)


def number_at(base: Pointer, offset: Index, dtype: DType = I64) -> Reg:
    return (base.view(U8) + _plain(offset)).view(dtype).load()


def tuple_item(sequence: Pointer, position: Index) -> Pointer:
    return pointer_at(sequence + int(abi.Object.ITEMS), _plain(position) * 8)


def list_item(sequence: Pointer, position: Index) -> Pointer:
    return pointer_at(pointer_at(sequence, abi.Object.ITEMS), _plain(position) * 8)


def length_of(sequence: Pointer) -> Reg:
    """The length of a tuple or a list."""
    return number_at(sequence, abi.Object.LENGTH)


def _plain(offset: Index) -> Index:
    return int(offset) if isinstance(offset, int) else offset


def same(a: Pointer, b: Pointer) -> Reg:
    return a.address.eq(b.address)


def is_null(pointer: Pointer) -> Reg:
    return pointer.address.eq(0)


def choose(condition: Reg, chosen: Pointer, otherwise: Pointer) -> Pointer:
    code = condition.code
    return Pointer(code, code.builder.select(condition.ir, chosen.ir, otherwise.ir), chosen.dtype)


def helper(
    returns: Returns,
) -> Callable[
    [Callable[Concatenate[Runtime, Arguments], Result]],
    Callable[Concatenate[Runtime, Arguments], Result],
]:
    """Compile a function once, and emit calls to it wherever it is used.

    Registers and pointers become its parameters. Other arguments are compiled in, so each
    combination of them gets a function of its own. The process keeps that for all modules, unless
    the arguments could hold something of the user's.
    """

    def decorate(
        build: Callable[Concatenate[Runtime, Arguments], Result],
    ) -> Callable[Concatenate[Runtime, Arguments], Result]:
        @functools.wraps(build)
        def call(rt: Runtime, /, *arguments: Arguments.args, **_: Arguments.kwargs) -> Result:
            function, table = _callee(rt, build, returns, arguments)
            passed = [table, *filter(_is_passed, arguments)]
            value = rt.code.builder.call(function, [a.ir for a in passed])
            if isinstance(returns, type):
                return cast(Result, Pointer(rt.code, value))
            return cast(Result, None if returns is None else Reg(rt.code, value, returns))

        return call

    return decorate


def _is_passed(argument: object) -> TypeGuard[Reg | Pointer]:
    return isinstance(argument, Reg | Pointer)


def _callee(
    rt: Runtime, build: Callable[..., Any], returns: Returns, arguments: Sequence[Any]
) -> tuple[ir.Function, Pointer]:
    """The helper as this module knows it, and the table that it takes."""
    unit, module = rt.unit, rt.code.module
    key: tuple[object, ...] = (
        build,
        *((type(a), a.dtype) if _is_passed(a) else a for a in arguments),
    )
    if not all(isinstance(argument, Reg | Pointer | Array) for argument in arguments):
        if key not in unit.helpers:
            unit.helpers[key] = _define(module, unit, build, returns, arguments)
            unit.helpers[key].linkage = "internal"
        return unit.helpers[key], rt.table
    if key not in _shared_helpers:
        function = _define(ir.Module(), own := LlvmModule(), build, returns, arguments)
        _shared_helpers[key] = own.load(function, c_routines.numpy_symbols())
    shared = _shared_helpers[key]
    if key not in unit.helpers:
        unit.helpers[key] = function = ir.Function(module, shared.type, _name(module, build))
        function.attributes.add("nounwind")
        unit.imports[function.name] = shared.address
    return unit.helpers[key], rt.object(shared.table)


def _name(module: ir.Module, build: Callable[..., Any]) -> str:
    return str(module.get_unique_name(f"helper.{build.__name__.lstrip('_')}"))


def _define(
    module: ir.Module,
    unit: LlvmModule,
    build: Callable[..., Any],
    returns: Returns,
    arguments: Sequence[Any],
) -> ir.Function:
    result_type = VOID if returns is None else POINTER
    if returns is not None and not isinstance(returns, type):
        result_type = llvm_type(returns)
    types = [POINTER, *(argument.ir.type for argument in arguments if _is_passed(argument))]
    function = ir.Function(module, ir.FunctionType(result_type, types), _name(module, build))
    function.attributes.update(("noinline", "nounwind"))
    rt, parameters = Runtime(function, unit), iter(function.args[1:])
    inner = [type(a)(rt.code, next(parameters), a.dtype) if _is_passed(a) else a for a in arguments]
    result = build(rt, *inner)
    if returns is None:
        rt.code.builder.ret_void()
    else:
        rt.give(result)
    return function


def keep(rt: Runtime, slot: Pointer, reference: Pointer) -> Pointer:
    """Give a counted reference, or null, to `slot`, and release what was there."""
    former = slot.load_pointer()
    slot.store_pointer(reference)
    with rt.code.when(~is_null(former)):
        rt.release(former)
    return reference


@helper(None)
def put(rt: Runtime, slot: Pointer, reference: Pointer) -> None:
    """`keep`, out of line."""
    keep(rt, slot, reference)


@helper(None)
def clear(rt: Runtime, slots: Pointer, count: Reg) -> None:
    with rt.code.range(0, count) as i:
        slot = slots.view(I64) + i
        with rt.code.when(~is_null(reference := slot.load_pointer())):
            slot.store_pointer(rt.code.null())
            rt.release(reference)
