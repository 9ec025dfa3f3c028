"""Have the code of a profiled module store the mark of each line as it starts on it.

    a = exp(x)                        word = 1; a = exp(x); spill = a
    b = a + 1          becomes        word = 2; b = a + 1

The stores are volatile, and a processor makes stores in order. So the one to `spill` keeps both
LLVM and the processor from leaving a line's work until after the next line's mark. A barrier
after each mark keeps LLVM from starting on the line before it.
In any other module, nothing here emits anything.
"""

from __future__ import annotations

from collections.abc import Callable

from recursive.core.backends.llvm import ir
from recursive.core.backends.llvm.emit import I64, Code, Pointer, Reg, llvm_type
from recursive.core.backends.llvm.linker import Import
from recursive.core.backends.llvm.runtime import LlvmModule
from recursive.core.ir import Block, Node
from recursive.core.ops import checks, control, routines, subroutines
from recursive.core.support.line_marks import LineMarks

_SYMBOL = "recursive_line_mark"
_NO_WORK = (
    *(control.CONSTANT, control.END, control.CONTINUE, control.BREAK),
    *(checks.DEOPT_STATE, checks.SAFEPOINT),
)


class Marker:
    """For nodes that run one after another."""

    def __init__(self, code: Code, is_needed: bool = True) -> None:
        self._code, self._marks = code, _marks_of(code) if is_needed else None
        self._stored: int | None = None
        self._latest: Reg | None = None

    def before(self, node: Node) -> None:
        if not self._marks or node.op in _NO_WORK:
            return
        mark = self._marks.mark_of((node.span.source.path, node.span.line))
        mark = -mark if node.op is routines.PYTHON_CALL else mark
        if mark != self._stored:
            if latest := self._latest:
                _store(self._code, latest.ir, self._code.reserve(latest.ir.type))
            _store(self._code, self._code.index(mark).ir, _word(self._code, self._marks).ir)
            self._code.builder.scheduling_barrier()
        has_own_marks = bool(node.blocks) or node.op is subroutines.CALL
        self._stored, self._latest = None if has_own_marks else mark, None

    def computed(self, result: object) -> None:
        if self._marks and isinstance(result, Reg) and not isinstance(result.ir, ir.Constant):
            self._latest = result


def lines_to_mark(code: Code, body: Block) -> tuple[tuple[str, int], ...]:
    """Those of a kernel's nodes, if it has fused several lines. Else its caller's mark will do."""
    if not _marks_of(code):
        return ()
    lines = [(it.span.source.path, it.span.line) for it in body.nodes if it.op not in _NO_WORK]
    return tuple(lines) if len(set(lines)) > 1 else ()


def save_mark(code: Code) -> Callable[[], None]:
    """Read the caller's mark. What this gives puts it back."""
    if not (marks := _marks_of(code)):
        return lambda: None
    mark = _word(code, marks).load()
    return lambda: _store(code, mark.ir, _word(code, marks).ir)


def _marks_of(code: Code) -> LineMarks | None:
    return code.module.line_marks if isinstance(code.module, LlvmModule) else None


def _word(code: Code, marks: LineMarks) -> Pointer:
    if not (symbol := code.module.globals.get(_SYMBOL)):
        symbol = ir.Variable(code.module, _SYMBOL, llvm_type(I64))
        assert isinstance(code.module, LlvmModule)
        code.module.imports[_SYMBOL] = Import(_SYMBOL, marks.address)
    return code.address_of(symbol).view(I64)


def _store(code: Code, value: ir.Value, address: ir.Value) -> None:
    code.builder.store_volatile(value, address)
