"""The command `annotate`."""

from __future__ import annotations

import difflib
import inspect
import os
import sys
import textwrap
from pathlib import Path
from types import FunctionType, ModuleType

import click

from recursive.checker.profiling import RunProfile, is_installed
from recursive.cli import options, terminal
from recursive.cli.checking import watch_call
from recursive.cli.targets import FoundTarget, Request
from recursive.cli.terminal import Failure
from recursive.cli.values import required_parameters
from recursive.core.objects.libraries import is_foreign
from recursive.core.support.files import replacing
from recursive.state import tree

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@options.command()
@click.option("--write", is_flag=True, help="Change the file, and print no diff.")
def annotate(request: Request, inputs: tuple[str, ...], write: bool) -> None:
    """Add inferred annotations to the file that defines a model.

    With INPUT it calls the model once as plain Python, and so learns the types of more parameters,
    results and attributes. What is not sure is left as it is.
    """
    from recursive.annotator.editing import SourceFile  # late: it brings in libcst
    from recursive.annotator.proposals import propose

    if request.is_archive:
        raise Failure(f"{request.text} is an archive, which has no source to annotate")
    target = request.find(profile := RunProfile())
    module, path = _home(target)
    shown, before = terminal.short_path(str(path)), path.read_bytes()
    if write:
        _check_writable(path, shown)
    with terminal.working("inferring types"):
        if inputs or _needs_no_input(target):
            watch_call(target, inputs, profile)
        source = SourceFile(before)
        proposals = propose(target.plain, module, source.words, profile)
        after = source.annotated(proposals)
    if after == before:
        terminal.echo(f"{shown}: nothing to add", err=True)
    elif write:
        with replacing(os.path.realpath(path)) as stream:
            stream.write(after)
            if path.read_bytes() != before:
                raise Failure(f"{shown} has changed meanwhile, and was left as it is")
        terminal.echo(f"annotated {shown}", err=True)
    else:
        _print_diff(before, after, shown, source.encoding)
    if proposals.unknown:
        remedy = "an INPUT that runs their assignments may tell"
        note = f"no sure type for {', '.join(proposals.unknown)}; {remedy}"
        terminal.echo(textwrap.fill(note, 100), err=True)


def _needs_no_input(target: FoundTarget) -> bool:
    """Naming a method that needs no arguments is the only way to ask for a call of it."""
    return bool(target.methods) and not required_parameters(target.eager_entry())


def _home(target: FoundTarget) -> tuple[ModuleType, Path]:
    """For a container such as `Sequential`, that of the first of the user's layers."""
    if type(plain := target.plain) is FunctionType:
        subject = inspect.unwrap(plain)
    else:
        subject = next((it for it in map(type, tree.modules(plain)) if not is_foreign(it)), None)
    if subject is None:
        raise Failure(f"{target.request.text} has no class of your own to annotate")
    module = sys.modules.get(subject.__module__)
    file = getattr(module, "__file__", None)
    if module is None or not file or not os.path.isfile(file) or file.endswith(".pyc"):
        raise Failure(f"`{subject.__qualname__}` has no source file to annotate")
    return module, Path(file)


def _check_writable(path: Path, shown: str) -> None:
    if is_installed(str(path)):
        hint = "leave out --write to see the diff"
        raise Failure(f"{shown} belongs to an installed package, and is not changed", hint)
    if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise Failure(f"{shown} is read-only")


def _print_diff(before: bytes, after: bytes, name: str, encoding: str) -> None:
    """Into a pipe go the file's own bytes, so that `patch` can apply them."""
    old, new = (data.splitlines(keepends=True) for data in (before, after))
    label = os.fsencode(name)
    for line in difflib.diff_bytes(difflib.unified_diff, old, new, label, label):
        if not line.endswith((b"\n", b"\r")):
            line += b"\n\\ No newline at end of file\n"
        if sys.stdout.isatty():
            text = terminal.printable(line.decode(encoding, "replace").rstrip("\r\n"))
            terminal.echo(click.style(text, fg=_COLOURS.get(text[0])))
        else:
            click.echo(line, nl=False)
