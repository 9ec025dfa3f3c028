"""Graphs as text, for people and for snapshot tests. Equal graphs print alike in every run.

graph total(%xs):
  %sum = constant[value=0]
  %sum.1 = for(%xs, %sum) as @0
    body(%x, %sum.2):
      %sum.3 = iadd(%sum.2, %x)
      continue[target=@0](%sum.3)
    exhausted(%sum.4):
      end(%sum.4)
  return(%sum.1)
"""

from __future__ import annotations

import dataclasses
import enum
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from types import ModuleType

import numpy as np

from recursive.annotations.types import DYNAMIC, Type
from recursive.core.ir.graph import Block, Graph, Node, Value
from recursive.core.ir.op import Op
from recursive.core.support.spans import Span

_BLOCK_LABELS = {
    "if": ("then", "else"),
    "for": ("body", "exhausted"),
    "for_range": ("body", "exhausted"),
    "try": ("body", "handler", "otherwise", "cleanup"),
}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_MAX_ATTRIBUTE_DEPTH = 6


class Printer:
    """Names values as it meets them. It takes malformed graphs too, for the verifier's sake."""

    def __init__(self, graph: Graph, marked: Node | None = None) -> None:
        self._marked = marked
        self._graphs = [graph]
        self._names: dict[Value, str] = {}
        self._uses: Counter[str] = Counter()
        self._labels: dict[Node, str] = {}
        # The graphs that attributes hold join the list while it is being printed.
        self.text = "\n".join("".join(self._graph(each)) for each in self._graphs)

    def name(self, value: Value) -> str:
        if value not in self._names:
            stem = value.variable or ""
            count = self._uses[stem]
            self._uses[stem] += 1
            self._names[value] = f"%{stem}.{count}" if stem and count else f"%{stem or count}"
        return self._names[value]

    def _graph(self, graph: Graph) -> Iterator[str]:
        self._uses.clear()
        targets = {
            attribute
            for node in graph.body.walk()
            for key, attribute in node.attrs.items()
            if isinstance(attribute, Node) and not key.startswith("_")
        }
        for node in graph.body.walk():
            if node in targets:
                self._labels[node] = f"@{len(self._labels)}"
        kind = "generator" if graph.is_generator else "graph"
        yield f"{kind} {self._title(graph)}({self._definitions(graph.body.params)}):\n"
        yield from self._block(graph.body, "  ")

    def _title(self, graph: Graph) -> str:
        if graph not in self._graphs:
            self._graphs.append(graph)
        earlier = self._graphs[: self._graphs.index(graph)]
        clashes = sum(other.name == graph.name for other in earlier)
        return f"{graph.name}.{clashes}" if clashes else graph.name

    def _block(self, block: Block, indent: str) -> Iterator[str]:
        for node in block.nodes:
            scope = f"  # {node.span.scope}" if node.span.scope else ""
            yield f"{indent}{self._node(node)}{scope}{'  <-- here' * (node is self._marked)}\n"
            labels = _BLOCK_LABELS.get(node.op.name, ("body",))
            for position, inner in enumerate(node.blocks):
                label = labels[position] if position < len(labels) else f"block{position}"
                params = f"({self._definitions(inner.params)})" if inner.params else ""
                yield f"{indent}  {label}{params}:\n"
                yield from self._block(inner, indent + "    ")

    def _node(self, node: Node) -> str:
        text = f"{self._definitions(node.results)} = " if node.results else ""
        text += node.op.name
        attributes = [
            f"{key}={self._attribute(attribute)}"
            for key, attribute in node.attrs.items()
            if not key.startswith("_") and not _is_all_positional(key, attribute)
        ]
        if attributes:
            text += f"[{', '.join(attributes)}]"
        if node.inputs:
            text += f"({', '.join(map(self.name, node.inputs))})"
        return f"{text} as {self._labels[node]}" if node in self._labels else text

    def _definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(
            self.name(value) + ("" if value.type == DYNAMIC else f": {_tidy(str(value.type))}")
            for value in values
        )

    def _attribute(self, value: object, depth: int = 0) -> str:
        """Never calls a `repr` of the user's, which could be long, unstable or have effects."""

        def show(item: object) -> str:
            return self._attribute(item, depth + 1) if depth < _MAX_ATTRIBUTE_DEPTH else "..."

        match value:
            case Node():
                return self._labels.get(value, f"<{value.op.name}>")
            case Value():
                return self.name(value)
            case Graph():
                return self._title(value)
            case Op() | Type() | Span() | np.dtype():
                return _tidy(str(value))
            case enum.Enum():
                return str(value.name)
            case np.generic():
                return f"{value.dtype}({value})"
            case np.ndarray():
                return f"<{value.dtype}[{', '.join(map(str, value.shape))}]>"
            case None | int() | float() | complex() | str() | bytes() | range():
                return _tidy(repr(value)) if not isinstance(value, str | bytes) else repr(value)
            case slice():
                return f"slice{show((value.start, value.stop, value.step))}"
            case tuple():
                return f"({', '.join(map(show, value))}{',' if len(value) == 1 else ''})"
            case list():
                return f"[{', '.join(map(show, value))}]"
            case set() | frozenset():
                return f"{{{', '.join(sorted(map(show, value)))}}}"
            case dict():
                return f"{{{', '.join(f'{show(k)}: {show(v)}' for k, v in value.items())}}}"
            case BaseException():
                return f"{type(value).__name__}({getattr(value, 'message', str(value))!r})"
            case ModuleType() | np.ufunc():
                return value.__name__
        if value is ...:
            return "..."
        if callable(value) and isinstance(name := getattr(value, "__qualname__", None), str):
            return name
        if dataclasses.is_dataclass(value) and type(value).__module__.startswith("recursive."):
            fields = [field.name for field in dataclasses.fields(value) if field.repr]
            return f"{type(value).__name__}({', '.join(show(getattr(value, f)) for f in fields)})"
        return f"<{type(value).__name__}>"


def _is_all_positional(key: str, attribute: object) -> bool:
    return key == "keywords" and isinstance(attribute, tuple | list) and not any(attribute)


def _tidy(text: str) -> str:
    return _ADDRESS.sub("", text)
