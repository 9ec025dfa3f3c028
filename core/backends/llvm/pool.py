"""The thread pool, written in LLVM IR since users have no C compiler.

    int run(task, context, count, scratch_bytes, is_large)

calls `task(context, index, scratch)` for each index below `count`, and gives 0, or -1 if there is
no memory for the scratch. Each thread has its own scratch, and starts on its own share of the
indices, so that it meets the same data on each call. Then it helps the others.

The caller works too, and waits only for threads that have joined in, so one that the system has no
time for holds nothing up. If one is stopped halfway, the machine is busy, and for a while callers
work alone. So does any caller that finds the pool in use. Idle workers yield briefly, then sleep.
"""

from __future__ import annotations

import enum
import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from recursive.core.backends.llvm import emit, ir, jit, pool_state
from recursive.core.backends.llvm.emit import I32, I64, POINTER, VOID, Code, Local, Pointer, Reg
from recursive.core.backends.llvm.instructions import Builder
from recursive.core.backends.llvm.linker import Import
from recursive.core.support import threads

RUN = "recursive.run"
_WORD = emit.llvm_type(I64)

_STATE, _LIMIT = "recursive.pool", "recursive.thread_limit"
_LINE = 8
"""Words in a cache line."""
_OPEN, _GENERATION = 1 << 31, 1 << 32
_YIELDS_BEFORE_SLEEP = 400
_SPINS_BEFORE_YIELDING = 1 << 18
"""On a busy machine, a caller that yields loses its turn for milliseconds."""
_STALL_NANOSECONDS, _REST_AFTER_STALL = 1_000_000, 16
"""A wait this much longer than two tasks is a stall. The pool then rests for a multiple of it."""
_KEPT_SCRATCH = 4 << 20
"""For each thread. More than this is freed after the call."""


class _Word(enum.IntEnum):
    """Places in the pool's state, which starts as zeros."""

    GATE = 0
    """The number of the job times `_GENERATION`, plus `_OPEN`, plus the workers inside."""
    TASK, CONTEXT, COUNT, THREADS, SCRATCH, STRIDE = range(1, 7)
    IS_TAKEN, WORKERS, SLEEPERS, KEPT, KEPT_BYTES, ALONE_UNTIL = range(_LINE, _LINE + 6)
    MUTEX = 2 * _LINE
    CONDITION = 4 * _LINE
    NEXT = 6 * _LINE
    """A line for each thread, with the next index of its share."""


_STATE_BYTES = 8 * (_Word.NEXT + _LINE * threads.MAX_THREADS)


