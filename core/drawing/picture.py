"""Draws steps as SVG, from top to bottom.

Each block is laid out by itself, in rows, and is then one large box of the block round it. A step
goes in the row just above its first user, so that weights stand beside the layer that reads them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import field
from html import escape

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.drawing.steps import Step

MAX_STEPS = 600
_CHARACTER, _MAX_LABEL = 7.3, 46
_HEIGHT, _PADDING, _HEADING, _GAP, _ROW_GAP, _MARGIN = 38, 12, 34, 18, 26, 8
_BOW = 22

STYLE = """
.recursive-graph { font: 12px ui-monospace, "DejaVu Sans Mono", Menlo, Consolas, monospace; }
.recursive-graph text { fill: var(--ink); text-anchor: middle; }
.recursive-graph text.type, .recursive-graph .block > text { fill: var(--faint); font-size: 11px; }
.recursive-graph .block > text { text-anchor: start; }
.recursive-graph rect { fill: var(--paper); stroke: var(--rule); rx: 6px; }
.recursive-graph .block > rect { fill: var(--ink); fill-opacity: .035; stroke-dasharray: 4 3; }
.recursive-graph .native > rect { stroke: var(--native); }
.recursive-graph .kernel > rect { stroke: var(--native); fill: var(--native-wash); }
.recursive-graph .numpy > rect { stroke: var(--numpy); fill: var(--numpy-wash); }
.recursive-graph .input > rect, .recursive-graph .output > rect { stroke: var(--faint); rx: 16px; }
.recursive-graph path { fill: none; stroke: var(--faint); }
.recursive-graph path.carried { stroke-dasharray: 3 3; }
.recursive-graph path.head { fill: var(--faint); stroke: none; }
"""
_LIGHT = """color-scheme: light; --paper: #fff; --ink: #1d2330; --faint: #5d6676; --rule: #d5d9e0;
  --native: #15713b; --native-wash: #e7f6ec; --numpy: #a1440a; --numpy-wash: #fdf0e1;
  --later: #2b5cb8;"""
_DARK = """color-scheme: dark; --paper: #15181e; --ink: #e2e6ee; --faint: #98a2b3; --rule: #39404d;
  --native: #63cf8c; --native-wash: #172d21; --numpy: #f3a860; --numpy-wash: #372615;
  --later: #8db4f8;"""
COLOURS = f"""
.recursive {{ {_LIGHT} }}
@media (prefers-color-scheme: dark) {{ .recursive {{ {_DARK} }} }}
[data-jp-theme-light="true"] .recursive, .vscode-light .recursive {{ {_LIGHT} }}
[data-jp-theme-light="false"] .recursive, .vscode-dark .recursive {{ {_DARK} }}
"""


@dataclass
class _Box:
    """A step's rectangle. `x` and `y` are relative to the enclosing box until `_settle`."""

    step: Step | None
    width: float
    height: float
    x: float = 0
    y: float = 0
    inner: list[_Box] = field(default_factory=list)


def draw(steps: Sequence[Step]) -> str:
    """An `svg` element, whose colours are those of `STYLE`."""
    whole = _arrange(None, _first(steps), heading=_MARGIN, padding=_MARGIN + 2 * _BOW)
    boxes = {box.step.id: box for box in _settle(whole) if box.step}
    shapes = {id: _shape(box) for id, box in boxes.items()}
    arrows = [
        _arrow(boxes[source], box, (position + 1) / (len(sources) + 1), [*boxes.values()])
        for box in boxes.values()
        if box.step and (sources := _left_to_right(box.step.inputs, boxes))
        for position, source in enumerate(sources)
    ]
    behind = [shapes.pop(id) for id, box in boxes.items() if box.inner]
    left_out = sum(1 for step in steps for _ in step.walk()) - len(boxes)
    width, height = round(whole.width), round(whole.height) + 20 * bool(left_out)
    more = f'<text x="{width / 2}" y="{height - 8}">... and {left_out} more steps</text>'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="recursive-graph" role="img" '
        f'aria-label="The graph" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
        f"{''.join([*behind, *arrows, *shapes.values()])}{more * bool(left_out)}</svg>"
    )


def _first(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.id <= MAX_STEPS]


def _box(step: Step) -> _Box:
    if inner := _first(step.steps):
        box = _arrange(step, inner, _HEADING, _PADDING + _BOW)
        box.width = max(box.width, len(_heading(step)) * _CHARACTER + 2 * _PADDING)
        return box
    characters = max(len(_shortened(step.label)), len(_shortened(step.type)))
    return _Box(step, characters * _CHARACTER + 2 * _PADDING, _HEIGHT if step.type else 26)


