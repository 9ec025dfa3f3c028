"""Exports the model with `to_native`, and makes the calls from a C program."""

import tempfile
from unittest import mock

from c_programs import Failed, Program, leaves
from fuzz.routes.exports import assert_same_values, failed_alone
from fuzz.runs import Run
from fuzz.verdict import Verdict, refused

import recursive
from recursive.core.backends.llvm.arrays import stencils

_STATE_IS_LOST = 1
_USUAL_BANDS = {"BAND_BYTES": stencils.BAND_BYTES, "BANDS_IN_GROUP": stencils.BANDS_IN_GROUP}
"""The room that C code sets aside for a stencil counts on these."""


@mock.patch.multiple(stencils, **_USUAL_BANDS)
def check(trial):
    cpu = trial.rng.choice([None, "native"])
    with Run(trial.code) as run, tempfile.TemporaryDirectory() as folder:
        try:
            program = Program(recursive.script(run.model), folder, run.calls[0], ("cc",), cpu=cpu)
        except recursive.ExportError as error:
            return refused(error.places)
        answers = program([("forward", arguments) for arguments in run.calls[: trial.count]])
    raised = 0
    with Run(trial.code) as run:
        for number, answer in enumerate(answers):
            has_failed = isinstance(answer, Failed)
            if raised and has_failed and answer.status == _STATE_IS_LOST:
                return Verdict(calls=number, raised=raised)
            result, error = run.call(number)
            if error:
                assert has_failed, f"call {number} gives a result, where Python raises {error!r}"
                raised += 1
            elif has_failed:
                return failed_alone(number, answer, trial.is_loose and "room" not in answer.message)
            else:
                _compare(run, number, result, answer, program.methods["forward"])
    return Verdict(calls=trial.count, raised=raised)


def _compare(run, number, result, answer, parameters):
    outputs = iter(answer)
    given, arguments = run.module.calls()[number], run.calls[number]
    for before, after, parameter in zip(given, arguments, parameters, strict=False):
        found = next(outputs) if parameter.role == "in and out" else before
        assert_same_values(found, after, f"after call {number}: an argument")
    for position, (found, expected) in enumerate(zip(outputs, leaves(result), strict=True)):
        assert_same_values(found, expected, f"call {number}: result {position}")
