"""Inference past calls that are not native."""

import re
from pathlib import Path

import numpy as np

import recursive
from recursive.core.library.support import support_page


class Sampler:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def forward(self, x):
        noise = self.rng.normal(size=x.shape)
        _, values, _ = np.linalg.svd(noise)
        return np.percentile(values + np.random.rand(len(values)), 50)


def test_explain_sees_past_each_call_and_draws_no_numbers():
    scripted = recursive.script(Sampler())
    states = scripted.rng.bit_generator.state, np.random.get_state()[1].tolist()
    report = recursive.explain(scripted, np.ones((3, 5)))
    names = [re.search(r"(\w+)`", blocker.reason)[1] for blocker in report.blockers]
    assert names == ["normal", "svd", "rand", "percentile"]
    assert "np.float64 = call" in str(report.graph)
    assert (scripted.rng.bit_generator.state, np.random.get_state()[1].tolist()) == states


def test_support_page_is_current():
    """Older versions of NumPy lack some of the names."""

    def entries(page):
        return {
            (title, label, name)
            for title, body in re.findall(r"## `(.*)`\n([^#]*)", page)
            for label, names in re.findall(r"\*\*(\w+):\*\*([^*]*)", body)
            for name in re.findall(r"`(\w+)`", names)
        }

    written = entries((Path(__file__).parents[2] / "docs" / "support.md").read_text())
    assert len(written) > 400
    assert entries(support_page()) <= written, "run `make docs`"
