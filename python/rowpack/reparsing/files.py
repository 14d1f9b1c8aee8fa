"""Planning the reparsing of files, and reporting it. The core does all between."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

from rowpack import _core, limits
from rowpack.errors import ArgumentError, InputError, OutputError
from rowpack.files import temporary_space
from rowpack.parsing import MAX_ROWS
from rowpack.parsing.wanted import checked_threads
from rowpack.reparsing import hints
from rowpack.reparsing.answers import answer_plan
from rowpack.reparsing.inputs import CsvInput, Input, JsonInput, Paths
from rowpack.reparsing.opening import check_paths, only_json, open_inputs
from rowpack.reparsing.settings import ReparseSettings
from rowpack.reparsing.summary import Ids, ReparseSummary
from rowpack.tables.finding import list_files
from rowpack.tables.formats import TEXT_FORMATS, ReadOptions, WriteOptions
from rowpack.tables.names import quoted
from rowpack.tables.target import Target

if TYPE_CHECKING:
    import pyarrow as pa

Show = Callable[[float], None]

_FILES_SAMPLED = 50


class _GuessedWrong(InputError):
    """The first rows misled about a kept column's type, or about the usual m."""


class FileReparser:
    """Reparses the files that `names` stand for. Call `write` or `reader`, once."""

    def __init__(
        self, names: Sequence[str], output: str, settings: ReparseSettings, options: ReadOptions
    ) -> None:
        self._settings, self._output = settings, output
        self._wanted = settings.answer_columns()
        self._paths = Paths(settings.column, settings.m_column, settings.keep)
        self._summary = ReparseSummary(not settings.unpacked, settings.diagnose)
        self._threads = checked_threads(settings.threads) or _cores()
        self._requests: _core.Pass | None = None
        with ExitStack() as self._cleanup:
            self._inputs = self._open(names, self._paths, options)
            if settings.requests:
                self._load_requests(settings.requests)
            if not settings.column:
                self._inputs = only_json(self._inputs, options, self._summary.files_left_out)
            check_paths(self._inputs, self._paths, needs_ids=bool(settings.requests))
            self._recognises = not settings.column or self._holds_whole_replies()
            self._core = self._planned(self._recognises)
            self._check_names(self._core.names())
            self._cleanup = self._cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def write(self, options: WriteOptions, show: Show) -> ReparseSummary:
        """`show` is told how much is done, from 0 to 1."""
        target = Target(self._output, options)
        target.check()
        # A file can be started again, so the first rows may speak for all. That saves a pass.
        if target.can_restart and not self._settings.coerce:
            with suppress(_GuessedWrong):
                return self._write(target, options, self._survey(whole=False), show)
        return self._write(target, options, self._survey(whole=True), show)

    def reader(self, at_end: Callable[[ReparseSummary], None]) -> "pa.RecordBatchReader":
        """The output as a stream, which closes this when it ends or is dropped."""
        import pyarrow as pa

        def batches() -> Iterator[Any]:
            with closing(self):
                schema, rows = self._as_arrow(self._survey(whole=True), lambda share: None)
                yield schema
                yield from rows
            at_end(self._summary)

        stream = batches()
        weakref.finalize(stream, self.close)  # at exit, while workers can still call Python
        return pa.RecordBatchReader.from_batches(next(stream), stream)

    # Planning

    def _open(self, names: Sequence[str], paths: Paths, options: ReadOptions) -> list[Input]:
        files = list_files(names, self._output, self._summary.files_left_out)
        return open_inputs(files, paths, options, self._cleanup, self._summary.notes)

    def _load_requests(self, names: Sequence[str]) -> None:
        """One folder may hold both the requests and the replies."""
        named = {file.identity for file in self._inputs}
        sent: list[Input] = [
            file
            for file in self._open(names, Paths(), ReadOptions())
            if isinstance(file, JsonInput)
            and (file.identity not in named or (file.first.is_request and not file.first.is_reply))
        ]
        with temporary_space():
            folder = tempfile.TemporaryDirectory(prefix="rowpack-", ignore_cleanup_errors=True)
        spool = os.path.join(self._cleanup.enter_context(folder), "requests")
        run = self._planned(True).index([file.source(None, []) for file in sent], spool)
        self._cleanup.callback(run.forget)
        list(self._parts(run, sent))
        self._add_skipped(run.counts(), sent, of_requests=True)
        if not run.requests:
            why = self._summary.skipped_lines[:1] or ["Name the JSONL files that were uploaded."]
            raise InputError(f"--requests names no request. {why[0]}")
        used = {file.identity for file in sent}
        if named and named <= used:
            raise InputError("The inputs hold only requests. Name the files of replies too.")
        self._inputs = [file for file in self._inputs if file.identity not in used]
        self._requests = run

    def _holds_whole_replies(self) -> bool:
        """A JSON answer may be stored as an object. For other replies, such a path stops short."""
        first = self._inputs[:1]
        run = self._planned(True, peeking=True).survey(self._sources(first, None), False, None)
        list(self._parts(run, first))
        if run.first_value == "nested" and not self._wanted.is_json:
            column = self._settings.column
            raise InputError(f"{column} holds an object or a list, not text.{self._hint()}")
        return run.first_value == "reply"

    def _hint(self) -> str:
        first = self._inputs[0]
        return hints.likeliest(first.first_row()) if isinstance(first, JsonInput) else ""

    def _planned(self, recognises: bool, peeking: bool = False) -> _core.Reparser:
        settings = self._settings
        # A request in another script's format may not show how many rows it has.
        is_foreign = bool(settings.reading.formats)
        self._guesses = not settings.ways_to_count and (is_foreign or not settings.requests)
        has_prompts = not settings.column and any(
            isinstance(file, JsonInput) and file.first.has_prompt for file in self._inputs
        )
        return _core.Reparser(
            answer_plan(self._wanted, settings)
            | {
                "kept": settings.keep,
                "file_column": settings.file_column,
                "coerce": bool(settings.coerce) and not peeking,
                "recognises": recognises,
                "has_input": bool(settings.requests) or has_prompts,
                "m": settings.m,
                "guesses": self._guesses and not peeking,
                "has_bare_requests": not is_foreign,
                "block_bytes": limits.WORKER_BYTES,
                "longest": limits.MAX_LINE,
                "threads": self._threads,
            }
        )

    def _check_names(self, names: list[str]) -> None:
        for name in names:
            if names.count(name) > 1:
                is_answer = name in self._wanted.names and not self._settings.diagnose
                cure = "Pass --prefix, to go before the answers' names."
                raise ArgumentError(
                    f"The output would have two columns named {name!r}. "
                    + (cure if is_answer else "It is there already, so do not ask for it again.")
                )

    def _sources(self, files: list[Input], kinds: list[Any] | None) -> list[Any]:
        kinds = kinds or ["string"] * len(self._paths.kept)
        find_id = self._paths.id if self._paths.text else lambda names: None
        return [file.source(find_id(file.names), kinds) for file in files]

    def _survey(self, whole: bool) -> _core.Pass | None:
        """Any line of JSON may change a column's type, and any reply the usual m."""
        has_json = any(None in self._declared_types(path) for path in self._paths.kept)
        if not (has_json or self._guesses or self._settings.coerce):
            return None
        files = self._inputs if whole else self._inputs[:_FILES_SAMPLED]
        run = self._core.survey(self._sources(files, None), whole, self._requests)
        list(self._parts(run, self._inputs))
        return run

    def _declared_types(self, path: str) -> set[Any]:
        return {file.declared_type(path) for file in self._inputs}

    def _kept_types(self, survey: _core.Pass | None) -> list[Any]:
        """The files' own type if they agree on it; and otherwise text, which loses nothing."""
        kinds: list[Any] = []
        for index, declared in enumerate(map(self._declared_types, self._paths.kept)):
            seen = {*declared, survey and survey.kept_type(index)} - {None}
            if len(seen) == 1 and (None not in declared or all(type(k) is str for k in seen)):
                kinds += seen
            else:
                are_whole = seen and all(str(kind).startswith("int") for kind in seen)
                kinds.append("int64" if are_whole else "string")
        return kinds

    # Writing

    def _write(
        self, target: Target, options: WriteOptions, survey: _core.Pass | None, show: Show
    ) -> ReparseSummary:
        kinds = self._kept_types(survey)
        if target.format not in (*TEXT_FORMATS, "parquet") or {*map(type, kinds)} - {str}:
            from rowpack.tables import open_writer

            schema, rows = self._as_arrow(survey, show)
            writer = open_writer(self._output, schema, options)
            writer.write_all(rows)
            self._summary.notes += writer.notes
            return self._summary
        delimiter = options.delimiter or ("\t" if target.format == "tsv" else ",")
        if is_csv := target.format in ("csv", "tsv"):
            kinds = ["string" if kind == "json" else kind for kind in kinds]
        sink = target.format, delimiter, options.guard_formulas
        with target as stream:
            stream.write(b"\xef\xbb\xbf" * (is_csv and options.bom))
            for part in self._rows(sink, kinds, survey, show):
                stream.write(part)
            target.guarded = self._guarded
        self._summary.notes += target.notes
        return self._summary

    def _as_arrow(self, survey: _core.Pass | None, show: Show) -> tuple[Any, Iterator[Any]]:
        from rowpack.reparsing import arrow

        kinds = self._kept_types(survey)
        given = {n: k for n, k in zip(self._paths.kept, kinds, strict=True) if type(k) is not str}
        schema = arrow.schema_of(self._core.empty(kinds, survey), given)
        return schema, arrow.batches_of(self._rows(("", ",", False), kinds, survey, show), schema)

    def _rows(
        self, sink: tuple[str, str, bool], kinds: list[Any], survey: _core.Pass | None, show: Show
    ) -> Iterator[Any]:
        sources = self._sources(self._inputs, kinds)
        run = self._core.write(sources, sink, kinds, survey, self._requests)
        yield from self._parts(run, self._inputs, show)
        self._report(run.counts())

    def _parts(
        self, run: _core.Pass, files: list[Input], show: Show = lambda share: None
    ) -> Iterator[Any]:
        self._cleanup.callback(run.close)
        with closing(run):
            while (step := run.advance()) is not None:
                if len(step) == 3:
                    raise _stopped(*step, files)
                yield from step[0]
                show(step[1])

    # Reporting

    def _report(self, counts: dict[str, Any]) -> None:
        summary, files, before = self._summary, self._inputs, len(self._summary.skipped_lines)
        summary.take(
            counts, self._wanted.names, self._wanted.tags.names if self._wanted.tags else []
        )
        self._guarded = counts["guarded"]
        self._add_skipped(counts, files)
        summary.notes += [note for file in files for note in file.notes]
        for index, count, line in counts["ragged"]:
            file = files[index]
            assert isinstance(file, CsvInput)
            summary.notes.append(file.head.ragged_note(count, line))
        if self._requests:
            unmatched = [Ids(*ids) for ids in self._requests.unmatched()]
            summary.unanswered, summary.answered_twice = unmatched[:2]
            summary.requested_twice, summary.ambiguous = unmatched[2:]
        if counts["skipped"] and not summary.replies:
            first = summary.skipped_lines[min(before, len(summary.skipped_lines) - 1)]
            raise InputError(f"No line could be read. {first}")
        column = self._settings.column or ""
        if summary.without_text == summary.replies > 0 and any(mark in column for mark in "./["):
            raise InputError(f"No row has any text at {column}.{self._hint()}")

    def _add_skipped(
        self, counts: dict[str, Any], files: list[Input], of_requests: bool = False
    ) -> None:
        def message(index: int, line: int, kind: str, cause: Any) -> str:
            file = files[index]
            if kind == "no request":
                trouble = "has no request to give its m. To read it all the same, pass --m N."
            elif kind == "bad count":
                trouble = (
                    f"has {quoted(cause) if cause else 'nothing'} for {self._settings.m_column}, "
                    f"which must be a whole number from 1 to {MAX_ROWS:,}."
                )
            else:
                trouble = file.trouble(line, cause, of_requests)
            return f"{file.unit} {line} of {file.label} {trouble}"

        self._summary.add_skipped(counts["skipped"], (message(*each) for each in counts["named"]))


def _stopped(kind: str, index: int, detail: Any, files: list[Input]) -> Exception:
    if kind == "guessed wrong":
        return _GuessedWrong("The input changed while it was read.")
    if kind == "spool":
        return OutputError(
            f"Cannot keep a working copy of the requests: {detail}. Free some space, or set "
            "TMPDIR to a folder that has some."
        )
    file = files[index]
    if kind == "not rows" and isinstance(file, JsonInput):
        file.explain_damage()
    if kind == "long line":
        file.trouble(detail, (kind, 0), False)
    if kind == "unreadable":
        return InputError(f"Cannot read {file.label}: {detail}.")
    return InputError(f"{file.label} is damaged or cut short: {detail}.")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
