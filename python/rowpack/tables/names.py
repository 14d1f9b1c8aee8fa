"""Column names: finding the header that holds them, and the one that a user means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import count, pairwise
from typing import Any, NamedTuple

from rowpack import limits
from rowpack.errors import ArgumentError, InputError

_LISTED = 40

SAMPLE_ROWS = 200
_MOST_ROWS_ABOVE = 30
_NUMERIC = re.compile(r"[-+$€£]?\d[\d.,:/ -]*%?")
_NAME = re.compile(r"[^\W\d][^\s.,!]*( [^\s.,!]+){0,2}")


def find_column(name: str, names: Sequence[str]) -> str:
    """The exact name, or else the only one that differs from it by case and stray spaces."""
    if name in names:
        if names.count(name) > 1:
            raise ArgumentError(f"More than one column is named {name!r}. Rename all but one.")
        return name
    folded = fold(name)
    matches = [other for other in names if fold(other) == folded]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ArgumentError(
            f"{name!r} could mean any of the columns {listed(matches)}. Spell one exactly."
        )
    if not names:
        raise ArgumentError(f"There is no column {name!r}: the table has no columns.")
    by_fold = {fold(other): other for other in names}
    import difflib

    close = difflib.get_close_matches(folded, by_fold, n=1, cutoff=0.75)
    hint = f" Did you mean {by_fold[close[0]]!r}?" if close else ""
    raise ArgumentError(f"There is no column {name!r}. The columns are {listed(names)}.{hint}")


def has_all(wanted: Sequence[str], names: Sequence[str]) -> bool:
    """Whether each of `wanted` is among `names`, case and stray spaces aside."""
    return not wanted or set(map(fold, wanted)) <= set(map(fold, names))


def listed(names: Sequence[str]) -> str:
    """Names for a message, with a bound on its length."""
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(quoted, names[:_LISTED])) + more


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def fold(name: str) -> str:
    """The same for names that differ only by case and stray spaces."""
    visible = name.replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split())


class TextRow(NamedTuple):
    line: int
    cells: Sequence[str]

    @property
    def filled(self) -> list[int]:
        return [index for index, cell in enumerate(self.cells) if cell.strip()]


def find_header(sample: Sequence[TextRow], wanted: Sequence[str]) -> int:
    """The position of the header in `sample`, given the columns that the user has named."""
    likely = _header_by_shape(sample)
    if not sample or has_all(wanted, sample[likely].cells):
        return likely
    top = enumerate(sample[:_MOST_ROWS_ABOVE])
    return next((i for i, row in top if _could_head(row, sample[:i], wanted)), likely)


def _could_head(row: TextRow, above: Sequence[TextRow], wanted: Sequence[str]) -> bool:
    """A row of data may hold a wanted name by chance, but then the row above is as full."""
    most_above = max((len(earlier.filled) for earlier in above), default=0)
    return (most_above <= 1 or most_above < len(row.filled)) and has_all(wanted, row.cells)


def _header_by_shape(sample: Sequence[TextRow]) -> int:
    """The first row, unless there is good evidence that what stands above a later one is a title.

    To take a row of data for the header would lose that row.
    """
    filled = [(index, row) for index, row in enumerate(sample) if row.filled]
    above: list[TextRow] = []
    for position, (index, row) in enumerate(filled[:_MOST_ROWS_ABOVE]):
        below = [later for _, later in filled[position + 1 :]]
        if above and _is_header(row, above, below, after_gap=not sample[index - 1].filled):
            return index
        above.append(row)
    return filled[0][0] if filled else 0


def _is_header(row: TextRow, above: list[TextRow], below: list[TextRow], after_gap: bool) -> bool:
    columns = row.filled
    if any(len(earlier.filled) >= len(columns) for earlier in above):
        return False
    names = [row.cells[index] for index in columns]
    if _NUMERIC.fullmatch(names[0].strip()) or max(map(len, names)) > 200:
        return False
    if after_gap:
        return True
    # With no gap, the rows above could be a list of sentences, and this one a sentence with commas.
    is_title = all(earlier.filled == columns[:1] for earlier in above)
    reads_as_names = not any(name.startswith(" ") or name.endswith((".", "!")) for name in names)
    like_it = sum(len(later.filled) > 1 for later in below)
    return is_title and reads_as_names and like_it > len(below) / 2


def refuse_second_table(
    sample: Sequence[TextRow], header: int, wanted: Sequence[str], unit: str, label: str
) -> None:
    """Another row that could be the header, with rows of its own, is no title and no data."""
    for index, (row, below) in enumerate(pairwise(sample)):
        if index < header - 1:
            stands_apart = bool(wanted) or min(len(row.filled), len(below.filled)) > 1
        else:
            stands_apart = index > header and bool(wanted) and not sample[index - 1].filled
        if stands_apart and below.filled and has_all(wanted, row.cells):
            cure = "If only a title stands above it, pass --header-line."
            raise second_table(f"{unit} {sample[max(index, header)].line}", label, cure)


def repeats_header(cells: Sequence[Any], names: Collection[str]) -> bool:
    filled = {cell for cell in cells if cell != ""}
    return len(filled) > 1 and filled.issubset(names)


def heads_other_columns(cells: Sequence[str], above: Sequence[str]) -> bool:
    """For a row with a gap above it and a row below: only names, with one where a number was."""
    names = [cell.strip() for cell in cells if cell.strip()]
    pairs = zip(cells, above, strict=False)
    return (
        len(names) > 1
        and all(map(_NAME.fullmatch, names))
        and any(name.strip() and _NUMERIC.fullmatch(value.strip()) for name, value in pairs)
    )


def second_table(
    where: str, label: str, cure: str = "If it is a row, pass --ragged keep."
) -> InputError:
    return InputError(
        f"A second table starts on {where} of {label}. Save each as a file of its own, or join "
        f"them under one header. {cure}"
    )


def title_note(label: str, skipped: Sequence[TextRow], header: TextRow, unit: str) -> str | None:
    """A note on the rows above the header, if any of them held something."""
    first = next((row for row in skipped if row.filled), None)
    if first is None:
        return None
    return (
        f"Took {unit} {header.line} of {label} as the header, and skipped what is above it "
        f"({quoted(first.cells[first.filled[0]])}). To choose another, pass --header-line."
    )


def name_columns(cells: Sequence[str], where: str, rename: bool) -> tuple[list[str], set[str]]:
    """A name for each header cell, and the names that were made up for blank ones."""
    if len(cells) > limits.MAX_COLUMNS:
        raise InputError(f"{where} has more than the limit of {limits.MAX_COLUMNS:,} columns.")
    taken, seen = set(cells), Counter[str]()
    names, unnamed = [], set()
    for number, cell in enumerate(cells, 1):
        name = cell
        if not cell.strip():
            name = unused(f"column_{number}", taken)
            unnamed.add(name)
        elif seen[cell]:
            if not rename:
                raise InputError(
                    f"{where} names two columns {quoted(cell)} (columns {cells.index(cell) + 1} "
                    f"and {number}). Pass --rename-duplicates to read the second as "
                    f"{quoted(unused(cell, taken))}, or --header-line if this is not the header."
                )
            name = unused(cell, taken, start=seen[cell] + 1)
        seen[cell] += 1
        taken.add(name)
        names.append(name)
    return names, unnamed


def unused(name: str, taken: set[str], start: int = 2) -> str:
    if name not in taken:
        return name
    return next(f"{name}_{n}" for n in count(start) if f"{name}_{n}" not in taken)
