"""Which attributes a model's code may rebind, and which it may change in place.

    def step(self, x):
        row = self.history[0]       `history` is changed, by way of `row`
        row += x * self.gain        `gain` is not
        self.count += 1             `count` is rebound

Every value in the generic graphs gets edges to those that it may have come from, and a search runs
back from each write. Attributes and methods go by name alone, whatever their class, and the order
of statements is ignored, so the answer errs towards "written". Constructors do not count, nor does
code that only a caller supplies.
"""

from __future__ import annotations

import builtins
import inspect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from recursive import mutators
from recursive.core.base.boundary import is_generated, is_library
from recursive.core.base.objects import CONSTRUCTORS
from recursive.core.directives import functions_in, is_unused
from recursive.core.errors import CompileError
from recursive.core.frontend import graph_of
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import control, python
from recursive.methods import is_housekeeping
from recursive.objects import ABSENT

# A write changes either a value or something that the value holds. An edge says what that means for
# the value's source, as pairs of a level here and a level there.
SELF, ITEM = range(2)
Edge = tuple[tuple[int, int], ...]
SAME: Edge = ((SELF, SELF), (ITEM, ITEM))
PART_OF: Edge = (*SAME, (SELF, ITEM))
COPY_OF: Edge = ((ITEM, ITEM),)
HOLDING: Edge = (*COPY_OF, (ITEM, SELF))
MADE_FROM: Edge = (*PART_OF, (ITEM, SELF))

ANY_NAME = "<any>"
"""The attribute, or the function, that code picks at run time."""
_STORED = "<stored>"
"""All that is put into a container that already exists."""

_LISTINGS = ("__dict__", "buffers", "named_buffers", "named_parameters", "parameters", "state_dict")
_UPHEAVALS = ("add_module", "load_state_dict", "register_buffer", "register_parameter")
_SPECIAL_METHODS = {
    python.GETITEM: "__getitem__",
    python.SETITEM: "__setitem__",
    python.ITER: "__iter__",
    python.UNPACK: "__iter__",
    control.FOR: "__iter__",
    control.WITH: "__enter__",
}


