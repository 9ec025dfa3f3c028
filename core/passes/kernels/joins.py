"""Recognise a join: a new array that stores fill piece by piece, and that only kernels then read.

That is how the library writes `concatenate`, `stack`, `roll` and `pad`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.analysis.affine import Affine, AffineForms
from recursive.core.analysis.queries import array_type, constant_of
from recursive.core.ir import Node, Value
from recursive.core.ops import arrays, kernels
from recursive.core.passes.building import Operand
from recursive.core.passes.kernels import boxes
from recursive.core.passes.kernels.boxes import Box, Range


@dataclass(frozen=True)
class Piece:
    """The part of a join that one store fills."""

    store: Node
    target: Box
    """All that the store writes."""
    box: Box
    """A part of that which no later store overwrites."""


@dataclass(frozen=True)
class Join:
    array: Value
    windows: Mapping[Value, Box]
    """The array, its slices, and the layers that a stack picks from it."""
    stores: Sequence[Node]
    readers: Sequence[Node]
    pieces: Sequence[Piece]
    """They cover the array exactly."""


def find_joins(arrays: Sequence[Value], forms: AffineForms) -> list[Join]:
    return [join for array in arrays if (join := _join_of(array, forms))]


def _join_of(array: Value, forms: AffineForms) -> Join | None:
    if not (made := array.node) or made.op is not arrays.EMPTY or not made.parent:
        return None
    if not (windows := _windows(array)):
        return None
    touching = {user for view in windows for user in view.users}
    loops = {node for node in touching if node.op not in (arrays.SLICE, arrays.PICK, arrays.DIM)}
    if any(node.op not in kernels.KERNELS or node.parent is not made.parent for node in loops):
        return None
    ordered = [node for node in made.parent.nodes if node in loops]
    stores = [n for n in ordered if n.op is kernels.MAP_INTO and n.inputs[0] in windows]
    if len(stores) < 2 or stores != ordered[: len(stores)]:
        return None
    if any(operand in windows for store in stores for operand in store.inputs[1:]):
        return None
    whole = [Piece(store, windows[store.inputs[0]], windows[store.inputs[0]]) for store in stores]
    is_known = all(boxes.is_known(piece.box) for piece in whole)
    pieces = _left_visible(array, whole) if is_known else _end_to_end(made, whole, forms)
    return Join(array, windows, stores, ordered[len(stores) :], pieces) if pieces else None


def _windows(array: Value) -> dict[Value, Box] | None:
    windows: dict[Value, Box] = {array: {}}
    for view in (pending := [array]):
        for user in view.users:
            if user.op is arrays.SLICE:
                axis, own = user.attrs["axis"], Range(*map(_number, user.inputs[1:]))
                is_plain = boxes.is_known({axis: own}) and boxes.is_known(windows[view])
                if user.attrs["step"] != 1 or (axis in windows[view] and not is_plain):
                    return None
                windows[user.result] = boxes.placed({axis: own}, windows[view])
                pending.append(user.result)
            elif user.op is arrays.PICK:
                stores = user.result.users
                if view is not array or not all(_is_store_to(user.result, n) for n in stores):
                    return None
                windows[user.result] = {user.attrs["axis"]: Range(_number(user.inputs[1]), 1)}
    return windows


def _is_store_to(target: Value, node: Node) -> bool:
    return node.op is kernels.MAP_INTO and node.inputs[0] is target


def _number(value: Value) -> Operand:
    return value if (known := constant_of(value)) is None else int(known)


def _left_visible(array: Value, whole: Sequence[Piece]) -> list[Piece]:
    """Of pieces that are in known places, and may overwrite one another."""
    shape, axes = array_type(array).shape, {axis for piece in whole for axis in piece.box}
    if not axes or not all(shape[axis] for axis in axes):
        return []
    everything = {axis: Range(0, shape[axis] or 0) for axis in sorted(axes)}
    visible: list[Piece] = []
    for piece in whole:
        visible = [
            Piece(earlier.store, earlier.target, part)
            for earlier in visible
            for part in boxes.without(earlier.box, piece.box)
        ]
        if box := boxes.overlap(everything, piece.box):
            visible.append(Piece(piece.store, piece.target, box))
    is_covered = sum(boxes.volume(piece.box) for piece in visible) == boxes.volume(everything)
    return visible if is_covered else []


def _end_to_end(made: Node, whole: Sequence[Piece], forms: AffineForms) -> Sequence[Piece]:
    """Of pieces whose places only the run can tell, if each starts where the last one stopped."""
    if any(len(piece.box) != 1 or piece.box.keys() != whole[0].box.keys() for piece in whole):
        return []
    (axis,), reached = whole[0].box, Affine()
    for piece in whole:
        start, length = (Affine(n) if isinstance(n, int) else forms.of(n) for n in piece.box[axis])
        if start != reached:
            return []
        reached += length
    return whole if reached == forms.of(made.inputs[axis]) else []
