"""JSON files as tables, in and out."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import _core
from rowpack.tables.encoder import CORE_TYPES, Encoder, is_text, unnamed_batch
from rowpack.tables.formats import ReadOptions
from rowpack.tables.json_records import JsonReader
from rowpack.tables.names import has_all, name_columns
from rowpack.tables.scalars import escape_surrogates
from rowpack.tables.text import TextFile
from rowpack.tables.untyped import UntypedSource
from rowpack.tables.values import json_text
from rowpack.usage import counted


class JsonSource(UntypedSource):
    def __init__(
        self, file: TextFile, format: str, options: ReadOptions, wanted: Sequence[str]
    ) -> None:
        super().__init__(file.label)
        self._skipped, self._first_skipped = 0, 0
        reader = JsonReader(
            file,
            format,
            lambda whole: bool(wanted) and has_all(wanted, list(whole)),
            self._skip if options.ragged == "skip" else None,
        )
        self._load(reader.records())
        self.format = "json" if reader.is_array or reader.note else "jsonl"
        if note := reader.note:
            self.note(note)
        if self._skipped:
            self.note(
                f"Skipped {counted(self._skipped, 'damaged line')} of "
                f"{file.label}, the first being line {self._first_skipped}."
            )
        self.leaves_out = bool(self.notes)
        keys = list(self._profiles)
        names, self.style.unnamed = name_columns(
            [escape_surrogates(key) for key in keys], file.label, rename=True
        )
        self._publish(keys, names)
        for key, name in zip(keys, names, strict=True):
            if self._present[key] == self._profiles[key].values:
                self.style.optional.add(name)

    def _skip(self, line: int, reason: str) -> None:
        self._skipped += 1
        self._first_skipped = self._first_skipped or line


class JsonLinesEncoder(Encoder):
    takes_dictionaries = True

    def start(self) -> None:
        pass

    def write(self, batch: pa.RecordBatch) -> None:
        self.stream.write(self._objects(batch, "", "\n"))

    def _objects(self, batch: pa.RecordBatch, before: str, after: str) -> bytes:
        columns, members = [], []
        for name, column in zip(self.schema.names, batch.columns, strict=True):
            is_json = not (column.type in CORE_TYPES or is_text(column.type))
            values = json_text(column) if is_json else column
            if is_json and name in self.style.whole:
                values = pc.replace_substring_regex(values, r"\.0$", "")
            columns.append(values)
            members.append((name, is_json, name in self.style.optional))
        return _core.json_lines(unnamed_batch(columns), members, before, after)


class JsonEncoder(JsonLinesEncoder):
    """An array, with a row on each line."""

    def start(self) -> None:
        self.stream.write(b"[")
        self._is_first = True

    def write(self, batch: pa.RecordBatch) -> None:
        objects = self._objects(batch, ",\n", "")
        self.stream.write(objects[1:] if self._is_first else objects)
        self._is_first = False

    def finish(self) -> None:
        self.stream.write(b"\n]\n")
