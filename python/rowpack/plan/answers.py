"""What is known of a chunk's rows, and the count of what became of a table's."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import printable
from rowpack.packing.answers import AnswerType, Fields, Tags
from rowpack.packing.rows import RowError, Rows, Verdict
from rowpack.store.records import StoredVerdict
from rowpack.store.spellings import CUT, LEFT_OUT, UNASKED
from rowpack.usage import counted

UNFINISHED = RowError("unfinished", "the run stopped before this row had an answer")
PENDING = RowError("pending", "the batch has not answered this row yet")


@dataclass(frozen=True)
class Answers:
    """Consecutive rows' values, with who gave each and how surely. A stage returns a new one."""

    kind: AnswerType
    #: The job's own model, which gave every answer that is not in `others`.
    model: str = ""
    keys: Sequence[bytes] = ()
    #: None for a skipped row, and `UNFINISHED` for one that has no verdict yet.
    verdicts: Sequence[Verdict | None] = ()
    #: The call behind each verdict, if there is one.
    stored: Sequence[StoredVerdict | None] = ()
    #: Who gave a row's answer in the model's place.
    others: Mapping[int, str] = field(default_factory=dict)
    #: The rows whose text was written from values, and so is no reply's.
    written: frozenset[int] = frozenset()
    #: For a row that has only some parts of its answer, those.
    partial: Mapping[int, str] = field(default_factory=dict)
    #: Stages' own columns, such as `agreement`, by what follows the answer's name.
    extra: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    #: Sentences for the summary, each with `{rows}` in it, and how many rows it is true of.
    remarks: Mapping[str, int] = field(default_factory=dict)
    #: For diagnostics: the tokens and seconds of the calls that each row shows.
    spend: Mapping[int, Sequence[Any]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, kind: AnswerType, model: str, rows: Rows, stored: Sequence[StoredVerdict | None]
    ) -> "Answers":
        verdicts = [
            each.verdict if each else None if key in UNASKED else UNFINISHED
            for key, each in zip(rows.keys, stored, strict=True)
        ]
        for row, fault in rows.faults.items():
            verdicts[row] = fault
        return cls(kind, model, rows.keys, verdicts, stored)

    @classmethod
    def joined(cls, chunks: Sequence["Answers"]) -> "Answers":
        starts = list(accumulate((len(each.keys) for each in chunks), initial=0))

        def listed(parts: Iterable[Sequence[Any]]) -> list[Any]:
            return [value for part in parts for value in part]

        def by_row(parts: Iterable[Mapping[int, Any]]) -> dict[int, Any]:
            pairs = zip(starts, parts, strict=False)
            return {start + row: value for start, part in pairs for row, value in part.items()}

        return replace(
            chunks[0],
            keys=listed(each.keys for each in chunks),
            verdicts=listed(each.verdicts for each in chunks),
            stored=listed(each.stored for each in chunks),
            others=by_row(each.others for each in chunks),
            written=frozenset(by_row(dict.fromkeys(each.written) for each in chunks)),
            partial=by_row(each.partial for each in chunks),
            extra={name: listed(each.extra[name] for each in chunks) for name in chunks[0].extra},
            spend=by_row(each.spend for each in chunks),
        )

    def taking(self, stored: Mapping[int, StoredVerdict | None], by: str = "") -> "Answers":
        """With other calls' verdicts for some rows. None leaves a row waiting."""
        verdicts = {row: each.verdict if each else UNFINISHED for row, each in stored.items()}
        calls = [stored.get(row, own) for row, own in enumerate(self.stored)]
        return replace(self._with(verdicts, by), stored=calls, written=self.written - stored.keys())

    def giving(self, texts: Mapping[int, str], by: str = "") -> "Answers":
        """With answers that no reply holds, as `AnswerType.written` gives them."""
        return replace(self._with(texts, by), written=self.written.union(texts))

    def adding(self, **columns: Sequence[Any]) -> "Answers":
        return replace(self, extra={**self.extra, **columns})

    def remarking(self, sentence: str, rows: int) -> "Answers":
        return replace(self, remarks={**self.remarks, sentence: rows})

    def waiting_as(self, why: RowError) -> "Answers":
        if why is UNFINISHED:
            return self
        return replace(self, verdicts=[why if v is UNFINISHED else v for v in self.verdicts])

    def is_answered(self, row: int) -> bool:
        return type(self.verdicts[row]) is str

    @property
    def decided(self) -> list[int]:
        """The rows that were put to the job, and have an answer or have failed."""
        return [row for row, stored in enumerate(self.stored) if stored or self.is_answered(row)]

    @cached_property
    def values(self) -> pa.Table:
        """A typed column for each field, or just `answer`. Null where a row has no answer."""
        return self.columns(self.kind, "answer")

    def columns(
        self, kind: AnswerType, into: str, fields: Fields = None, coerce: bool = False
    ) -> pa.Table:
        """The answers, read as `kind`, which may be another type than they were asked in."""
        texts = self.texts
        if self.written:  # an empty one says that the row has no value
            texts = pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts)
        if self.partial:
            shown = map(self.partial.get, range(len(texts)), texts.to_pylist())
            texts = pa.array(shown, pa.string())
        if isinstance(kind, Tags) and fields is not False:
            texts = pc.if_else(self._are_escaped, texts, pc.replace_substring(texts, "&", "&amp;"))
        return kind.columns(texts, into=into, fields=fields, coerce=coerce)

    @cached_property
    def texts(self) -> pa.Array:
        return pa.array([v if type(v) is str else None for v in self.verdicts], pa.string())

    @cached_property
    def errors(self) -> pa.Array:
        problems = [str(v) if type(v) is RowError else None for v in self.verdicts]
        return pa.array([text and _whole(text) for text in problems], pa.string())

    @property
    def ok(self) -> pa.Array:
        """Null for a skipped row."""
        answered = pc.is_valid(self.texts)
        asked = pc.or_(answered, pc.is_valid(self.errors))
        return pc.if_else(asked, answered, pa.scalar(None, pa.bool_()))

    @property
    def by(self) -> list[str | None]:
        rows = range(len(self.keys))
        return [self.others.get(row, self.model) if self.is_answered(row) else None for row in rows]

    @property
    def were_cut(self) -> pa.Array:
        return pa.array([key.startswith(CUT) for key in self.keys], pa.bool_())

    @property
    def _are_escaped(self) -> pa.Array:
        """A tag parser decodes entities. Tags from a pack have them, and so do ours.

        A lone row's are kept as the model wrote them, and there an `&` is just that.
        """
        are_tags = isinstance(self.kind, Tags)
        flags = [are_tags and bool(each and each.call.size > 1) for each in self.stored]
        for row in self.written:
            flags[row] = are_tags
        return pa.array(flags, pa.bool_())

    def _with(self, verdicts: Mapping[int, Verdict], by: str) -> "Answers":
        merged = [verdicts.get(row, own) for row, own in enumerate(self.verdicts)]
        others = {**self.others, **dict.fromkeys(verdicts if by else (), by)}
        return replace(self, verdicts=merged, others=others)


