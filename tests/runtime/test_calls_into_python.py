"""A plan has Python run the lines that it cannot, and carries on."""

import contextlib
import functools
import io
import logging
import traceback

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive
from recursive.core.analysis.queries import all_nodes
from recursive.core.ops import checks, control, routines
from recursive.core.specialise.frames import Resume

X = np.arange(40.0) / 4
COUNT = 0


@pytest.fixture
def side_exits(monkeypatch):
    taken, resume = [], Resume.after_write_back
    monkeypatch.setattr(Resume, "after_write_back", lambda *it: taken.append(1) or resume(*it))
    return taken


def ops_of(fast, *args):
    """Those of the one plan that the call now has."""
    report = recursive.explain(fast, *args)
    assert report.to_dict()["is_one_plan"], report
    return [node.op for node in all_nodes(report.graph)]


def settled(function, *args):
    """The scripted function, after it has agreed with Python on a few calls."""
    fast = recursive.script(function)
    for _ in range(3):
        np.testing.assert_equal(fast(*args), function(*args))
    return fast


def watched(x, limit):
    level = 0.0
    for i in range(len(x)):
        level += 0.5 * (x[i] - level)
        if level > limit:
            print(f"{i}: {level:.2f}", "is high")
    return level


def test_a_branch_that_is_never_taken_has_only_an_exit():
    ops = ops_of(fast := settled(watched, X, 1e9), X, 1e9)
    assert checks.EXIT in ops and routines.PYTHON_CALL not in ops
    lines = recursive.explain(fast, X, 1e9).to_dict()["functions"][0]["lines"]
    assert [line["mark"] for line in lines[2:6]] == ["native"] * 3 + ["numpy"]


def test_a_branch_that_is_taken_becomes_one_call(capsys, side_exits):
    watched(X, 8.0)
    expected, fast = capsys.readouterr().out, recursive.script(watched)
    for _ in range(3):
        fast(X, 8.0)
        assert capsys.readouterr().out == expected
    assert len(side_exits) == 1
    assert ops_of(fast, X, 8.0).count(routines.PYTHON_CALL) == 1


def test_compiling_and_explaining_call_nothing():
    seen = []

    def noting(x):
        for i in range(len(x)):
            x[i] = x[i] * x[i] + 1
            if i % 2:
                seen.append(str(i))

    recursive.explain(recursive.script(noting), X.copy())
    assert not seen


def test_require_native_refuses_even_a_trap():
    with pytest.raises(recursive.CompileError, match="f-string"):
        recursive.script(watched, require_native=True)(X, 1e9)


@functools.cache
def weight(k):
    return k / 8


def over_range(x):
    total = 0.0
    for i in range(1, len(x)):
        total += weight(i % 3) * x[i] - x[i - 1] * x[i]
    return total


def over_pairs(x):
    total = 0.0
    for i, (a, b) in enumerate(zip(x, x[::-1]), 2):  # noqa: B905
        total += weight(i % 3) * a - a * b + b * b
        if total > 1e9:
            return -1.0
    return total


def over_list(x):
    total = 0.0
    for a in list(x):
        total += weight(int(a)) * a - a * a + a
    return total


def in_while(x):
    i, total = 0, 0.0
    while i < len(x):
        i += 1
        if i == 7:
            continue
        total += weight(i % 3) * x[i - 1] - x[i - 1] * x[i - 2]
    else:
        total += 1
    return total


def scaled(x, i):
    if i < 2:
        return x[i]
    return weight(i % 4) * x[i] + x[i - 1] * x[i - 2]


def in_callee(x):
    total = 0.0
    for _ in range(3):
        for i in range(len(x)):
            total += scaled(x, i)
    return total


