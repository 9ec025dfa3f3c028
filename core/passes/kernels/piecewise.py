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
from collections.abc import Iterator, Sequence
from dataclasses import replace

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array, Scalar
from recursive.core.analysis import queries
from recursive.core.analysis.aliases import Aliases
from recursive.core.analysis.queries import array_type, element_type
from recursive.core.analysis.sizes import Sizes
from recursive.core.ir import Attributes, Graph, Node, Value
from recursive.core.ops import arrays, kernels, reductions
from recursive.core.ops import elementwise as ew
from recursive.core.passes.building import NodeBuilder, insert_before
from recursive.core.passes.kernels import boxes
from recursive.core.passes.kernels.fusion import MAX_REPEATED_COST, copy_into
from recursive.core.passes.kernels.joins import Join, join_of
from recursive.core.passes.kernels.subdomains import (
    Subdomain,
    SubdomainKernel,
    domain_of,
    operands_of,
    refined,
)

SMALLEST_JOIN = 8192
"""Fewer elements are copied in less time than the extra loops take to compile."""
_COMBINING = {
    reductions.SUM: ew.ADD,
    reductions.MAX: ew.MAXIMUM,
    reductions.MIN: ew.MINIMUM,
    reductions.ANY: ew.LOGICAL_OR,
    reductions.ALL: ew.LOGICAL_AND,
}
LONG = 8
"""A partial result must stand for this many elements, or it is just another copy."""


def fuse_through_joins(graph: Graph) -> None:
    sizes = Sizes(graph)
    large = [
        node.result
        for node in graph.body.walk()
        if node.op is arrays.EMPTY
        and sizes.estimate(sizes.shape(node.result), SMALLEST_JOIN) >= SMALLEST_JOIN
    ]
    if large:
        _KernelSplitter(graph, large).run()


class _KernelSplitter:
    def __init__(self, graph: Graph, candidates: Sequence[Value]) -> None:
        self._graph, self._candidates = graph, candidates
        self._refused: set[Node] = set()
        self._survey()

    def _survey(self) -> None:
        self._joins = [*filter(None, map(join_of, self._candidates))]

    def run(self) -> None:
        """Split the readers of the joins in order, since a reader of one may fill the next."""
        while reader := next(self._untried(), None):
            joins = [join for join in self._joins if reader in join.readers]
            if not self._split(reader, joins):
                self._refused.add(reader)

    def _untried(self) -> Iterator[Node]:
        return (node for join in self._joins for node in join.readers if node not in self._refused)

    def _split(self, reader: Node, joins: Sequence[Join]) -> bool:
        aliases, subdomains, fused = Aliases(self._graph), [Subdomain({}, {})], list[Join]()
        for join in joins:
            if self._refused.isdisjoint(join.readers) and _may_move(join, reader, aliases):
                finer = refined(subdomains, join, reader)
                subdomains, fused = (finer, [*fused, join]) if finer else (subdomains, fused)
        writer = NodeBuilder(reader.span)
        if not fused or not _rewrite(writer, reader, subdomains, fused, aliases):
            return False
        spent = {reader, *(n for join in fused if len(join.readers) == 1 for n in join.stores)}
        insert_before(reader, writer.block.nodes)
        assert reader.parent
        reader.parent.replace_nodes(n for n in reader.parent.nodes if n not in spent)
        self._refused.update(writer.block.nodes)  # or the subdomains could multiply without end
        self._survey()
        return True


def _may_move(join: Join, reader: Node, aliases: Aliases) -> bool:
    """Whether the work of the stores can wait for `reader`, and is not then repeated at a cost."""
    reads = sum(operand in join.windows for node in join.readers for operand in operands_of(node))
    assert reader.parent
    nodes = reader.parent.nodes
    for store in join.stores:
        steps = (node.op for node in store.blocks[0].nodes)
        cost = sum(op.cost for op in steps if isinstance(op, ew.Elementwise))
        roots = {root for operand in operands_of(store) for root in aliases.roots(operand)}
        between = nodes[nodes.index(store) : nodes.index(reader)]
        writes = (aliases.written_by(inner) for node in between for inner in node.walk())
        if cost * (reads - 1) > MAX_REPEATED_COST or not all(map(roots.isdisjoint, writes)):
            return False
    return True


