"""An LLVM module under construction: types, values, blocks and functions, which print as assembly.

An instruction is a line of text from the moment that it is made. llvmlite's own classes keep a
graph of objects instead, which takes several times as long to build and to print.
"""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

_LOCAL_NAME = re.compile(r"%v(\d+)")


class Type:
    """There is one object for each type."""

    __slots__ = ("lanes", "text")

    def __init__(self, text: str, lanes: int = 1) -> None:
        self.text, self.lanes = text, lanes

    def __str__(self) -> str:
        return self.text

    def __call__(self, value: Any) -> Constant:
        """A constant, from a number or a constant for each lane. None sets every bit to zero."""
        if value is None:
            spelled = "zeroinitializer"
        elif self.lanes > 1:
            spelled = f"<{listed(value)}>"
        elif self is FLOAT or self is DOUBLE:
            (rounded,) = struct.unpack("f", struct.pack("f", value)) if self is FLOAT else (value,)
            spelled = "0x" + struct.pack(">d", rounded).hex()
        else:
            spelled = str(int(value))
        return Constant(self, spelled, value)


VOID, POINTER, FLOAT, DOUBLE = map(Type, ("void", "ptr", "float", "double"))


@functools.cache
def integer(bits: int) -> Type:
    return Type(f"i{bits}")


@functools.cache
def vector(element: Type, lanes: int) -> Type:
    return element if lanes == 1 else Type(f"<{lanes} x {element}>", lanes)


@functools.cache
def array(element: Type, count: int) -> Type:
    return Type(f"[{count} x {element}]")


@functools.cache
def structure(*fields: Type) -> Type:
    return Type("{" + ", ".join(map(str, fields)) + "}")


class Value:
    __slots__ = ("reference", "type")

    def __init__(self, type: Type, reference: str) -> None:
        self.type, self.reference = type, reference


def listed(values: Sequence[Value]) -> str:
    return ", ".join([f"{value.type.text} {value.reference}" for value in values])


class Constant(Value):
    __slots__ = ("constant",)

    def __init__(self, type: Type, reference: str, constant: Any) -> None:
        self.type, self.reference, self.constant = type, reference, constant


class LocalValue(Value):
    """Its number is unique in the module, so a task can use the names of the function round it."""

    __slots__ = ("block",)

    def __init__(self, type: Type, block: Block) -> None:
        values = block.values
        self.type, self.reference, self.block = type, f"%v{len(values)}", block
        values.append(self)


class Argument(LocalValue):
    attribute = ""


class Instruction(LocalValue):
    __slots__ = ("line",)
    line: int

    def mark(self, metadata: str) -> None:
        self.block.lines[self.line] += f", !{metadata} !{{}}"


class Alloca(LocalValue):
    """Room on the stack. Its size and alignment may change until it is printed.

    One with no `count` is a variable, whose address no one keeps.
    """

    __slots__ = ("alignment", "count", "element")

    def __init__(self, function: Function, element: Type, count: int | None) -> None:
        super().__init__(POINTER, function.entry)
        self.element, self.count, self.alignment = element, count, 0
        function.entry.head.append(self)

    def __str__(self) -> str:
        aligned = f", align {self.alignment}" if self.alignment else ""
        counted = "" if self.count is None else f", i32 {self.count}"
        return f"{self.reference} = alloca {self.element.text}{counted}{aligned}"


class Phi(LocalValue):
    __slots__ = ("_incoming",)

    def __init__(self, type: Type, block: Block) -> None:
        super().__init__(type, block)
        self._incoming: list[str] = []
        block.head.append(self)

    def add_incoming(self, value: Value, source: Block) -> None:
        assert value.type is self.type, f"{value.type} meets {self.type}"
        self._incoming.append(f"[{value.reference}, %{source.label}]")

    def __str__(self) -> str:
        return f"{self.reference} = phi {self.type.text} {', '.join(self._incoming)}"


class Block:
    """It is printed only once it has been added to its function's `blocks`."""

    __slots__ = ("function", "head", "is_terminated", "label", "lines", "values")

    def __init__(self, function: Function) -> None:
        self.function, self.values = function, function.module.values
        self.label, self.is_terminated = f"b{function.labels_used}", False
        self.head: list[Phi | Alloca] = []
        self.lines: list[str] = []
        function.labels_used += 1


class Symbol(Value):
    def __init__(self, module: Module, name: str) -> None:
        assert name not in module.globals, f"`{name}` is taken"
        super().__init__(POINTER, f'@"{name}"')
        self.name, self.linkage = name, ""
        module.globals[name] = self


class Variable(Symbol):
    """Another module defines it, unless it has an `initial` value."""

    def __init__(self, module: Module, name: str, content: Type) -> None:
        super().__init__(module, name)
        self.content, self.is_constant = content, False
        self.initial: Value | None = None

    def __str__(self) -> str:
        kind = f"{'constant' if self.is_constant else 'global'} {self.content}"
        if not self.initial:
            return f"{self.reference} = external {kind}"
        return f"{self.reference} = {self.linkage} {kind} {self.initial.reference}"


class Function(Symbol):
    """Another module defines it, unless it has blocks."""

    def __init__(
        self, module: Module, name: str, returns: Type, parameters: Sequence[Type]
    ) -> None:
        super().__init__(module, name)
        self.module, self.returns, self.parameters = module, returns, tuple(parameters)
        self.attributes: set[str] = set()
        self.blocks: list[Block] = []
        self.labels_used = 0
        self.entry = Block(self)
        self.args = [Argument(type, self.entry) for type in parameters]

    @property
    def is_declaration(self) -> bool:
        return not self.blocks

    @property
    def length(self) -> int:
        """In instructions."""
        return sum(len(block.head) + len(block.lines) for block in self.blocks)

    def append_basic_block(self) -> Block:
        self.blocks.append(block := Block(self))
        return block

    def free_values(self) -> list[LocalValue]:
        """Those of other functions that it uses."""
        numbers = dict.fromkeys(_LOCAL_NAME.findall("\n".join(self._body())))
        used = (self.module.values[int(number)] for number in numbers)
        return [value for value in used if value.block.function is not self]

    def _body(self) -> list[str]:
        lines = []
        for block in self.blocks:
            lines.append(block.label + ":")
            if block.head:
                lines += map(str, block.head)
            lines += block.lines
        return lines

    def __str__(self) -> str:
        taken = ", ".join(f"{it.type} {it.attribute} {it.reference}" for it in self.args)
        head = f"{self.returns} {self.reference}({taken}) {' '.join(sorted(self.attributes))}"
        if self.is_declaration:
            return f"declare {head}"
        return "\n".join([f"define {self.linkage} {head} {{", *self._body(), "}"])


class Module:
    def __init__(self) -> None:
        self.globals: dict[str, Symbol] = {}
        self.values: list[LocalValue] = []

    @property
    def functions(self) -> Iterator[Function]:
        return (it for it in self.globals.values() if isinstance(it, Function))

    @property
    def variables(self) -> Iterator[Variable]:
        return (it for it in self.globals.values() if isinstance(it, Variable))

    def get_unique_name(self, name: str) -> str:
        """One that no symbol has yet."""
        return name if name not in self.globals else f"{name}.{len(self.globals)}"

    def clear(self) -> None:
        """Free the bodies of its functions: megabytes, in cycles that the collector finds late."""
        self.values.clear()
        for block in (block for function in self.functions for block in function.blocks):
            block.head.clear()
            block.lines.clear()

    def __str__(self) -> str:
        return "".join([f"\n{symbol}" for symbol in self.globals.values()]) + "\n"
