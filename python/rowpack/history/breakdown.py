"""Counting a run's answers for the report: each field's labels, in all and by group."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta

import pyarrow as pa

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.history.stored_run import StoredRun
from rowpack.quality.cells import NO_ANSWER, Spellings
from rowpack.quality.overview import Breakdown, Mix
from rowpack.stages.scores import ScoredField, answer_cells
from rowpack.tables import as_text, quoted
from rowpack.usage import counted

#: A field with more values than this holds amounts, and not labels.
_MOST_LABELS = 1000
_MOST_GROUPS, _MOST_PERIODS, _MOST_WEEKS = 24, 120, 26
#: A group with fewer checked rows has intervals too wide to be worth showing.
_FEWEST_CASES = 20
_PERIODS = re.compile(r"(.+):(day|week|month|year)", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?=$|[ T])")
_BLANK, _OTHERS = "(empty)", "(all others)"


def breakdowns(
    run: StoredRun, scored: Mapping[str, ScoredField], by: str | None
) -> list[Breakdown]:
    """Of the fields that hold labels. The counts are the output's, with a person's corrections."""
    kind, layout = run.scope.kind, run.scope.layout
    column, title, group_of = ("", "", {}) if by is None else _grouping(run, by)
    names = [each.name for each in layout.field_schema(kind) if not kind.is_free(each)]
    spellings = {name: Spellings(kind.equality) for name in names}
    mixes = {name: defaultdict[str, Mix](Mix) for name in names}
    members, seen = defaultdict[str, list[int]](list), 0
    for rows, answers in run.gathered() if names else ():
        decided, said = answers.decided, answers.columns(kind, layout.into)
        values = _texts(rows.table[column]) if column else None
        groups = [group_of[values[row]] if values else "" for row in decided]
        for number, group in enumerate(groups if scored else (), seen):
            members[group].append(number)
        seen += len(decided)
        for name, own in list(spellings.items()):
            cells = map(answer_cells(own, answers, said[name]).__getitem__, decided)
            for (group, cell), count in Counter(zip(groups, cells, strict=True)).items():
                labels = [NO_ANSWER] if cell is None else [own.names[key] for key in cell]
                mixes[name][group].rows += count
                mixes[name][group].counts.update(dict.fromkeys(labels or ["(none)"], count))
            if len(own.names) > _MOST_LABELS:
                del spellings[name]

    def breakdown(name: str) -> Breakdown:
        own, field = mixes[name], scored.get(name)
        whole = Mix(seen, sum((mix.counts for mix in own.values()), Counter()))
        basis = _correct(whole, field, None)
        ordered = {group: own[group] for group in dict.fromkeys(group_of.values()) if group in own}
        for group, mix in ordered.items():
            _correct(mix, field, members[group])
        return Breakdown(name, whole, basis, title, ordered)

    def holds_labels(name: str) -> bool:
        """Numbers that seldom repeat are amounts or ids."""
        is_number = pa.types.is_primitive(layout.field_schema(kind).field(name).type)
        return not is_number or len(spellings[name].names) <= max(_MOST_GROUPS, seen / 2)

    return [breakdown(name) for name in spellings if seen and holds_labels(name)]


def _correct(mix: Mix, field: ScoredField | None, rows: Sequence[int] | None) -> str:
    """Give a mix its corrected shares, and say what they rest on."""
    if field is None:
        return "These are the model's counts, which nobody has checked."
    sample, note = field.sample(rows)
    if sample is None:
        return f"No corrected shares: {note}"
    if note and not field.is_reviewed:
        return note
    checked = len({case.row for case in sample.cases})
    if rows is None or not sample.drawn or checked >= _FEWEST_CASES:
        shares = sample.shares(is_single=not field.spellings.has_lists)
        mix.shares = {field.spellings.names[key]: share for key, share in shares.items()}
    return (
        "A bar is a label's count. The dot and line are its share, corrected for the model's "
        f"mistakes in {counted(checked, 'checked row')}. {note or ''}"
    )


def _grouping(run: StoredRun, by: str) -> tuple[str, str, dict[str, str]]:
    """The column, a title, and each of the column's values' group, in the order to show them."""
    if not isinstance(by, str):
        raise ArgumentTypeError(f"by is a column's name, not {type(by).__name__}.")
    table, named = next(run.chunks()).table, _PERIODS.fullmatch(by)
    name, period = (
        (named[1], named[2].lower()) if named and by not in table.column_names else (by, "")
    )
    column = run.column(name, table)
    counts = Counter(text for rows in run.chunks() for text in _texts(rows.table[column]))
    days = {text: _day(text) for text in counts if text}
    dates = sorted((day, text) for text, day in days.items() if day)
    if period and len(dates) < len(days):
        other = next(text for text, day in days.items() if not day)
        raise ArgumentError(
            f"The column {column!r} holds {quoted(other)}, which is no date such as 2026-03-31. "
            "Format it as dates, and run the job again; no row is paid for twice."
        )
    if dates and len(dates) == len(days):
        is_short = dates[-1][0] - dates[0][0] < timedelta(weeks=_MOST_WEEKS)
        period = period or ("week" if is_short else "month")
        groups = {text: _period(day, period) for day, text in dates}
        shown = set(list(dict.fromkeys(groups.values()))[-_MOST_PERIODS:])
        groups = {text: group if group in shown else "(earlier)" for text, group in groups.items()}
        title = f"by the {period} of {column}" + ", from Monday" * (period == "week")
        return column, title, groups | {"": _BLANK}
    common = {text: text or _BLANK for text, _ in counts.most_common(_MOST_GROUPS)}
    return column, f"by {column}", common | {text: _OTHERS for text in counts if text not in common}


def _texts(column: pa.ChunkedArray) -> list[str]:
    return [(text or "").strip() for text in as_text(column).to_pylist()]


def _day(text: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(found[0]) if (found := _DATE.match(text)) else None
    return None


def _period(day: date, period: str) -> str:
    start = day - timedelta(day.weekday()) if period == "week" else day
    return start.isoformat()[: {"year": 4, "month": 7}.get(period)]
