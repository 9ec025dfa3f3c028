"""Turn what goes wrong into a short message, with the user's lines and none of ours."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import IO, Any

import click

from recursive.cli import terminal
from recursive.core.objects.libraries import is_library_namespace
from recursive.core.support.errors import ScriptError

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


class Failure(click.ClickException):
    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(reworded(message + (f"\nhint: {hint}" if hint else "")))

    def show(self, file: IO[Any] | None = None) -> None:
        label = click.style("error:", fg="red", bold=True)
        terminal.echo(f"{label} {terminal.printable(self.message)}", err=True)


class Commands(click.Group):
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
    """Run the user's code. It prints to standard error, as a script may be reading ours."""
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
        yield f"  {terminal.short_path(error.filename)}:{error.lineno}:{error.offset or 1}"
        yield from [f"    {error.text.strip()}"] if error.text else []
    steps = traceback.walk_tb(error.__traceback__)
    theirs = [step for step in steps if not is_library_namespace(step[0].f_globals)]
    for frame in reversed(traceback.StackSummary.extract(iter(theirs[-_MAX_FRAMES:]))):
        if not frame.filename.startswith("<frozen"):
            yield f"  {terminal.short_path(frame.filename)}:{frame.lineno}: in {frame.name}"
            yield from [f"    {frame.line}"] if frame.line else []
