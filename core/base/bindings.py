"""What a function's global names mean.

A name is bound to its object when the function is reached, or at its first use if it has none yet.
A name that the module's code declares `global` is live: every use looks it up again.

So is a name that `script` has left unbound. Otherwise its meaning would depend on which of the
modules that share the program came to it first.
"""

from __future__ import annotations

import builtins
import dis
import re
import sys
from collections.abc import Container, Iterator
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from recursive.core.base.boundary import is_library
from recursive.core.introspection import code_objects, functions_in
from recursive.core.ir import Graph, Node, Source
from recursive.core.ops import python
from recursive.core.stored import stored_in

if TYPE_CHECKING:
    from recursive.core.sandbox import Sandbox

_DECLARATION = re.compile(r"(?:^|[:;])[ \t]*global[ \t]+((?:[\w, \t]|\\\n)+)(?:$|[#;])", re.M)
_FLAGGED = {dis.opmap["LOAD_GLOBAL"]}
"""Instructions whose lowest bit is no part of the name's position."""
if sys.version_info >= (3, 12):
    _FLAGGED.add(dis.opmap["LOAD_ATTR"])
_declared: WeakKeyDictionary[Source, frozenset[str]] = WeakKeyDictionary()


class Bindings:
    """The globals of one function, shared with the closures inside it.

    `earlier` is what the names meant when the function was reached, which may be long before this.
    """

    def __init__(self, graph: Graph, namespace: dict[str, Any], earlier: dict[str, object]) -> None:
        self.namespace = namespace
        self.bound: dict[str, object] = {}
        self.sandbox: Sandbox | None = None
        """What confines the functions that have these globals, in whichever program they run."""
        nodes = list(all_nodes(graph))
        self.live = set(_declared_in(graph.span.source))
        self.live.update(
            node.attrs["name"]
            for node in nodes
            if node.op in (python.SET_GLOBAL, python.DEL_GLOBAL)
        )
        if stored := stored_in(namespace):
            self.live.update(stored.live)
        elif namespace.get("__file__") != graph.span.source.path:  # a notebook has other cells
            self.live.update(_written_by_members(namespace))
        self.late: set[str] = set()
        """Live too, though no code rebinds them."""
        self._names = {n.attrs["name"] for n in nodes if n.op is python.GLOBAL} - self.live
        for name in self._names:
            if name in earlier:
                self.bound[name] = earlier[name]
            elif name in namespace or name in vars(builtins):
                self.read(name)

    def read(self, name: str) -> object:
        if name in self.bound:
            return self.bound[name]
        scope = self.namespace if name in self.namespace else vars(builtins)
        if name not in scope:
            raise _undefined(name)
        value = self.sandbox.admit_global(name, scope[name]) if self.sandbox else scope[name]
        if not self.is_live(name):
            self.bound[name] = value
        return value

    def is_live(self, name: str) -> bool:
        return name in self.live or name in self.late

    def seal(self, early: Container[str]) -> None:
        """Bind no more. Of the names that are not `early`, only those of libraries stay bound."""
        self.bound = {n: it for n, it in self.bound.items() if n in early or _is_import(n, it)}
        self.late = self._names - self.bound.keys()

    def delete(self, name: str) -> None:
        if name not in self.namespace:
            raise _undefined(name)
        del self.namespace[name]


def are_current(bound: dict[str, object], namespace: dict[str, Any]) -> bool:
    """Whether the names still mean these objects."""
    builtin = vars(builtins).get
    return all(namespace.get(n, builtin(n, python.UNBOUND)) is it for n, it in bound.items())


def _is_import(name: str, value: object) -> bool:
    if type(value) is ModuleType:
        return True
    return callable(value) and is_library(value) and getattr(value, "__name__", None) == name


def names_used(fn: FunctionType, *instructions: str) -> Iterator[str]:
    """The names that these instructions act on in the bytecode of `fn` and its closures."""
    opcodes = {dis.opmap[instruction] for instruction in instructions}
    for code in code_objects(fn.__code__):
        words, prefix = code.co_code, 0
        if opcodes.isdisjoint(words[::2]):
            continue
        for opcode, byte in zip(words[::2], words[1::2], strict=True):  # `dis` takes far longer
            if opcode in opcodes:
                yield code.co_names[(prefix | byte) >> (opcode in _FLAGGED)]
            prefix = (prefix | byte) << 8 if opcode == dis.EXTENDED_ARG else 0


def _undefined(name: str) -> NameError:
    return NameError(f"name {name!r} is not defined", name=name)


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The nodes of `graph`, and of every closure inside it."""
    for node in graph.body.walk():
        yield node
        if node.op is python.CLOSURE:
            yield from all_nodes(node.attrs["graph"])


def _declared_in(source: Source) -> frozenset[str]:
    """Found in the text, to spare parsing the file. A false match only keeps a name live."""
    if source not in _declared:
        text = "\n".join(line.rstrip() for line in source.lines)
        _declared[source] = frozenset(re.findall(r"\w+", " ".join(_DECLARATION.findall(text))))
    return _declared[source]


def _written_by_members(namespace: dict[str, Any]) -> Iterator[str]:
    for value in list(namespace.values()):
        for member in vars(value).values() if issubclass(type(value), type) else [value]:
            if type(member) in (FunctionType, property, staticmethod, classmethod):
                for fn in functions_in(member):
                    if isinstance(fn, FunctionType) and fn.__globals__ is namespace:
                        yield from names_used(fn, "STORE_GLOBAL", "DELETE_GLOBAL")
