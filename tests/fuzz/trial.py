"""Checks one program, here or in a process that may crash or hang."""

import contextlib
import faulthandler
import gc
import hashlib
import linecache
import multiprocessing
import sys
import traceback
import types
import warnings
from dataclasses import dataclass

from differential import assert_same_behaviour, everything_is_large
from fuzz.exactness import count_exact_calls

_PATIENCE = 120
"""Seconds for one program."""
_PROGRAMS_PER_PROCESS = 500


@dataclass(frozen=True)
class Verdict:
    fault: str = ""
    """Empty if the tiers agree. The first line says what kind of fault it is."""
    calls: int = 0
    raised: int = 0
    fully_native: bool = False


def check(source):
    """Raises unless the tiers agree on every call that has only one right answer."""
    if not (count := count_exact_calls(source)):
        return Verdict()
    name = f"program_{hashlib.sha1(source.encode()).hexdigest()[:8]}"
    path = f"<{name}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    module = sys.modules[name] = types.ModuleType(name)
    try:
        exec(compile(source, path, "exec"), vars(module))
        with everything_is_large() if int(name[-1], 16) % 2 else contextlib.nullcontext():
            summary = assert_same_behaviour(module.Model, lambda: module.calls()[:count])
    finally:
        del sys.modules[name]
    return Verdict("", count, sum(map(bool, summary.raised)), summary.fully_native)


class Worker:
    """Checks programs in a process of its own, and starts another when that one dies."""

    def __init__(self):
        self._process, self._uses = None, 0

    def check(self, source):
        if self._process is None:
            self._start()
        self._uses += 1
        try:
            self._pipe.send(source)
            verdict = self._pipe.recv() if self._pipe.poll(_PATIENCE) else Verdict("hang")
        except (EOFError, ConnectionError):
            self._process.join()
            verdict = Verdict(f"crash\nexit code {self._process.exitcode}")
        if verdict.fault.startswith(("hang", "crash")) or self._uses == _PROGRAMS_PER_PROCESS:
            self.close()
        return verdict

    def close(self):
        if self._process:
            self._process.kill()
            self._process.join()
        self._process, self._uses = None, 0

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()


def _serve(pipe):
    faulthandler.enable()
    warnings.simplefilter("ignore", SyntaxWarning)  # from what the reducer tries
    gc.set_threshold(200_000)  # compiling makes many objects, and few of them are garbage yet
    while True:
        source = pipe.recv()
        try:
            pipe.send(check(source))
        except Exception as error:
            details = "".join(traceback.format_exception(error, limit=-6))
            pipe.send(Verdict(f"{_kind(error)}\n{details}"))


def _kind(error):
    """The same for a program and for smaller ones with its fault."""
    if cause := error.__cause__:
        return f"{_kind(cause)} while comparing"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_users = frame.filename.startswith("<")
    return type(error).__name__ + ("" if is_users else f" in {frame.name}")
