"""Which code may run compiled, and which of that an entry may reach. It goes by names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from recursive.binding.session import exported_names
from recursive.checker.inference import Inference
from recursive.checker.reading import Reading
from recursive.core.declarations.overloads import declared_overloads
from recursive.core.ir import Block, Node, Value
from recursive.core.objects.directives import is_ignored, is_scripting, is_unused
from recursive.core.objects.introspection import CONSTRUCTORS, functions_in, is_dunder
from recursive.core.objects.mro import all_members, definitions
from recursive.core.ops import control, python
from recursive.state import tree

_FOR_PYTHON = (
    *(*CONSTRUCTORS, "__copy__", "__deepcopy__", "__del__", "__getstate__", "__init_subclass__"),
    *("__prepare_scriptable__", "__reduce__", "__reduce_ex__"),
)
"""The methods that run as plain Python, unless compiled code calls for them."""


class Liveness:
    def __init__(self, inference: Inference, root: object, entries: Iterable[str]) -> None:
        self.reached: set[Reading] = set()
        self._inference = inference
        self._classes: set[type] = set()
        self._names = {*entries}
        self._pending: list[object] = [root]
        for instance in inference.instances:
            self._classes.add(type(instance))
            self._names.update(exported_names(type(instance)))
            held = (leaf.value for leaf in tree.leaves(instance))
            self._pending += [value for value in held if type(value) is FunctionType]
        count = -1
        while count != (count := len(self.reached) + len(self._classes)):
            self._pending += self._members_named()
            while self._pending:
                self._reach(self._pending.pop())

    def is_compiled(self, reading: Reading) -> bool:
        """Whether it is, or would be if it were called on the scripted model."""
        fn, owner = reading.fn, reading.owner
        if is_ignored(fn) or is_unused(fn):
            return False
        is_method = owner is not None and any(owner in cls.__mro__ for cls in self._classes)
        return reading in self.reached or (is_method and fn.__name__ not in _FOR_PYTHON)

    def nodes_of(self, reading: Reading) -> list[Node]:
        """All but those that `is_scripting()` keeps for plain Python."""
        return list(_live(reading, reading.graph.body)) if reading.graph else []

    def _members_named(self) -> Iterator[object]:
        for cls in self._classes:
            overloads = declared_overloads(cls)
            for name in self._names & overloads.keys():
                yield from overloads[name].functions
            for name, member in all_members(cls):
                is_implied = is_dunder(name) and name not in (*_FOR_PYTHON, "__repr__", "__str__")
                if is_implied or name in self._names:
                    yield from functions_in(member)

    def _reach(self, found: object) -> None:
        if type(found) is type and found in self._inference.classes:
            self._classes.add(found)
        if type(found) is not FunctionType or is_ignored(found) or is_unused(found):
            return
        reading = self._inference.readings.get(found.__code__)
        if (wrapped := vars(found).get("__wrapped__")) is not found:
            self._pending.append(wrapped)
        if reading and reading not in self.reached:
            self.reached.add(reading)
            for node in self.nodes_of(reading):
                if node.op is python.GETATTR:
                    self._names.add(node.attrs["name"])
                elif node.op is python.CALL:
                    self._pending += _constructors(reading.named.get(node.inputs[0]))
                for value in node.results:
                    self._pending += functions_in(reading.named.get(value))


def _constructors(callee: Any) -> list[object]:
    names = ("__init__", "__post_init__") if type(callee) is type else ()
    return [member for name in names for member in definitions(callee, name)]


def _live(reading: Reading, block: Block) -> Iterator[Node]:
    for node in block.nodes:
        yield node
        if node.op is python.CLOSURE:
            yield from _live(reading, node.attrs["graph"].body)
        known = _truth(reading, node.inputs[0]) if node.op is control.IF else None
        for inner in node.blocks if known is None else [node.blocks[not known]]:
            yield from _live(reading, inner)
            if known is not None and inner.terminator.op is not control.END:
                return


def _truth(reading: Reading, value: Value) -> bool | None:
    if (node := value.node) and node.op is python.NOT:
        return None if (inner := _truth(reading, node.inputs[0])) is None else not inner
    callee = reading.named.get(node.inputs[0]) if node and node.op is python.CALL else None
    return callee is is_scripting or None
