"""Taking a checked sheet back."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rowpack.errors import ArgumentError, ArgumentTypeError, InputError
from rowpack.history import review
from rowpack.history.review import BLIND, ID, TICK, WHY
from rowpack.history.stored_run import StoredRun
from rowpack.packing.answers.equality import Equality
from rowpack.parsing import Misfit
from rowpack.stages.corrections import SETTLED, Checks, asked_columns
from rowpack.store.reviews import Correction, lot
from rowpack.store.sqlite import SqliteStore
from rowpack.store.subjects import subjects_of
from rowpack.tables import Source, as_text, find_column, quoted
from rowpack.tables.names import has_all
from rowpack.usage import counted

_TICKS = {1, "y", "x", "ok", "checked", "✓", "✔", "✅", "ja", "oui", "sí", "si"}
_NO_TICKS = {None, 0, "n"}


class _Returned(NamedTuple):
    """A row of a sheet."""

    #: Where it is, in the words of whoever has the sheet open.
    place: str
    id: str
    #: The start of its job's fingerprint, and the `mark` of the answers that it was written with.
    job: str
    mark: str
    why: str
    is_ticked: bool


def correct(store: SqliteStore, source: Source, coder: Any, notify: Callable[[str], None]) -> int:
    """Save the rows that are changed or ticked, and return their number."""
    if not isinstance(coder, str | None):
        raise ArgumentTypeError(f"coder is a person's name, not {type(coder).__name__}.")
    if coder is not None and coder.strip() in ("", SETTLED):
        raise ArgumentError(f"coder is a person's name, not {coder!r}.")
    if not has_all([ID, WHY], source.names):
        raise ArgumentError(
            f"The table lacks {ID} and {WHY}. Make your edits in what `rowpack review` writes."
        )
    if not (lines := list(_lines(source))):
        return 0
    run = _run_of(store, source, lines)
    known = _rows_by_id(run, lines)
    named = subjects_of(run.record.setup.job.settings, run.scope.layout.into)
    subjects = {subject.name: subject for subject in named}
    checked = _checked(run, source, lines, {id: mark for id, (_, mark) in known.items()})
    checks = [
        Correction(subjects[name].id, line.id, who, known[line.id][0], value)
        for line, values in checked.values()
        for who in [SETTLED if line.why == review.TO_SETTLE else (coder or "").strip()]
        for name, value in values.items()
    ]
    if not checks:
        notify(f"No row is changed, or ticked in the column {TICK!r}, so nothing was saved.")
        return 0
    earlier = {each[:3]: each.value for each in store.reviews.checks() if not each.coder}
    replaced = {each.row for each in checks if earlier.get(each[:3], each.value) != each.value}
    with store.database.transaction():
        _record_draw(run, lines)
        store.reviews.add_checks(named, checks)
    if replaced:
        notify(
            f"This replaces an earlier check of {counted(len(replaced), 'row')}. If that was "
            "another person's, take each one's sheet back with a name (--coder, coder=)."
        )
    return len(checked)


def _lines(source: Source) -> Iterator[_Returned]:
    ticks = [TICK] if has_all([TICK], source.names) else []
    for row, (id, why, *tick) in enumerate(_cells(source, [ID, WHY, *ticks])):
        place = f"row {source.row_number(row):,} of the review"
        said = Equality().canonical(tick[0]) if tick else None
        if said not in _TICKS | _NO_TICKS:
            raise InputError(
                f"In {place}, {TICK!r} holds {quoted(str(tick[0]))}. Write yes, or leave it empty. "
                "Nothing was saved."
            )
        id, job, mark, *_ = *(id or "").strip().split("-"), "", ""
        yield _Returned(place, id, job, mark, (why or "").strip(), said in _TICKS)


def _cells(source: Source, names: list[str]) -> Iterator[tuple[str | None, ...]]:
    for batch in source.batches([find_column(name, source.names) for name in names]):
        yield from zip(*(as_text(column).to_pylist() for column in batch.columns), strict=True)


def _run_of(store: SqliteStore, source: Source, lines: list[_Returned]) -> StoredRun:
    """The sheet's own job, which need not be the store's latest."""
    if len(jobs := {line.job for line in lines if line.id}) > 1:
        raise InputError("The rows come from reviews of several jobs. Take each back by itself.")
    job = jobs.pop() if jobs else ""
    records = [each for each in store.runs.all(purpose="run") if each.job.startswith(job)]
    if not records:
        raise _unknown(lines[0])
    runs = (StoredRun(store, record) for record in reversed(records))
    fitting = (run for run in runs if has_all([*review.answer_names(run).values()], source.names))
    return next(fitting, None) or StoredRun(store, records[-1])


def _rows_by_id(run: StoredRun, lines: list[_Returned]) -> dict[str, tuple[tuple[str, ...], str]]:
    """The columns that each id was made from, and for a line with no mark, that of its answers."""
    wanted, unmarked = {line.id for line in lines}, {line.id for line in lines if not line.mark}
    checks, scope = Checks(run.scope), run.scope
    found: dict[str, tuple[tuple[str, ...], str]] = {}
    for record in reversed(run.store.runs.all(job=run.record.job, purpose="run")):
        for rows in run.store.chunks.of(record.id) if wanted else ():
            columns = asked_columns(scope, rows.table)
            at = {id: row for row, id in enumerate(checks.ids(rows, columns)) if id in wanted}
            marks = [""] * len(at)
            if unmarked & at.keys():
                values = run.stages.answers(rows).columns(scope.kind, scope.layout.into)
                marks = review.marks_of(scope.kind, values.take(list(at.values())))
            found |= {id: (columns, mark) for id, mark in zip(at, marks, strict=True)}
            wanted -= at.keys()
    return found


def _checked(
    run: StoredRun, source: Source, lines: list[_Returned], marks: Mapping[str, str]
) -> dict[str, tuple[_Returned, dict[str, Any]]]:
    """By id, the values that a person has vouched for."""
    kind = run.scope.kind
    schema = run.scope.layout.field_schema(kind)
    changed, ticked = (dict[str, tuple[_Returned, dict[str, Any]]]() for _ in range(2))
    rows = _cells(source, list(review.answer_names(run).values()))
    read = [review.read_cells(kind, schema, cells) for cells in rows]
    # An empty cell of a blind sheet may be a column that the coder was not asked to fill.
    coded = {n for n in review.coded_fields(run) if any(each[n] is not None for each in read)}
    coded, checks = coded or set(review.coded_fields(run)), Checks(run.scope)
    for line, values in zip(lines, read, strict=True):
        filled = {name: value for name, value in values.items() if value is not None}
        if line.mark == BLIND or not line.id:
            meant = checks.disputed(line.id) if line.why == review.TO_SETTLE else coded
            is_changed = bool(filled)
            values = {name: None for name in values if line.is_ticked and name in meant} | filled
        else:
            is_changed = review.mark(kind, schema, values) != (line.mark or marks.get(line.id))
        if not (values and (is_changed or line.is_ticked)):
            continue
        if line.id not in marks:
            raise _unknown(line)
        try:
            kind.corrected(values)
        except Misfit as misfit:
            raise InputError(f"In {line.place}, {misfit}. Mend it; nothing was saved.") from None
        twin, same = (changed if is_changed else ticked).setdefault(line.id, (line, values))
        if is_changed and same != values:
            raise InputError(
                f"In {line.place}, the same text has another answer than in {twin.place}. Keep "
                "one; nothing was saved."
            )
    return ticked | changed


def _record_draw(run: StoredRun, lines: list[_Returned]) -> None:
    """For a sheet that was drawn while the store could not be written."""
    log, drawn = run.store.reviews, [line for line in lines if line.why == review.RANDOM]
    runs = {each.id for each in run.store.runs.all(job=run.record.job)}
    if drawn and drawn[0].job and not any(draw.run in runs for draw in log.draws()):
        _, draw = review.draw_rows(run, 1)
        if all(line.id in draw.population for line in drawn):
            last = max(lot(line.id, draw.population[line.id]) for line in drawn)
            log.add_draw(draw._replace(rate=math.nextafter(last, 1)))


def _unknown(line: _Returned) -> InputError:
    return InputError(
        f"This store has no row with the {ID} in {line.place}. Name the store that the review "
        "came from, and leave that column as it is. Nothing was saved."
    )
