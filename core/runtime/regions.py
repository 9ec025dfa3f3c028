"""Cuts a generic graph into the regions that may run natively, and the residual code.

    y = a * x + b                   y = invoke[first](a, x, b)
    z = scipy.special.j0(y)         z = scipy.special.j0(y)
    return (z * z).sum()            return invoke[second](z)

The residual code assumes nothing, and each region guards what it is handed. So a cut in the wrong
place costs only time.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from types import ModuleType

from recursive.core.analysis.liveness import free_values, leaves
from recursive.core.base.call_slot import CallSlot
from recursive.core.base.function import Function
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ir.clone import Cloner
from recursive.core.objects.libraries import is_library, is_library_code
from recursive.core.ops import control, python
from recursive.core.rules.python.generic_ops import HANDLERS
from recursive.core.support.reachable import reachable

_WORK = (python.CALL, python.GETITEM, python.SETITEM)

Region = tuple[Node, ...]
"""Consecutive nodes of one block. No jump leaves them, unless they end by returning."""


def find_regions(
    graph: Graph, cuts: Collection[Node], whole: Collection[Node] = ()
) -> list[Region]:
    """`whole` has the loops that are to be regions by themselves."""
    hard = _with_owners({*cuts, *whole, *(it for it in graph.body.walk() if it.op is python.YIELD)})
    foreign = (node for node in graph.body.walk() if _is_never_native(node))
    # A loop with no cut may call into Python for these.
    hard |= _with_owners({node for node in foreign if _is_cut_out(node, hard)})
    found = (it for it in _regions_in(graph.body, hard) if set(whole).isdisjoint(it[0].ancestors()))
    return [*found, *((loop,) for loop in whole)]


def borrowing_loops(function: Function, graph: Graph, cuts: Set[Node]) -> list[Node]:
    """The loops with a cut only in their iterators, which regions of their own can borrow."""
    site, hard = function.call_profile.site, {owner for cut in cuts for owner in cut.ancestors()}
    loops = (it for it in graph.body.walk() if it.op is control.FOR and it not in hard)
    return [
        loop
        for loop in loops
        if site(loop).may_borrow and not cuts.isdisjoint(with_sources(loop))
        if not any(node.op is python.YIELD or leaves(node, [loop]) for node in loop.walk())
    ]


def _with_owners(nodes: set[Node]) -> set[Node]:
    return nodes | {owner for node in nodes for owner in node.ancestors()}


def _is_cut_out(node: Node, hard: set[Node]) -> bool:
    return all(owner in hard for owner in node.ancestors() if owner.op in control.GENERIC_LOOPS)


def _is_never_native(node: Node) -> bool:
    if node.op in HANDLERS or node.op is control.END:
        return False
    return not any(_is_cold(inner.parent) for inner in (node, *node.ancestors()) if inner.parent)


def _is_cold(block: Block) -> bool:
    """Whether the block raises, or handles what was raised."""
    owner = block.owner
    is_handler = owner is not None and owner.op is control.TRY and block is owner.blocks[1]
    return is_handler or block.terminator.op is control.RAISE


def _regions_in(block: Block, hard: set[Node]) -> Iterator[Region]:
    if _is_cold(block) and block.owner:
        return
    run: list[Node] = []
    may_return = block.terminator.op is control.RETURN and block.terminator not in hard
    if may_return:
        run.append(block.terminator)
    for node in reversed(block.nodes[:-1]):
        exits = [jump for jump in node.walk() if leaves(jump, [node])]
        if node not in hard and all(may_return and j.op is control.RETURN for j in exits):
            run.append(node)
            continue
        yield from _trimmed(run[::-1])
        run, may_return = [], False
        for inner in node.blocks:
            yield from _regions_in(inner, hard)
    yield from _trimmed(run[::-1])


def _trimmed(run: list[Node]) -> Iterator[Region]:
    """Leave out what only prepares the next cut, and a run with too little to do."""
    while run and not (run[-1].op is control.RETURN or _works(run[-1]) or run[-1].blocks):
        run.pop()
    nodes = [node for top in run for node in top.walk()]
    if any(node.op in control.GENERIC_LOOPS for node in nodes) or sum(map(_works, nodes)) > 1:
        yield tuple(run)


def _works(node: Node) -> bool:
    return node.op in _WORK or isinstance(node.op, python.Operator)


class Outlined:
    """A region as a graph of its own."""

    def __init__(self, function: Function, whole: Graph, nodes: Region, borrows: bool) -> None:
        """If it `borrows`, it is one loop, and its first parameter serves only for the iterator."""
        self._function, self.region, self.borrows = function, nodes, borrows
        block, self._returns = nodes[0].parent, nodes[-1].op is control.RETURN
        assert block
        defined = {result for node in nodes for result in node.results}
        later = free_values(block.nodes[block.nodes.index(nodes[-1]) + 1 :])
        self.outputs, self._repeated_after = self._sort(v for v in later if v in defined)
        self.inputs, repeated_inside = self._sort(free_values(nodes))

        cloner, body = Cloner(), Block()
        iterator = body.add_param() if borrows else None
        cloner.parameters(self.inputs, body)
        cloner.all(repeated_inside, body)
        cloner.nodes.clear()
        cloner.all(nodes, body)
        length = len(body.nodes)
        if not self._returns:
            _return(body, [cloner.values[value] for value in self.outputs], nodes[-1])
        self.ending = body.nodes[length:]
        self.graph = Graph(whole.name, whole.qualified_name, nodes[0].span, body)
        self.origins = {copy: node for node, copy in cloner.nodes.items()}
        self.sources = {copy: value for value, copy in cloner.values.items()}
        if iterator:
            self._borrow(cloner.nodes[nodes[0]], iterator)

    def _borrow(self, loop: Node, iterator: Value) -> None:
        """The iterable is passed a second time only if the body uses it, lest it live too long."""
        iterable = loop.inputs[0]
        loop.set_input(0, iterator)
        self.sources[iterator] = source = self.sources[iterable]
        if not (iterable.users or iterable.node):
            self.graph.body.params.remove(iterable)
            self.inputs.remove(source)
        self.inputs.insert(0, source)

    def originals(self, nodes: Iterable[Node]) -> tuple[Node, ...]:
        """What these nodes are copies of, less those that outlining added."""
        return tuple(self.origins[node] for node in nodes if node in self.origins)

    def varying(self, outer: Collection[Value]) -> tuple[int, ...]:
        """The positions of the inputs that follow from a loop's variables, or from `outer`."""
        loops = (it for it in self.region[0].ancestors() if it.op in control.GENERIC_LOOPS)
        seeds = {*outer, *(param for loop in loops for param in loop.blocks[0].params)}
        if not seeds:
            return ()

        def operands(value: Value) -> list[Value]:
            return free_values([value.node]) if value.node else []

        sources = (reachable([value], operands) for value in self.inputs)
        return tuple(i for i, found in enumerate(sources) if not seeds.isdisjoint(found))

    def _sort(self, values: Iterable[Value]) -> tuple[list[Value], list[Node]]:
        """Those to pass across, and the nodes of those that are better computed again."""
        passed: list[Value] = []
        repeated: dict[Node, None] = {}
        for value in values:
            if chain := self._fixed_chain(value):
                repeated.update(dict.fromkeys(chain))
            else:
                passed.append(value)
        return passed, list(repeated)

    def _fixed_chain(self, value: Value) -> list[Node]:
        """The nodes of a constant, or of a library's name like `len` or `np.linalg.solve`."""
        if value.variable or not (node := value.node):
            return []
        if node.op is python.GETATTR and (chain := self._fixed_chain(node.inputs[0])):
            return [*chain, node] if self._is_library_module(chain) else []
        bindings = self._function.bindings
        is_fixed = node.op is python.GLOBAL and (
            bindings.is_fixed or is_library_code(bindings.peek(node.attrs["name"]))
        )
        return [node] if is_fixed or node.op is control.CONSTANT else []

    def _is_library_module(self, chain: Sequence[Node]) -> bool:
        if chain[0].op is not python.GLOBAL:
            return False
        found = self._function.bindings.peek(chain[0].attrs["name"])
        for node in chain[1:]:
            found = getattr(found, node.attrs["name"], None)
        return isinstance(found, ModuleType) and is_library(found)

    def invoke(self, cache: CallSlot, cloner: Cloner, into: Block) -> list[Node]:
        """Append the call that stands for the region. Gives those of its nodes to repeat next."""
        first = self.region[0]
        inputs = [cloner.values[value] for value in self.inputs]
        call = into.append(Node(python.INVOKE, inputs, first.span, {"slot": cache}))
        if self._returns:
            _return(into, [call.add_result()], first)
            return []
        cloner.results(self.outputs, call)
        return [node for node in self._repeated_after if node in self.region]


