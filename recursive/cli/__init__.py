"""The `recursive` command. `docs/cli.md` describes it."""

import click

from recursive.cli import annotating, archives, benchmarking, checking, exporting, running
from recursive.cli.failures import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="recursive-script", prog_name="recursive")
def main() -> None:
    """Compile NumPy classes to native code, and see what the compiler makes of them.

    \b
      recursive check model.py:Net
      recursive explain model.py:Net 'float32[8,64]'
      recursive save model.py:Net -o net.rsm
      recursive run net.rsm images.npy -o scores.npy
    """


main.add_command(checking.check)
main.add_command(running.explain)
main.add_command(annotating.annotate)
main.add_command(archives.save)
main.add_command(running.run)
main.add_command(archives.inspect)
main.add_command(benchmarking.bench)
main.add_command(exporting.export)
