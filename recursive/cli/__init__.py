"""The `recursive` command. `docs/cli.md` describes it."""

import click

from recursive.cli import benchmarking, checking, commands
from recursive.cli.terminal import Commands

_ALL = [
    *(checking.check, commands.summary, commands.explain, commands.profile, checking.annotate),
    *(commands.save, commands.run, commands.inspect_archive, benchmarking.bench, commands.export),
]


@click.group(cls=Commands, commands=_ALL, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="recursive-script", prog_name="recursive")
def main() -> None:
    """Compile NumPy classes to native code, and see what the compiler makes of them.

    \b
      recursive check model.py:Net
      recursive explain model.py:Net 'float32[8,64]'
      recursive save model.py:Net -o net.rsm
      recursive run net.rsm images.npy -o scores.npy
    """
