"""How a result shows in a notebook: a headline, a few sentences and small tables, all escaped."""

from collections.abc import Mapping, Sequence

from rowpack.quality.charts import Markup, line, table, tag
from rowpack.usage import PartialUsage, Usage, dollars

#: Notebooks would read the text between two dollar signs as mathematics.
NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"
# Colours and fonts are left to the notebook's theme.
_STYLE = (
    "<style>.rp-shown > p { margin: .3em 0; white-space: pre-wrap; overflow-wrap: anywhere; }"
    ".rp-shown > div > table { margin: .5em 0; font-variant-numeric: tabular-nums; }"
    ".rp-shown > div > table :is(th, td):first-child { text-align: left; }"
    ".rp-shown summary { display: list-item; cursor: pointer; }"
    ".rp-shown pre { margin: .5em 0; white-space: pre-wrap; overflow-wrap: anywhere; }</style>"
)

#: Headings, then lines of cells.
Grid = Sequence[Sequence[str]]


def as_html(headline: str, *parts: str | Grid) -> str:
    """What a `_repr_html_` returns."""
    blocks = map(_block, filter(None, parts))
    return _STYLE + tag(
        "div", f"rp-shown {NO_MATHEMATICS}", tag("p", "", tag("b", "", headline)), *blocks
    )


def folded(title: str, content: str) -> Markup:
    """A part that opens at a click."""
    inside = content if isinstance(content, Markup) else tag("pre", "", content)
    return tag("details", "", tag("summary", "", title), inside)


def spend_grid(spend: Mapping[str, Usage]) -> Grid:
    grid = [["", "calls", "input tokens", "output tokens", "cost"]]
    for name, usage in spend.items():
        counts = (f"{count:,}" for count in (usage.calls, usage.input_tokens, usage.output_tokens))
        doubt = " (incomplete)" if isinstance(usage, PartialUsage) else ""
        grid.append([name + doubt, *counts, dollars(usage.cost)])
    return grid


def _block(part: str | Grid) -> Markup:
    if isinstance(part, str):
        return part if isinstance(part, Markup) else tag("p", "", part)
    return table("", part[0], map(line, part[1:]))
