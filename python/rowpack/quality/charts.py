"""HTML in which all text is escaped, and the report's charts as inline SVG."""

import html
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from rowpack.quality.evidence import Stretch
from rowpack.quality.trials import Trial
from rowpack.usage import dollars

# Browsers drop or obey control characters. Their pictures show that they were there.
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}

_WIDTH, _LEFT, _TOP = 520, 44, 26
_SCORES_END, _BARS_START, _BARS_END, _HEIGHT = 166, 214, 264, 316


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, classes: str = "", *children: str, **attributes: object) -> Markup:
    pairs = {"class": classes} if classes else {}
    pairs |= {key.replace("_", "-"): _value(value) for key, value in attributes.items()}
    written = "".join(f' {key}="{html.escape(value)}"' for key, value in pairs.items())
    return Markup(f"<{name}{written}>{joined(children)}</{name}>")


def joined(parts: Iterable[str]) -> Markup:
    return Markup("".join(p if isinstance(p, Markup) else _escaped(p) for p in parts))


def side_by_side(*cards: Markup) -> Markup:
    return tag("div", "rp-row", *cards) if any(cards) else Markup("")


def card(title: str, caption: str, *content: Markup) -> Markup:
    return tag("section", "", tag("h2", "", title), tag("p", "rp-soft", caption), *content)


def table(classes: str, headings: Sequence[str], lines: Iterable[Markup]) -> Markup:
    head = tag("thead", "", tag("tr", "", *(tag("th", "", text) for text in headings)))
    return tag("div", "rp-scroll", tag("table", classes, head, tag("tbody", "", *lines)))


def line(cells: Iterable[str], classes: str = "") -> Markup:
    return tag("tr", classes, *(tag("td", "", cell, dir="auto") for cell in cells))


def _escaped(text: str) -> str:
    return html.escape(text.translate(_PICTURES).encode("utf-8", "replace").decode())


def _value(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def sizes_chart(trials: Sequence[Trial], picked: Trial, tolerance: float) -> Markup:
    """Agreement above and cost below, over one axis of pack sizes, wire by wire."""
    step = (_WIDTH - _LEFT) / len(trials)
    middles = [_LEFT + step * (index + 0.5) for index in range(len(trials))]
    at = next(x for x, trial in zip(middles, trials, strict=True) if trial is picked)
    parts = [
        tag("rect", "rp-pick", x=at - 0.42 * step, y=18, width=0.84 * step, height=282, rx=6),
        *_scores(trials, middles, tolerance),
        *_costs(trials, middles, min(step / 2, 36.0)),
        *(_text("rp-strong", str(t.size), x, 280) for x, t in zip(middles, trials, strict=True)),
        *(_text("", t.wire or "", x, 294) for x, t in zip(middles, trials, strict=True)),
        _text("", "rows per request", (_LEFT + _WIDTH) / 2, _HEIGHT - 3),
    ]
    label = "Agreement and cost for each pack size. The table below has the figures."
    return tag("svg", "", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=label)


def _scores(trials: Sequence[Trial], middles: list[float], tolerance: float) -> Iterator[Markup]:
    scores = [trial.accuracy or trial.agreement for trial in trials]
    lowest = min(scores[0].value - tolerance, *(score.low for score in scores))
    highest = max(score.high for score in scores)
    tick = next((t for t in (1, 2, 5, 10) if 100 * (highest - lowest) <= 4 * t), 25)
    bottom = max(math.floor(100 * lowest / tick), 0) * tick
    top = max(math.ceil(100 * highest / tick) * tick, bottom + tick)

    def y(share: float) -> float:
        return _SCORES_END - (100 * share - bottom) / (top - bottom) * (_SCORES_END - _TOP)

    what = "Accuracy" if trials[0].accuracy else "Agreement"
    yield _text(
        "rp-start", f"{what}, with 95% intervals. Dashed: single, less the tolerance", 0, 10
    )
    for percent in range(bottom, top + 1, tick):
        level = y(percent / 100)
        yield tag("line", "rp-grid", x1=_LEFT, x2=_WIDTH, y1=level, y2=level)
        yield _text("rp-end", f"{percent}%", _LEFT - 8, level + 4)
    limit = y(max(scores[0].value - tolerance, 0))
    yield tag("line", "rp-limit", x1=_LEFT, x2=_WIDTH, y1=limit, y2=limit)
    for _, same_wire in groupby(range(len(trials)), key=lambda index: trials[index].wire):
        points = (f"{middles[index]:.1f},{y(scores[index].value):.1f}" for index in same_wire)
        yield tag("polyline", "", points=" ".join(points))
    for x, score, trial in zip(middles, scores, trials, strict=True):
        yield tag(
            "g",
            f"rp-{trial.finding}",
            tag("title", "", f"{trial.size} per request: {score}, {trial.finding}"),
            tag("line", "rp-whisker", x1=x, x2=x, y1=y(score.low), y2=y(score.high)),
            tag("circle", "", cx=x, cy=y(score.value), r=5),
        )


def _costs(trials: Sequence[Trial], middles: list[float], width: float) -> Iterator[Markup]:
    is_priced = any(trial.cost for trial in trials)
    costs = [trial.expense * (1000 if is_priced else 1) for trial in trials]
    yield _text(
        "rp-start", "Cost of 1,000 rows" if is_priced else "Tokens per row, weighted", 0, 192
    )
    for x, cost in zip(middles, costs, strict=True):
        height = cost / (max(costs) or 1) * (_BARS_END - _BARS_START)
        top = _BARS_END - height
        yield tag("rect", "rp-cost", x=x - width / 2, y=top, width=width, height=height, rx=2)
        yield _text("", dollars(cost) if is_priced else f"{cost:,.0f}", x, top - 5)


def _text(classes: str, text: str, x: float, y: float) -> Markup:
    return tag("text", classes, text, x=x, y=y)


def positions_chart(strips: Mapping[str, Sequence[Stretch]], usual: float) -> Markup:
    """A strip for each pack size, from its first row to its last. Colour starts at `usual`."""

    def cell(stretch: Stretch) -> Markup:
        value, first, last = stretch.agreement.value, stretch.first, stretch.last
        where = str(first) if first == last else f"{first}\u2013{last}"
        return tag(
            "div",
            "",
            tag("b", "", f"{value:.0%}"),
            tag("small", "", where),
            style=f"--heat:{min(max(200 * (usual - value), 0), 70):.0f}%",
            title=f"Position {where}: {stretch.agreement}, from {stretch.rows:,} answers",
        )

    return joined(
        tag("div", "rp-strip", tag("span", "", name), *map(cell, stretches))
        for name, stretches in strips.items()
    )


def bars(counts: Sequence[tuple[str, int]], classes: str = "") -> Markup:
    total, most = sum(count for _, count in counts), max(count for _, count in counts)
    cells = (
        joined(
            [
                tag("span", "", label, dir="auto", title=label),
                tag("div", "", tag("i", "", style=f"width:{100 * count / most:.1f}%")),
                tag("b", "", f"{count:,}"),
                tag("small", "", f"{count / total:.0%}"),
            ]
        )
        for label, count in counts
    )
    return tag("div", f"rp-bars {classes}".strip(), *cells)
