"""Write the backward pass: each node's gradient rule, last node first."""

from __future__ import annotations

from collections.abc import Sequence

from recursive.annotations.types import Array, Scalar
from recursive.core.analysis.queries import element_type
from recursive.core.autodiff import spelling
from recursive.core.autodiff.adjoint_buffers import AdjointBuffers
from recursive.core.autodiff.adjoints import Adjoints
from recursive.core.autodiff.cotangents import Cotangent, RuleNamespace
from recursive.core.autodiff.ops import KEEP, RESUME, base_of, rough_size, shape_of
from recursive.core.autodiff.products import Products
from recursive.core.autodiff.runtime import guards
from recursive.core.autodiff.spelling import NUMPY
from recursive.core.autodiff.tapes import Tapes
from recursive.core.autodiff.writer import Expression, call
from recursive.core.ir import Block, Node, Value
from recursive.core.ops import arrays, control, objects
from recursive.core.ops.elementwise import CAST, Elementwise
from recursive.core.ops.gradient_rules import summed_to
from recursive.core.ops.linalg import EIGH

_NO_USES = (*arrays.VIEWS, arrays.DIM, KEEP, RESUME)
_REPEATED = "the result depends on eigenvectors of a repeated eigenvalue, which have no gradient"
_REPEATED_HINT = "use only the vectors of distinct eigenvalues, or `eigvalsh`"


class _ForwardValue(Expression):
    """A value of the forward pass, with what a rule may ask about its type."""

    def __init__(self, term: Expression, value: Value) -> None:
        super().__init__(lambda code: code.value(term))
        shape = shape_of(value)
        vars(self).update(shape=shape, ndim=len(shape), dtype=spelling.dtype_of(value))


