"""A table whose long texts are cut into pieces, with a row for each piece."""

import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, pairwise

import pyarrow as pa

from rowpack import limits
from rowpack.tables.source import (
    LONG_TEXT,
    Source,
    rows_per_batch,
    schema_without_views,
    select,
    size_of,
    without_views,
)
from rowpack.tables.values import exact_text
from rowpack.usage import Routine, counted

#: What it takes to join pieces again: the space around each, and how many its text has.
SEAMS = pa.struct([("before", pa.string()), ("after", pa.string()), ("pieces", pa.int64())])
_ADDED = {"piece": pa.int64(), "start": pa.int64(), "seams": SEAMS}
#: The end of a paragraph, or else of a sentence.
_BREAK = re.compile(
    r"(\n[ \t\r]*+\n)\s*+|[.!?؟।](?=[ \t]*+\r?\n?+[ \t]*+(?<=\s)[^\sa-z])|[。！？](?=\w)"
)
#: Where else to cut, best first: at a line's end, before a lower-case sentence, between words, and
#: between the letters of a script that has no spaces.
_LESSER_BREAKS = (r"\n\s*+", r"[.!?]\s++", r"[\s，、]++", r"[^\W\x00-\x7f](?=\w)")
_BREAKS = (_BREAK, *map(re.compile, _LESSER_BREAKS))
#: A line break inside a sentence, as in a PDF or an old e-mail.
_WRAP = re.compile(r"""(?<![.!?؟।。！？:"”)\r\n])\r?\n(?![ \t\r]*+\n)""")
#: A text that has a break at least this often is taken for prose, and not for a list or a log.
_LONG_SENTENCE = 400
_HASHED = 48
_AT_ONCE = 4


def spans_in(text: str, size: int) -> list[tuple[int, int]]:
    """Where each piece starts and ends. Only space lies outside them, and there is at least one."""
    if len(text) <= size:
        return [(0, len(text))]
    from semantic_text_splitter import TextSplitter

    splitter, spans = TextSplitter(size), list[tuple[int, int]]()
    for start, end in pairwise([0, *_anchors(text, size, _BREAKS), len(text)]):
        while start < end:
            # Given a long stretch with no breaks, the splitter's time would grow with its square.
            stop = min(start + _AT_ONCE * size, end)
            pieces = splitter.chunk_indices(_unwrapped(text[start:stop]))
            found = [(start + at, start + at + len(piece)) for at, piece in pieces]
            # The last piece may go on past the stop, and is then cut anew.
            start = found.pop()[0] if stop < end and found and found[-1][0] > start else stop
            spans += found
    return spans or [(0, 0)]


def _unwrapped(text: str) -> str:
    """Of the same length. The splitter would rather cut at any line's end than at a sentence's."""
    is_prose = len(_BREAK.findall(text)) * _LONG_SENTENCE > len(text)
    return _WRAP.sub(lambda found: " " * len(found[0]), text) if is_prose else text


def _anchors(text: str, size: int, kinds: Sequence[re.Pattern[str]]) -> list[int]:
    """Breaks that are always cut at, chosen by the words near them alone.

    The splitter fills each piece in turn, so one added word could move every later cut, and all
    would be paid for again. An anchor ends that. A long stretch with no break of the first kind
    has anchors of the next.
    """
    anchors = [0]
    for at in _leading_breaks(text, size, kinds[0]):
        if min(at - anchors[-1], len(text) - at) >= size // 2:
            anchors.append(at)
    ends = chain([0], (found.end() for found in kinds[0].finditer(text)), [len(text)])
    for start, end in pairwise(ends) if kinds[1:] else ():
        if end - start > 2 * size:
            anchors += [start + at for at in _anchors(text[start:end], size, kinds[1:])]
    return sorted(anchors[1:])


