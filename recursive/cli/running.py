"""The commands `run` and `explain`."""

from __future__ import annotations

import os

import click

from recursive.cli import options, results, terminal
from recursive.cli.failures import users_code
from recursive.cli.inputs import read_inputs
from recursive.cli.targets import Request
from recursive.core.support.files import replacing


@options.command()
@click.option("-o", "--output", type=options.output_file, help="Write the result to .npy or .npz.")
@options.as_json
def run(request: Request, inputs: tuple[str, ...], output: str | None, as_json: bool) -> None:
    """Compile a model, call it once, and print the result."""
    if output:
        results.check_output(output)
    target = request.find()
    entry = target.entry(target.script())
    arguments = read_inputs(inputs, entry.original)
    with terminal.working("compiling and running"), users_code("the call"):
        result = arguments.pass_to(entry)
        shown = "" if output or as_json else repr(result)
    if output:
        results.write(result, output)
    if as_json:
        terminal.echo_json(results.as_json(result))
    elif not output:
        terminal.echo(terminal.printable(shown))


@options.command()
@click.option("--html", type=options.output_file, help="Also write the report as a web page.")
@options.as_json
def explain(request: Request, inputs: tuple[str, ...], html: str | None, as_json: bool) -> None:
    """Show which lines run natively, and why the others do not.

    The model is not called. Exits with 1 if it would raise for any input of this kind.
    """
    target = request.find()
    entry = target.entry(target.script())
    arguments = read_inputs(inputs, entry.original)
    with terminal.working("compiling"):
        report = arguments.pass_to(entry.explain)
    if html:
        with replacing(os.path.realpath(html)) as stream:
            stream.write(report.to_html().encode(errors="backslashreplace"))
    if as_json:
        terminal.echo_json(report.to_dict())
    else:
        terminal.echo(terminal.printable(str(report)))
    if report.raises:
        click.get_current_context().exit(1)
