"""Reparsing files of stored replies, a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError, InputError
from rowpack.parsing import MAX_ROWS, Schema, TagSet
from rowpack.parsing import columns as parse
from rowpack.tables import limits
from rowpack.tables.names import quoted
from rowpack.tables.options import ReadOptions
from rowpack.tables.paths import ValuePath, longest_text
from rowpack.tables.scanning import Chunk, Scan
from rowpack.tables.values import is_string

_DAMAGE_KEPT = 20
_ROWS_OUT = 400_000  # in one batch, however few replies that is
_NUMBER = r"^\s*(?P<m>\d{1,20}(?:\.\d{0,20})?(?:[eE][-+]?\d\d?)?)\s*$"  # 20, 20.0, 2E+01
_NO_TEXT = pa.array([None], pa.string())


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to make of each reply. With neither `m` nor `m_column`, a reply is one answer."""

    column: str
    m: int | None = None
    m_column: str | None = None
    tags: Any = None
    schema: Any = None
    fields: Sequence[str] | None = None
    coerce: bool = False
    unescape: bool = False
    prefix: str = ""
    diagnose: bool = False
    keep: Sequence[str] = ()
    file_column: str | None = None
    threads: int | None = None


@dataclass
class Tally:
    replies: int = 0
    without_text: int = 0
    rows: int = 0
    found: int = 0
    #: Replies with a problem when diagnosing, and answers that fail the schema when unpacked.
    faulty: int = 0
    damaged: int = 0
    #: Messages about the first few damaged lines.
    damage: list[str] = field(default_factory=list)
    bytes_read: float = 0

    def add_damage(self, message: str) -> None:
        self.damaged += 1
        if len(self.damage) < _DAMAGE_KEPT:
            self.damage.append(message)


