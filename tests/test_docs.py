"""The README's example runs, and the manual's links lead somewhere."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_readme_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example = re.search(r"```python\n(.*?)```", PAGES[0].read_text(), re.S)[1]
    Path("example.py").write_text(example)
    names = runpy.run_path("example.py")
    assert capsys.readouterr().out.startswith("Smoother.forward is fully native")
    eager, samples = names["Smoother"](0.1), names["samples"]
    eager.forward(samples)
    np.testing.assert_array_equal(names["loaded"](samples), eager.forward(samples))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([\w./]+\.md)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
