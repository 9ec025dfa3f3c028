"""Exports to ONNX, and compares what ONNX Runtime gives with what plain Python does."""

import copy
import dataclasses
import io

import numpy as np
import onnx
import onnxruntime

import recursive


def session_of(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def leaves(value, name):
    if isinstance(value, np.ndarray | np.generic | int | float):
        return {name: value}
    if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
        value = vars(value) if dataclasses.is_dataclass(value) else value._asdict()
    if not isinstance(value, dict | list | tuple):
        return {}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, part in parts for k, v in leaves(part, f"{name}.{key}").items()}


class Exported:
    """Calls the model as its method would be called, and carries its state along."""

    def __init__(self, scripted, example, dynamic_axes=None):
        self.state = recursive.to_onnx(scripted, file := io.BytesIO(), example, dynamic_axes)
        self.model = onnx.load_from_string(file.getvalue())
        self.session = session_of(self.model)
        self.inputs = [x.name for x in self.session.get_inputs()]
        self.outputs = [x.name for x in self.session.get_outputs()]

    def __call__(self, *arguments):
        names = [name for name in self.inputs if name not in self.state]
        values = (np.array(x, order="C") for x in leaves(arguments, "").values())
        feed = dict(zip(names, values, strict=True)) | self.state
        found = dict(zip(self.outputs, self.session.run(None, feed), strict=True))
        self.state = {name: found.pop(f"{name}.next") for name in self.state}
        return found

    def ops(self, graph=None):
        for node in (graph or self.model.graph).node:
            yield node.op_type
            for attribute in node.attribute:
                yield from self.ops(attribute.g) if attribute.HasField("g") else ()


def assert_close(found, expected, label=""):
    expected = np.asarray(expected)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, label, strict=expected.ndim > 0)
        return
    slack = 200 * np.finfo(expected.dtype).eps
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(
        found, expected, slack, slack * scale, err_msg=label, strict=expected.ndim > 0
    )


def check(target, *calls, dynamic_axes=None, prepare=recursive.script):
    """Each call is a tuple of arguments, and the first is the example."""
    exported = Exported(prepare(target), copy.deepcopy(calls[0]), dynamic_axes)
    for arguments in calls:
        found = exported(*arguments)
        expected = getattr(target, "forward", target)(*copy.deepcopy(arguments))
        if isinstance(found.get("output"), list):
            found |= leaves(found.pop("output"), "output")
        expected = leaves(expected, "output")
        assert [name for name in found if not name.endswith(".next")] == list(expected)
        for name, value in expected.items():
            assert_close(found[name], value, name)
    return exported
