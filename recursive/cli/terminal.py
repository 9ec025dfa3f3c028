"""Output, and failures as short messages. Colour and progress appear on terminals only."""

from __future__ import annotations

import json
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import IO, Any

import click

from recursive.core.objects.libraries import is_library_namespace
from recursive.core.support.errors import ScriptError

_ERASE = "\r\x1b[K"
_TICK = 0.5
_MAX_FRAMES = 3
_FLAGS = {
    r"`script\(model, methods=\['(\w+)'\]\)`": r"`--method \1`",
    r"script with check_types=False": "pass --no-check-types",
    r"load it with allow=\['([\w.]+)'\]": r"pass --allow \1",
    r"^methods: ": "--method: ",
    r"^dynamic_axes\b": "--dynamic",
    r"^to_onnx needs": "--onnx needs",
}
"""The library's hints speak of its keywords."""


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


class Failure(click.ClickException):
    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(reworded(message + (f"\nhint: {hint}" if hint else "")))

    def show(self, file: IO[Any] | None = None) -> None:
        label = click.style("error:", fg="red", bold=True)
        echo(f"{label} {printable(self.message)}", err=True)


class Commands(click.Group):
    """Lists commands in the order of their definition, and reports our errors briefly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ScriptError as error:
            raise Failure(str(error)) from error
        except BrokenPipeError:
            raise  # which click takes for the end of `| head`
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise Failure(message) from error


def reworded(text: str) -> str:
    for pattern, flag in _FLAGS.items():
        text = re.sub(pattern, flag, text)
    return text


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Run the user's code. It prints to standard error, as a script may be reading ours.

    What it raises becomes a `Failure`, with the user's lines and none of ours.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (ScriptError, click.ClickException):
        raise
    except (Exception, SystemExit) as error:
        said = traceback.format_exception_only(error)[-1].strip()
        raise Failure("\n".join([f"{doing} raised {said}", *_places(error)])) from error


def _places(error: BaseException) -> Iterator[str]:
    if isinstance(error, SyntaxError) and error.filename:
        yield f"  {short_path(error.filename)}:{error.lineno}:{error.offset or 1}"
        yield from [f"    {error.text.strip()}"] if error.text else []
    steps = traceback.walk_tb(error.__traceback__)
    theirs = [step for step in steps if not is_library_namespace(step[0].f_globals)]
    for frame in reversed(traceback.StackSummary.extract(iter(theirs[-_MAX_FRAMES:]))):
        if not frame.filename.startswith("<frozen"):
            yield f"  {short_path(frame.filename)}:{frame.lineno}: in {frame.name}"
            yield from [f"    {frame.line}"] if frame.line else []