class Writes:
    """`held` is all that the model holds, and `attributes` the names that it is held under."""

    def __init__(self, held: Iterable[object], attributes: Iterable[str]) -> None:
        self._attributes = set(attributes)
        self._rebound: set[str] = set()
        self._sources: dict[tuple[Hashable, int], list[tuple[Hashable, int]]] = defaultdict(list)
        self._written: list[tuple[Hashable, int]] = []
        self._definitions: dict[Hashable, list[tuple[Graph, int]]] = defaultdict(list)
        """By name or by function: each graph, with the number of parameters that binding fills."""
        self._calls: list[tuple[Hashable, Node, Sequence[Value]]] = []
        self._passed_around: set[Hashable] = {"__call__", "forward"}
        self._classes: set[type] = set()
        self._graphs: dict[FunctionType, Graph | None] = {}
        self._unread: list[tuple[Graph, dict[str, Any]]] = []
        for value in held:
            self._meet(value)
        while self._unread:
            self._read(*self._unread.pop())
        self._link_calls()
        self._changed = self._search()

    def may_rebind(self, name: object) -> bool:
        return name in self._rebound or ANY_NAME in self._rebound or self.may_change(ANY_NAME)

    def may_change(self, name: object, level: int = SELF) -> bool:
        """Whether an array or container of this name, or else an item of it, may be written to."""
        return (name, level) in self._changed or (ANY_NAME, level) in self._changed

    # Finding the code

    def _meet(self, value: object) -> None:
        if type(value) is FunctionType:
            self._define(value, value, bound=0)
            self._passed_around.add(value)
            return
        for cls in (value if isinstance(value, type) else type(value)).__mro__:
            if cls not in self._classes and not is_library(cls):
                self._classes.add(cls)
                for name, member in vars(cls).items():
                    if name not in CONSTRUCTORS and not is_housekeeping(member):
                        self._define(name, member, bound=not isinstance(member, staticmethod))

    def _define(self, key: Hashable, member: object, bound: int) -> None:
        for fn in functions_in(member):
            fn = inspect.unwrap(fn) if callable(fn) and is_library(fn) else fn
            if type(fn) is not FunctionType or is_library(fn) or is_generated(fn) or is_unused(fn):
                continue
            if (graph := self._graph(fn)) and (graph, bound) not in self._definitions[key]:
                self._definitions[key].append((graph, bound))

    def _graph(self, fn: FunctionType) -> Graph | None:
        if fn not in self._graphs:
            self._graphs[fn] = None
            try:
                self._graphs[fn] = graph = graph_of(fn)
                self._unread.append((graph, fn.__globals__))
            except CompileError:  # so anything that it names may be written
                self._written += [(name, SELF) for name in fn.__code__.co_names]
                self._rebound.update(fn.__code__.co_names)
            for cell in fn.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    self._meet(cell.cell_contents)
        return self._graphs[fn]

    # Drawing the edges

    def _derive(self, target: Hashable, edge: Edge, *sources: Hashable) -> None:
        for here, there in edge:
            self._sources[target, here] += [(source, there) for source in sources]

    def _give_away(self, values: Iterable[Value]) -> None:
        self._written += [(value, level) for value in values for level in (SELF, ITEM)]

    def _read(self, graph: Graph, namespace: dict[str, Any]) -> None:
        nodes = list(graph.body.walk())
        callees = {node.inputs[0] for node in nodes if node.op is python.CALL}
        for node in nodes:
            if node.op is python.CALL:
                self._call(node, namespace)
            elif node.op in (python.GETATTR, python.GLOBAL):
                self._lookup(node, namespace, is_called=node.result in callees)
            elif node.op is python.CLOSURE:
                self._closure(node, namespace)
            elif node.op in (control.RETURN, python.YIELD, python.YIELD_FROM):
                self._derive(graph, SAME if node.op is control.RETURN else MADE_FROM, *node.inputs)
            elif node.blocks or node.op in (control.END, control.BREAK, control.CONTINUE):
                self._jump(node)
            else:
                self._operate(node)
            if method := _SPECIAL_METHODS.get(node.op):
                self._calls.append((method, node, node.inputs[1:]))

    def _jump(self, node: Node) -> None:
        """The values that a jump carries are the last of those that its target receives."""
        assert node.parent
        target = node if node.blocks else node.attrs.get("target", node.parent.owner)
        receivers = [block.params for block in target.blocks]
        if node.op in (control.END, control.BREAK):
            receivers = [target.results, *(receivers if target.op is control.TRY else ())]
        for values in receivers:
            for value, source in zip(reversed(values), reversed(node.inputs), strict=False):
                is_item = node.op is control.FOR and source is node.inputs[0]
                self._derive(value, PART_OF if is_item else SAME, source)

    def _operate(self, node: Node) -> None:
        op, inputs, name = node.op, node.inputs, node.attrs.get("name")
        edge, sources = MADE_FROM, list[Hashable](inputs)
        if op in (python.SETATTR, python.DELATTR):
            self._assign(node.attrs["name"], node, *inputs)
        elif op in (python.SETITEM, python.DELITEM):
            self._written.append((inputs[0], SELF))
            self._derive(_STORED, SAME, *inputs[2:])
        elif op in (python.APPEND, python.EXTEND):
            self._derive(inputs[0], HOLDING, inputs[1])
        elif op in (python.CELL, python.CELL_SET):
            self._derive(("cell", name), SAME, *inputs[op is python.CELL_SET :])
        elif op is python.SET_GLOBAL:
            self._give_away(inputs)
        elif op is python.CELL_GET:
            edge, sources = SAME, [("cell", name)]
        elif op is python.BIND:
            edge = SAME
        elif op in (python.TUPLE, python.LIST, python.DICT):
            edge = HOLDING
        elif op in (python.GETITEM, python.UNPACK):
            edge, sources = PART_OF, sources[:1]
        elif isinstance(op, python.Operator):
            edge = COPY_OF
            for method in (op.method, op.reflected, op.plain and op.plain.method):
                self._calls += [(method, node, [operand]) for operand in inputs if method]
            if op.plain:
                self._written.append((inputs[0], SELF))
                self._derive(node.result, SAME, inputs[0])
        for result in node.results:
            self._derive(result, edge, *sources)

    def _assign(self, name: str, node: Node, owner: Value, *value: Value) -> None:
        self._rebound.add(name)
        self._derive(name, SAME, *value)
        self._calls.append((name, node, value))  # a property's setter
        if name in mutators.MEMBERS:  # as in `array.flat = 0`
            self._written.append((owner, SELF))

    def _closure(self, node: Node, namespace: dict[str, Any]) -> None:
        graph = node.attrs["graph"]
        self._unread.append((graph, namespace))
        self._definitions[ANY_NAME].append((graph, 0))
        for param in graph.body.params:
            self._derive(param, SAME, *node.inputs)

    def _lookup(self, node: Node, namespace: dict[str, Any], is_called: bool) -> None:
        name, result = node.attrs["name"], node.result
        if (known := _static(result, namespace)) is not ABSENT:
            if type(known) is FunctionType and is_called:
                self._define(known, known, bound=0)
            else:
                self._meet(known)
            return
        if node.op is python.GLOBAL:
            return
        owner = node.inputs[0]
        self._derive(result, SAME, name)
        self._calls += [(name, node, ()), ("__getattr__", node, ())]
        if not is_called:
            self._passed_around.add(name)
        if name in mutators.CHANGING_MEMBERS:
            self._written.append((owner, SELF))
        if name in mutators.MEMBERS and name not in mutators.FRESH_MEMBERS:
            self._derive(result, COPY_OF if name == "copy" else MADE_FROM, owner)
        if name in _LISTINGS:
            self._derive(result, MADE_FROM, ANY_NAME)
        if name in _UPHEAVALS or name in CONSTRUCTORS:
            self._written.append((ANY_NAME, SELF))
        if name in ("train", "eval"):
            self._rebound.add("training")

    def _call(self, node: Node, namespace: dict[str, Any]) -> None:
        (callee, *arguments), keywords = node.inputs, node.attrs["keywords"]
        known, source = _static(callee, namespace), callee.node
        self._give_away(it for it, key in zip(arguments, keywords, strict=True) if key == "out")
        name = source.attrs["name"] if source and source.op is python.GETATTR else ANY_NAME
        if known in (getattr, setattr, delattr, vars) or name == "__setattr__":
            self._reflect(node, known)
        elif known is ABSENT or not (is_library(known) or isinstance(known, type)):
            key = known if type(known) is FunctionType else name
            self._calls.append((key, node, arguments))
            self._derive(node.result, SAME, callee)
        elif is_library(known):
            self._give_away(arguments[index] for index in mutators.changed_by(known, keywords))
            if not mutators.gives_fresh(known):
                self._derive(node.result, MADE_FROM, *arguments)
                self._calls.append(("__iter__", node, ()))
            if getattr(known, "__name__", None) in ("map", "filter", "reduce", "starmap"):
                self._calls.append((ANY_NAME, node, arguments))
        else:  # a constructor
            self._give_away(arguments)

    def _reflect(self, node: Node, builtin: object) -> None:
        arguments = node.inputs[1:]
        texts = (it.node.attrs.get("value") for it in arguments[:2] if it.node)
        name = next((text for text in texts if isinstance(text, str)), ANY_NAME)
        if builtin in (getattr, vars):
            self._derive(node.result, MADE_FROM, name, *arguments[2:])
            self._passed_around.add(name)
        elif arguments:
            self._assign(name, node, *arguments)

    def _link_calls(self) -> None:
        definitions = self._definitions
        keys = list(definitions) if ANY_NAME in self._passed_around else self._passed_around
        definitions[ANY_NAME] += [definition for key in keys for definition in definitions[key]]
        for key, node, arguments in self._calls:
            targets = definitions[key]
            if node.op is python.CALL and isinstance(key, str) and arguments:
                if key in self._attributes or key == "forward":
                    targets = targets + definitions[ANY_NAME]
                elif key in mutators.MEMBERS:
                    changed = mutators.changed_by_member(key, node.attrs["keywords"])
                    self._give_away(arguments[index] for index in changed)
                    if key in mutators.CHANGING_MEMBERS or key == "get":
                        self._derive(_STORED, SAME, *arguments)
                elif not targets:  # a method of some object that the model does not hold
                    self._give_away(arguments)
            for graph, bound in targets:
                self._bind(node, arguments, graph, bound)

    def _bind(self, node: Node, arguments: Sequence[Value], graph: Graph, bound: int) -> None:
        for result in node.blocks[0].params[:1] if node.blocks else node.results:
            self._derive(result, PART_OF if node.blocks else SAME, graph)
        values = graph.body.params[len(graph.free_variables) :]
        keywords = node.attrs.get("keywords") or [None] * len(arguments)
        is_spread = "*" in keywords or "**" in keywords
        for index, (parameter, value) in enumerate(
            zip(graph.signature.parameters.values(), values, strict=True)
        ):
            if is_spread or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                self._derive(value, MADE_FROM, *arguments)
            for position, (argument, keyword) in enumerate(zip(arguments, keywords, strict=False)):
                if keyword == parameter.name or (not keyword and position + bound == index):
                    self._derive(value, SAME, argument)

    def _search(self) -> set[tuple[Hashable, int]]:
        seen, pending = set(self._written), list(self._written)
        while pending:
            value, level = pending.pop()
            stored = [(_STORED, SELF), (_STORED, ITEM)] if level == ITEM else []
            fresh = {*self._sources.get((value, level), ()), *stored} - seen
            seen |= fresh
            pending += fresh
        return seen


def _static(value: Value, namespace: dict[str, Any]) -> Any:
    """What a global, or a member of a global module, class or ufunc, is now. Else `ABSENT`."""
    if not value.node or value.node.op not in (python.GLOBAL, python.GETATTR):
        return ABSENT
    name = value.node.attrs["name"]
    if value.node.op is python.GLOBAL:
        found = namespace.get(name, vars(builtins).get(name, ABSENT))
    elif isinstance(
        owner := _static(value.node.inputs[0], namespace), (ModuleType, type, np.ufunc)
    ):
        found = getattr(owner, name, ABSENT)
    else:
        return ABSENT
    return found if callable(found) or isinstance(found, ModuleType) else ABSENT
