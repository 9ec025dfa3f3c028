"""What `summary` says of a module's slots and entries."""

import dataclasses
import json
from typing import Final

import numpy as np
import pytest

import recursive
from recursive import Attribute, Parameter, script, summary
from samples.slots import Mixer


class Leaf:
    @recursive.export
    def size(self) -> int:
        return 1


class Odd(recursive.Module):
    __overloads__ = {"forward": ["of_int", "of_str"]}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.register_parameter("bias", None)
        self.scale: Final = Parameter(np.ones(2, np.float32))
        self.names = Attribute([], list[str])
        self.table = {"<script>\n": np.zeros(1), "n": 3}
        self.stages = recursive.ModuleList([leaf := Leaf(), leaf])
        self.me = self

    def of_int(self, x: int):
        return x

    def of_str(self, x: str = "<b>"):
        return x


def rows(module):
    slots = json.loads(json.dumps(summary(module).to_dict()))["slots"]
    return {it["path"]: (it["kind"], it["type"], it["declared"]) for it in slots}


def test_every_kind_of_slot():
    fast = script(Mixer())
    assert rows(fast) == {
        "weights": ("parameter", "float64[4]", False),
        "peak": ("buffer", "float64[1]", False),
        "limiter": ("submodule", "Limiter", False),
        "limiter.ceiling": ("constant", "float", True),
        "gains": ("attribute", "dict[str, float]", True),
        "frames": ("attribute", "int", False),
    }
    entries = [(it.name, len(it.signatures), it.exported) for it in summary(fast).entries]
    assert entries == [("forward", 1, False), ("amplify", 2, True), ("reset", 1, True)]
    assert rows(recursive.freeze(script(Odd())))["scale"][0] == "constant"


def test_containers_ties_and_empty_slots():
    found = rows(fast := script(Odd()))
    assert found["bias"] == ("parameter", "None", False)
    assert found["scale"] == ("parameter", "float32[2]", False)
    assert found["names"] == ("attribute", "list[str]", True)
    assert found["table"] == ("attribute", "dict[str, float64[1] | int]", False)
    submodules = [path for path, row in found.items() if row[0] == "submodule"]
    assert submodules == ["stages", "stages.0", "stages.1", "me"]
    assert {*fast.state_dict()} <= {*found}
    assert [it.name for it in summary(fast).entries] == ["forward", "stages.0.size"]


@dataclasses.dataclass
class Gains:
    low: float = 1.0
    high: float = 2.0

    def forward(self):
        self.last = np.float32(self.low)


def test_slots_keep_their_order_and_numpy_scalars_their_name():
    (fast := script(Gains()))()
    assert [*rows(fast)] == ["low", "high", "last"] and rows(fast)["last"][1] == "np.float32"


def test_a_containers_own_slots_are_hidden():
    found = rows(script(recursive.Sequential({"gains": Gains()})))
    assert [*found] == ["training", "gains", "gains.low", "gains.high"]


def test_the_users_text_stays_text():
    report = summary(script(Odd()))
    for html in (report.to_html(), report._repr_html_()):
        assert "table.&lt;script&gt;" in html
        assert "<script" not in html and "<b>" not in html
    assert "table.<script>\\n" in str(report)


def test_it_takes_only_a_scripted_module():
    with pytest.raises(recursive.ArgumentError, match="expected a scripted module, found Mixer"):
        summary(Mixer())
    with pytest.raises(recursive.ArgumentError, match="pass an instance"):
        summary(Mixer)
