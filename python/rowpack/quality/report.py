"""The report on a tuning or a store: one HTML page, with no script and nothing to fetch."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

from rowpack.errors import ArgumentError, ArgumentTypeError, OutputError, StoreError
from rowpack.files import AtomicFile
from rowpack.hints import PathLike
from rowpack.packing.answers import stored_answer_type
from rowpack.quality import sections
from rowpack.quality.audit import Audit
from rowpack.quality.charts import Markup, tag
from rowpack.quality.comparing import Comparer
from rowpack.quality.evidence import Tally, tally
from rowpack.quality.findings import Findings
from rowpack.quality.run_scores import stored_scores
from rowpack.quality.scores import Scores
from rowpack.quality.sections import side_by_side
from rowpack.running.answers import RowCounts
from rowpack.running.history import locate_store, stored_layout, stored_rows
from rowpack.storage import local_path
from rowpack.store.runs import RunLog, RunRecord
from rowpack.store.spellings import read_report
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.usage import Usage

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_ASKED = (
    "system",
    "prompt",
    "messages",
    "choices",
    "multiple",
    "tags",
    "schema",
    "meanings",
    "examples",
)
# Notebooks would read the text between two dollar signs as mathematics.
_CLASSES = "rowpack tex2jax_ignore mathjax_ignore"


@dataclass(frozen=True, repr=False)
class Tuning(Findings):
    """A pack size, and the evidence for it. Print it, show it in a notebook, or `save` it."""

    def save(self, path: PathLike) -> None:
        """Write one HTML page that needs no network."""
        self._report().save(path)

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()

    def _report(self) -> "Report":
        return Report(self.model, self, None, {"tune": self._total})


@dataclass(frozen=True, repr=False)
class Report:
    """A page about one job. Show it in a notebook, or `save` it."""

    model: str
    tuning: Tuning | None
    audit: Audit | None
    #: By purpose: `run`, `audit` or `tune`.
    spend: dict[str, Usage]
    _count: RowCounts | None = None
    _tallies: list[Tally] = field(default_factory=list)
    _scores: dict[str, Scores] = field(default_factory=dict)
    _method: dict[str, str] = field(default_factory=dict)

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
        yield side_by_side(
            *sections.figures(tuning, audit, count, sum(self.spend.values(), Usage()))
        )
        yield side_by_side(sections.conclusions(tuning, audit))
        yield side_by_side(sections.sizes(tuning), sections.positions(tuning, audit))
        yield side_by_side(sections.trials(tuning))
        for name, scores in self._scores.items():
            yield from sections.scores(name, scores)
        if count:
            yield side_by_side(
                sections.answers(self._tallies, "The latest run's."),
                sections.failures(count.failures, count.examples, "Rows that the run failed"),
            )
        elif tuning:
            yield side_by_side(
                sections.answers(tuning._tallies, "The sample's, asked singly."),
                sections.failures(tuning.failures, {}, "Answers that tuning failed to get"),
            )
        yield side_by_side(sections.spend(self.spend))
        if audit:
            yield side_by_side(
                sections.disagreements("Rows that disagree in the audit", audit.disagreements)
            )
        if tuning:
            yield side_by_side(
                sections.disagreements("Rows that disagree in tuning", tuning.disagreements)
            )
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


def report(store: PathLike) -> Report:
    """A page about a store's latest job: its tuning, its run and its audit, whichever it has.

    `store` is the store, or the output that it lies beside. No call is made.
    """
    path = locate_store(store)
    with open_store(path, write=False) as opened:
        runs = opened.runs
        if (latest := _latest(runs)) is None:
            raise StoreError(
                f"The store {path} is empty. Fill it with `rowpack run` or `rowpack tune`."
            )
        try:
            tuning = read_report(Tuning, runs.report(latest.job, "tune"))
            audit = read_report(Audit, runs.report(latest.job, "audit"))
        except (ValueError, TypeError, AttributeError, KeyError):
            raise opened.database.damaged("a saved report cannot be read") from None
        spend = runs.usage_by_purpose(latest.job)
        if run := runs.latest(job=latest.job, purpose="run"):
            count = RowCounts()
            about = _tallies(opened, run, count), stored_scores(opened, run), _method(runs, run)
            return Report(latest.model, tuning, audit, spend, count, *about)
        return Report(latest.model, tuning, audit, spend)


def _latest(runs: RunLog) -> RunRecord | None:
    """A tuning that stopped with nothing to show does not hide what came before it."""
    tunings = [each for each in runs.all(purpose="tune") if runs.report(each.job, "tune")]
    shown = [*runs.all(purpose="run"), *tunings]
    return max(shown, key=lambda each: each.id) if shown else runs.latest()


def _tallies(store: SqliteStore, run: RunRecord, count: RowCounts) -> list[Tally]:
    comparer = Comparer(stored_answer_type(run.settings), stored_layout(run))
    gathered = stored_rows(store, run, count)
    return tally(comparer.table(answers.stored) for _, answers in gathered)


def _method(runs: RunLog, run: RunRecord) -> dict[str, str]:
    """What a reader needs to do the run again."""
    settings, layout = run.settings, stored_layout(run)
    used = runs.report(run.job, "method") or {}
    days = sorted(
        {
            datetime.fromtimestamp(each.started, UTC).date()
            for each in runs.all(job=run.job, purpose="run")
        }
    )

    def shown(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def listed(name: str) -> str:
        return ", ".join(used.get(name, ())) or "not recorded"

    parameters = {
        name: value for name, value in settings["model"].items() if value not in (None, {})
    }
    return {
        "model": run.model,
        "as served": listed("served"),
        "parameters": shown(parameters),
        **{name: shown(settings[name]) for name in _ASKED if settings.get(name)},
        "votes": str(layout.votes),
        **({"escalated to": layout.escalation[0]} if layout.escalation else {}),
        "wire": listed("wires"),
        "dates (UTC)": " to ".join(map(str, dict.fromkeys([days[0], days[-1]]))),
        "rowpack": listed("versions"),
    }
