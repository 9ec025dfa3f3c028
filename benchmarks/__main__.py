"""Time models under NumPy, `recursive` and the peers that are installed, and check their answers.

The exit status is 1 if a runner crashed or gave another answer than NumPy.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
from pathlib import Path

from benchmarks import cells, report
from benchmarks.runners import RUNNERS
from benchmarks.workloads import WORKLOADS

PAGE = cells.ROOT / "docs" / "performance.md"


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    usual = [name for name, runner in RUNNERS.items() if runner.is_default]
    for flag, names, default in (("--models", WORKLOADS, WORKLOADS), ("--runners", RUNNERS, usual)):
        listing = f"any of {', '.join(names)}"
        add(flag, nargs="+", choices=names, default=default, metavar="NAME", help=listing)
    add("--cpus", type=int, metavar="N", help="keep every runner on N CPUs (Linux)")
    add("--seconds", type=float, default=0.4, help="how long to time each cell (default: 0.4)")
    add("--write", nargs="?", const=PAGE, type=Path, metavar="PAGE", help=f"update {PAGE.name}")
    options = parser.parse_args(argv)

    if not 0 <= options.seconds < math.inf:
        parser.error("--seconds must be a finite number, and not negative")
    if options.write:
        if "recursive" not in options.runners:
            parser.error("--write needs `recursive` among the runners")
        try:
            report.check_page(options.write)
        except (OSError, ValueError) as error:
            parser.error(str(error))
    if options.cpus is not None:
        if not hasattr(os, "sched_setaffinity"):
            parser.error("--cpus works only on Linux")
        allowed = sorted(os.sched_getaffinity(0))
        if not 1 <= options.cpus <= len(allowed):
            parser.error(f"--cpus must be from 1 to {len(allowed)}")
        os.sched_setaffinity(0, allowed[: options.cpus])  # the cells inherit it
    return options


def measure_row(model: str, runners: list[str], seconds: float) -> report.Row:
    row: report.Row = {}
    reference = None
    for runner in runners:
        if reason := RUNNERS[runner].reason_to_skip(model):
            row[runner] = reason
            continue
        try:
            figures, results = cells.run(model, runner, seconds)
            if runner == "numpy":
                reference = results
            if reference is None:
                raise cells.CellError("NumPy gave no results to check against")
            cells.check(results, reference)
            row[runner], outcome = figures, f"{report.rounded(1e6 * figures.per_call)} µs"
        except cells.CellError as error:
            row[runner], outcome = report.FAILED, f"{report.FAILED}: {error}"
        print(f"{model:<11}{runner:<15}{outcome}", file=sys.stderr, flush=True)
    return row


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    runners = [name for name in RUNNERS if name == "numpy" or name in options.runners]
    rows = {
        model: measure_row(model, runners, options.seconds)
        for model in WORKLOADS
        if model in options.models
    }
    sections = report.sections(rows)
    print(*sections.values(), sep="\n\n")
    if any(report.FAILED in row.values() for row in rows.values()):
        if options.write:
            print(f"{options.write} is unchanged, because a cell failed", file=sys.stderr)
        return 1
    if options.write:
        report.write(options.write, sections, rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
