"""Every mistake in a model that can be found without running it, on all of its paths.

A problem is reported only where the code is wrong whenever that line runs.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.binding.session import exported_names
from recursive.checker import hints
from recursive.checker.functions import FunctionHints, Store
from recursive.checker.inference import Inference
from recursive.checker.profiling import RESULT, RunProfile, Site
from recursive.checker.state import span_of_site, state_errors
from recursive.core.analysis.mentions import Assignments
from recursive.core.analysis.queries import bodies_around
from recursive.core.analysis.reachability import compiled_nodes
from recursive.core.base import abstract_values
from recursive.core.base.bindings import Bindings
from recursive.core.base.callees import constant_assigned
from recursive.core.base.entry_checks import no_attribute
from recursive.core.declarations import constants_of, declared_overloads
from recursive.core.ir import Node
from recursive.core.objects.directives import is_ignored, is_scripting, is_unused
from recursive.core.objects.introspection import CONSTRUCTORS, functions_in, is_dunder
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import all_members, definitions
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError, did_you_mean
from recursive.core.support.reachable import Worklist
from recursive.state import tree

_UNTRUE = "correct the annotation, or the value"
_FOR_PYTHON = (
    *(*CONSTRUCTORS, "__copy__", "__deepcopy__", "__del__", "__getstate__", "__init_subclass__"),
    *("__prepare_scriptable__", "__reduce__", "__reduce_ex__"),
)
"""The methods that run as plain Python, unless compiled code calls for them."""


@dataclass(frozen=True)
class Problem:
    error: CompileError
    is_reached: bool = True
    """Whether an entry may come to it."""


def find_problems(
    root: Any, entries: Iterable[str], profile: RunProfile, check_types: bool = True
) -> list[Problem]:
    """`root` is a function, or an object as `script` converts it."""
    inference = Inference(root, profile)
    reach, finder = _Reach(inference, root, entries), _ProblemFinder(inference)
    problems = [Problem(error) for error in state_errors(root, check_types)]
    for function in inference.functions.values():
        if reach.is_compiled(function):
            live = reach.nodes_of(function)
            errors = [*_refusals(function, live), *finder.mistakes(function, live)]
            errors += finder.wrong_annotations(function) if check_types else ()
            problems += [Problem(error, function in reach.reached) for error in errors]
    return problems


class _ProblemFinder:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._assignments = Assignments(function.fn for function in inference.functions.values())

    def mistakes(self, function: FunctionHints, live: list[Node]) -> Iterator[CompileError]:
        for node in live:
            name = node.attrs.get("name", "")
            if node.op is python.SETATTR and function.fn.__name__ not in CONSTRUCTORS:
                owners = [form.cls for form in function.hint(node.inputs[0])]
                if owners and all(name in constants_of(cls) for cls in owners):
                    yield constant_assigned(node.span, owners[0], name)
            elif _is_tried(node):
                continue
            elif node.op is python.GLOBAL and node.result not in function.named:
                yield from _undefined(function, node, name)
            elif node.op is python.GETATTR and node.result not in function.named:
                yield from self._missing(function, node, name)
            elif node in function.calls.misfits:
                yield CompileError(node.span, function.calls.misfits[node])

    def wrong_annotations(self, function: FunctionHints) -> Iterator[CompileError]:
        inference, code = self._inference, function.fn.__code__
        stores: dict[tuple[Node, str], list[Store]] = {}
        for store in function.stores:
            stores.setdefault((store.node, store.site.name), []).append(store)
        reported = set()
        for first, *others in stores.values():
            if not _is_stub(function) and all(map(self._contradicts, (first, *others))):
                reported.add(first.site)
                yield CompileError(first.node.span, self._describe(first.site, first.hint), _UNTRUE)
        signature = function.signature
        for name in (*signature.declared, RESULT):
            site, parameter = Site(code, name), signature.python.parameters.get(name)
            found = inference.profile.seen[site]
            if parameter and parameter.default is not parameter.empty:
                found = hints.join(found, hints.of_value(parameter.default))
            declared = inference.declared(site)
            wrong = frozenset(it for it in found if not hints.may_fit(frozenset({it}), declared))
            if wrong and site not in reported and function.graph:
                span = span_of_site(function.graph.span, name)
                yield CompileError(span, self._describe(site, wrong), _UNTRUE)

    def _contradicts(self, store: Store) -> bool:
        site = store.site
        is_attribute = not isinstance(site.owner, CodeType)
        if is_attribute and store.hint == hints.NONE <= self._inference.profile.seen[site]:
            return False  # None is its first value
        if site.name == RESULT and store.hint == hints.of_value(NotImplemented):
            return False
        return store.is_sure and not hints.may_fit(store.hint, self._inference.declared(site))

    def _describe(self, site: Site, found: hints.Hint) -> str:
        declared, given = self._inference.declared(site), hints.describe(found)
        if not isinstance(site.owner, CodeType):
            return f"{site.owner.__name__}.{site.name} is declared {declared}, but is given {given}"
        name = site.owner.co_qualname
        if site.name == RESULT:
            return f"`{name}` is declared to return {declared}, but returns {given}"
        return f"`{site.name}` of `{name}` is declared {declared}, but is given {given}"

    def _missing(self, function: FunctionHints, node: Node, name: str) -> Iterator[CompileError]:
        holder, owner = function.named.get(node.inputs[0]), function.hint(node.inputs[0])
        if type(holder) is ModuleType:
            is_open = not is_library(holder) and (
                "__getattr__" in vars(holder) or self._assignments.may_create(name)
            )
            if not (is_open or _quotes(function, name) or hasattr(holder, name)):
                message = f"module `{holder.__name__}` has no attribute `{name}`"
                yield CompileError(node.span, message, did_you_mean(name, dir(holder)))
        elif hints.is_known(owner) and not self._assignments.may_create(name):
            classes = [form.cls for form in owner]
            instances = [it for it in self._inference.instances if type(it) in classes]
            is_defined = any(hasattr(cls, name) for cls in classes)
            if (
                instances
                and not is_defined
                and all(abstract_values.lacks(it, name) for it in instances)
            ):
                yield no_attribute(node.span, instances[0], name)


def _refusals(function: FunctionHints, live: list[Node]) -> Iterator[CompileError]:
    if function.error:
        yield function.error
    yield from (node.attrs["error"] for node in live if node.op is python.UNSUPPORTED)


def _undefined(function: FunctionHints, node: Node, name: str) -> Iterator[CompileError]:
    assert function.graph
    namespace = function.fn.__globals__
    if name not in Bindings(function.graph, namespace).assigned:
        known = [*function.fn.__code__.co_varnames, *namespace, *vars(builtins)]
        yield CompileError(node.span, f"`{name}` is not defined", did_you_mean(name, known))


def _quotes(function: FunctionHints, name: str) -> bool:
    """As `hasattr(np, "trapezoid")` does."""
    return any(
        node.op is control.CONSTANT and node.attrs["value"] == name for node in function.nodes
    )


def _is_tried(node: Node) -> bool:
    """Whether it lies in a `try` with a handler, which may be there to catch just this."""
    tries = bodies_around(node, control.TRY)
    return any(it.blocks[1].nodes[0].op is not control.RAISE for it in tries)


def _is_stub(function: FunctionHints) -> bool:
    """Whether its body is `pass` or `...`, for a subclass to fill in."""
    ops = {node.op for node in function.nodes}
    constants = (node.attrs["value"] for node in function.nodes if node.op is control.CONSTANT)
    return ops == {control.CONSTANT, control.RETURN} and all(it in (None, ...) for it in constants)


class _Reach:
    """Which code may run compiled, and which of that an entry may reach. It goes by names."""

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
