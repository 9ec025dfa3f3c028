"""Questions about typed graphs that several passes ask."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recursive.annotations.join import members
from recursive.annotations.types import Array, Scalar, Type
from recursive.core.ir import Block, Effect, Graph, Node, Op, Trait, Value
from recursive.core.ops import arrays, checks, control, objects, subroutines
from recursive.core.ops.checks import DeoptStateType
from recursive.core.ops.elementwise import Elementwise
from recursive.core.support.reachable import breadth_first

_SENDERS = {control.END, control.BREAK, control.CONTINUE, control.SCAN, *control.LOOPS}


def array_type(value: Value) -> Array:
    assert isinstance(value.type, Array), f"{value} is not an array"
    return value.type


def element_type(value: Value) -> Scalar:
    return value.type if isinstance(value.type, Scalar) else Scalar(array_type(value).dtype.type)


def holds_array(type: Type) -> bool:
    return any(isinstance(member, Array) for member in members(type))


def byte_count(type: Array) -> float:
    """The bytes of all its elements, or infinity if a size is unknown."""
    sizes = [size for size in type.shape if size is not None]
    return math.prod(sizes) * type.dtype.itemsize if len(sizes) == type.rank else math.inf


def may_have_elements(array: Value, count: int) -> bool:
    """Whether it may have so many, or more."""
    type = array_type(array)
    return byte_count(type) >= count * type.dtype.itemsize


def has_distinct_elements(type: Array) -> bool:
    """Whether no axis is broadcast."""
    return len(type.layout.order) == sum(size != 1 for size in type.shape)


def is_deopt_state(value: Value) -> bool:
    return isinstance(value.type, DeoptStateType)


def constant_of(value: Value) -> Any:
    """The `value` of the `constant` that defines it, or None if something else does."""
    return value.node.attrs["value"] if value.node and value.node.op is control.CONSTANT else None


def inputs_of(value: Value, op: Op) -> Sequence[Value]:
    """What `op` made `value` from, or nothing if something else made it."""
    return value.node.inputs if value.node and value.node.op is op else []


def operands(node: Node) -> list[Value]:
    """The inputs that decide the results: all but the deopt state."""
    return [value for value in node.inputs if not is_deopt_state(value)]


def is_array_arithmetic(node: Node) -> bool:
    return isinstance(node.op, Elementwise) and isinstance(node.result.type, Array)


def is_scalar_arithmetic(node: Node) -> bool:
    return isinstance(node.op, Elementwise) and isinstance(node.result.type, Scalar)


def is_scalar_work(node: Node) -> bool:
    """Whether it takes a bounded time, makes no array, and changes at most one element."""
    if isinstance(node.op, Elementwise):
        return not is_array_arithmetic(node)
    touches_arrays = Effect.READS | Effect.WRITES | Effect.ALLOCATES
    if node.op in control.LOOPS or node.op.effects & (touches_arrays | Effect.WRITES_HEAP):
        return node.op in (arrays.ELEMENT, arrays.SET_ELEMENT, checks.DEOPT_STATE)
    return True


def allocates_array(node: Node) -> bool:
    for result in node.results:
        if isinstance(result.type, Array):
            return isinstance(node.op, Elementwise) or Effect.ALLOCATES in node.op.effects
    return False


def before_widening(value: Value) -> Value:
    """The same object, under the first type that it had."""
    while value.node and value.node.op is objects.WIDEN:
        value = value.node.inputs[0]
    return value


def target_of(node: Node) -> Node | None:
    """The construct that an `end`, a `break` or a `continue` leaves or repeats."""
    return node.parent.owner if node.op is control.END and node.parent else node.attrs.get("target")


def destination(node: Node) -> list[Value] | None:
    """The values that receive the inputs of `node`, if it passes them on to a construct."""
    if node.op not in _SENDERS:
        return None
    target = target_of(node) or node
    if node.op in (control.END, control.BREAK) and target.op is not control.SCAN:
        return target.results
    return target.blocks[0].params[target.op in (control.FOR_RANGE, control.SCAN) :]


def jumps_away(node: Node) -> bool:
    """Whether it ends its block other than by falling through."""
    return Effect.JUMPS in node.op.effects and Trait.FALLS_THROUGH not in node.op.traits


def falls_through(block: Block) -> bool:
    return bool(block.nodes) and block.terminator.op is control.END


def counter_of(loop: Node) -> Value:
    return loop.blocks[0].params[0]


def bounds_of(node: Node) -> Sequence[Value]:
    """The start and the stop, if it is a `for_range`."""
    return node.inputs[:2] if node.op is control.FOR_RANGE else []


def transfers(node: Node) -> Sequence[tuple[Value, Value]]:
    """Each value that `node` passes on, with the one that receives it."""
    if (receivers := destination(node)) is None:
        return ()
    pairs = [*zip(node.inputs[len(node.inputs) - len(receivers) :], receivers, strict=True)]
    if node.op is control.SCAN:  # each result is what its parameter would be next
        pairs += zip(node.blocks[0].params, node.results, strict=True)
    return pairs


def substitute(node: Node, replacements: Mapping[Value, Value]) -> None:
    node.inputs = [replacements.get(value, value) for value in node.inputs]


def enclosing_loops(node: Node) -> list[Node]:
    """The loops that hold `node`, innermost first."""
    return [owner for owner in node.ancestors() if owner.op in control.LOOPS]


def bodies_around(node: Node, op: Op) -> list[Node]:
    """The constructs of this `op` whose first blocks hold `node`, innermost first."""
    pairs = itertools.pairwise([node, *node.ancestors()])
    return [it for inner, it in pairs if it.op is op and inner.parent is it.blocks[0]]


def repeats_of(loop: Node) -> list[Node]:
    """The `continue` nodes that target `loop`."""
    return [n for n in loop.walk() if n.op is control.CONTINUE and n.attrs["target"] is loop]


def trips_of(node: Node) -> Value | None:
    """The stop of a `for_range` that starts at zero."""
    return node.inputs[1] if bounds_of(node) and constant_of(node.inputs[0]) == 0 else None


def known_trips(loop: Node) -> float:
    """The value of `trips_of`, or infinity if that is no constant."""
    known = constant_of(trips) if (trips := trips_of(loop)) else None
    return math.inf if known is None else max(int(known), 0)


def safepoint_in(loop: Node) -> Node | None:
    """The safepoint with which each iteration starts, if there is one."""
    return next((node for node in loop.blocks[0].nodes if node.op is checks.SAFEPOINT), None)


def with_subroutines(graph: Graph) -> list[Graph]:
    """`graph`, then all that it leads to by calls."""
    return [*breadth_first([graph], lambda caller: callees_in(caller.body))]


def callees_in(block: Block) -> Iterator[Graph]:
    return (node.attrs["callee"] for node in block.walk() if node.op is subroutines.CALL)


def all_nodes(graph: Graph) -> Iterator[Node]:
    return (node for each in with_subroutines(graph) for node in each.body.walk())


def prologue(graph: Graph) -> list[Node]:
    """The nodes that decide whether a typed graph applies."""
    nodes = graph.body.nodes
    misses = {value for node in nodes if node.op is checks.MISS for value in node.results}
    tests = (checks.GUARD, objects.UNBOX)
    ends = (i + 1 for i, node in enumerate(nodes) if node.op in tests and node.inputs[-1] in misses)
    return nodes[: max(ends, default=0)]


def safepoint_of(node: Node) -> Value | None:
    """If Python code may run at `node`, the deopt state to go on from should it change anything."""
    if node.op is checks.SAFEPOINT:
        return node.inputs[0]
    if not (node.attrs.get("_runs_python") and node.parent):
        return None
    after = (it for it in node.parent.nodes if it.op is checks.DEOPT_STATE)
    return next((it.result for it in after if node.result in it.inputs), None)


def written_back(deopt_state: Node) -> Sequence[Value]:
    """The live values that its pending assignments need."""
    write_back = deopt_state.attrs.get("_write_back")
    return deopt_state.inputs[: write_back.count] if write_back else []


def holds_float(value: Value) -> bool:
    return any(isinstance(t, Scalar) and t.dtype.kind == "f" for t in members(value.type))