class _Pool:
    """The state, as one function under construction sees it."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self._start = _external(code, _STATE)

    def __getitem__(self, word: _Word) -> Pointer:
        return self._start + word

    def peek(self, word: _Word) -> Reg:
        value = self.code.builder.load_atomic(self[word].ir, _WORD)
        return Reg(self.code, value, I64)

    def update(self, operation: str, place: Pointer, amount: int) -> Reg:
        """Atomically. Gives what was there before."""
        before = self.code.builder.atomic_rmw(operation, place.ir, _WORD(amount))
        return Reg(self.code, before, I64)

    def nanoseconds(self) -> Reg:
        now = self.code.stack(I64, 2)
        self.code.number("clock_gettime", self.code.constant(time.CLOCK_MONOTONIC, I32), now)
        return now.load() * 1_000_000_000 + (now + 1).load()

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.code.number("pthread_mutex_lock", self[_Word.MUTEX])
        yield
        self.code.number("pthread_mutex_unlock", self[_Word.MUTEX])


def _external(code: Code, name: str) -> Pointer:
    found = code.module.globals.get(name) or ir.Variable(code.module, name, _WORD)
    return Pointer(code, found, I64)


def _share(pool: _Pool, thread: Reg) -> Reg:
    """Where the indices of this thread start."""
    return pool[_Word.COUNT].load() * thread // pool[_Word.THREADS].load()


def _work(pool: _Pool, own: Reg) -> None:
    code, count = pool.code, pool[_Word.THREADS].load()
    task, context = pool[_Word.TASK].load_pointer(), pool[_Word.CONTEXT].load_pointer()
    scratch = pool[_Word.SCRATCH].load_pointer() + own * pool[_Word.STRIDE].load()
    with code.range(0, count) as distance:
        thread = (own + distance) % count
        stop, counter = _share(pool, thread + 1), pool[_Word.NEXT] + thread * _LINE
        with code.loop() as leave_if:
            leave_if((index := pool.update("add", counter, 1)) >= stop)
            code.call_at(task, VOID, context, index, scratch)


def _emit_worker(module: ir.Module) -> ir.Function:
    function = ir.Function(module, "worker", POINTER, [POINTER])
    pool = _Pool(code := Code(function))
    own, seen = Pointer(code, function.args[0]).address, Local(code.index(0))

    def has_news() -> Reg:
        return (pool.peek(_Word.GATE) // _GENERATION).ne(seen.get())

    patience = Local(code.index(_YIELDS_BEFORE_SLEEP))
    with code.loop():
        with code.loop() as leave_if:
            leave_if(has_news() | patience.get().eq(0))
            patience.set(patience.get() - 1)
            code.number("sched_yield")
        with code.when(~has_news()), pool.locked():
            pool.update("add", pool[_Word.SLEEPERS], 1)
            with code.loop() as leave_if:
                leave_if(has_news())
                code.number("pthread_cond_wait", pool[_Word.CONDITION], pool[_Word.MUTEX])
            pool.update("sub", pool[_Word.SLEEPERS], 1)
        gate = pool.update("add", pool[_Word.GATE], 1)
        seen.set(gate // _GENERATION)
        is_needed = own < pool.peek(_Word.THREADS)
        with code.when((gate & _OPEN).ne(0) & is_needed):
            _work(pool, own)
        pool.update("sub", pool[_Word.GATE], 1)
        patience.set(is_needed.select(code.index(_YIELDS_BEFORE_SLEEP), 0))
    code.builder.unreachable()
    return function


def _hire(pool: _Pool, wanted: Reg, worker: ir.Function) -> Reg:
    """Start the workers that are missing. Gives the threads that there are, up to `wanted`."""
    code, workers, null = pool.code, pool[_Word.WORKERS], pool.code.null()
    with code.loop() as leave_if:
        leave_if((own := workers.load() + 1) >= wanted)
        with code.when(own.eq(1)):
            code.number("pthread_mutex_init", pool[_Word.MUTEX], null)
            code.number("pthread_cond_init", pool[_Word.CONDITION], null)
        start = code.address_of(worker)
        leave_if(code.number("pthread_create", code.stack(I64, 1), null, start, null + own).ne(0))
        workers.store(own)
    return code.intrinsic("smin", workers.load() + 1, wanted)


def _run_together(pool: _Pool, count: Reg) -> None:
    code = pool.code
    with code.range(0, count) as thread:
        (pool[_Word.NEXT] + thread * _LINE).store(_share(pool, code.index(thread)))
    pool.update("add", pool[_Word.GATE], _GENERATION + _OPEN)
    with code.when(pool.peek(_Word.SLEEPERS) > 0), pool.locked():
        code.number("pthread_cond_broadcast", pool[_Word.CONDITION])
    start = pool.nanoseconds()
    _work(pool, code.index(0))
    pool.update("sub", pool[_Word.GATE], _OPEN)
    done, spins = pool.nanoseconds(), Local(code.index(0))
    with code.loop() as leave_if:
        leave_if((pool.peek(_Word.GATE) & (_OPEN - 1)).eq(0))
        spins.set(spins.get() + 1)
        with code.when(spins.get() > _SPINS_BEFORE_YIELDING):
            code.number("sched_yield")
    end, task = pool.nanoseconds(), (done - start) * count // pool[_Word.COUNT].load()
    with code.when(end - done > 2 * task + _STALL_NANOSECONDS):
        pool[_Word.ALONE_UNTIL].store(end + (end - done) * _REST_AFTER_STALL)


@contextmanager
def _memory(pool: _Pool, size: Reg, is_kept: Reg) -> Iterator[Pointer]:
    """`size` bytes, or null."""
    code, kept, capacity = pool.code, pool[_Word.KEPT], pool[_Word.KEPT_BYTES]
    memory = Local(code.null())
    with code.builder.if_else(is_kept.ir) as (reuse, borrow):
        with reuse:
            with code.when(capacity.load() < size):
                code.run("free", kept.load_pointer())
                kept.store_pointer(code.call("malloc", size))
                capacity.store(kept.load_pointer().is_null.select(0, size))
            memory.set(kept.load_pointer())
        with borrow:
            memory.set(code.call("malloc", size))
    yield memory.get()
    with code.when(~is_kept):
        code.run("free", memory.get())


def _emit_run(module: ir.Module) -> None:
    worker = _emit_worker(module)
    function = ir.Function(
        module, RUN, emit.llvm_type(I32), [POINTER, POINTER, _WORD, _WORD, _WORD]
    )
    pool = _Pool(code := Code(function))
    task, context = (Pointer(code, argument) for argument in function.args[:2])
    count, scratch_bytes, is_large = (Reg(code, argument, I64) for argument in function.args[2:])

    has_pool, team = pool.update("xchg", pool[_Word.IS_TAKEN], 1).eq(0), Local(code.index(1))
    may_share = has_pool & is_large.ne(0) & (count > 1)
    with code.when(may_share), code.when(pool.nanoseconds() >= pool[_Word.ALONE_UNTIL].load()):
        team.set(_hire(pool, code.intrinsic("smin", _external(code, _LIMIT).load(), count), worker))
    stride = (scratch_bytes + 63) & -64
    with _memory(pool, stride * team.get() + 64, has_pool & (stride <= _KEPT_SCRATCH)) as memory:
        scratch = memory.aligned(64)
        with code.when(~memory.is_null & team.get().eq(1)), code.range(0, count) as index:
            code.call_at(task, VOID, context, code.index(index), scratch)
        with code.when(~memory.is_null & (team.get() > 1)):
            for name, pointer in {"TASK": task, "CONTEXT": context, "SCRATCH": scratch}.items():
                pool[_Word[name]].store_pointer(pointer)
            for name, number in {"COUNT": count, "THREADS": team.get(), "STRIDE": stride}.items():
                pool[_Word[name]].store(number)
            _run_together(pool, team.get())
    with code.when(has_pool):
        pool.update("xchg", pool[_Word.IS_TAKEN], 0)
    code.give(-memory.is_null.cast(I32))


@functools.cache
def start_compiling() -> Callable[[], Import]:
    """Gives a function that waits for `run`."""
    _emit_run(module := ir.Module())
    (translation := jit.Translation(module)).start()

    @functools.cache
    def finish() -> Import:
        state = Import(_STATE, pool_state.address_of_state, (_STATE_BYTES,))
        code = translation.load(RUN, imports=(state, Import(_LIMIT, pool_state.address_of_limit)))
        return Import(RUN, pool_state.start, (code,))

    return finish


def new_task(code: Code) -> ir.Function:
    """A function that `run` can call."""
    parameters = POINTER, _WORD, POINTER
    return emit.new_function(code.module, code.module.get_unique_name("task"), VOID, parameters)


def capture(code: Code, task: ir.Function) -> Pointer:
    """The task's context: a word for each value of `code` that it uses, and loads by that name."""
    passed = task.free_values()
    context, start = code.stack(I64, len(passed)), Builder(task.entry)
    with start.goto_block(task.entry):
        for position, value in enumerate(passed):
            code.builder.store(value, (context + position).ir)
            start.load_as(value, start.gep(task.args[0], _WORD(position), _WORD))
    return context
