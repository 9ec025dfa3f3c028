"""Logs of how long compiling takes, for `RECURSIVE_TIME`, and of counts, for `RECURSIVE_STATS`."""

import atexit
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from recursive.core.support.switches import is_on

_counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
_readings: list[tuple[str, str, Callable[[], int]]] = []


@contextmanager
def timed(subject: str, stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    if is_on("TIME"):
        _log("time", "%s: %s took %.1f ms", subject, stage, 1000 * (time.perf_counter() - start))


def count(subject: str, event: str) -> None:
    if is_on("STATS"):
        _report_at_exit()
        _counts[subject][event] += 1


def count_at_exit(subject: str, event: str, read: Callable[[], int]) -> None:
    """For what native code counts by itself. `read` is kept for good, so it should hold little."""
    if is_on("STATS"):
        _report_at_exit()
        _readings.append((subject, event, read))


@functools.cache
def _report_at_exit() -> None:
    import logging  # noqa: F401 (it shuts down at exit too, and must do so after us)

    atexit.register(_report)


def _report() -> None:
    for subject, event, read in _readings:
        _counts[subject][event] += read()
    for subject, events in sorted(_counts.items()):
        _log("stats", "%s: %s", subject, ", ".join(f"{key} {n}" for key, n in events.items()))


def _log(topic: str, message: str, *values: object) -> None:
    """Whoever set the switch wants to see this, even in a program that sets up no logging."""
    import logging

    logger = logging.getLogger(f"recursive.{topic}")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    fallback = logging.StreamHandler()
    fallback.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    if not logger.hasHandlers():
        logger.addHandler(fallback)
    try:
        logger.info(message, *values)
    finally:
        logger.removeHandler(fallback)  # the program may set up its own later