def _arrange(owner: Step | None, steps: Sequence[Step], heading: float, padding: float) -> _Box:
    rows = [[*map(_box, row)] for row in _rows(steps)]
    widths = [sum(box.width + _GAP for box in row) - _GAP for row in rows]
    width, y = max(widths, default=0) + 2 * padding, heading
    for row, row_width in zip(rows, widths, strict=True):
        x, height = (width - row_width) / 2, max(box.height for box in row)
        for box in row:
            box.x, box.y = x, y + height - box.height
            x += box.width + _GAP
        y += height + _ROW_GAP
    inner = [box for row in rows for box in row]
    return _Box(owner, width, max(y - _ROW_GAP, heading) + _PADDING, inner=inner)


def _rows(steps: Sequence[Step]) -> list[list[Step]]:
    holders = {inner.id: step for step in steps for inner in step.walk()}
    heights = dict.fromkeys(steps, 0)
    last = 0
    for step in reversed(steps):
        if step.kind in ("block", "numpy"):  # their effects happen in order
            heights[step] = last = max(heights[step], last)
            last += step.label not in ("then", "else")
        for source in (holders.get(id) for inner in step.walk() for id in inner.inputs):
            if source and source.id < step.id:
                heights[source] = max(heights[source], heights[step] + 1)
    levels = sorted(set(heights.values()), reverse=True)
    return [[step for step in steps if heights[step] == level] for level in levels]


def _settle(box: _Box) -> Iterator[_Box]:
    yield box
    for inner in box.inner:
        inner.x, inner.y = inner.x + box.x, inner.y + box.y
        yield from _settle(inner)


def _left_to_right(ids: Sequence[int], boxes: dict[int, _Box]) -> list[int]:
    return sorted(filter(boxes.__contains__, ids), key=lambda id: boxes[id].x + boxes[id].width / 2)


def _shape(box: _Box) -> str:
    step, x, y = box.step, box.x, box.y
    assert step
    about = "\n".join(filter(None, [step.label, step.type, str(step.place or "")]))
    parts = [
        f"<title>{escape(about)}</title>",
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{box.width:.0f}" height="{box.height:.0f}"/>',
    ]
    if box.inner:
        parts.append(f'<text x="{x + 8:.0f}" y="{y + 15:.0f}">{escape(_heading(step))}</text>')
    else:
        at = f'x="{x + box.width / 2:.0f}"'
        parts.append(f'<text {at} y="{y + 17:.0f}">{escape(_shortened(step.label))}</text>')
        if type := escape(_shortened(step.type)):
            parts.append(f'<text class="type" {at} y="{y + 31:.0f}">{type}</text>')
    return f'<g class="{step.kind}">{"".join(parts)}</g>'


def _heading(step: Step) -> str:
    return f"{step.label}, line {step.place.line}" if step.place else step.label


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_LABEL else text[: _MAX_LABEL - 1] + "…"


def _arrow(source: _Box, user: _Box, share: float, boxes: Sequence[_Box]) -> str:
    """It ends `share` of the way along the top of `user`, and goes round what is in between."""
    x0, y0 = source.x + source.width / 2, source.y + source.height
    x1, y1 = user.x + user.width * share, user.y - 4
    top, bottom = (y0, y1) if y0 < y1 else (user.y, y0)
    between = [box for box in boxes if not box.inner and top <= box.y <= bottom - box.height]
    left, right = sorted((x0, x1))
    in_the_way = [box for box in between if box.x - 4 < right and left < box.x + box.width + 4]
    if not in_the_way:
        middle = (y0 + y1) / 2
        route = f"C{x0:.0f},{middle:.0f} {x1:.0f},{middle:.0f} {x1:.0f},{y1:.0f}"
    else:
        offset = _BOW / 2 + (bottom - top) ** 0.5 / 3
        sides = (
            max(box.x + box.width for box in between) + offset,
            min(box.x for box in between) - offset,
        )
        side = min(sides, key=lambda x: abs(x - x0) + abs(x - x1))
        below, above = y0 + 10, y1 - 9
        turn = 10 if y0 < y1 else -10
        route = (
            f"Q{x0:.0f},{below:.0f} {(x0 + side) / 2:.0f},{below:.0f} "
            f"T{side:.0f},{below + turn:.0f} V{above - turn:.0f} "
            f"Q{side:.0f},{above:.0f} {(x1 + side) / 2:.0f},{above:.0f} T{x1:.0f},{y1:.0f}"
        )
    kind = "" if y0 < y1 else ' class="carried"'
    head = f'<path class="head" d="M{x1:.0f},{y1 + 4:.0f} l-3.5,-6 h7z"/>'
    return f'<path{kind} d="M{x0:.0f},{y0:.0f} {route}"/>{head}'


def render_picture(steps: Sequence[Step]) -> str:
    """An SVG file."""
    opening, _, rest = draw(steps).partition(">")
    opening = opening.replace('class="', 'style="background: var(--paper)" class="recursive ')
    return f"{opening}><style>{COLOURS}{STYLE}</style>{rest}\n"
