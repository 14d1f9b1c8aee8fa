"""A person's answers, which win over any model's.

A check belongs to a row's own text and to a subject, and not to the row's key. So it outlives the
model, and the prompt too if the user says that the question is the same.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import pyarrow as pa

from rowpack.errors import ArgumentError
from rowpack.exchange import compact
from rowpack.options import Entry, Options
from rowpack.packing.rows import Chunks, Rows
from rowpack.parsing import Misfit
from rowpack.plan.answers import Answers
from rowpack.plan.plan import Plan
from rowpack.stages.base import Asker, Scope, Stage
from rowpack.store.reviews import TEXT_ID, Correction
from rowpack.store.spellings import UNASKED
from rowpack.store.subjects import Subject, subjects_of
from rowpack.tables import as_text, find_column
from rowpack.tables.names import has_all

#: Who gave an answer that is a correction.
PERSON = "person"
#: The coder of a check that settles a dispute.
SETTLED = "(settled)"
#: The truth of a row on which coders differ.
DISPUTED: Any = object()


class Corrections(Stage):
    name = "corrections"

    @classmethod
    def setup_for(cls, plan: Plan, options: Options) -> Mapping[str, Any] | None:
        if options.entry in (Entry.ASK, Entry.TUNE):
            return None
        return {"keeps": options.keep_corrections}

    @cached_property
    def _checks(self) -> "Checks":
        return Checks(self.scope)

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return {"by": pa.string()} if self._checks else {}

    def needs(self, names: list[str]) -> Sequence[str]:
        """A new prompt may no longer read the columns by which checks know their rows."""
        known = dict.fromkeys(name for columns in self._checks.columns for name in columns)
        return [find_column(name, names) for name in known if has_all([name], names)]

    def check(self) -> None:
        if self.setup["keeps"] is None and (rivals := self._checks.rivals):
            raise ArgumentError(
                f"The store has a person's corrections to {rivals[0].name!r}, made for the prompt "
                f"{rivals[0].prompt!r}. The prompt or its labels have changed since. If it is the "
                "same question, add --keep-corrections (keep_corrections=True). If it is another, "
                "add --no-keep-corrections (keep_corrections=False); they stay with the old one."
            )

    def begin(self) -> None:
        if log := self.scope.store.reviews:
            for subject, pool in self._checks.pools.items():
                log.set_pool(subject, pool)

    async def ask(self, asker: Asker, chunks: Chunks) -> None:
        """A check must lapse when an attachment changes, which the row's text does not show."""
        plan, log = self.scope.plan, self.scope.store.reviews
        if log and plan.template.files and not self.scope.is_final:
            for rows in chunks:
                if set(rows.keys) - UNASKED - log.files(rows.keys).keys():
                    pairs = zip(rows.keys, plan.keys(rows.table, twin="files").keys, strict=True)
                    log.add_files({key: own[-6:].hex() for key, own in pairs if key not in UNASKED})
        await self.before.ask(asker, chunks)

    def settle(self, rows: Rows, answers: Answers) -> Answers:
        if not self._checks:
            return answers
        return answers.giving(self._checks.answers(rows, answers), by=PERSON)


