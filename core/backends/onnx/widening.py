"""Find where code can tell that state has been given one type for all calls.

    self.h = np.ones(3, np.float32)         in the model, float64 from the start
    self.h = 0.9 * self.h + x               in Python, the first product rounds to float32
    self.h.dtype == np.float32              in Python, true until the first call is over

The code is compiled for the types that the state has in Python too, and the results are compared.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

from recursive.annotations.types import Array, Scalar, Type
from recursive.core.backends.onnx.boundary import LooseTranslation, Translation
from recursive.core.backends.onnx.builder import Operation
from recursive.core.backends.onnx.outside import Interface
from recursive.core.backends.onnx.state_types import ONE_TYPE, dense, sources_of
from recursive.core.ir import Node
from recursive.core.library import shipped_numpy as np
from recursive.core.library.facts import Fact
from recursive.core.ops import python
from recursive.core.ops.onnx_tensors import Tensor
from recursive.core.specialise.findings import Visit
from recursive.core.specialise.symbols import Known
from recursive.core.support.errors import CompileError
from recursive.core.support.reachable import reachable

Types = dict[str, Type]
_MOVES = frozenset(
    ("Reshape", "Transpose", "Slice", "Expand", "Unsqueeze", "Gather", "GatherND", "GatherElements")
)
_EXACT = _MOVES | {
    *("If", "Loop", "Where", "Concat", "ScatterND", "Shape", "TopK", "Neg", "Abs", "Sign", "IsNaN"),
    *("IsInf", "Equal", "Less", "LessOrEqual", "Max", "Min", "ReduceMax", "ReduceMin", "ArgMax"),
    *("ArgMin", "ReduceL1"),
}
"""These give the same in a wider dtype. `ReduceL1` only looks for a NaN."""
_KEEP_ZEROS = _MOVES | {"Cast", "Neg", "Abs", "Div", "Sqrt", "Tanh", "ReduceSum"}
"""Of their first operand."""


def changed_answers(
    settled: Sequence[Visit], others: Iterable[Sequence[Visit]]
) -> list[CompileError]:
    """Where code that asks for a type, a dtype or the like is told otherwise in the `others`."""
    answers = _answers(settled)
    spans = (
        site[-1].span
        for visits in (others if answers else ())
        for site, found in _answers(visits).items()
        if not found <= answers.get(site, found)
    )
    reason = "this tests the type of state that changes its type, and in ONNX it has only one"
    return [CompileError(span, reason, ONE_TYPE) for span in dict.fromkeys(spans)]


def _answers(visits: Iterable[Visit]) -> dict[tuple[Node, ...], set[object]]:
    """None stands for an answer that depends on the data."""
    found: dict[tuple[Node, ...], set[object]] = {}
    for visit in filter(_asks_for_type, visits):
        answers = (it.value if isinstance(it, Known) else None for it in visit.results)
        found.setdefault(visit.site, set()).update(answers)
    return found


def _asks_for_type(visit: Visit) -> bool:
    is_dtype = (isinstance(it, Known) and isinstance(it.value, np.dtype) for it in visit.results)
    if visit.node.op is python.GETATTR:
        return visit.node.attrs["name"] in ("__class__", *Fact.TESTS_TYPE.names("numpy.ndarray"))
    callee = visit.inputs[0] if visit.node.op is python.CALL else None
    return isinstance(callee, Known) and (Fact.TESTS_TYPE.holds_for(callee.value) or any(is_dtype))


def narrower_types(interface: Interface) -> list[Types]:
    """With the state as it is in Python, at first and later, where that promotes otherwise."""
    first, later = dict(interface.types), dict(interface.types)
    for name, example in interface.first.items():
        wide = interface.types.get(name, example)
        assert isinstance(example, Array | Scalar) and isinstance(wide, Array | Scalar)
        widest_first = sorted(interface.later[name], key=lambda it: -it.dtype.itemsize)
        for types, actual in ((first, example), *((later, it) for it in widest_first)):
            if _promotes_otherwise(actual, wide):
                types[name] = dense(actual.dtype, wide.shape) if isinstance(wide, Array) else actual
    return [types for types in (first, later) if types != interface.types]


def _promotes_otherwise(actual: Array | Scalar, wide: Array | Scalar) -> bool:
    """`state_types.py` judges a Python number that is kept in a narrow type."""
    if isinstance(actual, Scalar) and actual.is_python:
        return wide.dtype.itemsize == 8 and not (isinstance(wide, Scalar) and wide.is_python)
    return actual.dtype != wide.dtype


def changed_results(settled: Translation, narrow: LooseTranslation) -> list[CompileError]:
    """Where the code rounds or wraps otherwise with the `narrow` types."""
    for name, dtypes in narrow.dtypes.items():
        if (
            dtypes
            and name in settled.outputs
            and (wide := settled.outputs[name].dtype) not in dtypes
        ):
            reason = f"`{name}` is an array of {dtypes.pop()} or {wide}, as the state changes"
            return [CompileError(narrow.graph.span, reason, ONE_TYPE)]
    live = reachable(narrow.results, lambda tensor: tensor.needs)
    zero = _zeros(set(live), narrow.zeros)
    shared = {trait for node in settled.graph.main.walk() for trait in _traits(node, set())}
    spans = (
        node.span
        for node in narrow.graph.main.walk()
        if any(it in live and it not in zero for it in node.outputs)
        if not shared.issuperset(_traits(node, zero))
    )
    reason = "this computes in the dtype of state that changes it, and in ONNX it has only one"
    return [CompileError(span, reason, ONE_TYPE) for span in dict.fromkeys(spans)]


def _traits(node: Operation, zero: set[Tensor]) -> Iterator[Hashable]:
    """What a wider dtype would change: how the node rounds, and how its constants were rounded."""
    inputs = [it for it in node.inputs if it is not None]
    for it in inputs:
        if it.literal is not None and it.dtype.kind == "f" and it.literal.any():
            yield node.span, it.literal.astype(float).tobytes()
    if node.op in _EXACT or (node.op in ("Add", "Sub") and not zero.isdisjoint(inputs)):
        return
    for result in node.outputs:
        is_widening = node.op == "Cast" and np.can_cast(inputs[0].dtype, result.dtype)
        if result.dtype.itemsize < 8 and not is_widening:
            yield node.span, node.op, result.dtype


def _zeros(tensors: set[Tensor], state: dict[Tensor, list[Tensor]]) -> set[Tensor]:
    """Those that are always all zero. Each counts as such until it is shown not to."""

    def is_zero(tensor: Tensor) -> bool:
        if tensor.literal is not None:
            return not tensor.literal.any()
        if tensor.op in ("Mul", "MatMul"):
            return not tensors.isdisjoint(tensor.needs)
        if tensor in state or tensor.op in ("Add", "Sub"):
            return tensors.issuperset(state.get(tensor, tensor.needs))
        sources = tensor.needs[:1] if tensor.op in _KEEP_ZEROS else sources_of(tensor)
        return bool(sources) and tensors.issuperset(sources)

    while others := [it for it in tensors if not is_zero(it)]:
        tensors.difference_update(others)
    return tensors
