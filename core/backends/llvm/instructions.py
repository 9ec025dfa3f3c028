"""A builder that spells the commonest instructions as it makes them.

llvmlite's own spend most of their time on choosing a name, and on options that we never use.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

_VOID, _BIT = ir.VoidType(), ir.IntType(1)
_PREDICATES = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


class _Spelled(ir.Instruction):  # type: ignore[misc]
    """An instruction whose text is settled, but for its metadata."""

    def __init__(
        self, block: ir.Block, type: ir.Type, name: str, text: str, operands: Sequence[Any]
    ) -> None:
        self.parent, self.type, self.operands = block, type, operands
        self._name, self._reference = name, "%" + name
        self._text = f"%{name} = {text}" if name else text

    def get_reference(self) -> str:
        return self._reference

    def set_metadata(self, name: str, node: ir.MDValue) -> None:
        self._text += f", !{name} {node.get_reference()}"

    def set_weights(self, weights: Sequence[int]) -> None:
        items = ", ".join(f"i32 {weight}" for weight in weights)
        self._text += f', !prof !{{!"branch_weights", {items}}}'

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__


def _typed(value: Any) -> str:
    return f"{value.type!s} {value.get_reference()}"


def _pair(a: Any, b: Any) -> str:
    assert a.type is b.type or a.type == b.type, f"{a.type} meets {b.type}"
    return f"{a.type!s} {a.get_reference()}, {b.get_reference()}"


def _aligned(text: str, align: int | None) -> str:
    return f"{text}, align {align}" if align else text


def _binary(opcode: str) -> Callable[..., _Spelled]:
    def emit(self: Builder, a: Any, b: Any, flags: Sequence[str] = ()) -> _Spelled:
        return self._emit(a.type, " ".join([opcode, *flags, _pair(a, b)]), a, b)

    return emit


def _integer_comparison(sign: str) -> Callable[..., _Spelled]:
    def emit(self: Builder, symbol: str, a: Any, b: Any) -> _Spelled:
        predicate = sign * (symbol not in ("==", "!=")) + _PREDICATES[symbol]
        type = ir.VectorType(_BIT, a.type.count) if isinstance(a.type, ir.VectorType) else _BIT
        return self._emit(type, f"icmp {predicate} {_pair(a, b)}", a, b)

    return emit


class Builder(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        # One series for the module, since a task takes over the names of the function round it.
        self._numbers = vars(block.module).setdefault("value_numbers", itertools.count())

    def _emit(self, type: ir.Type, text: str, *operands: Any) -> _Spelled:
        name = "" if type.__class__ is ir.VoidType else f"v{next(self._numbers)}"
        self._insert(step := _Spelled(self.block, type, name, text, operands))
        return step

    def _jump(self, text: str, *operands: Any) -> _Spelled:
        self._set_terminator(step := _Spelled(self.block, _VOID, "", text, operands))
        return step

    add, sub, mul, xor = map(_binary, ("add", "sub", "mul", "xor"))
    and_, or_, fadd, fsub, fmul = map(_binary, ("and", "or", "fadd", "fsub", "fmul"))
    icmp_signed, icmp_unsigned = map(_integer_comparison, "su")

    def gep(self, base: Any, indices: Sequence[Any], *, source_etype: ir.Type) -> _Spelled:
        (index,) = indices
        text = f"getelementptr {source_etype!s}, {_typed(base)}, {_typed(index)}"
        return self._emit(base.type, text, base, index)

    def load(self, address: Any, *, typ: ir.Type = None, align: int | None = None) -> _Spelled:
        type = address.type.pointee if typ is None else typ
        return self._emit(type, _aligned(f"load {type!s}, {_typed(address)}", align), address)

    def store(self, value: Any, address: Any, align: int | None = None) -> _Spelled:
        text = _aligned(f"store {_typed(value)}, {_typed(address)}", align)
        return self._emit(_VOID, text, value, address)

    def call(self, callee: Any, arguments: Sequence[Any]) -> _Spelled:
        signature = callee.function_type
        # LLVM's verifier would let this pass.
        assert signature.args == tuple([it.type for it in arguments]), f"a call of {signature}"
        listed, type = ", ".join(map(_typed, arguments)), signature.return_type
        text = f"call {type!s} {callee.get_reference()}({listed})"
        return self._emit(type, text, callee, *arguments)

    def branch(self, target: ir.Block) -> _Spelled:
        return self._jump(f"br label {target.get_reference()}", target)

    def cbranch(self, condition: Any, then: ir.Block, otherwise: ir.Block) -> _Spelled:
        labels = f"label {then.get_reference()}, label {otherwise.get_reference()}"
        return self._jump(f"br {_typed(condition)}, {labels}", condition, then, otherwise)
