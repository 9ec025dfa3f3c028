"""Writes and checks programs in a process that may crash or hang."""

import faulthandler
import gc
import multiprocessing
import traceback
import warnings

from fuzz.programs import program
from fuzz.trial import check
from fuzz.verdict import Verdict

_PATIENCE = 120
"""Seconds for one program."""
_REQUESTS_PER_PROCESS = 2000


class Worker:
    """Starts another process when the last one has died."""

    def __init__(self):
        self._process, self._uses = None, 0

    def write(self, *arguments):
        """The source, or a verdict on the fuzzer itself. Writing a program runs it."""
        return self._ask(program, *arguments)

    def check(self, source):
        return self._ask(check, source)

    def _ask(self, *request):
        if self._process is None:
            self._start()
        self._uses += 1
        try:
            self._pipe.send(request)
            if self._pipe.poll(_PATIENCE):
                answer = self._pipe.recv()
                if self._uses == _REQUESTS_PER_PROCESS:
                    self.close()
                return answer
            fault = "hang"
        except (EOFError, ConnectionError):
            self._process.join()
            fault = f"crash\nexit code {self._process.exitcode}"
        self.close()
        return Verdict(fault)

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
        function, *arguments = pipe.recv()
        try:
            pipe.send(function(*arguments))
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
