"""Fused loops, which replace the element-wise ops, `reduce` and `store` on arrays.

A kernel's block has one scalar parameter for each operand, and gives one element. It holds
only constants and element-wise ops, and uses no value from outside. Operands broadcast by type.
"""

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.ir import Effect, Op, Trait

MAP = Op("map", Effect.READS | Effect.ALLOCATES)
"""`map(*operands)` gives a new array of the elements."""
MAP_REDUCE = Op(
    "map_reduce", Effect.READS | Effect.ALLOCATES, attrs="reduction axes keepdims over large?"
)
"""`map_reduce[reduction, axes, keepdims, over](*operands)` reduces what `map` would give.

`over` is the type of that array, which is never made. `large` says that it may be worth threads.
"""
MAP_INTO = Op("map_into", Effect.READS | Effect.WRITES, attrs="staged? large? in_order?")
"""`map_into(target, *operands)` stores the elements, as if it had first read all the operands.

`staged` says that operands probably overlap the target, as in a stencil, and `large` that it may be
worth threads. `in_order` marks the one exception, a copy of a vector that NumPy makes element by
element, whatever that overwrites.
"""

TILES = Op("tiles", Effect.READS | Effect.ALLOCATES, attrs="cuts joins")
"""`tiles[cuts, joins](length, *operands)` runs its block on consecutive ranges of `length` rows.

The ranges are of the back end's choosing, and may run in any order or at once. The block has a
parameter for each operand: its share of those rows if it has a `Cut`, and otherwise all of it. It
holds kernels, `matmul`, `gather`, `empty` and views, and gives its share of each result. It makes
those in place, with the strides of the whole.
"""

PACKED_WEIGHTS = Op("panels", Effect.VIEWS | Effect.CHECKS)
"""`panels(matrix, deopt_state)`: the packed weights, which only `matmul[packed]` can read.

It exits unless the matrix is sealed, and its seal has room. The strides of the result hold for a
column that starts a panel.
"""

GIVE = Op("give", Effect.JUMPS, traits=Trait.FALLS_THROUGH)
"""`give(*values)` ends the block of a kernel or of `tiles`."""

KERNELS = (MAP, MAP_REDUCE, MAP_INTO)


@dataclass(frozen=True, repr=False)
class Cut:
    """How `tiles` divides an operand: each row is `step` consecutive positions along `axis`.

    An `int` operand that is cut becomes `step` times the number of rows in the tile.
    """

    axis: int
    step: int = 1

    def __repr__(self) -> str:
        return f"{self.axis}" + f"*{self.step}" * (self.step != 1)
