"""The PyTorch ports that have no state, exported to ONNX Runtime."""

from __future__ import annotations

import io
from typing import Any

import onnx  # noqa: F401 (the exporter would import it while the clock runs)
import onnxruntime
import torch

from benchmarks.ports.in_torch import MODULES
from benchmarks.runners import Backend, Call, usable_cpus


def port(name: str, model: Any, example: Any) -> Call:
    module, file = MODULES[name](model).eval(), io.BytesIO()
    torch.onnx.export(module, (torch.from_numpy(example),), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    # By default it takes every core of the machine, whichever the process may use.
    options.intra_op_num_threads = usable_cpus()
    session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    outputs = [output.name for output in session.get_outputs()]
    return lambda x: session.run(outputs, {"x": x})[0]


ONNX_RUNTIME = Backend(port)
