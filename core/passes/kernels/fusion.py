"""Turn array arithmetic into kernels, each as large as pays.

    %t = multiply(%x, %x)          becomes        %s = map_reduce[sum](%x, %y):
    %u = add(%t, %y)                                body(%a, %b):
    %s = reduce[sum](%u)                              give(add(multiply(%a, %a), %b))

Afterwards no element-wise op on arrays, `reduce` or `store` is left. A producer moves into its
consumers if they are all kernels of its own block, nothing writes its operands on the way, and
little work is repeated, whether by broadcasting or by there being several consumers.
"""

from __future__ import annotations

import math
from dataclasses import replace

from recursive.annotations.layout import Layout
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Type
from recursive.core.analysis import queries
from recursive.core.analysis.aliases import Aliases, viewed_array
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ops import arrays, control, kernels
from recursive.core.ops.elementwise import Elementwise

MAX_KERNEL_NODES = 48
MAX_REPEATED_COST = 4
"""What one kernel may spend, for each element, on work that is also done elsewhere."""
MAX_CONSUMERS = 3
LARGE_ARRAY = 2048
"""Fewer elements stay in the nearest cache, where reading them again beats computing them."""
MIN_STAGED = 8192
MAX_HELD_BYTES, MAX_HELD_ARRAYS = 16 << 20, 2
"""Of temporaries that one kernel needs all at once, where NumPy would free each after its op."""
_GUESSED_BYTES = 2 << 20


def fuse(graph: Graph) -> None:
    if not (blocks := [it for it in graph.all_blocks() if any(map(_may_fuse, it.nodes))]):
        return
    aliases = Aliases(graph)
    for block in blocks:
        groups = _group(block, aliases)
        nodes = []
        for node in block.nodes:
            if node not in groups:
                nodes.append(node)
            elif groups[node][0].root is node:
                nodes += _replace(groups[node][0])
        block.replace_nodes(nodes)


def _may_fuse(node: Node) -> bool:
    return node.op in (arrays.REDUCE, arrays.STORE) or queries.is_array_arithmetic(node)


@dataclass(eq=False)
class _FusionGroup:
    """The nodes that will make one kernel."""

    root: Node
    position: int
    members: list[Node]
    """The element-wise ones, last first."""
    repeated_cost: int = 0

    @property
    def domain(self) -> Array:
        """The array over whose elements the kernel runs."""
        is_map = isinstance(self.root.op, Elementwise)
        return queries.array_type(self.root.result if is_map else self.root.inputs[0])

    def stretches(self, value: Value) -> bool:
        def axes(type: Array) -> int:
            return sum(size != 1 for size in type.shape)

        return axes(queries.array_type(value)) < axes(self.domain)


def _group(block: Block, aliases: Aliases) -> dict[Node, list[_FusionGroup]]:
    groups: dict[Node, list[_FusionGroup]] = {}
    next_write: dict[Value, int] = {}
    for position, node in reversed(list(enumerate(block.nodes))):
        if node.op in (arrays.REDUCE, arrays.STORE):
            groups[node] = [_FusionGroup(node, position, [])]
        elif queries.is_array_arithmetic(node):
            roots = [root for value in node.inputs for root in aliases.roots(value)]
            deadline = min((next_write.get(root, math.inf) for root in roots), default=math.inf)
            consumers = _consumers(node.result, groups)
            in_time = all(group.position <= deadline for group in consumers)
            if consumers and in_time and _join(node, consumers, aliases):
                groups[node] = consumers
            else:
                groups[node] = [_FusionGroup(node, position, [node])]
        for written in filter(None, map(aliases.written_by, node.walk())):
            next_write.update(dict.fromkeys(written, position))
    return groups


def _consumers(value: Value, groups: dict[Node, list[_FusionGroup]]) -> list[_FusionGroup]:
    """The kernels that read `value`, or none if something needs it in memory."""
    for user in value.users:
        if user not in groups or (user.op is arrays.STORE and user.inputs[0] is value):
            return []
    return list(dict.fromkeys(group for user in value.users for group in groups[user]))


def _join(node: Node, consumers: list[_FusionGroup], aliases: Aliases) -> bool:
    """Add `node` to all these kernels, if that pays."""
    assert isinstance(node.op, Elementwise)
    is_shared = len(consumers) > 1
    size = math.prod(LARGE_ARRAY if n is None else n for n in queries.array_type(node.result).shape)
    if is_shared and (len(consumers) > MAX_CONSUMERS or size < LARGE_ARRAY):
        return False
    repeating = [group for group in consumers if is_shared or group.stretches(node.result)]
    if any(group.repeated_cost + node.op.cost > MAX_REPEATED_COST for group in repeating):
        return False
    if any(len(group.members) >= MAX_KERNEL_NODES for group in consumers):
        return False
    if any(_holds_too_much(group, node, aliases) for group in consumers):
        return False
    for group in consumers:
        group.members.append(node)
    for group in repeating:
        group.repeated_cost += node.op.cost
    return True


