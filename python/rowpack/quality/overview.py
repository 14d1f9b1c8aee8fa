"""The report's first part: what the rows are about."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rowpack.quality.charts import Markup, card, joined, line, side_by_side, table, tag
from rowpack.quality.evidence import Estimate, cut
from rowpack.usage import counted

_MOST_OPEN = 20


@dataclass
class Mix:
    """One field's labels among some rows."""

    rows: int = 0
    counts: Counter[Any] = field(default_factory=Counter)
    #: Corrected by the rows that have a truth, where those can support it.
    shares: Mapping[Any, Estimate] = field(default_factory=dict)


@dataclass(frozen=True)
class Breakdown:
    name: str
    whole: Mix
    #: What the shares rest on, or why there are none.
    basis: str
    #: As in "by week", and each group's rows.
    by: str = ""
    groups: Mapping[str, Mix] = field(default_factory=dict)

    @property
    def labels(self) -> list[Any]:
        """The commonest first."""
        counts = self.whole.counts
        return sorted({**counts, **self.whole.shares}, key=lambda label: -counts[label])


def overview(fields: Sequence[Breakdown]) -> Iterator[Markup]:
    for each in fields:
        whole = card(each.name, f"{counted(each.whole.rows, 'row')}. {each.basis}", _bars(each))
        yield side_by_side(whole)
        if each.groups:
            yield side_by_side(_by_group(each))


def _bars(found: Breakdown) -> Markup:
    """A bar for each label's count, and across it the interval of its corrected share."""
    mix, labels = found.whole, found.labels
    longest = max([max(mix.counts.values()) / mix.rows, *(e.high for e in mix.shares.values())])

    def at(share: float) -> str:
        return f"{100 * share / longest:.1f}%"

    def bar(label: Any) -> Markup:
        count, share, name = mix.counts[label], mix.shares.get(label), cut(str(label))
        marks = [tag("i", "", style=f"width:{at(count / mix.rows)}")]
        if share:
            marks.append(
                tag("u", "", style=f"left:{at(share.low)};width:{at(share.high - share.low)}")
            )
            marks.append(tag("s", "", style=f"left:{at(share.value)}"))
        return joined(
            [
                tag("span", "", name, dir="auto", title=name),
                tag("div", "", *marks),
                tag("b", "", f"{count:,}"),
                tag("small", "", f"{count / mix.rows:.1%}"),
                tag("b", "", str(share or "")),
            ]
        )

    headings = ("", "", "rows", "share", "corrected (95%)" if mix.shares else "")
    head = [tag("small", "", text) for text in headings]
    first = tag("div", "rp-bars rp-shares", *head, *map(bar, labels[:_MOST_OPEN]))
    if not (rest := labels[_MOST_OPEN:]):
        return first
    more = tag("summary", "", f"{len(rest):,} more")
    return joined(
        [first, tag("details", "", more, tag("div", "rp-bars rp-shares", *map(bar, rest)))]
    )


def _by_group(found: Breakdown) -> Markup:
    groups = found.groups.values()
    darkest = max(max(mix.counts.values(), default=0) / mix.rows for mix in groups) or 1.0

    def cell(label: Any, mix: Mix) -> Markup:
        count, share = mix.counts[label], mix.shares.get(label)
        return tag(
            "div",
            "rp-heat",
            tag("b", "", f"{count / mix.rows:.1%}"),
            tag("small", "", f" {count:,}"),
            tag("small", "rp-corrected", str(share)) if share else "",
            style=f"--heat:{45 * count / mix.rows / darkest:.0f}%",
        )

    lines = [
        line(["all rows", *(f"{mix.rows:,}" for mix in groups)]),
        *(line([cut(str(label)), *(cell(label, mix) for mix in groups)]) for label in found.labels),
    ]
    caption = "Each label's share of the column, and its rows."
    if any(mix.shares for mix in groups):
        caption += " Beneath is the corrected share, where enough of its rows were checked."
    headings = ["", *map(cut, found.groups)]
    return card(f"{found.name}, {found.by}", caption, table("rp-groups", headings, lines))
