"""Finding every trace of some rows in a store, so that it can be erased."""

import re
from collections.abc import Sequence
from contextlib import closing
from itertools import chain

import pyarrow as pa

from rowpack.errors import ArgumentError
from rowpack.history.stored_run import StoredRun
from rowpack.packing.rows import Rows
from rowpack.parsing import unescape
from rowpack.stages.corrections import row_ids
from rowpack.store.batches import BatchQueue
from rowpack.store.erasing import Eraser
from rowpack.store.runs import RunRecord
from rowpack.store.scratch import KeyMap
from rowpack.store.spellings import DERIVED, UNASKED, variants
from rowpack.store.sqlite import SqliteStore
from rowpack.tables import as_text, find_column, listed
from rowpack.tables.names import has_all

_ID_NAME = re.compile(r"(?i:(\b|_)(id|key|no|number)$)|[a-z]I[dD]$")
_MARKERS = (re.compile(r"^<row_\d+>$", re.M), re.compile(r"^\d+ ", re.M))


def forget(store: SqliteStore, table: pa.Table) -> int:
    """The number of the table's rows that the store had."""
    if BatchQueue(store).batches():
        raise ArgumentError(
            "A batch is out, and its replies would bring rows back. Collect it, or end it with "
            "`rowpack cancel`, first."
        )
    store.index()
    table, origins = _in_all_forms(store, table)
    with closing(KeyMap()) as keys, store.database.transaction():
        traces = _Traces(store, table, keys)
        traces.thin_chunks()
        eraser = Eraser(store)
        eraser.erase_guesses(traces.keys)
        eraser.erase_calls(traces.slots_in, traces.keys)
        eraser.erase_records(traces.is_quoted)
        store.reviews.erase(traces.reviewed, traces.keys)
    eraser.shrink()
    return len({origins[row] for row in traces.found})


def _in_all_forms(store: SqliteStore, table: pa.Table) -> tuple[pa.Table, list[int]]:
    """The rows, and what any run made of them, such as pieces; and the row that each came from."""
    stages = (stage for run in store.runs.all() for stage in StoredRun(store, run).stages)
    distinct = {(each.name, str(each.setup)): each for each in stages}.values()
    forms = [(table, list(range(len(table))))]
    forms += filter(None, (stage.stored_as(table) for stage in distinct))
    tables, origins = zip(*forms, strict=True)
    return pa.concat_tables(own.cast(tables[-1].schema) for own in tables), list(chain(*origins))


