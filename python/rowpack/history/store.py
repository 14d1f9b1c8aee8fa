"""The public `Store`. Reading works while a run is writing."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import pyarrow as pa

from rowpack.checks import whole_number
from rowpack.concurrency import run_sync
from rowpack.errors import ArgumentError, InputError
from rowpack.hints import PathLike, TagTypes
from rowpack.history.forgetting import forget
from rowpack.history.review import ID, asked_columns, read_review, rows_to_review
from rowpack.history.stored_run import StoredRun
from rowpack.packing.answers import AnswerType, FreeText, Tags, answer_type_of
from rowpack.packing.rows import RowError, Rows
from rowpack.parsing.schema import JsonSchema
from rowpack.plan.answers import Answers, RowCounts
from rowpack.plan.columns import Columns, Layout
from rowpack.providers.model import Model
from rowpack.quality.scores import Scores
from rowpack.run.batch.cancelling import Cancellation, cancel
from rowpack.run.batch.stores import describe_batches
from rowpack.run.places import locate_store
from rowpack.run.summary import NO_ENDING, summarize
from rowpack.stages import output
from rowpack.stages.base import Stage, rereader
from rowpack.stages.corrections import Corrections, row_ids
from rowpack.store.records import Correction
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.tables import ReadOptions, open_table, quoted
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
    #: What `rowpack status --json` prints.
    summary: dict[str, Any] = field(compare=False, default_factory=dict)

    def __str__(self) -> str:
        return "\n".join(self._lines)

    __repr__ = __str__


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
            lines.append(f"Latest run: {own}.")
            if usage != own:
                lines.append(f"All runs: {usage}.")
        failures = dict(count.failures.most_common())
        return Status(state, model, count.rows, count.answered, failures, usage, lines, summary)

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
        return self.stream_reparsed(tags=tags, schema=schema, coerce=coerce).read_all()

    def review(self, n: int = 200) -> pa.Table:
        """Up to `n` rows for a person to check: the least certain, and a random sample."""
        count = whole_number(n, "n")
        with self._latest() as latest:
            return rows_to_review(_reviewable(latest).scope, latest.gathered(), count)

    def correct(self, table: Any, *, read: ReadOptions | None = None) -> int:
        """Take a checked review back, and return the number of rows saved.

        Each row that has an answer counts as checked, changed or not. It then wins in every run.
        """
        with open_table(table, read, [ID]) as source, open_store(self.path, write=True) as store:
            scope, earlier = _reviewable(StoredRun(store)).scope, store.corrections()
            checked = {id: rest for id, *rest in read_review(source, scope)}
            columns = _columns_by_id(store, set(checked))
            store.add_corrections(
                {
                    id: Correction(
                        columns[id], values, is_random or (id in earlier and earlier[id].is_random)
                    )
                    for id, (values, is_random) in checked.items()
                }
            )
        return len(checked)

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
        self, *, tags: TagTypes | None, schema: JsonSchema | None, coerce: bool
    ) -> pa.RecordBatchReader:
        wanted = answer_type_of(tags=tags, schema=schema)
        wanted.reads_unchecked = True

        def tables() -> Iterator[pa.Table]:
            with self._latest() as latest:
                own, stored, gathered = (
                    latest.scope.kind,
                    latest.scope.layout,
                    latest.with_earlier_rows(),
                )
                layout = Layout(
                    stored.into, coerce=coerce and bool(wanted.family), overwrite=stored.overwrite
                )
                if wanted.family:
                    yield from _tables(
                        _with_misfits_read(latest.store, gathered, wanted), layout, wanted
                    )
                else:
                    yield from _tables(gathered, layout, FreeText() if own.family else own)

        return _reader(tables())

    def stream_calls(self) -> pa.RecordBatchReader:
        def tables() -> Iterator[pa.Table]:
            with open_store(self.path, write=False) as store:
                yield from store.calls()

        return _reader(tables())

    def scores(self) -> dict[str, Scores]:
        """The latest run's, by field, against its truth or a review."""
        with self._latest() as latest:
            return latest.scores()

    def labels(self) -> dict[str, list[str]]:
        """The choices of each answer column that has some."""
        with self._latest() as latest:
            kind, into = latest.scope.kind, latest.scope.layout.into
        if isinstance(kind, Tags):
            return {name: tag.labels.texts for name, tag in kind.tags.items() if tag.labels}
        return {into: kind.all_labels()} if kind.all_labels() else {}

    @contextmanager
    def _latest(self) -> Iterator[StoredRun]:
        with open_store(self.path, write=False) as store:
            yield StoredRun(store)


def _reviewable(run: StoredRun) -> StoredRun:
    if not any(isinstance(stage, Corrections) for stage in run.stages):
        raise ArgumentError("Typed questions have no review. Sort by their probabilities.")
    return run


def _tables(
    gathered: _Gathered, layout: Layout, kind: AnswerType, stages: Sequence[Stage] = ()
) -> Iterator[pa.Table]:
    first = next(gathered)
    names = first[0].table.column_names
    # A run from Python keeps only the columns that it reads.
    before, after = (name if name in names else None for name in (layout.before, layout.after))
    extra = {name: kind for stage in stages for name, kind in stage.columns.items()}
    columns = Columns(replace(layout, before=before, after=after), kind, extra, names)
    for part in output(stages, columns, chain([first], gathered)):
        yield columns.beside(part.own, part.new)


def _with_misfits_read(store: SqliteStore, gathered: _Gathered, wanted: AnswerType) -> _Gathered:
    """An answer that did not fit the job's type may fit the wanted one, and its reply is kept."""
    for rows, answers in gathered:
        read = rereader(store, wanted, renumber_guard=True)
        misfits = {
            row: read(stored)
            for row, (stored, verdict) in enumerate(
                zip(answers.stored, answers.verdicts, strict=True)
            )
            if stored and isinstance(verdict, RowError) and verdict.reason == "misfit"
            if stored.call.size == 1 or answers.kind.family == wanted.family
        }
        yield rows, answers.taking({row: each for row, each in misfits.items() if each.is_answer})


def _columns_by_id(store: SqliteStore, ids: set[str]) -> dict[str, tuple[str, ...]]:
    """The columns that each reviewed row's id was made from. The prompt may have changed since."""
    found: dict[str, tuple[str, ...]] = {}
    for run in reversed(store.runs.all(purpose="run")):
        for rows in store.chunks.of(run.id) if len(found) < len(ids) else ():
            columns = tuple(asked_columns(run.setup.job, rows.table))
            found = dict.fromkeys(ids.intersection(row_ids(rows.table, columns)), columns) | found
    if unknown := ids - found.keys():
        raise InputError(
            f"This store has no row with the {ID} {quoted(min(unknown))}. Name the store that the "
            "review came from, and leave that column as it is. Nothing was saved."
        )
    return found


def _reader(tables: Iterator[pa.Table]) -> pa.RecordBatchReader:
    first = next(tables)
    batches = (batch for table in chain([first], tables) for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(first.schema, batches)
