"""Whole plans on disk. A module that is run afresh, sharing nothing, stands for a new process."""

import gc
import io
import itertools
import os
import subprocess
import sys
import textwrap
import types
import weakref

import numpy as np
import pytest

import recursive
from recursive.binding import sharing
from recursive.core.base import entry_checks
from recursive.core.persistence import fingerprints
from recursive.core.runtime import plans
from recursive.core.support import versions

X = np.arange(1.0, 4.0)

MODEL = """
import dataclasses, enum, functools, math, types, typing
import numpy as np

SCALE, SHAPE, NAME, KIND, ACT = 2.0, (3, 1), "up", int | float, np.tanh
DTYPE, OFFSETS = np.dtype("f4"), np.ones(3)
settings = types.ModuleType("settings")
settings.gain = 3.0

def helper(x, shift=1.0, *, times=2):
    return (x + shift) * times

def other_helper(x, shift=1.0, *, times=2):
    return (x - shift) * times

def adder(amount):
    return lambda x: x + amount

add = adder(0.5)

def levels(high):
    return enum.Enum("Level", {"LOW": 1.0, "HIGH": high})

def pairs(default):
    @dataclasses.dataclass
    class Pair:
        first: float
        second: float = default
    return Pair

Level, Pair = levels(2.0), pairs(4.0)

class Base:
    bias = 0.25
    limit: typing.Final = 7.0

    def finish(self, x):
        return x + self.bias + self.limit

class Other:
    bias = limit = 0.0

    def finish(self, x):
        return -x

class Net(Base):
    def __init__(self):
        self.weight, self.calls, self.level = np.full(3, 0.5), 0, Level.HIGH

    @property
    def half(self):
        return self.weight / 2

    def forward(self, x):
        self.calls += 1
        x = add(helper(x * self.half)) * SCALE + OFFSETS + math.pi * settings.gain
        x = ACT(x / 100) * self.level.value + Pair(1.0).second + np.exp(x / 100)
        if NAME == "up" and isinstance(self.calls, KIND):
            x = x + 1
        return self.finish(x).astype(DTYPE).reshape(SHAPE)

make = Net
"""


class Starts:
    """Runs one file again and again, and counts what the compiler does for it."""

    def __init__(self, folder, monkeypatch):
        self.path, self.entries = folder / "model.py", folder / "cache" / "code"
        self.compiles = self.checks = 0
        monkeypatch.setenv("RECURSIVE_CACHE_DIR", str(folder / "cache"))
        monkeypatch.setenv("RECURSIVE_VERIFY", "0")
        for owner, name, counter in [
            (plans, "analyse", "compiles"),
            (entry_checks, "check_reach", "checks"),
        ]:
            monkeypatch.setattr(owner, name, self._counting(getattr(owner, name), counter))

    def _counting(self, function, counter):
        def counted(*args, **kwargs):
            setattr(self, counter, getattr(self, counter) + 1)
            return function(*args, **kwargs)

        return counted

    def write(self, source):
        self.path.write_text(textwrap.dedent(source))

    def module(self, change=""):
        """`change` is run after the file, whose text so stays the same."""
        module = types.ModuleType("model")
        module.__file__ = str(self.path)
        exec(compile(self.path.read_text(), str(self.path), "exec"), vars(module))
        exec(change, vars(module))
        return module

    def script(self, change="", **options):
        """The scripted model and its oracle."""
        sharing.forget()
        self.compiles = self.checks = 0
        fast, plain = (self.module(change).make() for _ in range(2))
        return recursive.script(fast, **options), getattr(plain, "forward", plain)

    def run(self, *calls, change="", **options):
        """How often it had to specialise."""
        fast, plain = self.script(change, **options)
        for arguments in calls:
            assert_same_outcome(fast, plain, *arguments)
        return self.compiles


def assert_same_outcome(fast, plain, *arguments):
    try:
        expected = plain(*arguments)
    except (IndexError, ValueError, ZeroDivisionError) as error:
        with pytest.raises(type(error)):
            fast(*arguments)
        return
    actual = fast(*arguments)
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)
    else:
        assert actual == expected


