"""Calls `value_and_grad` in place of the model.

The program's own calls must give Python's values and effects exactly, but for the order of a sum
that rounds. Their data is full of ties, where a function may have no derivative, so the gradient is
judged in one more call, at a random point nearby. A slope counts only where differences on both
sides, at two steps, agree on it.
"""

import numpy as np
from differential import compare
from fuzz.exactness import Watch
from fuzz.runs import Run, observe_plain
from fuzz.verdict import agreed, refused

import recursive

_WRT = (0, 1, 2, "parameters")
_STEPS = (1e-6, -1e-6, 3e-7, -3e-7)
_POINTS = 3
"""A fault must show at each. Rounding may put one on the other side of a jump."""


def check(trial):
    optimize = trial.rng.random() < 0.3  # a native derivative takes long to compile
    expected, complaints = observe_plain(trial.code, trial.count), []
    rtol = 1e-11 if optimize and trial.loss_is_rounded else 0.0
    for point in range(_POINTS):
        with Run(trial.code) as run:
            run.model.tuned = recursive.Parameter(run.model.tuned)
            run.model = recursive.script(run.model, optimize=optimize)
            both = recursive.value_and_grad(run.model.forward, _WRT)
            found = _observe(run, both, trial.count)
            if isinstance(error := found[-1].error, recursive.GradientError):
                compare(f"grad, {optimize=}", found[:-1], expected[: len(found) - 1], rtol)
                return refused([error], found[:-1])
            compare(f"grad, {optimize=}", found, expected, rtol)
            direction = _move(run, point, 0.0)
            result, error = run.call(0, both)
        slope, tolerance, is_singular = _slope(trial, point)
        if slope is None or isinstance(error, recursive.GradientError):
            return agreed(expected)
        if error is None:
            *gradients, parameters = result[1]
            pairs = zip([*gradients, parameters["tuned"]], direction, strict=True)
            with np.errstate(all="ignore"):
                ours = sum((gradient * change).sum() for gradient, change in pairs)
            if is_singular and not np.isfinite(ours):
                return agreed(expected)
            if abs(ours - slope) <= tolerance:
                return agreed(expected, gradients=1)
        complaints.append(f"{error or ours!r}, where differences give {slope}")
    raise AssertionError(f"grad, {optimize=}: the slope is " + "\nand ".join(complaints))


def _observe(run, both, count):
    """Up to the first refusal."""
    found = []
    for number in range(count):
        found.append(run.observe(number, lambda *arguments: both(*arguments)[0]))
        if isinstance(found[-1].error, recursive.GradientError):
            break
    return found


def _move(run, point, step):
    """Set up call 0 again, `step` along a direction from a random point. Gives that direction."""
    rng = np.random.default_rng(point)
    run.calls = run.module.calls()
    arrays = [*run.calls[0][:3], run.model.tuned]

    def shift(scale):
        for array in arrays:  # in place, since they may overlap
            if array.flags.writeable:
                array += scale * rng.uniform(-1, 1, array.shape)

    shift(0.1)
    start = [array.copy() for array in arrays]
    shift(1.0)
    direction = [array - old for array, old in zip(arrays, start, strict=True)]
    for array, old, change in zip(arrays, start, direction, strict=True):
        if array.flags.writeable:
            array[...] = old + step * change
    return direction


def _slope(trial, point):
    """The slope or None, its error, and whether the call met a point of infinite slope."""
    watch = Watch(trial.source, notes_extremes=True)

    def loss(run, step):
        with run:
            for number in range(trial.count):
                run.call(number)
            _move(run, point, step)
            watch.met_extreme = watch.met_root_of_zero = False
            result, error = run.call(0)
        return np.nan if error else float(result)

    centre = loss(watch.start(), 0.0)
    is_singular = watch.met_extreme or watch.met_root_of_zero
    slopes = np.array([(loss(Run(trial.code), step) - centre) / step for step in _STEPS])
    if not np.isfinite(slopes).all() or abs(centre) > 1e6:
        return None, 0.0, is_singular
    tolerance = 1e-4 * (1 + abs(slopes).max()) + 1e-8 * abs(centre)
    return slopes.mean() if np.ptp(slopes) < tolerance / 2 else None, tolerance, is_singular