def _return(block: Block, values: list[Value], place: Node) -> None:
    if len(values) != 1:
        values = [block.append(Node(python.TUPLE, values, place.span)).add_result()]
    block.append(Node(control.RETURN, values, place.span))


def residual_of(graph: Graph, regions: Mapping[Outlined, CallSlot]) -> Graph:
    """`graph`, with each region replaced by a call of its cache."""
    return replace(graph, body=_ResidualCloner(regions).block(graph.body, Block()))


class _ResidualCloner(Cloner):
    def __init__(self, regions: Mapping[Outlined, CallSlot]) -> None:
        super().__init__()
        self._regions, self._starts = regions, {it.region[0]: it for it in regions}
        self._replaced = {node for outlined in regions for node in outlined.region}

    def node(self, node: Node, into: Block) -> None:
        if outlined := self._starts.get(node):
            for repeated in outlined.invoke(self._regions[outlined], self, into):
                super().node(repeated, into)
        elif node not in self._replaced:
            super().node(node, into)


def forwarding(graph: Graph, cache: CallSlot) -> Graph:
    """A graph that only hands its parameters to `cache`."""
    Cloner().parameters(graph.body.params, body := Block())
    call = body.append(Node(python.INVOKE, list(body.params), graph.span, {"slot": cache}))
    _return(body, [call.add_result()], call)
    return replace(graph, body=body, is_generator=False)


def with_sources(node: Node) -> set[Node]:
    """`node`, and those that compute its operands since the last loop or branch."""
    return reachable([node], lambda it: (v.node for v in it.inputs if v.node and not v.node.blocks))
