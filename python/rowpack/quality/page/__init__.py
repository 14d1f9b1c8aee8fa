"""One HTML page that holds all it needs: no script, and nothing to fetch."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from rowpack.errors import ArgumentError, ArgumentTypeError, OutputError
from rowpack.files import AtomicFile
from rowpack.quality.audit import Audit
from rowpack.quality.evidence import Tally
from rowpack.quality.page import sections
from rowpack.quality.page.markup import Markup, tag
from rowpack.quality.page.sections import row
from rowpack.quality.tuning import Tuning
from rowpack.running.answers import Count
from rowpack.running.options import PathLike
from rowpack.usage import Usage

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
# Notebooks would read the text between two dollar signs as mathematics.
_CLASSES = "rowpack tex2jax_ignore mathjax_ignore"


@dataclass(frozen=True, repr=False)
class Report:
    """A page about one job. Show it in a notebook, or `save` it."""

    model: str
    tuning: Tuning | None
    audit: Audit | None
    #: By purpose: `run`, `audit` or `tune`.
    spend: dict[str, Usage]
    _count: Count | None = None
    _tallies: list[Tally] = field(default_factory=list)

    def html(self) -> str:
        title = tag("title", "", f"rowpack: {self.model}")
        return (
            f'<!doctype html>\n<html lang="en" class="rp-page"><head>{_HEAD}{title}{_style()}'
            f"</head><body>{self._body()}</body></html>\n"
        )

    def save(self, path: PathLike) -> None:
        target, data = page_path(path), self.html().encode()
        try:
            with AtomicFile(target) as file:
                file.stream.write(data)
        except OSError as error:
            raise OutputError(f"Cannot write {target}: {error.strerror}.") from None

    def _repr_html_(self) -> str:
        return _style() + self._body()

    def __repr__(self) -> str:
        return f"<Report on {self.model}: write it with .save(path)>"

    def _body(self) -> str:
        return tag("div", _CLASSES, *self._parts())

    def _parts(self) -> Iterator[Markup]:
        tuning, audit, count = self.tuning, self.audit, self._count
        yield tag("h1", "", "Did packing change the answers?")
        yield tag("p", "rp-soft", f"A rowpack report on {self.model}")
        yield row(*sections.figures(tuning, audit, count, sum(self.spend.values(), Usage())))
        yield row(sections.conclusions(tuning, audit))
        yield row(sections.sizes(tuning), sections.positions(tuning, audit))
        yield row(sections.trials(tuning))
        if count:
            yield row(
                sections.answers(self._tallies, "The latest run's."),
                sections.failures(count.failures, count.examples, "Rows that the run failed"),
            )
        elif tuning:
            yield row(
                sections.answers(tuning._tallies, "The sample's, asked singly."),
                sections.failures(tuning.failures, {}, "Answers that tuning failed to get"),
            )
        yield row(sections.spend(self.spend))
        if audit:
            yield row(
                sections.disagreements("Rows that disagree in the audit", audit.disagreements)
            )
        if tuning:
            yield row(sections.disagreements("Rows that disagree in tuning", tuning.disagreements))


def page_path(path: PathLike) -> Path:
    """Where a page may go. Its suffix keeps it from replacing a table or a store by a slip."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"A page is named by its path, not by a {type(path).__name__}.")
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise ArgumentError(
            f"The report is an HTML file. Name one, such as report.html; not {path}."
        )
    if not target.parent.is_dir():
        raise ArgumentError(f"There is no folder {target.parent} for the report.")
    return target


def _style() -> str:
    return f"<style>{(files(__name__) / 'style.css').read_text('utf-8')}</style>"
