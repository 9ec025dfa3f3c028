"""Quick code, which serves until its module proves hot and another thread has optimised that.

LLVM translates a module as it stands in a seventh of the time that it needs to optimise it. Both
tiers come from one text, which leaves LLVM no freedom in rounding, so no result depends on which
of them runs. Calls reach quick code through gates, which later lead to the optimised code.

A call that turns out long changes tiers at a safepoint: see `osr.py`.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import ctypes
import enum
import functools
import os
import sys
import threading
import weakref
import zlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from recursive.core.backends.llvm import abi, elf, linker
from recursive.core.backends.llvm.linker import Import, Loaded
from recursive.core.support import disk
from recursive.core.support.locking import COMPILER
from recursive.core.support.switches import is_on

T = TypeVar("T")

STATE = "tier.state"
"""A variable that points to the `Word`s in quick code, and is a null constant in optimised code."""
ONLY_QUICK = ";quick "
"""Starts a line that is a comment to the optimiser."""
MOST_PATIENCE = 100
"""Code is hot after so many calls, however short they are."""

_GRACE = 10
"""Times its patience."""
_MAX_RECENT = 512
_STACK_BYTES = 16 << 20
_LONGEST_WAIT = 10
"""Seconds. The collector may have the other thread run a `__del__` that needs the caller's lock."""

_OPTIMISER = threading.RLock()
"""Held while LLVM works in the background. Its holder never waits for the compiler's lock."""
_STACK_SIZE = threading.RLock()
"""Held while the size for new threads is ours."""
_has_exited = False
_recent: OrderedDict[str, bytes] = OrderedDict()
_unsaved: dict[str, bytes] = {}
"""Optimised code is used first and saved later, as each system call can cost a wait for the GIL."""
_quick: weakref.WeakValueDictionary[tuple[object, ...], QuickCode] = weakref.WeakValueDictionary()


class Word(enum.IntEnum):
    COUNTDOWN, IS_HOT = range(2)
    GRACE = 2
    """The calls of hot code after which one waits, so that steady speed comes at a known count."""
    START = 3
    """A builtin that has another thread optimise the module."""
    FINISH = 4
    """A function that waits for the optimised code, or null once that has been tried."""
    RESUMPTION = 5
    """A function that gives the address of one, or 0, for the number of a block."""


class Source(NamedTuple):
    """All that any process needs to optimise a module."""

    key: str
    """A digest of its text and of the toolchain."""
    compressed_text: bytes
    exports: tuple[str, ...]
    variables: tuple[str, ...]
    imports: tuple[Import, ...]
    patience: int
    """The counted calls after which it is hot."""

    @property
    def text(self) -> str:
        return zlib.decompress(self.compressed_text).decode()


def for_quick_code(text: str) -> str:
    return text.replace("\n" + ONLY_QUICK, "\n") + f"@{STATE} = global ptr null\n"


def for_optimiser(text: str) -> str:
    return text + f"@{STATE} = private constant ptr null\n"


def object_file(key: str, generate: Callable[[], bytes]) -> bytes:
    """The code for `key`, from memory or from the disk if it is there."""
    return _remembered(key, _recent.pop(key, b"") or disk.cached(key, generate))


def has_object_file(key: str) -> bool:
    return key in _recent or disk.read(key) is not None


def _remembered(key: str, code: bytes) -> bytes:
    _recent[key] = code
    if len(_recent) > _MAX_RECENT:
        _recent.popitem(last=False)
    return code


def link(source: Source, quick_code: Callable[[], bytes] | bytes) -> Loaded:
    """The best code that there is for a module."""
    with COMPILER:
        if found := _quick.get(identity := (source.key, source.exports, source.imports)):
            return found
        if code := _recent.get(source.key) or disk.read(source.key):
            return linker.link(code, source.exports, source.imports)
        code = quick_code if isinstance(quick_code, bytes) else quick_code()
        loaded = _quick[identity] = QuickCode(source, code)
    if is_on("NO_QUICK_CODE"):  # a process without the switch has stored it
        loaded.optimise()
    return loaded


