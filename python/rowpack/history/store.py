"""The public `Store`. Reading works while a run is writing."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import pyarrow as pa

from rowpack.checks import whole_number
from rowpack.concurrency import run_sync
from rowpack.errors import StoreError
from rowpack.hints import PathLike, TagTypes
from rowpack.history.coders import Coders, coders_of
from rowpack.history.correcting import correct
from rowpack.history.forgetting import forget
from rowpack.history.review import ID, TICK, answer_names, draw_rows, sheet
from rowpack.history.stored_run import StoredRun
from rowpack.packing.answers import AnswerType, FreeText, answer_type_of
from rowpack.packing.rows import RowError, Rows
from rowpack.parsing import Misfit
from rowpack.parsing.schema import JsonSchema
from rowpack.plan.answers import Answers, RowCounts
from rowpack.plan.columns import Columns, Layout
from rowpack.providers.model import Model
from rowpack.quality.alpha import Level
from rowpack.quality.display import as_html, spend_grid
from rowpack.quality.scores import Scores
from rowpack.run.batch.cancelling import Cancellation, cancel
from rowpack.run.batch.stores import describe_batches
from rowpack.run.places import locate_store
from rowpack.run.summary import NO_ENDING, summarize
from rowpack.stages import output
from rowpack.stages.base import Stage, rereader
from rowpack.stages.scores import ScoredField, by_field
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.tables import ReadOptions, open_table
from rowpack.usage import Usage

_Gathered = Iterator[tuple[Rows, Answers]]


@dataclass(frozen=True, repr=False)
class Status:
    """A store's latest run. Print it to read it."""

    #: `running`, `pending` (a batch is out), `stopped` or `finished`.
    state: str
    model: str
    rows: int
    answered: int
    #: Failed rows by reason.
    failures: dict[str, int]
    #: What all the store's runs spent.
    usage: Usage
    _lines: list[str] = field(compare=False)
    _spend: dict[str, Usage] = field(compare=False)
    #: What `rowpack status --json` prints.
    summary: dict[str, Any] = field(compare=False, default_factory=dict)

    def __str__(self) -> str:
        spend = (f"{name}: {usage}." for name, usage in self._spend.items())
        return "\n".join([*self._lines, *spend])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(*self._lines, spend_grid(self._spend))


class Store:
    """A store, opened to read. `path` is the store, or the output that it lies beside."""

    def __init__(self, path: PathLike) -> None:
        self.path = locate_store(path)
        with open_store(self.path, write=False):
            pass

    def status(self) -> Status:
        with self._latest() as latest:
            store, run, count = latest.store, latest.record, RowCounts()
            deque(latest.gathered(count), maxlen=0)
            count.reused, model = 0, run.setup.model
            state = "stopped" if run.state == "running" else run.state
            state = "running" if store.database.is_in_use() else state
            usage, own = store.runs.usage(), store.runs.usage(run.id)
            lines = [f"{self.path}: {state}, with {model}.", *count.lines()]
            summary = summarize(state, count, own, run.ending or NO_ENDING)
            summary |= {"model": model, "usage_of_all_runs": asdict(usage)}
            if summary["stopped"]:
                lines.append(f"Why it stopped: {summary['stopped']['message']}")
            lines += describe_batches(store)
        spend = {"Latest run": own} | ({"All runs": usage} if usage != own else {})
        failures = dict(count.failures.most_common())
        return Status(
            state, model, count.rows, count.answered, failures, usage, lines, spend, summary
        )

    def answers(self) -> pa.Table:
        """The latest run's rows, with the answers so far."""
        return self.stream_answers().read_all()

    def reparse(
        self,
        *,
        tags: TagTypes | None = None,
        schema: JsonSchema | None = None,
        coerce: bool = False,
    ) -> pa.Table:
        """Every row of the latest job, with new columns from its stored answer. No call is made."""
        return self.stream_reparsed(tags, schema, coerce).read_all()

    def review(
        self, n: int = 200, keep: Sequence[str] | None = None, blind: bool = False
    ) -> pa.Table:
        """Up to `n` unchecked texts for a person: the least certain, and a random sample.

        keep: more of the table's columns to show, such as an id.
        blind: leave the answers empty, so that the person is not led by the model.
        """
        count = whole_number(n, "n")
        with self._latest() as latest:
            listed, draw = draw_rows(latest, count, blind)
            table = sheet(latest, listed, keep, blind)
        # In a store that is busy or read-only, `correct` records the draw.
        with suppress(StoreError), open_store(self.path, write=True) as store:
            store.reviews.add_draw(draw)
        return table

    def correct(
        self,
        table: Any,
        coder: str | None = None,
        *,
        read: ReadOptions | None = None,
        notify: Callable[[str], None] = warnings.warn,
    ) -> int:
        """Take a review back, and return how many rows were changed, or ticked in `checked`.

        Those then win over the model's answers. Each `coder`'s checks are kept beside the others'.
        """
        with open_table(table, read, [ID]) as source, open_store(self.path, write=True) as store:
            return correct(store, source, coder, notify)

    def agreement(self, level: Level = "nominal", keep: Sequence[str] | None = None) -> Coders:
        """How far the coders agree, among themselves and with the model, and the rows to settle."""
        with self._latest() as latest:
            return coders_of(latest, level, keep)

    def forget(self, table: Any, *, read: ReadOptions | None = None) -> int:
        """Erase some rows' text and answers from the file, and return how many were found.

        `table` has the prompt's columns, or others that the store has, such as an id. The other
        rows keep their answers, and the spend stays on record.
        """
        with open_table(table, read) as source, open_store(self.path, write=True) as store:
            return forget(store, source.table())

    def calls(self) -> pa.Table:
        """Every call: its request (as JSON), reply, raw body, tokens and cost."""
        return self.stream_calls().read_all()

    def cancel(
        self,
        *,
        model: Model | None = None,
        key_env: str | None = None,
        wait: bool = False,
        forget: bool = False,
    ) -> int:
        """Cancel the pending batches, save what they have finished, and return their number.

        model: the job's `Model`, if it had an `api_key` or `headers`. A store holds neither.
        key_env: the variable that holds the key, if not the run's.
        wait: wait until the provider has stopped, and not just for a few seconds.
        forget: give up batches whose results cannot be had. Their rows are then paid for anew.
        """
        return run_sync(cancel(self.path, Cancellation(model, key_env, wait, forget)))

    def stream_answers(self) -> pa.RecordBatchReader:
        def tables() -> Iterator[pa.Table]:
            with self._latest() as latest:
                scope, stages = latest.scope, list(latest.stages)
                yield from _tables(latest.gathered(), scope.layout, scope.kind, stages)

        return _reader(tables())

    def stream_reparsed(
        self,
        tags: TagTypes | None,
        schema: JsonSchema | None,
        coerce: bool,
        counts: RowCounts | None = None,
    ) -> pa.RecordBatchReader:
        """`counts` adds the rows up as they are read."""
        wanted = answer_type_of(tags=tags, schema=schema)
        wanted.reads_unchecked = True

        def tables() -> Iterator[pa.Table]:
            with self._latest() as latest:
                own, stored = latest.scope.kind, latest.scope.layout
                layout = Layout(
                    stored.into, coerce=coerce and bool(wanted.family), overwrite=stored.overwrite
                )
                kind = wanted if wanted.family else FreeText() if own.family else own
                gathered = _read_as(wanted, latest, counts or RowCounts())
                # Who gave an answer stays with it, so that a guess never passes for the model's.
                has_sources = any("by" in stage.columns for stage in latest.stages)
                yield from _tables(gathered, layout, kind, says_by=has_sources)

        return _reader(tables())

    def stream_calls(self) -> pa.RecordBatchReader:
        def tables() -> Iterator[pa.Table]:
            with open_store(self.path, write=False) as store:
                yield from store.calls()

        return _reader(tables())

    def scores(self) -> dict[str, Scores]:
        """The latest run's, by field, where its truth or a review can support them."""
        found = {name: field.scores() for name, field in self._scored().items()}
        return {name: each for name, each in found.items() if isinstance(each, Scores)}

    def score_lines(self) -> list[str]:
        """The same as text, with why a field has none."""
        return by_field({name: str(field.shown()) for name, field in self._scored().items()})

    def drop_downs(self) -> dict[str, list[str]]:
        """The choices of a review's columns."""
        with self._latest() as latest:
            kind, names = latest.scope.kind, answer_names(latest)
        labels = {names[name]: kind.labels_of(name) for name in names}
        return {name: own for name, own in labels.items() if own} | {TICK: ["yes"]}

    def _scored(self) -> dict[str, ScoredField]:
        with self._latest() as latest:
            return latest.scoring.fields(latest.chunks())

    @contextmanager
    def _latest(self) -> Iterator[StoredRun]:
        with open_store(self.path, write=False) as store:
            yield StoredRun(store)


