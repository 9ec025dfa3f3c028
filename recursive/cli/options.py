"""The arguments and options that several commands take."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from recursive.cli.targets import Request

Command = Callable[..., Any]
Names = tuple[str, ...]

_TARGET = """\b
TARGET is file.py:Name, package.module:Name, or an .rsm file. Name is an
instance, a function, or a class to call with no arguments."""
_INPUT = """\b
Each INPUT is an argument, and name=INPUT is one by keyword:
  x.npy, batch.npz   an array; one argument for each array
  'float32[8,64]'    random numbers, the same each time
  'float64([1,0,2])' these numbers
  3, -0.5, "'text'"  a Python literal"""

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
html = click.option(
    "--html", type=click.Path(dir_okay=False, writable=True), help="Also write it as a web page."
)
inputs = click.argument("inputs", metavar="[INPUT]...", nargs=-1)
output_file = click.Path(dir_okay=False, writable=True)


def command(takes_inputs: bool = True) -> Callable[[Command], click.Command]:
    """Make a command whose first parameter is the `Request` for its TARGET."""

    def make(function: Command) -> click.Command:
        @click.command(
            epilog=f"{_TARGET}\n\n{_INPUT}" if takes_inputs else _TARGET,
            # A negative number is no option. `values.py` refuses those that are.
            context_settings={"ignore_unknown_options": takes_inputs},
        )
        @click.argument("target")
        @click.option(
            "-m",
            "--method",
            metavar="NAME",
            multiple=True,
            help="An entry besides `forward`; may be repeated. INPUT goes to the first.",
        )
        @click.option(
            "--allow", metavar="MODULE", multiple=True, help="Let an archive's code use a module."
        )
        @click.option("--no-check-types", is_flag=True, help="Do not hold values to annotations.")
        @functools.wraps(inputs(function) if takes_inputs else function)
        def run(target: str, method: Names, allow: Names, no_check_types: bool, **rest: Any) -> Any:
            return function(Request(target, method, allow, not no_check_types), **rest)

        return run

    return make
