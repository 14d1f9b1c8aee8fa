"""What reparsing found, and all that it did not."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rowpack.tables.names import listed
from rowpack.usage import counted

_LINES_NAMED = 20
_TAGS_NAMED = 20
_JSON = re.compile(r"\s*(```\w*\s*)?\[?\s*\{")
_OPENING_TAG = re.compile(r"<\s*(?!row[_-]?\d)([^\W\d][\w.-]{0,59})[\s>]", re.IGNORECASE)


class Ids(NamedTuple):
    """A number of request ids, and the first few."""

    total: int = 0
    first: Sequence[str] = ()

    def __str__(self) -> str:
        more = self.total - len(self.first)
        return listed(self.first) + (f" and {more:,} more" if more else "")


@dataclass(repr=False)
class ReparseSummary:
    """The counts of one reparsing. Print it to read it."""

    packed: bool
    diagnosing: bool
    #: Nothing said how many rows each reply should hold.
    guessed_m: bool = False
    #: To show if no row is found.
    first_reply: str = ""
    replies: int = 0
    #: Rows expected and rows found; or, if the replies are not packed, answers.
    rows: int = 0
    found: int = 0
    #: Lines of output.
    written: int = 0
    #: Replies to requests that failed, and other replies that have no text.
    failed: int = 0
    without_text: int = 0
    #: Replies that the provider stopped at their length limit.
    cut: int = 0
    #: Replies whose answers may be on the wrong rows or have two readings. A run would ask again.
    suspect: int = 0
    #: Rows that have a `problem`, and the first that a found row has.
    problems: int = 0
    first_problem: str | None = None
    #: Replies with a problem when diagnosing, and answers that fail the schema when unpacked.
    faulty: int = 0
    #: By column: the values that it has, the found rows that have none, and the values that
    #: were not of its type.
    values: Counter[str] = field(default_factory=Counter)
    nulls: Counter[str] = field(default_factory=Counter)
    misfits: Counter[str] = field(default_factory=Counter)
    tags_seen: list[str] = field(default_factory=list)
    #: Tags were asked of replies that are JSON, as a tool call's arguments are.
    has_json_for_tags: bool = False
    #: Lines that were left out, and a message about each of the first few.
    skipped: int = 0
    skipped_lines: list[str] = field(default_factory=list)
    files_left_out: list[str] = field(default_factory=list)
    unanswered: Ids = field(default_factory=Ids)
    unrequested: Ids = field(default_factory=Ids)
    answered_twice: Ids = field(default_factory=Ids)
    requested_twice: Ids = field(default_factory=Ids)
    ambiguous: Ids = field(default_factory=Ids)
    notes: list[str] = field(default_factory=list)

    def take(self, counts: dict[str, Any], names: Sequence[str], tags: Sequence[str]) -> None:
        """Takes in what the core counted. `names` are the answers'."""
        vars(self).update(counts["totals"], first_problem=counts["first_problem"])
        self.guessed_m, self.unrequested = counts["guessed"] > 0, Ids(*counts["unrequested"])
        for name, numbers in zip(names, counts["columns"], strict=False):
            self.values[name], self.nulls[name], self.misfits[name] = numbers
        texts = [text for text in counts["sample"] if text.strip()]
        self.first_reply = texts[0] if texts and self.packed else ""
        seen = Counter(tag for text in texts if tags for tag in _OPENING_TAG.findall(text))
        if {*map(str.lower, tags)} - {*map(str.lower, seen)} and not self.diagnosing:
            self.tags_seen = [tag for tag, _ in seen.most_common(_TAGS_NAMED)]
            self.has_json_for_tags = not self.found and any(map(_JSON.match, texts))

    def add_skipped(self, count: int, messages: Iterable[str]) -> None:
        self.skipped += count
        if len(self.skipped_lines) < _LINES_NAMED:
            self.skipped_lines = [*self.skipped_lines, *messages][:_LINES_NAMED]

    @property
    def empty_columns(self) -> list[str]:
        return [name for name, values in self.values.items() if self.rows and not values]

    @property
    def ok(self) -> bool:
        """Whether every row was found and can be trusted, and every column has values."""
        lost = self.skipped or self.files_left_out or self.found < self.rows or self.empty_columns
        unmatched = any(ids.total for ids, _ in self._unmatched())
        return not (lost or unmatched or self.suspect or self.faulty or self.problems)

    def lines(self) -> list[str]:
        lines = [*dict.fromkeys(self.notes + self.files_left_out), *self.skipped_lines]
        if self.skipped:
            more = self.skipped - len(self.skipped_lines)
            unlisted = f" ({more:,} of them not listed)" if more else ""
            lines.append(f"Skipped {counted(self.skipped, 'damaged line')}{unlisted}.")
        lines += [self._headline(), *self._column_lines()]
        if self.has_json_for_tags:
            lines.append(
                "The replies are JSON, as a tool call's arguments are. Pass --fields NAMES or "
                "--schema FILE in place of --tags."
            )
        if self.first_reply and not self.found:
            from rowpack.parsing.advice import nothing_found

            lines.append(nothing_found(self.first_reply))
        elif self.suspect:
            lines.append(
                "In a suspect reply, answers may be on the wrong rows, or one has two readings. "
                "Those are null, unless you pass --suspect."
                + " Check m; --diagnose says more."
                * self.packed
            )
        elif self.packed and self.found < self.rows and not self.diagnosing:
            lines.append(
                "A reply that lacks a row may have shifted the rest: --diagnose says which."
            )
        if self.first_problem:
            lines.append(
                f"The column `problem` says what is wrong with {counted(self.problems, 'row')}, "
                f"such as: {self.first_problem}."
            )
        if self.guessed_m and self.found:
            lines.append(
                "With no m, each reply's highest number served, so a lost last row cannot be seen. "
                "Pass --m N if you know it."
            )
        return lines + [
            f"{what} ({ids.total:,}): {ids}." for ids, what in self._unmatched() if ids.total
        ]

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _headline(self) -> str:
        rows = counted(self.rows, "row" if self.packed else "answer")
        replies = counted(self.replies, "reply", "replies")
        has_gaps = self.nulls.total() or self.misfits.total()
        if self.found == self.rows and (self.suspect or has_gaps):
            parts = [f"Read {rows} from {replies}" + (", with values missing" if has_gaps else "")]
        else:
            parts = [f"Found {self.found:,} of {rows} in {replies}"]
        counts = {
            "failed": self.failed,
            "had no text": self.without_text,
            "stopped at the length limit": self.cut,
            "had a problem" if self.diagnosing else "did not fit the schema": self.faulty,
        }
        parts += [f"{count:,} {what}" for what, count in counts.items() if count]
        if self.suspect:
            parts.append(f"{counted(self.suspect, 'reply is', 'replies are')} suspect")
        return "; ".join(parts) + "."

    def _column_lines(self) -> list[str]:
        names = [name for name in self.values if self.nulls[name] or self.misfits[name]]
        lines = [
            f"The column {name!r} {'is all null: it ' * (not self.values[name])}has "
            f"{counted(self.nulls[name], 'null')} in the rows found, and "
            f"{counted(self.misfits[name], 'value')} did not fit its type."
            for name in names[:_LINES_NAMED]
        ]
        if len(names) > len(lines):
            lines.append(f"So it is with {counted(len(names) - len(lines), 'more column')}.")
        if self.tags_seen:
            lines.append(f"The replies have these tags: {', '.join(self.tags_seen)}.")
        return lines

    def _unmatched(self) -> list[tuple[Ids, str]]:
        return [
            (self.unanswered, "Requests with no reply"),
            (self.unrequested, "Replies with no request"),
            (self.answered_twice, "Ids repeated among the replies, each of which is kept"),
            (self.requested_twice, "Ids repeated among the requests"),
            (self.ambiguous, "Ids repeated with different requests, so that input is left empty"),
        ]