class Checks:
    """Those of a store's checks that hold for one run. It is false if there are none."""

    def __init__(self, scope: Scope) -> None:
        self._scope, log = scope, scope.store.reviews
        #: The pools that the store is to remember for the run's subjects.
        self.pools: dict[Subject, str] = {}
        #: Other subjects, whose checks the user has yet to keep or leave.
        self.rivals: list[Subject] = []
        #: By field and row id, each coder's value.
        self._values: dict[str, dict[str, dict[str, Any]]] = {}
        #: The ways in which their ids were made.
        self.columns: dict[tuple[str, ...], None] = {}
        setup = scope.setup.stages.get(Corrections.name)
        if setup is None or log is None or not (checks := log.checks()):
            return
        known = log.pools()
        for subject in subjects_of(scope.setup.job.settings, scope.layout.into):
            pool = self._pool(subject, known, checks, setup["keeps"] if scope.planned else None)
            members = {subject.id, *(each.id for each in known if known[each] == pool)}
            values = self._values[subject.name] = {}
            for check in self._fitting(subject.name, checks, members):
                values.setdefault(check.row, {})[check.coder] = check.value
                self.columns[check.columns] = None

    def __bool__(self) -> bool:
        return bool(self.columns)

    def ids(self, rows: Rows, columns: Sequence[str]) -> list[str]:
        """Each row's id. Columns that the table lacks may have been renamed."""
        scope, log = self._scope, self._scope.store.reviews
        if not has_all(columns, rows.table.column_names):
            columns = asked_columns(scope, rows.table)
        ids = row_ids(rows.table, columns)
        if log and "messages" in scope.setup.job.settings and (files := log.files(rows.keys)):
            return [id + files.get(key, "") for id, key in zip(ids, rows.keys, strict=True)]
        return ids

    def by_coder(self, rows: Rows) -> dict[str, dict[int, dict[str, Any]]]:
        """By field and checked row, each coder's value."""
        found: dict[str, dict[int, dict[str, Any]]] = {name: {} for name in self._values}
        for columns in self.columns:
            for row, id in enumerate(self.ids(rows, columns)):
                for name, values in self._values.items() if rows.keys[row] not in UNASKED else ():
                    if coders := values.get(id) or values.get(id[:TEXT_ID]):
                        found[name].setdefault(row, {}).update(coders)
        return found

    def truths(self, rows: Rows) -> dict[str, dict[int, Any]]:
        """By field and checked row, the right value or `DISPUTED`."""
        return {
            name: {row: self.truth(coders) for row, coders in checked.items()}
            for name, checked in self.by_coder(rows).items()
        }

    def truth(self, coders: Mapping[str, Any]) -> Any:
        values = [coders[SETTLED]] if SETTLED in coders else list(coders.values())
        is_agreed = len(set(map(self._scope.kind.equality.canonical, values))) == 1
        return values[-1] if is_agreed else DISPUTED

    def disputed(self, id: str) -> set[str]:
        """The fields of a row on which coders differ, whether or not that has been settled."""
        own = ((name, values.get(id, {})) for name, values in self._values.items())
        unsettled = ((n, {c: v for c, v in coders.items() if c != SETTLED}) for n, coders in own)
        return {name for name, coders in unsettled if coders and self.truth(coders) is DISPUTED}

    def answers(self, rows: Rows, model: Answers | None = None) -> dict[int, str]:
        """Checked rows' whole answers. Fields with no truth are the `model`'s, if it has them."""
        kind, by_row = self._scope.kind, defaultdict[int, dict[str, Any]](dict)
        for name, truths in self.truths(rows).items():
            for row, value in truths.items():
                if value is not DISPUTED:
                    by_row[row][name] = value
        if model and (some := [r for r, own in by_row.items() if len(own) < len(self._values)]):
            for row, own in zip(some, model.values.take(some).to_pylist(), strict=True):
                by_row[row] = own | by_row[row] if model.is_answered(row) else {}
        texts = {}
        for row, values in by_row.items():
            if len(values) == len(self._values):
                with suppress(Misfit):
                    texts[row] = kind.corrected(values)
        return texts

    def _pool(
        self,
        subject: Subject,
        known: Mapping[Subject, str],
        checks: list[Correction],
        keeps: bool | None,
    ) -> str:
        pool = next((known[each] for each in known if each.id == subject.id), None)
        is_checked = any(check.subject == subject.id for check in checks)
        if keeps is False:
            pool = subject.id
        elif pool is None or (keeps and pool == subject.id and not is_checked):
            for other in reversed(list(known)):
                members = {each.id for each in known if known[each] == known[other]}
                is_alike = (other.name, other.type) == (subject.name, subject.type)
                if is_alike and self._fitting(subject.name, checks, members):
                    self.rivals.append(other)
                    pool = known[other] if keeps else None
                    break
        if pool:
            self.pools[subject] = pool
        return pool or subject.id

    def _fitting(
        self, name: str, checks: Iterable[Correction], subjects: set[str]
    ) -> list[Correction]:
        """Some subjects' checks, typed as the field is. One whose label was dropped has lapsed."""
        kind, kept, texts = self._scope.kind, [], []
        for check in (each for each in checks if each.subject in subjects):
            with suppress(Misfit):
                texts.append(kind.corrected({name: check.value}) or None)
                kept.append(check)
        typed = kind.columns(pa.array(texts, pa.string()), into=name, fields=None, coerce=False)
        values = typed[name].to_pylist()
        return [check._replace(value=value) for check, value in zip(kept, values, strict=True)]


def asked_columns(scope: Scope, table: pa.Table) -> tuple[str, ...]:
    """The columns that a job's prompt names, in the table's order."""
    fields = scope.setup.job.fields
    return tuple([name for name in table.column_names if name in fields] or table.column_names)


def row_ids(table: pa.Table, columns: Sequence[str]) -> list[str]:
    """A name for each row's text in these columns. Its first letter keeps it text in Excel."""
    texts = (
        as_text(table[find_column(name, table.column_names)]).fill_null("").to_pylist()
        for name in columns
    )
    return [
        "r" + hashlib.sha256(compact(row).encode()).hexdigest()[: TEXT_ID - 1]
        for row in zip(*texts, strict=True)
    ]
