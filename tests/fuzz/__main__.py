"""The long run, as `make fuzz` starts it. Program number k is the one with the seed `seed + k`."""

import argparse
import functools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from fuzz.reduce import reduce
from fuzz.styles import FEATURES, ROUTES
from fuzz.tally import Tally
from fuzz.trial import tags
from fuzz.verdict import Verdict
from fuzz.worker import Worker

_PROGRESS_EVERY = 250


class Campaign:
    def __init__(self, seeds, options):
        self._seeds, self._options = iter(seeds), options
        self._lock, self._start = threading.Lock(), time.monotonic()
        self.tally = Tally()
        self.failed = []

    def run(self, jobs):
        with ThreadPoolExecutor(jobs) as pool:
            try:
                for job in [pool.submit(self._work) for _ in range(jobs)]:
                    job.result()
            finally:
                self._seeds = iter(())  # after Ctrl-C, start no more

    def _work(self):
        worker, options = Worker(), self._options
        while (seed := next(self._seeds, None)) is not None:
            start = time.monotonic()
            source = worker.write(seed, options.route, options.feature)
            if isinstance(source, Verdict):
                self._record(seed, "", source, 0.0)
                continue
            verdict = worker.check(source)
            seconds = time.monotonic() - start
            if verdict.fault and verdict.fault != "hang" and options.reduce:
                source = reduce(source, functools.partial(_fails_alike, worker, verdict))
                verdict = worker.check(source)
            self._record(seed, source, verdict, seconds)
        worker.close()

    def _record(self, seed, source, verdict, seconds):
        with self._lock:
            self.tally.add(tags(source) if source else [], verdict, seconds)
            if verdict.fault:
                self.failed.append(seed)
                print(f"--- seed {seed}\n{source}\n--- seed {seed}: {verdict.fault}", flush=True)
            if self.tally.rows["all"]["programs"] % _PROGRESS_EVERY == 0:
                print(self, flush=True)

    def __str__(self):
        programs, seconds = self.tally.rows["all"]["programs"], time.monotonic() - self._start
        return f"{programs} programs, {len(self.failed)} failed, in {seconds:.0f} s"


def _fails_alike(worker, original, source):
    return worker.check(source).fault.split("\n")[0] == original.fault.split("\n")[0]


def main():
    parser = argparse.ArgumentParser(prog="fuzz", description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    parser.add_argument("--reduce", action="store_true", help="make failing programs small")
    parser.add_argument(
        "--cache", default="", help="keep plans in this folder, so that a second run loads them"
    )
    for flag, choices in [("--route", ROUTES), ("--feature", FEATURES)]:
        names = [choice.name for choice in choices]
        parser.add_argument(flag, action="append", default=[], choices=names, help="only these")
    options = parser.parse_args()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers already fill the cores
    os.environ["RECURSIVE_CACHE_DIR"] = options.cache
    os.environ["RECURSIVE_VERIFY"] = "0" if options.cache else "1"  # it turns stored plans off
    campaign = Campaign(range(options.seed, options.seed + options.programs), options)
    campaign.run(options.jobs)
    print(f"{campaign.tally}\ndone: {campaign}")
    if campaign.failed:
        sys.exit(
            f"failing seeds: {sorted(campaign.failed)}\n"
            "to make one small: make fuzz FUZZ_SEED=<seed> FUZZ_PROGRAMS=1 FUZZ_FLAGS=--reduce"
        )


if __name__ == "__main__":
    main()
