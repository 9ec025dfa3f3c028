"""Which code may run compiled, and which of that an entry may reach. It goes by names."""

from __future__ import annotations

from collections.abc import Iterable
from types import FunctionType
from typing import Any

from recursive.binding.session import exported_names
from recursive.checker.functions import FunctionHints
from recursive.checker.inference import Inference
from recursive.core.analysis.reachability import Worklist, compiled_nodes
from recursive.core.declarations.overloads import declared_overloads
from recursive.core.ir import Node
from recursive.core.objects.directives import is_ignored, is_scripting, is_unused
from recursive.core.objects.introspection import CONSTRUCTORS, functions_in, is_dunder
from recursive.core.objects.mro import all_members, definitions
from recursive.core.ops import python
from recursive.state import tree

_FOR_PYTHON = (
    *(*CONSTRUCTORS, "__copy__", "__deepcopy__", "__del__", "__getstate__", "__init_subclass__"),
    *("__prepare_scriptable__", "__reduce__", "__reduce_ex__"),
)
"""The methods that run as plain Python, unless compiled code calls for them."""


class Reach:
    def __init__(self, inference: Inference, root: object, entries: Iterable[str]) -> None:
        self.reached: set[FunctionHints] = set()
        self._inference = inference
        self._classes: set[type] = set()
        self._pending: Worklist[object] = Worklist(key=id)
        self._pending.add(root)
        self._pending.mention(entries)
        for instance in inference.instances:
            self._open_class(type(instance))
            self._pending.mention(exported_names(type(instance)))
            held = (leaf.value for leaf in tree.leaves(instance))
            self._pending.add(*(value for value in held if type(value) is FunctionType))
        for found in self._pending:
            self._reach(found)

    def is_compiled(self, function: FunctionHints) -> bool:
        """Whether it runs compiled, or would if it were called on the scripted model."""
        fn, owner = function.fn, function.owner
        if is_ignored(fn) or is_unused(fn):
            return False
        is_method = owner is not None and any(owner in cls.__mro__ for cls in self._classes)
        return function in self.reached or (is_method and fn.__name__ not in _FOR_PYTHON)

    def nodes_of(self, function: FunctionHints) -> list[Node]:
        """Its nodes, less those that `is_scripting()` keeps for plain Python."""
        if not function.graph:
            return []
        found = compiled_nodes(
            function.graph.body, lambda it: function.named.get(it) is is_scripting
        )
        return [node for node, _ in found]

    def _open_class(self, cls: type) -> None:
        if cls in self._classes:
            return
        self._classes.add(cls)
        for name, overloads in declared_overloads(cls).items():
            self._pending.add_when_named(name, *overloads.functions)
        for name, member in all_members(cls):
            if is_dunder(name) and name not in (*_FOR_PYTHON, "__repr__", "__str__"):
                self._pending.add(*functions_in(member))
            else:
                self._pending.add_when_named(name, *functions_in(member))

    def _reach(self, found: object) -> None:
        if type(found) is type and found in self._inference.classes:
            self._open_class(found)
        if type(found) is not FunctionType or is_ignored(found) or is_unused(found):
            return
        function = self._inference.functions.get(found.__code__)
        self._pending.add(vars(found).get("__wrapped__"))
        if function and function not in self.reached:
            self.reached.add(function)
            for node in self.nodes_of(function):
                if node.op is python.GETATTR:
                    self._pending.mention([node.attrs["name"]])
                elif node.op is python.CALL:
                    self._pending.add(*_constructors(function.named.get(node.inputs[0])))
                for value in node.results:
                    self._pending.add(*functions_in(function.named.get(value)))


def _constructors(callee: Any) -> list[object]:
    names = ("__init__", "__post_init__") if type(callee) is type else ()
    return [member for name in names for member in definitions(callee, name)]
