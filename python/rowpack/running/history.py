"""Reading a store: its status, its answers and its calls. It works while a run is writing."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from rowpack.checks import whole_number
from rowpack.errors import ArgumentError, ArgumentTypeError, InputError, StoreError
from rowpack.exchange import Reply
from rowpack.hints import PathLike, TagTypes
from rowpack.packing.answers import AnswerType, FreeText, Tags, answer_type_of, stored_answer_type
from rowpack.packing.reading import judge
from rowpack.packing.rows import Pack, Rows
from rowpack.packing.wires import choose_wires
from rowpack.parsing.schema import JsonSchema
from rowpack.providers.model import Model
from rowpack.running.answers import PENDING, UNFINISHED, Answers, RowCounts
from rowpack.running.arguments import STORE_SUFFIX, store_for_address
from rowpack.running.batch.cancelling import Cancellation, cancel
from rowpack.running.batch.stores import describe_batches
from rowpack.running.columns import Columns, Layout
from rowpack.running.concurrency import run_sync
from rowpack.running.review import ID, asked_columns, read_review, row_ids, rows_to_review
from rowpack.running.summary import stored_ending, summarize
from rowpack.running.votes import FinalAnswers, Voting
from rowpack.storage import RemotePath, file_name, is_address
from rowpack.store.records import Correction, StoredVerdict
from rowpack.store.runs import RunRecord
from rowpack.store.spellings import LAYOUT, NEWER_LAYOUT, in_order
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.tables import ReadOptions, open_table, quoted
from rowpack.usage import Usage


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
    _summary: dict[str, Any] = field(compare=False, default_factory=dict)

    def __str__(self) -> str:
        return "\n".join(self._lines)

    __repr__ = __str__


class Store:
    """A store, opened to read. `path` is the store, or the output that it lies beside."""

    def __init__(self, path: PathLike) -> None:
        self.path = locate_store(path)
        with self._open():
            pass

    def status(self) -> Status:
        with self._open() as store:
            run, count = self._latest(store), RowCounts()
            deque(stored_rows(store, run, count), maxlen=0)
            count.reused = 0
            state = "stopped" if run.state == "running" else run.state
            state = "running" if store.database.is_in_use() else state
            usage, latest = store.runs.usage(), store.runs.usage(run.id)
            lines = [f"{self.path}: {state}, with {run.model}.", *count.lines()]
            summary = summarize(state, count, latest, stored_ending(store, run))
            summary |= {"model": run.model, "usage_of_all_runs": asdict(usage)}
            if summary["stopped"]:
                lines.append(f"Why it stopped: {summary['stopped']['message']}")
            lines += describe_batches(store)
            lines.append(f"Latest run: {latest}.")
            if usage != latest:
                lines.append(f"All runs: {usage}.")
        failures = dict(count.failures.most_common())
        return Status(state, run.model, count.rows, count.answered, failures, usage, lines, summary)

    def answers(self) -> pa.Table:
        """The latest run's rows, with the answers so far."""
        return self._answers().read_all()

    def reparse(
        self,
        *,
        tags: TagTypes | None = None,
        schema: JsonSchema | None = None,
        coerce: bool = False,
    ) -> pa.Table:
        """The latest run's rows, with new columns from their stored answers. No call is made."""
        return reparse_store(self.path, tags=tags, schema=schema, coerce=coerce).read_all()

    def review(self, n: int = 200) -> pa.Table:
        """Up to `n` rows for a person to check: the least certain, and a random sample."""
        count = whole_number(n, "n")
        with self._open() as store:
            final = final_answers(store, run := self._reviewable(store))
            gathered = stored_rows(store, run, RowCounts())
            kind, layout = final.voting.answer_type, final.voting.layout
            return rows_to_review(run, kind, layout, gathered, final.corrections, count)

    def correct(self, table: Any, *, read: ReadOptions | None = None) -> int:
        """Take a checked review back, and return the number of rows saved.

        Each row that has an answer counts as checked, changed or not. It then wins in every run.
        """
        with open_table(table, read, [ID]) as source, open_store(self.path, write=True) as store:
            run = self._reviewable(store)
            kind, corrections = stored_answer_type(run.settings), store.runs.corrections()
            asked = asked_columns(run, next(store.runs.chunks(run.id)).table)
            checked = {
                id: rest for id, *rest in read_review(source, kind, stored_layout(run), asked)
            }
            columns = _columns_by_id(store, set(checked))
            for id, (values, is_random) in checked.items():
                was_random = id in corrections and corrections[id].is_random
                corrections[id] = Correction(columns[id], values, is_random or was_random)
            store.runs.save_corrections(corrections)
        return len(checked)

    def calls(self) -> pa.Table:
        """Every call: its request (as JSON), reply, raw body, tokens and cost."""
        return self._calls().read_all()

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

    def _answers(self) -> pa.RecordBatchReader:
        return self._rows(lambda own, layout: (own, layout))

    def _rows(
        self, choose: Callable[[AnswerType, Layout], tuple[AnswerType, Layout]]
    ) -> pa.RecordBatchReader:
        def tables() -> Iterator[pa.Table]:
            with self._open() as store:
                run = self._latest(store)
                own = stored_answer_type(run.settings)
                answer_type, layout = choose(
                    own,
                    replace(
                        stored_layout(run),
                        has_corrections=bool(final_answers(store, run).corrections),
                    ),
                )
                gathered = stored_rows(store, run, RowCounts(), layout.diagnostics)
                if answer_type.family and answer_type is not own:
                    gathered = _with_misfits_read(store, gathered, own, answer_type)
                first = next(gathered)
                names = first[0].table.column_names
                # A run from Python keeps only the columns that it reads.
                kept = {
                    side: name
                    for side in ("before", "after")
                    if (name := run.layout[side]) in names
                }
                layout = replace(replace(layout, before=None, after=None), **kept)
                columns = Columns(layout, answer_type, names)
                for rows, new in columns.build_each(chain([first], gathered)):
                    yield columns.beside(rows, new)

        return _reader(tables())

    def _calls(self) -> pa.RecordBatchReader:
        def tables() -> Iterator[pa.Table]:
            with self._open() as store:
                yield from store.calls()

        return _reader(tables())

    def _reviewable(self, store: SqliteStore) -> RunRecord:
        if "questions" in (run := self._latest(store)).settings:
            raise ArgumentError("Typed questions have no review. Sort by their probabilities.")
        return run

    def _labels(self) -> dict[str, list[str]]:
        """The choices of each answer column that has some."""
        with self._open() as store:
            run = self._latest(store)
        kind = stored_answer_type(run.settings)
        if isinstance(kind, Tags):
            return {name: tag.labels.texts for name, tag in kind.tags.items() if tag.labels}
        return {stored_layout(run).into: kind.all_labels()} if kind.all_labels() else {}

    def _open(self) -> AbstractContextManager[SqliteStore]:
        return open_store(self.path, write=False)

    def _latest(self, store: SqliteStore) -> RunRecord:
        if run := store.runs.latest(purpose="run"):
            return run
        raise StoreError(f"The store {self.path} holds no run yet. Start one with `rowpack run`.")


