"""The gradients found so far, while the backward pass is being written.

An array's gradient stays a plain value for as long as the array is used whole, so sums of
gradients fuse like any arithmetic. It becomes a buffer, which is added into, once a part of the
array is used or a construct uses it. A view's gradient is the same view of that buffer.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Scalar
from recursive.core.autodiff import spelling
from recursive.core.autodiff.activity import Activity
from recursive.core.autodiff.ops import base_of, is_floating, repeating_axes, shape_of
from recursive.core.autodiff.runtime import numerics
from recursive.core.autodiff.spelling import NUMPY, WHOLE
from recursive.core.autodiff.tapes import Tapes
from recursive.core.autodiff.writer import Assignable, Expression, call
from recursive.core.ir import Node, Value
from recursive.core.ops import arrays

_UNROLLED_WINDOW = 9
"""With no loop round them, the sums can join the tiles of the kernels before and after."""


@dataclass
class _Adjoint:
    """The gradient of one value so far."""

    term: Expression
    is_buffer: bool = False
    is_own: bool = False
    """Whether nothing else refers to its memory."""


class Adjoints:
    def __init__(self, tapes: Tapes, active: Activity, forward: Mapping[Value, Value]) -> None:
        """`forward` has the buffers that the forward pass makes."""
        self._code, self._tapes, self._active = tapes.code, tapes, active
        self._forward = {it for it in forward if isinstance(it.type, Array)}
        self._found = {it: _Adjoint(tapes.restore(forward[it]), True, True) for it in self._forward}
        self._pinned: set[Value] = set()

    def wants(self, value: Value) -> bool:
        return is_floating(value) and value in self._active

    def has(self, value: Value) -> bool:
        """Whether the gradient may be other than zero so far."""
        return base_of(value) in self._found

    def has_forward_buffer(self, value: Value) -> bool:
        return base_of(value) in self._forward

    def is_movable(self, value: Value) -> bool:
        """Whether `take` may be used before the definition of `value` is reached."""
        return value is base_of(value) and not (value in self._pinned or value in self._forward)

    def take(self, value: Value) -> Expression | None:
        """The gradient of a value that is no view, which then starts again from zero."""
        found = self._found[value] if value in self._forward else self._found.pop(value, None)
        return found.term if found else None

    def zeros(self, value: Value) -> Expression:
        if isinstance(value.type, Array):
            return spelling.new_array(NUMPY.zeros, value.type, self._tapes.sizes(value))
        return spelling.dtype_of(value)(0.0)

    def final(self, value: Value) -> Expression:
        """The gradient of an input, in memory of its own."""
        if not (found := self._found.get(value)):
            return self.zeros(value)
        is_shared = isinstance(value.type, Array) and not found.is_own
        return found.term.copy() if is_shared else found.term

    def add(self, value: Value, gradient: Expression) -> None:
        """`gradient` has the shape and dtype of `value`."""
        if not self.wants(value):
            return
        code, node, found = self._code, value.node, self._found.get(value)
        is_pinned_number = isinstance(value.type, Scalar) and value in self._pinned
        if node and node.op in arrays.VIEWS:
            if (undone := self._undo(node, gradient)) is not None:
                self.add(node.inputs[0], undone)
            else:
                self._add_to_part(value, gradient)
        elif found and isinstance(found.term, Assignable) and is_pinned_number:
            code.assign(found.term, found.term + gradient)
        elif (found and found.is_buffer) or _is_zero_dimensional(value):
            code.add_into(self.buffer(value), gradient)
        else:
            total = found.term + gradient if found else gradient
            self._found[value] = _Adjoint(code.let("grad", total), is_own=total.is_new)

    def buffer(self, array: Value) -> Expression:
        """The memory in which the gradient of `array` adds up."""
        self._make_buffer(base_of(array))
        return self.part(array)

    def part(self, array: Value) -> Expression:
        """The gradient of `array` so far, which it `has`."""
        if (node := array.node) and node.op in arrays.VIEWS:
            source, sizes = self.part(node.inputs[0]), [*map(self._tapes.restore, node.inputs[1:])]
            found = self._found.get(base_of(array))
            if node.op is arrays.RESHAPE and found and not found.is_buffer:
                return call(numerics.reshaped, source, tuple(sizes))
            return spelling.view(node, source, sizes)
        return self._found[array].term

    @contextlib.contextmanager
    def pinning(self, values: Iterable[Value]) -> Iterator[None]:
        """Keep each gradient in one variable, so that a construct can add to it."""
        fresh = [it for it in values if it not in self._pinned]
        for value in fresh:
            if isinstance(value.type, Array):
                self._make_buffer(value)
            else:
                start = self.take(value) or self.zeros(value)
                self._found[value] = _Adjoint(self._code.let("grad", start))
        self._pinned.update(fresh)
        yield
        self._pinned.difference_update(fresh)

    def _make_buffer(self, array: Value) -> None:
        found, type = self._found.get(array), array.type
        assert isinstance(type, Array)
        if not (found and found.is_buffer):
            maker, sizes = NUMPY.empty if found else NUMPY.zeros, self._tapes.sizes(array)
            buffer = self._code.let("grad", spelling.new_array(maker, type, sizes))
            if found:
                self._code.set_item(buffer, ..., found.term)
            self._found[array] = _Adjoint(buffer, True, True)

    def _undo(self, view: Node, gradient: Expression) -> Expression | None:
        """The gradient of the viewed array, if the view shows all of it, and not in windows."""
        source, shape = view.inputs[0], shape_of(view.result)
        if view.op is arrays.RESHAPE:
            return call(numerics.reshaped, gradient, self._tapes.sizes(source))
        if view.op is not arrays.REMAP:
            return None
        sources, old = view.attrs["sources"], shape_of(source)
        places = {along: axis for axis, along in enumerate(sources) if along and shape[axis] != 1}
        moving = [(k,) for k, size in enumerate(old) if size != 1]
        used = sorted(along for axis, along in enumerate(sources) if along and shape[axis] != 1)
        if used != moving or any(shape[places[k,]] != old[k] for (k,) in moving):
            return None
        if stretched := tuple(k for k, along in enumerate(sources) if not along and shape[k] != 1):
            gradient = gradient.sum(stretched, keepdims=True)
        back = tuple(
            (places[k,],) if (k,) in places else _lone(sources, k) for k in range(len(old))
        )
        return spelling.remapped(gradient, len(shape), back, self._tapes.sizes(source))

    def _add_to_part(self, view: Value, gradient: Expression) -> None:
        code, target = self._code, self.buffer(view)
        if not (repeating := repeating_axes(view)):
            code.add_into(target, gradient)
            return
        target, gradient = code.let("windows", target), code.let("grad", gradient)
        shape = shape_of(view)
        is_unrolled = math.prod(shape[axis] or math.inf for axis in repeating) <= _UNROLLED_WINDOW
        places: list[Sequence[object]] = [[WHOLE]] * len(shape)
        with contextlib.ExitStack() as loops:
            for axis in repeating:
                if is_unrolled:
                    places[axis] = range(shape[axis] or 0)
                else:
                    places[axis] = [position := code.variable("position")]
                    loops.enter_context(code.for_each(position, call(range, target.shape[axis])))
            for key in itertools.product(*places):
                code.add_into(target[*key, ...], gradient[*key, ...])


def _lone(sources: Sequence[tuple[int, ...]], axis: int) -> tuple[int, ...]:
    """Where an axis of size 1 has gone."""
    return (sources.index((axis,)),) if (axis,) in sources else ()


def _is_zero_dimensional(value: Value) -> bool:
    """Arithmetic would turn such a gradient into a scalar, which has no views."""
    return isinstance(value.type, Array) and not value.type.rank
