"""Write the forward pass: the typed graph again, leaving gaps in which to save values."""

from __future__ import annotations

import operator
from collections.abc import Mapping

from recursive.annotations.types import INT, Array
from recursive.core.analysis.queries import array_type
from recursive.core.autodiff import ops, spelling
from recursive.core.autodiff.memory import ArrayAliases
from recursive.core.autodiff.ops import base_of, is_floating, is_unmarking, origin_of, shape_of
from recursive.core.autodiff.runtime import contents, guards
from recursive.core.autodiff.runtime.guards import Check
from recursive.core.autodiff.runtime.numerics import silence
from recursive.core.autodiff.writer import Assignable, DerivativeWriter, Expression, apply, call
from recursive.core.ir import Block, Graph, Node, Span, Value
from recursive.core.objects.gradients import limit_order
from recursive.core.ops import arrays, checks, control, objects, python
from recursive.core.ops.elementwise import Elementwise
from recursive.core.ops.reductions import SUM
from recursive.core.ops.routines import PYTHON_CALL
from recursive.core.specialise.symbols import same_constant

_WRITTEN_IN_PLACE = (control.CONSTANT, control.FILLER, objects.BOX, python.TUPLE)
"""Too simple to be given a variable."""
_OVERLAPPING = (
    "this writes to an array that shares memory with another input, which hides a gradient"
)
_VIEW = "this array is a stored view of a parameter, which hides a gradient"
_CHECKS = (checks.GUARD, checks.POSITION, objects.UNBOX)


class VisibleEffects:
    """What a call does besides giving its result, and so must not do twice."""

    def __init__(self, memory: ArrayAliases) -> None:
        self.memory = memory
        self.nodes = [node for node in memory.nodes if self._is_visible(node)]

    def may_precede(self, node: Node) -> bool:
        return any(self.memory.may_follow(node, effect) for effect in self.nodes)

    def may_precede_a_check(self) -> bool:
        return any(self.may_precede(node) for node in self.memory.nodes if node.op in _CHECKS)

    def _is_visible(self, node: Node) -> bool:
        memory = self.memory
        if node.op in (arrays.STORE, arrays.SET_ELEMENT):
            source = base_of(node.inputs[0]).node
            return memory.may_alias(node.inputs[0]) or not source or source.op is objects.UNBOX
        if node.op in (python.APPEND, objects.STORE_ITEM):
            return not memory.is_listed(node.inputs[0])
        if node.op is objects.CALL_BUILTIN:
            is_idle = node in memory.prologue or is_unmarking(node)
            return not (is_idle or memory.is_listed(node.result))
        return node.op in (PYTHON_CALL, objects.STORE_ATTRIBUTE)


