"""Large libraries are called, and saved by name. Small numeric packages are compiled."""

import copy
import importlib
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from archives import loaded, members_of, saved, with_record
from large_library import BULK, install, uninstall
from traces import assert_same

import recursive
from recursive import ArchiveError, explain, script
from recursive.core.objects import packages
from recursive.core.objects.libraries import is_large_library
from recursive.core.support.remedies import Remedy

X = np.arange(3.0)
ARITHMETIC = "def area(r):\n" + "    r = r * 2 - r / 3\n" * 40 + "    return r\n"
SYSTEM = "import os, sys\ndef home():\n" + "    os.getcwd(), sys.argv\n" * 40


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site-packages"


@pytest.fixture
def big(site):
    yield (package := install(site))
    uninstall(package)


def submodule(package, name):
    return importlib.import_module(f"{package.__name__}.{name}")


def compiled(scripted):
    session = scripted.session if hasattr(scripted, "original") else scripted.__record__.session
    return {it.name.rpartition(".")[2] for it in session.executor.program.functions}


class Holder:
    def __init__(self, action, **held):
        self.action = action
        vars(self).update(held)

    def forward(self, x):
        return self.action(self, x)


def copies_of(scripted, package):
    allow = [package.__name__]
    first = loaded(saved(scripted), allow=allow)
    return [first, loaded(saved(first), allow=allow), pickle.loads(pickle.dumps(scripted))]


# Which packages are large


@pytest.mark.parametrize(
    ("modules", "is_large"),
    [
        ({"a": "def same(x): return x"}, False),
        ({"a": BULK}, True),
        ({"a": f'"""{BULK}"""\n' + "# a note\n" * 3000}, False),
        ({"a": BULK, "b": ARITHMETIC}, False),
        ({"a": BULK * 6, "b": ARITHMETIC * 20}, True),
        ({"a": SYSTEM}, True),
        ({"a": BULK, "b": "from recursive import Module"}, False),
        ({"a": BULK, "b": '"""\nimport recursive\n"""'}, True),
    ],
)
def test_a_package_is_large_if_it_costs_more_than_it_gains(site, modules, is_large):
    assert is_large_library(install(site, modules)) is is_large


def test_only_what_is_installed_can_be_large(tmp_path):
    assert not is_large_library(install(tmp_path / "project", {"a": BULK}))
    theirs, ours = (install(tmp_path / "bundle", {"a": BULK}) for _ in range(2))
    (record := tmp_path / "bundle" / "theirs-1.0.dist-info").mkdir()
    (record / "RECORD").write_text(f"{theirs.__name__}/a.py,,\n")
    assert is_large_library(theirs) and not is_large_library(ours)


def test_each_package_of_a_namespace_is_weighed_alone(site):
    for name, text in {"large": BULK, "small": ""}.items():
        (site / "space" / name).mkdir(parents=True)
        (site / "space" / name / "__init__.py").write_text(text)
    files = {it: str(site / "space" / it / "__init__.py") for it in ("large", "small")}
    assert [packages.lies_in_large_library(f"space.{it}", files[it]) for it in files] == [1, 0]


# Calling


@pytest.mark.parametrize("optimize", [False, True])
def test_its_functions_and_methods_run_as_they_are(big, optimize):
    def centred(x):
        return big.Scaler().fit(x).transform(big.uncompilable(x))

    fast = script(centred, optimize=optimize)
    assert_same(fast(X), centred(X))
    assert all(big.CALLS) and compiled(fast) == {"centred"}
    assert [fn.__name__ for fn in fast.session.executor.program.hierarchy.surveyed()] == ["centred"]


def test_a_loop_after_its_calls_is_native(big):
    def running(table):
        low, high = big.check(table["low"].data), table["high"].to_numpy()
        level = 0.0
        for i in range(len(low)):
            level = max(level * 0.5, high[i] - low[i])
        return level

    fast, table = script(running), big.Table(low=X, high=X * 3)
    assert_same(fast(table), running(table))
    assert Remedy.LARGE_LIBRARY in {it.remedy for it in explain(fast, table).graph_breaks}
    lines = {it["place"]["line"] for it in explain(fast, table).to_dict()["obstacles"]}
    assert lines == {running.__code__.co_firstlineno + 1} and compiled(fast) == {"running"}


def test_its_numeric_helpers_are_native_and_their_names_are_live(big):
    def twice(x):
        return big.maths.smooth(x) * 2

    fast = script(twice, require_native=True)
    assert_same(fast(X), twice(X))
    big.maths.GAIN = 5.0
    assert_same(fast(X), twice(X))
    big.maths._step = lambda level, sample: level - sample
    assert_same(fast(X), twice(X))


