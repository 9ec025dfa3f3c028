"""Script each sample, and compare it with plain Python: `python -m samples [name ...]`."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import recursive
from samples import EXAMPLES, slots

ROW = "{:<16}{:<8}{:>10}{:>12}{:>14}{:>10}  {}"


def relative_error(actual: Any, expected: Any) -> float:
    if isinstance(expected, tuple):
        return float(np.max([relative_error(*pair) for pair in zip(actual, expected, strict=True)]))
    return float(np.max(np.abs(actual - expected)) / np.max(np.abs(expected)))


def microseconds(fn: Callable[..., object], args: tuple[Any, ...]) -> float:
    """The best time for one call, over several batches of 20 ms."""
    batches = []
    for _ in range(7):
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < 0.02:
            fn(*args)
            calls += 1
        batches.append(1e6 * elapsed / calls)
    return min(batches)


def show(name: str) -> bool:
    model, args = EXAMPLES[name](np.random.default_rng(0))
    fast = recursive.script(model)
    # Several calls, so that the state which they carry over is compared too.
    error = np.max([relative_error(fast(*args), model.forward(*args)) for _ in range(3)])
    agrees = bool(error < 1e-5)
    eager, scripted = microseconds(model.forward, args), microseconds(fast, args)
    cells = "yes" if agrees else "NO", f"{error:.1e}", f"{eager:.1f}", f"{scripted:.1f}"
    native = "fully" if recursive.explain(fast, *args).fully_native else "not fully"
    print(ROW.format(name, *cells, f"{eager / scripted:.1f}x", native), flush=True)
    return agrees


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in EXAMPLES]:
        print(f"no sample `{unknown[0]}`; there are {', '.join(EXAMPLES)}", file=sys.stderr)
        return 2
    print(
        ROW.format("sample", "agrees", "error", "NumPy (us)", "scripted (us)", "speed-up", "native")
    )
    names = names or [*EXAMPLES]
    disagreeing = [name for name in names if not show(name)]
    model, _ = EXAMPLES[names[0]](np.random.default_rng(0))
    print(f"\n{recursive.summary(recursive.script(model))}")
    if names[0] == "slots":
        slots.show_wrong_annotation()
    return 1 if disagreeing else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
