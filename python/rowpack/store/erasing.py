"""Taking rows out of a store's file for good, while their neighbours keep their answers."""

import json
from collections.abc import Callable, Collection, Sequence

from rowpack.errors import StoreError
from rowpack.store.scratch import among
from rowpack.store.spellings import SKIPPED, read_request, split_keys
from rowpack.store.sqlite import SqliteStore, checksum_of

_PAGE = 500


class Eraser:
    def __init__(self, store: SqliteStore) -> None:
        """The store's index must be up to date."""
        self._store, self._rows = store, store.database.rows

    def erase_calls(
        self,
        slots_in: Callable[[Sequence[bytes], Sequence[str]], list[int]],
        keys: Collection[bytes],
    ) -> None:
        """A call that held such a row loses its texts and that row's verdict, but not its spend."""
        erased: dict[int, set[int]] = {}
        query = "SELECT call, place FROM outcomes WHERE key"
        for call, slot in among(self._store.database.db, query, keys):  # a key may be an alias
            erased.setdefault(call, set()).add(slot)
        used, last = set[int | None](), 0
        page = (
            f"SELECT id, keys, verdicts, request FROM calls WHERE id > ? ORDER BY id LIMIT {_PAGE}"
        )
        while calls := self._rows(page, last):
            for last, joined, verdicts, stored in calls:
                request = json.loads(stored) if stored else {"messages": []}
                texts = [each.text for each in read_request(request, self._store.text).messages]
                if slots := {*slots_in(split_keys(joined), texts), *erased.get(last, ())}:
                    erased[last] = slots
                    self._erase_slots(last, split_keys(joined), json.loads(verdicts), slots)
                else:
                    used.update(
                        [request.get("schema"), *(m.get("start") for m in request["messages"])]
                    )
        outcomes = self._store.database.stream("SELECT key, call, place FROM outcomes")
        for key in [key for key, call, slot in outcomes if slot in erased.get(call, ())]:
            self._rows("DELETE FROM outcomes WHERE key = ?", key)
        for (text,) in self._rows("SELECT id FROM texts"):
            if text not in used:
                self._rows("DELETE FROM texts WHERE id = ?", text)

    def erase_records(self, is_quoted: Callable[[str], bool]) -> None:
        """What reports and endings quote."""
        self._rows("DELETE FROM packs")
        for run, kind, data in self._rows("SELECT run, kind, data FROM reports"):
            report = json.loads(data)
            if "disagreements" in report:
                kept = [each for each in report["disagreements"] if not is_quoted(each["text"])]
                report |= {"disagreements": kept} | ({"tallies": []} if "tallies" in report else {})
                self._store.save_report(run, kind, report)
        for run in self._store.runs.all():
            if run.ending and (stopped := run.ending["stopped"]):
                ending = run.ending | {"stopped": stopped | {"message": stopped["reason"]}}
                self._store.runs.set(run.id, ending=ending)

    def erase_guesses(self, keys: Collection[bytes]) -> None:
        """A student keeps nothing else of a row, since its weights are never stored."""
        for table in ("taught", "guesses"):
            for key in keys:
                self._rows(f"DELETE FROM {table} WHERE key = ?", key)

    def shrink(self) -> None:
        """Write the file anew, so that no free page and no log holds what was erased."""
        self._rows("VACUUM")
        if self._rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise StoreError(
                f"Another program is reading {self._store.database.path}, so the rows' bytes are "
                "still in its file. Close it there, and forget the rows again."
            )

    def _erase_slots(
        self, call: int, keys: list[bytes], verdicts: list[object], slots: set[int]
    ) -> None:
        for slot in slots:
            keys[slot], verdicts[slot] = SKIPPED, None
        # Why a neighbour failed may quote the reply.
        text = json.dumps(
            [[v[0], "its reply was erased"] if type(v) is list else v for v in verdicts]
        )
        self._rows(
            "UPDATE calls SET keys = ?, verdicts = ?, checksum = ?, request = NULL, reply = NULL, "
            "raw = NULL, error = CASE WHEN error IS NOT NULL THEN '' END WHERE id = ?",
            *(b"".join(keys), text, checksum_of(b"".join(keys), text), call),
        )
