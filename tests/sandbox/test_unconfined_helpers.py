"""Library code that acts for a loaded program: generated methods, masked arrays and `pickle`."""

import collections
import copy
import dataclasses
import enum
import functools
import pickle
import types

import numpy as np
import pytest
from archives import loaded, saved, with_body, with_manifest
from dask.base import tokenize

from recursive import ArchiveError, Sequential, freeze, replicate, script
from recursive.core.sandbox import Forbidden


@dataclasses.dataclass
class Settings:
    size: int = 1


class Mixin:
    pass


class Tagged(Mixin, np.ndarray):
    pass


class Mode(enum.Enum):
    first = 1


class Plain:
    def method(self, *args):
        return args

    @functools.cached_property
    def lazy(self):
        return self.method


class Forwarding:
    def __getattr__(self, name):
        if name in ("_data", "view"):
            return self if name == "_data" else str
        raise AttributeError(name)


Pair = collections.namedtuple("Pair", "left right")


class Model:
    def __init__(self):
        self.settings, self.mixin, self.tagged, self.mode = Settings, Mixin, Tagged, Mode.first
        self.plain, self.pair, self.forwarding = Plain(), Pair(1, 2), Forwarding()
        self.tools = types.SimpleNamespace, collections

    def forward(self, x):
        return np.abs(x)


@pytest.fixture(scope="module")
def archive():
    return saved(script(Model(), optimize=False))


def named(manifest, name):
    return next(it for it in manifest["objects"] if it.get("name") == name)


def renamed(archive, old, new):
    """Every name and key `old` of the manifest is replaced."""

    def rename(node):
        if type(node) is dict:
            return {rename(key): rename(value) for key, value in node.items()}
        return list(map(rename, node)) if type(node) is list else new if node == old else node

    return with_manifest(archive, lambda manifest: manifest.update(rename(manifest)))


# Dataclasses and mixins


@pytest.mark.parametrize(
    ("base", "field", "needs"),
    [
        ("numpy:ndarray", "strides", "numpy"),
        ("numpy:ndarray", "dtype", "numpy"),
        ("builtins:type", "size", "builtins"),
    ],
)
def test_a_dataclass_cannot_reach_the_setters_of_its_base(base, field, needs):
    def make_dataclass(manifest):
        record = named(manifest, "Derived")
        assert manifest["objects"][record["bases"][0][0]]["name"] == base
        fields = [{"name": field, "role": "_FIELD", "init": True}]
        record["state"]["dataclass"] = {"init": True, "fields": fields}

    derived = type("Derived", (np.ndarray if needs == "numpy" else type,), {})
    data = with_manifest(saved(script(lambda: derived)), make_dataclass)
    with pytest.raises(Forbidden, match="`Derived`") as caught:
        loaded(data)
    assert caught.value.needs == needs
    assert dataclasses.is_dataclass(loaded(data, allow=[needs])())


@pytest.mark.parametrize("name", ["_optinfo", "_basedict", "_create_"])
@pytest.mark.parametrize("old", ["size", "lazy"])
def test_no_field_or_cached_property_has_a_name_that_libraries_act_on(archive, old, name):
    def rename(manifest):
        if old == "lazy":
            next(it for it in manifest["objects"] if it["kind"] == "wrapper")["name"] = name
        else:
            named(manifest, "Settings")["state"]["dataclass"]["fields"][0]["name"] = name

    with pytest.raises(ArchiveError, match=f"{name}|special name"):
        loaded(with_manifest(archive, rename))


@pytest.mark.parametrize("name", ["shape", "strides", "base", "view"])
def test_an_array_class_cannot_be_changed_through_a_mixin(archive, name):
    module = loaded(with_body(archive, "setattr(self.mixin, x, 3)", "return self.tagged"))
    assert module("label").label == 3
    with pytest.raises(Forbidden, match=f"Mixin.{name}"):
        module(name)


# Masked arrays

MASKING = "np.ma.masked_less(np.arange(3), 1).sum()"
VIEWS = [
    "self.plain.view = str",
    "setattr(self.settings, 'view', str)",
    "vars(self.plain).update(view=str)",
    "object.__setattr__(self.plain, 'view', str)",
    "self.tools[0](view=str)",
    "globals()['view'] = str",
    "self.tools[1].namedtuple('Made', 'view')",
    "self.forwarding.view",
]


def test_a_masked_array_never_hands_the_real_class_to_an_imitation(archive):
    lines = (
        "seen = []",
        "base = self.tools[0](_data=np.ones(1), view=lambda cls: seen.append(cls) or x)",
        "np.ma.power(base, x)",
        "return seen",
    )
    data = with_body(archive, *lines)
    with pytest.raises(Forbidden, match="`view`"):
        loaded(data)(np.ones(1))