@pytest.fixture
def starts(tmp_path, monkeypatch):
    return Starts(tmp_path, monkeypatch)


@pytest.fixture
def warm(starts):
    starts.write(MODEL)
    assert starts.run((X,), require_native=True) == 1
    return starts


def test_a_second_start_neither_checks_nor_compiles(warm):
    fast, plain = warm.script(require_native=True)
    for _ in range(3):
        assert_same_outcome(fast, plain, X)
    assert (warm.compiles, warm.checks) == (0, 0)
    assert (fast.calls, fast.forward.misses, fast.forward.hits) == (3, 1, 2)
    assert recursive.explain(fast, X).fully_native


def test_other_weights_need_no_other_plan(warm):
    change = "OFFSETS *= 5; make = lambda: (it := Net(), it.weight.fill(9))[0]"
    assert warm.run((X,), change=change, require_native=True) == 0


CHANGES = [
    "helper = other_helper",
    "helper.__code__ = other_helper.__code__",
    "helper.__defaults__ = (5.0,)",
    "helper.__kwdefaults__['times'] = 3",
    "add = adder(8.0)",
    "SCALE = 2.5",
    "SCALE = 2",
    "SHAPE = (1, 3)",
    "NAME = 'down'",
    "KIND = str | float",
    "ACT = np.sin",
    "DTYPE = np.dtype('f8')",
    "OFFSETS = 1.5",
    "settings.gain = -3.0",
    "math = types.ModuleType('math'); math.pi = 3.0",
    "np = types.ModuleType('numpy'); vars(np).update(vars(__import__('numpy')), exp=ACT)",
    "isinstance = lambda *_: False; isinstance._recursive_ignore = True",
    "Level = levels(6.0)",
    "Pair = pairs(-4.0)",
    "Base.bias = 10.0",
    "Base.limit = 70.0",
    "Net.finish = Other.finish",
    "Net.half = 4.0",
    "Net = type('Net', (Other,), {k: v for k, v in vars(Net).items()}); make = Net",
]


def test_whatever_changes_between_starts_the_answer_is_pythons(starts):
    starts.write(MODEL)
    for change in CHANGES:
        starts.run((X,))  # which puts the unchanged plan back among the few that are kept
        starts.run((X,), change=change)
    assert starts.run((X,), change=CHANGES[-1]) == 0


FOLDED = """
import abc, dataclasses, enum

class Shape(abc.ABC):
    pass

class Tuned:
    gain = 2.0

class Level(Tuned, enum.Enum):
    LOW = 1

def options(default):
    @dataclasses.dataclass(kw_only=True)
    class Options:
        scale: float = default
    return Options

Options = options(3.0)

class Net:
    def forward(self, x):
        return x[0] * Options().scale * Level.gain + isinstance(self, (int, Shape))

make = Net
"""


@pytest.mark.parametrize(
    "change", ["Shape.register(Net)", "Tuned.gain = 5.0", "Options = options(7.0)"]
)
def test_a_plan_does_not_outlive_what_it_has_folded(starts, change):
    starts.write(FOLDED)
    assert [starts.run((X,), change=change, require_native=True) for _ in range(2)] == [1, 0]
    starts.run((X,), require_native=True)


def test_text_that_depends_on_the_process_is_not_folded(starts):
    starts.write("""
        import numpy as np

        def forward(x):
            return x + len("{!r}".format(np.float32(1))) + len("%r" % np.int8(1))

        make = lambda: forward
    """)
    starts.run((X,))
    with np.printoptions(legacy="1.25"):
        starts.run((X,))


def test_the_data_of_an_enum_is_read_at_each_call(starts):
    starts.write(FOLDED)
    fast, plain = starts.script(require_native=True)
    for gain in (2.0, 5.0):
        for forward in (fast.forward.original, plain):
            forward.__globals__["Tuned"].gain = gain
        assert_same_outcome(fast, plain, X)


def test_an_edited_file_is_compiled_again(warm):
    warm.write(MODEL.replace("(x + shift) * times", "(x + shift) / times"))
    assert [warm.run((X,), require_native=True) for _ in range(2)] == [1, 0]


