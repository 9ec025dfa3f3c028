"""One exported object file: its LLVM module, and the layout of its state struct."""

from __future__ import annotations

from collections.abc import Sequence

from recursive.annotations.types import DType
from recursive.core.backends.c.image import LINE, aligned
from recursive.core.backends.c.storage import MAX_STACK_ARRAY, Storage
from recursive.core.backends.llvm import ir
from recursive.core.backends.llvm.emit import (
    BOOL,
    I64,
    U8,
    Code,
    Index,
    Pointer,
    llvm_type,
)

BROKEN = 1
_FIRST_MESSAGES = (
    "success",
    "an earlier call failed halfway through changing the state, which must be initialised again",
)


class ObjectFile:
    """The LLVM module, and the state struct: its lasting part, scratch, then room for kernels."""

    def __init__(self, storage: Storage) -> None:
        self.module, self.storage, self.image = ir.Module(), storage, storage.image
        self.scratch_bytes = self.kernel_bytes = 0
        self.statuses = {message: status for status, message in enumerate(_FIRST_MESSAGES)}
        self.constants = ir.Variable(self.module, "data.constant", llvm_type(U8))
        self._sizes = [self._late(name) for name in ("size.lasting", "size.scratch")]

    def _late(self, name: str) -> ir.Variable:
        """A constant that is known only when all has been written."""
        variable = ir.Variable(self.module, name, llvm_type(I64))
        variable.linkage, variable.is_constant = "private", True
        return variable

    def status(self, message: str) -> int:
        return self.statuses.setdefault(message, len(self.statuses))

    def data(self, code: Code, offset: Index = 0) -> Pointer:
        return code.address_of(self.constants) + offset

    def scratch_of(self, state: Pointer) -> tuple[Pointer, Pointer]:
        """Where the two start. The caller's struct may have any alignment, as from `malloc`."""
        code = state.code
        lasting, scratch = (Pointer(code, size, I64).load() for size in self._sizes)
        end = state.view(U8) + lasting
        start = end.aligned(LINE)
        return start, start + scratch

    def close(self) -> int:
        """Finish the module, and give the size of the struct."""
        self.image.finish()
        sizes = aligned(self.image.size, 8), aligned(self.scratch_bytes)
        for variable, size in zip(self._sizes, sizes, strict=True):
            variable.initial = llvm_type(I64)(size)
        passing = sizes[1] + self.kernel_bytes
        return sizes[0] + (passing and passing + LINE)


class FrugalCode(Code):
    """A function body that keeps large locals in the state struct, since the stack may be small."""

    def __init__(self, function: ir.Function, unit: ObjectFile) -> None:
        super().__init__(function)
        self._unit = unit
        self.room = Pointer(self, function.args[-1])

    @property
    def inherited(self) -> Sequence[Pointer]:
        return (self.room,)

    def callee(self, function: ir.Function) -> Code:
        return FrugalCode(function, self._unit)

    def stack(self, dtype: DType, count: int) -> Pointer:
        if (size := count * dtype.itemsize) <= MAX_STACK_ARRAY:
            return super().stack(dtype, count)
        offset = self._unit.kernel_bytes
        self._unit.kernel_bytes += aligned(size)
        return (self.room + offset).view(dtype)


def copy_bytes(target: Pointer, source: Pointer, count: Index) -> None:
    code = target.code
    is_volatile = code.constant(False, BOOL)
    code.run("llvm.memcpy.p0.p0.i64", target, source, code.index(count), is_volatile)
