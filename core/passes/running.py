"""Run passes, with the verifier after each if `RECURSIVE_VERIFY` is on, as it is in the tests."""

from __future__ import annotations

from collections.abc import Callable

from recursive.core.analysis.verifier import InvalidGraph, verify
from recursive.core.ir import Graph
from recursive.core.support.switches import is_on


def run_passes(graph: Graph, *passes: Callable[[Graph], object]) -> None:
    for run in passes:
        run(graph)
        if is_on("VERIFY"):
            try:
                verify(graph)
            except InvalidGraph as error:
                raise InvalidGraph(f"after {getattr(run, '__name__', run)}: {error}") from None