class Backward:
    def __init__(self, tapes: Tapes, buffers: AdjointBuffers, rules: RuleNamespace) -> None:
        self._tapes, self._buffers, self._rules = tapes, buffers, rules
        self._code, self._memory = tapes.code, tapes.memory
        self.adjoints = Adjoints(tapes, buffers.active, buffers.of)
        self._last: list[tuple[Value, Expression, Node, Expression]] = []
        """Parts of the inputs' gradients, each with its node and the gradient that it is made of.
        They sum over the batch, and so would split a run of kernels that work on a few rows."""
        self.factors: dict[Value, list[Expression]] = {}
        """For an input whose gradient is made of smaller ones with no plain product, as an outer
        product is: those. It takes less to look for a NaN in them."""
        self._products = Products(tapes, self.adjoints, rules)
        self._uses: dict[Value, list[Node]] = {}
        for node in tapes.memory.nodes:
            for value in node.inputs if node.op not in _NO_USES else ():
                self._uses.setdefault(base_of(value), []).append(node)

    def run(self, body: Block, result: Value) -> None:
        self.adjoints.add(result, NUMPY.float64(1.0))
        self._reverse(body)
        for value, partial, node, gradient in self._last:
            base, count = base_of(value), self._rules.plain_products
            earlier = self.factors.pop(base, None) if self.adjoints.has(base) else []
            self.adjoints.add(value, partial)
            is_smaller = node.op is arrays.MATMUL and rough_size(node.result) < rough_size(base)
            if earlier is not None and is_smaller and count == self._rules.plain_products:
                self.factors[base] = [*earlier, gradient]

    def _reverse(self, block: Block) -> None:
        for node in reversed(block.nodes[:-1]):
            self._code.stand_at(node.span)
            if node.blocks:
                if self._has_work(node):
                    (self._scan if node.op is control.SCAN else self._if)(node)
            elif node.op in (arrays.STORE, arrays.SET_ELEMENT):
                self._store(node)
            elif node.op in (objects.BOX, objects.UNBOX):
                self._pass_through_list(node)
            elif node.op not in arrays.VIEWS and any(map(self._is_reached, node.results)):
                self._apply_rule(node)

    def _is_reached(self, value: Value) -> bool:
        return self.adjoints.wants(value) and self.adjoints.has(value)

    def _has_work(self, construct: Node) -> bool:
        values = (value for node in construct.walk() for value in (*node.inputs, *node.results))
        return any(map(self.adjoints.wants, values))

    # Arithmetic

    def _apply_rule(self, node: Node) -> None:
        adjoints, op = self.adjoints, node.op
        has_vectors = op is EIGH and self._is_reached(node.results[1])
        gradients = [adjoints.take(result) or adjoints.zeros(result) for result in node.results]
        if op is arrays.ELEMENT:
            self._add_to_element(node.inputs[0], node.inputs[1:], gradients[0])
            return
        if not any(map(adjoints.wants, node.inputs)) or op is arrays.EMPTY:
            return
        operands = [_ForwardValue(self._tapes.contents(it, node), it) for it in node.inputs]
        results = [_ForwardValue(self._tapes.contents(it, node), it) for it in node.results]
        if op is arrays.REDUCE:
            adjoints.add(node.inputs[0], self._of_reduction(node, *gradients, *results, *operands))
            return
        assert op.vjp, f"`{op}` has no gradient, which the activity analysis must refuse"
        inputs = [it for it in node.inputs if adjoints.wants(it) and self._can_wait(it, node)]
        if isinstance(op, Elementwise):
            inputs = [it for it in inputs if shape_of(it) != shape_of(node.result)]
        if inputs and isinstance(op, Elementwise):
            gradients = [gradients[0][...]]  # as a view, it is stored and not fused into each sum
        if op is EIGH and has_vectors:
            self._require_distinct(node, results[0], gradients[1])
        given = [Cotangent(gradient, self._rules) for gradient in gradients]
        g, out = (given, results) if len(results) > 1 else (*given, *results)
        partials = op.vjp(self._rules, g, out, *operands)
        for position, (value, partial) in enumerate(zip(node.inputs, partials, strict=True)):
            if partial is None or not adjoints.wants(value):
                continue
            if self._products.postpones(node, position):
                self._products.record(node, operands[1 - position], gradients[0])
                continue
            if isinstance(op, Elementwise):
                partial = summed_to(partial, shape_of(node.result), shape_of(value))
            if op is CAST and element_type(value).dtype != element_type(node.result).dtype:
                partial = partial.astype(spelling.dtype_of(value))
            if value in inputs:
                self._last.append((value, partial, node, gradients[0]))
            else:
                adjoints.add(value, partial)

    def _require_distinct(self, eigh: Node, values: Expression, gradient: Expression) -> None:
        """Refuse the gradient of eigenvectors whose eigenvalue is repeated.

        Any basis of their space will do, so they have no derivative. A function of them may have
        one, as a matrix logarithm has, but it takes second derivatives that this pass lacks. A
        gradient of zero shows that a vector is idle, unless its eigenvalue is the cause.
        """
        of_values, vectors = eigh.results
        used = self._elements_read(vectors) if self.adjoints.wants(of_values) else gradient
        check = guards.Check(eigh.span, reason=_REPEATED, hint=_REPEATED_HINT)
        self._code.run(call(guards.require, call(guards.are_distinct, values, used), check))

    def _elements_read(self, vectors: Value) -> Expression:
        """Ones where the forward pass may read `vectors`, and zeros elsewhere."""
        code, tapes, homes = self._code, self._tapes, self._memory.home

        def part(view: Value) -> Expression:
            if view is vectors or not (node := view.node):
                return read
            whole = part(node.inputs[0])
            is_at_hand = homes[view] is homes[vectors] and node.op is not arrays.RESHAPE
            if not is_at_hand or (whole is read and node.inputs[0] is not vectors):
                return read
            return spelling.view(node, whole, [*map(tapes.restore, node.inputs[1:])])

        read = code.let("read", NUMPY.zeros(tapes.sizes(vectors)))
        for user in self._uses[vectors]:
            is_near = user.parent is homes[vectors]
            if is_near and user.op is arrays.ELEMENT and user.inputs[0] is vectors:
                code.set_item(read, tuple(map(tapes.restore, user.inputs[1:])), 1)
                continue
            for view in (it for it in user.inputs if base_of(it) is vectors):
                code.set_item(part(view), ..., 1)
        return read

    def _can_wait(self, value: Value, user: Node) -> bool:
        """Whether `value` is an input, so that the rest of the pass does not need its gradient."""
        base, memory = base_of(value), self._memory
        is_input = base.node in memory.prologue and not memory.writes_to(base)
        return is_input and not any(user.ancestors())

    def _of_reduction(
        self, node: Node, g: Expression, out: Expression, array: Expression
    ) -> Expression:
        axes = node.attrs["axes"]
        if shape_of(node.result) and not node.attrs["keepdims"]:
            g, out = NUMPY.expand_dims(g, axes), NUMPY.expand_dims(out, axes)
        given = Cotangent(g, self._rules)
        (partial,) = node.attrs["reduction"].vjp(self._rules, given, out, array, axes)
        if partial is not given:
            return partial  # type: ignore[no-any-return]
        if not shape_of(node.result):  # filled by a kernel, which does not hinder fusion
            g = NUMPY.full((1,) * len(axes), g)
        return NUMPY.broadcast_to(g, self._tapes.sizes(node.inputs[0]))

    # Memory

    def _add_to_element(self, array: Value, indices: Sequence[Value], gradient: Expression) -> None:
        if self.adjoints.wants(array):
            buffer, key = self.adjoints.buffer(array), tuple(map(self._tapes.restore, indices))
            self._code.set_item(buffer, key, buffer[key] + gradient)

    def _store(self, node: Node) -> None:
        """What was stored takes over the gradient of its place, and what was there gets none."""
        code, adjoints, (target, source, *indices) = self._code, self.adjoints, node.inputs
        if not self._is_reached(target):
            return
        is_element = node.op is arrays.SET_ELEMENT
        key = tuple(map(self._tapes.restore, indices)) if is_element else ...
        if not is_element and adjoints.is_movable(target):
            gradient = adjoints.take(target)
        elif self._is_first_use(node):
            gradient = adjoints.part(target)[key] if is_element else adjoints.part(target)
        else:
            place = code.let("place", adjoints.buffer(target))
            if gradient := place[key] if adjoints.wants(source) else None:
                gradient = code.let("grad", gradient if is_element else place.copy())
            code.set_item(place, key, 0)
        if gradient:
            shape = () if is_element else shape_of(target)
            adjoints.add(source, summed_to(gradient, shape, shape_of(source)))

    def _is_first_use(self, store: Node) -> bool:
        """Whether nothing that runs before this store can have a use for the array's gradient."""
        base, memory = base_of(store.inputs[0]), self._memory
        if (
            not base.node
            or base.node.op is not arrays.EMPTY
            or self.adjoints.has_forward_buffer(base)
        ):
            return False
        return base_of(store.inputs[1]) is not base and all(
            use.op in (arrays.STORE, arrays.SET_ELEMENT) and not self.adjoints.wants(use.inputs[1])
            for use in self._uses[base]
            if memory.may_follow(store, use, base)
        )

    def _pass_through_list(self, node: Node) -> None:
        buffers, value = self._buffers, node.inputs[0]
        if (buffer := buffers.of_copy.get(node)) and self.adjoints.wants(value):
            gradient = self._tapes.restore(buffer)
            if isinstance(value.type, Scalar):
                gradient = spelling.dtype_of(value)(gradient[0])
            self.adjoints.add(value, gradient)
        elif isinstance(node.result.type, Scalar) and node.result in buffers.of:
            cell = self._tapes.restore(buffers.of[node.result])
            if found := self.adjoints.take(node.result):
                self._code.set_item(cell, 0, cell[0] + found)

    # Constructs

    def _used_from_outside(self, construct: Node) -> list[Value]:
        used = {
            base_of(value): None
            for block in construct.blocks
            for node in block.walk()
            for position, value in enumerate(node.inputs)
            if node.op not in _NO_USES and self.adjoints.wants(value)
            if not (self._products.postpones(node, position) and node.parent is block)
        }
        return [value for value in used if not self._memory.is_inside(value, construct)]

    def _is_passed_by_value(self, value: Value) -> bool:
        return self.adjoints.wants(value) and not self.adjoints.has_forward_buffer(value)

    def _if(self, node: Node) -> None:
        adjoints = self.adjoints
        gradients = [
            adjoints.take(it) if self._is_passed_by_value(it) else None for it in node.results
        ]
        with adjoints.pinning(self._used_from_outside(node)):
            arms = self._code.branch(self._tapes.restore(node.inputs[0]))
            for arm, block in zip(arms, node.blocks, strict=True):
                with arm, self._tapes.reversing(block):
                    for value, gradient in zip(block.terminator.inputs, gradients, strict=True):
                        if gradient:
                            adjoints.add(value, gradient)
                    self._reverse(block)

    def _scan(self, node: Node) -> None:
        code, tapes, adjoints, (body,) = self._code, self._tapes, self.adjoints, node.blocks
        slots = [
            slot
            for slot in range(1, len(body.params))
            if any(map(self._is_passed_by_value, (body.params[slot], node.results[slot])))
        ]
        carried = {slot: code.let("grad", self._to_carry(node.results[slot])) for slot in slots}
        start, end = (code.let("bound", tapes.restore(it[0])) for it in (node.inputs, node.results))
        counter, steps = code.variable("step"), call(reversed, call(range, start, end))
        with (
            self._products.gathered_over(node, end - start),
            adjoints.pinning(self._used_from_outside(node)),
            code.for_each(counter, steps),
            tapes.reversing(body, counter),
        ):
            for slot, variable in carried.items():
                adjoints.add(body.terminator.inputs[slot], variable)
            self._reverse(body)
            for slot, variable in carried.items():
                code.assign(variable, self._to_carry(body.params[slot]))
        for slot, variable in carried.items():
            adjoints.add(node.inputs[slot + 1], variable)

    def _to_carry(self, value: Value) -> Expression:
        """An array is copied in C order, so that it has the same type in every iteration."""
        gradient = self.adjoints.take(value)
        if not isinstance(value.type, Array):
            return gradient or self.adjoints.zeros(value)
        if gradient:
            return gradient.copy()
        return NUMPY.zeros(self._tapes.sizes(value), spelling.dtype_of(value))