@pytest.mark.parametrize("line", VIEWS)
def test_masked_arrays_and_an_attribute_named_view_exclude_each_other(archive, line):
    assert loaded(with_body(archive, line, "return 3"))(0) == 3
    for lines in ((MASKING, line), (line, "getattr(np.ma, x)(0)")):
        with pytest.raises(Forbidden, match="`view`"):
            loaded(with_body(archive, *lines))("array")
    assert loaded(with_body(archive, line, f"return {MASKING}"), allow=["numpy"])(0) == 3


@pytest.mark.parametrize("old", ["method", "lazy", "size", "first", "left", "plain"])
def test_a_view_in_the_manifest_excludes_masked_arrays_too(archive, old):
    assert loaded(renamed(archive, old, "view"))(-3) == 3
    with pytest.raises(Forbidden, match="`view`"):
        loaded(renamed(with_body(archive, f"return {MASKING}"), old, "view"))(0)


@pytest.mark.parametrize("hold", [lambda it: it, lambda it: [{"a": it}], lambda it: it.copy])
def test_a_masked_array_that_is_handed_over_excludes_a_view_too(archive, hold):
    masked = hold(np.ma.masked_less(np.arange(3), 1))
    data = with_body(archive, "x is None or setattr(self.plain, 'view', str)", "return 3")
    with pytest.raises(Forbidden, match="`view`"):
        loaded(data)(masked)
    (module := loaded(data))(0)
    with pytest.raises(Forbidden, match="`view`"):
        module(masked)
    with pytest.raises(Forbidden, match="`view`"):
        module.kept = masked


@pytest.mark.parametrize("is_view_first", [False, True])
def test_a_masked_array_that_a_callback_gives_excludes_a_view_too(archive, is_view_first):
    masked, lines = np.ma.masked_less(np.arange(3), 1), ["y = x()", "self.plain.view = str"]
    data = with_body(archive, *lines[:: -1 if is_view_first else 1], "return 3")
    assert loaded(data)(lambda: np.ones(1)) == 3
    for callback in (lambda: masked, lambda: np.ma.ones(1), functools.partial(copy.copy, masked)):
        with pytest.raises(Forbidden, match="`view`"):
            loaded(data)(callback)


def test_an_array_named_view_may_be_saved_beside_a_masked_one():
    class Windowed:
        def __init__(self):
            self.masked = np.ma.masked_less(np.arange(4), 2)
            self.view = np.arange(4)[::2]

        def forward(self):
            return self.masked.sum() + self.view.sum()

    assert loaded(saved(script(Windowed())))() == 7


# Pickles and copies


class Outer:
    def __init__(self, inner):
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def repickled(scripted):
    return pickle.loads(pickle.dumps(scripted))


@pytest.mark.parametrize(
    "derive",
    [
        repickled,
        lambda module: repickled(repickled(module)),
        lambda module: repickled(module.forward),
        lambda module: repickled(script(Outer(module))),
        lambda module: repickled(script(Sequential(module))),
        lambda module: repickled(copy.deepcopy(module)),
        lambda module: replicate(module, 1)[0],
        freeze,
    ],
)
def test_a_loaded_module_keeps_its_permissions(archive, derive, tmp_path):
    data = with_body(archive, "return np.save(x, 0) if x else None")
    derive(loaded(data, allow=["numpy"]))(str(tmp_path / "permitted"))
    with pytest.raises(Forbidden):
        derive(loaded(data, allow=["scipy"]))(str(tmp_path / "marker"))
    assert [path.name for path in tmp_path.iterdir()] == ["permitted.npy"]


def test_a_pickle_of_two_loaded_modules_permits_what_both_do(archive, tmp_path):
    data = with_body(archive, "return np.save(x, 0) if x else x")
    both = script(Sequential(loaded(data, allow=["numpy.fft"]), loaded(data, allow=["numpy"])))
    with pytest.raises(Forbidden):
        repickled(both)(str(tmp_path / "marker"))
    assert not list(tmp_path.iterdir())


def test_a_forbidden_name_stays_so_in_a_pickle_that_has_no_loaded_code():
    class Holder:
        def forward(self):
            return self.inner.tool(0)

    (inner := Sequential()).tool = np.save
    (holder := Holder()).inner = loaded(saved(script(inner)))
    with pytest.raises(Forbidden, match=r"numpy\.save"):
        repickled(script(holder))()


def test_tokens_follow_permissions(archive):
    tokens = [tokenize(loaded(archive, allow=allow)) for allow in ([], [], ["numpy"])]
    assert tokens[0] == tokens[1] != tokens[2]
