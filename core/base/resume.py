"""The rest of a generic graph from a given point, for native code to fall back into.

Python cannot jump into a loop, so the rest of the current iteration becomes a loop of its own:

    for _ in (None,):
        <the rest of the body, where `break` and `continue` mean what they did>
    else:
        <the loop, over the remaining items>
"""

from __future__ import annotations

import ast
from types import CodeType

from recursive.core.analysis.liveness import ResumeAt, ResumePoint
from recursive.core.base.emitter import Emitter
from recursive.core.ir import Block, Node
from recursive.core.ops import control
from recursive.core.unparse import syntax


class Resumer:
    def __init__(self, emitter: Emitter, point: ResumePoint) -> None:
        self._emitter, self._out = emitter, emitter.out
        self._point = point
        self._pending = self._out.fresh_name()
        self._remaining = {loop: self._out.fresh_name() for loop in point.open_loops}
        self._path = [point.node, *point.node.ancestors()]
        """The nodes still to be entered, outermost last."""

    def compile(self) -> CodeType:
        """Code for `resume(pending, *iterables, *values)`."""
        live = self._emitter.distinct_names(self._point.live)
        arguments = syntax.positional([self._pending, *self._remaining.values(), *live])
        return self._emitter.compile(arguments, self._emitter.statements(self._resume_block))

    def _resume_block(self) -> None:
        node = self._path.pop()
        assert node.parent
        self._out.span = node.span
        if self._path:
            inner = self._path[-1].parent
            assert inner
            self._resume_within(node, inner)
        else:
            self._resume_at(node)
        if later := node.parent.nodes[node.parent.nodes.index(node) + 1 :]:
            self._out.retire(node)
            self._emitter.write_nodes(later)

    def _resume_at(self, node: Node) -> None:
        pending = syntax.call(syntax.load(self._pending))
        if self._point.entry is ResumeAt.INSIDE:
            is_folded = len(node.results) == 1 and self._out.folded(node.result)
            self._emitter.define_all([] if is_folded else node.results, pending)
            return
        self._out.add(ast.Expr(pending))
        if self._point.entry is ResumeAt.LOOP_HEAD:
            self._repeat_remaining(node)
        else:
            self._emitter.write(node)

    def _resume_within(self, node: Node, block: Block) -> None:
        index = node.blocks.index(block)
        if node.op in control.GENERIC_LOOPS and index == 0:

            def once(rest: list[ast.stmt]) -> ast.stmt:
                loop = self._emitter.statements(lambda: self._repeat_remaining(node))
                unused = syntax.store(self._out.fresh_name())
                return ast.For(unused, self._emitter.constant((None,)), rest, loop)

            self._emitter.add_loop(node, self._resume_block, once)
        elif node.op is control.TRY and index == 0:
            self._emitter.add_try(node, self._emitter.statements(self._resume_block))
        elif node.op is control.TRY and index < 3:
            rest = self._emitter.statements(self._resume_block)
            cleanup = self._emitter.body(node.blocks[3])
            self._out.add(ast.Try(rest or [ast.Pass()], [], [], cleanup or [ast.Pass()]))
        else:  # or the `with` of a function being differentiated, which changes no result
            self._resume_block()
            self._out.flush()

    def _repeat_remaining(self, loop: Node) -> None:
        self._out.span = loop.span
        self._emitter.repeat(
            loop, syntax.load(self._remaining[loop]) if loop in self._remaining else None
        )