def _whole(text: str) -> str:
    return text.encode("utf-8", "replace").decode()


@dataclass
class RowCounts:
    """Rows by what became of them."""

    answered: int = 0
    #: Of the answered rows, those whose answer an earlier run paid for.
    reused: int = 0
    skipped: int = 0
    #: Of the skipped rows, those that `where` left out.
    left_out: int = 0
    #: Rows whose text was cut to fit the model.
    truncated: int = 0
    #: Rows with no verdict yet.
    waiting: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    #: One row's full reason, for each short one.
    examples: dict[str, str] = field(default_factory=dict)
    #: Answers by the model or person that gave them.
    sources: Counter[str] = field(default_factory=Counter)
    #: The job's model's answers, by the version that its provider named.
    versions: Counter[str | None] = field(default_factory=Counter)
    remarks: Counter[str] = field(default_factory=Counter)

    @property
    def failed(self) -> int:
        return self.failures.total()

    @property
    def rows(self) -> int:
        return self.answered + self.failed + self.skipped + self.waiting

    def add(self, answers: Answers, run: int) -> None:
        self.remarks.update(answers.remarks)
        self.left_out += answers.keys.count(LEFT_OUT)
        if CUT in b"".join(answers.keys):
            self.truncated += sum(key.startswith(CUT) for key in answers.keys)
        before, calls = self.answered, []
        for verdict, stored in zip(answers.verdicts, answers.stored, strict=True):
            if not isinstance(verdict, RowError):
                self.answered += verdict is not None
                self.skipped += verdict is None
                if stored:
                    calls.append(stored.call)
            elif verdict is UNFINISHED:
                self.waiting += 1
            else:
                self.failures[verdict.reason] += 1
                self.examples.setdefault(verdict.reason, verdict.detail)
        self.reused += sum(call.run != run for call in calls)
        self.versions.update(call.served for call in calls)
        others = [row for row in answers.others if answers.is_answered(row)]
        self.versions.subtract(own.call.served for row in others if (own := answers.stored[row]))
        self.sources[answers.model] += self.answered - before - len(others)
        self.sources.update(answers.others[row] for row in others)

    def lines(self) -> list[str]:
        reused = f" ({self.reused:,} from the store)" if self.reused else ""
        parts = [f"{self.answered:,} answered{reused}", f"{self.failed:,} failed"]
        if empty := self.skipped - self.left_out:
            parts.append(f"{empty:,} skipped as empty")
        if self.left_out:
            parts.append(f"{self.left_out:,} left out by where")
        if self.waiting:
            parts.append(f"{self.waiting:,} still to do")
        reasons = [
            f"  {count:,} {reason}: {printable(self.examples[reason][:300])}"
            for reason, count in self.failures.most_common()
        ]
        lines = [f"{counted(self.rows, 'row')}: {', '.join(parts)}.", *reasons]
        if self.truncated:
            lines.append(f"Cut to fit the model's context: {counted(self.truncated, 'row')}.")
        lines += [text.format(rows=counted(n, "row")) for text, n in (+self.remarks).items()]
        for start, counts in (("Answered", self.sources), ("The model changed", self.versions)):
            named = [(who, count) for who, count in (+counts).most_common() if who]
            if len(named) > 1:
                lines.append(f"{start}: {', '.join(f'{n:,} by {printable(w)}' for w, n in named)}.")
        return lines
