"""Calls between typed graphs.

A subroutine is a function that has been specialised once for a signature, and is called where
another would be inlined. Its parameters and results are numbers, objects and unions of those: an
array crosses as its object. It starts with a deopt state, and ends with `return[_types](*results)`.
"""

from recursive.core.ir import Effect, Op, Trait
from recursive.core.support.deopt_recipes import Unwinding as Unwinding

CALL = Op("call", Effect.ANY, traits=Trait.OWNS_RESULT, attrs="callee _levels")
"""`call[callee, _levels](*arguments, deopt_state)` gives the results of the graph `callee`.

If the callee takes a side exit, so does the caller, with an `Unwinding` for its error. The call
stands for `_levels` of Python's frames.
"""
STACK_HAS_ROOM = Op("stack_has_room")
"""A `bool`: whether a subroutine is within the recursion limit and its share of the stack."""