class _Traces:
    def __init__(self, store: SqliteStore, table: pa.Table, is_forgotten: KeyMap) -> None:
        self._store, self._table, self._is_forgotten = store, table, is_forgotten
        self._runs = {run.id: run for run in store.runs.all()}
        self._reviewed_by = store.reviews.columns()
        #: The table's rows that were found, their keys, and their ids in reviews.
        self.found, self.keys, self.reviewed = set[int](), set[bytes](), set[str]()
        #: What each forgotten row put into a prompt, and its row in the table.
        self._texts: dict[tuple[str, ...], int] = {}
        #: A prompt's columns, for stored rows that share no column with the table.
        self._lacking: list[str] = []
        self._ids: dict[tuple[str, ...], dict[str, list[int]]] = {}
        for fields in {tuple(run.setup.job.fields) for run in self._runs.values()}:
            if has_all(fields, table.column_names):
                self._texts.update(zip(_texts(table, fields), range(len(table)), strict=True))
        self._add_review_ids(table, range(len(table)))

    def thin_chunks(self) -> None:
        """Twice, since a row that one run knows by an id, another may know only by its text."""
        chunks = self._store.chunks
        for run, start in chunks.all():
            self._match(self._runs[run], chunks.read(run, start))
        if self._lacking or not (self._texts or self._ids):
            wanted = f": {listed(self._lacking)}" if self._lacking else ""
            raise ArgumentError(
                "Nothing was erased, since the store has rows with none of the columns "
                f"{listed(self._table.column_names)}. Give the columns that the prompt "
                f"names{wanted}."
            )
        # Even one that keeps all its rows: its padding or its dictionary may hold other chunks'.
        for run, start in chunks.all():
            rows = chunks.read(run, start)
            chunks.rewrite(run, rows, self._others(self._runs[run], rows))
        chunks.drop_unused_blocks()

    def slots_in(self, keys: Sequence[bytes], request: Sequence[str]) -> list[int]:
        """The slots of a call that held forgotten rows. `request` is its messages' texts."""
        known = self._is_forgotten.get(set(keys))
        slots = [slot for slot, key in enumerate(keys) if known.get(key)]
        # A tuning's keys, and those of rows that the store no longer lists, are known only by text.
        if request and (unknown := [slot for slot, key in enumerate(keys) if key not in known]):
            shared, *own = _slots(request, len(keys))
            for slot in unknown:
                text = f"{shared}\n{own[slot]}"
                for values, row in self._texts.items():
                    if any(value in own[slot] for value in values) and all(
                        value in text for value in values
                    ):
                        slots.append(slot)
                        self.found.add(row)
        return slots

    def is_quoted(self, text: str) -> bool:
        return any(value[:100] in text for values in self._texts for value in values)

    def _match(self, run: RunRecord, rows: Rows) -> None:
        """Note a chunk's forgotten rows."""
        names, fields = self._table.column_names, run.setup.job.fields
        shared = [name for name in rows.table.column_names if has_all([name], names)]
        ways = [tuple(shared)] if shared else []
        if set(fields) <= set(shared):
            # An id finds what the row said before it was edited.
            ways = [tuple(fields), *((n,) for n in shared if n not in fields and _is_id(rows, n))]
        if rows.keys and not ways and not _is_derived(rows):
            self._lacking = fields
        for columns in ways:
            if columns not in self._ids:
                self._ids[columns] = {}
                for row, id in enumerate(row_ids(self._table, columns)):
                    self._ids[columns].setdefault(id, []).append(row)
            wanted = self._ids[columns]
            hits = {
                row: wanted[id]
                for row, id in enumerate(row_ids(rows.table, columns))
                if id in wanted
            }
            texts = _texts(rows.table, fields) if hits else []
            for row, given in hits.items():
                self.found.update(given)
                self._texts[texts[row]] = given[0]
            self._add_review_ids(rows.table, list(hits))

    def _others(self, run: RunRecord, rows: Rows) -> list[int]:
        """The rows to keep. Equal rows share their answer and their text, and so go together."""
        texts = _texts(rows.table, run.setup.job.fields)
        is_derived = bool(self.found) and _is_derived(rows)
        is_gone = [is_derived or (bool(values) and values in self._texts) for values in texts]
        if not all(texts):  # a row with no text can be known only by its other columns
            for columns, wanted in self._ids.items():
                if has_all(columns, rows.table.column_names):
                    is_gone = [
                        gone or id in wanted
                        for gone, id in zip(is_gone, row_ids(rows.table, columns), strict=True)
                    ]
        runs = (each for each in self._runs.values() if each.job == run.job)
        for suffix in {"", *(suffix for each in runs for suffix in each.suffixes)}:
            pairs = list(zip(variants(rows.keys, suffix), is_gone, strict=True))
            self.keys.update(key for key, gone in pairs if gone and key not in UNASKED)
            self._is_forgotten.put((key, key in self.keys) for key, _ in pairs)
        return [row for row, gone in enumerate(is_gone) if not gone]

    def _add_review_ids(self, table: pa.Table, rows: Sequence[int]) -> None:
        for columns in self._reviewed_by:
            if rows and has_all(columns, table.column_names):
                self.reviewed.update(map(row_ids(table, columns).__getitem__, rows))


def _is_derived(rows: Rows) -> bool:
    return any(field.metadata == DERIVED for field in rows.table.schema)


def _is_id(rows: Rows, name: str) -> bool:
    if not _ID_NAME.search(name):
        return False
    values = as_text(rows.table[name]).fill_null("").to_pylist()
    return all(values) and len(set(values)) == len(values)


def _texts(table: pa.Table, fields: Sequence[str]) -> list[tuple[str, ...]]:
    """Each row's fields that are not blank."""
    names = [
        find_column(name, table.column_names)
        for name in fields
        if has_all([name], table.column_names)
    ]
    columns = (as_text(table[name]).fill_null("").to_pylist() for name in names)
    return [tuple(filter(str.strip, row)) for row in zip(*columns, strict=True)] or [()] * len(
        table
    )


def _slots(request: Sequence[str], count: int) -> list[str]:
    """What a request's rows share, and then each one's own text. In doubt, each has it all."""
    whole = "\n".join(request)
    for marker in _MARKERS if count > 1 else ():
        if len(parts := marker.split(whole)) > count:
            parts = ["".join(parts[:-count]), *parts[-count:]]
            return [part + "\n" + unescape(part).replace("\\n", "\n") for part in parts]
    return ["", *[whole + "\n" + unescape(whole)] * count]