def test_a_helper_whose_source_has_changed_is_called(big):
    Path(big.maths.__file__).write_text("")
    assert_same(script(lambda x: big.maths.smooth(x))(X), big.maths.smooth(X))


def test_a_gradient_goes_through_its_code(big):
    gradient = recursive.grad(lambda x: big.maths.counted(x))
    assert_same(gradient(X), 4 * X * len(big.maths.__name__))


def test_it_may_assign_what_the_code_reads(big):
    class Late:
        def forward(self, x):
            big.attach(self)
            return x * self.gain

    assert_same(script(Late())(X), X * 2)


def test_a_function_behind_its_decorator_is_compiled(big):
    @big.logged
    def probe(x):
        return x + recursive.is_scripting()

    assert_same(script(lambda x: probe(x))(X), X + 1)
    for fast in (script(probe), *copies_of(script(lambda x: probe(x) + 0), big)):
        assert fast(X).dtype == float


def test_a_trace_follows_the_state_of_its_objects(big):
    model = Holder(lambda self, x: x - self.scaler.mean, scaler=big.Scaler().fit(X))
    traced = recursive.trace(model, (X,))
    traced.scaler.fit(X * 3)
    assert_same(traced(X), X - 3)


def test_freeze_leaves_what_it_is_given_writeable(big):
    class Decaying:
        def __init__(self):
            self.level, self.weight = np.ones(3), np.ones(3)

        def forward(self, x):
            big.halve(self.level)
            return x * self.level * self.weight

    frozen = recursive.freeze(script(Decaying()))
    assert_same([frozen(X), frozen(X)], [X / 2, X / 4])
    assert not frozen.weight.flags.writeable


# Copying


def test_its_objects_are_copied_whole(big):
    model = Holder(lambda self, x: self.scaler.fit(x).mean, scaler=big.Scaler().fit(X))
    fast = script(model)
    assert fast(X * 2) == 2 == fast.scaler.mean and model.scaler.mean == 1
    assert type(fast.scaler) is big.Scaler and copy.deepcopy(fast).scaler is not fast.scaler


def test_what_it_can_reach_by_itself_is_shared(big):
    figure, big.OPEN[1:] = big.Figure(), [notes := []]
    model = Holder(lambda self, x: self.axes.plot(x), axes=figure.axes, notes=notes)
    model.default, model.own = big.NO_DEFAULT, big.Axes()
    fast = script(model)
    fast(1)
    fast.notes.append(2)
    assert figure.axes.lines == [1] and notes == [2]
    assert fast.default is big.NO_DEFAULT and fast.own is not model.own


def test_an_object_whose_copy_would_let_go_of_the_models_state_is_shared(big):
    def add(self, x):
        self.values += x
        return self.tied.data.sum()

    values = np.zeros(3)
    model = Holder(add, values=values, tied=big.Frame(values[1:]), apart=big.Frame(X))
    fast = script(model)
    assert [fast(1), fast(1)] == [2, 4] and fast.apart is not model.apart
    assert loaded(saved(fast), allow=[big.__name__])(1) == 6


# Scripting its own objects


def test_a_model_of_a_large_package_is_compiled_and_stored(big):
    dense, chain = submodule(big, "layers").Dense, submodule(big, "networks").Chain
    user = Holder(lambda self, x: self.layer(x), layer=dense())
    fast = script(model := chain(dense(), dense()), require_native=True)
    assert_same(fast(X), expected := model(X))
    assert is_large_library(big.check) and list(fast.state_dict()) != []
    assert f'"{dense.__module__}:Dense"'.encode() in saved(script(user))
    data = saved(fast)
    uninstall(big)
    assert_same(loaded(data)(X), expected)
    assert big.__name__ not in sys.modules


def test_a_root_that_needs_too_much_of_it_is_called(site):
    chain = "".join(f"def f{n}(x): return f{n + 1}(x)\n" for n in range(600))
    model = "def f600(x): return x + 1\nclass Model:\n    def forward(self, x): return f0(x)\n"
    big = install(site, {"__init__": chain + model, "bulk": BULK})
    for root in (big.Model(), big.f0):
        fast = script(root)
        assert [it(1) for it in (fast, *copies_of(fast, big))] == [2] * 4
        assert not compiled(fast) and "large library" in str(explain(fast, 1))


# Archives


