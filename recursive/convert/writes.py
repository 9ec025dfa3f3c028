"""Which attributes a model's code may rebind, and which it may change in place.

    def step(self, x):
        row = self.history[0]       `history` is changed, by way of `row`
        row += x * self.gain        `gain` is not
        self.count += 1             `count` is rebound

Every value in the generic graphs gets edges to those that it may have come from, and a search runs
back from each write. Attributes and methods go by name alone, whatever their class, and the order
of statements is ignored, so the answer errs towards "written". Code that only a caller supplies
is not seen.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from types import FunctionType

from recursive.convert.inventory import Inventory
from recursive.core.analysis import mutators
from recursive.core.analysis.reachability import all_nodes, arguments_of
from recursive.core.ir import Graph, Node, Value
from recursive.core.objects.introspection import CONSTRUCTORS
from recursive.core.objects.libraries import is_large_library, is_library
from recursive.core.ops import control, python
from recursive.core.support.reachable import reachable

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
_SURROUNDINGS = "<surroundings>"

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
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._rebound: set[str] = set()
        self._sources: dict[tuple[Hashable, int], list[tuple[Hashable, int]]] = defaultdict(list)
        self._written: list[tuple[Hashable, int]] = []
        self._calls: list[tuple[Hashable, Node, Sequence[Value]]] = []
        self._passed_around = set(inventory.passed_around)
        for holder in inventory.shared:
            self._derive(holder, SAME, _SURROUNDINGS)
        for fn, graph in inventory.graphs.items():
            if graph:
                closures = (n.attrs["graph"] for n in all_nodes(graph) if n.op is python.CLOSURE)
                for each in (graph, *closures):
                    self._read(each)
            else:  # it may write anything that it names
                self._give_away([*fn.__code__.co_names, _SURROUNDINGS])
                self._rebound.update(fn.__code__.co_names)
        self._give_away([ANY_NAME] if inventory.has_large_base else [])
        self._link_calls()
        self._changed = reachable(self._written, self._changed_with)

    def may_rebind(self, name: object) -> bool:
        return name in self._rebound or ANY_NAME in self._rebound or self.may_change(ANY_NAME)

    def may_change(self, name: object, level: int = SELF) -> bool:
        """Whether an array or container of this name, or else an item of it, may be written to."""
        return (name, level) in self._changed or (ANY_NAME, level) in self._changed

    def may_change_surroundings(self) -> bool:
        class_data = (name for name in self._inventory.shared if isinstance(name, str))
        return any((_SURROUNDINGS, level) in self._changed for level in (SELF, ITEM)) or any(
            self.may_change(name, level) for name in class_data for level in (SELF, ITEM)
        )

    def _derive(self, target: Hashable, edge: Edge, *sources: Hashable) -> None:
        for here, there in edge:
            self._sources[target, here] += [(source, there) for source in sources]

    def _give_away(self, values: Iterable[Hashable]) -> None:
        self._written += [(value, level) for value in values for level in (SELF, ITEM)]

    def _read(self, graph: Graph) -> None:
        for node in graph.body.walk():
            if node.op is python.CALL:
                self._call(node)
            elif node.op is python.GETATTR:
                self._attribute(node)
            elif node.op is python.CLOSURE:
                for param in node.attrs["graph"].body.params:
                    self._derive(param, SAME, *node.inputs)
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
        assert target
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
            if not (op is python.CELL or inputs[0].node) and name in self._inventory.captured:
                self._give_away([_SURROUNDINGS])  # by `nonlocal`
        elif op in (python.SET_GLOBAL, python.DEL_GLOBAL):
            self._give_away([*inputs, _SURROUNDINGS])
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
        if self._is_shared_namespace(owner):
            self._written.append((_SURROUNDINGS, SELF))

    def _is_shared_namespace(self, value: Value) -> bool:
        """Whether this is spelt as a class or a global would be."""
        if not (node := value.node):
            return value.variable == "cls"
        if node.op is python.BIND:
            return self._is_shared_namespace(node.inputs[0])
        if node.op is python.CALL:
            return self._inventory.known.get(node.inputs[0]) is type
        if node.op is python.CELL_GET:
            return node.attrs["name"] in self._inventory.captured
        return value in self._inventory.known or node.attrs.get("name") == "__class__"

    def _attribute(self, node: Node) -> None:
        name, owner, result = node.attrs["name"], node.inputs[0], node.result
        if result in self._inventory.known:
            return
        self._derive(result, SAME, name)
        self._calls += [(name, node, ()), ("__getattr__", node, ())]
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

    def _call(self, node: Node) -> None:
        (callee, *arguments), keywords = node.inputs, node.attrs["keywords"]
        known, source = self._inventory.known.get(callee), callee.node
        self._give_away(it for it, key in zip(arguments, keywords, strict=True) if key == "out")
        name = source.attrs["name"] if source and source.op is python.GETATTR else ANY_NAME
        if known in (getattr, setattr, delattr, vars) or name == "__setattr__":
            self._reflect(node, known)
        elif is_large_library(known):  # its code is not read
            is_given_self = any(argument.variable == "self" for argument in arguments)
            self._give_away([*arguments, *[ANY_NAME] * is_given_self])
            self._derive(node.result, MADE_FROM, *arguments)
            self._calls.append((ANY_NAME, node, arguments))
        elif known is None or not (is_library(known) or isinstance(known, type)):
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
        definitions = self._inventory.definitions
        attributes = {key for leaf in self._inventory.leaves for key in leaf.keys}
        keys = definitions if ANY_NAME in self._passed_around else self._passed_around
        unnamed = [definition for key in keys for definition in definitions.get(key, ())]
        for key, node, arguments in self._calls:
            targets = unnamed if key == ANY_NAME else definitions.get(key, [])
            if node.op is python.CALL and isinstance(key, str) and arguments:
                if key in attributes or key == "forward":
                    targets = targets + unnamed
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
        keywords = node.attrs.get("keywords") or [None] * len(arguments)
        is_spread = "*" in keywords or "**" in keywords
        for index, (parameter, value) in enumerate(
            zip(graph.signature.parameters.values(), arguments_of(graph), strict=True)
        ):
            if is_spread or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                self._derive(value, MADE_FROM, *arguments)
            for position, (argument, keyword) in enumerate(zip(arguments, keywords, strict=False)):
                if keyword == parameter.name or (not keyword and position + bound == index):
                    self._derive(value, SAME, argument)

    def _changed_with(self, written: tuple[Hashable, int]) -> list[tuple[Hashable, int]]:
        _, level = written
        stored = [(_STORED, SELF), (_STORED, ITEM)] if level == ITEM else []
        return [*self._sources.get(written, ()), *stored]
