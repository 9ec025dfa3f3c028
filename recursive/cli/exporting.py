"""The command `export`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import click

from recursive.cli import options, results, terminal
from recursive.cli.failures import Failure
from recursive.cli.inputs import Arguments, read_inputs
from recursive.cli.targets import Request
from recursive.exporting import to_onnx
from recursive.exporting.native import to_native
from recursive.slots import Handle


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

    INPUT fixes the dtypes and shapes. The model is not called.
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
            values = to_onnx(scripted, onnx, example, dynamic or None)
        terminal.echo(f"wrote {onnx}", err=True)
        if state:
            results.write(values, state)
        elif values:
            terminal.echo(
                f"it also takes {', '.join(values)}; --state writes their values", err=True
            )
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
