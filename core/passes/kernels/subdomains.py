"""Cut the loops of a kernel where the joins that it reads are cut, and write each part's body."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from recursive.annotations.types import Array, Scalar
from recursive.core.analysis.queries import array_type, element_type
from recursive.core.ir import Block, Node, Value
from recursive.core.ir.clone import Cloner
from recursive.core.ops import arrays, kernels
from recursive.core.ops import elementwise as ew
from recursive.core.passes.building import NodeBuilder
from recursive.core.passes.kernels import boxes
from recursive.core.passes.kernels.boxes import Box
from recursive.core.passes.kernels.joins import Join, Piece

MAX_SUBDOMAINS = 16


@dataclass(frozen=True)
class _PieceSource:
    piece: Piece
    window: Box
    """The slice of the join that the kernel reads."""


@dataclass(frozen=True)
class Subdomain:
    """A part of a kernel's loops, within which each joined operand comes from one piece."""

    box: Box
    sources: Mapping[Value, _PieceSource]


def domain_of(kernel: Node) -> Array:
    if kernel.op is kernels.MAP_REDUCE:
        over: Array = kernel.attrs["over"]
        return over
    return array_type((kernel.results or kernel.inputs)[0])


def operands_of(kernel: Node) -> Sequence[Value]:
    return kernel.inputs[kernel.op is kernels.MAP_INTO :]


def refined(subdomains: list[Subdomain], join: Join, reader: Node) -> list[Subdomain]:
    """The subdomains cut again by the pieces of `join`, or none if that cannot be done."""
    stretched = [size == 1 for size in domain_of(reader).shape]
    for operand in (value for value in operands_of(reader) if value in join.windows):
        window = join.windows[operand]
        if [size == 1 for size in array_type(operand).shape] != stretched:
            return []
        cuts = [
            window,
            *(subdomain.box for subdomain in subdomains),
            *(piece.box for piece in join.pieces),
        ]
        if all(map(boxes.is_known, cuts)):
            subdomains = [
                finer
                for subdomain in subdomains
                for finer in _cut(subdomain, operand, window, join)
            ]
        elif not window and len(subdomains) == 1 and not subdomains[0].sources:
            subdomains = [
                Subdomain(piece.box, {operand: _PieceSource(piece, {})}) for piece in join.pieces
            ]
        else:
            return []
    return subdomains if len(subdomains) <= MAX_SUBDOMAINS else []


def _cut(subdomain: Subdomain, operand: Value, window: Box, join: Join) -> Iterator[Subdomain]:
    for piece in join.pieces:
        if (part := boxes.overlap(boxes.placed(subdomain.box, window), piece.box)) is not None:
            sources = {**subdomain.sources, operand: _PieceSource(piece, window)}
            yield Subdomain(boxes.relative(part, window), sources)


class SubdomainKernel:
    """A new kernel, whose body is that of `reader` with the bodies of stores inlined."""

    def __init__(self, writer: NodeBuilder, node: Node, reader: Node) -> None:
        self._writer, self.node, self._reader = writer, node, reader
        self._body: Block = node.add_block()
        self._rank = domain_of(reader).rank
        self.parts: dict[Value, Value] = {}
        """Operands of `reader` that have been sliced already."""

    def element(self, subdomain: Subdomain) -> Value:
        def read(operand: Value) -> Value:
            if not (source := subdomain.sources.get(operand)):
                return self._load(self.parts.get(operand) or self._sliced(operand, subdomain.box))
            store = source.piece.store
            box = boxes.relative(boxes.placed(subdomain.box, source.window), source.piece.target)
            parts = (self._sliced(self._aligned(v, store), box) for v in operands_of(store))
            return self._inline(store, [*map(self._load, parts)])

        return self._inline(self._reader, [*map(read, operands_of(self._reader))])

    def apply(self, op: ew.Elementwise, type: Scalar, *inputs: Value) -> Value:
        return self._body.append(Node(op, list(inputs), self.node.span)).add_result(type)

    def finish(self, element: Value) -> Node:
        self._body.append(Node(kernels.GIVE, [element], self.node.span))
        return self._writer.block.append(self.node)

    def _aligned(self, operand: Value, store: Node) -> Value:
        """With the axis that a store to one layer of a stack lacks."""
        pick, type = store.inputs[0].node, operand.type
        if not (pick and pick.op is arrays.PICK and isinstance(type, Array)):
            return operand
        axis = pick.attrs["axis"] + type.rank - domain_of(store).rank
        return boxes.with_new_axis(self._writer, operand, axis) if axis > 0 else operand

    def _sliced(self, operand: Value, box: Box) -> Value:
        return boxes.sliced(self._writer, operand, box, self._rank)

    def _load(self, operand: Value) -> Value:
        self.node.inputs += (operand,)
        return self._body.add_param(element_type(operand))

    def _inline(self, kernel: Node, elements: Sequence[Value]) -> Value:
        (block,), cloner = kernel.blocks, Cloner()
        cloner.values.update(zip(block.params, elements, strict=True))
        cloner.all(block.nodes[:-1], self._body)
        return cloner.values[block.terminator.inputs[0]]
