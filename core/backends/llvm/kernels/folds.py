"""The arithmetic of each reduction, lane by lane."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DType
from recursive.core.backends.llvm.emit import I32, I64, Code, Local, Reg
from recursive.core.ops import reductions
from recursive.core.ops.reductions import Reduction

State = tuple[Reg, ...]


@dataclass(frozen=True)
class Fold:
    """The arithmetic of one reduction. By default its state is one value of the elements' kind."""

    dtype: DType

    @property
    def identity(self) -> float:
        raise NotImplementedError

    def combine(self, a: Reg, b: Reg) -> Reg:
        raise NotImplementedError

    def start(self, code: Code, lanes: int) -> State:
        return (code.constant(self.identity, self.dtype, lanes),)

    def step(self, state: State, item: State) -> State:
        """Take in an item that comes after all those in `state`."""
        return self.merge(state, item)

    def merge(self, a: State, b: State) -> State:
        return (self.combine(a[0], b[0]),)

    def result(self, state: State) -> Reg:
        return state[0]


class Sum(Fold):
    block = 16
    """How many floats one lane may add up naively. NumPy's pairwise sum allows as many."""

    identity = -0.0  # unlike 0.0, LLVM can drop it from a sum

    def combine(self, a: Reg, b: Reg) -> Reg:
        return a + b

    def result(self, state: State) -> Reg:
        return state[0] + 0  # NumPy starts from 0.0, so never gives -0.0


class Dot(Sum):
    """A sum whose items are pairs of factors."""

    block = 256

    def step(self, state: State, item: State) -> State:
        return (item[0].code.muladd(item[0], item[1], state[0]),)


class Product(Fold):
    identity = 1

    def combine(self, a: Reg, b: Reg) -> Reg:
        return a * b


@dataclass(frozen=True)
class Extreme(Fold):
    largest: bool

    @property
    def identity(self) -> float:
        if self.dtype.kind == "f":
            return -math.inf if self.largest else math.inf
        limits = np.iinfo(self.dtype)
        return limits.min if self.largest else limits.max

    def combine(self, a: Reg, b: Reg) -> Reg:
        winner = (a > b if self.largest else a < b).select(a, b)
        return a.ne(a).select(a, winner) if self.dtype.kind == "f" else winner


@dataclass(frozen=True)
class ArgExtreme(Extreme):
    """States and items are a value and its position."""

    position_dtype: DType

    def start(self, code: Code, lanes: int) -> State:
        # If nothing beats the identity then all elements equal it, and 0 is the answer.
        return (*super().start(code, lanes), code.constant(0, self.position_dtype, lanes))

    def step(self, state: State, item: State) -> State:
        return _choose(self._beats(item[0], state[0]), item, state)

    def merge(self, a: State, b: State) -> State:
        b_wins = self._beats(b[0], a[0]) | (~self._beats(a[0], b[0]) & (b[1] < a[1]))
        return _choose(b_wins, b, a)

    def result(self, state: State) -> Reg:
        return state[1]

    def _beats(self, a: Reg, b: Reg) -> Reg:
        """A NaN beats every number, and nothing beats a NaN."""
        return ~(a <= b if self.largest else a >= b) & b.eq(b)


def _choose(condition: Reg, chosen: State, otherwise: State) -> State:
    return tuple(condition.select(a, b) for a, b in zip(chosen, otherwise, strict=True))


def fold_for(reduction: Reduction, dtype: DType, read: Sequence[DType], count: float) -> Fold:
    """The fold of `count` elements of `dtype`, which are computed from arrays of dtypes `read`."""
    if is_bool := dtype.kind == "b":
        # Vectors of bits are slow to carry. Integers as wide as the operands need no packing.
        dtype = np.dtype(f"u{min(max((source.itemsize for source in read), default=1), 4)}")
    position_dtype = I32 if dtype.itemsize <= 4 and count < 2**30 else I64
    match reduction:
        case reductions.SUM:
            return Extreme(dtype, largest=True) if is_bool else Sum(dtype)
        case reductions.PROD:
            return Extreme(dtype, largest=False) if is_bool else Product(dtype)
        case reductions.MAX | reductions.ANY:
            return Extreme(dtype, largest=True)
        case reductions.MIN | reductions.ALL:
            return Extreme(dtype, largest=False)
        case reductions.ARGMAX | reductions.ARGMIN:
            return ArgExtreme(dtype, reduction == reductions.ARGMAX, position_dtype)
    raise AssertionError(f"no arithmetic for {reduction}")


class Accumulator:
    """The state of a fold, carried round a loop."""

    def __init__(self, code: Code, fold: Fold, lanes: int) -> None:
        self.fold = fold
        self.variables = [Local(part) for part in fold.start(code, lanes)]

    def get(self) -> State:
        return tuple(variable.get() for variable in self.variables)

    def add(self, item: Sequence[Reg]) -> None:
        state = self.fold.step(tuple(variable.get() for variable in self.variables), tuple(item))
        for variable, part in zip(self.variables, state, strict=True):
            variable.set(part)


class BlockedSum(Accumulator):
    """Adds up short blocks naively, and the blocks by Kahan's method, so errors do not grow."""

    def __init__(self, code: Code, fold: Sum, lanes: int) -> None:
        super().__init__(code, fold, lanes)
        self.code, self.block = code, fold.block
        self.total = Local(code.constant(0, fold.dtype, lanes))
        self.steps = Local(code.constant(0, I64))

    def get(self) -> State:
        return (self.total.get() + self.variables[0].get(),)

    def add(self, item: Sequence[Reg]) -> None:
        super().add(item)
        self.steps.set(steps := self.steps.get() + 1)
        with self.code.when((steps & (self.block - 1)).eq(0), likely=False):
            before, block = self.total.get(), self.variables[0].get()
            self.total.set(after := before + block)
            # What rounding lost starts the next block. Past an infinity it means nothing.
            lost = block - (after - before)
            self.variables[0].set((abs(lost) < math.inf).select(lost, 0))


def accumulator(code: Code, fold: Fold, lanes: int, steps: float) -> Accumulator:
    if isinstance(fold, Sum) and fold.dtype.kind == "f" and steps > fold.block:
        return BlockedSum(code, fold, lanes)
    return Accumulator(code, fold, lanes)
