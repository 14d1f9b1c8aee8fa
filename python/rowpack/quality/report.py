"""The report on a tuning or a store: one HTML page, with no script and nothing to fetch."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from rowpack.errors import ArgumentError, ArgumentTypeError, OutputError
from rowpack.hints import PathLike
from rowpack.outputs import OutputFile
from rowpack.plan.answers import RowCounts
from rowpack.quality import sections
from rowpack.quality.audit import Audit
from rowpack.quality.charts import Markup, side_by_side, tag
from rowpack.quality.display import NO_MATHEMATICS, as_html, folded
from rowpack.quality.evidence import Frequencies
from rowpack.quality.findings import Findings, summary_parts
from rowpack.quality.overview import Breakdown, overview
from rowpack.quality.scores import Scores
from rowpack.storage import local_path
from rowpack.usage import Usage

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_OF_PACKING = "Did packing change the answers?"


@dataclass(frozen=True, repr=False)
class Tuning(Findings):
    """A pack size, and the evidence for it. Print it, show it in a notebook, or `save` it."""

    def save(self, path: PathLike, notify: Callable[[str], None] = warnings.warn) -> None:
        """Write one HTML page that needs no network."""
        self._report().save(path, notify)

    def _repr_html_(self) -> str:
        charts = folded("The charts", Markup(self._report()._repr_html_()))
        return as_html(*summary_parts(self), charts)

    def _report(self) -> "Report":
        return Report(self.model, self, None, {"tune": self.total})


@dataclass(frozen=True, repr=False)
class Report:
    """A page about one job. Show it in a notebook, or `save` it."""

    model: str
    tuning: Tuning | None
    audit: Audit | None
    #: By purpose: `run`, `audit` or `tune`.
    spend: dict[str, Usage]
    _count: RowCounts | None = None
    #: The fields that hold labels, and the others.
    _breakdowns: list[Breakdown] = field(default_factory=list)
    _tallies: list[Frequencies] = field(default_factory=list)
    #: By field, its scores or why it has none.
    _scores: dict[str, Scores | str] = field(default_factory=dict)
    _of_stages: list[Markup] = field(default_factory=list)
    _method: dict[str, str] = field(default_factory=dict)

    def html(self) -> str:
        title = tag("title", "", f"rowpack: {self.model}")
        return (
            f'<!doctype html>\n<html lang="en" class="rp-page"><head>{_HEAD}{title}{_style()}'
            f"</head><body>{self._body()}</body></html>\n"
        )

    def save(self, path: PathLike, notify: Callable[[str], None] = warnings.warn) -> None:
        target, data = page_path(path), self.html().encode()
        try:
            with OutputFile(target) as file:
                file.stream.write(data)
        except OSError as error:
            raise OutputError(f"Cannot write {target}: {error.strerror}.") from None
        for note in file.notes:
            notify(note)

    def _repr_html_(self) -> str:
        return _style() + self._body()

    def __repr__(self) -> str:
        return f"<Report on {self.model}: write it with .save(path)>"

    def _body(self) -> str:
        return tag("div", f"rowpack {NO_MATHEMATICS}", *self._parts())

    def _parts(self) -> Iterator[Markup]:
        tuning, audit, count = self.tuning, self.audit, self._count
        title = "What the rows are about" if count else _OF_PACKING
        yield tag("h1", "", title)
        yield tag("p", "rp-soft", f"A rowpack report on {self.model}")
        if count:
            yield from overview(self._breakdowns)
            yield side_by_side(sections.answers(self._tallies, "The commonest."))
            yield tag("h1", "rp-part", "How far to trust the answers")
        yield side_by_side(
            *sections.figures(tuning, audit, count, sum(self.spend.values(), Usage()))
        )
        for name, scores in self._scores.items():
            yield from sections.scores(name, scores)
        yield from map(side_by_side, self._of_stages)
        if count:
            yield side_by_side(
                sections.failures(count.failures, count.examples, "Rows that the run failed")
            )
            yield tag("h1", "rp-part", _OF_PACKING)
        yield side_by_side(sections.conclusions(tuning, audit))
        yield side_by_side(sections.sizes(tuning), sections.positions(tuning, audit))
        yield side_by_side(sections.trials(tuning))
        if tuning and not count:
            yield side_by_side(
                sections.answers(tuning.tallies, "The sample's, asked singly."),
                sections.failures(tuning.failures, {}, "Answers that tuning failed to get"),
            )
        if audit:
            yield side_by_side(
                sections.disagreements("Rows that disagree in the audit", audit.disagreements)
            )
        if tuning:
            yield side_by_side(
                sections.disagreements("Rows that disagree in tuning", tuning.disagreements)
            )
        if count:
            yield tag("h1", "rp-part", "How the answers were made")
        yield side_by_side(sections.spend(self.spend))
        yield side_by_side(sections.method(self._method))


def page_path(path: PathLike) -> Path:
    """Where a page may go. Its suffix keeps it from replacing a table or a store by mistake."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"A page is named by its path, not by a {type(path).__name__}.")
    target = local_path(path, "The report")
    if target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise ArgumentError(
            f"The report is an HTML file. Name one, such as report.html; not {path}."
        )
    if not target.parent.is_dir():
        raise ArgumentError(f"There is no folder {target.parent} for the report.")
    return target


def _style() -> str:
    return f"<style>{(files('rowpack.quality') / 'report.css').read_text('utf-8')}</style>"
