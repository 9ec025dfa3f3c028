"""Give each array and list that a call makes a place, which is found while compiling.

A site whose earlier objects may still be in use when it is reached again has a *pool*: one buffer
for each cell and each value that could hold one, and one more. So aliasing is just as in Python,
and nothing is copied to be kept. Other arrays share scratch memory, by their lifetimes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array
from recursive.core.analysis import queries
from recursive.core.backends.c.bounds import Bounds
from recursive.core.backends.c.image import CELLS, LINE, WORD, Image, aligned
from recursive.core.backends.c.interface import Port
from recursive.core.backends.c.methods import Variant
from recursive.core.backends.c.origins import ITEMS, Root, is_load, makes_sequence, nodes_of
from recursive.core.ir import Node, Value
from recursive.core.passes.arena import pack

MAX_STACK_ARRAY = 512
"""In bytes. LLVM may keep so small an array in registers."""


@dataclass
class Allocation:
    """The room that is set aside for what one node makes."""

    capacity: int
    """The bytes of an array, or the items of a list."""
    count: int = 1
    holders: Sequence[Value] = ()
    """The values that may hold one of its objects when it is reached, with no cell doing so."""
    cursor: int | None = None
    """The word that says where to look for a free buffer. The first count follows it."""
    step: int = 1
    """Words from one count to the next."""
    is_lasting: bool = False
    offset: int | None = None
    """Of the first buffer: in the struct if it lasts, else in scratch. None on the stack."""
    output: int | None = None
    """The output whose memory it can be made in."""

    @property
    def stride(self) -> int:
        return aligned(self.capacity, LINE if self.capacity >= LINE else WORD)


class Storage:
    def __init__(self, bounds: Bounds, stack_bytes: int) -> None:
        """The arrays of one call may take `stack_bytes` of the stack."""
        self.origins, self.bounds, self.image = bounds.origins, bounds, Image(bounds.origins)
        self.stack_bytes, self.sites = stack_bytes, dict[Value, Allocation]()
        self._places: dict[Root, list[tuple[Root, object]]] = {}
        for place in self.origins.places:
            for root in self.origins.held_at(place):
                self._places.setdefault(root, []).append(place)

    def plan(self, variant: Variant, outputs: Sequence[Port]) -> int:
        """Gives the bytes of scratch memory that the variant's arrays take."""
        nodes, origins = nodes_of(variant.graph), self.origins
        made = [
            v for n in nodes if queries.allocates_array(n) or makes_sequence(n) for v in n.results
        ]
        made += [param for param in variant.graph.body.params if param in origins.lasting]
        sites = {value: self._site(value) for value in made if value not in origins.overwrites}
        for value, site in sites.items():
            self._reserve(value, site)
        passing = {v: s for v, s in sites.items() if isinstance(v.type, Array) and not s.is_lasting}
        self._choose_outputs(variant, outputs, passing)
        room = self.stack_bytes
        for value, site in sorted(passing.items(), key=lambda item: item[1].capacity):
            is_small = site.capacity <= min(MAX_STACK_ARRAY, room)
            if is_small and site.count == 1 and site.output is None:
                room -= site.stride
                del passing[value]
        sizes = {value: site.count * site.stride for value, site in passing.items()}
        largest_first = dict(sorted(sizes.items(), key=lambda item: -item[1]))
        scratch = pack(largest_first, self._lifetimes(nodes, passing))
        for value, offset in scratch.offsets.items():
            passing[value].offset = offset
        return scratch.size

    def _site(self, value: Value) -> Allocation:
        if value in self.sites:
            return self.sites[value]
        is_array, node = isinstance(value.type, Array), value.node
        capacity = self.bounds.bytes(value) if is_array else self.bounds.length(value)
        site = self.sites[value] = Allocation(
            int(capacity), is_lasting=value in self.origins.lasting
        )
        if site.is_lasting or (node and queries.enclosing_loops(node)):
            site.holders = [v for v in self._visible(node) if value in self.origins.roots(v)]
            site.count += len(site.holders) + sum(
                self._cells(*place) for place in self._places.get(value, ())
            )
        return site

    def _cells(self, root: Root, field: object) -> int:
        if isinstance(root, Value):
            return self._site(root).count * self._site(root).capacity
        return int(self.bounds.length(root)) if field is ITEMS else 1

    def _visible(self, site: Node | None) -> Iterator[Value]:
        """The values before `site` from which all others come, if they hold an earlier object."""
        for inner in (site, *site.ancestors()) if site else ():
            assert inner.parent
            yield from owner.blocks[0].params if (owner := inner.parent.owner) else ()
            for node in inner.parent.nodes[: inner.parent.nodes.index(inner)]:
                if is_load(node) or (node.blocks and not queries.allocates_array(node)):
                    yield from node.results

    def _reserve(self, value: Value, site: Allocation) -> None:
        image = self.image
        if not isinstance(value.type, Array):
            site.step = CELLS + site.capacity * image.cell_words
        elif site.is_lasting:
            site.offset = image.reserve(
                site.count * site.stride, min(site.stride & -site.stride, LINE) or WORD
            )
        elif site.count == 1:
            return
        site.cursor = image.reserve((1 + site.count * site.step) * WORD) // WORD

    def _choose_outputs(
        self, variant: Variant, outputs: Sequence[Port], sites: dict[Value, Allocation]
    ) -> None:
        if len(returns := variant.returns) != 1:
            return
        for position, (value, port) in enumerate(zip(returns[0].inputs, outputs, strict=True)):
            while value in self.origins.overwrites:
                value = self.origins.overwrites[value]
            if (site := sites.get(value)) and site.count == 1 and site.capacity == port.bytes:
                site.output = position

    def _lifetimes(
        self, nodes: Sequence[Node], sites: dict[Value, Allocation]
    ) -> dict[Value, range]:
        starts = {node: position for position, node in enumerate(nodes)}
        ends = {owner: starts[node] for node in nodes for owner in (node, *node.ancestors())}
        spans: dict[Value, range] = {}
        for value, site in sites.items():
            assert value.node
            loops = queries.enclosing_loops(value.node)
            whole = loops[-1] if site.count > 1 else value.node
            spans[value] = range(starts[whole], ends[whole] + 1)
        for node in nodes:
            used = (root for value in node.inputs for root in self.origins.roots(value))
            for root in used:
                if isinstance(root, Value) and root in spans and root.node:
                    shared = queries.enclosing_loops(root.node)
                    loops = [loop for loop in queries.enclosing_loops(node) if loop not in shared]
                    stop = ends[loops[-1]] if loops else starts[node]
                    spans[root] = range(spans[root].start, max(spans[root].stop, stop + 1))
        return spans
