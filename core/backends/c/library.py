"""Methods to an object file: the steps in order, and the functions that C sees."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array
from recursive.core.backends.c.bounds import Bounds
from recursive.core.backends.c.frame import MethodFrame
from recursive.core.backends.c.image import LINE, PHASE
from recursive.core.backends.c.interface import Port
from recursive.core.backends.c.machines import Machine
from recursive.core.backends.c.methods import ExportedMethod, Variant, specialise_all
from recursive.core.backends.c.origins import Origins
from recursive.core.backends.c.rules import MethodLowering
from recursive.core.backends.c.signatures import CSignature, signature_of
from recursive.core.backends.c.static_checks import optimise
from recursive.core.backends.c.storage import Storage
from recursive.core.backends.c.unit import BROKEN, FrugalCode, ObjectFile, copy_bytes
from recursive.core.backends.llvm import ir, jit, optimiser
from recursive.core.backends.llvm.emit import (
    BOOL,
    I32,
    I64,
    POINTER,
    U8,
    U32,
    Code,
    Pointer,
    Reg,
    llvm_type,
    new_function,
)
from recursive.core.backends.llvm.values import ArrayValue, known_strides
from recursive.core.ir import Value
from recursive.core.passes.memory import plan_memory
from recursive.core.support.errors import ExportError
from recursive.core.support.locking import compiler_at_work

INIT, STATE, MESSAGE = "init", "state", "status_message"
"""The names that follow the library's own, besides those of the methods."""


@dataclass(frozen=True)
class Library:
    object_file: bytes
    state_bytes: int
    signatures: Sequence[CSignature]


def compile_library(name: str, methods: Sequence[ExportedMethod], machine: Machine) -> Library:
    variants, bounds = _analyse(methods)
    outcomes = [signature_of(method, variants, bounds) for method in methods]
    if places := [place for it in outcomes if isinstance(it, list) for place in it]:
        entries = ", ".join(method.graph.qualified_name for method in methods)
        raise ExportError(f"{entries} cannot be exported to C", places)
    signatures = [it for it in outcomes if isinstance(it, CSignature)]
    with compiler_at_work(), jit.writing_for(machine.vectors):
        unit = ObjectFile(Storage(bounds, machine.stack_bytes))
        for signature in signatures:
            _emit_method(unit, f"{name}_{signature.method.name}", signature)
        state_bytes = unit.close()
        _emit_init(unit, f"{name}_{INIT}", state_bytes)
        _emit_messages(unit, f"{name}_{MESSAGE}")
        object_file = optimiser.object_file(_text(unit), machine.llvm(), fully=True)
    return Library(object_file, state_bytes, signatures)


def _analyse(methods: Sequence[ExportedMethod]) -> tuple[list[Variant], Bounds]:
    """Optimise the graphs and analyse them, even with graph breaks, so one error lists all."""
    phases, variants, unoptimised = specialise_all(methods)
    graphs, overwrites = [variant.graph for variant in variants], dict[Value, Value]()
    for variant in variants:
        if not variant.refusals:
            optimise(variant.graph, unoptimised)
            overwrites.update(plan_memory(variant.graph).overwrites)
    return variants, Bounds(graphs, Origins(graphs, phases, overwrites))


def _passed_as(port: Port) -> ir.Type:
    if isinstance(port.type, Array):
        return POINTER
    return llvm_type(U8 if port.type.dtype == BOOL else port.type.dtype)


def _emit_method(unit: ObjectFile, name: str, signature: CSignature) -> None:
    types = [POINTER, *map(_passed_as, signature.inputs), *[POINTER] * len(signature.outputs)]
    code = Code(entry := new_function(unit.module, name, llvm_type(I32), types, is_internal=False))
    phase = (Pointer(code, entry.args[0], I64) + PHASE).load()
    for variant in signature.variants:
        body = new_function(unit.module, f"{name}.{variant.phase}", llvm_type(I32), types)
        body.args[0].attribute = "noalias"
        _emit_variant(MethodFrame(FrugalCode(body, unit), unit, variant, signature.outputs))
        with code.when(phase.eq(variant.phase), likely=True):
            code.builder.ret(code.builder.call(body, entry.args))
    code.builder.ret(code.constant(BROKEN, I32).ir)


def _emit_variant(frame: MethodFrame) -> None:
    code, variant = frame.code, frame.variant
    frame.check_arguments_disjoint()
    passed = zip(variant.graph.body.params, variant.inputs, code.function.args[1:], strict=False)
    for param, port, value in passed:
        if not isinstance(type := port.type, Array):
            stored = U8 if type.dtype == BOOL else type.dtype
            frame.define(param, Reg(code, value, stored).cast(type.dtype))
            continue
        shape, data = tuple(size or 0 for size in type.shape), Pointer(code, value, type.dtype)
        array = ArrayValue(data, shape, known_strides(type, shape), code.null(), False)
        if param in frame.origins.lasting:  # the caller's memory is ours only during the call
            copy_bytes((array := frame.allocate(param, shape)).data, data, port.bytes)
        frame.define(param, array)
    MethodLowering(frame).block(variant.graph.body)


def _table(unit: ObjectFile, code: Code, numbers: object) -> Pointer:
    return unit.data(code, unit.image.add_constant(np.array(numbers, "<i8").tobytes())).view(I64)


def _emit_init(unit: ObjectFile, name: str, state_bytes: int) -> None:
    """Write `_init`. It touches all of the struct, so that no later call waits for a page."""
    code = Code(new_function(unit.module, name, ir.VOID, [POINTER], is_internal=False))
    state, image = Pointer(code, code.function.args[0]), unit.image
    state.clear(state_bytes)
    pieces = _table(
        unit, code, [(at, image.add_constant(data), len(data)) for at, data in image.pieces]
    )
    with code.range(0, 3 * len(image.pieces), 3) as i:
        at, source, size = ((pieces + i + column).load() for column in range(3))
        copy_bytes(state + at, unit.data(code, source), size)
    relocations = _table(unit, code, image.relocations)
    with code.range(0, len(image.relocations)) as i:
        word = state.view(I64) + (relocations + i).load()
        word.store(word.load() + unit.data(code).address)
    code.give()


def _emit_messages(unit: ObjectFile, name: str) -> None:
    """Write the look-up of messages. It has offsets, as the loader would patch pointers."""
    code = Code(new_function(unit.module, name, POINTER, [llvm_type(I32)], is_internal=False))
    texts = [
        text.replace("\0", " ") + "\0" for text in (*unit.statuses, "not a status of this model")
    ]
    starts = [unit.image.add_constant(text.encode(errors="replace"), 1) for text in texts]
    table = _table(unit, code, starts)
    status = Reg(code, code.function.args[0], U32)
    position = (status < len(starts)).select(status, len(starts) - 1).cast(I64)
    code.builder.ret(unit.data(code, (table + position).load()).ir)


def _text(unit: ObjectFile) -> str:
    """The module as text, with the weights, which NumPy escapes."""
    data = np.frombuffer(unit.image.constants, np.uint8)
    escapes = np.array([b"\\%02X" % byte for byte in range(256)])
    chunks = (
        escapes[part].tobytes().decode() for part in np.array_split(data, 1 + (len(data) >> 20))
    )
    before, after = str(unit.module).split(str(unit.constants), 1)
    head = f'{unit.constants.reference} = private constant [{len(data)} x i8] c"'
    return "".join([before, head, *chunks, f'", align {LINE}\n', after])
