"""Write a function once for each module, dtype and number of lanes, however often it is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from recursive.core.backends.llvm.emit import Code, Reg


def call_outlined(
    name: str, body: Callable[..., Reg], operands: Sequence[Reg], inlining: str
) -> Reg:
    """`body(*operands)`, as a call of an internal function that has the attribute `inlining`."""
    x = operands[0]
    module, type = x.code.module, x.ir.type
    symbol = f"maths.{name}.{x.dtype}x{x.lanes}"
    if symbol not in module.globals:
        function = ir.Function(module, ir.FunctionType(type, [type] * len(operands)), symbol)
        function.linkage = "internal"
        function.attributes.add(inlining)
        code = Code(function)
        code.builder.ret(body(*(Reg(code, each, x.dtype, x.lanes) for each in function.args)).ir)
    return Reg(x.code, x.code.call_typed(symbol, type, *operands), x.dtype, x.lanes)
