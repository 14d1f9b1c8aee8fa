"""How many rows each reply holds: from its request, a column, a number, or the reply itself."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import limits, tables
from rowpack.errors import InputError
from rowpack.parsing import MAX_ROWS
from rowpack.parsing.inputs import highest_numbers
from rowpack.reparsing import inputs
from rowpack.reparsing.inputs import FileChunk, FileScanner, ThreadPool
from rowpack.reparsing.settings import ReparseSettings
from rowpack.reparsing.summary import ReparseSummary
from rowpack.store.scratch import RequestIndex, count_rows
from rowpack.tables import Located, ReadOptions, one_number

_NUMBER = r"^\s*(?P<m>\d{1,20}(?:\.\d{0,20})?(?:[eE][-+]?\d\d?)?)\s*$"  # 20, 20.0, 2E+01


def load_requests(
    sent: list[Located],
    files: list[Located],
    index: RequestIndex,
    pool: ThreadPool,
    summary: ReparseSummary,
) -> list[Located]:
    """Fills `index`, and returns the files of replies. One folder may hold both kinds."""
    scanner = FileScanner(sent, ReadOptions(), pool, "requests")

    def holds_requests(file: Located) -> bool:
        row = scanner.first_row(file) if file.is_json else {}
        return inputs.has_shape(row, "requests") and not inputs.has_shape(row, "replies")

    named = {file.identity for file in files}
    scanner.files = [
        file
        for file in sent
        if file.is_json and (file.identity not in named or holds_requests(file))
    ]
    count = 0
    for chunk in scanner.chunks():
        index.add(chunk.columns["id"], chunk.columns["prompt"])
        chunk.count_skipped(summary)
        count += len(chunk)
    if not count:
        why = summary.skipped_lines[:1] or ["Name the JSONL files that were uploaded."]
        raise InputError(f"--requests names no request. {why[0]}")
    used = {file.identity for file in scanner.files}
    if named and named <= used:
        raise InputError("The inputs hold only requests. Name the files of replies too.")
    return [file for file in files if file.identity not in used]


class RowCounter:
    def __init__(
        self,
        settings: ReparseSettings,
        requests: RequestIndex | None,
        has_input: bool,
        is_json: bool,
    ) -> None:
        """`has_input` says that the requests are known, from `requests` or from the lines."""
        self._settings, self._requests, self._is_json = settings, requests, is_json
        # A request in another script's format does not say how many rows it has.
        self._counts_requests = has_input and not settings.reading.formats
        #: Whether each reply's highest number has to serve.
        self.is_guessing = not (settings.ways_to_count or self._counts_requests)

    def counted(self, chunks: Iterable[FileChunk], summary: ReparseSummary) -> Iterator[FileChunk]:
        for chunk in self._for_matching(chunks) if self._requests else chunks:
            chunk.count_skipped(summary)
            values = chunk.columns
            for name in values.keys() & {"text", "m", "id"}:
                if not tables.is_string(values[name].type):
                    values[name] = tables.exact_text(values[name])
            self._add_row_counts(chunk, summary)
            yield chunk

    def _for_matching(self, chunks: Iterable[FileChunk]) -> Iterator[FileChunk]:
        """Smaller chunks, since short replies may have long prompts."""
        assert self._requests
        step = max(1, limits.BATCH_BYTES // max(self._requests.longest_prompt, 1))
        for chunk in chunks:
            first = chunk.part(0, step)
            yield replace(first, entries=chunk.entries - len(chunk) + len(first))
            for start in range(step, len(chunk), step):
                part = chunk.part(start, step)
                yield replace(part, entries=len(part), skipped=[])

    def _add_row_counts(self, chunk: FileChunk, summary: ReparseSummary) -> None:
        """Sets the columns `m` and `bare`, unless one `m` serves all. Drops replies with none."""
        values, settings = chunk.columns, self._settings
        written = values.get("m")
        in_request = self._match_requests(chunk, summary)
        in_request = in_request if self._counts_requests else None
        if self.is_guessing:
            values["m"] = highest_numbers(values["text"], 1, settings.reading, self._is_json)
            return
        if settings.unpacked or (written is None and in_request is None and settings.m):
            return
        m = pa.nulls(len(chunk), pa.int64()) if written is None else _whole_numbers(written)
        if settings.m:
            m = m.fill_null(one_number(settings.m))
        if in_request is not None:
            values["bare"] = bare = pc.and_kleene(
                in_request.is_valid(), pc.equal(in_request, one_number(0))
            )
            m = pc.if_else(bare, m.fill_null(one_number(1)), pc.coalesce(in_request, m))
        values["m"] = m
        if m.null_count:
            lacking = pc.indices_nonzero(m.is_null()).to_pylist()
            summary.add_skipped(len(lacking), (self._lacks_m(chunk, at, written) for at in lacking))
            chunk.columns = {name: column.filter(m.is_valid()) for name, column in values.items()}

    def _match_requests(self, chunk: FileChunk, summary: ReparseSummary) -> pa.Array | None:
        """Sets `prompt`. Returns the rows in each request: 0 if it has no row tags."""
        values, counts = chunk.columns, None
        if "prompt" in values and values["prompt"].null_count < len(chunk):
            own = values["prompt"]
            counts = count_rows(own).fill_null(one_number(0))
            counts = pc.if_else(own.is_valid(), counts, pa.nulls(len(own), pa.int64()))
        if self._requests:
            prompts, matched = self._requests.match(values["id"])
            if counts is not None:
                prompts = pc.coalesce(values["prompt"].cast(prompts.type), prompts)
            counts = matched if counts is None else pc.coalesce(counts, matched)
            values["prompt"] = prompts
            unknown = values["id"].filter(counts.is_null()).to_pylist()
            summary.unrequested.add([id or "" for id in unknown])
        return counts

    def _lacks_m(self, chunk: FileChunk, at: int, written: pa.Array | None) -> str:
        if written is None:
            trouble = "has no request to give its m. To read it all the same, pass --m N."
        else:
            value = written[at].as_py()
            trouble = (
                f"has {tables.quoted(value) if value else 'nothing'} for "
                f"{self._settings.m_column}, which must be a whole number from 1 to {MAX_ROWS:,}."
            )
        return chunk.message(chunk.columns["line"][at].as_py(), trouble)


def _whole_numbers(texts: pa.Array) -> pa.Array:
    """Each text as an `m`, or null if it cannot be one."""
    number = pc.struct_field(pc.extract_regex(texts, _NUMBER), "m").cast(pa.float64())
    least, most = (one_number(bound).cast(pa.float64()) for bound in (1, MAX_ROWS))
    m = pc.min_element_wise(pc.max_element_wise(pc.floor(number), least), most).cast(pa.int64())
    return pc.if_else(pc.equal(m, number), m, pa.nulls(len(m), pa.int64()))