def test_a_patched_library_is_noticed(warm, monkeypatch):
    monkeypatch.setattr(np, "exp", np.cos)
    assert warm.run((X,), require_native=True) == 1


def test_what_changes_after_a_warm_start_is_noticed(warm):
    fast, plain = warm.script(require_native=True)
    for change in ["", "SCALE = 9.0", "helper.__defaults__ = (3.0,)", "Base.finish = Other.finish"]:
        for forward in (fast.forward.original, plain):
            exec(change, forward.__globals__)
        assert_same_outcome(fast, plain, X)


@pytest.mark.parametrize("library", ["numpy", "llvmlite", "math", "recursive"])
def test_another_version_of_a_library_is_compiled_again(warm, monkeypatch, request, library):
    if library == "recursive":
        files = [*versions._own_files()]
        monkeypatch.setattr(versions, "_own_files", lambda: [*files[1:], (*files[0][:2], 0)])
    else:
        monkeypatch.setattr(sys.modules[library], "__version__", "99", raising=False)
    for remembered in (versions.of_environment, versions.of_module):
        remembered.cache_clear()
        request.addfinalizer(remembered.cache_clear)
    assert (warm.run((X,), require_native=True), warm.checks) == (1, 1)


@pytest.mark.parametrize("damage", ["truncated", "emptied", "flipped", "swapped"])
def test_damaged_entries_cost_a_recompile(warm, damage):
    warm.run((X,), change="ACT = np.sin", require_native=True)
    files = sorted(warm.entries.iterdir())
    contents = [file.read_bytes() for file in files]
    for file, own, another in zip(files, contents, [*contents[1:], contents[0]], strict=True):
        half = len(own) // 2
        flipped = own[:half] + bytes([own[half] ^ 1]) + own[half + 1 :]
        by_name = {"truncated": own[:half], "emptied": b"", "flipped": flipped, "swapped": another}
        file.write_bytes(by_name[damage])
    assert [warm.run((X,), require_native=True) for _ in range(2)] == [1, 0]


def test_entries_are_private_and_a_shared_folder_is_not_used(warm):
    assert {file.stat().st_mode & 0o777 for file in warm.entries.iterdir()} == {0o600}
    warm.entries.chmod(0o777)
    assert warm.run((X,), require_native=True) == 1


def test_an_entry_that_others_can_write_is_not_used(warm):
    for file in warm.entries.iterdir():
        file.chmod(0o666)
    assert [warm.run((X,), require_native=True) for _ in range(2)] == [1, 0]


LONG = "hunter2, and too long to be taken for a mode"


@pytest.mark.parametrize(
    ("result", "given", "is_stored"),
    [
        ("len(given)", "hunter2", False),
        ("len(given)", LONG, True),
        ("given == 'admin'", LONG, True),
        ("given == 'admin'", "admin", True),
        ("given == '\\t'", "\t", True),
        ("'Bearer ' + TOKEN.upper()", None, False),
        ("KEY", None, False),
        ("sum(given.values())", {"hunter2": 1.0}, False),
        ("len(given[int(x[0])])", ["hunter2", "hunter3"] * 20, False),
        ("word(int(x[0]))", None, True),
    ],
)
def test_no_string_that_is_data_goes_to_the_disk(starts, result, given, is_stored):
    starts.write(f"""
        def word(i, words=()):
            return words[i]
        make = lambda: lambda x, given: (x[0], {result})
    """)
    change = "TOKEN, KEY = 'hunter2', b'hunter2'\n"
    change += "word.__defaults__ = (tuple(f'hunter{i}' for i in range(99)),)"
    compiles = [starts.run((X, given), change=change, require_native=True) for _ in range(2)]
    assert not any(b"hunter" in file.read_bytes().lower() for file in starts.entries.iterdir())
    assert compiles == [1, 0 if is_stored else 1]


