"""Pickle a plan: its machine code and constants, and apart from them its resume data.

The resume data names each function by its code, and each node by its place in the function's
generic graph, which the frontend makes the same in every process.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

from recursive.core.analysis.liveness import ResumePoint
from recursive.core.analysis.reachability import all_nodes
from recursive.core.base.call_profile import VERSION, CallProfile
from recursive.core.base.function import Function
from recursive.core.base.program import Program
from recursive.core.ir import Node
from recursive.core.objects.instances import look_up
from recursive.core.objects.libraries import is_library_namespace
from recursive.core.ops import python
from recursive.core.persistence import pickling
from recursive.core.persistence.fingerprints import Fingerprint, Unnameable
from recursive.core.rules.into_python.outlining import stub_for
from recursive.core.runtime.late_resumes import LateResume, PickledResumes
from recursive.core.runtime.shared_cache import Decision
from recursive.core.specialise.boxing import WriteBack
from recursive.core.specialise.frames import Resume
from recursive.core.specialise.symbols import Record


def dumps(decision: Decision, fingerprint: Fingerprint, shared: Mapping[str, Any]) -> bytes:
    plan, profile, assumptions = decision
    assert plan
    if not assumptions.hold():
        raise Unnameable("another thread has changed the code")
    program: Program = shared["program"]
    trapped = [it for it in program.functions if id(it.call_profile.version) in assumptions.names]
    fingerprint.require_names(it for it in assumptions.names.values() if VERSION not in it.values)
    resumes = tuple(filter(_is_resume, plan.native.constants))

    pickler = _PlanPickler(fingerprint, shared)
    for function in trapped:
        pickler.name_call_profile(function)
    pickled = pickler.dumps((tuple(it.call_profile for it in trapped), resumes))
    later = PickledResumes(pickled, program, *pickler.named.items())

    pickler = _PlanPickler(fingerprint, shared)
    for position, resume in enumerate(resumes):
        pickler.replace(resume, LateResume, later, position)
    for function in trapped:
        pickler.replace(function.call_profile.version, getattr, later, "version")
    pickles = pickler.dumps(plan), pickling.IdentityPickler(fingerprint).dumps(profile)
    if not fingerprint.is_in_source(profile.texts):
        raise Unnameable("it holds a string that is the user's data")
    return pickling.pack(fingerprint, *pickles)


def _is_resume(constant: object) -> bool:
    return issubclass(type(constant.__self__ if type(constant) is MethodType else constant), Resume)


class _PlanPickler(pickling.Pickler):
    """Also names functions, generic graphs and nodes, so that a later process can find them."""

    def __init__(self, fingerprint: Fingerprint, shared: Mapping[str, Any]) -> None:
        super().__init__(fingerprint, shared)
        self._functions: set[Function] = set()

    def persistent_id(self, value: Any) -> object:
        if type(value) is Function:
            self._name_function(value)
        elif type(value) is MethodType and _is_resume(value):
            self.replace(value, getattr, value.__self__, value.__name__)
        return super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        if issubclass(kind := type(value), Resume | WriteBack):
            return self.by_attributes(value)
        if kind is ResumePoint:
            return ResumePoint, (value.node, value.entry)
        if kind is Record:  # which only tells one shared object from another
            return object, ()
        return super().reducer_override(value)

    def name_call_profile(self, function: Function) -> None:
        """With the sites and the stubs that its traps refer to."""
        self._name_function(function)
        self.replace(profile := function.call_profile, getattr, function, "call_profile")
        for node in function.graph.body.walk():
            self.replace(profile.site(node), CallProfile.site, profile, node)
        for key, stub in profile.code.items():
            if type(stub) is FunctionType and type(key) is tuple:
                self.replace(stub, stub_for, function, *key)
                self.replace(stub.__globals__, getattr, stub, "__globals__")

    def _name_function(self, function: Function) -> None:
        """With its graph and its nodes."""
        if function in self._functions:
            return
        if not (origin := function.program.origin_of(function)):
            raise Unnameable(function)
        self._functions.add(function)
        self.replace(function.graph, getattr, function, "graph")
        root, code = origin
        if function is root:
            self.replace(root, *_way_to(root, code))
            nodes = pickling.Deferred(_nodes_of, root)
            for position, node in enumerate(all_nodes(root.graph)):
                self.replace(node, _node, nodes, position, node.op.name)
        else:
            self._name_function(root)
            for node in all_nodes(root.graph):
                if node.op is python.CLOSURE and node.attrs["graph"] is function.graph:
                    self.replace(function, _nested, root, node)


def _way_to(function: Function, code: CodeType) -> tuple[Any, ...]:
    """A library's function is part of some rule, and so is in no fingerprint."""
    if not is_library_namespace(namespace := function.namespace):
        return Program.function_of, function.program, code, namespace
    if getattr(fn := look_up(namespace["__name__"], code.co_qualname), "__code__", None) is code:
        return Program.function, function.program, fn
    raise Unnameable(function)


def _nodes_of(function: Function) -> list[Node]:
    return list(all_nodes(function.graph))


def _node(nodes: Sequence[Node], position: int, op: str) -> Node:
    assert nodes[position].op.name == op, "the frontend has made another graph of the same code"
    return nodes[position]


def _nested(root: Function, closure: Node) -> Function:
    return root.nested(closure.attrs["graph"])