@pytest.mark.parametrize("function", [over_range, over_pairs, over_list, in_while, in_callee])
def test_the_call_that_learns_a_type_goes_on_natively(function, monkeypatch):
    callers = []

    @recursive.ignore
    def noting(k):
        callers.append(traceback.extract_stack(limit=2)[0].name)
        return k / 8

    monkeypatch.setitem(globals(), "weight", noting)
    expected = function(X)
    made, callers[:] = len(callers), []
    assert (fast := recursive.script(function))(X) == expected
    assert len(callers) == made
    # A plan has no frame, and calls such a function with no stub.
    assert callers.count(function.__name__) + callers.count("scaled") <= 2
    assert ops_of(fast, X).count(routines.PYTHON_CALL) == 1


def test_a_cached_function_is_called_as_often_as_in_python():
    fast = settled(over_range, X)
    weight.cache_clear()
    fast(X)
    assert weight.cache_info()[:2] == (36, 3)


def test_a_log_message_has_the_users_line(caplog):
    log = logging.getLogger("calls")

    def logged(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i]
            if i % 16 == 0:
                log.warning("at %d: %s", i, f"{total}")
        return total

    fast = settled(logged, X)
    records = [(it.funcName, it.lineno, it.getMessage()) for it in caplog.records]
    assert records == records[3:6] * 6
    assert ops_of(fast, X).count(routines.PYTHON_CALL) == 1


class Trainer:
    def __init__(self, action):
        self.action = action
        self.rate, self.steps, self.total, self.stop = 0.5, 0, 0.0, False
        self.w, self.history, self.table, self.seen = np.ones(4), [1.0], {"a": 1.0}, []

    @recursive.ignore
    def report(self, row):
        self.seen.append((self.steps, self.total, self.w.copy()))
        self.action(self, row)

    def gain(self):
        return 2.0

    def forward(self, x):
        for i in range(len(x)):
            self.steps += 1
            self.w = self.w * 0.5 + x[i]
            before, row = self.w.sum(), x[i : i + 2]
            if i % 4 == 0:
                self.report(row)
            self.total += self.rate * (self.w.sum() - before) + row.sum() + len(row) + self.gain()
            self.total += self.history[-1] + len(self.history) + self.table["a"] + COUNT
            if self.stop:
                break
        return self.total


def count(model, row):
    globals()["COUNT"] = model.steps % 3


ACTIONS = {
    "nothing": lambda model, row: None,
    "a number": lambda model, row: setattr(model, "rate", model.rate / 2),
    "what is pending": lambda model, row: setattr(model, "steps", model.steps * 2 % 7),
    "an array": lambda model, row: setattr(model, "w", model.w[::-1] + 1),
    "elements": lambda model, row: model.w.fill(3) or row.fill(1),
    "a flag": lambda model, row: setattr(model, "stop", model.steps % 30 == 29),
    "a list": lambda model, row: model.history.append(model.rate),
    "a dict": lambda model, row: model.table.update(a=model.steps / 4),
    "a global": count,
    "a shape": lambda model, row: setattr(row, "shape", (1, -1)),
    "a method": lambda model, row: setattr(model, "gain", lambda: 3.0),
    "what it keeps": lambda model, row: model.seen.extend([model.w, row]),
}


@pytest.mark.parametrize("change", ACTIONS)
def test_the_callee_sees_the_state_and_may_change_it(change):
    def calls():
        globals()["COUNT"] = 0
        return [(X.copy(),) for _ in range(3)]

    def make():
        return Trainer(ACTIONS[change])

    def run(model):
        return [model.forward(*it) for it in calls()], model.seen, model.w, model.steps

    np.testing.assert_equal(run(recursive.script(make())), run(make()))


@pytest.mark.parametrize("change", ["a number", "what is pending", "a list", "a dict", "a global"])
def test_what_the_callee_changes_stays_in_memory(change, side_exits):
    fast = recursive.script(Trainer(ACTIONS[change]))
    for _ in range(3):
        fast(X)
    count = len(side_exits)
    fast(X)
    assert len(side_exits) == count
    assert routines.PYTHON_CALL in ops_of(fast, X)


