"""Archives whose code or manifest has been edited by hand."""

import copy
import enum
import sys
import weakref

import numpy as np
import pytest
from archives import loaded, reloaded, saved, with_body, with_manifest

from recursive import script
from recursive.core.sandbox import Forbidden, Sandbox, new_sandbox
from recursive.core.sandbox.proxies import Inert


class Tagged(np.ndarray):
    pass


class Empty(enum.Enum):
    pass


class Counting(type):
    def __call__(cls):
        cls.made += 1
        return super().__call__()


class Counted(metaclass=Counting):
    made = 0


class Lenient:
    def __getattr__(self, name):
        return {"asked": name}

    def __array_function__(self, function, types, args, kwargs):
        return types


class Model:
    def __init__(self):
        self.weight, self.activation = np.ones(2), np.tanh
        self.parts = Tagged, Empty, Counted, Lenient()
        self.owner = weakref.proxy(self)

    def forward(self, x):
        return np.abs(x)


@pytest.fixture(scope="module")
def archive():
    return saved(script(Model()))


@pytest.mark.parametrize(
    ("line", "needs"),
    [
        ("np.save(x, 0)", "numpy"),
        ("self.weight.tofile(x)", "numpy"),
        ("open(x, 'w')", "io"),
        ("import os; os.mkdir(x)", "os"),
        ("from pathlib import Path; Path(x).touch()", "pathlib"),
        ("np.marker = 1", "builtins"),
    ],
)
def test_load_refuses_what_is_sure_to_run(archive, line, needs):
    with pytest.raises(Forbidden, match=r"test_edited_archives.py:\d+") as caught:
        loaded(with_body(archive, line))
    assert caught.value.needs == needs


@pytest.mark.parametrize(
    "expression",
    [
        "np.zeros(1).tofile(x)",
        "list(map(getattr, [self.weight], ['tofile']))[0](x)",
        "type(self).forward.__globals__",
        "self.owner.forward.__func__.__closure__",
        "globals()['<stored>'].sandbox",
        "globals().update({'<stored>': None})",
        "list(map(self.parts[0], [1], [np.uint8], [b'a']))",
        "self.parts[1]('Made', {'member': 1})",
        "delattr(self.parts[1], '_create_')",
        "np.sum(self.parts[3])",
        "type(self.parts[2])('Made', (), {})",
    ],
)
def test_a_call_refuses_the_rest(archive, expression, tmp_path):
    module = loaded(with_body(archive, f"return ({expression}) if x else None"))
    assert module("") is None
    with pytest.raises(Forbidden):
        module(str(tmp_path / "marker"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("self.owner.weight.sum()", 2),
        ("self.parts[0](3).shape", (3,)),
        ("(self.parts[2]().made, self.parts[2].made)", (1, 1)),
        ("self.parts[3].anything", {"asked": "anything"}),
    ],
)
def test_the_same_parts_work_when_used_harmlessly(archive, expression, expected):
    assert loaded(with_body(archive, f"return {expression}"))(0) == expected


def test_an_attribute_hook_cannot_describe_memory_to_numpy(archive):
    lenient = loaded(with_body(archive, "return [self.parts[3]]"))(0)[0]
    assert lenient.other == {"asked": "other"}
    assert not hasattr(lenient, "__array_interface__")


def test_the_steps_of_match_are_checked_when_called_by_hand():
    def forward(x):
        match x:
            case {"a": found} | np.ndarray(size=found):
                return found
        return np.abs(x)

    data = saved(script(forward))
    assert loaded(data)(np.ones(3)) == 3
    with pytest.raises(Forbidden, match="tofile"):
        loaded(with_body(data, "return _match_class(np.ones(1), np.ndarray, 0, ('tofile',))"))(0)
    with pytest.raises(TypeError, match="not a mapping"):
        loaded(with_body(data, "return _match_keys(np, ('a',))"))(0)


class Outer:
    def __init__(self, inner):
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


@pytest.mark.parametrize("derive", [copy.deepcopy, lambda module: script(Outer(module))])
def test_code_stays_confined_in_another_program(archive, derive, tmp_path):
    module = derive(loaded(with_body(archive, "return np.save(x, 0) if x else None")))
    with pytest.raises(Forbidden):
        module(str(tmp_path / "marker"))
    assert not list(tmp_path.iterdir())


def test_a_name_in_the_manifest_is_held_to_the_same_list(archive, tmp_path):
    def rename(manifest):
        (record,) = (it for it in manifest["objects"] if it.get("name") == "numpy:tanh")
        record["name"] = "os:mkdir"

    data = with_manifest(with_body(archive, "return list(map(self.activation, [x]))"), rename)
    with pytest.raises(Forbidden, match=r"os\.mkdir"):
        loaded(data)(str(tmp_path / "marker"))
    assert not list(tmp_path.iterdir())
    loaded(data, allow=["os"])(str(tmp_path / "marker"))
    assert (tmp_path / "marker").is_dir()


@pytest.mark.parametrize(
    ("bases", "members", "needs"),
    [
        ((), {"__array_interface__": {}}, "numpy"),
        ((), {"__slots__": ("__array_struct__",)}, "builtins"),
        ((), {"__getattr__": getattr}, "builtins"),
        ((), {"__module__": "numpy"}, "builtins"),
        ((np.ndarray,), {"strides": ()}, "numpy"),
        ((np.memmap,), {}, "numpy"),
        ((type,), {"__eq__": None}, "builtins"),
    ],
)
def test_unsafe_classes_are_refused(bases, members, needs):
    with pytest.raises(Forbidden, match="`Made") as caught:
        new_sandbox().check_class("Made", bases, dict(members))
    assert caught.value.needs == needs
    new_sandbox([needs]).check_class("Made", bases, dict(members))


def test_a_forbidden_module_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "unwanted.py").write_text("member = 1")
    monkeypatch.syspath_prepend(tmp_path)
    assert type(new_sandbox().resolve("unwanted:member")) is Inert
    assert "unwanted" not in sys.modules


@pytest.mark.parametrize(
    "value", [np, np.dot, np.add.reduce, np.random.rand, np.linalg.inv, type(None), np.ndarray]
)
def test_a_name_leads_back_to_its_object(value):
    name = Sandbox.name_of(value)
    assert new_sandbox(Sandbox.EVERYTHING).resolve(name) == value
    assert Sandbox.name_of(new_sandbox().resolve(name)) == name


def test_sealed_classes_can_be_saved_again():
    again = loaded(saved(reloaded(Model())))
    assert again(-np.ones(1)) == 1