class QuickCode(Loaded):
    """Its `addresses` are those of its gates, and later those of the optimised code."""

    def __init__(self, source: Source, code: bytes) -> None:
        self._source, self._is_pending = source, True
        self._gates = elf.Gates(len(source.exports))
        gates = self._gates.addresses
        symbols = linker.resolve(source.imports) | dict(zip(source.exports, gates, strict=True))
        names = STATE, *source.exports, *source.variables
        (state, *addresses), memory = elf.load(code, names, symbols)
        self._gates.aim(addresses[: len(gates)])
        self._variables = dict(zip(source.variables, addresses[len(gates) :], strict=True))
        self._mappings = [memory]
        self._fields: list[tuple[weakref.ref[object], int, int]] = []
        super().__init__((source, code), gates, self._mappings)

        self._finish = functools.partial(_finish, reference := weakref.ref(self))
        self._resume = functools.partial(_resumption, reference)
        self._resumptions: dict[int, int] = {}
        work = functools.partial(_unless_failing, functools.partial(_optimise_and_save, reference))
        self._start = functools.partial(_thread.start_new_thread, _start_thread, (work,))
        counts = source.patience, False, _GRACE * source.patience
        callables = map(id, (self._start, self._finish, self._resume))
        self._words = (ctypes.c_int64 * len(Word))(*counts, *callables)
        abi.set_word(state, ctypes.addressof(self._words))

    def __reduce__(self) -> tuple[Any, ...]:
        return link, self._recipe

    def keep_up_to_date(self, owner: object, field: int, export: int) -> None:
        if self._is_pending:
            self._fields.append((weakref.ref(owner), field, export))

    @property
    def is_due(self) -> bool:
        return self._is_pending and bool(self._words[Word.IS_HOT])

    def hasten(self) -> None:
        if self._is_pending and not self.is_due:
            self._words[Word.IS_HOT], self._words[Word.COUNTDOWN] = True, self._words[Word.GRACE]
            with contextlib.suppress(RuntimeError):  # there is no thread to be had
                self._start()

    def optimise(self) -> None:
        """Its libraries go first, so that it can call them past their gates."""
        source = self._source
        with _OPTIMISER:
            if not self._is_pending or _is_exiting():
                return
            for library in linker.libraries(source.imports):
                if isinstance(library, QuickCode):
                    library.optimise()
            with contextlib.suppress(elf.CannotLoad):
                code = _recent.get(source.key) or _optimised(source.text)
                _unsaved[source.key] = _remembered(source.key, code)
                self._gates.aim(addresses := self._load(code, source.exports, {}))
                self.addresses = addresses
            self._is_pending = False
            self.wait_no_more()
            self._bypass_gates()

    def wait_no_more(self) -> None:
        self._words[Word.FINISH] = 0

    def _load(self, code: bytes, exports: tuple[str, ...], own: dict[str, int]) -> tuple[int, ...]:
        """It stays as long as the quick code does, since a call may be in either."""
        symbols = linker.resolve(self._source.imports) | self._variables | own
        addresses, memory = elf.load(code, exports, symbols)
        self._mappings.append(memory)
        return addresses

    def _bypass_gates(self) -> None:
        """Each costs a few nanoseconds."""
        while self._fields:
            reference, field, export = self._fields.pop()
            owner = reference()
            if owner is not None and abi.word_at(field) == self._gates.addresses[export]:
                abi.set_word(field, self.addresses[export])

    def resumption(self, block: int) -> int:
        """Its address, or 0 if the call must stay in quick code."""
        if block not in self._resumptions:
            try:
                self._resumptions[block] = self._load_resumption(block)
            except elf.CannotLoad:
                self._resumptions[block] = 0
        self.hasten()
        return self._resumptions[block]

    def _load_resumption(self, block: int) -> int:
        from recursive.core.backends.llvm import osr

        def generate() -> bytes:
            text = osr.resumption(self._source.text, f"b{block}")
            if code := _wait_for(lambda: _optimised(text)):
                return code
            raise elf.CannotLoad

        code = object_file(f"{self._source.key} from {block}", generate)
        gates = dict(zip(self._source.exports, self._gates.addresses, strict=True))
        return self._load(code, (osr.RESUME,), gates)[0]