class Forward:
    def __init__(
        self,
        code: DerivativeWriter,
        graph: Graph,
        effects: VisibleEffects,
        is_exact: bool,
        apart: Mapping[Value, Mapping[Value, bool]],
    ) -> None:
        """`apart` has the parameters of which an array that is picked at run time must be no view.

        For each, it tells whether the array may be that very parameter.
        """
        self.code, self.memory, self._apart = code, effects.memory, apart
        self._guesses = not is_exact and any(_is_guess(it, self.memory) for it in self.memory.nodes)
        self.terms: dict[Value, Expression] = dict(zip(graph.body.params, code.params, strict=True))
        self.after: dict[Node, Block] = {}
        self.at_end: dict[Block, Block] = {}
        self.before: dict[Node, Block] = {}
        """The gaps after each node, at the end of each block, and before each construct."""
        self._at_entry = Check(graph.span, is_at_entry=True)
        self._effects = effects
        self._checks: dict[Span, Check] = {}
        self._resume: Node | None = None
        self._is_in_prologue = True
        self._tail: dict[Node, Block] = {}
        """The arithmetic on numbers outside constructs, each with the gap that it is written in."""
        self._block(graph.body)

    def finish(self, needed: set[Value]) -> None:
        """Move here the steps that only lead to the result, which would keep the passes apart."""
        moved: list[Block] = []
        for node in reversed(self.memory.nodes[:-1]):
            if node in self._tail and node.result not in needed:
                moved.append(self._tail[node])
            elif node.op is not objects.BOX or node.result in needed:
                needed.update(node.inputs)
        for gap in reversed(moved):
            self.code.move_here(gap)

    def _block(self, block: Block) -> list[Expression]:
        code = self.code
        for node in block.nodes[:-1]:
            if self._is_in_prologue and node not in self.memory.prologue:
                self._is_in_prologue = False
                self._require_separate_inputs()
            code.stand_at(node.span)
            if node.blocks:
                self.before[node] = code.gap()
                (self._scan if node.op is control.SCAN else self._if)(node)
            elif not block.owner and self._may_wait(node):
                self._write_movably(node)
                self.after[node] = code.gap()
            else:
                self._simple(node, [self.terms[value] for value in node.inputs])
                self.after[node] = code.gap()
        self.at_end[block] = code.gap()
        return [self.terms[value] for value in block.terminator.inputs]

    def _may_wait(self, node: Node) -> bool:
        if node.op is arrays.REDUCE and node.attrs["reduction"] is SUM:
            is_whole = is_floating(node.result) and not shape_of(node.result)
            return is_whole and len(array_type(node.inputs[0]).layout.order) > 1
        is_arithmetic = isinstance(node.op, Elementwise) and is_floating(node.result)
        return is_arithmetic and not shape_of(node.result) and not self._is_in_prologue

    def _write_movably(self, node: Node) -> None:
        """Of a sum, only the part that goes across the rows can be moved."""
        code, inputs = self.code, [self.terms[value] for value in node.inputs]
        if node.op is arrays.REDUCE:
            outermost = array_type(node.inputs[0]).layout.order[0]
            inner = tuple(axis for axis in node.attrs["axes"] if axis != outermost)
            term = code.let("rows", inputs[0].sum(inner)).sum()
        else:
            term = spelling.spell(node, inputs)
        self._tail[node] = gap = code.gap()
        with code.inside(gap):
            self.terms[node.result] = code.let(_stem(node), term)

    def _simple(self, node: Node, inputs: list[Expression]) -> None:
        code, op = self.code, node.op
        if op is checks.GUARD:
            self._require(inputs[0], node)
        elif op is ops.RESUME:
            self._resume = node
        elif op is ops.KEEP:
            pass  # each value is computed where it is defined
        elif op is checks.POSITION:
            node.attrs["check"], *live = self._check(node)
            self._define(node, call(guards.position, *inputs, node.attrs["check"], *live), inputs)
        elif op is ops.SILENCE:
            code.run(call(silence, node.attrs["is_start"], *node.attrs.get("errors", ())))
        elif op is ops.LIMIT:
            code.run(call(limit_order, *node.attrs.values()))
        elif op is arrays.STORE:
            code.set_item(inputs[0], ..., inputs[1])
        elif op is arrays.SET_ELEMENT:
            code.set_item(inputs[0], tuple(inputs[2:]), inputs[1])
        elif op is objects.STORE_ITEM:
            code.set_item(inputs[0], inputs[2], self._with_mark(node.inputs[1]))
        elif node.attrs.get("function") is operator.setitem:
            code.set_item(inputs[0], inputs[1], self._with_mark(node.inputs[2]))
        elif op is objects.STORE_ATTRIBUTE:
            stored = self._with_mark(node.inputs[1])
            code.run(call(contents.set_field, inputs[0], node.attrs["name"], stored))
        elif op is python.APPEND:
            code.run(inputs[0].append(inputs[1]))
        else:
            if op is objects.UNBOX:
                is_strict = self._is_in_prologue and None in getattr(node.result.type, "shape", ())
                self._require(spelling.fits(inputs[0], node.result.type, is_strict), node)
            self._define(node, spelling.spell(node, inputs), inputs)
            if op is objects.UNBOX and node.result in self._apart:
                self._require_no_view(node.result, node.span)

    def _with_mark(self, value: Value) -> Expression:
        """`self.weight *= 2` stores the `Parameter` again, and not a view of it."""
        source = value.node
        while source and source.op in (objects.BOX, objects.UNBOX):
            source = source.inputs[0].node
        return self.terms[origin_of(source.result) if source and is_unmarking(source) else value]

    def _define(self, node: Node, term: Expression, inputs: list[Expression]) -> None:
        is_test = self._is_in_prologue and node.op in (*objects.TESTS, objects.LENGTH)
        if not (node.op in _WRITTEN_IN_PLACE or is_test or any(term is it for it in inputs)):
            term = self.code.let(_stem(node), term)
        for position, result in enumerate(node.results):
            self.terms[result] = term if len(node.results) == 1 else term[position]

    def _if(self, node: Node) -> None:
        code, results = self.code, self._variables(node.results, "chosen")
        for arm, block in zip(code.branch(self.terms[node.inputs[0]]), node.blocks, strict=True):
            with arm:
                self._assign(results, self._block(block))

    def _scan(self, node: Node) -> None:
        code, (body,) = self.code, node.blocks
        start, stop, *initial = (self.terms[value] for value in node.inputs)
        end, *state = self._variables(node.results, "state")
        counter, *carried = self._variables(body.params, "carried")
        self._assign(state, initial)
        if node.attrs["is_counted"]:
            code.assign(end, call(int, spelling.NUMPY.maximum(start, stop)))
            loop = code.for_each(counter, call(range, start, stop))
        else:
            code.assign(end, 0)
            loop = code.repeat_while(Expression(lambda code: code.value(goes_on)))
        with loop:
            if not node.attrs["is_counted"]:
                self._assign([counter, end], [end, counter + 1])
            self._assign(carried, list(state))
            goes_on, *following = self._block(body)
            self._assign(state, following)

    def _variables(self, values: list[Value], stem: str) -> list[Assignable]:
        variables = [self.code.variable(stem) for _ in values]
        self.terms.update(zip(values, variables, strict=True))
        return variables

    def _assign(self, variables: list[Assignable], terms: list[Expression]) -> None:
        for variable, term in zip(variables, terms, strict=True):
            self.code.assign(variable, term)

    # Checks

    def _require(self, condition: Expression, node: Node) -> None:
        self.code.run(call(guards.require, condition, *self._check(node)))

    def _check(self, node: Node) -> list[object]:
        """The `Check`, and the live values for its `resume`."""
        if self._is_in_prologue:
            return [self._at_entry]
        if not self._effects.may_precede(node):
            new = Check(node.span, may_be_a_guess=self._guesses)
            return [self._checks.setdefault(node.span, new)]
        assert self._resume, "a late check has a resume point"
        check = Check(node.span, is_late=True, resume=self._resume.attrs["point"])
        return [check, *map(self._with_mark, self._resume.inputs)]

    def _require_separate_inputs(self) -> None:
        """The analyses take each array from outside to have memory of its own."""
        memory = self.memory
        loaded = [node.result for node in memory.nodes if node in memory.prologue and node.results]
        used = (value for value in loaded if value.users.keys() - memory.nodes[-1:])
        inputs = [value for value in used if isinstance(value.type, Array)]
        done = set()
        for written in inputs:
            if writes := memory.writes_to(written):
                done.add(written)
                check = Check(writes[0].span, reason=_OVERLAPPING, hint="pass a copy")
                for other in (other for other in inputs if other not in done):
                    self.code.run(call(guards.require, self._are_apart(written, other), check))

    def _require_no_view(self, array: Value, span: Span) -> None:
        check = Check(span, reason=_VIEW, hint="take the view where it is used")
        for parameter, may_be_it in self._apart[array].items():
            holds = self._are_apart(array, parameter)
            if may_be_it:
                origins = (self.terms[origin_of(it)] for it in (array, parameter))
                holds |= call(same_constant, *origins)
            self.code.run(call(guards.require, holds, check))

    def _are_apart(self, a: Value, b: Value) -> Expression:
        return apply(python.NOT, call(guards.overlap, self.terms[a], self.terms[b]))


def _is_guess(node: Node, memory: ArrayAliases) -> bool:
    """Whether `node` loads what other calls may find to be of another size or type."""
    if node.op is not objects.UNBOX or memory.is_listed(node.inputs[0]):
        return False
    return node not in memory.prologue or node.result.type == INT or None in shape_of(node.result)


def _stem(node: Node) -> str:
    source = node.inputs[0].node if node.op is objects.UNBOX else None
    name = node.attrs.get("name") or node.attrs.get("reduction") or (source and _stem(source))
    return str(name or node.op.name).strip("_")