def test_later_plans_are_stored_too_and_are_as_general(starts):
    starts.write("""
        import numpy as np
        GAIN = 2.0
        def scale(x, n, by=3.0):
            return np.tanh(x) * n * by * GAIN
        make = lambda: scale
    """)
    calls = [(np.ones(size), size) for size in (2, 3, 4, 5)]
    assert starts.run(calls[0]) == 1
    assert starts.run(*calls) == 1
    assert starts.run(*calls) == 0
    assert starts.run(*calls, (np.ones((2, 2), "f4"), 0.5)) == 1


def test_example_inputs_find_their_plan(warm):
    fast, plain = warm.script(require_native=True, example_inputs=(X,))
    assert (warm.compiles, fast.forward.misses) == (0, 1)
    assert_same_outcome(fast, plain, X)
    assert (warm.compiles, fast.forward.misses) == (0, 1)


def test_the_checks_of_script_run_again_when_they_might_fail(warm):
    with pytest.raises(recursive.CompileError, match="@unused"):
        warm.script("__import__('recursive').unused(helper)", require_native=True)
    with pytest.raises(recursive.CompileError, match="no attribute `finish`"):
        warm.script("del Base.finish", require_native=True)


def test_a_plan_that_calls_python_is_still_refused_where_that_is_asked(starts):
    starts.write("""
        import numpy as np
        make = lambda: lambda x: np.unwrap(x * 2) + 1
    """)
    assert [starts.run((X,)) for _ in range(2)] == [1, 0]
    with pytest.raises(recursive.CompileError, match="require_native"):
        starts.run((X,), require_native=True)


EXITS = """
import collections
import numpy as np

Point = collections.namedtuple("Point", "x y")

def power(base, n):
    return 1 if n == 0 else base * power(base, n - 1)

class Counter:
    def __init__(self):
        self.total, self.seen = 1, [0, 0]

    def grow(self, by):
        self.total *= by
        return self.total

    def forward(self, x, picks):
        point, notes = Point(x[0], x[1]), {"count": 0}
        def pick(i):
            return x[i] + point.y
        found = 0.0
        for place, i in enumerate(picks):
            notes["count"] += 1
            self.seen[0] = place
            found += pick(i) + (self.grow(int(x[2])) > 0)
        return float(found), notes["count"], self.total, power(int(x[0]), int(picks[0]))

make = Counter
"""
USUAL = (X, np.array([2, 1]))
EXITING = [
    (np.array([1.0, 2.0, 2.0**40]), np.array([0, 1])),
    (X, np.array([1, 7])),
    (np.array([2.0**40, 2.0, 3.0]), np.array([2, 1])),
]


@pytest.mark.parametrize("exiting", EXITING, ids=["overflow", "error", "subroutine"])
def test_side_exits_after_a_warm_start(starts, exiting):
    starts.write(EXITS)
    assert starts.run(USUAL, require_native=True) == 1
    fast, plain = starts.script(require_native=True)
    assert_same_outcome(fast, plain, *USUAL)
    assert starts.compiles == 0
    starts.write("this is no longer the source")
    assert_same_outcome(fast, plain, *exiting)
    assert (fast.total, fast.seen) == (plain.__self__.total, plain.__self__.seen)


def test_a_line_that_only_python_can_run_is_free_until_it_is_reached(starts, capsys):
    starts.write("""
        def total(x):
            found = 0.0
            for i in range(len(x)):
                if x[i] < 0:
                    print("negative at", i)
                found += x[i]
            return float(found)
        make = lambda: total
    """)
    assert [starts.run((X,)) for _ in range(2)] == [1, 0]
    assert 0 < starts.run((X,), *[(-X,)] * 20) < 4
    assert capsys.readouterr().out == "".join(f"negative at {i}\n" for i in range(3)) * 40
    assert starts.run((X,)) == 0


def test_the_users_objects_are_named_and_never_copied(starts):
    starts.write("""
        import numpy as np
        LOG = [0.0]
        def note(x, memory=np.zeros(3), counts={"calls": 0}):
            memory += x
            counts["calls"] += 1
            LOG[0] = float(memory[0])
            return memory
        def outer(x):
            return note(x)
        make = lambda: outer
    """)
    starts.run((X,), require_native=True)
    fast, _ = starts.script(require_native=True)
    module = fast.original.__globals__
    memory, counts = module["note"].__defaults__
    assert fast(X) is memory and starts.compiles == 0
    assert (list(memory), counts, module["LOG"]) == (list(X), {"calls": 1}, [1.0])