def _rewrite(
    writer: NodeBuilder,
    reader: Node,
    subdomains: Sequence[Subdomain],
    joins: Sequence[Join],
    aliases: Aliases,
) -> bool:
    """Write what replaces `reader`, if that pays."""
    if reader.op is kernels.MAP_REDUCE:
        return _reduce(writer, reader, subdomains)
    if reader.op is kernels.MAP:
        _fill(writer, _allocate(writer, reader, joins[0], reader.result), reader, subdomains)
    elif not _may_overlap(reader, joins, aliases):
        _fill(writer, reader.inputs[0], reader, subdomains)
    elif len(joins) > 1:  # one temporary in the place of several
        domain = domain_of(reader)
        layout = Layout.dense(
            domain.shape, dict.fromkeys([*domain.layout.order, *range(domain.rank)])
        )
        temporary = _allocate(writer, reader, joins[0], Value(replace(domain, layout=layout)))
        _fill(writer, temporary, reader, subdomains)
        writer.block.append(copy_into(reader.inputs[0], temporary, reader))
    return bool(writer.block.nodes)


def _may_overlap(store: Node, joins: Sequence[Join], aliases: Aliases) -> bool:
    """Whether one subdomain might overwrite what another has yet to read."""
    target = store.inputs[0]
    read = [value for value in operands_of(store) if value is not target]
    read += [value for join in joins for node in join.stores for value in operands_of(node)]
    is_distinct = queries.has_distinct_elements(array_type(target))
    return not is_distinct or any(aliases.may_overlap(target, value) for value in read)


def _allocate(writer: NodeBuilder, reader: Node, join: Join, result: Value) -> Value:
    """Define `result` as a new array, shaped as the slices that `reader` takes of `join`."""
    window = next(join.windows[value] for value in operands_of(reader) if value in join.windows)
    assert join.array.node
    sizes = [window[i].length if i in window else n for i, n in enumerate(join.array.node.inputs)]
    known = (
        n if size is None else size for n, size in zip(sizes, array_type(result).shape, strict=True)
    )
    result.node = writer.node(arrays.EMPTY, *known)
    result.node.results.append(result)
    return result


def _fill(
    writer: NodeBuilder, target: Value, reader: Node, subdomains: Sequence[Subdomain]
) -> None:
    for subdomain in subdomains:
        part = boxes.sliced(writer, target, subdomain.box, array_type(target).rank)
        kernel = SubdomainKernel(writer, Node(kernels.MAP_INTO, [part], reader.span), reader)
        if target in operands_of(
            reader
        ):  # the very same view, which tells that overlap is harmless
            kernel.parts[target] = part
        kernel.finish(kernel.element(subdomain))


def _reduce(writer: NodeBuilder, reader: Node, subdomains: Sequence[Subdomain]) -> bool:
    """Subdomains of one shape share a kernel, so a sum over a stack is one pass over its layers."""
    over, axes = domain_of(reader), reader.attrs["axes"]
    combine = _COMBINING.get(reader.attrs["reduction"])
    if not combine or not all(
        boxes.is_known(c.box) and c.box.keys() <= {*axes} for c in subdomains
    ):
        return False
    groups: dict[tuple[int | None, ...], list[Subdomain]] = {}
    for subdomain in subdomains:
        lengths = {axis: boxes.volume({axis: part}) for axis, part in subdomain.box.items()}
        groups.setdefault(tuple(map(lengths.get, range(over.rank), over.shape)), []).append(
            subdomain
        )
    folded = math.prod(over.shape[axis] or LONG for axis in axes)
    if len(groups) > 1 and folded < LONG * len(groups):
        return False
    partials, type = [], reader.result.type
    for shape, group in groups.items():
        attrs: Attributes = {
            **reader.attrs,
            "over": replace(over, shape=shape, layout=Layout.dense(shape, over.layout.order)),
        }
        kernel = SubdomainKernel(writer, Node(kernels.MAP_REDUCE, [], reader.span, attrs), reader)
        elements = [
            kernel.apply(ew.CAST, element_type(reader.result), kernel.element(subdomain))
            for subdomain in group
        ]
        total = functools.reduce(
            functools.partial(kernel.apply, combine, element_type(reader.result)), elements
        )
        partials.append(kernel.finish(total).add_result(type))
        if not _spans(kernel.node.inputs, shape):
            return False
    while len(partials) > 1:
        partials[:2] = [_combined(writer, combine, *partials[:2])]
    last = partials[0].node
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
