"""Replace each union with its tag and a value for each member, of which only one means anything.

    %u: int | float = widen(%x)        becomes        %tag = 1, %as_int = filler, %as_float = %x

Expects a graph with no deopt states. A float then has a gradient, or a tensor, of one type wherever
it goes. Widening an array does nothing, and goes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from recursive.annotations.types import BOOL, DYNAMIC, INT, Array, Scalar, Type, Union
from recursive.core.ir import Block, Graph, Node, Span, Value
from recursive.core.ops import control, elementwise, objects
from recursive.core.passes.building import NodeBuilder


def split_unions(graph: Graph) -> None:
    _UnionSplitter(graph.span).visit(graph.body)


class _UnionSplitter(NodeBuilder):
    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self._parts: dict[Value, list[Value]] = {}

    def visit(self, block: Block) -> None:
        block.params = self._receivers(block.params)
        for node in self.rewriting(block):
            parts = self._split(node.inputs)
            if node.op is objects.WIDEN:
                self._widen(node, *parts)
            elif node.op in (objects.TAG, objects.NARROW):
                node.result.replace_uses(parts[node.attrs.get("tag", -1) + 1])
            elif node.op is objects.BOX and len(parts) > 1:
                node.replace_results(self._by_tag(parts, lambda _, it: [self._box(it)], [DYNAMIC]))
            elif node.op is objects.UNBOX and isinstance(node.result.type, Union):
                self._parts[node.result] = self._unbox(node.inputs[0], node.result.type)
            else:
                self.block.append(node).inputs = parts
                for inner in node.blocks:
                    self.visit(inner)
                node.results = self._receivers(node.results)

    def _split(self, values: Sequence[Value]) -> list[Value]:
        return [part for value in values for part in self._parts.get(value, [value])]

    def _receivers(self, values: list[Value]) -> list[Value]:
        for value in values:
            if isinstance(value.type, Union):
                self._parts[value] = [Value(type, None, value.node) for type in _types(value.type)]
        return self._split(values)

    def _widen(self, node: Node, *parts: Value) -> None:
        union, tags = node.result.type, node.attrs["tags"]
        if not isinstance(union, Union):
            node.replace_results(parts)
        elif len(parts) == 1:
            self._parts[node.result] = self._holding(union, tags[0], *parts)
        else:
            self._parts[node.result] = self._by_tag(
                parts, lambda tag, held: self._holding(union, tags[tag], held), _types(union)
            )

    def _box(self, value: Value) -> Value:
        is_object = not isinstance(value.type, Array | Scalar)
        return value if is_object else self.value(objects.BOX, value, type=DYNAMIC)

    def _unbox(self, pointer: Value, union: Union) -> list[Value]:
        """Of several members that fit, the one with the most known sizes is taken."""
        options = union.members
        return self._switch(
            sorted(range(len(options)), key=lambda k: getattr(options[k], "shape", ()).count(None)),
            lambda k: self.value(objects.FITS, pointer, type=BOOL, wanted=options[k]),
            lambda k: self._holding(union, k, self.value(objects.UNBOX, pointer, type=options[k])),
            _types(union),
        )

    def _holding(self, union: Union, tag: int, value: Value) -> list[Value]:
        held = [value if k == tag else self.filler(type) for k, type in enumerate(union.members)]
        return [self.value(control.CONSTANT, value=tag, _label=Union), *held]

    def _by_tag(
        self, parts: Sequence[Value], case: Callable[[int, Value], list[Value]], types: list[Type]
    ) -> list[Value]:
        tag, *held = parts
        return self._switch(
            range(len(held)),
            lambda k: self.test(elementwise.EQUAL, tag, k),
            lambda k: case(k, held[k]),
            types,
        )

    def _switch(
        self,
        tags: Sequence[int],
        test: Callable[[int], Value],
        case: Callable[[int], list[Value]],
        types: list[Type],
    ) -> list[Value]:
        """The case of the first tag that passes its test. The last needs none."""
        if len(tags) == 1:
            return case(tags[0])
        branch = self.node(control.IF, test(tags[0]))
        for remaining in (tags[:1], tags[1:]):
            with self.inside(branch):
                self.node(control.END, *self._switch(remaining, test, case, types))
        return [branch.add_result(type) for type in types]


def _types(union: Union) -> list[Type]:
    return [INT, *union.members]
