"""What every exporter starts from: the calls to export, and the names of the state."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from recursive.annotations.declared import describe
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.api.scripting import check_method, example_arguments
from recursive.binding.callables import ScriptCallable
from recursive.binding.script_module import ScriptModule, main_entry
from recursive.binding.session import Session
from recursive.convert.object_graph import Share
from recursive.core.base.function import Function
from recursive.core.base.profile import Profile
from recursive.core.ir import Graph
from recursive.core.objects.instances import CONTAINERS, contents, entries, is_model_class
from recursive.core.passes.legalise.driver import specialise_for
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.speculation import Speculation
from recursive.core.specialise.target import Target
from recursive.core.support.errors import ArgumentError, ExportError
from recursive.slots import Keys, unwrap
from recursive.state import tree


@dataclass(frozen=True)
class Example:
    """One call of a scripted function or method."""

    name: str
    function: Function
    graph: Graph
    """The generic graph."""
    arguments: list[Any]
    """A value for each parameter of the graph: cells, the receiver, then the rest with defaults."""
    given: dict[int, str]
    """The position and name of each argument that the example itself gave."""
    root: object
    """The object whose state it uses, or None for a function."""
    session: Session

    def specialise(
        self, target: Target | None = None, shared: Speculation | None = None
    ) -> Specialised:
        """The typed graph, before any pass. No user code runs, and no plan is kept."""
        with self.function.program.compiling():
            return specialise_for(
                target or Target(), self.function, self.graph, self.arguments, Profile(), shared
            )

    def dry_run(self, changed: Iterable[object]) -> Any:
        """Run the call on copies, given all the objects that it may change."""
        if not state_paths(self.root).keys() >= set(map(id, changed)):
            raise ExportError("that would change more than the model's own state")
        root = None if self.root is None else self.session.fork().convert(self.root, Share.NOTHING)
        arguments = [
            copy.deepcopy(it) if position in self.given else root if it is self.root else it
            for position, it in enumerate(self.arguments)
        ]
        return self.function.emit(self.graph)(*arguments)


def examples_of(scripted: Any, example_inputs: Any, caller: str) -> list[Example]:
    """`example_inputs` is a tuple of arguments, a bare one, or `{method: tuple}` for a module."""
    if isinstance(scripted, ScriptCallable):
        receiver = getattr(scripted.original, "__self__", None)
        return [_example(scripted, None, example_inputs, receiver)]
    if not isinstance(scripted, ScriptModule):
        expected = f"expected a scripted module, method or function, found {describe(scripted)}"
        raise ArgumentError(f"{caller}: {expected}\nhint: {caller}(script(model), ...)")
    root, record = unwrap(scripted), scripted.__record__
    if not isinstance(example_inputs, Mapping):
        return [_example(main_entry(scripted), None, example_inputs, root)]
    if not example_inputs:
        raise ArgumentError(f"{caller}: `example_inputs` names no method")
    examples = []
    for name, arguments in example_inputs.items():
        check_method(record, name, "example_inputs")
        method = record.session.methods.entry(record, name)
        if isinstance(method, ScriptModule):
            method = main_entry(method)
        if not isinstance(method, ScriptCallable):
            raise ExportError(f"{record.place}.{name} is a library's code, which runs as Python")
        examples.append(_example(method, name, arguments, root))
    return examples


def _example(method: ScriptCallable, name: str | None, inputs: Any, root: object) -> Example:
    given = example_arguments(inputs)
    call = method.admit(*given)
    fn = call.dispatcher.fn
    if not call.dispatcher.is_compiled:
        raise ExportError(f"{fn.__qualname__} {call.dispatcher.why_uncompiled}")
    entry = method.entry_of(call.dispatcher)
    arguments = entry.flatten(call.args, call.kwargs)
    receivers = int(inspect.ismethod(method.original))
    bound = inspect.signature(fn, follow_wrapped=False).bind_partial(*[None] * receivers, *given)
    names = dict(list(enumerate(bound.arguments, len(entry.cells)))[receivers:])
    name = name or fn.__name__
    return Example(name, entry.function, entry.graph, arguments, names, root, method.session)


def state_paths(root: object) -> dict[int, str]:
    """By `id`, the dotted name of each module, container and array that `root` holds.

    An array has its first name in `state_dict`. A number has no identity: its name is that of its
    holder, and its own key. The name of `root` is empty.
    """
    paths: dict[int, str] = {}
    if not is_model_class(type(root)):
        return paths
    for prefix, module in tree.named_modules(root):
        paths[id(module)] = prefix
        for leaf in tree.leaves(module):
            paths.setdefault(id(leaf.value), tree.dotted(prefix, leaf.name))
        pending: list[tuple[Keys, Any]] = [((key,), it) for key, it in contents(module).items()]
        for keys, value in pending:
            if issubclass(type(value), CONTAINERS) and id(value) not in paths:
                paths[id(value)] = tree.dotted(prefix, tree.Leaf(module, keys, value).name)
                pending += [((*keys, key), item) for key, item in entries(value)]
    return paths
