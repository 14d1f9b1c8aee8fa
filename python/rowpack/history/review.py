"""The sheet that a person checks: which rows it has, and how it shows them."""

import hashlib
import heapq
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.history.stored_run import StoredRun
from rowpack.packing.answers import AnswerType, free_name
from rowpack.packing.rows import Rows
from rowpack.plan.answers import Answers
from rowpack.stages.corrections import Checks, asked_columns
from rowpack.store.chunks import rows_at
from rowpack.store.reviews import Draw, lot
from rowpack.tables import as_text, exact_text, is_string, open_table

ID, WHY, ROW, COPIES, TICK = "review_id", "review_reason", "review_row", "review_copies", "checked"
RANDOM, DOUBTFUL, TO_SETTLE = "random", "doubtful", "disputed"
#: In place of a `mark`, where the sheet showed no answers.
BLIND = "blind"
#: How much of a job's fingerprint a sheet's ids hold.
JOB_MARK = 8
#: Stages' columns that say how sure an answer is, from 0 to 1.
_SURENESS = ("confidence", "agreement")
#: Excel's cell holds twice as many halves of characters.
_LONGEST_SHOWN = 16_000


class SheetLine(NamedTuple):
    """A text on a sheet."""

    id: str
    why: str
    copies: int = 1


def draw_rows(run: StoredRun, count: int, blind: bool = False) -> tuple[dict[int, SheetLine], Draw]:
    """By position, `count` unchecked texts. Up to half are the least certain; the rest are random.

    Those that are checked already count for the random sample without being listed again.
    """
    checks, population = Checks(run.scope), Counter[str]()
    fields = coded_fields(run) if blind else list(answer_names(run))
    first, doubts = dict[str, int](), dict[str, float]()
    for rows, answers in run.gathered():
        columns = asked_columns(run.scope, rows.table)
        ids, truths = checks.ids(rows, columns), checks.truths(rows)
        for row in answers.decided:
            population[ids[row]] += 1
            if ids[row] not in first and not all(row in truths.get(name, ()) for name in fields):
                first[ids[row]] = rows.positions[row]
                if (certainty := _certainty(answers, row)) < 1:
                    doubts[ids[row]] = certainty
    chosen, rate = choose(population, first, doubts, count)
    listed = {first[id]: SheetLine(id, why, population[id]) for id, why in chosen.items()}
    return listed, Draw(run.record.id, columns, rate, population)


