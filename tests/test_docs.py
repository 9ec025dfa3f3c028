"""The manual's examples run, its links lead somewhere, and it has every public name."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import recursive
from recursive.core.rules import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES.append(ROOT / "samples" / "README.md")
OPTIONAL = ("dask", "onnx", "onnxruntime", "safetensors", "scipy")


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the examples of a page as one file, and take back any library rule that they add."""
    monkeypatch.chdir(tmp_path)
    rules = dict(registry.rules())

    def run(page):
        Path("example.py").write_text(program := "\n".join(examples_in(page)), encoding="utf-8")
        for package in OPTIONAL:
            if re.search(rf"(import |from |to_){package}\b", program):
                pytest.importorskip(package)
        return runpy.run_path("example.py")

    yield run
    for callee, rule in list(registry.rules().items()):
        # An example may be the first to import one of our modules, whose rules must stay.
        if not getattr(rule.function, "func", rule.function).__module__.startswith("recursive."):
            del registry.rules()[callee]
    registry.rules().update(rules)


def test_readme_example(run, capsys):
    names = run(PAGES[0])
    assert capsys.readouterr().out.startswith("Smoother.forward is fully native")
    eager, samples = names["Smoother"](0.1), names["samples"]
    eager.forward(samples)
    np.testing.assert_array_equal(names["loaded"](samples), eager.forward(samples))


@pytest.mark.parametrize("page", [*filter(examples_in, PAGES[1:])], ids=lambda page: page.name)
def test_examples(page, run):
    assert run(page)["recursive"] is recursive


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([\w./-]+\.\w+)?(?:#([\w-]+))?\)", text_of(page)):
        assert (target := page.parent / path if path else page).exists()
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def test_every_public_name_is_documented():
    """The table at the head of the reference has them all, and no others."""
    table = text_of(ROOT / "docs" / "api.md").split("\n## ")[1]
    assert set(re.findall(r"`(\w+)`", table)) == {*recursive.__all__, "__version__"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_user_page_leads_to_the_meaning_of_the_compilers_terms(page):
    is_for_users = page.name not in ("adding-an-op.md", "architecture.md")
    if is_for_users and re.search(r"(?i)\b(plans?|base\s+tier|side\s+exits?)\b", text_of(page)):
        assert "#terms)" in text_of(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_paths_that_a_page_names_exist(page):
    paths = re.findall(r"`((?:annotations|core|recursive|tests)/[\w./]*)`", text_of(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []
