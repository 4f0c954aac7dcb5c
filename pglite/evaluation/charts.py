"""Charts as inline SVG. Every text in them is escaped by `safe`."""

import html
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from pglite.errors import spelled_out

_WIDTH = 520
_HEIGHT = 240
_LEFT = 64
_BOTTOM = 44
_MARGIN = 12
_PLOT_WIDTH = _WIDTH - _LEFT - _MARGIN
_PLOT_HEIGHT = _HEIGHT - _BOTTOM - _MARGIN
_MAX_X_TICKS = 11


def safe(text: object) -> str:
    return html.escape(spelled_out(text))


def line_chart(values: Sequence[float | None], x_end: float, x_title: str, y_title: str) -> str:
    """A line through `values`, which stand for equal stretches from 0 to `x_end`. A None is passed over."""
    known = [((place + 0.5) / len(values), value) for place, value in enumerate(values) if value is not None]
    highest = max((value for _, value in known), default=0)
    top = 1.05 * highest if highest else 1
    points = " ".join(f"{_x(share):.1f},{_y(value / top):.1f}" for share, value in known)
    x_ticks = [(share, f"{share * x_end:g}") for share in (0, 0.25, 0.5, 0.75, 1)]
    y_ticks = [(value / top, f"{value:g}") for value in np.arange(0, top, _tick_step(top))]
    return _frame(f'<polyline class="line" points="{points}"/>', x_ticks, y_ticks, x_title, y_title)


def _tick_step(top: float) -> float:
    """A round distance between ticks, of which at most six fit below `top`."""
    step = float(10 ** np.floor(np.log10(top / 2)))
    if top / step < 6:
        return step
    if top / step < 12:
        return 2 * step
    return 5 * step


def bar_chart(counts: Sequence[int], names: Sequence[str], ticks: Sequence[str], x_title: str, y_title: str) -> str:
    """Bars on a logarithmic scale, on which a count of 1 still shows."""
    n_decades = len(str(max(counts)))
    n_bars = len(counts)

    def height(count: float) -> float:
        return float(np.log10(2 * count) / (n_decades + np.log10(2))) if count else 0

    bars = "".join(
        f'<rect class="bar" x="{_x((place + 0.1) / n_bars):.1f}" y="{_y(height(count)):.1f}" '
        f'width="{0.8 * _PLOT_WIDTH / n_bars:.1f}" height="{height(count) * _PLOT_HEIGHT:.1f}">'
        f"<title>{safe(name)}: {count:,}</title></rect>"
        for place, (name, count) in enumerate(zip(names, counts, strict=True))
    )
    x_ticks = [((place + 0.5) / n_bars, tick) for place, tick in enumerate(ticks)]
    x_ticks = x_ticks[:: 1 + n_bars // _MAX_X_TICKS]
    y_ticks = [(height(10**power), f"{10**power:,}") for power in range(n_decades + 1)]
    return _frame(bars, x_ticks, y_ticks, x_title, y_title)


def scatter(points: NDArray[np.floating], colors: Sequence[int], titles: Sequence[str]) -> str:
    """A dot for each point, scaled to fill a square. `colors` are the numbers of classes in page.css."""
    points = points - (points.min(axis=0) + points.max(axis=0)) / 2
    points = 310 + 300 * points / (np.abs(points).max() or 1)
    dots = "".join(
        f'<circle class="c{color}" cx="{x:.1f}" cy="{y:.1f}" r="3"><title>{safe(title)}</title></circle>'
        for (x, y), color, title in zip(points.tolist(), colors, titles, strict=True)
    )
    return f'<svg class="map" viewBox="0 0 620 620" role="img" aria-label="A sample of nodes">{dots}</svg>'


def _frame(
    marks: str, x_ticks: Sequence[tuple[float, str]], y_ticks: Sequence[tuple[float, str]], x_title: str, y_title: str
) -> str:
    """A whole chart: `marks` over a grid with its labels. A tick is a share of its axis, and a text."""
    parts = [
        f'<line x1="{_LEFT}" x2="{_x(1)}" y1="{_y(share):.1f}" y2="{_y(share):.1f}"/>'
        f'<text x="{_LEFT - 6}" y="{_y(share) + 4:.1f}" text-anchor="end">{safe(tick)}</text>'
        for share, tick in y_ticks
    ]
    parts += [
        f'<text x="{_x(share):.1f}" y="{_y(0) + 16}" text-anchor="middle">{safe(tick)}</text>'
        for share, tick in x_ticks
    ]
    parts.append(f'<text x="{_x(0.5)}" y="{_HEIGHT - 6}" text-anchor="middle">{safe(x_title)}</text>')
    label = f"{safe(y_title)} by {safe(x_title)}"
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}{marks}</svg>'


def _x(share: float) -> float:
    return _LEFT + share * _PLOT_WIDTH


def _y(share: float) -> float:
    return _MARGIN + (1 - share) * _PLOT_HEIGHT


def table(heading: Sequence[str], rows: Iterable[Sequence[object]], *, ends_in_words: bool = False) -> str:
    """With `ends_in_words`, the last column is set as text and not as figures."""
    lines = [_row("th", heading)]
    lines += [_row("td", row) for row in rows]
    return f"<table{' class=words' if ends_in_words else ''}>{''.join(lines)}</table>"


def _row(tag: str, cells: Sequence[object]) -> str:
    content = "".join(f"<{tag}>{safe(cell)}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>" if content else ""