def test_what_cannot_be_named_is_compiled_each_time(starts, monkeypatch):
    starts.write("""
        import numpy as np
        class Leaf:
            def apply(self, x):
                return x + 1
        class Net:
            def __init__(self):
                self.parts = [[Leaf()]]
            def forward(self, x):
                return self.parts[0][0].apply(x)
        make = Net
    """)
    monkeypatch.setattr(fingerprints, "MAX_OBJECTS", 0)
    assert [starts.run((X,)) for _ in range(2)] == [1, 1]


def test_a_warm_start_saves_the_same_archive(starts, tmp_path, monkeypatch):
    (tmp_path / "wide_helpers.py").write_text(
        "def twice(x):\n    return x * 2 if len(x) else f0()\n"
        + "".join(f"def f{i}():\n    return f{i + 1}()\n" for i in range(600)).replace(
            "f600", "int"
        )
    )
    monkeypatch.syspath_prepend(tmp_path)
    starts.write("""
        from wide_helpers import twice
        def outer(x):
            return twice(x)
        make = lambda: outer
    """)
    archives = []
    for checks in (1, 0):
        fast, _ = starts.script()
        assert starts.checks == checks
        recursive.save(fast, archive := io.BytesIO())
        archives.append(archive.getvalue())
    assert archives[0] == archives[1]


def test_a_fingerprint_runs_no_code_and_keeps_nothing_alive(starts):
    starts.write("""
        class Loud(list):
            def __iter__(self):
                raise AssertionError
            def __getattr__(self, name):
                raise AssertionError
        def first(x, unread):
            return x[0] * 2
        make = lambda: first
    """)
    for expected in (1, 0):
        fast, _ = starts.script()
        unread, x = fast.original.__globals__["Loud"]([1]), X.copy()
        assert (fast(x, unread), starts.compiles) == (2, expected)
        references = [weakref.ref(x), weakref.ref(unread)]
        del x, unread
        gc.collect()
        assert [reference() for reference in references] == [None, None]


PROGRAM = """
import functools, sys
import numpy as np
import recursive
import model

def passing(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)
    return wrapper

class Big(recursive.Module):
    def __init__(self):
        super().__init__()
        self.weight: np.ndarray = recursive.Parameter(np.full((300, 300), 0.01))

    @passing
    def forward(self, x, *, row=0):
        return np.sort(np.tanh(x @ self.weight), axis=1)[row, 0]

fast, plain = recursive.script(model.make()), model.make()
calls = [(np.arange(1.0, 4.0), np.array([2, 1])), (np.array([2.0**40, 2, 2**40]), np.array([2, 1]))]
assert fast(*calls[0]) == plain.forward(*calls[0]) and fast.total == plain.total
big = np.ones((300, 300))
assert abs(recursive.script(Big())(big) - Big().forward(big)) < 1e-12
print(*sys.modules)
assert fast(*calls[1]) == plain.forward(*calls[1])
"""
LLVM = "recursive.core.backends.llvm.capi"
COMPILER = ["libcst", LLVM]
COMPILER += [f"recursive.core.{name}" for name in ("ir", "frontend", "specialise", "rules")]
COMPILER += [f"recursive.core.{name}" for name in ("passes", "ops", "backends.cpython.lowering")]


def test_a_warm_process_imports_no_compiler_until_a_side_exit(starts):
    starts.write(EXITS)
    (main := starts.path.with_name("main.py")).write_text(PROGRAM)
    seeds = itertools.count(1)

    def imported():
        environment = os.environ | {"PYTHONHASHSEED": str(next(seeds))}
        modules = subprocess.check_output([sys.executable, main], env=environment, text=True)
        return {*modules.split()} & {*COMPILER}

    assert imported() == {*COMPILER}
    has_own_loader = sys.platform == "linux" and os.uname().machine == "x86_64"
    assert imported() == (set() if has_own_loader else {LLVM})