def choose(
    population: Mapping[str, int], unchecked: Iterable[str], doubts: Mapping[str, float], count: int
) -> tuple[dict[str, str], float]:
    """Why each chosen text is chosen, and the rate of the draw that they complete."""
    chosen = dict.fromkeys(heapq.nsmallest(count // 2, doubts, key=doubts.__getitem__), DOUBTFUL)
    for number, id in heapq.nsmallest(count + 1, ((lot(i, population[i]), i) for i in unchecked)):
        if len(chosen) == count and id not in chosen:
            return chosen, number
        chosen[id] = RANDOM
    return chosen, 1.0


def _certainty(answers: Answers, row: int) -> float:
    """Failed rows first, then unsure ones and split votes, then those that were asked again."""
    if not answers.is_answered(row):
        return -1.0
    stored, extra = answers.stored[row], answers.extra
    known = (extra[name][row] for name in _SURENESS if name in extra)
    sureness: float = math.prod(each for each in known if each is not None)
    return sureness - 0.01 * bool(stored and "." in stored.call.pack)


def sheet(
    run: StoredRun,
    listed: Mapping[int, SheetLine],
    keep: Sequence[str] | None = None,
    blind: bool = False,
    beside: Mapping[str, Mapping[int, str]] | None = None,
) -> pa.Table:
    """The rows at these positions. `beside` has more columns to read, by position."""
    if not isinstance(keep := [keep] if isinstance(keep, str) else keep or [], list | tuple):
        raise ArgumentTypeError("keep is a list of columns, such as ['id'].")
    parts = [
        _part(run, rows, answers, listed, keep, blind, beside or {})
        for rows, answers in run.gathered()
    ]
    table = pa.concat_tables([part for part in parts if part] or parts).combine_chunks()
    if all(each.copies == 1 for each in listed.values()):
        table = table.drop_columns(COPIES)
    if blind:
        return table
    is_first = [why == DOUBTFUL for why in table[WHY].to_pylist()]
    parts = [
        taken(table, [n for n, own in enumerate(is_first) if own == first]) for first in (1, 0)
    ]
    return pa.concat_tables(parts).combine_chunks()


def taken(table: pa.Table, rows: Sequence[int]) -> pa.Table:
    """Some rows, in order. Arrow's own `take` refuses some types that Polars gives."""
    return open_table(table).take(rows).table()


def _part(
    run: StoredRun,
    rows: Rows,
    answers: Answers,
    listed: Mapping[int, SheetLine],
    keep: Sequence[str],
    blind: bool,
    beside: Mapping[str, Mapping[int, str]],
) -> pa.Table:
    scope = run.scope
    at = [row for row, position in enumerate(rows.positions) if position in listed]
    own, index = rows_at(rows, at), pa.array(at, pa.int64())
    entries = [listed[position] for position in own.positions]
    values = answers.columns(scope.kind, scope.layout.into).take(index)
    marks = [BLIND] * len(at) if blind else marks_of(scope.kind, values)
    names = answer_names(run)
    first = {
        ROW: pa.array([position + 1 for position in own.positions], pa.int64()),
        WHY: pa.array([each.why for each in entries], pa.string()),
        COPIES: pa.array([each.copies for each in entries], pa.int64()),
    }
    last = {
        names[field.name]: pa.nulls(len(at), field.type) if blind else values[field.name]
        for field in values.schema
    }
    last[TICK] = pa.nulls(len(at), pa.string())
    for name in () if blind else filter(answers.extra.__contains__, _SURENESS):
        last[f"review_{name}"] = pa.array([answers.extra[name][row] for row in at], pa.float64())
    job = run.record.job[:JOB_MARK]
    ids = (f"{each.id}-{job}-{mark}" for each, mark in zip(entries, marks, strict=True))
    last[ID] = pa.array(ids, pa.string())
    kept = dict.fromkeys(
        [*(run.column(name, rows.table) for name in keep), *asked_columns(scope, rows.table)]
    )
    shown = {name: _fitted(own.table[name]) for name in kept}
    for stage in run.stages if at and not blind else ():
        for name, texts in stage.evidence(rows, answers).items():
            shown[free_name(name, list(shown))] = pa.array([texts[row] for row in at], pa.string())
    shown |= {
        name: pa.array(map(by.get, own.positions), pa.string()) for name, by in beside.items()
    }
    for name, column in shown.items():
        first[free_name(name, [*first, *last])] = column
    return pa.table(first | last)


def _fitted(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A row is known by its id, so its text can be cut to fit a cell."""
    if not (is_string(column.type) or pa.types.is_nested(column.type)):
        return column
    text = exact_text(column)
    cut = pc.utf8_replace_slice(text, _LONGEST_SHOWN, 2**31 - 1, " […]")
    return pc.if_else(pc.greater(pc.utf8_length(text), _LONGEST_SHOWN), cut, text)


def answer_names(run: StoredRun) -> dict[str, str]:
    """Each field's column on a sheet."""
    if "corrections" not in run.record.setup.stages:
        raise ArgumentError("Typed questions have no review. Sort by their probabilities.")
    taken = [*run.record.setup.job.fields, ID, WHY, ROW, COPIES, TICK]
    taken += [f"review_{name}" for name in _SURENESS]
    names = run.scope.layout.field_schema(run.scope.kind).names
    return {name: free_name(name, taken) for name in names}


def coded_fields(run: StoredRun) -> list[str]:
    """Those that a person fills in unaided. Nobody would write the model's own words again."""
    kind = run.scope.kind
    schema = run.scope.layout.field_schema(kind)
    return [field.name for field in schema if not kind.is_free(field)] or schema.names


def marks_of(kind: AnswerType, values: pa.Table) -> list[str]:
    cells = zip(*(as_text(column).to_pylist() for column in values.columns), strict=True)
    return [mark(kind, values.schema, read_cells(kind, values.schema, row)) for row in cells]


def mark(kind: AnswerType, schema: pa.Schema, values: Mapping[str, Any]) -> str:
    """A hash of a row's answers, which tells later whether a person has changed them.

    What a spreadsheet respells by itself is no change. Any edit to the model's own words is one.
    """

    def plain(field: pa.Field) -> Any:
        value = values[field.name]
        if isinstance(value, list | dict):
            return value or None
        same = kind.equality.canonical(value)
        is_words = isinstance(value, str) and isinstance(same, str) and kind.is_free(field)
        return value.split() if is_words else None if same is None else str(same)

    text = json.dumps(list(map(plain, schema)), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def read_cells(kind: AnswerType, schema: pa.Schema, cells: Iterable[str | None]) -> dict[str, Any]:
    """Cells' texts as their fields' types, as far as can be. The answer's own check follows."""

    def value(cell: str | None, type: pa.DataType) -> Any:
        if cell is None or kind.equality.is_missing(cell):
            return None
        if is_string(type):
            return kind.equality.label(cell)
        if pa.types.is_boolean(type) and (same := kind.equality.canonical(cell)) in (0, 1):
            return bool(same)
        try:
            read = json.loads(cell, parse_float=None if pa.types.is_floating(type) else _whole)
            if isinstance(read, list) or not pa.types.is_list(type):
                return read
        except (ValueError, RecursionError):
            if not pa.types.is_list(type):
                return cell
        return [value(str(item), type.value_type) for item in kind.equality.items(cell)]

    return {f.name: value(cell, f.type) for f, cell in zip(schema, cells, strict=True)}


def _whole(number: str) -> float:
    """pandas writes 3 as 3.0 in a column that has a null."""
    return int(number.partition(".")[0]) if re.fullmatch(r"-?\d+\.0+", number) else float(number)