def _holds_too_much(group: _FusionGroup, node: Node, aliases: Aliases) -> bool:
    """Whether `node` would add to a long sum of products, say, which keeps all its terms."""
    before = _temporaries(group.members, aliases)
    after = before | _temporaries([node], aliases)
    is_many = len(after) > max(len(before), MAX_HELD_ARRAYS)
    return is_many and sum(after.values()) > MAX_HELD_BYTES


def _temporaries(nodes: list[Node], aliases: Aliases) -> dict[Value, float]:
    """The new arrays that these read and that no kernel can absorb, with their sizes in bytes."""
    roots = (viewed_array(value) for node in nodes for value in node.inputs)
    return {
        root: _GUESSED_BYTES if math.isinf(size := queries.byte_count(root.type)) else size
        for root in roots
        if isinstance(root.type, Array) and root.node and queries.allocates_array(root.node)
        if root in aliases.written or not queries.is_array_arithmetic(root.node)
    }


def _replace(group: _FusionGroup) -> list[Node]:
    root, members = group.root, group.members[::-1]
    if root.op is arrays.STORE:
        return _store(root, members)
    if root.op is arrays.REDUCE:
        kernel = Node(kernels.MAP_REDUCE, [], root.span, {**root.attrs, "over": group.domain})
        _fill(kernel, members, root.inputs[0])
    else:
        kernel = _fill(Node(kernels.MAP, [], root.span), members, root.result)
    kernel.take_results(root.results)
    return [kernel]


def copy_of(array: Value, type: Type, at: Node) -> Node:
    """A kernel that copies `array`, which is yet to be put in a block."""
    kernel = _fill(Node(kernels.MAP, [], at.span), [], array)
    kernel.add_result(type)
    return kernel


def copy_into(target: Value, array: Value, at: Node) -> Node:
    return _fill(Node(kernels.MAP_INTO, [target], at.span), [], array)


def _store(store: Node, members: list[Node]) -> list[Node]:
    target, source = store.inputs
    direct = _fill(Node(kernels.MAP_INTO, [target], store.span), members, source)
    if not members and _is_strided_copy(target, source):
        direct.attrs["in_order"] = True
        return [direct]
    if not any(_likely_overlaps(target, operand) for operand in direct.inputs[1:]):
        return [direct]
    if _is_worth_staging(queries.array_type(target)):
        direct.attrs["staged"] = True
        return [direct]
    compute = _fill(Node(kernels.MAP, [], store.span), members, source)
    temporary = compute.add_result(dense_like(queries.array_type(source)))
    return [compute, copy_into(target, temporary, store)]


def dense_like(type: Array) -> Array:
    """The type of a copy, with its axes in the same order."""
    order = dict.fromkeys([*type.layout.order, *range(type.rank)])
    return replace(type, layout=Layout.dense(type.shape, order))


def _is_strided_copy(target: Value, source: Value) -> bool:
    """Whether this copies one vector to another, which may have a different stride."""
    types = [value.type for value in (target, source) if isinstance(value.type, Array)]
    are_vectors = len(types) == 2 and all(type.rank == 1 and type.layout.order for type in types)
    return are_vectors and not all(type.layout.packed for type in types)


def _is_worth_staging(target: Array) -> bool:
    """A small temporary is on the stack, and quicker than one that is made a band at a time."""
    return (
        queries.has_distinct_elements(target)
        and math.prod(n or MIN_STAGED for n in target.shape) >= MIN_STAGED
    )


def _likely_overlaps(target: Value, operand: Value) -> bool:
    """Whether the test of bounds that a kernel makes at run time would probably be in vain."""
    if operand is target or viewed_array(operand) is not viewed_array(target):
        return False
    return not (_is_row(target) and _is_row(operand))


def _is_row(value: Value) -> bool:
    type = queries.array_type(value)
    return bool(value.node and value.node.op is arrays.PICK and type.layout.is_dense(type.shape))


def _fill(kernel: Node, members: list[Node], output: Value) -> Node:
    """Give `kernel` its operands, and a block that computes one element of `output`."""
    body = kernel.add_block()
    elements: dict[Value, Value] = {}

    def copy(node: Node) -> Value:
        inputs = [element(value) for value in node.inputs]
        scalar = body.append(Node(node.op, inputs, node.span, node.attrs))
        return scalar.add_result(queries.element_type(node.result))

    def element(value: Value) -> Value:
        if value in elements:
            return elements[value]
        if members and value.node and value.node.op is control.CONSTANT:
            return elements.setdefault(value, copy(value.node))
        kernel.inputs += (value,)
        return elements.setdefault(value, body.add_param(queries.element_type(value)))

    for member in members:
        elements[member.result] = copy(member)
    body.append(Node(kernels.GIVE, [element(output)], kernel.span))
    return kernel
