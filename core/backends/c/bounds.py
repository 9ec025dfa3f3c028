"""How large an array or a list can become, in any call.

To the ranges of ints, this adds what only a closed world can tell: the lengths of lists, the
entries of constant tables, and the values that pass through memory, and so from call to call.
Compiled code checks each size again, so safety rests on no bound.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from recursive.annotations.types import Singleton
from recursive.core.analysis import queries
from recursive.core.analysis.affine import Affine, Atom, can_have
from recursive.core.analysis.ranges import HUGE, IMPOSSIBLE, UNBOUNDED, Ranges
from recursive.core.backends.c.origins import Origins, Root, calls, room_of
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import arrays, checks, objects, python


class Bounds(Ranges):
    def __init__(self, graphs: Sequence[Graph], origins: Origins) -> None:
        super().__init__(graphs)
        self.origins, self._measuring = origins, set[Root]()

    def extent(self, root: Root) -> float:
        """The bytes that an array spans."""
        if isinstance(root, Value):
            return self.bytes(root)
        start, stop = byte_bounds(np.asarray(root.value))
        return stop - start

    def bytes(self, array: Value, at: Node | None = None) -> float:
        sizes = [self.most(size, at or array.node) for size in self.forms.shape(array)]
        type = queries.array_type(array)
        total = 0 if min(sizes, default=1) <= 0 else math.prod(sizes) * type.dtype.itemsize
        return total if total < HUGE or None not in type.shape else UNBOUNDED

    def length(self, root: Root) -> float:
        """The most items that a list or a tuple can have."""
        if root in self._measuring:
            return UNBOUNDED
        self._measuring.add(root)
        appends = (node for node in self.origins.nodes if node.op is python.APPEND)
        own = (node for node in appends if root in self.origins.roots(node.inputs[0]))
        total = self.first_length(root) + sum(self.appended(root, node) for node in own)
        self._measuring.remove(root)
        return total if total < HUGE else UNBOUNDED

    def first_length(self, root: Root) -> float:
        if isinstance(root, Singleton):
            return room_of(root)
        node = root.node
        assert node
        if calls(node, operator.getitem, list):
            return _longest_slice(self.longest(node.inputs[0]), self.origins.slice_of(node))
        if calls(node, operator.mul):
            counts = self._incoming(node.inputs[1], None)
            return max(0, *(self.most(count, node) for count, _ in counts))
        return len(node.inputs)

    def longest(self, sequence: Value) -> float:
        return max(map(self.length, self.origins.roots(sequence)), default=0)

    def appended(self, root: Root, append: Node) -> float:
        """How often `append` can run on one object."""
        target, loops = append.inputs[0], queries.enclosing_loops(append)
        if target.node and target.node.op is objects.UNBOX:
            target = target.node.inputs[0]
        if isinstance(root, Value) and root.node and target is root:
            loops = [loop for loop in loops if loop not in queries.enclosing_loops(root.node)]
        elif isinstance(root, Singleton) or root in self.origins.lasting:
            return UNBOUNDED
        trips = [self.trips(loop, append) for loop in loops]
        return math.prod(trips) if all(trips) else 0

    def _extreme(self, atom: Atom, sign: int) -> float:
        match node := atom[0].node:
            case Node(op=objects.UNBOX):
                return self._settled(atom, sign)
            case Node(op=objects.LENGTH):
                return self.longest(node.inputs[0]) if sign > 0 else 0
            case Node(op=arrays.ELEMENT):
                tables = self.origins.roots(node.inputs[0])
                return max((self._of_table(root, sign) for root in tables), default=UNBOUNDED)
        return super()._extreme(atom, sign)

    def _of_table(self, root: Root, sign: int) -> float:
        if isinstance(root, Value) or root in self.origins.changed:
            return UNBOUNDED
        table = np.asarray(root.value)
        return sign * int(table.max(initial=0) if sign > 0 else table.min(initial=0))

    def _evaluate(self, atom: Atom, sign: int) -> float:
        if not (unbox := atom[0].node):
            return super()._evaluate(atom, sign)
        incoming = self._incoming(unbox.inputs[0], atom[1])
        return max((self.most(form * sign, at) for form, at in incoming), default=IMPOSSIBLE)

    def _settle(self, old: int) -> None:
        """The table serves all queries, so it must not depend on the list being measured."""
        measuring, self._measuring = self._measuring, set()
        super()._settle(old)
        self._measuring = measuring

    def _incoming(self, boxed: Value, axis: int | None) -> Iterator[tuple[Affine, Node | None]]:
        for content in self.origins.contents(boxed):
            if isinstance(content, Value):
                if can_have(content, axis):
                    yield self.forms.of(content, axis), _where_boxed(content)
            elif axis is None and isinstance(content.value, int | np.integer):
                yield Affine(int(content.value)), None
            elif axis is not None and axis < len(shape := getattr(content.value, "shape", ())):
                yield Affine(shape[axis]), None


def _where_boxed(value: Value) -> Node | None:
    """A node at which no more is known than wherever it is boxed."""
    boxes = [user for user in value.users if user.op in (objects.BOX, checks.DEOPT_STATE)]
    return boxes[0] if len(boxes) == 1 else value.node


def _longest_slice(longest: float, part: slice) -> float:
    """The most items in this slice of any list up to `longest`. A shorter list may give more."""
    if longest == UNBOUNDED:
        return longest
    lengths = longest, *(abs(end) for end in (part.start, part.stop) if end is not None)
    return max(len(range(int(min(length, longest)))[part]) for length in lengths)