def _leading_breaks(text: str, size: int, kind: re.Pattern[str]) -> Iterator[int]:
    """Those that rank first within `size` characters: paragraphs, then by a hash of their text."""
    #: The recent breaks that no later one outranks, and whether no earlier one does either.
    recent = deque[tuple[int, tuple[bool, int], bool]]()
    for found in kind.finditer(text):
        at = found.end()
        rank = not found.lastindex, zlib.crc32(text[at : at + _HASHED].encode())
        while recent and recent[0][0] <= at - size:
            if (passed := recent.popleft())[2]:
                yield passed[0]
        while recent and recent[-1][1] > rank:
            recent.pop()
        recent.append((at, rank, not recent or recent[0][1] == rank))
    yield from (at for at, _, leads in recent if leads)


class SplitSource(Source):
    def __init__(
        self,
        whole: Source,
        size: int,
        roles: Mapping[str, str],
        is_asked: Callable[[pa.RecordBatch, int], pa.Array] | None = None,
    ) -> None:
        """`roles` name the column to cut, `text`, and those to add. Other rows stay whole."""
        added = {role: roles[role] for role in _ADDED if role in roles}
        super().__init__([*whole.names, *added.values()], path=whole.path)
        self.notes, self.left_out, self.format = whole.notes, whole.left_out, whole.format
        self.style, self.is_part, self.roles = whole.style, whole.is_part, {**whole.roles, **roles}
        self._whole, self._size, self._added, self._is_asked = whole, size, added, is_asked
        self._column = whole.names.index(roles["text"])

    def faults(self, rows: pa.Table, columns: Sequence[str]) -> dict[int, str]:
        return self._whole.faults(rows, columns)

    def _schema(self, columns: list[int]) -> pa.Schema:
        text = pa.field(self.roles["text"], pa.large_string(), metadata=LONG_TEXT)
        own = schema_without_views(self._whole.schema()).set(self._column, text)
        added = [pa.field(name, _ADDED[role]) for role, name in self._added.items()]
        return select(pa.schema([*own, *added], own.metadata), columns)

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        schema, cut, pieces, first = self._schema(columns), 0, 0, 0
        for batch in self._whole.batches():
            batch = without_views(batch, schema_without_views(batch.schema))
            parents, texts, added = self._cut(batch, first)
            first += len(batch)
            others = batch.set_column(self._column, "", pa.nulls(len(batch)))
            # The other cells are repeated for each piece, so they may come to far more.
            step = rows_per_batch(len(others), size_of(others), limits.BATCH_BYTES)
            for at in range(0, len(parents), step):
                arrays = others.take(parents[at : at + step]).columns
                arrays[self._column] = texts.slice(at, step)
                arrays += [added[role].slice(at, step) for role in self._added]
                yield pa.record_batch([arrays[index] for index in columns], schema=schema)
            seconds = added["piece"].to_pylist().count(2)
            cut, pieces = cut + seconds, pieces + len(parents) - len(batch) + seconds
        if cut:
            self.note(Routine(f"Cut {counted(cut, 'long text')} into {pieces:,} pieces."))

    def _cut(
        self, batch: pa.RecordBatch, first: int
    ) -> tuple[list[int], pa.Array, dict[str, pa.Array]]:
        """Each piece's row in the batch, its text, and its values by role."""
        are_asked = (
            self._is_asked(batch, first).to_pylist() if self._is_asked else [True] * len(batch)
        )
        parents, texts, added = [], [], {role: list[object]() for role in _ADDED}
        for row, cell in enumerate(exact_text(batch.column(self._column)).to_pylist()):
            text = cell or ""
            spans = spans_in(text, self._size if are_asked[row] else len(text))
            nexts = [start for start, _ in spans[1:]] + [len(text)]
            for number, ((start, end), following) in enumerate(zip(spans, nexts, strict=True), 1):
                parents.append(row)
                texts.append(cell and text[start:end])
                added["piece"].append(number)
                added["start"].append(start)
                before = text[:start] if number == 1 else ""
                added["seams"].append((before, text[end:following], len(spans)))
        arrays = {role: pa.array(values, _ADDED[role]) for role, values in added.items()}
        return parents, pa.array(texts, pa.large_string()), arrays