def test_an_archive_names_it_and_needs_permission(big):
    check = big.check

    def first(x):
        try:
            return check(x)[0], big.Level.HIGH
        except big.Invalid:
            return check(x, 5.0)

    for fast in copies_of(script(first), big):
        assert_same([fast(X), fast(None)], [first(X), first(None)])
    data = saved(script(lambda x: check(x)))
    assert sum(name.endswith(".py") for name in members_of(data)) == 1
    with pytest.raises(ArchiveError, match=rf"allow=\['{big.__name__}'\]"):
        loaded(data)(X)


def test_its_objects_are_made_again_as_pickle_would(big):
    table = big.Table(low=X, names=np.array([1, 2], object))
    model = Holder(
        lambda self, x: (self.scaler.transform(x), self.table["names"].total),
        table=table,
        column=table["low"],
        scaler=big.Scaler().fit(X),
        default=big.NO_DEFAULT,
        method=table["low"].to_numpy,
    )
    fast = script(model)
    assert b"hunter2" not in saved(fast)
    for again in copies_of(fast, big):
        assert_same(again(X), model.forward(X))
        assert type(again.column) is big.Column and again.column is again.table["low"]
        assert again.default is big.NO_DEFAULT and again.method.__self__ is again.column
    with pytest.raises(ArchiveError, match=rf"allow=\['{big.__name__}'\]"):
        loaded(saved(fast))(X)


def test_a_maker_may_need_what_holds_classes_and_functions(big):
    parts = {"check": big.check, "kind": big.Marker}
    fast = script(Holder(lambda self, x: self.frame.data[0]["kind"], frame=big.Frame([parts])))
    assert [it(1) for it in copies_of(fast, big)] == [big.Marker] * 3


def test_objects_that_copy_on_write_are_apart_once_loaded(big):
    def fill(self, x):
        self.frame.fill(x)
        return self.old.data.sum()

    fast = script(Holder(fill, frame=big.Frame(X)))
    fast.old = fast.frame.snapshot()
    assert [it(7) for it in (*copies_of(fast, big), fast)] == [3] * 4


def test_a_subclass_of_its_class_is_stored(big):
    class Doubler(big.Estimator):
        def __init__(self):
            super().__init__()

        def predict(self, x):
            return x * 2

        def forward(self, x):
            return self.score(x), type(self)().is_ready

    for fast in (script(Doubler()), *copies_of(script(Doubler()), big)):
        assert fast(X) == (6, True)


def test_an_object_that_cannot_be_made_again_stops_only_the_code_that_uses_it(big):
    class Counting:
        def tolist(self):
            return [1]

    for lost in (big.Session(), big.Column({"data": Counting()})):
        fast = script(Holder(lambda self, x: x, lost=lost))
        assert [it(1) for it in copies_of(fast, big)] == [1] * 3
        with pytest.raises(ArchiveError, match=r"cannot save Holder.lost: it is a `(Session|Col)"):
            saved(script(Holder(lambda self, x: self.lost, lost=lost)))


def test_an_archive_loads_without_a_library_that_it_does_not_use(big):
    check = big.check
    fast = script(lambda x, is_checked: check(x) if is_checked else x)
    data, sent = saved(fast), pickle.dumps(fast)
    uninstall(big)
    for again in (loaded(data), loaded(data, allow=[big.__name__]), pickle.loads(sent)):
        assert again(1, False) == 1
        with pytest.raises(ArchiveError, match=big.__name__):
            again(1, True)


def test_save_does_not_import_it(big, site, tmp_path, monkeypatch):
    text = f"def total(x):\n    from {big.__name__} import layers\n    return layers.Dense()(x)\n"
    total = install(tmp_path, {"__init__": text}).total
    monkeypatch.syspath_prepend(site)
    uninstall(big)
    data = saved(script(total))
    assert big.__name__ not in sys.modules
    assert_same(loaded(data, allow=[big.__name__])(X), total(X))


def test_an_edited_record_makes_nothing_that_is_not_allowed(big):
    model = Holder(lambda self, x: self.column, column=big.Column({"data": X}), kind=bytearray)
    data, allow = saved(script(model)), [big.__name__]
    objects = json.loads(members_of(data)["manifest.json"])["objects"]
    end = next(at for at, it in enumerate(objects) if it["kind"] == "reduced")
    stored = next([at] for at, it in enumerate(objects[:end]) if it["kind"] == "class")
    for edit in ({"class": stored}, {"needs": [stored]}, {"needs": [[end]]}, {"maker": 1}):
        with pytest.raises(ArchiveError):
            loaded(with_record(data, "reduced", **edit), allow=allow)