@recursive.ignore
def fickle(i):
    if i % 11 == 10:
        raise KeyError(i)
    return (0.5, 2, np.float32(1.5), True)[i // 10]


class Catcher:
    def __init__(self):
        self.steps, self.total, self.caught = 0, 0.0, []

    def part(self, x, i):
        self.steps += 1
        return fickle(i) * x[i] + x[i] * x[i - 1]

    def forward(self, x, catches):
        for i in range(len(x)):
            try:
                self.total += self.part(x, i)
            except KeyError as error:
                if not catches:
                    raise
                self.caught.append((error.args, self.steps, self.total))
            finally:
                self.steps += 100
        return self.total


def test_errors_reach_the_handlers_and_results_may_change_type():
    assert_same_behaviour(Catcher, lambda: [(X, True), (X, False), (X, True), (X, False)])


def test_a_traceback_has_one_entry_for_each_call():
    def failing(x):
        for i in range(len(x)):
            if i % 10 == 0:
                print(fickle(i))

    def names(function):
        with pytest.raises(KeyError) as caught:
            function(X)
        entries = traceback.extract_tb(caught.value.__traceback__)
        return [(it.name, it.lineno) for it in entries if it.filename == __file__]

    assert names(recursive.script(failing)) == names(failing)


class Box:
    def __init__(self):
        self.value = 1.0


@recursive.ignore
def use(how, kept, items, table, box, read):
    kept.append((list(items), dict(table), box.value, read()))
    if how == "change":
        items.append(2.0)
        table["a"] += 1
        box.value += 1
    elif how == "keep":
        kept.extend([items, table, box])
    elif how == "keep its dict":
        kept.append(vars(box))


def lending(x, how, kept):
    items, table, box, level = [1.0], {"a": 1.0}, Box(), 0.0
    for i in range(len(x)):
        level += x[i] + items[-1] + table["a"] + box.value
        table["a"] += 1
        box.value += 0.5
        if i % 8 == 0:
            use(how, kept, items, table, box, lambda: level)  # noqa: B023
    return items, table, box


@pytest.mark.parametrize("how", ["read", "change", "keep", "keep its dict"])
def test_new_objects_may_be_read_changed_or_kept(how):
    assert_same_behaviour(lending, lambda: [(X, how, []) for _ in range(2)])


def test_lending_keeps_the_plan():
    assert routines.PYTHON_CALL in ops_of(settled(watched_table, X), X)


def watched_table(x):
    table = {"sum": 0.0}
    for i in range(len(x)):
        table["sum"] += x[i]
        if i % 16 == 0:
            print(table)
    return table


@recursive.ignore
def grow(layers, table):
    layers.insert(0, 8.0)
    table[len(table)] = 1.0


def test_what_a_loop_runs_over_may_change():
    def sliced(x, layers, table):
        total = 0.0
        for i in range(2):
            for layer in layers[:-1]:
                total += layer * x[i]
                if i % 2:
                    grow(layers, table)
        return total

    def backwards(x, layers, table):
        total = 0.0
        for i in range(2):
            for layer in reversed(layers):
                total += layer * x[i]
                if i % 2:
                    grow(layers, table)
        return total

    def keyed(x, layers, table):
        total = 0.0
        for i in range(2):
            for value in table.values():
                total += value * x[i]
                if i % 2:
                    grow(layers, table)
        return total

    for function in (sliced, backwards, keyed):
        assert_same_behaviour(function, lambda: [(X, [1.0, 2.0, 4.0], {0: 2.0}) for _ in range(3)])


def test_statements_with_blocks_and_results_that_are_not_data():
    def varied(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * x[i]
            if i % 8 == 0:
                with contextlib.suppress(KeyError):
                    fickle(i + 2)
                total += len({i, 8})
            if x[i] == 5:
                text = io.StringIO("5")
                total += len(text.read())
        return total

    assert_same_behaviour(varied, lambda: [(X,)] * 3)


def test_a_loop_of_little_else_is_not_one_plan():
    def always(n, seen):
        for i in range(n):
            seen.add(i)

    def mostly(n, seen):
        for i in range(n):
            if i % 100:
                seen.add(i)

    assert not recursive.explain(recursive.script(always), 9, set()).to_dict()["is_one_plan"]
    fast, seen = recursive.script(mostly), set()
    assert control.FOR_RANGE in ops_of(fast, 20_000, seen)
    fast(20_000, seen)
    assert len(seen) == 19_800
    assert not recursive.explain(fast, 20_000, seen).to_dict()["is_one_plan"]


def check(level, i, seen):
    if i % 1000:
        return
    seen.add(level)


def test_a_call_after_an_early_return_is_charged_only_when_it_is_made():
    def checked(n, seen):
        level = 0
        for i in range(n):
            level += i
            check(level, i, seen)

    assert routines.PYTHON_CALL in ops_of(settled(checked, 20_000, set()), 20_000, set())


class Chain:
    def __init__(self, length):
        self.rest = dict.fromkeys(range(length), self)

    def forward(self, x, n):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * x[i]
            if i % 64 == 0 and n > 0:
                self.rest[n - 1].forward(x, n - 1)
        return total


def test_a_recursion_through_calls_is_as_deep_as_in_python():
    assert recursive.script(Chain(700))(X, 700) == Chain(700).forward(X, 700)


def smoothed(x, limit):
    level = 0.0
    for value in x:
        level += 0.5 * (value - level)
        if level > limit:
            print("high", level)
        yield level


def from_generator(x, limit):
    total = 0.0
    for scale in range(3):
        for level in smoothed(x, limit - scale):
            total += level
    return total


def with_loop(x, limit):
    total = 0.0
    for i, value in enumerate(x):
        total += value
        if value > limit:
            for _ in {i, 1}:
                total += i
    return total


@pytest.mark.parametrize("function", [from_generator, with_loop])
def test_a_branch_where_no_call_can_be_made_is_free_until_it_is_taken(function, capsys):
    fast = settled(function, X, 1e9)
    assert checks.EXIT in ops_of(fast, X, 1e9)
    for _ in range(2):
        expected = function(X, 9.5), capsys.readouterr().out
        assert (fast(X, 9.5), capsys.readouterr().out) == expected


def depth_of(n):
    if n % 10 == 0:
        print("at", n)
    return depth_of(n - 1) + 1 if n else 0


def test_a_recursive_function_stays_native(capsys):
    expected = depth_of(50), capsys.readouterr().out
    fast = recursive.script(depth_of)
    assert (fast(50), capsys.readouterr().out) == expected
    assert routines.PYTHON_CALL in ops_of(fast, 50)


class Printer:
    def forward(self, x):
        return watched(x, 8.0) + over_roots(x)


def over_roots(x):
    total = 0.0
    for i, value in enumerate(x):
        total += value * value + len(f"{i}") * value - value
    return total


def test_loaded_code_makes_such_calls(tmp_path, capsys):
    recursive.save(recursive.script(Printer()), tmp_path / "printer.rsm")
    loaded = recursive.load(tmp_path / "printer.rsm")
    expected = Printer().forward(X), capsys.readouterr().out
    for _ in range(2):
        assert (loaded(X), capsys.readouterr().out) == expected
    assert routines.PYTHON_CALL in ops_of(loaded, X)


class Buffer:
    def __init__(self):
        self.values = np.zeros(4)

    @recursive.ignore
    def grow(self):
        self.values.resize(2 * len(self.values))

    def forward(self, x):
        for i in range(len(x)):
            if i == len(self.values):
                self.grow()
            self.values[i] = x[i]


def test_the_callee_may_resize_an_array():
    assert_same_behaviour(Buffer, lambda: [(X,)])
