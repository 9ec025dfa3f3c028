"""The commands that infer types on all of a model's paths: `check` and `annotate`."""

from __future__ import annotations

import difflib
import inspect
import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import click

from recursive.api.scripting import public_methods, script
from recursive.binding.conversion import Conversion
from recursive.binding.session import Options, Session
from recursive.checker.problems import Problem, find_problems
from recursive.checker.profiling import RunProfile, is_installed
from recursive.checker.state import span_of_definition
from recursive.cli import options, terminal
from recursive.cli.targets import FoundTarget, Request
from recursive.cli.terminal import Failure, reworded, users_code
from recursive.cli.values import read_inputs, required_parameters
from recursive.core.ir import Span
from recursive.core.objects.libraries import is_foreign
from recursive.core.support.errors import ArgumentError, CompileError, ScriptError
from recursive.core.support.files import replacing
from recursive.slots import Handle
from recursive.state import tree

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@options.command()
@options.as_json
def check(request: Request, inputs: tuple[str, ...], as_json: bool) -> None:
    """Report every problem in a model, on all its paths.

    With INPUT it also calls the model as plain Python, and holds what passes through each method to
    its annotations. Exits with 1 if there is an error. What no entry reaches is only a warning.
    """
    target, profile = _find(request), RunProfile()
    with terminal.working("checking"):
        problems = list(_problems(target, inputs, profile))
    whole = span_of_definition(target.plain if target.is_function else type(target.plain))
    diagnostics = (_diagnostic(problem, whole, request) for problem in problems)
    found = [it for _, it in sorted({tuple(it.values())[:4]: it for it in diagnostics}.items())]
    errors = sum(diagnostic["severity"] == "error" for diagnostic in found)
    if as_json:
        terminal.echo_json(found)
    else:
        for diagnostic in found:
            terminal.echo(_line(diagnostic))
        counts = [(errors, "error"), (len(found) - errors, "warning")]
        summary = ", ".join(terminal.count(*pair) for pair in counts if pair[0])
        terminal.echo(summary or "no problems", err=bool(found))
    click.get_current_context().exit(1 if errors else 0)


def _watch_call(target: FoundTarget, inputs: tuple[str, ...], profile: RunProfile) -> None:
    entry = target.eager_entry()
    arguments = read_inputs(inputs, entry)
    with users_code("the call"), profile.watching():
        arguments.pass_to(entry)


def _find(request: Request) -> FoundTarget:
    """A module that scripts its own model would stop at the first problem."""
    try:
        return request.find()
    except (ArgumentError, CompileError):
        earlier, os.environ["RECURSIVE_DISABLE"] = os.environ.get("RECURSIVE_DISABLE", ""), "1"
        try:
            return request.find()
        finally:
            os.environ["RECURSIVE_DISABLE"] = earlier


def _problems(
    target: FoundTarget, inputs: tuple[str, ...], profile: RunProfile
) -> Iterator[Problem]:
    """With no entry, each public method counts as one."""
    root, check_types = target.plain, target.request.check_types
    entries = target.entries or ([] if target.is_function else public_methods(type(root)))
    session = Session(Options(optimize=False, check_types=False))
    if issubclass(type(target.found), Handle):
        check_types &= target.found.__record__.session.options.check_types
    elif not target.is_function:
        with users_code("copying the model"), suppress(ScriptError):  # it is found again below
            conversion = Conversion(session)
            root = conversion.of_model(root)
            conversion.commit()
    if inputs:
        _watch_call(target, inputs, profile)
    yield from (found := find_problems(root, entries, profile, check_types))
    try:
        with users_code("scripting"):
            script(target.plain, methods=entries or target.methods or None, **vars(session.options))
    except CompileError as error:
        yield Problem(error)
    except ArgumentError as error:
        if not any(str(error).startswith(problem.error.message) for problem in found):
            yield Problem(CompileError(None, str(error).partition("\n")[0]))


def _diagnostic(problem: Problem, whole: Span | None, request: Request) -> dict[str, Any]:
    error, span = problem.error, problem.error.span or whole
    return {
        "file": terminal.short_path(span.source.path) if span else request.text,
        "line": span.line if span else 1,
        "column": span.column + 1 if span else 1,
        "message": reworded(error.message),
        "hint": error.hint and reworded(error.hint),
        "severity": "error" if problem.is_reached else "warning",
    }


def _line(diagnostic: dict[str, Any]) -> str:
    place = terminal.printable("{file}:{line}:{column}:".format(**diagnostic))
    label = click.style("warning: ", fg="yellow") * (diagnostic["severity"] == "warning")
    text = diagnostic["message"] + (f" ({diagnostic['hint']})" if diagnostic["hint"] else "")
    return f"{click.style(place, bold=True)} {label}{terminal.printable(text)}"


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
            _watch_call(target, inputs, profile)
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
