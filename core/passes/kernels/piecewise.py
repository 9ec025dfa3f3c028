"""Fuse through joins, by giving a kernel one loop for each piece that it reads.

    %j = empty(%n)                      becomes        %y = empty(%n)
    map_into(%j[:k], %a)                               map_into(%y[:k], %a, %w[:k])
    map_into(%j[k:], %b)                               map_into(%y[k:], %b, %w[k:])
    %y = map(%j, %w)

A kernel that reads several joins, or shifted slices of one, is cut wherever any of them is. So a
five-point stencil on `np.roll` or `np.pad` becomes nine loops over the original array.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from recursive.annotations.layout import Layout
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Scalar
from recursive.core.analysis import queries
from recursive.core.analysis.aliases import Aliases
from recursive.core.analysis.queries import array_type, element_type, may_have_elements
from recursive.core.analysis.sizes import Sizes
from recursive.core.ir import Graph, Node, Value
from recursive.core.ir.clone import Cloner
from recursive.core.ops import arrays, kernels, reductions
from recursive.core.ops import elementwise as ew
from recursive.core.passes.building import NodeBuilder
from recursive.core.passes.kernels import boxes
from recursive.core.passes.kernels.boxes import Box
from recursive.core.passes.kernels.fusion import MAX_REPEATED_COST, copy_into, dense_like
from recursive.core.passes.kernels.joins import Join, Piece, find_joins

SMALLEST_JOIN = 8192
"""Fewer elements are copied in less time than the extra loops take to compile."""
LONG = 8
"""A partial result must stand for this many elements, or it is just another copy."""
MAX_SUBDOMAINS = 16


def fuse_through_joins(graph: Graph) -> None:
    empty = [node.result for node in graph.body.walk() if node.op is arrays.EMPTY]
    if not any(may_have_elements(it, SMALLEST_JOIN) for it in empty):
        return
    sizes = Sizes(graph)
    large = [it for it in empty if sizes.estimate(sizes.shape(it), SMALLEST_JOIN) >= SMALLEST_JOIN]
    refused: set[Node] = set()
    joins = find_joins(large, sizes.forms)
    # In order, since a reader of one join may fill the next.
    while reader := next((n for join in joins for n in join.readers if n not in refused), None):
        own = [it for it in joins if reader in it.readers and refused.isdisjoint(it.readers)]
        if made := _split(reader, own, Aliases(graph)):
            joins = find_joins(large, sizes.forms)
        refused.update(made or [reader])  # or the subdomains could multiply without end


def _split(reader: Node, joins: Sequence[Join], aliases: Aliases) -> list[Node]:
    """The nodes that have replaced `reader`, if that pays."""
    subdomains, fused, writer = [Subdomain({}, {})], list[Join](), NodeBuilder(reader.span)
    for join in joins:
        if _may_move(join, reader, aliases) and (finer := _refined(subdomains, join, reader)):
            subdomains, fused = finer, [*fused, join]
    if not fused:
        return []
    if reader.op is kernels.MAP:
        _fill(writer, _allocate(writer, reader, fused[0], reader.result), reader, subdomains)
    elif reader.op is kernels.MAP_REDUCE:
        if not _reduce(writer, reader, subdomains):
            return []
    elif not _may_overlap(reader, fused, aliases):
        _fill(writer, reader.inputs[0], reader, subdomains)
    elif len(fused) > 1:  # one temporary in the place of several
        temporary = _allocate(writer, reader, fused[0], Value(dense_like(_domain_of(reader))))
        _fill(writer, temporary, reader, subdomains)
        writer.block.append(copy_into(reader.inputs[0], temporary, reader))
    else:
        return []
    assert reader.parent
    reader.parent.replace(reader, writer.block.nodes)
    for store in (store for join in fused if len(join.readers) == 1 for store in join.stores):
        store.erase()
    return writer.block.nodes


def _may_move(join: Join, reader: Node, aliases: Aliases) -> bool:
    """Whether the work of the stores can wait for `reader`, and is not then repeated at a cost."""
    reads = sum(operand in join.windows for node in join.readers for operand in _operands_of(node))
    assert reader.parent
    nodes = reader.parent.nodes
    for store in join.stores:
        steps = (node.op for node in store.blocks[0].nodes)
        cost = sum(op.cost for op in steps if isinstance(op, ew.Elementwise))
        roots = {root for operand in _operands_of(store) for root in aliases.roots(operand)}
        between = nodes[nodes.index(store) : nodes.index(reader)]
        writes = (aliases.written_by(inner) for node in between for inner in node.walk())
        if cost * (reads - 1) > MAX_REPEATED_COST or not all(map(roots.isdisjoint, writes)):
            return False
    return True


def _may_overlap(store: Node, joins: Sequence[Join], aliases: Aliases) -> bool:
    """Whether one subdomain might overwrite what another has yet to read."""
    target = store.inputs[0]
    read = [value for value in _operands_of(store) if value is not target]
    read += [value for join in joins for node in join.stores for value in _operands_of(node)]
    is_distinct = queries.has_distinct_elements(array_type(target))
    return not is_distinct or any(aliases.may_overlap(target, value) for value in read)


def _allocate(writer: NodeBuilder, reader: Node, join: Join, result: Value) -> Value:
    """Define `result` as a new array, shaped as the slices that `reader` takes of `join`."""
    window = next(join.windows[value] for value in _operands_of(reader) if value in join.windows)
    assert join.array.node
    sizes = [window[i].length if i in window else n for i, n in enumerate(join.array.node.inputs)]
    known = zip(sizes, array_type(result).shape, strict=True)
    made = writer.node(arrays.EMPTY, *(n if size is None else size for n, size in known))
    made.take_results([result])
    return result


def _fill(
    writer: NodeBuilder, target: Value, reader: Node, subdomains: Sequence[Subdomain]
) -> None:
    for subdomain in subdomains:
        part = boxes.sliced(writer, target, subdomain.box, array_type(target).rank)
        kernel = SubdomainKernel(writer, Node(kernels.MAP_INTO, [part], reader.span), reader)
        kernel.parts[target] = part  # as an operand, the very same view shows overlap is harmless
        kernel.finish(kernel.element(subdomain))


def _reduce(writer: NodeBuilder, reader: Node, subdomains: Sequence[Subdomain]) -> bool:
    """Subdomains of one shape share a kernel, so a sum over a stack is one pass over its layers."""
    over, axes, reduction = _domain_of(reader), reader.attrs["axes"], reader.attrs["reduction"]
    is_known = all(boxes.is_known(it.box) and it.box.keys() <= {*axes} for it in subdomains)
    if not (reduction in reductions.ASSOCIATIVE and is_known):
        return False
    groups: dict[tuple[int | None, ...], list[Subdomain]] = {}
    for subdomain in subdomains:
        lengths = {axis: boxes.volume({axis: part}) for axis, part in subdomain.box.items()}
        shape = tuple(map(lengths.get, range(over.rank), over.shape))
        groups.setdefault(shape, []).append(subdomain)
    folded = math.prod(over.shape[axis] or LONG for axis in axes)
    if len(groups) > 1 and folded < LONG * len(groups):
        return False
    partials, type, combine = [], element_type(reader.result), ew.UFUNCS[reduction.combine]
    for shape, group in groups.items():
        part = replace(over, shape=shape, layout=Layout.dense(shape, over.layout.order))
        node = Node(kernels.MAP_REDUCE, [], reader.span, {**reader.attrs, "over": part})
        kernel = SubdomainKernel(writer, node, reader)
        elements = [kernel.value(ew.CAST, kernel.element(it), type=type) for it in group]
        total = functools.reduce(functools.partial(kernel.value, combine, type=type), elements)
        partials.append(kernel.finish(total).add_result(reader.result.type))
        if not _spans(node.inputs, shape):
            return False
    last = functools.reduce(functools.partial(_combined, writer, combine), partials).node
    assert last
    last.results, reader.result.node = reader.results, last
    return True


def _spans(operands: Sequence[Value], shape: Sequence[int | None]) -> bool:
    """Whether one is an array of this shape, as it is not in the constant border of a `pad`."""
    shapes = (value.type.shape for value in operands if isinstance(value.type, Array))
    padded = ((*[1] * (len(shape) - len(own)), *own) for own in shapes)
    return any([n == 1 for n in own] == [n == 1 for n in shape] for own in padded)


def _combined(writer: NodeBuilder, op: ew.Elementwise, a: Value, b: Value) -> Value:
    if isinstance(a.type, Scalar):
        return writer.value(op, a, b, type=a.type)
    with writer.inside(kernel := writer.node(kernels.MAP, a, b)) as body:
        pair = [body.add_param(element_type(a)) for _ in kernel.inputs]
        writer.node(kernels.GIVE, writer.value(op, *pair, type=element_type(a)))
    return kernel.add_result(a.type)


@dataclass(frozen=True)
class Subdomain:
    """A part of a kernel's loops, within which each joined operand comes from one piece."""

    box: Box
    sources: Mapping[Value, tuple[Piece, Box]]
    """With the slice of the join that the kernel reads."""


