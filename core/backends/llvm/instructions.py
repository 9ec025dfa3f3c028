"""The builder, which spells each instruction and adds it to a block."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from recursive.core.backends.llvm import ir
from recursive.core.backends.llvm.ir import Block, Instruction, Type, Value, listed

_BIT = ir.integer(1)
_PREDICATES = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_WEIGHTS = {None: None, True: (99, 1), False: (1, 99)}


def _binary(opcode: str) -> Callable[[Builder, Value, Value], Instruction]:
    def emit(self: Builder, a: Value, b: Value) -> Instruction:
        assert a.type is b.type, f"{a.type} meets {b.type}"
        return self.emit(a.type, f"{opcode} {a.type.text} {a.reference}, {b.reference}")

    return emit


def _comparison(
    ordering: str, equality: str
) -> Callable[[Builder, str, Value, Value], Instruction]:
    opcodes = {
        symbol: (equality if symbol in ("==", "!=") else ordering) + predicate
        for symbol, predicate in _PREDICATES.items()
    }

    def emit(self: Builder, symbol: str, a: Value, b: Value) -> Instruction:
        assert a.type is b.type, f"{a.type} meets {b.type}"
        text = f"{opcodes[symbol]} {a.type.text} {a.reference}, {b.reference}"
        return self.emit(ir.vector(_BIT, a.type.lanes), text)

    return emit


def _conversion(opcode: str) -> Callable[[Builder, Value, Type], Value]:
    def emit(self: Builder, value: Value, type: Type) -> Value:
        if value.type is type:
            return value
        return self.emit(type, f"{opcode} {value.type.text} {value.reference} to {type.text}")

    return emit


class Builder:
    def __init__(self, block: Block) -> None:
        self.block = block

    def position_at_end(self, block: Block) -> None:
        self.block = block

    @contextmanager
    def goto_block(self, block: Block) -> Iterator[None]:
        """Add to another block for a while, before its jump if it has one."""
        former, self.block = self.block, block
        jump = block.lines.pop() if block.is_terminated else None
        yield
        if jump:
            block.lines.append(jump)
        self.block = former

    def emit(self, type: Type, text: str) -> Instruction:
        step, lines = Instruction(type, self.block), self.block.lines
        step.line = len(lines)
        lines.append(text if type is ir.VOID else f"{step.reference} = {text}")
        return step

    # Arithmetic

    add, sub, mul, sdiv, udiv = map(_binary, ("add", "sub", "mul", "sdiv", "udiv"))
    srem, urem, add_without_overflow = map(_binary, ("srem", "urem", "add nsw"))
    and_, or_, xor, shl, ashr, lshr = map(_binary, ("and", "or", "xor", "shl", "ashr", "lshr"))
    fadd, fsub, fmul, fdiv, frem = map(_binary, ("fadd", "fsub", "fmul", "fdiv", "frem"))
    icmp_signed, icmp_unsigned = _comparison("icmp s", "icmp "), _comparison("icmp u", "icmp ")
    fcmp_ordered, fcmp_unordered = _comparison("fcmp o", "fcmp o"), _comparison("fcmp u", "fcmp u")
    trunc, sext, zext, bitcast = map(_conversion, ("trunc", "sext", "zext", "bitcast"))
    fptrunc, fpext, sitofp, uitofp = map(_conversion, ("fptrunc", "fpext", "sitofp", "uitofp"))
    fptosi, fptoui = map(_conversion, ("fptosi", "fptoui"))
    ptrtoint, inttoptr = map(_conversion, ("ptrtoint", "inttoptr"))

    def fneg(self, value: Value) -> Instruction:
        return self.emit(value.type, f"fneg {listed([value])}")

    def freeze(self, value: Value) -> Instruction:
        """Pin down a value that LLVM might treat as poison."""
        return self.emit(value.type, f"freeze {listed([value])}")

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Instruction:
        return self.emit(chosen.type, f"select {listed([condition, chosen, otherwise])}")

    def extract_value(self, structure: Value, position: int, type: Type) -> Instruction:
        return self.emit(type, f"extractvalue {listed([structure])}, {position}")

    def extract_element(self, vector: Value, lane: int, type: Type) -> Instruction:
        return self.emit(type, f"extractelement {listed([vector])}, i32 {lane}")

    def insert_element(self, vector: Value, value: Value, lane: int) -> Instruction:
        return self.emit(vector.type, f"insertelement {listed([vector, value])}, i32 {lane}")

    def shuffle_vector(self, a: Value, b: Value, picks: Sequence[int], type: Type) -> Instruction:
        mask = ", ".join([f"i32 {pick}" for pick in picks])
        return self.emit(type, f"shufflevector {listed([a, b])}, <{len(picks)} x i32> <{mask}>")

    # Memory

    def gep(self, base: Value, index: Value, element: Type) -> Instruction:
        operands = f"ptr {base.reference}, {index.type.text} {index.reference}"
        return self.emit(ir.POINTER, f"getelementptr {element.text}, {operands}")

    def load(self, address: Value, type: Type, align: int = 0) -> Instruction:
        text = f"load {type.text}, ptr {address.reference}"
        return self.emit(type, f"{text}, align {align}" if align else text)

    def load_as(self, value: Value, address: Value) -> None:
        """Give the name of another function's value to what is loaded."""
        self.block.lines.append(f"{value.reference} = load {value.type}, ptr {address.reference}")

    def store_volatile(self, value: Value, address: Value) -> None:
        self.block.lines.append(f"store volatile {listed([value, address])}, align 1")

    def scheduling_barrier(self) -> None:
        """Go on in a new block, which LLVM cannot merge with this one. It costs nothing to run."""
        onward = self.block.function.append_basic_block()
        self._terminate(f'callbr void asm sideeffect "", ""() to label %{onward.label} []')
        self.position_at_end(onward)

    def store(self, value: Value, address: Value, align: int = 0) -> None:
        text = f"store {value.type.text} {value.reference}, ptr {address.reference}"
        self.block.lines.append(f"{text}, align {align}" if align else text)

    def load_atomic(self, address: Value, type: Type) -> Instruction:
        return self.emit(type, f"load atomic {type}, ptr {address.reference} seq_cst, align 8")

    def atomic_rmw(self, operation: str, address: Value, value: Value) -> Instruction:
        return self.emit(value.type, f"atomicrmw {operation} {listed([address, value])} seq_cst")

    # Control

    def call(self, callee: ir.Function, arguments: Sequence[Value]) -> Instruction:
        # LLVM's verifier would let this pass.
        assert callee.parameters == tuple([it.type for it in arguments]), f"a call of {callee.name}"
        return self.call_at(callee, callee.returns, arguments)

    def call_at(self, address: Value, returns: Type, arguments: Sequence[Value]) -> Instruction:
        return self.emit(returns, f"call {returns.text} {address.reference}({listed(arguments)})")

    def _terminate(self, text: str) -> None:
        assert not self.block.is_terminated
        self.block.lines.append(text)
        self.block.is_terminated = True

    def ret(self, value: Value | None = None) -> None:
        self._terminate(f"ret {listed([value])}" if value else "ret void")

    def unreachable(self) -> None:
        self._terminate("unreachable")

    def branch(self, target: Block) -> None:
        self._terminate(f"br label %{target.label}")

    def cbranch(
        self, condition: Value, then: Block, otherwise: Block, weights: Sequence[int] | None = None
    ) -> None:
        assert condition.type is _BIT, f"a branch on {condition.type}"
        text = f"br i1 {condition.reference}, label %{then.label}, label %{otherwise.label}"
        if weights:
            text += f', !prof !{{!"branch_weights", i32 {weights[0]}, i32 {weights[1]}}}'
        self._terminate(text)

    @contextmanager
    def if_then(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        function = self.block.function
        then, end = function.append_basic_block(), function.append_basic_block()
        self.cbranch(condition, then, end, _WEIGHTS[likely])
        self.block = then
        yield
        self._go_on_at(end)

    @contextmanager
    def if_else(
        self, condition: Value, likely: bool | None = None
    ) -> Iterator[tuple[AbstractContextManager[None], AbstractContextManager[None]]]:
        """Gives a context for each arm."""
        then, otherwise, end = (self.block.function.append_basic_block() for _ in range(3))
        self.cbranch(condition, then, otherwise, _WEIGHTS[likely])
        yield self._arm(then, end), self._arm(otherwise, end)
        self.block = end

    @contextmanager
    def _arm(self, start: Block, end: Block) -> Iterator[None]:
        self.block = start
        yield
        self._go_on_at(end)

    def _go_on_at(self, end: Block) -> None:
        if not self.block.is_terminated:
            self.branch(end)
        self.block = end
