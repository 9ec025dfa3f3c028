"""What holds a value of each type at run time.

    Scalar               a register
    Dynamic, Instance    a pointer
    Array                an `ArrayValue`: only what the type does not say takes registers
    Union                a tag, and payload registers that its members share
    Singleton            nothing

To cross a jump or enter a union, a value is taken apart into `Parts`. The part named `OWNER` is
the object, if any, that keeps the value alive.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Dynamic, Instance, Scalar, Singleton, Type, Union
from recursive.core.backends.llvm import emit, ir
from recursive.core.backends.llvm.emit import BOOL, I64, POINTER, Code, Index, Pointer, Reg, Strided

PartName = tuple[str, int]
Parts = dict[PartName, Any]
"""LLVM values, named by machine type and number, so that `int` and `np.int64` share one."""

OWNER: PartName = (str(POINTER), 0)
TAG: PartName = ("tag", 0)


@dataclass(frozen=True, eq=False)
class ArrayValue(Strided):
    owner: Pointer
    """The ndarray whose memory this is, or null for memory on the stack."""
    is_whole: bool | Reg
    """Whether `owner` is this very array."""
    box_slot: Pointer | None = None
    """Where a view keeps its object, once it has one."""

    def settled(self) -> ArrayValue:
        """The same array, owned by its own object if it has been given one."""
        if self.box_slot is None:
            return self
        boxed = self.box_slot.load_pointer()
        is_boxed = ~boxed.is_null
        owner = is_boxed.choose(boxed, self.owner)
        return replace(self, owner=owner, is_whole=is_boxed | self.is_whole, box_slot=None)


@dataclass(frozen=True, eq=False)
class UnionValue:
    tag: Reg
    parts: Parts


Held = Reg | Pointer | ArrayValue | UnionValue | None


def unowned(array: Strided) -> ArrayValue:
    return ArrayValue(array.data, array.shape, array.strides, array.data.code.null(), False)


def flag(code: Code, value: bool | Reg) -> Reg:
    return code.constant(value, BOOL) if isinstance(value, bool) else value


def known_shape(type: Array, sizes: Sequence[Index]) -> tuple[Index, ...]:
    return tuple(size if n is None else n for n, size in zip(type.shape, sizes, strict=True))


def loose_axes(type: Array) -> tuple[int, ...]:
    """The axes whose strides do not follow from the shape."""
    order = type.layout.order
    return order[: len(order) - type.layout.packed]


def known_strides(
    type: Array, shape: Sequence[Index], strides: Sequence[Index] | Mapping[int, Index] = ()
) -> tuple[Index, ...]:
    """The strides that `type` implies. Only those of its loose axes come from `strides`."""
    known = {axis: strides[axis] for axis in loose_axes(type)}
    step: Index = 1
    for axis in reversed(type.layout.packed_axes):
        known[axis], step = step, step * shape[axis]
    return tuple(known.get(axis, 0) for axis in range(type.rank))


def conform(array: ArrayValue, type: Array) -> ArrayValue:
    """Put what `type` knows in place of what was computed."""
    shape = known_shape(type, array.shape)
    strides = known_strides(type, shape, array.strides)
    return replace(array, data=array.data.view(type.dtype), shape=shape, strides=strides)


def element_count(shape: Sequence[Index]) -> Index:
    count: Index = math.prod(size for size in shape if isinstance(size, int))
    for size in shape:
        count = count if isinstance(size, int) else size * count
    return count


def part_types(type: Type) -> dict[PartName, ir.Type]:
    types: list[ir.Type] = []
    match type:
        case Union(members):
            shared = {name: t for member in members for name, t in part_types(member).items()}
            return {TAG: emit.llvm_type(I64), **shared}
        case Scalar():
            types = [emit.llvm_type(type.dtype)]
        case Dynamic() | Instance():
            types = [POINTER]
        case Array():
            unknown = type.shape.count(None) + len(loose_axes(type))
            types = [POINTER, POINTER, emit.llvm_type(BOOL), *[emit.llvm_type(I64)] * unknown]
    names = [str(machine_type) for machine_type in types]
    return {(name, names[:i].count(name)): types[i] for i, name in enumerate(names)}


def take_apart(code: Code, type: Type, held: Held) -> Parts:
    pieces: list[Reg | Pointer] = []
    if isinstance(held, UnionValue):
        return {**held.parts, TAG: held.tag.ir}
    if isinstance(held, ArrayValue):
        assert isinstance(type, Array)
        array = held.settled()
        sizes = [size for size, n in zip(array.shape, type.shape, strict=True) if n is None]
        strides = [array.strides[axis] for axis in loose_axes(type)]
        pieces = [array.owner, array.data, flag(code, array.is_whole)]
        pieces += map(code.index, sizes + strides)
    elif held is not None:
        pieces = [held]
    return {name: piece.ir for name, piece in zip(part_types(type), pieces, strict=True)}


def assemble(code: Code, type: Type, parts: Parts) -> Held:
    """The inverse of `take_apart`. Given the parts of a union, it picks out a member."""
    pieces = iter([parts[name] for name in part_types(type)])
    match type:
        case Union():
            return UnionValue(Reg(code, parts[TAG], I64), parts)
        case Scalar():
            return Reg(code, next(pieces), type.dtype)
        case Dynamic() | Instance():
            return Pointer(code, next(pieces))
        case Array():
            return _assemble_array(code, type, pieces)
    return None


def _assemble_array(code: Code, type: Array, pieces: Iterator[Any]) -> ArrayValue:
    owner, data = Pointer(code, next(pieces)), Pointer(code, next(pieces), type.dtype)
    is_whole = Reg(code, next(pieces), BOOL)
    shape = tuple(Reg(code, next(pieces), I64) if n is None else n for n in type.shape)
    strides = {axis: Reg(code, next(pieces), I64) for axis in loose_axes(type)}
    return ArrayValue(data, shape, known_strides(type, shape, strides), owner, is_whole)


def widen(
    code: Code,
    held: Held,
    source: Type,
    target: Type,
    tags: Sequence[int],
    constant: Callable[[object], Pointer],
) -> Held:
    if not isinstance(source, Union) and not isinstance(target, Union):
        if isinstance(source, Singleton) and not isinstance(target, Singleton):
            return constant(source.value)
        if isinstance(held, ArrayValue) and isinstance(target, Array):
            return conform(held, target)
        return held

    def convert(member: Held, type: Type, position: int) -> Parts:
        into = target.members[tags[position]] if isinstance(target, Union) else target
        parts = take_apart(code, into, widen(code, member, type, into, (), constant))
        return {**parts, TAG: code.index(tags[position]).ir} if tags else parts

    types = part_types(target)
    if isinstance(source, Union):
        assert isinstance(held, UnionValue)
        members = enumerate(source.members)
        cases = [convert(assemble(code, type, held.parts), type, i) for i, type in members]
        merged = _select(held.tag, cases)
    else:
        merged = convert(held, source, 0)
    return assemble(code, target, {name: merged.get(name, t(None)) for name, t in types.items()})


def _select(tag: Reg, cases: Sequence[Parts]) -> Parts:
    """Pick by `tag`. A part that a case lacks may be anything, but an owner must be null."""
    merged: Parts = {}
    for position, parts in enumerate(cases):
        for name, value in {OWNER: POINTER(None), **parts}.items():
            if (other := merged.get(name, value)) is not value:
                value = tag.code.builder.select(tag.eq(position).ir, value, other)
            merged[name] = value
    return merged


class Bundle:
    """Values of these types as one list of parts: in phis, parameters, or words of memory."""

    def __init__(self, code: Code, types: Sequence[Type]) -> None:
        self._code, self.types = code, types
        self.part_types = [part for type in types for part in part_types(type).values()]

    def _parts(self, values: Sequence[Held]) -> Iterator[tuple[Type, Parts]]:
        pairs = zip(self.types, values, strict=True)
        return ((type, take_apart(self._code, type, held)) for type, held in pairs)

    def take_apart(self, values: Sequence[Held]) -> list[Any]:
        return [parts[name] for type, parts in self._parts(values) for name in part_types(type)]

    def assemble(self, parts: Iterable[Any]) -> list[Held]:
        rest, code = iter(parts), self._code
        return [assemble(code, t, {name: next(rest) for name in part_types(t)}) for t in self.types]

    def owners(self, values: Sequence[Held]) -> dict[int, Pointer]:
        """By position, the objects that keep the values alive. Some may be null."""
        found = enumerate(self._parts(values))
        return {i: Pointer(self._code, parts[OWNER]) for i, (_, parts) in found if OWNER in parts}

    def store(self, words: Pointer, values: Sequence[Held]) -> None:
        for position, part in enumerate(self.take_apart(values)):
            self._code.builder.store(part, (words + position).ir)

    def load(self, words: Pointer) -> list[Held]:
        load, types = self._code.builder.load, enumerate(self.part_types)
        return self.assemble(load((words + position).ir, part) for position, part in types)


class Junction(Bundle):
    """A place where control meets, bringing values of these types."""

    def __init__(self, code: Code, types: Sequence[Type]) -> None:
        super().__init__(code, types)
        self._block = ir.Block(code.function)
        self._phis = [ir.Phi(type, self._block) for type in self.part_types]
        self.is_reached = False

    def jump(self, values: Sequence[Held]) -> None:
        for phi, part in zip(self._phis, self.take_apart(values), strict=True):
            phi.add_incoming(part, self._code.builder.block)
        self._code.builder.branch(self._block)
        self.is_reached = True

    def enter(self) -> list[Held]:
        """Go on from here. More jumps may be made later."""
        self._code.function.blocks.append(self._block)
        self._code.builder.position_at_end(self._block)
        return self.assemble(self._phis)
