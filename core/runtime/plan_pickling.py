"""Pickle a plan: its machine code and constants, and apart from them its resume data.

That names each function by its code, and each node by its place in the function's generic graph,
which the frontend makes the same in every process.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any

from recursive.core.analysis.liveness import ResumePoint
from recursive.core.analysis.reachability import all_nodes
from recursive.core.base.function import Function
from recursive.core.base.program import Program
from recursive.core.ir import Node
from recursive.core.objects.instances import look_up
from recursive.core.objects.libraries import is_library_namespace
from recursive.core.ops import python
from recursive.core.persistence import pickling
from recursive.core.persistence.fingerprints import Fingerprint, Unnameable
from recursive.core.runtime.disk_cache import LateResume, PickledResumes
from recursive.core.runtime.shared_cache import Decision
from recursive.core.specialise.boxing import WriteBack
from recursive.core.specialise.frames import Resume
from recursive.core.specialise.symbols import Record


def dumps(decision: Decision, fingerprint: Fingerprint, shared: Mapping[str, Any]) -> bytes:
    plan, profile, assumptions = decision
    assert plan
    if not assumptions.hold():
        raise Unnameable("another thread has changed the code")
    fingerprint.require_names(assumptions.names.values())
    resumes = tuple(filter(_is_resume, plan.native.constants))
    pickler = _PlanPickler(fingerprint, shared)
    later = PickledResumes(pickler.dumps(resumes), shared["program"], *pickler.named.items())
    pickler = _PlanPickler(fingerprint, shared)
    pickler.recipes.update((id(it), (LateResume, (later, i))) for i, it in enumerate(resumes))
    pickles = pickler.dumps(plan), pickling.IdentityPickler(fingerprint).dumps(profile)
    return pickling.seal(fingerprint, *pickles)


def _is_resume(constant: object) -> bool:
    return type(constant.__self__ if type(constant) is MethodType else constant) is Resume


class _PlanPickler(pickling.Pickler):
    def __init__(self, fingerprint: Fingerprint, shared: Mapping[str, Any]) -> None:
        super().__init__(fingerprint, shared)
        self.recipes: dict[int, tuple[Any, ...]] = {}
        """How to make some objects again, by their identities."""
        self._roots: set[Function] = set()

    def persistent_id(self, value: Any) -> object:
        return None if _is_resume(value) else super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        if (kind := type(value)) is Function:
            return self._function(value)
        if id(value) in self.recipes:
            return self.recipes[id(value)]
        if kind is MethodType:
            return getattr, (value.__self__, value.__name__)
        if kind in (Resume, WriteBack):
            return pickling.by_attributes(value)
        if kind is ResumePoint:
            return ResumePoint, (value.node, value.entry)
        if kind is Record:  # which only tells one shared object from another
            return object, ()
        return super().reducer_override(value)

    def _function(self, function: Function) -> tuple[Any, ...]:
        """From now on, its graph and its nodes can be named too."""
        if not (origin := function.program.origin_of(function)):
            raise Unnameable(function)
        (root, code), namespace = origin, function.namespace
        self.recipes[id(function.graph)] = getattr, (function, "graph")
        if root not in self._roots:
            self._roots.add(root)
            nodes = _Nodes(root)
            for position, node in enumerate(all_nodes(root.graph)):
                self.recipes[id(node)] = _node, (nodes, position, node.op.name)
        if function is not root:
            closures = (node for node in all_nodes(root.graph) if node.op is python.CLOSURE)
            return _nested, (
                root,
                next(it for it in closures if it.attrs["graph"] is function.graph),
            )
        if not is_library_namespace(namespace):
            return Program.function_of, (root.program, code, namespace)
        if getattr(fn := look_up(namespace["__name__"], code.co_qualname), "__code__", 0) is code:
            return Program.function, (root.program, fn)
        raise Unnameable(function)


class _Nodes:
    """It is loaded as the list of a function's nodes."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return _nodes_of, (self._function,)


def _nodes_of(function: Function) -> list[Node]:
    return list(all_nodes(function.graph))


def _node(nodes: Sequence[Node], position: int, op: str) -> Node:
    assert nodes[position].op.name == op, "the frontend has made another graph of the same code"
    return nodes[position]


def _nested(root: Function, closure: Node) -> Function:
    return root.nested(closure.attrs["graph"])
