"""The long run, as `make fuzz` starts it. Program number k is the one with the seed `seed + k`."""

import argparse
import collections
import functools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from fuzz.programs import program
from fuzz.reduce import reduce
from fuzz.trial import Worker

_PROGRESS_EVERY = 250


class Campaign:
    def __init__(self, seeds, reduces):
        self._seeds, self._reduces = iter(seeds), reduces
        self._lock, self._start = threading.Lock(), time.monotonic()
        self.counts = collections.Counter()
        self.failed = []

    def run(self, jobs):
        with ThreadPoolExecutor(jobs) as pool:
            try:
                for job in [pool.submit(self._work) for _ in range(jobs)]:
                    job.result()
            finally:
                self._seeds = iter(())  # after Ctrl-C, start no more

    def _work(self):
        worker = Worker()
        while (seed := next(self._seeds, None)) is not None:
            source = program(seed)
            verdict = worker.check(source)
            if verdict.fault and verdict.fault != "hang" and self._reduces:
                source = reduce(source, functools.partial(_fails_alike, worker, verdict))
                verdict = worker.check(source)
            self._record(seed, source, verdict)
        worker.close()

    def _record(self, seed, source, verdict):
        with self._lock:
            self.counts.update(
                programs=1,
                compared=int(verdict.calls > 0),
                native=verdict.fully_native,
                calls=verdict.calls,
                raised=verdict.raised,
            )
            if verdict.fault:
                self.failed.append(seed)
                print(f"--- seed {seed}\n{source}\n--- seed {seed}: {verdict.fault}", flush=True)
            if self.counts["programs"] % _PROGRESS_EVERY == 0:
                print(self, flush=True)

    def __str__(self):
        counts = self.counts
        return (
            f"{counts['programs']} programs, {len(self.failed)} failed, "
            f"in {time.monotonic() - self._start:.0f} s; {counts['compared']} compared, "
            f"{counts['native'] / max(counts['compared'], 1):.0%} of them fully native; "
            f"{counts['calls']} calls, {counts['raised'] / max(counts['calls'], 1):.0%} raised"
        )


def _fails_alike(worker, original, source):
    return worker.check(source).fault.split("\n")[0] == original.fault.split("\n")[0]


def main():
    parser = argparse.ArgumentParser(prog="fuzz", description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    parser.add_argument("--reduce", action="store_true", help="make failing programs small")
    options = parser.parse_args()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers already fill the cores
    os.environ["RECURSIVE_CACHE_DIR"] = ""  # no program is compiled twice
    campaign = Campaign(range(options.seed, options.seed + options.programs), options.reduce)
    campaign.run(options.jobs)
    print(f"done: {campaign}")
    if campaign.failed:
        sys.exit(
            f"failing seeds: {sorted(campaign.failed)}\n"
            "to make one small: make fuzz FUZZ_SEED=<seed> FUZZ_PROGRAMS=1 FUZZ_FLAGS=--reduce"
        )


if __name__ == "__main__":
    main()
