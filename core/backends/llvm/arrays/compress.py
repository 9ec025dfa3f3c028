"""Pick elements by a mask, which is read 64 truths at a time as the bits of one word."""

from __future__ import annotations

from recursive.core.backends.llvm.contexts import FunctionContext
from recursive.core.backends.llvm.emit import I64, U64, Index, Local, Pointer, Reg, llvm_type
from recursive.core.ir import Node

_WORD, _LANES = 64, 8


def lower(frame: FunctionContext, node: Node) -> None:
    code, (target, mask, *sources) = frame.code, map(frame.array, node.inputs)
    (length,), (room,) = map(code.index, mask.shape), map(code.index, target.shape)
    filled, whole = Local(code.index(0)), length & -_WORD

    def put(position: Index, lanes: int = 1) -> None:
        if sources:
            elements = (sources[0].data + position).load(lanes)
        else:
            elements = code.vector(range(lanes), target.data.dtype) + code.index(position)
        (target.data + filled.get()).store(elements)
        filled.set(filled.get() + lanes)

    with code.range(0, whole, _WORD) as start:

        def put_first(bits: Reg) -> list[Reg]:
            put(start + _count(bits ^ (bits - 1)) - 1)
            return [bits & (bits - 1)]

        bits = _bits(mask.data + start)
        # There is room, unless another thread has changed the mask since it was counted.
        with code.when(filled.get() + _count(bits) <= room, likely=True):
            is_full = (~bits).eq(0)
            with code.when(is_full), code.range(0, _WORD, _LANES) as offset:
                put(start + offset, _LANES)
            code.iterate(put_first, [is_full.select(0, bits)])
    with code.range(whole, length) as i, code.when((mask.data + i).load() & (filled.get() < room)):
        put(i)
    frame.charge(length)


def _bits(truths: Pointer) -> Reg:
    code = truths.code
    return Reg(code, code.builder.bitcast(truths.load(_WORD).ir, llvm_type(U64)), U64)


def _count(bits: Reg) -> Reg:
    return bits.code.intrinsic("ctpop", bits).cast(I64)
