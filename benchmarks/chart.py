"""Speed ratios as an SVG bar chart, on log scales: wins go to the right and losses to the left."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape

Bars = dict[str, tuple[float, str]]
"""For each model, a ratio and a note."""

TIMES = "\N{MULTIPLICATION SIGN}"
NAMES, PANEL, ROW, TOP, BOTTOM = 84, 370, 22, 36, 30
LABEL, GAP = 132, 24
# The chart has a ground of its own, since an image cannot know the colour of the page around it.
STYLE = """
text { font: 12px system-ui, "DejaVu Sans", sans-serif; fill: #1f2328 }
.title { font-weight: bold } .note { fill: #59636e } .ground { fill: #fff }
.tick { stroke: #8884 } .parity { stroke: #888 } .win { fill: #2f81d6 } .loss { fill: #e0701a }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9aa4af } .ground { fill: #0d1117 }
}
"""


def label(x: float, y: float, content: str, anchor: str = "start", kind: str = "label") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" class="{kind}">{content}</text>'


def panel(left: int, title: str, models: list[str], bars: Bars) -> Iterator[str]:
    ratios = [0.5, 2, *(ratio for ratio, _ in bars.values())]
    least, most = min(ratios), max(ratios)
    room = PANEL - GAP - (LABEL if any(note for _, note in bars.values()) else LABEL / 3)
    base = 2 if most / least <= 64 else 10

    def place(ratio: float) -> float:
        return left + room * math.log(ratio / least) / math.log(most / least)

    bottom = TOP + ROW * len(models)
    yield label(left, TOP - 14, escape(title), kind="title")
    for tick in (base**power for power in range(-9, 10) if least <= base**power <= most):
        kind = "parity" if tick == 1 else "tick"
        yield f'<path d="M{place(tick):.1f} {TOP}V{bottom}" class="{kind}"/>'
        text = f"{tick}{TIMES}" if tick >= 1 else f"1/{round(1 / tick)}"
        yield label(place(tick), bottom + 16, text, "middle", "note")
    for model, (ratio, note) in bars.items():
        y = TOP + ROW * models.index(model)
        start, end = sorted((place(1), place(ratio)))
        box = f'x="{start:.1f}" y="{y + 4}" width="{max(end - start, 1):.1f}" height="{ROW - 8}"'
        yield f'<rect {box} class="{"loss" if ratio < 1 else "win"}"/>'
        digits = 0 if round(ratio, 2) >= 10 else 2
        text = f'{ratio:.{digits}f}{TIMES} <tspan class="note">{escape(note)}</tspan>'
        yield label(end + 5, y + 15, text)


def draw(models: list[str], panels: dict[str, Bars]) -> str:
    size = f'width="{NAMES + PANEL * len(panels)}" height="{TOP + ROW * len(models) + BOTTOM}"'
    parts = [f"<style>{STYLE}</style>", f'<rect {size} rx="6" class="ground"/>']
    for number, model in enumerate(models):
        parts.append(label(NAMES - 10, TOP + ROW * number + 15, escape(model), "end"))
    for number, (title, bars) in enumerate(panels.items()):
        parts += panel(NAMES + PANEL * number, title, models, bars)
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
