"""Write what a `ModelBuilder` holds as protocol buffers, without the nodes that are unused."""

from __future__ import annotations

import copy
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any

import onnx
from onnx import helper, numpy_helper

from recursive.core.backends.onnx.builder import ModelBuilder, Operation, Subgraph
from recursive.core.backends.onnx.values import Inexpressible
from recursive.core.library import shipped_numpy as np
from recursive.core.ops.onnx_tensors import Tensor
from recursive.core.support.reachable import reachable

OPSET, _IR_VERSION = 18, 8
_SMALLEST_OUTSIDE, _ALIGNMENT = 1 << 10, 1 << 12
_DEEPEST = 30
"""Protocol buffers nest 100 deep, and each subgraph takes three of those."""

NDArray = np.ndarray[Any, Any]
Store = Callable[[str, NDArray], onnx.TensorProto]
"""Makes the initialiser of this name."""


def inline(name: str, array: NDArray) -> onnx.TensorProto:
    return numpy_helper.from_array(array, name)


def external(data: IO[bytes], file: str, name: str, array: NDArray) -> onnx.TensorProto:
    """Append the array to `data`, which is to have the name `file`, unless it is small."""
    if array.nbytes < _SMALLEST_OUTSIDE:
        return inline(name, array)
    data.write(bytes(-data.tell() % _ALIGNMENT))  # so that a runtime can map it
    proto = onnx.TensorProto(name=name, dims=array.shape, data_type=_element(array.dtype))
    proto.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": file, "offset": data.tell(), "length": array.nbytes}.items():
        proto.external_data.add(key=key, value=str(value))
    data.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return proto


class ProtoWriter:
    def __init__(
        self, graph: ModelBuilder, inputs: Sequence[Tensor], outputs: Mapping[str, Tensor]
    ) -> None:
        self._graph, self._inputs, self._outputs = graph, inputs, outputs
        self._live = reachable(outputs.values(), lambda tensor: tensor.needs)
        self.weights = {x: array for x, array in graph.weights.items() if x in self._live}
        self._numbers = itertools.count()
        self._names: dict[Tensor, str] = defaultdict(self._new_name)
        taken = set(outputs)
        for tensor in (*inputs, *self.weights):
            if tensor.name and tensor.name not in taken:
                taken.add(self._names.setdefault(tensor, tensor.name))

    def model(self, name: str, store: Store, metadata: dict[str, str]) -> onnx.ModelProto:
        main = Subgraph([*self._inputs], self._graph.main.nodes, [*self._outputs.values()])
        graph = self._subgraph(main, name, 0, self._outputs)
        model = helper.make_model(
            graph,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="recursive",
        )
        self._check(model)
        for tensor, array in self.weights.items():
            model.graph.initializer.append(store(self._names[tensor], array))
        helper.set_model_props(model, metadata)
        return model

    def _check(self, model: onnx.ModelProto) -> None:
        """With inputs in place of the weights, which may be too large for the checker."""
        checked = copy.deepcopy(model)
        checked.graph.input.extend(_declared(self._names[x], x) for x in self.weights)
        try:
            onnx.checker.check_model(checked, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            reason = f"the model would be invalid, which is a fault of the exporter: {error}"
            raise Inexpressible(reason, span=self._graph.span) from error

    def _new_name(self) -> str:
        return f"%{next(self._numbers)}"

    def _subgraph(
        self, body: Subgraph, name: str, depth: int, labels: Iterable[str] = ()
    ) -> onnx.GraphProto:
        nodes: list[onnx.NodeProto] = []
        literals: dict[Tensor, str] = {}  # each subgraph has its own, for shape inference to see

        def use(tensor: Tensor | None) -> str:
            if tensor is None or tensor.literal is None:
                return "" if tensor is None else self._names[tensor]
            if tensor not in literals:
                literals[tensor] = self._new_name()
                value = numpy_helper.from_array(tensor.literal)
                nodes.append(helper.make_node("Constant", [], [literals[tensor]], value=value))
            return literals[tensor]

        own: set[Tensor] = set()
        for operation in body.nodes:
            if not self._live.isdisjoint(operation.outputs):
                nodes.append(self._node(self._trimmed(operation), use, depth))
                own.update(operation.outputs)
        results = []
        for tensor, label in itertools.zip_longest(body.results, labels):
            if label or tensor not in own:
                label = label or self._new_name()
                nodes.append(helper.make_node("Identity", [use(tensor)], [label]))
            own.discard(tensor)
            results.append(_declared(label or use(tensor), tensor))
        parameters = [_declared(self._names[tensor], tensor) for tensor in body.parameters]
        return helper.make_graph(nodes, name, parameters, results)

    def _trimmed(self, node: Operation) -> Operation:
        """An `If` or a `Loop` without the results that nothing needs."""
        if node.op not in ("If", "Loop"):
            return node

        def kept(items: Sequence[Any]) -> list[Any]:
            fixed = len(items) - len(node.outputs)
            wanted = (output in self._live for output in node.outputs)
            return [*items[:fixed], *itertools.compress(items[fixed:], wanted)]

        bodies = {
            name: Subgraph(
                body.parameters and kept(body.parameters), body.nodes, kept(body.results)
            )
            for name, body in node.attributes.items()
        }
        inputs = kept(node.inputs) if node.op == "Loop" else node.inputs
        return Operation(node.op, inputs, bodies, node.span, kept(node.outputs))

    def _node(
        self, node: Operation, use: Callable[[Tensor | None], str], depth: int
    ) -> onnx.NodeProto:
        """It is named after the user's line, which a runtime then shows if the node fails."""
        attributes = dict(node.attributes)
        for key, value in node.attributes.items():
            if isinstance(value, np.dtype):
                attributes[key] = _element(value)
            elif isinstance(value, Subgraph):
                if depth == _DEEPEST:
                    reason = f"ONNX cannot nest more than {_DEEPEST} branches and loops"
                    raise Inexpressible(reason, span=node.span)
                attributes[key] = self._subgraph(value, key, depth + 1)
        outputs = [self._names[tensor] for tensor in node.outputs]
        name = f"{os.path.basename(node.span.source.path)}:{node.span.line} {outputs[0]}"
        return helper.make_node(node.op, [*map(use, node.inputs)], outputs, name, **attributes)


def _element(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype.str))


def _declared(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    if tensor.is_sequence:
        return helper.make_tensor_sequence_value_info(name, _element(tensor.dtype), None)
    shape = [size if isinstance(size, int) else size.name for size in tensor.shape]
    return helper.make_tensor_value_info(name, _element(tensor.dtype), shape)
