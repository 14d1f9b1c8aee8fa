"""What a stage is, and what it may use.

Stages form a chain, and each wraps the one before it. A stage may ask rows through the earlier
ones, ask by steps of its own, and then settle each row's answer. Nothing that is settled is stored:
it follows from the store whenever it is read. So do a stage's steps, and a batch can therefore
resume in another process.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import pyarrow as pa

from rowpack.errors import ArgumentError
from rowpack.exchange import Reply
from rowpack.options import Entry, Options
from rowpack.packing.answers import AnswerType
from rowpack.packing.reading import judge
from rowpack.packing.rows import Chunks, Pack, Rows, Verdict
from rowpack.packing.step import Step
from rowpack.packing.wires import choose_wires
from rowpack.plan.answers import Answers
from rowpack.plan.columns import Columns, Layout
from rowpack.plan.plan import Plan
from rowpack.store.records import AnswerStore, CallSummary, RunSetup, StoredVerdict
from rowpack.store.rulings import Ruling, Rulings
from rowpack.store.spellings import ALONE, LAYOUT, in_order, variants
from rowpack.tables import Source
from rowpack.usage import Usage


@dataclass(frozen=True)
class Scope:
    """One run, as its stages see it."""

    store: AnswerStore
    #: 0 if no run has begun, as in a preview.
    run: int
    setup: RunSetup
    kind: AnswerType
    #: None where a stored run is only read.
    planned: Plan | None = None
    #: Whether a row's failure in any run stands, since nothing will be asked again.
    is_final: bool = False

    @property
    def plan(self) -> Plan:
        assert self.planned, "a stored run has no steps"
        return self.planned

    @cached_property
    def layout(self) -> Layout:
        return Layout(*in_order(self.setup.layout, LAYOUT))

    @property
    def rulings(self) -> Rulings:
        return self.store.rulings(self.setup.job.fingerprint)

    def find(self, keys: Sequence[bytes]) -> list[StoredVerdict | None]:
        """Each key's latest verdict, from any run."""
        found = self.store.find(keys)
        if self.rulings.limit == 1:
            # No size of pack passed, and the checks have asked some of the rows alone already.
            pairs = zip(found, self.store.find(variants(keys, ALONE)), strict=True)
            found = [own or (lone if lone and lone.is_answer else None) for own, lone in pairs]
        if not self.kind.runs_code:
            return found
        read = rereader(self.store, self.kind)
        return [
            read(each) if each and each.is_answer and each.call.run != self.run else each
            for each in found
        ]

    def answers(self, rows: Rows, suffix: str = "") -> Answers:
        """What the step with this key suffix has got for some rows."""
        stored = [
            each if each and (self.is_final or each.stands_in(self.run)) else None
            for each in self.find(variants(rows.keys, suffix))
        ]
        return Answers.of(self.kind, self.setup.model, rows, stored)


class Asker(Protocol):
    def note(self, text: str) -> None:
        """Tell the user something, at once."""

    def rule(self, ruling: Ruling, rows: int = 0) -> None:
        """Keep what a check has ruled. For an odd call, `rows` is its size."""

    async def carry(self, step: Step, chunks: Chunks, *, live: bool = False) -> None:
        """Get a verdict for each row that has none under this step.

        In a batch run it raises `Pending` while a batch is out, unless the step is asked `live`.
        """


class Estimator(Protocol):
    def note(self, text: str) -> None: ...

    def count(self, step: Step, chunks: Chunks) -> None:
        """Add the rows that this step has yet to ask to the estimate."""

    def usage_if(self, step: Step, chunks: Chunks) -> Usage:
        """What they would take, without adding it."""


class Finding(NamedTuple):
    """What a stage concludes of a whole table."""

    #: What the run gives under the stage's name.
    value: Any
    lines: Sequence[str]


class Section(NamedTuple):
    """A stage's part of the report: some sentences, and a table if it has `rows`."""

    title: str
    caption: str
    headings: Sequence[str] = ()
    #: A cell is text, or three texts of which the middle one is highlighted.
    rows: Sequence[Sequence[str | tuple[str, str, str]]] = ()


class Part(NamedTuple):
    """Some rows of the output."""

    own: pa.Table
    new: pa.Table
    #: For each, the number of the row in the user's table that it came from.
    origins: Sequence[int]
    #: Those of its own columns that a stage made or changed.
    made: Sequence[str] = ()


