"""What the writers of all formats share: their base, and the guard against formulas."""

from abc import ABC, abstractmethod
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import _core
from rowpack.tables.formats import WriteOptions
from rowpack.tables.source import FileStyle
from rowpack.tables.values import is_string


class Encoder(ABC):
    """Writes one format to a stream, which it does not close."""

    #: Whether a column of text may come as a dictionary, though the schema has plain text.
    takes_dictionaries = False

    def __init__(
        self, stream: IO[bytes], schema: pa.Schema, options: WriteOptions, style: FileStyle
    ) -> None:
        self.stream, self.schema, self.options, self.style = stream, schema, options, style
        #: How many cells were protected from running as formulas.
        self.guarded = 0
        #: What a user should hear about the file.
        self.notes: list[str] = []
        self.start()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def write(self, batch: pa.RecordBatch) -> None: ...

    def finish(self) -> None:  # noqa: B027
        """Write whatever follows the last row."""

    def abandon(self) -> None:  # noqa: B027
        """Let go of whatever is held, after a failure."""

    def header(self) -> list[str]:
        return ["" if name in self.style.unnamed else name for name in self.schema.names]


def is_text(kind: pa.DataType) -> bool:
    return is_string(kind.value_type if pa.types.is_dictionary(kind) else kind)


def unnamed_batch(columns: list[pa.Array]) -> pa.RecordBatch:
    return pa.record_batch(columns, names=[""] * len(columns))


#: What the core writes by itself, beside text.
CORE_TYPES = (pa.int32(), pa.int64(), pa.bool_())


def runs_as_formula(text: pa.Array) -> pa.Array | None:
    """Which cells of a column of text a spreadsheet would run, or None if there are none."""
    marks = _core.formulas(pa.table({"text": text}))
    return marks and pa.RecordBatchReader.from_stream(marks).read_next_batch().column(0)


def unguarded(text: pa.Array) -> pa.Array:
    """Cells of a CSV file, less the `'` that was put before those that would run."""
    rest = pc.utf8_slice_codeunits(text, 1)
    if (formulas := runs_as_formula(rest)) is None:
        return text
    return pc.if_else(pc.and_(pc.starts_with(text, "'"), formulas), rest, text)
