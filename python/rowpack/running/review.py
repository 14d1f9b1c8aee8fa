"""A person's review: which rows to check, and the corrections that then win over any model.

A correction belongs to a row's own text, and not to its key, so that it outlives the prompt.
"""

import hashlib
import heapq
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError, InputError
from rowpack.exchange import compact
from rowpack.packing.answers import AnswerType, MultipleChoices, Structured, free_name
from rowpack.packing.rows import Rows
from rowpack.parsing import Misfit
from rowpack.running.answers import Answers
from rowpack.running.columns import Layout
from rowpack.store.records import Correction
from rowpack.store.runs import RunRecord
from rowpack.tables import Source, as_text, find_column, is_string, open_table
from rowpack.tables.names import has_all

ID, WHY = "review_id", "review_reason"
RANDOM, DOUBTFUL = "random", "doubtful"


def row_ids(table: pa.Table, columns: Sequence[str]) -> list[str]:
    """A name for each row's text in these columns. Its first letter keeps it text in Excel."""
    texts = (
        as_text(table[find_column(name, table.column_names)]).fill_null("").to_pylist()
        for name in columns
    )
    return [
        "r" + hashlib.sha256(compact(row).encode()).hexdigest()[:20]
        for row in zip(*texts, strict=True)
    ]


def asked_columns(run: RunRecord, table: pa.Table) -> list[str]:
    """The columns that a stored run's prompt names."""
    template = compact(
        [run.settings.get(part) for part in ("prompt", "system", "messages")]
    ).casefold()
    named = [
        name for name in table.column_names if f"{{{compact(name)[1:-1].casefold()}}}" in template
    ]
    return named or table.column_names


def corrections_in(
    table: pa.Table, corrections: Mapping[str, Correction]
) -> list[Correction | None]:
    """Each row's correction, if it has one."""
    found: list[Correction | None] = [None] * len(table)
    for columns in dict.fromkeys(each.columns for each in corrections.values()):
        if has_all(columns, table.column_names):
            found = [
                corrections.get(id, old)
                for id, old in zip(row_ids(table, columns), found, strict=True)
            ]
    return found


def as_answer(answer_type: AnswerType, values: Any) -> str:
    """A person's value, or values by field, as a stored answer. Raises `Misfit`."""
    if isinstance(values, dict) and isinstance(answer_type, Structured):
        required = answer_type.asked.get("required", ())
        values = {
            name: value for name, value in values.items() if value is not None or name in required
        }
    elif isinstance(values, dict) != answer_type.has_fields:
        raise Misfit("the job's answers have other fields")
    elif isinstance(values, list) and not isinstance(answer_type, MultipleChoices | Structured):
        raise Misfit("the job's answer is not a list")
    return answer_type.check(answer_type.spell(values))


def rows_to_review(
    run: RunRecord,
    answer_type: AnswerType,
    layout: Layout,
    gathered: Iterable[tuple[Rows, Answers]],
    corrections: Mapping[str, Correction],
    count: int,
) -> pa.Table:
    """Up to half are the least certain rows. The rest are drawn from all rows, those included."""
    at_random: list[tuple[str, int, pa.Table]] = []
    doubtful: list[tuple[float, int, pa.Table]] = []
    for rows, answers in gathered:
        columns = asked_columns(run, rows.table)
        ids, done = row_ids(rows.table, columns), corrections_in(rows.table, corrections)
        shown = rows.table.select(columns)
        values = Layout(layout.into).values(answer_type, answers)
        for name, column in zip(_answer_names(values.schema, columns), values.columns, strict=True):
            shown = shown.append_column(name, column)
        if layout.votes > 1:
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
            (draw, rows.positions[row], open_table(shown).take([row])._table())
            for draw, row in heapq.nsmallest(count, draws)
        ]
        doubtful += [
            (sure, rows.positions[row], open_table(shown).take([row])._table())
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


def read_review(
    source: Source, answer_type: AnswerType, layout: Layout, columns: Sequence[str]
) -> Iterator[tuple[str, Any, bool]]:
    """Each checked row's id, its values, and whether it was drawn at random."""
    if not has_all([ID, WHY], source.names):
        raise ArgumentError(
            f"The table lacks {ID} and {WHY}. Make your edits in what `rowpack review` writes."
        )
    schema = Layout(layout.into).value_schema(answer_type)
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
            as_answer(answer_type, given)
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
