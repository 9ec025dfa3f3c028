"""A report as HTML. It has no script, and loads nothing.

Every rule of the style is under a class of ours, and leaves the page round it alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import PurePath

from recursive.core.drawing import picture
from recursive.core.drawing.steps import SourcePlace
from recursive.report.findings import MEANINGS, REGIONS, Findings, Listing, TimedLine

_STYLE = """
.recursive { background: var(--paper); color: var(--ink); font: 14px/1.5 system-ui, sans-serif; }
body.recursive { max-width: 72em; margin: 0 auto; padding: 1.5em; }
.recursive h1 { font-size: 1.35em; margin: 0 0 .5em; overflow-wrap: anywhere; }
.recursive h2 { font-size: 1.05em; margin: 1.8em 0 .5em; overflow-wrap: anywhere; }
.recursive small { color: var(--faint); font-weight: normal; }
.recursive p { margin: .2em 0; }
.recursive code, .recursive pre { background: none; color: inherit; padding: 0; margin: 0;
  font: 12.5px/1.6 ui-monospace, "DejaVu Sans Mono", Menlo, Consolas, monospace; }
.recursive h1 code { font-size: inherit; }
.recursive b { font-size: 12px; }
.recursive b.native { color: var(--native); }
.recursive b.numpy { color: var(--numpy); }
.recursive b.later { color: var(--later); }
.recursive .function { display: flex; flex-wrap: wrap; gap: .8em 1.5em; align-items: start; }
.recursive .frame { border: 1px solid var(--rule); border-radius: 6px; padding: .4em 0;
  overflow: auto; }
.recursive .function .frame { flex: 1 1 36em; }
.recursive .line { display: grid; grid-template-columns: 3em 4.5em 1fr; align-items: baseline; }
.recursive .line.timed { grid-template-columns: 3em 5em 4.5em 1fr; }
.recursive .line .share { color: var(--ink); margin-right: .8em;
  background: linear-gradient(to left, var(--rule) var(--share), transparent 0); }
.recursive .line small { text-align: right; padding-right: .8em; user-select: none; }
.recursive .line b { user-select: none; }
.recursive .line code { white-space: pre-wrap; overflow-wrap: anywhere; }
.recursive .line.idle code { color: var(--faint); }
.recursive .line.numpy, .recursive .why { background: var(--numpy-wash); }
.recursive .why { padding: .1em 1em .4em 7.5em; font-size: 13px; }
.recursive .why p:first-child { color: var(--numpy); }
.recursive dl { display: grid; grid-template-columns: auto 1fr; gap: 0 1em; margin: 0;
  align-items: baseline; }
.recursive .function dl { flex: 0 1 21em; }
.recursive dt, .recursive dd { margin: 0; padding: 0; width: auto; float: none;
  font-weight: normal; }
.recursive dd { overflow-wrap: anywhere; }
.recursive dt { color: var(--faint); }
.recursive .frame svg { display: block; margin: auto; max-width: none; }
.recursive table { border-collapse: collapse; margin: 1.2em 0; }
.recursive th, .recursive td { text-align: left; padding: .1em 1.5em .1em 0;
  overflow-wrap: anywhere; }
.recursive th { color: var(--faint); font-weight: normal; border-bottom: 1px solid var(--rule); }
.recursive details { margin-top: 1em; }
.recursive details .frame { padding: .5em 1em; }
"""


def render(findings: Findings) -> str:
    return whole(findings.name, _body(findings))


def render_inline(findings: Findings) -> str:
    return inline(_body(findings))


def whole(title: str, body: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title>{_style()}</head>\n"
        f'<body class="recursive">{body}</body></html>\n'
    )


def inline(body: str) -> str:
    """The last two classes stop Jupyter from reading what is between dollar signs as TeX."""
    classes = "recursive tex2jax_ignore mathjax_ignore"
    return f'{_style()}<div class="{classes}" style="padding: 1em">{body}</div>'


def _style() -> str:
    return f"<style>{picture.COLOURS}{_STYLE}{picture.STYLE}</style>"


def _body(findings: Findings) -> str:
    parts = [f"<h1>{_prose(findings.summary)}</h1>"]
    parts += (f'<p><b class="{it}">{it}</b> {MEANINGS[it]}</p>' for it in findings.marks())
    if findings.has_regions:
        parts += (f"<p><small>{sentence}</small></p>" for sentence in REGIONS)
    parts += (_listing(listing, findings) for listing in findings.functions)
    if findings.kernels:
        rows = (
            (_place(it.place), f"{_code(it.formula)} <small>{escape(it.type)}{note}</small>")
            for it in findings.kernels
            for note in [", in strips" * it.in_strips]
        )
        parts += "<h2>Kernels</h2>", _table(rows)
    if findings.notes:
        rows = ((_place(note.place), escape(note.text)) for note in findings.notes)
        parts += "<h2>Memory and routines</h2>", _table(rows)
    if findings.graph:
        parts.append(f'<h2>Graph</h2><div class="frame">{picture.draw(findings.graph)}</div>')
        ir = f'<pre class="frame">{escape(findings.ir)}</pre>'
        parts.append(f"<details><summary>The whole typed graph</summary>{ir}</details>")
    return "\n".join(parts)


def _listing(listing: Listing, findings: Findings) -> str:
    types = _table((_code(name), _code(type)) for name, type in listing.types.items())
    return (
        f"<h2>{escape(listing.name)} <small>{escape(listing.origin)}</small></h2>"
        f'<div class="function"><div class="frame">{"".join(_lines(listing, findings))}</div>'
        f"{types}</div>"
    )


def _lines(listing: Listing, findings: Findings) -> Iterator[str]:
    for line, text in listing.dedented():
        mark = line.mark or "idle"
        share = _share(line) if isinstance(line, TimedLine) else ""
        yield (
            f'<div class="line {mark}{" timed" * bool(share)}"><small>{line.number}</small>{share}'
            f'<b class="{mark}">{line.mark or ""}</b>{_code(text)}</div>\n'
        )
        for obstacle in findings.obstacles_at(listing.file, line.number):
            calls = "".join(f"<p><small>{escape(call)}</small></p>" for call in obstacle.calls)
            reason, remedy = _prose(obstacle.reason), _prose(obstacle.remedy)
            yield f'<div class="why"><p>{reason}</p>{calls}<p>Remedy: {remedy}</p></div>\n'


def _share(line: TimedLine) -> str:
    return f'<small class="share" style="--share: {line.share:.1%}">{line.percentage}</small>'


def _table(rows: Iterable[tuple[str, str]]) -> str:
    return f"<dl>{''.join(f'<dt>{key}</dt><dd>{value}</dd>' for key, value in rows)}</dl>"


def _place(place: SourcePlace) -> str:
    return _code(f"{PurePath(place.file).name}:{place.line}")


def _code(text: str) -> str:
    return f"<code>{escape(text)}</code>"


def _prose(text: str) -> str:
    return re.sub("`([^`]*)`", r"<code>\1</code>", escape(text))
