"""Write LLVM functions with Python's operators.

A `Reg` is a scalar or a vector of one NumPy dtype, which picks the instruction: `a < b` is signed,
unsigned or ordered. Python numbers take the type of the other operand, so index arithmetic on
sizes that are known folds before LLVM sees it. Nothing here sets a fast-math flag.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DType
from recursive.core.backends.llvm import ir, jit
from recursive.core.backends.llvm.instructions import Builder
from recursive.core.backends.llvm.optimiser import HOT

BOOL, I32, I64, U8, U32, U64, F32, F64 = (
    np.dtype(name) for name in ("?", "i4", "i8", "u1", "u4", "u8", "f4", "f8")
)
POINTER, VOID = ir.POINTER, ir.VOID
# LLVM may drop or share a call, but not rewrite it: its `exp2(3 * x)` is not `pow(8, x)`.
_LIBM_ATTRIBUTES = ("nobuiltin", "nounwind", "readnone", "willreturn")


@functools.cache
def llvm_type(dtype: DType, lanes: int = 1) -> ir.Type:
    if dtype.kind == "f":
        element = ir.FLOAT if dtype.itemsize == 4 else ir.DOUBLE
    else:
        element = ir.integer(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return ir.vector(element, lanes)


@functools.lru_cache(maxsize=4096)
def _integer(value: int, dtype: DType) -> ir.Constant:
    return llvm_type(dtype)(value)


def _stored(dtype: DType) -> DType:
    """A bool is a bit in a register and a byte in memory."""
    return U8 if dtype.kind == "b" else dtype


def _operator(
    signed: str, unsigned: str = "", real: str = "", identity: int | None = None
) -> Callable[[Reg, Reg | float], Reg]:
    """A method of `Reg`, given its instructions. On integers, `identity` emits nothing."""

    def emit(self: Reg, other: Reg | float) -> Reg:
        if self.dtype.kind != "f" and isinstance(other, int) and other == identity:
            return self
        a, b = self._pair(other)
        name = {"i": signed, "f": real}.get(self.dtype.kind, unsigned or signed)
        return a._with(getattr(self.code.builder, name)(a.ir, b.ir))

    return emit


def _comparison(symbol: str) -> Callable[[Reg, Reg | float], Reg]:
    def emit(self: Reg, other: Reg | float) -> Reg:
        (a, b), builder = self._pair(other), self.code.builder
        real = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = {"i": builder.icmp_signed, "f": real}.get(self.dtype.kind, builder.icmp_unsigned)
        return Reg(self.code, compare(symbol, a.ir, b.ir), BOOL, a.lanes)

    return emit


class Reg:
    __slots__ = ("code", "dtype", "ir", "lanes")

    def __init__(self, code: Code, ir: Any, dtype: DType, lanes: int = 1) -> None:
        self.code, self.ir, self.dtype, self.lanes = code, ir, dtype, lanes

    def like(self, other: Reg | float) -> Reg:
        """`other` with this value's lanes, and its dtype too if it is a Python number."""
        if isinstance(other, Reg):
            return other.splat(self.lanes)
        return self.code.constant(other, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Reg:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, "only a scalar can be spread"
        return self.code.constant(0, self.dtype, lanes).with_lane(0, self).shuffle([0] * lanes)

    def lane(self, index: int) -> Reg:
        if self.lanes == 1:
            return self
        element = self.code.builder.extract_element(self.ir, index, llvm_type(self.dtype))
        return Reg(self.code, element, self.dtype)

    def with_lane(self, index: int, value: Reg) -> Reg:
        return self._with(self.code.builder.insert_element(self.ir, value.ir, index))

    def shuffle(self, picks: Sequence[int], other: Reg | None = None) -> Reg:
        """The chosen lanes of this vector followed by `other`."""
        if len(picks) == 1:
            return self.lane(picks[0])
        type = llvm_type(self.dtype, len(picks))
        shuffled = self.code.builder.shuffle_vector(self.ir, (other or self).ir, picks, type)
        return Reg(self.code, shuffled, self.dtype, len(picks))

    def any(self) -> Reg:
        """Whether any lane is nonzero."""
        builder, mask = self.code.builder, ir.integer(self.lanes)
        bits = builder.bitcast(self.cast(BOOL).ir, mask)
        return Reg(self.code, builder.icmp_unsigned("!=", bits, mask(0)), BOOL)

    def cast(self, dtype: DType) -> Reg:
        """Convert as C does. A float that does not fit an integer gives an arbitrary one."""
        source, builder, target = self.dtype, self.code.builder, llvm_type(dtype, self.lanes)
        if dtype.kind == "b":
            return self if source.kind == "b" else self.ne(0)
        if dtype.kind == source.kind == "f":
            resize = builder.fpext if dtype.itemsize > source.itemsize else builder.fptrunc
            value = resize(self.ir, target)
        elif dtype.kind == "f":
            value = (builder.sitofp if source.kind == "i" else builder.uitofp)(self.ir, target)
        elif source.kind == "f":
            value = (builder.fptosi if dtype.kind == "i" else builder.fptoui)(self.ir, target)
            value = builder.freeze(value)
        elif dtype.itemsize < source.itemsize:
            value = builder.trunc(self.ir, target)
        else:
            value = (builder.sext if source.kind == "i" else builder.zext)(self.ir, target)
        return Reg(self.code, value, dtype, self.lanes)

    def view(self, dtype: DType) -> Reg:
        """The same bits, as another dtype of the same size."""
        value = self.code.builder.bitcast(self.ir, llvm_type(dtype, self.lanes))
        return Reg(self.code, value, dtype, self.lanes)

    def advanced(self, step: int) -> Reg:
        """`self + step`, for a counter that cannot overflow."""
        return self._with(self.code.builder.add_without_overflow(self.ir, self.like(step).ir))

    def _with(self, value: Any) -> Reg:
        return Reg(self.code, value, self.dtype, self.lanes)

    def _pair(self, other: Reg | float) -> tuple[Reg, Reg]:
        if isinstance(other, Reg) and other.lanes > self.lanes:
            return self.splat(other.lanes), other
        return self, self.like(other)

    __add__ = _operator("add", real="fadd", identity=0)
    __sub__ = _operator("sub", real="fsub", identity=0)
    __mul__ = _operator("mul", real="fmul", identity=1)
    __truediv__ = _operator("", real="fdiv")
    __floordiv__ = _operator("sdiv", "udiv")  # rounds towards zero, as the machine does
    __mod__ = _operator("srem", "urem", "frem")  # has the sign of the dividend, as in C
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    eq, ne = _comparison("=="), _comparison("!=")
    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def __rsub__(self, other: float) -> Reg:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Reg:
        return self.like(other) / self

    def __rfloordiv__(self, other: int) -> Reg:
        return self.like(other) // self

    def __neg__(self) -> Reg:
        return self._with(self.code.builder.fneg(self.ir)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Reg:
        if self.dtype.kind == "f":
            return self.code.intrinsic("fabs", self)
        return (self < 0).select(-self, self) if self.dtype.kind == "i" else self

    def __invert__(self) -> Reg:
        return self ^ (True if self.dtype.kind == "b" else -1)

    def select(self, chosen: Reg | float, otherwise: Reg | float) -> Reg:
        """`chosen if self else otherwise`, lane by lane. One of the two must be a `Reg`."""
        typed = [value for value in (chosen, otherwise) if isinstance(value, Reg)]
        model = typed[0].splat(max(value.lanes for value in (self, *typed)))
        a, b = model.like(chosen), model.like(otherwise)
        return model._with(self.code.builder.select(self.ir, a.ir, b.ir))

    def choose(self, chosen: Pointer, otherwise: Pointer) -> Pointer:
        """`select`, between pointers."""
        return chosen._with(self.code.builder.select(self.ir, chosen.ir, otherwise.ir))


Index = int | Reg
"""A size, stride or position: an int64 at run time, unless it is known."""


class Pointer:
    """An address, to which `+` adds whole elements."""

    __slots__ = ("code", "dtype", "ir")

    def __init__(self, code: Code, ir: Any, dtype: DType = U8) -> None:
        self.code, self.ir, self.dtype = code, ir, dtype

    def _with(self, value: Any) -> Pointer:
        return Pointer(self.code, value, self.dtype)

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        element = llvm_type(_stored(self.dtype))
        moved = self.code.builder.gep(self.ir, self.code.index(offset).ir, element)
        return Pointer(self.code, moved, self.dtype)

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.code, self.ir, dtype)

    @property
    def address(self) -> Reg:
        return Reg(self.code, self.code.builder.ptrtoint(self.ir, llvm_type(I64)), I64)

    def aligned(self, boundary: int) -> Pointer:
        """The first multiple of this power of two from here on."""
        return (self.view(U8) + (-self.address & (boundary - 1))).view(self.dtype)

    @property
    def is_null(self) -> Reg:
        return self.eq(self.code.null())

    def eq(self, other: Pointer) -> Reg:
        return Reg(self.code, self.code.builder.icmp_unsigned("==", self.ir, other.ir), BOOL)

    def number_at(self, byte: Index, dtype: DType = I64) -> Reg:
        return (self.view(U8) + byte).view(dtype).load()

    def pointer_at(self, byte: Index, dtype: DType = U8) -> Pointer:
        return (self.view(U8) + byte).load_pointer(dtype)

    def load(self, lanes: int = 1) -> Reg:
        stored = _stored(self.dtype)
        value = self.code.builder.load(self.ir, llvm_type(stored, lanes), align=stored.itemsize)
        return Reg(self.code, value, stored, lanes).cast(self.dtype)

    def store(self, value: Reg) -> None:
        stored = _stored(self.dtype)
        self.code.builder.store(value.cast(stored).ir, self.ir, align=stored.itemsize)

    def clear(self, count: Index) -> None:
        """Set every bit of this many elements to zero."""
        code = self.code
        size, is_volatile = code.index(count * self.dtype.itemsize), code.constant(False, BOOL)
        code.run("llvm.memset.p0.i64", self, code.constant(0, U8), size, is_volatile)

    def prefetch(self) -> None:
        """Start to fetch this address into the cache. It need not be valid."""
        read, keep, data = (self.code.constant(flag, I32) for flag in (0, 3, 1))
        self.code.run("llvm.prefetch.p0", self, read, keep, data)

    def load_pointer(self, dtype: DType = U8) -> Pointer:
        return Pointer(self.code, self.code.builder.load(self.ir, POINTER), dtype)

    def store_pointer(self, value: Pointer) -> None:
        self.code.builder.store(value.ir, self.ir)


Held = TypeVar("Held", Reg, Pointer)


class Local(Generic[Held]):
    """A mutable local, which LLVM turns into registers."""

    def __init__(self, initial: Held) -> None:
        self._model: Held = initial
        self._address = ir.Alloca(initial.code.function, initial.ir.type, None)
        self.set(initial)

    def get(self) -> Held:
        model = self._model
        return model._with(model.code.builder.load(self._address, model.ir.type))

    def set(self, value: Held) -> None:
        self._model.code.builder.store(value.ir, self._address)


def new_function(
    module: ir.Module,
    name: str,
    returns: ir.Type,
    parameters: Sequence[ir.Type],
    is_internal: bool = True,
) -> ir.Function:
    function = ir.Function(module, name, returns, parameters)
    function.linkage = "internal" if is_internal else ""
    function.attributes.add("nounwind")
    return function


class Code:
    """The body of one LLVM function, under construction."""

    def __init__(self, function: ir.Function) -> None:
        self.function, self.module = function, function.module
        self.is_hot = False
        """Whether what is emitted now will run many times in a call."""
        self.is_cold = False
        """Whether it will seldom run at all, and had better be short than fast."""
        function.blocks.append(function.entry)
        self.builder = Builder(function.append_basic_block())
        Builder(function.entry).branch(self.builder.block)

    @property
    def inherited(self) -> Sequence[Pointer]:
        """What each function that this one calls takes after its own parameters."""
        return ()

    def callee(self, function: ir.Function) -> Code:
        return Code(function)

    @contextmanager
    def writing(self, function: ir.Function) -> Iterator[None]:
        """Emit into another function for a while."""
        outer = vars(self).copy()
        Code.__init__(self, function)
        yield
        vars(self).update(outer)

    def optimise_fully(self) -> None:
        """Ask for all of LLVM's passes."""
        self.function.attributes.add(HOT)

    def mark_cold(self) -> None:
        """Have this function translated as it stands, which takes a third of the time."""
        self.is_cold = True
        self.function.attributes.update(["noinline", "optnone"])

    def constant(self, value: float, dtype: DType, lanes: int = 1) -> Reg:
        if lanes == 1 and dtype.kind != "f":
            return Reg(self, _integer(int(value), dtype), dtype)
        element = llvm_type(dtype)(float(value) if dtype.kind == "f" else value)
        spread = element if lanes == 1 else llvm_type(dtype, lanes)([element] * lanes)
        return Reg(self, spread, dtype, lanes)

    def vector(self, values: Sequence[float], dtype: DType) -> Reg:
        convert = float if dtype.kind == "f" else int
        items = [llvm_type(dtype)(convert(value)) for value in values]
        lanes = len(items)
        value = items[0] if lanes == 1 else llvm_type(dtype, lanes)(items)
        return Reg(self, value, dtype, lanes)

    def index(self, value: Index) -> Reg:
        return value if isinstance(value, Reg) else Reg(self, _integer(int(value), I64), I64)

    def null(self, dtype: DType = U8) -> Pointer:
        return Pointer(self, POINTER(None), dtype)

    def address_of(self, symbol: ir.Symbol) -> Pointer:
        return Pointer(self, symbol)

    def reserve(self, type: ir.Type, count: int = 1) -> ir.Alloca:
        return ir.Alloca(self.function, type, count)

    def stack(self, dtype: DType, count: int) -> Pointer:
        """Room for `count` elements, which lasts until the function returns."""
        address = self.reserve(llvm_type(_stored(dtype)), max(count, 1))
        address.alignment = 64 if count * dtype.itemsize >= 64 else 8
        return Pointer(self, address, dtype)

    def call_typed(self, name: str, returns: ir.Type, *arguments: Reg | Pointer) -> Any:
        """Call a function of this module or of the process, declaring it if need be."""
        values = [argument.ir for argument in arguments]
        return self.builder.call(self._declared(name, returns, values), values)

    def _declared(self, name: str, returns: ir.Type, arguments: Sequence[Any]) -> ir.Function:
        if isinstance(function := self.module.globals.get(name), ir.Function):
            return function
        return ir.Function(self.module, name, returns, [value.type for value in arguments])

    def call(self, name: str, *arguments: Reg | Pointer) -> Pointer:
        """Call a C function that returns a pointer."""
        return Pointer(self, self.call_typed(name, POINTER, *arguments))

    def number(self, name: str, *arguments: Reg | Pointer, dtype: DType = I32) -> Reg:
        return Reg(self, self.call_typed(name, llvm_type(dtype), *arguments), dtype)

    def run(self, name: str, *arguments: Reg | Pointer) -> None:
        self.call_typed(name, VOID, *arguments)

    def call_at(self, address: Pointer, returns: ir.Type, *arguments: Reg | Pointer) -> Any:
        return self.builder.call_at(address.ir, returns, [argument.ir for argument in arguments])

    def give(self, result: Reg | Pointer | int | None = None) -> None:
        """Return. A Python number takes the function's type."""
        if isinstance(result, Reg | Pointer):
            self.builder.ret(result.ir)
        elif result is None:
            self.builder.ret()
        else:
            self.builder.ret(self.function.returns(int(result)))

    def give_if(
        self, condition: Reg, result: Reg | Pointer | int, likely: bool | None = False
    ) -> None:
        with self.when(condition, likely):
            self.give(result)

    def intrinsic(self, name: str, first: Reg, *rest: Reg | float) -> Reg:
        """An LLVM intrinsic whose operands and result have one type: `sqrt`, `fma`, `smax`."""
        model = first.splat(max(value.lanes for value in (first, *rest) if isinstance(value, Reg)))
        suffix = f"{'f' if model.dtype.kind == 'f' else 'i'}{8 * model.dtype.itemsize}"
        suffix = suffix if model.lanes == 1 else f"v{model.lanes}{suffix}"
        arguments = [model, *map(model.like, rest)]
        return model._with(self.call_typed(f"llvm.{name}.{suffix}", model.ir.type, *arguments))

    def muladd(self, a: Reg, b: Reg | float, c: Reg | float) -> Reg:
        """`a * b + c`, with one rounding if the CPU can. LLVM gets no choice that we can make."""
        return self.intrinsic("fma" if jit.target().has_fma else "fmuladd", a, b, c)

    def libm(self, name: str, *arguments: Reg) -> Reg:
        """A function of the C library, called lane by lane."""
        model = arguments[0].splat(max(value.lanes for value in arguments))
        name += "f" * (model.dtype == F32)
        for i in range(model.lanes):
            lane = self.number(name, *(x.lane(i) for x in arguments), dtype=model.dtype)
            model = lane if model.lanes == 1 else model.with_lane(i, lane)
        self._declared(name, lane.ir.type, ()).attributes.update(_LIBM_ATTRIBUTES)
        return model

    def iterate(self, step: Callable[..., Sequence[Reg]], start: Sequence[Reg]) -> list[Reg]:
        """`while state[0]: state = step(*state)`, where each lane stops in its own time."""
        variables = [Local(value) for value in start]
        with self.loop() as leave_if:
            state = [variable.get() for variable in variables]
            is_running = state[0].cast(BOOL)
            leave_if(~is_running.any())
            for variable, old, new in zip(variables, state, step(*state), strict=True):
                variable.set(is_running.select(new, old))
        return state

    @contextmanager
    def when(self, condition: Reg, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.ir, likely=likely), self.cold(likely is False):
            yield

    @contextmanager
    def cold(self, is_cold: bool = True) -> Iterator[None]:
        was_cold, self.is_cold = self.is_cold, self.is_cold or is_cold
        yield
        self.is_cold = was_cold

    @contextmanager
    def loop(self) -> Iterator[Callable[[Reg], None]]:
        """An endless loop. What it gives emits `if condition: break`."""
        builder = self.builder
        head, done = (self.function.append_basic_block() for _ in range(2))

        def leave_if(condition: Reg) -> None:
            builder.cbranch(condition.ir, done, onward := self.function.append_basic_block())
            builder.position_at_end(onward)

        builder.branch(head)
        builder.position_at_end(head)
        yield leave_if
        builder.branch(head)
        builder.position_at_end(done)

    @contextmanager
    def range(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        """A counted loop with a positive step. One known to run once is no loop."""
        if isinstance(start, int) and isinstance(stop, int) and 0 < stop - start <= step:
            yield start
            return
        counter = Local(self.index(start))
        with self.loop() as leave_if:
            leave_if((position := counter.get()) >= stop)
            yield position
            counter.set(position.advanced(step))


@dataclass(frozen=True, eq=False)
class Strided:
    """An array in memory. Strides count elements."""

    data: Pointer
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]

    def at(self, position: Sequence[Index]) -> Pointer:
        steps = zip(position, self.strides, strict=True)
        return self.data + sum(i * stride for i, stride in steps if not is_known(stride, 0))


def is_known(index: Index, value: int) -> bool:
    return isinstance(index, int) and index == value
