"""A target for reports, which guesses what a graph break gives, to find the breaks behind it.

    rng = np.random.default_rng(seed)        has no native form, and is sure to give a `Generator`
    for _ in range(days):
        total += rng.poisson(5)              so this can be seen to have none either

A guess comes from trials on probes, so only what may be called while compiling has one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recursive.annotations.types import DYNAMIC
from recursive.core.ir import Node
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import python
from recursive.core.rules import Context, Symbol, Unsupported, python_calls, registry
from recursive.core.rules.python.generic_ops import spread_arguments
from recursive.core.specialise.symbols import NO_KEYWORDS
from recursive.core.specialise.target import Target

_GENERATORS = {
    np.random.default_rng: np.random.default_rng,
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
}
"""For each maker, one that takes a seed and gives the same class."""


class Guessing(Target):
    def visit(self, cx: Context, node: Node, *inputs: Symbol) -> Sequence[Symbol]:
        mark = cx.flow.mark()
        try:
            return super().visit(cx, node, *inputs)
        except Unsupported as obstacle:
            if node.blocks or cx.is_atomic:
                raise
            cx.flow.roll_back(mark, keep_graph_breaks=True)
            cx.stand_at(node)
            if not (examples := _examples(cx, node, inputs)):
                raise
            cx.flow.graph_breaks.append(cx.graph_break(obstacle))
        cx.ir.deopt_state = cx.ir.miss
        cx.left_generic.add(unknown := cx.ir.node(python.CALL, [], keywords=()))
        return [cx.loader.load(cx.ir.define(unknown.add_result(DYNAMIC)), examples, cx.site)]


def _examples(cx: Context, node: Node, inputs: Sequence[Symbol]) -> Sequence[Any]:
    if isinstance(node.op, python.Operator) and not node.op.plain:
        found = python_calls.results_of(cx, node.op.reference, inputs, NO_KEYWORDS)
    elif node.op is python.CALL:
        args, kwargs = spread_arguments(cx, node, inputs[1:])
        function, given = python_calls.unbound(cx, cx.member(inputs[0]), args)
        if maker := next((it for key, it in _GENERATORS.items() if key is function), None):
            return [maker(0)]
        home = registry.home_of(function)
        is_numpys = home.partition(".")[0] in ("numpy", "scipy") and "random" not in home
        if not (
            is_numpys and (registry.has_rule(function) or registry.allows_python_call(function))
        ):
            return []
        found = python_calls.results_of(cx, function, given, kwargs)
    else:
        return []
    is_numeric = all(type(it) is np.ndarray or isinstance(it, np.generic) for it in found)
    return found if is_numeric else []