def _optimised(text: str) -> bytes:
    with _OPTIMISER:  # which keeps a fork out of the import too
        if _is_exiting():
            raise elf.CannotLoad
        from recursive.core.backends.llvm import optimiser  # late: it brings in LLVM

        return optimiser.object_file(for_optimiser(text), optimiser.host_machine("background"))


def in_background(work: Callable[[], object]) -> None:
    """Have it done in turn with the optimiser's work, if there is a thread to be had."""

    def run() -> None:
        with _OPTIMISER:
            if not _is_exiting():
                work()

    if not _is_exiting():
        _start_thread(run)


def _start_thread(work: Callable[[], object]) -> bool:
    """LLVM needs a larger stack than the program may have chosen for its threads."""
    with _STACK_SIZE:
        chosen = _thread.stack_size(_STACK_BYTES)
        try:
            _thread.start_new_thread(work, ())
        except RuntimeError:
            return False
        finally:
            _thread.stack_size(chosen)
    return True


def _unless_failing(work: Callable[[], T]) -> T | None:
    """Quick code can go on, whatever is wrong. Not for a thread that runs signal handlers."""
    try:
        return work()
    except elf.CannotLoad:
        return None
    except Exception:
        if is_on("VERIFY"):
            raise
        return None


def _wait_for(work: Callable[[], T]) -> T | None:
    """Have another thread do it, if one can. None if it fails, or is stuck."""
    if _is_exiting():  # that thread might never run
        return None
    results, errors, done = list[T | None](), list[BaseException](), threading.Lock()

    def run() -> None:
        try:
            results.append(_unless_failing(work))
        except BaseException as error:
            errors.append(error)
        done.release()

    done.acquire()
    if _OPTIMISER._is_owned():  # type: ignore[attr-defined]
        return None  # this is a `__del__` or a signal handler, in the middle of other such work
    if not _start_thread(run):
        return work()
    done.acquire(timeout=_LONGEST_WAIT)
    if errors:
        raise errors.pop()
    return results[0] if results else None


def _finish(reference: weakref.ref[QuickCode]) -> None:
    if code := reference():
        _wait_for(functools.partial(_optimise_and_save, reference))
        code.wait_no_more()


def _optimise_and_save(reference: weakref.ref[QuickCode]) -> None:
    if code := reference():
        code.optimise()
    _save()


def _save() -> None:
    for key, code in _unsaved.copy().items():
        disk.write(key, code)
        _unsaved.pop(key, None)


def _resumption(reference: weakref.ref[QuickCode], block: int) -> int:
    return code.resumption(block) if (code := reference()) and not _is_exiting() else 0


def finish_hot_code() -> None:
    """Wait until all that has proved hot is optimised."""
    for reference in _quick.valuerefs():
        if (code := reference()) and code.is_due:
            _wait_for(code.optimise)


def _before_fork() -> None:
    """A child has none of the threads, and must not find LLVM in the middle of a module."""
    try:
        finish_hot_code()
    finally:
        COMPILER.acquire()  # always before the others
        _OPTIMISER.acquire()
        _STACK_SIZE.acquire()


def _after_fork() -> None:
    _STACK_SIZE.release()
    _OPTIMISER.release()
    COMPILER.release()


def _is_exiting() -> bool:
    """If one exit handler is the first to import this file, `_at_exit` never runs."""
    return _has_exited or sys.is_finalizing()


def _at_exit() -> None:
    """Leave hot code on the disk for the next process, and let no thread into LLVM as it closes."""
    global _has_exited
    try:
        if disk.is_in_use():
            finish_hot_code()
            _save()
    finally:
        _has_exited = True
        with _OPTIMISER:
            pass


atexit.register(_at_exit)
os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
