"""The calling convention of subroutines.

    ptr subroutine(table, shared, levels, results, *the parts of its parameters)

It returns `results`, having written there the parts of its results, with a reference counted for
each object. After a side exit it returns an `Unwinding`, and null if there is an error. `shared`
is a few words in the plan's frame, and `levels` is what is left of the recursion limit.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llvmlite import ir

from recursive.annotations.types import Type
from recursive.core.backends.llvm import values
from recursive.core.backends.llvm.emit import I64, POINTER, Code, Pointer, Reg, llvm_type
from recursive.core.backends.llvm.runtime import Runtime
from recursive.core.backends.llvm.values import Held
from recursive.core.ir import Graph

MAX_STACK_BYTES = 256 * 1024
"""For all the subroutines under one plan. The base tier goes on from there, on Python's stack."""


class Shared(enum.IntEnum):
    COUNTDOWN, STACK_END, SAFEPOINT_SLOTS, SAFEPOINT_OWNERS = range(4)


class Link(NamedTuple):
    """What a call passes besides its arguments."""

    shared: Pointer
    levels: Reg

    @staticmethod
    def of_plan(rt: Runtime, slots: Pointer, owners: Pointer) -> Link:
        """Emit this where it dominates all the plan's calls."""
        link = Link(rt.stack(I64, len(Shared)), rt.number("Py_GetRecursionLimit").cast(I64))
        link.word(Shared.STACK_END).store(link.shared.address - MAX_STACK_BYTES)
        link.word(Shared.SAFEPOINT_SLOTS).store_pointer(slots)
        link.word(Shared.SAFEPOINT_OWNERS).store_pointer(owners)
        return link

    @staticmethod
    def of_subroutine(code: Code) -> Link:
        _, shared, levels, *_ = code.function.args
        return Link(Pointer(code, shared, I64), Reg(code, levels, I64))

    def word(self, which: Shared) -> Pointer:
        return self.shared + which

    def has_room(self) -> Reg:
        here = self.shared.code.stack(I64, 1).address
        return (self.levels > 0) & (here > self.word(Shared.STACK_END).load())


def declare(module: ir.Module, graph: Graph) -> ir.Function:
    parts = [part for param in graph.body.params for part in values.part_types(param.type).values()]
    signature = ir.FunctionType(POINTER, [POINTER, POINTER, llvm_type(I64), POINTER, *parts])
    function = ir.Function(module, signature, module.get_unique_name("subroutine"))
    function.linkage = "internal"
    function.attributes.add("nounwind")
    return function


def parameters(code: Code, types: Sequence[Type]) -> list[Held]:
    return _assemble(code, types, iter(code.function.args[4:]))


def call(
    rt: Runtime,
    callee: ir.Function,
    link: Link,
    types: Sequence[Type],
    arguments: Sequence[Held],
    results: Pointer,
) -> Pointer:
    fixed = [it.ir for it in (rt.table, *link, results)]
    parts = _parts(rt, types, arguments)
    return Pointer(rt, rt.builder.call(callee, [*fixed, *parts]))


def room_for(code: Code, types: Sequence[Type]) -> Pointer:
    return code.stack(I64, sum(len(values.part_types(type)) for type in types))


def write_results(code: Code, types: Sequence[Type], results: Sequence[Held]) -> Pointer:
    room = Pointer(code, code.function.args[3], I64)
    for position, part in enumerate(_parts(code, types, results)):
        code.builder.store(part, (room + position).ir)
    return room


def read_results(code: Code, types: Sequence[Type], room: Pointer) -> list[Held]:
    parts = [part for type in types for part in values.part_types(type).values()]
    loads = (code.builder.load((room + i).ir, typ=part) for i, part in enumerate(parts))
    return _assemble(code, types, loads)


def _parts(code: Code, types: Sequence[Type], held: Sequence[Held]) -> Iterator[ir.Value]:
    for type, value in zip(types, held, strict=True):
        yield from map(values.take_apart(code, type, value).__getitem__, values.part_types(type))


def _assemble(code: Code, types: Sequence[Type], parts: Iterator[ir.Value]) -> list[Held]:
    return [
        values.assemble(code, type, {name: next(parts) for name in values.part_types(type)})
        for type in types
    ]
