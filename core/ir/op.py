"""`Op`, the declaration of an operation, with the effects and traits that passes ask about."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import field
from typing import Any, TypeVar

from recursive.annotations.lazy_dataclasses import dataclass

Flags = TypeVar("Flags", bound=type[enum.Flag])


def _memoised(flags: Flags) -> Flags:
    """Every pass asks about flags at every node, and their own operators are slow."""
    operators = ("__and__", "__bool__", "__contains__", "__or__")
    methods = {name: functools.cache(getattr(flags, name)) for name in operators}
    for name, method in {**methods, "__hash__": object.__hash__}.items():
        setattr(flags, name, method)
    return flags


@_memoised
class Effect(enum.Flag):
    NONE = 0
    READS = enum.auto()
    """Depends on the contents of the arrays that it is given."""
    WRITES = enum.auto()
    """Changes the contents of its first input."""
    ALLOCATES = enum.auto()
    """Its result is new and mutable, so two equal nodes are not interchangeable."""
    VIEWS = enum.auto()
    """Its result shares memory with its inputs."""
    READS_HEAP = enum.auto()
    """Depends on the contents of Python objects."""
    WRITES_HEAP = enum.auto()
    CAPTURES = enum.auto()
    """Hands its inputs to Python."""
    CHECKS = enum.auto()
    """May raise or take a side exit, and must do so even if its result is unused."""
    JUMPS = enum.auto()
    """Ends a block."""

    ANY = READS | WRITES | ALLOCATES | VIEWS | READS_HEAP | WRITES_HEAP | CAPTURES | CHECKS
    OBSERVABLE = WRITES | WRITES_HEAP | CHECKS | JUMPS


@_memoised
class Trait(enum.Flag):
    """What lets a pass do more with an op."""

    NONE = 0
    CHEAP = enum.auto()
    """It takes a few instructions, and needs no Python and no new memory."""
    KEEPS_IDENTITY = enum.auto()
    """Its result is its input in another form, so equal nodes give one object."""
    FALLS_THROUGH = enum.auto()
    """It ends a block by giving the results of the block's owner."""
    OWNS_RESULT = enum.auto()
    """Its results hold references of their own, and borrow from no input."""


@dataclass(frozen=True, eq=False)
class Op:
    """A kind of node: its name, its effects, and its rules."""

    name: str
    effects: Effect = Effect.NONE
    traits: Trait = field(default=Trait.NONE, kw_only=True)
    attrs: str = field(default="", kw_only=True)
    """The keys of `Attributes` that its nodes have, between spaces. Optional ones end in `?`."""
    vjp: Callable[..., Sequence[Any]] | None = field(default=None, kw_only=True)
    """Its gradient rule: see `ops/gradient_rules.py`."""
    onnx: Callable[..., Any] | None = field(default=None, kw_only=True)
    """Its form in ONNX: see `ops/onnx_rules.py`."""

    def accepts(self, keys: Iterable[str]) -> bool:
        """Whether a node of this op may have just these attributes."""
        declared = self.attrs.split()
        optional = {key.removesuffix("?") for key in declared if key.endswith("?")}
        return set(keys) - optional == {key for key in declared if not key.endswith("?")}

    def __repr__(self) -> str:
        return self.name
