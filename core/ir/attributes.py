"""The attributes that nodes can have. Each op declares its own, and its docstring explains them.

Those that start with an underscore are neither printed nor given to an op's `onnx` rule. One whose
class belongs to a later package has the type `Any` here, and that class beside it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    import numpy as np

    from recursive.annotations.types import Array, DType, Type
    from recursive.core.ir.graph import Graph, Node
    from recursive.core.support.errors import CompileError


class Attributes(TypedDict, total=False):
    # Control flow
    value: Any
    target: Node
    parallel: bool
    is_counted: bool
    _label: object
    _likely: bool
    _unpredictable: bool
    _trips: int
    _paths: tuple[tuple[object, ...], ...]
    _phase: int
    callee: Graph
    _levels: int
    _types: Sequence[Type]

    # Python's own operations
    name: str
    keywords: tuple[str | None, ...]
    graph: Graph
    defaults: tuple[str, ...]
    star: int | None
    conversion: str | None
    module: str
    level: int
    error: CompileError
    slot: Any  # runtime: a dispatch cache
    _variable: str
    _is_free: bool
    _folded: frozenset[object]
    _is_copied: bool
    _is_plain: bool
    _conditions: Any  # base: Preconditions

    # Until the frontend has made SSA
    scope: Any  # frontend: Scope
    variable: Any  # frontend: Variable
    draft: Any  # frontend: Draft
    never_global: bool

    # Checks, objects and routines
    operation: str
    tag: int
    wanted: Type
    tags: tuple[int, ...]
    function: Any
    length: int
    task: str
    kind: str
    movable: int
    scale: int
    is_stable: bool
    _is_stable: bool
    _length: int
    _table: object
    _runs_python: bool
    _cost: int
    _changed: set[Any]
    _last_call: Callable[..., Any]
    _defers_writes: bool
    _graph_break: Any  # specialise: GraphBreak
    _resume: Any  # base: Resume
    _write_back: Any  # specialise: WriteBack
    _assumptions: Any  # base: Assumptions
    _failure: Any  # backends/c: CheckFailure

    # Arrays and kernels
    axis: int
    step: int
    first: int
    sources: tuple[tuple[int, ...], ...]
    _is_whole: bool
    axes: tuple[int, ...]
    keepdims: bool
    reduction: Any  # ops: Reduction
    combine: np.ufunc | None
    to: DType
    gives_positions: bool
    over: Array
    zeroed: bool
    packed: bool
    staged: bool
    large: bool
    in_order: bool
    cuts: list[Any]  # ops: Cut | None
    joins: list[Any]  # ops: Cut

    # The normal form of autodiff
    is_start: bool
    errors: tuple[str, ...]
    highest: int
    point: Callable[..., Any] | None
    check: Any  # autodiff: Check