def _tables(
    gathered: _Gathered,
    layout: Layout,
    kind: AnswerType,
    stages: Sequence[Stage] = (),
    *,
    says_by: bool = False,
) -> Iterator[pa.Table]:
    first = next(gathered)
    names = first[0].table.column_names
    # A run from Python keeps only the columns that it reads.
    before, after = (name if name in names else None for name in (layout.before, layout.after))
    extra = {name: kind for stage in stages for name, kind in stage.columns.items()}
    extra |= {"by": pa.string()} if says_by else {}
    columns = Columns(replace(layout, before=before, after=after), kind, extra, names)
    for part in output(stages, columns, chain([first], gathered)):
        yield columns.beside(part.own, part.new)


def _read_as(wanted: AnswerType, run: StoredRun, counts: RowCounts) -> _Gathered:
    for rows, answers in run.with_earlier_rows():
        if wanted.family:
            answers = _checked(_with_misfits_read(run.store, answers, wanted), wanted)
        counts.add(answers, run.record.id)
        yield rows, answers


def _checked(answers: Answers, wanted: AnswerType) -> Answers:
    """An answer that does not fit fails its row, and still shows those of its values that do."""
    verdicts, partial = list(answers.verdicts), dict(answers.partial)
    for row, text in enumerate(answers.verdicts):
        if text and isinstance(text, str):  # an empty one is a person's word that there is none
            try:
                wanted.check(text)
            except Misfit as misfit:
                verdicts[row], partial[row] = RowError("misfit", str(misfit)), text
    return replace(answers, verdicts=verdicts, partial=partial)


def _with_misfits_read(store: SqliteStore, answers: Answers, wanted: AnswerType) -> Answers:
    """An answer that did not fit the job's type may fit the wanted one, and its reply is kept."""
    read = rereader(store, wanted, renumber_guard=True)
    misfits = {
        row: read(stored)
        for row, (stored, verdict) in enumerate(zip(answers.stored, answers.verdicts, strict=True))
        if stored and isinstance(verdict, RowError) and verdict.reason == "misfit"
        if stored.call.size == 1 or answers.kind.family == wanted.family
    }
    return answers.taking({row: each for row, each in misfits.items() if each.is_answer})


def _reader(tables: Iterator[pa.Table]) -> pa.RecordBatchReader:
    first = next(tables)
    batches = (batch for table in chain([first], tables) for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(first.schema, batches)