def locate_store(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"A store is named by its path, not by a {type(path).__name__}.")
    if isinstance(path, str) and is_address(path):
        if isinstance(name := file_name(path), RemotePath):
            return store_for_address(path)
        path = name
    given = Path(path).expanduser()
    beside = Path(f"{given}{STORE_SUFFIX}")
    return beside if beside.is_file() else given


def reparse_store(
    path: PathLike,
    *,
    tags: TagTypes | None = None,
    schema: JsonSchema | None = None,
    coerce: bool = False,
) -> pa.RecordBatchReader:
    wanted = answer_type_of(tags=tags, schema=schema)
    wanted.reads_unchecked = True

    def choose(own: AnswerType, layout: Layout) -> tuple[AnswerType, Layout]:
        if wanted.family is None:
            return FreeText() if own.family else own, Layout(
                layout.into, overwrite=layout.overwrite
            )
        return wanted, Layout(layout.into, coerce=coerce, overwrite=layout.overwrite)

    return Store(path)._rows(choose)


def final_answers(store: SqliteStore, run: RunRecord, with_spend: bool = False) -> FinalAnswers:
    layout = replace(stored_layout(run), diagnostics=with_spend)
    voting = Voting(stored_answer_type(run.settings), layout, run.model)
    corrections = {} if "questions" in run.settings else store.runs.corrections()
    return FinalAnswers(store, run.id, run.settings, voting, corrections)


def stored_rows(
    store: SqliteStore, run: RunRecord, counts: RowCounts, with_spend: bool = False
) -> Iterator[tuple[Rows, Answers]]:
    absent = PENDING if run.state == "pending" else UNFINISHED
    return final_answers(store, run, with_spend).of(store.runs.chunks(run.id), counts, absent)


def _with_misfits_read(
    store: SqliteStore,
    gathered: Iterator[tuple[Rows, Answers]],
    own: AnswerType,
    wanted: AnswerType,
) -> Iterator[tuple[Rows, Answers]]:
    """An answer that did not fit the job's type may fit the wanted one, and its reply is kept."""
    wires = choose_wires(wanted)

    def read_again(stored: StoredVerdict | None) -> StoredVerdict | None:
        if not stored or getattr(stored.verdict, "reason", None) != "misfit":
            return stored
        call = stored.call
        text = store.reply_text(call.id)
        if not text or (call.size > 1 and own.family != wanted.family):
            return stored
        pack, reply = Pack(call.pack, tuple(range(call.size))), Reply(text)
        verdict = judge(wires, Rows((), ()), pack, reply, renumber_guard=True).verdicts[stored.slot]
        return stored._replace(verdict=verdict) if isinstance(verdict, str) else stored

    for rows, answers in gathered:
        stored = list(map(read_again, answers.stored))
        verdicts = [s.verdict if s else v for s, v in zip(stored, answers.verdicts, strict=True)]
        pairs = zip(verdicts, answers.shown, strict=True)
        shown = [verdict if isinstance(verdict, str) else text for verdict, text in pairs]
        yield rows, replace(answers, stored=stored, verdicts=verdicts, shown=shown)


def _columns_by_id(store: SqliteStore, ids: set[str]) -> dict[str, tuple[str, ...]]:
    """The columns that each reviewed row's id was made from. The prompt may have changed since."""
    found: dict[str, tuple[str, ...]] = {}
    for run in reversed(store.runs.all(purpose="run")):
        for rows in store.runs.chunks(run.id) if len(found) < len(ids) else ():
            columns = tuple(asked_columns(run, rows.table))
            found = dict.fromkeys(ids.intersection(row_ids(rows.table, columns)), columns) | found
    if unknown := ids - found.keys():
        raise InputError(
            f"This store has no row with the {ID} {quoted(min(unknown))}. Name the store that the "
            "review came from, and leave that column as it is. Nothing was saved."
        )
    return found


def stored_layout(run: RunRecord) -> Layout:
    return Layout(*in_order(NEWER_LAYOUT | run.layout, LAYOUT))


def _reader(tables: Iterator[pa.Table]) -> pa.RecordBatchReader:
    first = next(tables)
    batches = (batch for table in chain([first], tables) for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(first.schema, batches)
