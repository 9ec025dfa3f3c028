"""The commands that each call one function of the library, and print what it gives."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from recursive import archive
from recursive.api import profiling, summarising
from recursive.archive.summary import Summary, summarise
from recursive.binding.callables import ScriptCallable
from recursive.cli import options, terminal, values
from recursive.cli.targets import Request
from recursive.cli.terminal import Failure, users_code
from recursive.cli.values import Arguments, read_inputs
from recursive.core.support.errors import ArchiveError
from recursive.core.support.files import replacing
from recursive.exporting import to_native, to_onnx
from recursive.slots import Handle

if TYPE_CHECKING:
    from recursive.report import Report
    from recursive.report.summary import ModuleSummary


@options.command()
@click.option("-o", "--output", type=options.output_file, help="Write the result to .npy or .npz.")
@options.as_json
def run(request: Request, inputs: tuple[str, ...], output: str | None, as_json: bool) -> None:
    """Compile a model, call it once, and print the result."""
    if output:
        values.check_output(output)
    target = request.find()
    entry = target.entry(target.script())
    arguments = read_inputs(inputs, entry.original)
    with terminal.working("compiling and running"), users_code("the call"):
        result = arguments.pass_to(entry)
        shown = "" if output or as_json else repr(result)
    if output:
        values.write(result, output)
    if as_json:
        terminal.echo_json(values.as_json(result))
    elif not output:
        terminal.echo(terminal.printable(shown))


@options.command()
@options.html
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
    _show(report, html, as_json)
    if report.raises:
        click.get_current_context().exit(1)


@options.command()
@options.html
@options.as_json
def profile(request: Request, inputs: tuple[str, ...], html: str | None, as_json: bool) -> None:
    """Call a model many times, and show each line's share of the time."""
    target = request.find()
    entry = target.entry(target.script())
    arguments = read_inputs(inputs, entry.original)
    with terminal.working("compiling and running"), users_code("the call"):
        report = arguments.pass_to(functools.partial(profiling.profile, entry))
    _show(report, html, as_json)


@options.command(takes_inputs=False)
@options.html
@options.as_json
def summary(request: Request, html: str | None, as_json: bool) -> None:
    """Show a model's parameters, buffers, constants, attributes and entries."""
    if (target := request.find()).is_function:
        raise Failure(f"{request.text} is a function, which has no state", "try `explain`")
    scripted = target.script()
    if isinstance(scripted, ScriptCallable):
        scripted = scripted.session.handle_on(target.plain)
    _show(summarising.summary(scripted), html, as_json)


def _show(report: Report | ModuleSummary, html: str | None, as_json: bool) -> None:
    if html:
        with replacing(os.path.realpath(html)) as stream:
            stream.write(report.to_html().encode(errors="backslashreplace"))
    if as_json:
        terminal.echo_json(report.to_dict())
    else:
        terminal.echo(terminal.printable(str(report)))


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


@click.command("inspect")
@click.argument("file")
@options.as_json
def inspect_archive(file: str, as_json: bool) -> None:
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


def _axes(
    ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[int]]:
    axes: dict[str, list[int]] = {}
    for name, _, axis in (text.partition(":") for text in texts):
        if not axis.removeprefix("-").isdecimal():
            raise click.BadParameter("expected an argument and an axis, as in x:0")
        axes.setdefault(name, []).append(int(axis))
    return axes


@options.command()
@click.option("--onnx", type=options.output_file, help="Write an ONNX model.")
@click.option(
    "--dynamic",
    metavar="NAME:AXIS",
    multiple=True,
    callback=_axes,
    help="For ONNX: leave this axis of an argument free; may be repeated.",
)
@click.option(
    "--state", type=options.output_file, help="For ONNX: write the state inputs' values to an .npz."
)
@click.option(
    "--native", type=click.Path(file_okay=False), help="Write a C header and object file."
)
@click.option("--name", default="model", show_default=True, help="For C: the prefix of its names.")
@click.option("--triple", help="For C: the LLVM target, if not this machine's.")
@click.option("--cpu", help="For C: the CPU to use the instructions of, or `native`.")
def export(
    request: Request,
    inputs: tuple[str, ...],
    onnx: str | None,
    dynamic: dict[str, list[int]],
    state: str | None,
    native: str | None,
    name: str,
    triple: str | None,
    cpu: str | None,
) -> None:
    """Write a model in a form that runs with no Python.

    INPUT fixes the dtypes and shapes. For C, a copy of the model may be called once with it.
    """
    if not (onnx or native):
        raise click.UsageError("give --onnx FILE or --native FOLDER")
    if ((dynamic or state) and not onnx) or ((triple or cpu) and not native):
        raise click.UsageError("--dynamic and --state need --onnx; --triple and --cpu, --native")
    if state and not state.endswith(".npz"):
        raise click.UsageError("the name for --state must end in .npz")
    target = request.find()
    entry = target.entry(scripted := target.script())
    arguments = read_inputs(inputs, entry.original)
    arguments.pass_to(entry.admit)
    example: Any = _by_position(arguments, entry.original)
    if target.methods and issubclass(type(scripted), Handle):
        example = {target.methods[0]: example}
    if onnx:
        with terminal.working(f"writing {onnx}"):
            arrays = to_onnx(scripted, onnx, example, dynamic or None)
        terminal.echo(f"wrote {onnx}", err=True)
        if state:
            values.write(arrays, state)
        elif arrays:
            note = f"it also takes {', '.join(arrays)}; --state writes their values"
            terminal.echo(note, err=True)
    if native:
        with terminal.working(f"writing {native}"):
            to_native(scripted, native, example, name, triple, cpu=cpu)
        terminal.echo(f"wrote {name}.h and {name}.o in {native}", err=True)


def _by_position(arguments: Arguments, callee: Callable[..., Any]) -> tuple[Any, ...]:
    bound = arguments.pass_to(inspect.signature(callee).bind)
    if bound.kwargs:
        first = next(iter(bound.kwargs))
        raise Failure(f"an export takes its arguments in order, so `{first}` cannot go by keyword")
    return tuple(bound.args)
