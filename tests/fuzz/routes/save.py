"""Goes on with a model that was saved or pickled between two calls."""

import pickle

from archives import loaded, saved
from differential import compare
from fuzz.runs import Run
from fuzz.verdict import agreed

import recursive

_TRIPS = {
    "save": lambda model: loaded(saved(model)),
    "save twice": lambda model: loaded(saved(loaded(saved(model)))),
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
}


def check(trial):
    """The programs use only what needs no permission, so no refusal is in order."""
    name = trial.rng.choice(["save", "pickle"] * 4 + ["save twice"])
    moment = min(trial.rng.choice([0, 1, 1, 2, 3]), trial.count - 1)
    optimize = trial.rng.random() < 0.5

    def observe(prepare, trip):
        with Run(trial.code) as run:
            run.model = prepare(run.model)
            before = [run.observe(number) for number in range(moment)]
            run.model = trip(run.model)
            run.forget()
            return before + [run.observe(number) for number in range(moment, trial.count)]

    expected = observe(_same, _same)
    found = observe(lambda model: recursive.script(model, optimize=optimize), _TRIPS[name])
    compare(f"{optimize=}, {name} before call {moment}", found, expected)
    return agreed(expected)


def _same(model):
    return model
