"""Replace each union with its tag and a value for each member, of which only one means anything.

    %u: int | float = widen(%x)        becomes        %tag = 1, %as_int = 0, %as_float = %x

A float then has a gradient of one type wherever it goes. Widening an array does nothing, and goes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from recursive.annotations.types import BOOL, DYNAMIC, INT, Type, Union
from recursive.core.analysis import queries
from recursive.core.autodiff.normal.ops import FITS, RESUME, is_object
from recursive.core.autodiff.normal.rewriting import Rewriter
from recursive.core.ir import Block, Graph, Node, Span, Value
from recursive.core.ops import objects


def split_unions(graph: Graph) -> None:
    _UnionSplitter(graph.span).visit(graph.body)


class _UnionSplitter(Rewriter):
    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self._parts: dict[Value, list[Value]] = {}

    def visit(self, block: Block) -> None:
        block.params = self._receivers(block.params)
        with self.rebuilding(block) as nodes:
            for node in nodes:
                self.span = node.span
                self._node(node)

    def _node(self, node: Node) -> None:
        source = self.current(node.inputs[0]) if node.inputs else None
        if source and node.op is objects.WIDEN:
            self._widen(node, source)
        elif source and node.op in (objects.TAG, objects.NARROW):
            self.replacements[node.result] = self._parts[source][node.attrs.get("tag", -1) + 1]
        elif source and node.op is objects.BOX and source in self._parts:
            self.replacements[node.result] = self._box(*self._parts[source])
        elif source and node.op is objects.UNBOX and isinstance(node.result.type, Union):
            self._parts[node.result] = self._unbox(source, node.result.type)
        else:
            self.keep(node)
            if node.op is RESUME or queries.destination(node) is not None:
                node.inputs = [part for it in node.inputs for part in self._parts.get(it, [it])]
            for block in node.blocks:
                self.visit(block)
            node.results = self._receivers(node.results)

    def _receivers(self, values: list[Value]) -> list[Value]:
        for value in values:
            if isinstance(value.type, Union):
                self._parts[value] = [Value(type, None, value.node) for type in _types(value.type)]
        return [part for value in values for part in self._parts.get(value, [value])]

    def _widen(self, node: Node, source: Value) -> None:
        union, tags = node.result.type, node.attrs["tags"]
        if not isinstance(union, Union):
            self.replacements[node.result] = source
        elif source not in self._parts:
            self._parts[node.result] = self._holding(union, tags[0], source)
        else:
            old, *held = self._parts[source]
            self._parts[node.result] = self._switch(
                lambda tag: self.equals(old, tag),
                lambda tag: self._holding(union, tags[tag], held[tag]),
                _types(union),
                len(held),
            )

    def _box(self, tag: Value, *held: Value) -> Value:
        def boxed(position: int) -> list[Value]:
            value = held[position]
            return [value if is_object(value) else self.emit(objects.BOX, [value], DYNAMIC)]

        return self._switch(
            lambda position: self.equals(tag, position), boxed, [DYNAMIC], len(held)
        )[0]

    def _unbox(self, pointer: Value, union: Union) -> list[Value]:
        options = union.members
        return self._switch(
            lambda tag: self.emit(FITS, [pointer], BOOL, wanted=options[tag]),
            lambda tag: self._holding(
                union, tag, self.emit(objects.UNBOX, [pointer], options[tag])
            ),
            _types(union),
            len(options),
        )

    def _holding(self, union: Union, tag: int, value: Value) -> list[Value]:
        held = [value if k == tag else self.filler(type) for k, type in enumerate(union.members)]
        return [self.constant(tag), *held]

    def _switch(
        self,
        test: Callable[[int], Value],
        case: Callable[[int], list[Value]],
        types: Sequence[Type],
        count: int,
        tag: int = 0,
    ) -> list[Value]:
        if tag == count - 1:
            return case(tag)
        return self.choose(
            test(tag),
            types,
            lambda: case(tag),
            lambda: self._switch(test, case, types, count, tag + 1),
        )


def _types(union: Union) -> list[Type]:
    return [INT, *union.members]
