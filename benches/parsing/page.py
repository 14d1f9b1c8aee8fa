"""Writing the figures into docs/figures.md, and drawing its chart."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from workloads import WORKLOADS

DOCS = Path(__file__).resolve().parents[2] / "docs"
_CHARTED = ["tags to Arrow", "JSON to Arrow", "parse_rowpack_tags", "split_results"]
_FIGURES = re.compile(r"(<!-- figures -->\n).*(<!-- end of figures -->)", re.DOTALL)


def write(results):
    """`results` has the laps of each workload and contest."""
    page = DOCS / "figures.md"
    figures = "\n".join([_ratios(results), _speeds(results), _losses(results), _machine()])
    text = _FIGURES.sub(lambda match: match[1] + figures + match[2], page.read_text("utf-8"))
    page.write_text(text, "utf-8")
    (DOCS / "images" / "parsing.svg").write_text(_chart(results), "utf-8")


def _table(corner, rows):
    lines = [[corner, *WORKLOADS], ["---", *["--:"] * len(WORKLOADS)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _typical(results):
    return {contest: laps for (name, contest), laps in results.items() if name == "typical"}


def _ratios(results):
    def cell(laps, peer):
        times = {lap.name: lap.seconds for lap in laps}
        return f"{times[peer] / laps[0].seconds:.1f}x" if peer in times else "fails"

    rows = [
        [f"{contest}, against {lap.name}"]
        + [cell(results[name, contest], lap.name) for name in WORKLOADS]
        for contest, laps in _typical(results).items()
        for lap in laps[1:]
        if lap.name != "memory copy"
    ]
    return _table("How many times as fast", rows)


def _speeds(results):
    def row(title, contest, place):
        laps = [results[name, contest][place] for name in WORKLOADS]
        return [title, *(f"{lap.size / lap.seconds / 1e6:,.0f}" for lap in laps)]

    rows = [row(contest, contest, 0) for contest in _typical(results)]
    return _table("MB of replies a second", [*rows, row("memory copy", "tags to Arrow", -1)])


def _losses(results):
    laps = [lap for contest in _CHARTED for lap in results["messy", contest] if lap.wrong]
    shares = ", ".join(f"{lap.name} {lap.wrong:.0%}" for lap in laps)
    return f"Rows of the messy workload that a peer loses or reads differently: {shares}.\n"


def _machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = ", ".join(f"{name} {version(name)}" for name in ("polars", "duckdb", "orjson"))
    return (
        f"Measured on {os.cpu_count()} cores ({model[1] if model else platform.machine()}), "
        f"{platform.system()}, Python {platform.python_version()}, {versions}.\n"
    )


def _chart(results):
    """Time per typical reply. Each contest is drawn to the scale of its slowest contender."""
    marks, y = [], 28
    for contest in _CHARTED:
        laps = sorted(results["typical", contest], key=lambda lap: lap.seconds)
        marks.append(f'<text x="16" y="{y}" font-weight="bold">{contest}</text>')
        for lap in laps:
            y += 22
            width = max(1, 440 * lap.seconds / laps[-1].seconds)
            colour = "#0969da" if lap.name == "rowpack" else "#afb8c1"
            marks += [
                f'<text x="160" y="{y}" text-anchor="end">{lap.name}</text>',
                f'<rect x="170" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>',
                f'<text x="{176 + width:.0f}" y="{y}">'
                f"{lap.seconds / lap.replies * 1e6:.1f} µs</text>",
            ]
        y += 34
    caption = "Time for one reply of 20 rows, on one thread. Each group has its own scale."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{y + 16}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        *marks,
        f'<text x="16" y="{y}" fill="#59636e">{caption}</text>',
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
