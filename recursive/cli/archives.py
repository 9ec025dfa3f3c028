"""The commands `save` and `inspect`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator

import click

from recursive import archive
from recursive.archive.summary import Summary, summarise
from recursive.cli import options, terminal
from recursive.cli.failures import Failure
from recursive.cli.targets import Request
from recursive.core.support.errors import ArchiveError


@options.command(takes_inputs=False)
@click.option("-o", "--output", required=True, type=options.output_file, help="The .rsm to write.")
def save(request: Request, output: str) -> None:
    """Write a model's code and state as one archive."""
    if output.endswith(".py"):
        raise Failure(f"cannot write an archive to {output}: that is the name of a source file")
    scripted = request.find().script()
    with terminal.working(f"writing {output}"):
        archive.save(scripted, output)
    terminal.echo(f"saved {output} ({terminal.size(os.path.getsize(output))})", err=True)


@click.command()
@click.argument("file")
@options.as_json
def inspect(file: str, as_json: bool) -> None:
    """Show an archive's tree, sizes, schemas and needed permissions.

    Nothing in it is loaded or run, and none of the modules that need a permission is imported.
    """
    try:
        summary = summarise(file)
    except ArchiveError as error:
        raise Failure(f"{file}: {error}") from error
    if as_json:
        terminal.echo_json(dataclasses.asdict(summary))
    else:
        terminal.echo(terminal.printable("\n".join(_lines(file, summary))))


def _lines(file: str, summary: Summary) -> Iterator[str]:
    sizes = ", ".join(f"{part} {terminal.size(size)}" for part, size in summary.sizes.items())
    yield f"{file}: format version {summary.version}; {sizes}"
    yield "\nTree"
    for part in summary.tree:
        facts = [part.type]
        facts += [part.kind, terminal.size(part.bytes)] if part.kind != "module" else []
        yield f"  {'  ' * part.depth}{part.name}{': ' * bool(part.name)}{', '.join(facts)}"
    yield "\nSchemas"
    yield from (f"  {schema}" for schema in summary.schemas)
    yield "\nPermissions"
    for need in summary.permissions:
        aside = "" if need.is_for_entries else " (not for the entries)"
        yield f"  --allow {need.module}{aside}: {', '.join(need.uses)}"
    if not summary.permissions:
        yield "  none needed"
    if summary.extra_files:
        yield "\nExtra files"
        yield from (f"  {name}, {terminal.size(n)}" for name, n in summary.extra_files.items())
