"""The command `check`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from recursive.api.scripting import public_methods, script
from recursive.binding.conversion import Conversion
from recursive.binding.session import Options, Session
from recursive.checker.problems import Problem, find_problems
from recursive.checker.profiling import RunProfile
from recursive.checker.state import span_of_definition
from recursive.cli import options, terminal
from recursive.cli.targets import FoundTarget, Request
from recursive.cli.terminal import reworded, users_code
from recursive.cli.values import read_inputs
from recursive.core.ir import Span
from recursive.core.support.errors import ArgumentError, CompileError, ScriptError
from recursive.slots import Handle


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
    records = {tuple(it.values())[:4]: it for it in (_record(p, whole, request) for p in problems)}
    found = [records[key] for key in sorted(records)]
    errors = sum(record["severity"] == "error" for record in found)
    if as_json:
        terminal.echo_json(found)
    else:
        for record in found:
            terminal.echo(_line(record))
        counts = [(errors, "error"), (len(found) - errors, "warning")]
        summary = ", ".join(terminal.count(*pair) for pair in counts if pair[0])
        terminal.echo(summary or "no problems", err=bool(found))
    click.get_current_context().exit(1 if errors else 0)


def watch_call(target: FoundTarget, inputs: tuple[str, ...], profile: RunProfile) -> None:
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
        watch_call(target, inputs, profile)
    yield from (found := find_problems(root, entries, profile, check_types))
    try:
        with users_code("scripting"):
            script(target.plain, methods=entries or target.methods or None, **vars(session.options))
    except CompileError as error:
        yield Problem(error)
    except ArgumentError as error:
        if not any(str(error).startswith(problem.error.message) for problem in found):
            yield Problem(CompileError(None, str(error).partition("\n")[0]))


def _record(problem: Problem, whole: Span | None, request: Request) -> dict[str, Any]:
    error, span = problem.error, problem.error.span or whole
    return {
        "file": terminal.short_path(span.source.path) if span else request.text,
        "line": span.line if span else 1,
        "column": span.column + 1 if span else 1,
        "message": reworded(error.message),
        "hint": error.hint and reworded(error.hint),
        "severity": "error" if problem.is_reached else "warning",
    }


def _line(record: dict[str, Any]) -> str:
    place = terminal.printable("{file}:{line}:{column}:".format(**record))
    label = click.style("warning: ", fg="yellow") * (record["severity"] == "warning")
    text = record["message"] + (f" ({record['hint']})" if record["hint"] else "")
    return f"{click.style(place, bold=True)} {label}{terminal.printable(text)}"
