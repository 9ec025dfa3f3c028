"""Exports the model to ONNX, and makes the calls in ONNX Runtime."""

import numpy as np
from fuzz.routes.exports import assert_same_values, failed_alone
from fuzz.runs import Run
from fuzz.verdict import Verdict, refused
from onnx_runs import Exported, leaves
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import recursive

_ARGUMENTS = ["x", "y", "a", "k", "i", "f", "alarm"]


def check(trial):
    with Run(trial.code) as run:
        is_free = len({len(x) for x, *_ in run.calls}) > 1
        axes = {name: {0: "n"} for name in _ARGUMENTS[:4] if is_free}
        try:
            exported = Exported(recursive.script(run.model), run.calls[0], axes)
        except recursive.ExportError as error:
            return refused(error.places)
    with Run(trial.code) as run:
        for number in range(trial.count):
            try:
                found, failure = exported(*run.calls[number]), None
            except (Fail, InvalidArgument) as error:
                found, failure = None, error
            result, error = run.call(number)
            if error:  # and a failed run leaves no state to go on with
                assert failure, f"call {number} gives a result, where Python raises {error!r}"
                return Verdict(calls=number + 1, raised=1)
            if failure:
                is_excused = trial.is_loose or _has_other_ints(run.calls[number], run.calls[0])
                return failed_alone(number, failure, is_excused and "Gather node" in str(failure))
            _compare(run, number, result, found, exported.state)
    return Verdict(calls=trial.count)


def _has_other_ints(arguments, example):
    """The model may hold only for the example's."""
    return any(type(x) is int and x != y for x, y in zip(arguments, example, strict=True))


def _compare(run, number, result, found, state):
    written = {name.removesuffix(".next"): it for name, it in found.items() if ".next" in name}
    outputs = {name: value for name, value in found.items() if ".next" not in name}
    expected = leaves(result, "output")
    assert list(outputs) == list(expected)
    for name, value in outputs.items():
        assert_same_values(value, expected[name], f"call {number}: {name}")
    given = dict(zip(_ARGUMENTS, run.module.calls()[number], strict=True))
    arguments = dict(zip(_ARGUMENTS, run.calls[number], strict=True))
    for name, value in (given | written | state).items():
        theirs = arguments[name] if name in arguments else _follow(run.model, name)
        if name not in arguments and _is_narrower(theirs, value):
            theirs = theirs.astype(value.dtype)
        assert_same_values(value, theirs, f"after call {number}: {name}")


def _is_narrower(value, held):
    """State has one type for all calls, which holds all its values."""
    is_typed = isinstance(value, np.ndarray | np.generic)
    return is_typed and value.dtype != held.dtype and np.can_cast(value.dtype, held.dtype)


def _follow(value, path):
    for step in path.split("."):
        if isinstance(value, list | tuple | dict):
            value = value[int(step) if step.isdigit() else step]
        else:
            value = getattr(value, step)
    return value
