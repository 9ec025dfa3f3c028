"""Output. Colour and progress appear on terminals only."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

_ERASE = "\r\x1b[K"
_TICK = 0.5


def echo(text: str, err: bool = False) -> None:
    """Click drops the styles unless it writes to a terminal."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def echo_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2, allow_nan=False))


def printable(text: str) -> str:
    """Text from a stranger's archive must not drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def short_path(path: str) -> str:
    """Relative, if it lies in the present folder."""
    with suppress(ValueError):  # it is on another drive
        if os.path.isabs(path) and not (relative := os.path.relpath(path)).startswith(os.pardir):
            return relative
    return path


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def size(number: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if number < 999.5 or unit == "GB":
            break
        number /= 1000
    return f"{number:.3g} {unit}"


@contextmanager
def working(on: str) -> Iterator[None]:
    """Show what is taking long, and for how many seconds, then take that line away."""
    stream, start, is_done = sys.stderr, time.monotonic(), threading.Event()

    def tick() -> None:
        while not is_done.wait(_TICK):
            print(f"{_ERASE}{on}... {time.monotonic() - start:.0f} s\r", end="", file=stream)
        print(_ERASE, end="", file=stream, flush=True)

    if not stream.isatty():
        yield
        return
    (ticker := threading.Thread(target=tick, daemon=True)).start()
    try:
        yield
    finally:
        is_done.set()
        ticker.join()