class Reparsing:
    """`schema` is known before any row is, and `tally` grows as `tables()` is read."""

    def __init__(self, files: Sequence[str], request: Request, options: ReadOptions) -> None:
        self._request = request
        self._is_packed = request.m is not None or request.m_column is not None
        self._tags = None if request.tags is None else TagSet(request.tags)
        self._schema = None if request.schema is None else Schema(request.schema)
        self._is_json = request.schema is not None or request.fields is not None
        self.tally = Tally()
        self._answers = self._parse(_NO_TEXT, request.m or 1, coerce=False).schema
        extra = [*([request.file_column] if request.file_column else []), *request.keep]
        names = [*extra, *self._answers.names]
        if taken := [name for name in extra if names.count(name) > 1]:
            raise ArgumentError(
                f"The output would have two columns named {taken[0]!r}. Keep it only once, or if "
                "it is also the name of an answer, pass --prefix."
            )
        texts = [request.column, *([request.m_column] if request.m_column else [])]
        self.scan = Scan(files, options, texts, request.keep)

    def settle_schema(self) -> pa.Schema:
        """The columns of the output. Coercing takes a pass, as the last value can decide."""
        self._check_replies_are_text()
        if self._request.coerce:
            self._answers = self._coerced_schema()
        file = [(name, pa.string())] if (name := self._request.file_column) else []
        return pa.schema([*file, *self.scan.kept_schema, *self._answers])

    def tables(self) -> Iterator[pa.Table]:
        request, tally = self._request, self.tally
        for chunk, m in self._pieces(tally):
            texts, kept = chunk.values[0], chunk.values[2 if request.m_column else 1 :]
            answers = self._parse_as_settled(texts, m)
            self._count(texts, answers)
            tally.bytes_read = chunk.done
            reply = answers["reply"]
            answers = answers.set_column(0, "reply", chunk.positions.take(reply))
            before = [column.take(reply) for column in kept]
            names = [*request.keep, *answers.column_names]
            if request.file_column:
                before.insert(0, pa.repeat(chunk.label, answers.num_rows))
                names.insert(0, request.file_column)
            yield pa.table([*before, *answers.columns], names=names)
        self._check_something_was_read()

    def _parse(self, texts: pa.Array, m: Any, coerce: bool) -> pa.Table:
        """A table that starts with `reply`, the position in `texts`."""
        request = self._request
        if request.diagnose:
            json = True if self._is_json else False if self._tags else None
            return parse.diagnose(texts, m=m, json=json, threads=request.threads)
        common: dict[str, Any] = {"coerce": coerce, "threads": request.threads}
        as_json: dict[str, Any] = {"schema": self._schema, "fields": request.fields}
        if self._is_packed:
            common |= {"prefix": request.prefix, "unescape": request.unescape}
            return parse.reparse(texts, m=m, tags=self._tags, **as_json, **common)
        if self._tags:
            answers = parse.parse_tags_column(texts, self._tags, **common)
        else:
            answers = parse.parse_json_column(texts, **as_json, **common)
        found = answers.column(0).is_valid()
        for column in answers.columns[1:]:
            found = pc.or_(found, column.is_valid())
        columns = [pa.array(range(len(texts)), pa.int64()), found, *answers.columns]
        names = ["reply", "found", *(request.prefix + name for name in answers.column_names)]
        if self._schema:
            columns += parse.validate_column(texts, self._schema).columns
            names += ["valid", "error"]
        if taken := [name for name in names if names.count(name) > 1]:
            raise ArgumentError(f"reparse adds a column {taken[0]!r} of its own. Pass --prefix.")
        return pa.table(columns, names=names)

    def _coerced_schema(self) -> pa.Schema:
        seen: list[set[pa.DataType]] = [set() for _ in self._answers]
        too_wide = set()
        for chunk, m in self._pieces(Tally()):
            for index, column in enumerate(self._parse(chunk.values[0], m, coerce=True).columns):
                if column.null_count < len(column):
                    seen[index].add(column.type)
                    if column.type == pa.int64():
                        least, most = pc.min_max(column).as_py().values()
                        if max(-least, most) > 2**53:
                            too_wide.add(index)
        fields = list(self._answers)
        for index, types in enumerate(seen):
            if len(types) == 1:
                fields[index] = fields[index].with_type(*types)
            elif types == {pa.int64(), pa.float64()} and index not in too_wide:
                fields[index] = fields[index].with_type(pa.float64())
        return pa.schema(fields)

    def _parse_as_settled(self, texts: pa.Array, m: Any) -> pa.Table:
        if not self._request.coerce:
            return self._parse(texts, m, coerce=False)
        coerced, plain = (self._parse(texts, m, coerce) for coerce in (True, False))
        columns = [
            text if is_string(kind) and not is_string(typed.type) else typed.cast(kind)
            for typed, text, kind in zip(coerced, plain, self._answers.types, strict=True)
        ]
        return pa.table(columns, names=self._answers.names)

    def _pieces(self, tally: Tally) -> Iterator[tuple[Chunk, Any]]:
        """Chunks with their `m`, cut so that the rows they turn into fit in memory."""
        for chunk in self.scan.chunks(tally.add_damage):
            m: Any = self._request.m or 1
            if self._request.m_column:
                chunk, m = self._read_m(chunk, tally)
            rows = len(chunk.positions)
            if not rows:
                continue
            largest = m if isinstance(m, int) else pc.max(m).as_py()
            total = m * rows if isinstance(m, int) else pc.sum(m).as_py()
            kept = sum(column.nbytes for column in chunk.values[1:]) // rows
            room = min(_ROWS_OUT, 4 * limits.BATCH_BYTES // max(kept, 1))
            step = rows if total <= room else max(1, room // largest)
            for start in range(0, rows, step):
                part = slice(start, start + step)
                values = [column[part] for column in chunk.values]
                piece = chunk._replace(positions=chunk.positions[part], values=values)
                yield piece, m if isinstance(m, int) else m[part]

    def _read_m(self, chunk: Chunk, tally: Tally) -> tuple[Chunk, pa.Array]:
        """Each reply's `m`. A row without a usable one is damaged."""
        text = chunk.values[1]
        number = pc.struct_field(pc.extract_regex(text, _NUMBER), "m").cast(pa.float64())
        m = pc.min_element_wise(pc.max_element_wise(pc.floor(number), 1), MAX_ROWS).cast(pa.int64())
        usable = pc.equal(m, number).fill_null(False)
        for index in pc.indices_nonzero(pc.invert(usable)).to_pylist():
            value = text[index].as_py()
            tally.add_damage(
                f"{chunk.unit} {chunk.places[index]} of {chunk.label} has "
                f"{quoted(value) if value else 'nothing'} for {self._request.m_column}, which "
                f"must be a whole number from 1 to {MAX_ROWS:,}."
            )
        if not usable.false_count:
            return chunk, m
        values = [column.filter(usable) for column in chunk.values]
        positions = chunk.positions.filter(usable)
        return chunk._replace(positions=positions, values=values), m.filter(usable)

    def _count(self, texts: pa.Array, answers: pa.Table) -> None:
        tally = self.tally
        tally.replies += len(texts)
        tally.without_text += texts.null_count
        tally.found += _sum(answers["found"])
        if self._request.diagnose:
            tally.rows += _sum(answers["expected"])
            tally.faulty += len(texts) - _sum(answers["ok"])
        else:
            tally.rows += answers.num_rows
            if self._schema and not self._is_packed:
                tally.faulty += len(texts) - _sum(answers["valid"])

    def _check_something_was_read(self) -> None:
        tally = self.tally
        if tally.damaged and not tally.replies:
            raise InputError(f"No line could be read. {tally.damage[0]}")
        is_path = any(mark in self._request.column for mark in ".[")
        if tally.replies and tally.without_text == tally.replies and is_path:
            raise InputError(f"No row has any text at {self._request.column}.{self._hint()}")

    def _check_replies_are_text(self) -> None:
        """A JSON answer may be stored as an object. For other replies, the path stops short."""
        row, column = self.scan.first_object(), self._request.column
        try:
            path = ValuePath.find(column, list(row))
        except ArgumentError:  # a later row may have it
            return
        if isinstance(path.follow(row[path.column]), dict | list) and not self._is_json:
            raise InputError(f"{column} holds an object or a list, not text.{self._hint()}")

    def _hint(self) -> str:
        _, likely = longest_text(self.scan.first_object())
        return f" The longest text in the first row is at {likely}." if likely else ""


def _sum(column: pa.ChunkedArray) -> int:
    return int(pc.sum(column).as_py() or 0)
