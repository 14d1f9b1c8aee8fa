"""One run in a store, read through the same stages that asked it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from rowpack.errors import ArgumentError, StoreError
from rowpack.packing.answers import stored_answer_type
from rowpack.packing.rows import Rows
from rowpack.plan.answers import PENDING, UNFINISHED, Answers, RowCounts
from rowpack.stages import gather, stages_of
from rowpack.stages.base import Scope
from rowpack.stages.scores import Scoring
from rowpack.store.chunks import LaterRows, rows_at
from rowpack.store.runs import RunRecord
from rowpack.store.sqlite import SqliteStore
from rowpack.tables import as_text, find_column


class StoredRun:
    def __init__(self, store: SqliteStore, record: RunRecord | None = None) -> None:
        """By default, the latest."""
        if not (record := record or store.runs.latest(purpose="run")):
            raise StoreError(
                f"The store {store.database.path} holds no run yet. Start one with `rowpack run`."
            )
        self.store, self.record = store, record
        kind = stored_answer_type(record.setup.job.settings)
        self.scope = Scope(store, record.id, record.setup, kind)
        self.stages = stages_of(self.scope)

    def chunks(self) -> Iterator[Rows]:
        """At least one, so that a run with no rows has its columns."""
        chunks = self.store.chunks.of(self.record.id)
        fields = dict.fromkeys(self.record.setup.job.fields, pa.array([], pa.string()))
        yield next(chunks, None) or Rows([], [], pa.table(fields))
        yield from chunks

    def gathered(self, counts: RowCounts | None = None) -> Iterator[tuple[Rows, Answers]]:
        waiting = PENDING if self.record.state == "pending" else UNFINISHED
        return gather(self.stages, self.chunks(), counts or RowCounts(), waiting)

    def with_earlier_rows(self) -> Iterator[tuple[Rows, Answers]]:
        """The rows that only the job's earlier runs had, and then this run's, in its columns."""
        earlier = [run.id for run in self.store.runs.all(job=self.record.job)]
        earlier = [run for run in earlier if run < self.record.id]
        schemas = [
            rows.table.schema
            for chunks in (self.chunks(), *map(self.store.chunks.of, earlier))
            if (rows := next(chunks, None))
        ]
        schema, stages = _common(schemas), stages_of(replace(self.scope, is_final=True))
        compared = set(schema.names) - set(self.record.setup.job.fields)
        runs = [*earlier[1:], self.record.id]
        with closing(LaterRows(self.store.chunks, runs, compared.__contains__)) as later:
            for run in earlier:
                for rows in self.store.chunks.of(run):
                    own = rows_at(rows, later.lacking(run, rows))
                    yield _in(schema, own), stages.answers(own)
        yield from ((_in(schema, rows), answers) for rows, answers in self.gathered())

    @property
    def scoring(self) -> Scoring:
        """Its answers are the models' own, with no person's among them."""
        return next(stage for stage in self.stages if isinstance(stage, Scoring))

    def column(self, name: str, table: pa.Table) -> str:
        """One of the stored rows' columns, as their table spells it."""
        try:
            return find_column(name, table.column_names)
        except ArgumentError as error:
            raise ArgumentError(
                f"{error} A store has all of a table's columns only after a run with an output."
            ) from None


def _common(schemas: list[pa.Schema]) -> pa.Schema:
    """The first one's columns, each as text if its type has changed."""

    def common(field: pa.Field) -> pa.Field:
        kinds = {each.field(field.name).type for each in schemas if field.name in each.names}
        return field if kinds - {pa.null()} <= {field.type} else pa.field(field.name, pa.string())

    return pa.schema(map(common, schemas[0]))


def _in(schema: pa.Schema, rows: Rows) -> Rows:
    def column(field: pa.Field) -> pa.ChunkedArray:
        own = (
            rows.table[field.name]
            if field.name in rows.table.column_names
            else pa.nulls(len(rows.keys))
        )
        return (own if own.type in (field.type, pa.null()) else as_text(own)).cast(field.type)

    if rows.table.schema == schema:
        return rows
    return replace(rows, table=pa.table(list(map(column, schema)), schema=schema))