class Stage:
    """On its own, the empty start of a chain. Each default passes on to the stage before."""

    #: What its set-up is stored under.
    name: ClassVar[str] = ""
    #: False if the output's rows may then differ from the input's.
    keeps_rows: ClassVar[bool] = True

    def __init__(self, scope: Scope, before: "Stage | None" = None) -> None:
        self.scope, self._before = scope, before

    @classmethod
    def rows_for(cls, plan: Plan, source: Source) -> Source:
        """The table to key and to ask about, in place of `source`."""
        return source

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        """As JSON, all that `settle` needs of the job. None if the run has no such stage."""
        return None

    @property
    def setup(self) -> Mapping[str, Any]:
        setup: Mapping[str, Any] = self.scope.setup.stages[self.name]
        return setup

    @property
    def before(self) -> "Stage":
        assert self._before
        return self._before

    def __iter__(self) -> Iterator["Stage"]:
        """The chain up to this stage."""
        if self._before:
            yield from self._before
            yield self

    @cached_property
    def steps(self) -> Sequence[Step]:
        """Every step of its own that it may ask by."""
        return ()

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        """Those that it adds, by what follows the answer's name. `by` fills itself."""
        return {}

    @property
    def most_rows(self) -> float:
        """The largest pack that `auto` has earned with the job's own model."""
        return self._before.most_rows if self._before else math.inf

    def needs(self, names: list[str]) -> Sequence[str]:
        """Those of a table's columns that it reads, besides the prompt's."""
        return ()

    def check(self) -> None:
        """Refuse a run that cannot go on with what the store holds. Nothing has been sent."""

    def begin(self) -> None:
        """Called as a run begins, to save what later ones must know."""

    async def ask(self, asker: Asker, chunks: Chunks) -> None:
        await self.before.ask(asker, chunks)

    def estimate(self, estimator: Estimator, chunks: Chunks) -> None:
        self.before.estimate(estimator, chunks)

    def answers(self, rows: Rows) -> Answers:
        return self.settle(rows, self.before.answers(rows))

    def settle(self, rows: Rows, answers: Answers) -> Answers:
        """The rows' answers after this stage, from those before it."""
        return answers

    def reshape(self, parts: Iterator[Part], columns: Columns) -> Iterator[Part]:
        """The output after this stage. There is always a part, so that it has its columns."""
        return parts

    def stored_as(self, table: pa.Table) -> tuple[pa.Table, list[int]] | None:
        """What `rows_for` made of such rows, if anything else, and the row that each came from."""
        return None

    def conclude(self, note: Callable[[str], None], chunks: Chunks) -> Finding | None:
        """Called once a whole table has its answers."""
        return None

    def evidence(self, rows: Rows, answers: Answers) -> Mapping[str, Sequence[str | None]]:
        """Columns of text that help a person to check these rows, such as `proof_context`."""
        return {}

    def sections(self, chunks: Chunks) -> Sequence[Section]:
        """What it adds to the report on a stored run."""
        return ()


def require_whole_table(option: str, plan: Plan, options: Options) -> None:
    """For a stage that changes the number of rows."""
    if options.entry in Entry.ENGINES:
        raise ArgumentError(
            f"{option} changes the number of rows, which a job in Polars' expressions, DuckDB or "
            "Spark cannot. Use job.run(table), or do that step in the engine."
        )
    if plan.job.overwrite and options.where is not None:
        raise ArgumentError(f"With {option}, overwrite cannot keep the rows that where leaves out.")


def rereader(
    store: AnswerStore, kind: AnswerType, *, renumber_guard: bool = False
) -> Callable[[StoredVerdict], StoredVerdict]:
    """Reads a row's verdict anew from its reply, as `kind`, if the store still has the reply."""
    wires = choose_wires(kind)

    @cache
    def verdicts(call: CallSummary) -> Sequence[Verdict]:
        if not (text := store.reply_text(call)):
            return ()
        pack = Pack(call.pack, tuple(range(call.size)))
        return judge(wires, Rows((), ()), pack, Reply(text), renumber_guard=renumber_guard).verdicts

    def read(stored: StoredVerdict) -> StoredVerdict:
        found = verdicts(stored.call)
        return stored._replace(verdict=found[stored.slot]) if found else stored

    return read
