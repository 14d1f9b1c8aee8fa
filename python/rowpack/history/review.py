"""A person's review: which rows to check, and reading the checked ones back."""

import hashlib
import heapq
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError, InputError
from rowpack.packing.answers import free_name
from rowpack.packing.rows import Rows
from rowpack.parsing import Misfit
from rowpack.plan.answers import Answers
from rowpack.stages.base import Scope
from rowpack.stages.corrections import corrections_in, row_ids
from rowpack.store.jobs import KnownJob
from rowpack.tables import Source, as_text, find_column, is_string, open_table
from rowpack.tables.names import has_all

ID, WHY = "review_id", "review_reason"
RANDOM, DOUBTFUL = "random", "doubtful"


def asked_columns(job: KnownJob, table: pa.Table) -> list[str]:
    """The columns that a job's prompt names, in the table's order."""
    return [name for name in table.column_names if name in job.fields] or table.column_names


def rows_to_review(scope: Scope, gathered: Iterable[tuple[Rows, Answers]], count: int) -> pa.Table:
    """Up to half are the least certain rows. The rest are drawn from all rows, those included."""
    at_random: list[tuple[str, int, pa.Table]] = []
    doubtful: list[tuple[float, int, pa.Table]] = []
    corrections = scope.store.corrections()
    for rows, answers in gathered:
        columns = asked_columns(scope.setup.job, rows.table)
        ids, done = row_ids(rows.table, columns), corrections_in(rows.table, corrections)
        shown = rows.table.select(columns)
        values = answers.columns(scope.kind, scope.layout.into)
        for name, column in zip(_answer_names(values.schema, columns), values.columns, strict=True):
            shown = shown.append_column(name, column)
        if "agreement" in answers.extra:
            shown = shown.append_column(
                "review_agreement", pa.array(answers.extra["agreement"], pa.float64())
            )
        shown = shown.append_column(ID, pa.array(ids, pa.string()))
        asked = [row for row, stored in enumerate(answers.stored) if stored]
        # The draw follows from the row alone, so a second review carries the first one's sample on.
        draws = (
            (hashlib.sha256(f"{ids[row]} {rows.positions[row]}".encode()).hexdigest(), row)
            for row in asked
            if not ((earlier := done[row]) and earlier.is_random)
        )
        unsure = (
            (certainty, row)
            for row in asked
            if not done[row] and (certainty := _certainty(answers, row)) < 1
        )
        at_random += [
            (draw, rows.positions[row], open_table(shown).take([row]).table())
            for draw, row in heapq.nsmallest(count, draws)
        ]
        doubtful += [
            (sure, rows.positions[row], open_table(shown).take([row]).table())
            for sure, row in heapq.nsmallest(count, unsure)
        ]
        at_random, doubtful = sorted(at_random)[:count], sorted(doubtful)[:count]
    chosen = {
        position: (RANDOM, row)
        for _, position, row in at_random[: count - min(len(doubtful), count // 2)]
    }
    for why, candidates in ((DOUBTFUL, doubtful), (RANDOM, at_random)):
        for _, position, row in candidates:
            if len(chosen) < count and (why == RANDOM or position not in chosen):
                chosen[position] = (why, row)
    ordered = sorted(chosen.items(), key=lambda item: item[1][0])
    table = pa.concat_tables([shown[:0], *(row for _, (_, row) in ordered)]).combine_chunks()
    table = table.add_column(0, WHY, pa.array([why for _, (why, _) in ordered], pa.string()))
    return table.add_column(0, "review_row", pa.array([at + 1 for at, _ in ordered], pa.int64()))


def read_review(source: Source, scope: Scope) -> Iterator[tuple[str, Any, bool]]:
    """Each checked row's id, its values, and whether it was drawn at random."""
    if not has_all([ID, WHY], source.names):
        raise ArgumentError(
            f"The table lacks {ID} and {WHY}. Make your edits in what `rowpack review` writes."
        )
    answer_type, columns = scope.kind, scope.setup.job.fields
    schema = scope.layout.field_schema(answer_type)
    names = [find_column(name, source.names) for name in (ID, WHY, *_answer_names(schema, columns))]
    rows = (
        row
        for batch in source.batches(names)
        for row in zip(*(as_text(c).to_pylist() for c in batch.columns), strict=True)
    )
    for number, (id, why, *cells) in enumerate(rows, 1):
        if not any(cell and cell.strip() for cell in cells):
            continue
        values = {
            field.name: _value(cell, field.type) for field, cell in zip(schema, cells, strict=True)
        }
        given = values if answer_type.has_fields else values[schema.names[0]]
        try:
            answer_type.written(given)
        except Misfit as misfit:
            raise InputError(
                f"In row {number:,} of the review, {misfit}. Mend it; nothing was saved."
            ) from None
        yield (id or "").strip(), given, (why or "").strip() == RANDOM


def _answer_names(schema: pa.Schema, columns: Sequence[str]) -> list[str]:
    return [free_name(name, columns) for name in schema.names]


def _certainty(answers: Answers, row: int) -> float:
    """Failed rows first, then split votes, then answers that came only when asked again."""
    stored = answers.stored[row]
    if not (stored and stored.is_answer):
        return -1.0
    agreement = answers.extra["agreement"][row] if "agreement" in answers.extra else 1.0
    return (agreement or 0.0) - 0.01 * ("." in stored.call.pack)


def _value(cell: str | None, kind: pa.DataType) -> Any:
    """A cell's text as the field's type, as far as it can be. The answer's own check follows."""
    if cell is None or not cell.strip():
        return None
    if is_string(kind):
        return cell
    try:
        return json.loads(cell.lower() if pa.types.is_boolean(kind) else cell)
    except (ValueError, RecursionError):
        if not pa.types.is_list(kind):
            return cell
    items = map(str.strip, re.split("[,;\n]", cell))
    return [item for item in items if item and item.casefold() != "none"]
