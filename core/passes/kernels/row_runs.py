"""Find a run of nodes that treats the rows along one axis independently.

The axis is followed from a first node through kernels, matrix products and views, wherever
transposes and reshapes move it. Nodes in between that have nothing to do with the run may go before
it, because the run writes only to its own new arrays.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import field

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array
from recursive.core.analysis.affine import space_axes
from recursive.core.analysis.aliases import viewed_array
from recursive.core.analysis.costs import is_streamed, weight
from recursive.core.analysis.queries import array_type, has_distinct_elements
from recursive.core.analysis.sizes import Size, Sizes, product
from recursive.core.ir import Effect, Node, Trait, Value
from recursive.core.ops import arrays, control, kernels
from recursive.core.ops.kernels import Cut

LOOPS = (*kernels.KERNELS, arrays.MATMUL, arrays.GATHER)
MAX_MEMBERS = 256
_MAX_GAP = 96
_STAYS_BEHIND = Effect.WRITES | Effect.WRITES_HEAP | Effect.JUMPS
_CACHED_ELEMENTS, _ENOUGH_REUSE = 16384, 256

Cuts = list[Cut | None]


def work_of(node: Node, sizes: Sizes, typical: int) -> float:
    return weight(node) * sizes.estimate(sizes.space(node).values(), typical)


@dataclass
class RowRun:
    sizes: Sizes
    typical: int
    """Stands for an unknown size, in estimates."""
    length: Size
    members: dict[Node, Cuts] = field(default_factory=dict)
    """With how each input is cut."""
    cuts: dict[Value, Cut] = field(default_factory=dict)
    """Of the members' results."""
    others: list[Node] = field(default_factory=list)
    """The nodes among the members that can go first."""
    _outer: dict[Value, Cut] = field(default_factory=dict)
    _lengths: set[Size] = field(default_factory=set)
    """Other spellings of `length`."""
    _unread: set[Value] = field(default_factory=set)
    """New arrays among the others, which can be filled first as long as no member reads them."""

    @property
    def work(self) -> float:
        return sum(work_of(n, self.sizes, self.typical) for n in self.members if n.op in LOOPS)

    def start(self, node: Node, axis: int) -> bool:
        self._lengths.add(self.length)
        if node.op is arrays.EMPTY:
            return not node.attrs.get("zeroed") and self._add_sized(node, Cut(axis))
        return self._add_loops(node, space_axes(node)[-1][axis], 1)

    def extend(self, nodes: Iterable[Node]) -> None:
        gap: list[Node] = []
        for node in nodes:
            if len(self.members) < MAX_MEMBERS and self._add(node):
                self.others += gap
                gap.clear()
                self._unread.difference_update(map(viewed_array, node.inputs))
            elif len(gap) < _MAX_GAP and self._can_go_first(node):
                gap.append(node)
                self._unread.update(node.results if node.op is arrays.EMPTY else ())
            else:
                return

    def _can_go_first(self, node: Node) -> bool:
        def is_harmless(inner: Node) -> bool:
            only_ends_block = Trait.FALLS_THROUGH in inner.op.traits
            fills = inner.op is kernels.MAP_INTO and viewed_array(inner.inputs[0]) in self._unread
            is_movable = only_ends_block or fills or not inner.op.effects & _STAYS_BEHIND
            return is_movable and self.cuts.keys().isdisjoint(inner.inputs)

        return node.op is not control.END and all(map(is_harmless, node.walk()))

    def _add(self, node: Node) -> bool:
        if node.op is arrays.EMPTY and not node.attrs.get("zeroed"):
            shape = self.sizes.shape(node.result)
            axis = next((i for i, size in enumerate(shape) if size in self._lengths), None)
            return axis is not None and self._add_sized(node, Cut(axis))
        if node.op in arrays.VIEWS:
            return node.inputs[0] in self.cuts and self._add_view(node)
        if node.op not in LOOPS or (node.op is kernels.MAP_INTO and not self._is_private(node)):
            return False
        for known in (self.cuts, self._outer):
            for value, loops in zip(node.inputs, space_axes(node), strict=False):
                if cut := known.get(value):
                    return self._add_loops(node, loops[cut.axis], cut.step)
        return False

    def _is_private(self, store: Node) -> bool:
        """Whether a store is to the run's own memory, and no other row or element reads that."""
        target, *sources = store.inputs
        root = viewed_array(target)
        is_disjoint = all(
            source is target or viewed_array(source) is not root for source in sources
        )
        return target in self.cuts and is_disjoint and has_distinct_elements(array_type(target))

    def _add_loops(self, node: Node, loop: int, step: int) -> bool:
        def cut(value: Value, loops: list[int]) -> Cut | None:
            if loop not in loops or array_type(value).shape[axis := loops.index(loop)] == 1:
                return None
            return Cut(axis, step)

        values, count = [*node.inputs, *node.results], len(node.inputs)
        found = [cut(*pair) for pair in zip(values, space_axes(node), strict=True)]
        inputs = list(zip(node.inputs, found, strict=False))
        if loop < 0 or None in found[count:] or not any(found[:count]):
            return False
        if any(value in self.cuts and self.cuts[value] != cut for value, cut in inputs):
            return False
        if node.op is arrays.MATMUL and (is_streamed(node) or self._would_repack(node, found)):
            return False
        for value, own in inputs:
            if own and value not in self.cuts:
                self._outer[value] = own
                if length := self.sizes.shape(value)[own.axis].over(Size(step)):
                    self._lengths.add(length)
        self.members[node] = found[:count]
        self.cuts.update((v, c) for v, c in zip(node.results, found[count:], strict=True) if c)
        return True

    def _would_repack(self, node: Node, cuts: Cuts) -> bool:
        """Whether every tile would read a large matrix for a few rows, where columns do better."""
        for value, cut in zip(node.inputs, cuts, strict=False):
            shape = self.sizes.shape(value)
            if not cut and self.sizes.estimate(shape, self.typical) > _CACHED_ELEMENTS:
                # Columns serve any number of rows well, and an unknown number may be 1.
                loops, result = self.sizes.space(node).values(), self.sizes.shape(node.result)
                shared, points, whole = (self.sizes.estimate(x, 1) for x in (shape, loops, result))
                reuse = max(points // shared, 1)
                return reuse < min(whole // reuse, _ENOUGH_REUSE)
        return False

    def _add_view(self, node: Node) -> bool:
        cut = self.cuts[node.inputs[0]]
        if node.op is arrays.REMAP:
            sources = node.attrs["sources"]
            axes = [i for i, along in enumerate(sources) if cut.axis in along]
            is_kept = len(axes) == 1 and len(sources[axes[0]]) == 1
            return is_kept and self._add_sized(node, Cut(axes[0], cut.step))
        if node.op is arrays.RESHAPE:
            return any(self._add_sized(node, new) for new in self._reshaped(node, cut))
        if node.attrs["axis"] != cut.axis:
            shift = node.op is arrays.PICK and node.attrs["axis"] < cut.axis
            self.members[node] = [cut, *[None] * (len(node.inputs) - 1)]
            self.cuts[node.result] = Cut(cut.axis - shift, cut.step)
            return True
        is_slice = node.op is arrays.SLICE and node.attrs["step"] == 1
        return is_slice and self.sizes.of(node.inputs[1]) == Size(0) and self._add_sized(node, cut)

    def _reshaped(self, node: Node, cut: Cut) -> Iterator[Cut]:
        """The axis that starts where the cut one did, in memory."""

        def outside(array: Value, axis: int) -> Size:
            order, shape = array_type(array).layout.order, self.sizes.shape(array)
            return product(shape[other] for other in order[: order.index(axis)])

        for axis in array_type(node.result).layout.order:
            if outside(node.result, axis) == outside(node.inputs[0], cut.axis):
                for length in self._lengths:
                    step = self.sizes.shape(node.result)[axis].over(length)
                    if step and step.factor and not step.unknowns:
                        yield Cut(axis, step.factor)

    def _add_sized(self, node: Node, cut: Cut) -> bool:
        """Add a node that is told its sizes, if the one on this axis is that of all the rows."""
        type, size = array_type(node.result), self.sizes.shape(node.result)[cut.axis]
        if size.over(Size(cut.step)) not in self._lengths or cut.axis not in type.layout.order:
            return False
        cuts: Cuts = [self.cuts.get(value) for value in node.inputs]
        is_view = isinstance(node.inputs[0].type, Array)
        cuts[-1 if node.op is arrays.SLICE else cut.axis + is_view] = Cut(0, cut.step)
        self.members[node], self.cuts[node.result] = cuts, cut
        return True
