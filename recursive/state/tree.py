"""Walk the state of a model, eager or converted, by dotted names such as `layers.0.weight`.

Walks are iterative and end on cycles. They read what is stored, and call none of the model's code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from recursive.annotations.declared import describe
from recursive.core.objects.instances import (
    CONTAINERS,
    SCALARS,
    attributes,
    contents,
    entries,
    instance_dict,
    is_module_class,
    items_in,
    names_used_by,
    store,
)
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.errors import ArgumentError
from recursive.core.support.reachable import depth_first
from recursive.slots import RECORDS, Handle, Keys, Kind, slots_of, unwrap
from recursive.state.checks import frozen_error


class Leaf(NamedTuple):
    """Something that `owner` holds, directly or through containers."""

    owner: Any
    keys: Keys
    value: Any

    @property
    def name(self) -> str:
        if self.keys[0] != class_member(type(self.owner), "__items_in__"):
            return ".".join(map(str, self.keys))
        keys = self.keys[1:]
        if keys and (names := instance_dict(self.owner).get("_stage_names")):
            keys = stage_name(names, keys[0]), *keys[1:]
        return ".".join(map(str, keys))

    @property
    def kind(self) -> Kind:
        """Whether an array is a parameter or a buffer: by its mark, or else by its slot's kind."""
        return Kind.marked_on(self.value) or slots_of(self.owner).kinds.get(self.keys, Kind.BUFFER)


def stage_name(names: Sequence[str], position: int) -> str:
    """In a `Sequential` that has names. A stage with none goes by its position."""
    if position < len(names) and names[position]:
        return names[position]
    name = str(position)
    while name in names:
        name += "_"
    return name


def leaves(owner: object, held: dict[str, Any] | None = None) -> Iterator[Leaf]:
    """What an object holds, other than scalars and containers, in the order of assignment."""
    stack: list[tuple[Keys, int, Iterator[tuple[Any, Any]]]]
    stack = [((), id(owner), iter((contents(owner) if held is None else held).items()))]
    open_containers = {id(owner)}
    while stack:
        prefix, container, rest = stack[-1]
        for key, value in rest:
            if type(value) in SCALARS:
                continue
            if not issubclass(type(value), CONTAINERS):
                yield Leaf(owner, (*prefix, key), unwrap(value))
            elif not (id(value) in open_containers or _only_scalars(value)):
                open_containers.add(id(value))
                stack.append(((*prefix, key), id(value), iter(entries(value))))
                break
        else:
            stack.pop()
            open_containers.remove(container)


def _only_scalars(container: object) -> bool:
    return SCALARS.issuperset(map(type, items_in(container)))


def own_arrays(owner: object) -> Iterator[Leaf]:
    """The parameters and buffers. What is frozen is neither."""
    frozen = slots_of(owner).frozen
    arrays = (leaf for leaf in leaves(owner) if issubclass(type(leaf.value), np.ndarray))
    return (leaf for leaf in arrays if leaf.keys[0] not in frozen)


def submodules(owner: object) -> Iterator[Leaf]:
    return (leaf for leaf in leaves(owner) if is_module_class(type(leaf.value)))


def named_children(owner: object) -> Iterator[tuple[str, Any]]:
    seen = {id(owner)}
    for leaf in submodules(owner):
        if id(leaf.value) not in seen:
            seen.add(id(leaf.value))
            yield leaf.name, leaf.value


def nested_modules(root: object, is_post_order: bool = False) -> Iterator[tuple[int, str, Any]]:
    """Each module once, depth first, with its depth and the name that its parent gives it."""

    def children(parent: tuple[int, str, Any]) -> list[tuple[int, str, Any]]:
        return [(parent[0] + 1, *child) for child in named_children(parent[2])]

    return depth_first([(0, "", unwrap(root))], children, lambda it: id(it[2]), is_post_order)


def modules(root: object) -> Iterator[Any]:
    return (module for _, _, module in nested_modules(root))


def children_first(root: object) -> list[Any]:
    return [module for _, _, module in nested_modules(root, is_post_order=True)]


def named_modules(root: object) -> Iterator[tuple[str, Any]]:
    names: list[str] = []
    for depth, name, module in nested_modules(root):
        names[depth:] = [name]
        yield ".".join(names[1:]), module


def named_arrays(root: object, kind: Kind) -> Iterator[tuple[str, Any]]:
    """Each array once, under its first name."""
    seen = set()
    for prefix, module in named_modules(root):
        for leaf in own_arrays(module):
            if leaf.kind is kind and id(leaf.value) not in seen:
                seen.add(id(leaf.value))
                yield dotted(prefix, leaf.name), leaf.value


def list_parameters(root: object) -> list[tuple[str, Any]]:
    """Native code has a rule for this."""
    return list(named_arrays(root, Kind.PARAMETER))


def dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def set_training(root: object, mode: bool, only: Callable[[object], bool] | None = None) -> None:
    """`root` may be a handle. In a scripted model, a module that has no `training` gains one."""
    is_scripted = issubclass(type(root), Handle) or id(root) in RECORDS
    root = unwrap(root)
    if not isinstance(mode, (bool, np.bool_)):
        raise ArgumentError(f"{type(root).__name__}.train: expected bool, found {describe(mode)}")
    found = [module for module in modules(root) if only is None or only(module)]
    if mode and any("training" in slots_of(module).frozen for module in found):
        raise frozen_error(f"{type(root).__name__}.training")
    may_add = is_scripted and not _reads_own_namespace(set(map(type, found)))
    for module in found:
        member = class_member(type(module), "training")
        held = attributes(module).get("training", member)
        if isinstance(member, property):
            if member.fset:
                member.fset(module, bool(mode))
        elif isinstance(held, (bool, np.bool_)):
            store(module, {"training": bool(mode)})
        elif held is ABSENT:
            if may_add and is_module_class(type(module)):
                store(module, {"training": bool(mode)})
            if record := RECORDS.get(id(module)):
                record.training = bool(mode)


def _reads_own_namespace(classes: set[type]) -> bool:
    """Whether a `training` that nothing asks for could change an answer, by way of `vars`."""
    names = frozenset[str]().union(*map(names_used_by, classes))
    return "training" not in names and not names.isdisjoint({"vars", "__dict__", "dir"})


def format_tree(root: object) -> str:
    """One line for each module, indented under its parent."""
    return "\n".join(
        f"{'  ' * depth}{name}{': ' * bool(depth)}{type(module).__name__}"
        for depth, name, module in nested_modules(root)
    )
