"""Reparsing files of stored replies, a chunk at a time.

blocks of bytes -> reply columns -> each reply's m -> answer columns -> the writer
                   (all cores)      (in order)        (all cores)       (its own thread)
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from copy import deepcopy
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import _core, limits, tables
from rowpack.errors import ArgumentError, InputError
from rowpack.parsing.columns import ParsedColumns, read_answers, validate_column
from rowpack.parsing.inputs import first_text, packed_replies, single_answers
from rowpack.parsing.wanted import AnswerColumns, checked_threads
from rowpack.reparsing import inputs
from rowpack.reparsing.column_types import KeptType, as_coerced, as_type, coerced_schema
from rowpack.reparsing.inputs import FileChunk, FileScanner, ThreadPool
from rowpack.reparsing.row_counts import RowCounter, load_requests
from rowpack.reparsing.settings import ReparseSettings
from rowpack.reparsing.summary import ReparseSummary
from rowpack.storage import as_path
from rowpack.store.scratch import RequestIndex
from rowpack.tables import ReadOptions, WriteOptions

_ROWS_OUT = 200_000  # in one chunk, however few replies that is
_VALUES_OUT = 2_000_000
_MOST_THREADS = 8  # The one writer cannot keep up with more, and each holds chunks in memory.
_TEXTS_SEARCHED = 200
#: What a provider says of each request. They follow the answers.
_OUTCOME = {
    "finish": pa.string(),
    "error": pa.string(),
    "input_tokens": pa.int64(),
    "output_tokens": pa.int64(),
}


class _GuessedWrong(Exception):
    """A kept column has a value that the type of its first rows cannot hold."""


class FileReparser:
    """Reparses the files that `names` stand for. Call `write` or `reader`, once."""

    def __init__(
        self, names: Sequence[str], output: str, settings: ReparseSettings, options: ReadOptions
    ) -> None:
        self._settings, self._output = settings, output
        self._is_packed, self._recognises = not settings.unpacked, not settings.column
        self._wanted = AnswerColumns(
            settings.tags,
            settings.schema,
            settings.fields,
            packed=self._is_packed and not settings.diagnose,
            prefix=settings.prefix,
            unescape=settings.unescape and self._is_packed,
            reading=settings.reading,
        )
        self._kept = {f"kept {index}": path for index, path in enumerate(settings.keep)}
        #: The summary of what was read before the replies.
        self._opening = ReparseSummary(self._is_packed, settings.diagnose)
        self._requests: RequestIndex | None = None
        #: Follows the kept columns while their types are only a guess.
        self._seen: dict[str, KeptType] = {}
        threads = checked_threads(settings.threads) or _cores()
        with ExitStack() as cleanup:
            self._pool = cleanup.enter_context(closing(ThreadPool(min(threads, _MOST_THREADS))))
            self._scanner = self._open(names, options, cleanup)
            self._has_input = self._requests is not None or self._lines_carry_requests()
            is_json = self._wanted.is_json
            self._counter = RowCounter(settings, self._requests, self._has_input, is_json)
            self._opening.guessed_m = self._counter.is_guessing
            self._check_replies_are_text()
            # Parsing nothing gives the types, and refuses an `m` that is past a limit.
            nothing = {"text": pa.nulls(1, pa.string()), "entry": pa.nulls(1, pa.int64())}
            self._answers = self._parse(nothing, coerce=False).table.schema
            self._kept_types = {name: pa.string() for name in self._kept}
            self._check_names()
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def write(self, options: WriteOptions, show: Callable[[float], None]) -> ReparseSummary:
        """`show` is told how much is done, from 0 to 1."""
        # A file can be started again, so its types may be guessed. That saves a pass.
        is_file = self._output != "-" and not tables.is_device(as_path(self._output))
        self._settle_kept_types(guess=is_file)
        self._settle_coerced_types()
        try:
            return self._write(options, show)
        except _GuessedWrong:
            self._settle_kept_types(guess=False)
            return self._write(options, show)

    def reader(self, at_end: Callable[[ReparseSummary], None]) -> pa.RecordBatchReader:
        """The output as a stream, which closes this when it ends or is dropped."""

        def batches() -> Iterator[Any]:
            with closing(self):
                self._settle_kept_types(guess=False)
                self._settle_coerced_types()
                yield (schema := self._schema())
                summary = self._new_summary()
                for table in self._tables(summary, lambda share: None):
                    yield from (
                        part.cast(schema)
                        for whole in table.to_batches()
                        for part in tables.bounded(whole)
                    )
            at_end(summary)

        stream = batches()
        return pa.RecordBatchReader.from_batches(next(stream), stream)

    def _write(self, options: WriteOptions, show: Callable[[float], None]) -> ReparseSummary:
        summary = self._new_summary()
        writer = tables.open_writer(self._output, self._schema(), options)
        writer.write_all(self._tables(summary, show))
        summary.notes += writer.notes
        return summary

    # Before the first row

    def _open(self, names: Sequence[str], options: ReadOptions, cleanup: ExitStack) -> FileScanner:
        settings, notes = self._settings, dict[str, None]()
        listed = tables.list_files(names, self._output)
        files = inputs.locate_files(listed, options, cleanup, notes)
        if settings.requests:
            listed = tables.list_files(settings.requests, self._output)
            sent = inputs.locate_files(listed, ReadOptions(), cleanup, notes)
            self._requests = cleanup.enter_context(closing(RequestIndex()))
            files = load_requests(sent, files, self._requests, self._pool, self._opening)
        self._opening.notes = list(notes)
        paths = ({"m": settings.m_column} if settings.m_column else {}) | self._kept
        if settings.column:
            paths["text"] = settings.column
            return FileScanner(files, options, self._pool, None, paths, bool(settings.requests))
        lines = [file for file in files if file.is_json]
        scanner = FileScanner(lines, options, self._pool, "replies", paths)
        if files and not lines:
            raise ArgumentError(inputs.suggest_column(scanner.first_row(files[0])))
        self._opening.files_left_out += [
            f"Left out {file.label}, which is not JSON. To read a table, pass --column."
            for file in files
            if not file.is_json
        ]
        scanner.check_paths_exist()
        return scanner

    def _lines_carry_requests(self) -> bool:
        """As Vertex's do."""
        rows = map(self._scanner.first_row, self._scanner.files if self._recognises else [])
        return any(isinstance(row.get("request"), dict) for row in rows)

    def _check_replies_are_text(self) -> None:
        """A JSON answer may be stored as an object. For other replies, the path stops short."""
        if (column := self._settings.column) and not self._wanted.is_json:
            text, types = inputs.value_at(self._first_object(), column)
            if text and not types and text.startswith(("{", "[")):
                raise InputError(f"{column} holds an object or a list, not text.{self._hint()}")

    def _first_object(self) -> dict[str, Any]:
        first = [file for file in self._scanner.files[:1] if file.is_json]
        return self._scanner.first_row(first[0]) if first else {}

    def _hint(self) -> str:
        likely = inputs.likeliest_path(self._first_object())
        return f" The longest text in the first row is at {likely}." if likely else ""

    def _check_names(self) -> None:
        names = self._schema().names
        for name in names:
            if names.count(name) > 1:
                is_answer = name in self._wanted.names and not self._settings.diagnose
                cure = "Pass --prefix, to go before the answers' names."
                raise ArgumentError(
                    f"The output would have two columns named {name!r}. "
                    + (cure if is_answer else "It is there already, so do not ask for it again.")
                )

    def _settle_kept_types(self, guess: bool) -> None:
        """Any line of JSON may change a key's type, so being sure takes a pass."""
        seen = {name: KeptType(name) for name in self._kept}
        for file in self._scanner.files[: 1 if guess else None] if seen else []:
            for chunk in self._scanner.chunks(only=file):
                for kept in seen.values():
                    kept.add(chunk)
                if guess or not chunk.json_types.keys() & seen:
                    break  # a typed file's first chunk tells all
        self._seen = seen if guess else {}
        self._kept_types = {name: kept.type for name, kept in seen.items()}

    def _settle_coerced_types(self) -> None:
        """Coercing takes a pass, as the last value can decide."""
        if self._settings.coerce:
            pieces = self._pieces(self._scanner.chunks(), self._new_summary())
            tasks = (partial(self._parse, piece.columns, coerce=True) for piece in pieces)
            coerced = (parsed.table for parsed in self._pool.in_order(tasks))
            self._answers = coerced_schema(self._answers, coerced)

    def _schema(self) -> pa.Schema:
        settings, text = self._settings, pa.string()
        fields = [(settings.file_column, text)] if settings.file_column else []
        fields += zip(settings.keep, self._kept_types.values(), strict=True)
        fields += [("id", text)] if self._recognises else []
        answers = list(zip(self._answers.names, self._answers.types, strict=True))
        if self._has_input and not settings.diagnose:
            answers.insert(3 if self._is_packed else 2, ("input", text))
        if self._recognises and self._validates:
            answers.pop()  # one `error` serves for both
        return pa.schema(fields + answers + (list(_OUTCOME.items()) if self._recognises else []))

    @property
    def _validates(self) -> bool:
        return self._wanted.schema is not None and not self._is_packed

    # The rows

    def _new_summary(self) -> ReparseSummary:
        if self._requests:
            self._requests.forget_replies()
        return deepcopy(self._opening)

    def _tables(self, summary: ReparseSummary, show: Callable[[float], None]) -> Iterator[pa.Table]:
        names = self._schema().names
        tasks = (partial(self._rows, piece) for piece in self._pieces(self._chunks(), summary))
        for piece, parsed, output in self._pool.in_order(tasks):
            self._count(piece, parsed, summary)
            show(piece.done)
            yield pa.table(output, names=names)
        summary.notes += self._scanner.notes
        if requests := self._requests:
            summary.unanswered, summary.ambiguous = requests.unanswered(), requests.ambiguous()
            summary.answered_twice = requests.answered_twice()
            summary.requested_twice = requests.repeated()
        if summary.skipped > self._opening.skipped and not summary.replies:
            first = summary.skipped_lines[
                min(self._opening.skipped, len(summary.skipped_lines) - 1)
            ]
            raise InputError(f"No line could be read. {first}")
        column = self._settings.column or ""
        if summary.without_text == summary.replies > 0 and any(mark in column for mark in "./["):
            raise InputError(f"No row has any text at {column}.{self._hint()}")

    def _chunks(self) -> Iterator[FileChunk]:
        as_json = [name for name, kind in self._kept_types.items() if tables.is_json(kind)]
        for chunk in self._scanner.chunks(as_json):
            for name, kept in self._seen.items():
                kept.add(chunk)
                if kept.type != self._kept_types[name]:
                    raise _GuessedWrong
            yield chunk

    def _pieces(self, chunks: Iterable[FileChunk], summary: ReparseSummary) -> Iterator[FileChunk]:
        """Chunks with their `m`, cut so that the rows they turn into fit in memory."""
        room = min(_ROWS_OUT, _VALUES_OUT // len(self._answers))
        for chunk in self._counter.counted(chunks, summary):
            if not (replies := len(chunk)):
                continue
            values = chunk.columns
            largest = pc.max(values["m"]).as_py() if "m" in values else self._settings.m or 1
            total = pc.sum(values["m"]).as_py() if "m" in values else largest * replies
            kept = sum(values[name].nbytes for name in self._kept) // replies
            most = min(room, 4 * limits.BATCH_BYTES // max(kept, 1))
            step = replies if total <= most else max(1, most // largest)
            for start in range(0, replies, step):
                yield chunk.part(start, step)

    def _rows(self, piece: FileChunk) -> tuple[FileChunk, ParsedColumns, list[Any]]:
        """The output's columns, in the order of `_schema`."""
        settings, values = self._settings, piece.columns
        try:
            parsed = self._parse_as_settled(values)
            before = [as_type(values[name], kind) for name, kind in self._kept_types.items()]
            for column in before:
                column.validate(full=True)
        except (ArgumentError, pa.ArrowInvalid):
            _check_is_utf8(piece)
            raise
        answers = parsed.table.columns
        if settings.file_column:
            before.insert(0, pa.repeat(tables.one_text(piece.file.label)[0], len(piece)))
        after = {name: values[name] for name in _OUTCOME if self._recognises}
        if self._recognises:
            before.append(values["id"])
            if self._validates:
                after["error"] = pc.coalesce(after["error"], answers.pop())
        if self._has_input and not settings.diagnose:
            prompts = self._replies(values, "prompt").prompts()
            texts = pa.RecordBatchReader.from_stream(prompts).read_all().columns[-2]
            answers.insert(3 if self._is_packed else 2, texts)
        if not self._is_packed:
            return piece, parsed, [*map(_own, before), *answers, *map(_own, after.values())]
        spread = partial(_for_each_row, replies=answers[0])
        answers[0] = values["entry"].take(answers[0])
        return piece, parsed, [*map(spread, before), *answers, *map(spread, after.values())]

    def _replies(self, values: dict[str, pa.Array], name: str) -> _core.Replies:
        cut = None
        if self._recognises and "finish" in values:
            cut = pc.match_substring_regex(values["finish"], "length|refusal|error")
        if not self._is_packed:
            return single_answers(values[name], 1, cut)
        m = values.get("m", self._settings.m or 1)
        return packed_replies(values[name], m, 1, bare=values.get("bare"), cut=cut)

    def _parse(self, values: dict[str, pa.Array], coerce: bool) -> ParsedColumns:
        """A table that starts with `reply`. If packed, that is a position in `values`."""
        replies, wanted = self._replies(values, "text"), self._wanted
        if self._settings.diagnose:
            found = replies.diagnose(
                wanted.reading.compiled(),
                True if wanted.is_json else False if wanted.tags else None,
            )
            return ParsedColumns(pa.RecordBatchReader.from_stream(found).read_all(), 0, 0, [])
        parsed = read_answers(wanted, replies, coerce)
        parsed = parsed._replace(table=parsed.table.select(wanted.leading + wanted.names))
        if self._is_packed:
            return parsed
        answers = parsed.table.columns
        found = reduce(pc.or_, (column.is_valid() for column in answers[-len(wanted.names) :]))
        arrays = [values["entry"], found, *answers]
        names = ["reply", "found", *parsed.table.column_names]
        if wanted.schema:
            arrays += validate_column(values["text"], wanted.schema).columns
            names += ["valid", "error"]
        return parsed._replace(table=pa.table(arrays, names=names))

    def _parse_as_settled(self, values: dict[str, pa.Array]) -> ParsedColumns:
        plain = self._parse(values, coerce=False)
        if not self._settings.coerce:
            return plain
        coerced = self._parse(values, coerce=True).table
        return plain._replace(table=as_coerced(plain.table, coerced, self._answers))

    def _count(self, piece: FileChunk, parsed: ParsedColumns, summary: ReparseSummary) -> None:
        values, answers = piece.columns, parsed.table
        failed = len(piece) - values["error"].null_count if self._recognises else 0
        found = _sum(answers["found"])
        summary.replies += len(piece)
        summary.written += len(answers)
        summary.found += found
        if self._is_packed and not summary.found and not summary.first_reply:
            summary.first_reply = first_text(values["text"])
        summary.failed += failed
        summary.without_text += values["text"].null_count - failed
        if self._recognises:
            summary.cut += _sum(pc.equal(values["finish"], tables.one_text("length")[0]))
        if self._settings.diagnose:
            summary.rows += _sum(answers["expected"])
            summary.faulty += len(piece) - _sum(answers["ok"])
            return
        summary.rows += len(answers)
        summary.suspect += parsed.suspect
        summary.misfits.update(dict(zip(self._wanted.names, parsed.misfits, strict=True)))
        if self._validates:
            summary.faulty += len(piece) - failed - _sum(answers["valid"])
        for name in self._wanted.names:
            present = len(answers) - answers[name].null_count
            summary.values[name] += present
            summary.nulls[name] += max(found - present, 0)
            if self._wanted.tags and not summary.tags_seen and present < max(found, 1):
                summary.look_for_tags(values["text"][:_TEXTS_SEARCHED].to_pylist())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _check_is_utf8(chunk: FileChunk) -> None:
    """Only a Parquet or Arrow file can get this far with text that is not."""
    try:
        for column in chunk.columns.values():
            column.validate(full=True)
    except pa.ArrowInvalid:
        raise InputError(f"{chunk.file.label} is damaged: its text is not valid UTF-8.") from None


def _own(column: pa.Array) -> pa.Array:
    """A copy. The column itself would hold on to all its chunk's text until it was written."""
    return pa.concat_arrays([column]) if isinstance(column, pa.Array) else column


def _for_each_row(column: pa.Array, replies: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each reply's value for each of its rows. Text is not copied, but pointed at."""
    return (column.dictionary_encode() if tables.is_string(column.type) else column).take(replies)


def _sum(column: pa.ChunkedArray) -> int:
    return int(pc.sum(column).as_py() or 0)
