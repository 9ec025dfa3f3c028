"""A pickle names modules and functions of ours, which must therefore stay where they are."""

import pickle
from pathlib import Path

import numpy as np
import pickled_models

from recursive.annotations.declared import HasKeys

FIXTURE = Path(__file__).with_name("fixtures") / "v1-modules.pickle"


def test_pickles_of_the_first_release_still_load():
    stored, fresh = pickle.loads(FIXTURE.read_bytes()), pickled_models.made()
    np.testing.assert_equal(dict(stored.pop("state")), dict(fresh.pop("state")))
    x = np.array([1.0, -2.0, 0.5])
    np.testing.assert_equal(
        {name: call(x) for name, call in stored.items()},
        {name: call(x) for name, call in fresh.items()},
    )


def test_a_declared_typed_dict_loads_under_its_first_name():
    declared = HasKeys("Point", (), frozenset("x"))
    assert pickle.loads(pickle.dumps(declared, 0).replace(b"HasKeys", b"Record")) == declared
