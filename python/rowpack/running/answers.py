"""Putting stored verdicts back on their rows, by key, and counting what became of the rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import printable
from rowpack.packing.rows import RowError, Rows, Verdict
from rowpack.store.records import AnswerStore, StoredVerdict
from rowpack.store.spellings import CUT, LEFT_OUT, OUTSIDE, UNASKED, part_suffix, variants
from rowpack.usage import counted

UNFINISHED = RowError("unfinished", "the run stopped before this row had an answer")
#: Who gave an answer that is a correction.
PERSON = "person"
PENDING = RowError("pending", "the batch has not answered this row yet")
_OUTSIDE = RowError(
    "attachment",
    "the file is hidden, or outside the current folder or the one that the template names, "
    "as in photos/{file}",
)
_UNASKED = dict.fromkeys(UNASKED) | {OUTSIDE: _OUTSIDE}


@dataclass(frozen=True)
class Answers:
    """What is known of consecutive rows."""

    stored: Sequence[StoredVerdict | None] = ()
    #: None for a skipped row.
    verdicts: Sequence[Verdict | None] = ()
    #: What the columns are made from: each row's answer, or those parts of it that are in.
    shown: Sequence[str | None] = ()
    #: For diagnostics: the tokens and seconds of the calls that each row shows, by its index here.
    spend: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    #: Whether the job asked for tags. Any other answer has had its entities decoded.
    are_tags: bool = True
    keys: Sequence[bytes] = ()
    #: With votes, a second model or corrections: each row's `by`, `agreement` and `vote_N`.
    extra: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        keys: Sequence[bytes],
        stored: Sequence[StoredVerdict | None],
        absent: RowError = UNFINISHED,
    ) -> "Answers":
        """`absent` stands for the rows that have no verdict."""
        verdicts = [
            each.verdict if each else _UNASKED.get(key, absent)
            for key, each in zip(keys, stored, strict=True)
        ]
        shown = [each if type(each) is str else None for each in verdicts]
        return cls(stored, verdicts, shown, keys=keys)

    @classmethod
    def joined(cls, chunks: Sequence["Answers"]) -> "Answers":
        starts = accumulate((len(each.stored) for each in chunks), initial=0)
        pairs = zip(starts, chunks, strict=False)
        return cls(
            [stored for each in chunks for stored in each.stored],
            [verdict for each in chunks for verdict in each.verdicts],
            [text for each in chunks for text in each.shown],
            {start + row: spent for start, each in pairs for row, spent in each.spend.items()},
            chunks[0].are_tags,
            [key for each in chunks for key in each.keys],
            {name: [v for each in chunks for v in each.extra[name]] for name in chunks[0].extra},
        )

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
    def were_cut(self) -> pa.Array:
        return pa.array([key.startswith(CUT) for key in self.keys], pa.bool_())

    @property
    def escaped(self) -> pa.Array:
        """`shown`, for a tag parser, which decodes entities.

        Tags from a pack have them already. A lone row's are kept as the model wrote them, since
        `fields=False` shows them so, and there an `&` is just that.
        """
        shown = pa.array(self.shown, pa.string())
        is_escaped = [self.are_tags and bool(each and each.call.size > 1) for each in self.stored]
        literal = pc.replace_substring(shown, "&", "&amp;")
        return pc.if_else(pa.array(is_escaped, pa.bool_()), shown, literal)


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
    #: Rows with no verdict yet.
    waiting: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    #: One row's full reason, for each short one.
    examples: dict[str, str] = field(default_factory=dict)
    #: Answers by the model or person that gave them, where that can differ.
    sources: Counter[str] = field(default_factory=Counter)
    #: Rows whose votes differ.
    disputed: int = 0

    @property
    def failed(self) -> int:
        return self.failures.total()

    @property
    def rows(self) -> int:
        return self.answered + self.failed + self.skipped + self.waiting

    def add(self, answers: Answers, run: int) -> None:
        self.sources.update(filter(None, answers.extra.get("by", ())))
        self.disputed += sum(0 < (share or 0) < 1 for share in answers.extra.get("agreement", ()))
        self.left_out += answers.keys.count(LEFT_OUT)
        for verdict, stored in zip(answers.verdicts, answers.stored, strict=True):
            if stored is None and verdict is not _OUTSIDE:
                self.skipped += verdict is None
                self.waiting += verdict is not None
            elif isinstance(verdict, RowError):
                self.failures[verdict.reason] += 1
                self.examples.setdefault(verdict.reason, verdict.detail)
            elif stored:
                self.answered += 1
                self.reused += stored.call.run != run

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
        if self.disputed:
            lines.append(f"The votes differ on {counted(self.disputed, 'row')}.")
        if len(self.sources) > 1:
            each = (f"{count:,} by {who}" for who, count in self.sources.most_common())
            lines.append(f"Answered: {', '.join(each)}.")
        return lines


def gather(
    store: AnswerStore,
    run: int,
    settings: Mapping[str, Any],
    chunks: Iterable[Rows],
    counts: RowCounts,
    absent: RowError,
    with_spend: bool = False,
) -> Iterator[tuple[Rows, Answers]]:
    """Each chunk with what is known of its rows, which `counts` adds up on the way."""
    spends = store.spend_by_row(run) if with_spend else iter(())
    ahead = next(spends, None)
    for rows in chunks:
        spend: dict[int, Any] = {}
        while ahead and rows.keys and ahead[0] <= rows.positions[-1]:
            spend[ahead[0] - rows.positions[0]] = ahead[1:]
            ahead = next(spends, None)
        parts = [
            [each if each and each.stands_in(run) else None for each in store.find(keys)]
            for part in range(settings.get("parts", 1))
            for keys in [variants(rows.keys, part_suffix(part))]
        ]
        answers = (
            Answers.of(rows.keys, parts[0], absent)
            if len(parts) == 1
            else _combined(rows.keys, parts, absent)
        )
        answers = replace(answers, spend=spend, are_tags="tags" in settings)
        counts.add(answers, run)
        yield rows, answers


def _combined(
    keys: Sequence[bytes], parts: Sequence[Sequence[StoredVerdict | None]], absent: RowError
) -> Answers:
    """A row's answer is its parts' JSON objects joined, once it has them all."""
    whole: list[StoredVerdict | None] = []
    shown: list[str | None] = []
    for row in zip(*parts, strict=True):
        known = list(filter(None, row))
        failed = next((each for each in known if not each.is_answer), None)
        members = (each.verdict[1:-1] for each in known if isinstance(each.verdict, str))
        text = f"{{{','.join(members)}}}" if known and not failed else None
        # A run that stops early still hands over the parts that it has paid for.
        shown.append(text)
        if text and len(known) == len(parts):
            whole.append(max(known, key=lambda each: each.call.id)._replace(verdict=text))
        else:
            whole.append(failed)
    return replace(Answers.of(keys, whole, absent), shown=shown)
