"""Calls the scripted model, on the base tier and natively."""

from differential import compare
from fuzz.runs import Run, observe_plain
from fuzz.verdict import agreed

import recursive

_EXPLAINED = 0.1
"""The share that also goes through `explain`, which costs as much as specialising."""


def check(trial):
    expected = observe_plain(trial.code, trial.count)
    for optimize in (False, True):
        with Run(trial.code) as run:
            run.model = recursive.script(run.model, optimize=optimize)
            if optimize and trial.rng.random() < _EXPLAINED:
                recursive.explain(run.model, *run.calls[0])
            found = [run.observe(number) for number in range(trial.count)]
        compare(f"{optimize=}", found, expected)
    return agreed(expected)
