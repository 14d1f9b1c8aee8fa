"""Several files as one table."""

import re
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from rowpack.errors import InputError
from rowpack.files import Spool
from rowpack.storage import AnyPath, FileName
from rowpack.tables.names import find_column, has_all, listed
from rowpack.tables.source import Source, pack_batch
from rowpack.tables.values import exact_text
from rowpack.usage import counted

_PARTITION = re.compile(r"(\w+=[^/\\]*)[/\\]")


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
    ) -> None:
        super().__init__([], path=folder)
        self._spool = Spool()
        self.cleanup.callback(self._spool.close)
        self._types: dict[str, set[pa.DataType]] = {}
        #: For each batch, its place in the spool and the table's names for its columns.
        self._parts: list[tuple[tuple[int, int], list[str]]] = []
        self.rows = 0
        span = files[0] if len(files) == 1 else f"{files[0]} to {files[-1]}"
        self.note(f"Read {counted(len(files), 'file')} as one table: {span}.")
        if partition := next(filter(None, map(_PARTITION.search, map(str, files))), None):
            self.note(f"Folders' names, such as {partition[1]}, are not read as columns.")
        for file in files:
            if (source := open_file(file)) is None:
                self.note(f"{file} is empty.")
                continue
            with source:
                if not has_all(wanted, source.names):
                    raise InputError(
                        f"{file} lacks a column of {listed(wanted)}: it has "
                        f"{listed(source.names)}. Rename the column, or leave the file out."
                    )
                self.rows += self._add(source, file)
        self.names = list(self._types)

    def _add(self, source: Source, file: FileName) -> int:
        known = list(self._types)
        names = [
            find_column(name, known) if has_all([name], known) else name for name in source.names
        ]
        if len(set(names)) < len(names):
            raise InputError(f"{file} has two columns of nearly one name. Rename one.")
        count = source.count()
        for name, kind in zip(names, source.schema().types, strict=True):
            self._types.setdefault(name, set())
            if count and kind != pa.null():
                self._types[name].add(kind)
        for batch in source.batches():
            self._parts.append((self._spool.put(pack_batch(batch, batch.schema)), names))
        if not known:
            self.format, self.style = source.format, source.style
        for note in source.notes:
            self.note(note)
        return count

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


def _as_type(column: pa.Array | None, kind: pa.DataType, rows: int) -> pa.Array:
    if column is None or column.type == pa.null():
        return pa.nulls(rows, kind)
    return column if column.type == kind else exact_text(column).cast(kind)
