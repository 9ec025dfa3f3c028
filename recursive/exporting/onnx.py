"""`to_onnx`: check what the user gave, and write the files."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from recursive.annotations.declared import describe
from recursive.annotations.layout import Layout
from recursive.annotations.types import Array, Type
from recursive.api.scripting import scripted_form
from recursive.core.backends.onnx.boundary import NEXT, Translation, argument_types
from recursive.core.backends.onnx.exporter import translate
from recursive.core.backends.onnx.outside import Interface
from recursive.core.backends.onnx.state_types import dense
from recursive.core.backends.onnx.values import Inexpressible
from recursive.core.support.errors import ArgumentError, CompileError, ExportError
from recursive.core.support.files import replacing
from recursive.exporting.examples import examples_of, state_paths

try:
    from recursive.core.backends.onnx import protos
except ModuleNotFoundError as error:
    message = f"to_onnx needs `{error.name}`\nhint: pip install 'recursive-script[onnx]'"
    raise ExportError(message) from None

NDArray = np.ndarray[Any, Any]
Labels = dict[str, dict[int, str]]
"""For each input, the name of each free axis."""

_MOST_INSIDE, _MOST_IN_A_PROTO = 64 << 20, (2 << 30) - (64 << 20)


def export(
    scripted: Any, file: Any, example_inputs: Any, dynamic_axes: Any, external_data: bool | None
) -> dict[str, NDArray]:
    path = _path_of(file)
    example, *others = examples_of(scripted_form(scripted), example_inputs, "to_onnx")
    if others:
        raise ArgumentError("to_onnx: an ONNX model has one method; export each to its own file")
    interface = Interface(example.arguments, example.given, state_paths(example.root))
    headline = f"{example.graph.qualified_name} cannot be exported to ONNX"
    try:
        with example.function.program.compiling():
            types = argument_types(interface, example.graph.span)
            labels = _free_axes(dynamic_axes, types)
            interface.types = {name: _freed(x, labels.get(name, {})) for name, x in types.items()}
            translation = translate(example.specialise, interface)
        if isinstance(translation, list):
            raise ExportError(headline, translation)
        _label(translation, labels)
        _write(translation, example.name, file, path, external_data)
    except Inexpressible as error:
        raise ExportError(headline, [error.at(example.graph.span)]) from None
    except RecursionError:
        reason = "an argument is nested too deeply"
        raise ExportError(headline, [CompileError(example.graph.span, reason)]) from None
    return translation.state


def _path_of(file: Any) -> str | None:
    """None for a binary file."""
    if isinstance(file, str | bytes | os.PathLike):
        return os.path.realpath(os.fsdecode(file))
    try:
        file.write(b"")
    except (AttributeError, TypeError, OSError, ValueError):
        expected = "expected a path or a binary file that is open for writing"
        raise ArgumentError(f"to_onnx: {expected}, found {describe(file)}") from None
    return None


def _free_axes(dynamic_axes: Any, types: Mapping[str, Type]) -> Labels:
    if dynamic_axes is None:
        return {}
    if not isinstance(dynamic_axes, Mapping):
        expected = "expected a mapping from an argument's name to its free axes"
        raise ArgumentError(f"dynamic_axes: {expected}, found {describe(dynamic_axes)}")
    labels: Labels = {}
    for name, axes in dynamic_axes.items():
        if not isinstance(type := types.get(name), Array):
            arrays = ", ".join(f"`{k}`" for k, found in types.items() if isinstance(found, Array))
            raise ArgumentError(
                f"dynamic_axes: {name!r} is not one of the array arguments ({arrays or 'none'})"
            )
        labels[name] = {}
        for axis in axes if isinstance(axes, Iterable) else [axes]:
            is_integer = isinstance(axis, int | np.integer) and not isinstance(axis, bool)
            if not (is_integer and -type.rank <= axis < type.rank):
                raise ArgumentError(f"dynamic_axes: `{name}` is {type}, and has no axis {axis!r}")
            label = axes[axis] if isinstance(axes, Mapping) else f"{name}_{axis % type.rank}"
            if not (label and isinstance(label, str)):
                raise ArgumentError(f"dynamic_axes: expected a name for an axis, found {label!r}")
            labels[name][axis % type.rank] = label
    return labels


def _freed(type: Type, axes: Container[int]) -> Type:
    """The example's memory order stays, since it decides where NumPy gives a view."""
    if not isinstance(type, Array):
        return type
    shape = tuple(None if k in axes else size for k, size in enumerate(type.shape))
    if type.layout.is_c_contiguous(type.shape):
        return dense(type.dtype, shape)
    order = [k for k in type.full_order if shape[k] != 1]
    return Array(type.dtype, shape, Layout(tuple(order), type.layout.packed))


def _label(translation: Translation, labels: Labels) -> None:
    for tensor in translation.inputs:
        for axis, size in enumerate(tensor.shape):
            if not isinstance(size, int):
                size.name = labels.get(tensor.name or "", {}).get(axis, f"{tensor.name}_{axis}")


def _write(
    translation: Translation, name: str, file: Any, path: str | None, external_data: bool | None
) -> None:
    writer = protos.ProtoWriter(translation.graph, translation.inputs, translation.outputs)
    size = sum(array.nbytes for array in writer.weights.values())
    if external_data is None:
        external_data = size > (_MOST_INSIDE if path else _MOST_IN_A_PROTO)
    if external_data and not path:
        raise ArgumentError("to_onnx: weights in a file of their own need a path, not an open file")
    if not external_data and size > _MOST_IN_A_PROTO:
        raise ExportError(f"to_onnx: {size >> 20} MiB of weights need `external_data=True`")
    metadata = {"state": _described(translation.state)} if translation.state else {}
    with contextlib.ExitStack() as files:  # the data is put in place first, then the model
        stream = files.enter_context(replacing(path)) if path else file
        store: protos.Store = protos.inline
        if path and external_data:
            data = files.enter_context(replacing(f"{path}.data"))
            store = functools.partial(protos.external, data, f"{os.path.basename(path)}.data")
        stream.write(writer.model(name, store, metadata).SerializeToString())
        stream.flush()


def _described(state: Mapping[str, NDArray]) -> str:
    """The first values, for a program that has only the file. Equal elements are given once.

    JSON has no numbers for "Infinity", "-Infinity" and "NaN", so those are strings.
    """
    entries = []
    for name, array in state.items():
        flat = array.ravel()
        values = flat[:1] if flat.tobytes() == flat[:1].tobytes() * flat.size else flat
        numbers = [x if math.isfinite(x) else json.dumps(x) for x in values.tolist()]
        entries.append(
            {"input": name, "output": name + NEXT, "shape": array.shape, "values": numbers}
        )
    return json.dumps(entries, allow_nan=False)
