"""Fused loops, which replace the element-wise ops, `reduce` and `store` on arrays.

A kernel's block has one scalar parameter for each operand, and gives one element. It holds
only constants and element-wise ops, and uses no value from outside. Operands broadcast by type.
"""

from recursive.core.ir import Effect, Op

MAP = Op("map", Effect.READS | Effect.ALLOCATES)
"""`map(*operands)` gives a new array of the elements."""
MAP_REDUCE = Op("map_reduce", Effect.READS | Effect.ALLOCATES)
"""`map_reduce[reduction, axes, keepdims, over](*operands)` reduces what `map` would give.

`over` is the type of that array, which is never made.
"""
MAP_INTO = Op("map_into", Effect.READS | Effect.WRITES)
"""`map_into(target, *operands)` stores the elements, as if it had first read all the operands."""

GIVE = Op("give", Effect.JUMPS)
"""`give(element)` ends a kernel's block."""

KERNELS = (MAP, MAP_REDUCE, MAP_INTO)
