"""The HTML report, as Chromium shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from reported import Net, X, explained, mixed

import recursive

MARKUP = "</pre></code></title></svg><img src=x onerror=alert(1)> & $x$"
MEASURE = """
const box = element => element.getBoundingClientRect();
const apart = (a, b) => a.right <= b.left || b.right <= a.left || a.bottom <= b.top
    || b.bottom <= a.top;
const within = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1;
function measure(frame) {
    const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
    const style = query => frame.contentWindow.getComputedStyle(page.querySelector(query));
    const steps = all("svg g:not(.block) > rect").map(box);
    return {
        paper: style(".recursive").backgroundColor,
        ink: style("svg text").fill,
        bodyPaper: style("body").backgroundColor,
        text: page.body.innerText,
        drawn: all("svg text").map(it => it.textContent),
        tags: all("*").map(it => it.localName),
        overlaps: steps.filter(a => steps.some(b => a !== b && !apart(a, b))).length,
        spills: all("svg g > text").filter(it => !within(box(it), box(it.parentNode.children[1])))
            .length,
        cutOff: all("svg path").filter(it => !within(box(it), box(it.parentNode))).length,
        scrolls: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    };
}
onload = () => document.body.textContent = JSON.stringify(Object.fromEntries(
    [...document.querySelectorAll("iframe")].map(frame => [frame.name, measure(frame)])));
"""


class Keyed:
    def __init__(self):
        self.table = {"<img src=x>": X}

    def forward(self, x):
        y = x * self.table["<img src=x>"]
        return y, {y.sum(), "</pre></code></title></svg><img src=x onerror=alert(1)> & $x$"}


def show_in_chromium(page, profile):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("Chromium is not installed")
    flags = """headless dump-dom disable-gpu disable-quic no-first-run disable-sync
        disable-background-networking disable-component-update""".split()  # noqa: SIM905
    flags += [f"user-data-dir={profile}", "host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *(f"--{flag}" for flag in flags), page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """One start of the browser, with a frame for each case. A frame passes its scheme on."""
    net, blocked = explained(Net(), X), explained(mixed, X, 30)
    notebook = f'<!doctype html><body data-jp-theme-light="false">{net._repr_html_()}'
    frames = {
        "light": (net.to_html(), "light", 1100),
        "dark": (net.to_html(), "dark", 1100),
        "narrow": (blocked.to_html(), "light", 380),
        "markup": (explained(Keyed(), X).to_html(), "light", 1100),
        "notebook": (notebook, "light", 900),
    }
    folder = tmp_path_factory.mktemp("pages")
    (page := folder / "frames.html").write_text(
        f'<!doctype html><meta charset="utf-8"><script>{MEASURE}</script>'
        + "".join(
            f'<iframe name="{name}" width="{width}" style="color-scheme: {scheme}" '
            f'srcdoc="{html.escape(text)}"></iframe>'
            for name, (text, scheme, width) in frames.items()
        ),
        encoding="utf-8",
    )
    body = re.search("<body>(.*)</body>", show_in_chromium(page, folder / "profile"), re.S)[1]
    return json.loads(html.unescape(body))


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


def test_light_and_dark(seen):
    assert brightness(seen["light"]["paper"]) > 200 > 60 > brightness(seen["light"]["ink"])
    assert brightness(seen["dark"]["ink"]) > 200 > 60 > brightness(seen["dark"]["paper"])


def test_in_a_notebook_it_takes_the_theme_and_leaves_the_page_alone(seen):
    assert seen["notebook"]["paper"] == seen["dark"]["paper"]
    assert seen["notebook"]["bodyPaper"] == "rgba(0, 0, 0, 0)"
    assert seen["notebook"]["text"] == seen["dark"]["text"]


def test_it_shows_the_source_the_reason_and_the_graph(seen):
    for part in ("y = opaque(y)", "opaque is marked @ignore", "Remedy: remove", "float32[4, 8]"):
        assert part in seen["narrow"]["text"]
    assert {"self.layers[1].w", "matmul", "return"} <= {*seen["light"]["drawn"]}


def test_nothing_overlaps_or_sticks_out(seen):
    faults = ("overlaps", "spills", "cutOff", "scrolls")
    assert [(name, fault) for name in seen for fault in faults if seen[name][fault]] == []


def test_strings_stay_text(seen):
    assert MARKUP in seen["markup"]["text"]
    assert "self.table['<img src=x>']" in seen["markup"]["drawn"]
    assert {"img", "script", "link", "a"}.isdisjoint(seen["markup"]["tags"])


def test_names_of_functions_and_files_stay_text():
    unit = recursive.CompilationUnit("def f(x): return (lambda: {x.sum()})()")
    page = recursive.explain(unit.f, X).to_html()
    assert "&lt;string " in page and "&lt;lambda&gt;" in page
    assert not re.search("<(string|lambda|locals)", page)