def _domain_of(kernel: Node) -> Array:
    if kernel.op is kernels.MAP_REDUCE:
        return kernel.attrs["over"]
    return array_type((kernel.results or kernel.inputs)[0])


def _operands_of(kernel: Node) -> Sequence[Value]:
    return kernel.inputs[kernel.op is kernels.MAP_INTO :]


def _refined(subdomains: list[Subdomain], join: Join, reader: Node) -> list[Subdomain]:
    """The subdomains cut again by the pieces of `join`, or none if that cannot be done."""
    stretched = [size == 1 for size in _domain_of(reader).shape]
    for operand in (value for value in _operands_of(reader) if value in join.windows):
        window = join.windows[operand]
        if [size == 1 for size in array_type(operand).shape] != stretched:
            return []
        cuts = [window, *(it.box for it in subdomains), *(piece.box for piece in join.pieces)]
        if all(map(boxes.is_known, cuts)):
            subdomains = [finer for it in subdomains for finer in _cut(it, operand, window, join)]
        elif not window and len(subdomains) == 1 and not subdomains[0].sources:
            subdomains = [Subdomain(piece.box, {operand: (piece, {})}) for piece in join.pieces]
        else:
            return []
    return subdomains if len(subdomains) <= MAX_SUBDOMAINS else []


def _cut(subdomain: Subdomain, operand: Value, window: Box, join: Join) -> Iterator[Subdomain]:
    for piece in join.pieces:
        if (part := boxes.overlap(boxes.placed(subdomain.box, window), piece.box)) is not None:
            sources = {**subdomain.sources, operand: (piece, window)}
            yield Subdomain(boxes.relative(part, window), sources)


class SubdomainKernel(NodeBuilder):
    """A new kernel, whose body is that of `reader` with the bodies of stores inlined."""

    def __init__(self, writer: NodeBuilder, node: Node, reader: Node) -> None:
        super().__init__(node.span)
        self._writer, self._kernel, self._reader = writer, node, reader
        node.add_block(self.block)
        self._rank = _domain_of(reader).rank
        self.parts: dict[Value, Value] = {}
        """Operands of `reader` that have been sliced already."""

    def element(self, subdomain: Subdomain) -> Value:
        def read(operand: Value) -> Value:
            if operand not in subdomain.sources:
                return self._load(self.parts.get(operand) or self._sliced(operand, subdomain.box))
            piece, window = subdomain.sources[operand]
            store = piece.store
            box = boxes.relative(boxes.placed(subdomain.box, window), piece.target)
            parts = (self._sliced(self._aligned(v, store), box) for v in _operands_of(store))
            return self._inline(store, [*map(self._load, parts)])

        return self._inline(self._reader, [*map(read, _operands_of(self._reader))])

    def finish(self, element: Value) -> Node:
        self.node(kernels.GIVE, element)
        return self._writer.block.append(self._kernel)

    def _aligned(self, operand: Value, store: Node) -> Value:
        """With the axis that a store to one layer of a stack lacks."""
        pick, type = store.inputs[0].node, operand.type
        if not (pick and pick.op is arrays.PICK and isinstance(type, Array)):
            return operand
        axis = pick.attrs["axis"] + type.rank - _domain_of(store).rank
        return boxes.with_new_axis(self._writer, operand, axis) if axis > 0 else operand

    def _sliced(self, operand: Value, box: Box) -> Value:
        return boxes.sliced(self._writer, operand, box, self._rank)

    def _load(self, operand: Value) -> Value:
        self._kernel.inputs += (operand,)
        return self.block.add_param(element_type(operand))

    def _inline(self, kernel: Node, elements: Sequence[Value]) -> Value:
        (block,), cloner = kernel.blocks, Cloner()
        cloner.values.update(zip(block.params, elements, strict=True))
        cloner.all(block.nodes[:-1], self.block)
        return cloner.values[block.terminator.inputs[0]]
