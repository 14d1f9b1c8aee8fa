"""Parsing whole columns: Arrow in, Arrow out, on all cores and without the GIL."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from rowpack import _core
from rowpack.hints import RowCount, TagTypes, Texts
from rowpack.parsing import advice
from rowpack.parsing.conforming import SchemaReader
from rowpack.parsing.inputs import (
    as_table,
    first_text,
    highest_numbers,
    packed_replies,
    single_answers,
    text_column,
    usual_count,
)
from rowpack.parsing.paths import FieldPaths
from rowpack.parsing.schema import JsonSchema, Schema
from rowpack.parsing.tags import TagSet
from rowpack.parsing.wanted import POSITION, AnswerColumns, Reading, whole_answers

_PADDED = "the reply has no real answer in its last row, so its numbering may have slipped"


def reparse(
    replies: Texts,
    *,
    m: RowCount | None = None,
    tags: TagTypes | None = None,
    schema: JsonSchema | None = None,
    coerce: bool = False,
    threads: int | None = None,
    fields: FieldPaths | None = None,
    prefix: str = "",
    unescape: bool = False,
    wire: str | None = None,
    marker: str | None = None,
    row_key: str = "row",
    suspect: bool = False,
    exact: bool = False,
    after: str | None = None,
) -> pa.Table:
    """Turn packed replies into a table with one line for each expected row.

    `replies` is a column of strings, and `m` the number of rows in each, as a number or a column.
    With no `m`, a reply's highest number serves, and one that differs from the rest has a problem.
    The result has `reply` (from 0), `row` (from 1) and `found`, then a column for each of `tags`,
    or for each property of `schema` or path in `fields`, or else `text`. A value that is missing,
    in doubt or not of its type is null, and the last column, `problem`, says why.

    `coerce` chooses the types of text columns from their values. `prefix` goes before the names
    of the answer columns. `unescape` decodes entities in JSON strings, as a run does; tags and
    text are always decoded.

    `suspect` keeps the first reading of a value in doubt, and adds a column that marks each row
    with a problem. `wire="lines"` reads numbered lines or a Markdown table, `marker` answers that
    follow words such as "Question {n}:", and `row_key` JSON items whose number is under another
    key. `after` reads only what follows its last use. `exact` reads as LLMR does.
    """
    reading = Reading(wire, marker, row_key, suspect, exact, after)
    wanted = AnswerColumns(
        tags, schema, fields, packed=True, prefix=prefix, unescape=unescape, reading=reading
    )
    texts = text_column(replies, "replies")
    usual_m = None
    if m is None:
        m = highest_numbers(texts, threads, reading, wanted.is_json)
        usual_m = usual_count(m)
    table = read_answers(wanted, packed_replies(texts, m, threads), coerce, usual_m).table
    table = table.select([*wanted.leading, *wanted.names, wanted.problem])
    is_found = any(part.true_count for part in table["found"].chunks)
    if not (is_found or exact or after or reading.formats):
        reply = first_text(texts)
        if advice.option_for(reply):
            warnings.warn(advice.nothing_found(reply), stacklevel=2)
    return table


def diagnose(
    replies: Texts,
    *,
    m: RowCount | None = None,
    json: bool | None = None,
    threads: int | None = None,
    wire: str | None = None,
    marker: str | None = None,
    row_key: str = "row",
    after: str | None = None,
) -> pa.Table:
    """Say what was wrong with each packed reply, one line for each.

    The columns are `reply`, `ok`, the row counts `expected` and `found`, the list `missing`, the
    flags `nesting`, `cut`, `damaged`, `stray`, `conflict` and `renumbered`, and `problem` in
    words. `json` says whether the replies are JSON; by default each is read the way that finds
    more rows. The other arguments are those of `reparse`.
    """
    reading, texts = Reading(wire, marker, row_key, after=after), text_column(replies, "replies")
    m = highest_numbers(texts, threads, reading, bool(json)) if m is None else m
    source = packed_replies(texts, m, threads)
    return as_table(source.diagnose(reading.compiled(), None if json is None else bool(json)))


def guessed_counts(replies: Texts, options: Mapping[str, Any], threads: int | None) -> pa.Array:
    """The `m` that `reparse` would guess, for an engine, where batches must not matter."""
    names = options.keys() & {"wire", "marker", "row_key", "exact", "after"}
    is_json = options.get("schema") is not None or options.get("fields") is not None
    reading = Reading(**{name: options[name] for name in names})
    return highest_numbers(replies, threads, reading, is_json)


def parse_tags_column(
    texts: Texts,
    tags: TagTypes,
    *,
    coerce: bool = False,
    threads: int | None = None,
    empty_as_null: bool = False,
    keep_first: bool = False,
) -> pa.Table:
    """Read tags from single answers: one line for each text, one column for each tag.

    An empty tag is null, unless its type is `str` and `empty_as_null` is off. So is a value
    in doubt, unless `keep_first` asks for its first reading.
    """
    reading = Reading(keep_first=keep_first)
    wanted = AnswerColumns(TagSet(tags).kinds, empty_as_null=empty_as_null, reading=reading)
    return read_answers(wanted, single_answers(texts, threads), coerce).table.select(wanted.names)


def parse_json_column(
    texts: Texts,
    *,
    schema: JsonSchema | Schema | None = None,
    fields: FieldPaths | None = None,
    coerce: bool = False,
    threads: int | None = None,
) -> pa.Table:
    """Find the JSON in single answers, through prose and fences: one line for each text.

    There is a column for each of `fields` (paths such as `a.b[0]` or `/a/b/0`, or a mapping from
    name to path), or else for each property of `schema`, or else one named `value`. Types come
    from the schema; what it gives no single type is JSON text, and what it lacks is text.
    """
    wanted = AnswerColumns(None, schema, fields, json=True)
    return read_answers(wanted, single_answers(texts, threads), coerce).table.select(wanted.names)


def validate_column(texts: Texts, schema: JsonSchema) -> pa.Table:
    """Check the JSON in each single answer against `schema`, into `valid` and `error`."""
    from pyarrow.compute import coalesce  # slow to load

    checked = Schema(schema)
    parsed = single_answers(texts, None).parse(whole_answers(checked), None)[0]
    documents, doubts = as_table(parsed).columns
    reader, chunks = SchemaReader(checked), []
    for chunk in documents.chunks:
        distinct = chunk.dictionary_encode(null_encoding="encode")
        reasons = [reader.misfit(text) for text in distinct.dictionary.to_pylist()]
        chunks.append(pa.array(reasons, pa.string()).take(distinct.indices))
    # The first reading of an answer in doubt may fit, and still be no answer.
    errors = coalesce(pa.chunked_array(chunks, pa.string()), doubts)
    return pa.table({"valid": errors.is_null(), "error": errors})


class ParsedColumns(NamedTuple):
    #: Any `POSITION`, the answers, their problems, and any `suspect`.
    table: pa.Table
    #: How many replies have answers that may be on the wrong rows, or have two readings.
    suspect: int
    #: How many rows have a problem.
    problems: int
    #: For each answer column, how many values were not of its type.
    misfits: list[int]


def read_answers(
    wanted: AnswerColumns, replies: _core.Replies, coerce: bool, usual_m: int | None = None
) -> ParsedColumns:
    """Where `m` was guessed, `usual_m` is its commonest value."""
    names = POSITION * wanted.packed + wanted.names + [wanted.problem]
    names += ["suspect"] * bool(wanted.reading.suspect)
    if wanted.checker and wanted.needs_python:
        parsed = _checked(wanted, wanted.checker, replies, coerce, usual_m)
    else:
        table, suspect, problems, misfits = replies.parse(wanted.compiled(coerce), usual_m)
        parsed = ParsedColumns(as_table(table), suspect, problems, misfits)
    return parsed._replace(table=parsed.table.rename_columns(names))


def _checked(
    wanted: AnswerColumns,
    checker: SchemaReader,
    replies: _core.Replies,
    coerce: bool,
    usual_m: int | None,
) -> ParsedColumns:
    """Applies what only Python knows of a schema: its limits, validators, defaults and dates."""
    table, suspect, _, misfits = replies.parse(wanted.with_items(), usual_m)
    columns, first = as_table(table).columns, len(POSITION) * wanted.packed
    end = first + len(wanted.names)
    texts, problems = columns[end].to_pylist(), columns[end + 1].to_pylist()
    root, key = wanted.schema and wanted.schema.shape, wanted.reading.row_key
    ignoring = key if wanted.packed and isinstance(root, dict) and key not in root else None
    outcomes = {text: checker.salvage(text, ignoring) for text in set(texts) - {None}}
    rows = columns[1].to_pylist() if wanted.packed else []
    for at, text in enumerate(texts):
        texts[at], misfit = outcomes.get(text, (None, None))
        if misfit and not problems[at]:
            problems[at] = misfit.encode(errors="replace").decode()
            # As in a run, a last answer that does not fit puts its whole reply in doubt.
            is_last = rows and rows[at + 1 : at + 2] != [rows[at] + 1]
            for earlier in range(at + 1 - rows[at], at) if is_last else ():
                problems[earlier] = problems[earlier] or _PADDED
                texts[earlier] = texts[earlier] if wanted.reading.suspect else None
    kept = single_answers(texts, None)
    answers = as_table(kept.parse(wanted.of_checked(coerce), None)[0]).columns[: end - first]
    for index, (old, new) in enumerate(zip(columns[first:end], answers, strict=True)):
        misfits[index] += new.filter(old.is_valid()).null_count
    reasons = pa.array(problems, pa.string())
    arrays = [*columns[:first], *answers, reasons, reasons.is_valid()][: len(columns) - 1]
    table = pa.table(arrays, names=[""] * len(arrays))
    return ParsedColumns(table, suspect, len(reasons) - reasons.null_count, misfits[:-1])


class PayloadWriter:
    """Packs any rows of a string column, which it imports once."""

    def __init__(self, prompts: Any) -> None:
        self._packer = _core.Packer(pa.table({"text": text_column(prompts, "prompts")}))

    def pack(self, rows: Sequence[int]) -> str:
        """The payload of `rows`, which count from 0. A null is packed as an empty row."""
        return self._packer.pack(rows, False)

    def pack_lines(self, rows: Sequence[int]) -> str:
        """The same rows as `1 text`, a line each. A line break in one is written as `\\n`."""
        return self._packer.pack(rows, True)
