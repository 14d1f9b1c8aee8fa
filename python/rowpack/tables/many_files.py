"""Several files as one table."""

import re
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import unquote

import pyarrow as pa

from rowpack.errors import InputError
from rowpack.files import Spool
from rowpack.outputs import is_review_sheet
from rowpack.storage import AnyPath, FileName
from rowpack.tables.names import fold, has_all, listed
from rowpack.tables.source import Source, pack_batch
from rowpack.tables.values import exact_text
from rowpack.usage import Routine, counted

_PARTITION = re.compile(r"(?:^|[/\\])([^/\\=]+)=([^/\\]*)(?=[/\\])")


class MissingColumn(InputError):
    """One of several files lacks a column that is wanted."""


class FilesSource(Source):
    """Each file's rows in turn. Columns go by name, and one whose types differ becomes text.

    The rows are copied to disk as they are read, so that only one file is ever open.
    """

    def __init__(
        self,
        files: Sequence[FileName],
        folder: AnyPath | None,
        open_file: Callable[[FileName], Source | None],
        wanted: Sequence[str],
        left_out: list[str],
    ) -> None:
        super().__init__([], path=folder)
        self._spool = Spool()
        self.cleanup.callback(self._spool.close)
        self._types: dict[str, set[pa.DataType]] = {}
        #: For each batch, its place in the spool and the table's names for its columns.
        self._parts: list[tuple[tuple[int, int], list[str]]] = []
        self.rows = 0
        span = files[0] if len(files) == 1 else f"{files[0]} to {files[-1]}"
        self.note(Routine(f"Read {counted(len(files), 'file')} as one table: {span}."))
        self.left_out = left_out
        self.notes += left_out
        for file in files:
            if (source := open_file(file)) is None:
                self.note(f"{file} is empty.")
                continue
            with source:
                if is_review_sheet(source.names) and "review_id" not in wanted:
                    self.note(f"Left out {file}, which is a review sheet.")
                    continue
                partitions = _partitions(file, source.names)
                if not has_all(wanted, [*source.names, *partitions]):
                    raise MissingColumn(
                        f"{file} lacks a column of {listed(wanted)}: it has "
                        f"{listed(source.names)}. Rename the column, or leave the file out."
                    )
                self._add(source, file, partitions)
        self.names = list(self._types)

    def _add(self, source: Source, file: FileName, partitions: dict[str, pa.Scalar]) -> None:
        is_first, known = not self._types, {fold(name): name for name in self._types}
        own = [*source.names, *partitions]
        names = [name if name in self._types else known.get(fold(name), name) for name in own]
        if len(set(names)) < len(names):
            raise InputError(f"{file} has two columns of nearly one name. Rename one.")
        count = source.count()
        kinds = [*source.schema().types, *(value.type for value in partitions.values())]
        for name, kind in zip(names, kinds, strict=True):
            self._types.setdefault(name, set())
            if count and kind != pa.null():
                self._types[name].add(kind)
        for batch in source.batches():
            for name, value in partitions.items():
                batch = batch.append_column(name, pa.repeat(value, len(batch)))
            self._parts.append((self._spool.put(pack_batch(batch, batch.schema)), names))
        if is_first:
            self.format, self.style = source.format, source.style
        else:
            self.style.extend(source.style, dict(zip(own, names, strict=True)), self.count())
        self.rows = self.count() + count
        for note in source.notes:
            self.note(note)

    def _schema(self, columns: list[int]) -> pa.Schema:
        kinds = [(self.names[i], self._types[self.names[i]]) for i in columns]
        return pa.schema(
            (name, next(iter(types)) if len(types) == 1 else pa.string()) for name, types in kinds
        )

    def _batches(self, columns: list[int]) -> Iterator[pa.RecordBatch]:
        schema = self._schema(columns)
        for ticket, names in self._parts:
            batch = pa.ipc.open_stream(self._spool.get(ticket)).read_next_batch()
            own = dict(zip(names, batch.columns, strict=True))
            arrays = [_as_type(own.get(f.name), f.type, batch.num_rows) for f in schema]
            yield pa.record_batch(arrays, schema=schema)


def _partitions(file: FileName, names: list[str]) -> dict[str, pa.Scalar]:
    """The columns that folders such as `year=2026` stand for, as Hive spells them."""

    def value(text: str) -> pa.Scalar:
        if text == "__HIVE_DEFAULT_PARTITION__":
            return pa.scalar(None)
        return pa.scalar(int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text)

    pairs = ((unquote(name), unquote(text)) for name, text in _PARTITION.findall(str(file)))
    return {name: value(text) for name, text in pairs if not has_all([name], names)}


def _as_type(column: pa.Array | None, kind: pa.DataType, rows: int) -> pa.Array:
    if column is None or column.type == pa.null():
        return pa.nulls(rows, kind)
    return column if column.type == kind else exact_text(column).cast(kind)
