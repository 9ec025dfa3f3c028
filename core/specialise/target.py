"""What the consumer of a typed graph can take."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING

from recursive.annotations.types import BOOL
from recursive.core.analysis.liveness import ResumeAt
from recursive.core.ir import Block, Node, Op, Value
from recursive.core.ops import checks, routines
from recursive.core.specialise.boxing import Recipe
from recursive.core.specialise.frames import Resume
from recursive.core.specialise.loading import DeclaredTypes, Trust
from recursive.core.specialise.symbols import Record, Symbol

if TYPE_CHECKING:
    from recursive.core.specialise.context import Context

_STEPS_PER_NODE = 4
"""Of a deopt state's recipe, which take as long as visiting a node."""


class Target:
    """Native code in this process. Derivatives, C and ONNX each override what differs for them.

    The attributes are what rules and passes may ask. The methods are the points at which a target
    takes part in an attempt.
    """

    is_exported = False
    """Whether it runs with no Python. Then nothing can change the objects that the specialiser has
    seen, and a failed check ends the call, so none may fail for anything as common as a tie."""
    defers_to_numpy = True
    """Whether to leave an operation to NumPy where that is faster, or differs in a corner that
    only Python could see, such as the strides of an empty array."""
    speculates = True
    """Whether a guess that is merely likely, and a call into Python, are worth their guards."""
    has_subroutines = True
    """Whether one graph may call another, as recursion needs."""
    whole_ops: Set[Op] = frozenset()
    """The structural ops that it runs better than loops over their elements."""
    broadcasts_at_run_time = False
    """Whether it can stretch an axis whose size turns out to be 1."""
    joins_loops = True
    """Whether consecutive recurrences will share a loop, so that unrolling a list of them pays."""
    unrolls_lists = False
    """Whether to unroll each loop over the items of a list from outside."""
    returns_objects = True
    """Whether the caller gets the very arrays that are returned, and not only their values."""
    declared_types: DeclaredTypes | None = None
    node_budget = 1
    """The largest graph that it takes, as a multiple of `MAX_NODES`."""

    @property
    def keeps_objects(self) -> bool:
        """Whether the graph runs in Python's process as it is, so can use strings and tables."""
        return self.speculates and not self.is_exported

    def takes(self, op: Op) -> bool:
        return op in self.whole_ops

    def enter(self, cx: Context, arguments: Sequence[object]) -> Sequence[Symbol]:
        """Emit the start of the prologue, and give a symbol for each argument."""
        ir, params = cx.ir, cx.frame.graph.body.params
        pointers = [ir.prologue.add_param(variable=param.variable) for param in params]
        ir.guard(ir.emit(checks.FLOAT_ERRORS_PASS, [], BOOL))
        ir.guard(ir.emit(checks.ASSUMPTIONS_HOLD, [], BOOL, _assumptions=cx.assumptions))
        trust = dict.fromkeys(cx.profile.varying, Trust.NEVER)
        return [
            cx.loader.adopt(pointer, argument, position, trust.get(position, Trust.UNTIL_IT_VARIES))
            for position, (pointer, argument) in enumerate(zip(pointers, arguments, strict=True))
        ]

    def visit(self, cx: Context, node: Node, *inputs: Symbol) -> Sequence[Symbol]:
        """The results of a node of the generic graph."""
        return cx.rules.visit(cx, node, *inputs)

    def deopt_state(
        self, cx: Context, entry: ResumeAt, result: Symbol | None, received: Sequence[Record], /
    ) -> Value | None:
        """What the checks from here on exit to."""
        if cx.flow.graph_breaks:  # the graph will never run
            return cx.ir.miss
        if cx.is_atomic:
            return cx.ir.deopt_state
        recipe, frames = Recipe(cx.heap), cx.frames[cx.activation.first_frame :]
        resume = Resume(frames, entry, recipe, result, received, cx.activation.shared)
        cx.speculation.spend((len(recipe.inputs) + len(recipe.steps)) // _STEPS_PER_NODE)
        return cx.ir.new_deopt_state(
            [*recipe.inputs], _resume=resume, _write_back=resume.write_back
        )

    def failure_state(self) -> Value | None:
        """Where nothing resumes: a state for the next check alone, in place of the deopt state."""
        return None

    def keeps_raising_arm(self, arm: Block) -> bool:
        """Whether an arm that can only raise stays, perhaps trimmed, and is no guard."""
        return False

    def leave(self, cx: Context, body: Block) -> None:
        """Finish an attempt, once every path through `body` has ended."""
        if cx.has_unmade_subclasses:
            calls_python = any(node.op is routines.PYTHON_CALL for node in body.walk())
            if calls_python or cx.subroutines:
                cx.make_subclasses()
        cx.heap.finish()
