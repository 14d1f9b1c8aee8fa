"""Finding the header among the first rows of a CSV file or a sheet, and naming the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from rowpack.errors import InputError
from rowpack.tables import limits
from rowpack.tables.names import has_all, quoted

SAMPLE_ROWS = 200
_MOST_ROWS_ABOVE = 30
_NUMERIC = re.compile(r"[-+$€£]?\d[\d.,:/ -]*%?")


class Row(NamedTuple):
    line: int
    cells: Sequence[str]

    @property
    def filled(self) -> list[int]:
        return [index for index, cell in enumerate(self.cells) if cell.strip()]


def find_header(sample: Sequence[Row], wanted: Sequence[str]) -> int:
    """The position of the header in `sample`, given the columns that the user has named."""
    likely = _header_by_shape(sample)
    if not sample or has_all(wanted, sample[likely].cells):
        return likely
    top = enumerate(sample[:_MOST_ROWS_ABOVE])
    return next((i for i, row in top if _could_head(row, sample[:i], wanted)), likely)


def _could_head(row: Row, above: Sequence[Row], wanted: Sequence[str]) -> bool:
    """A row of data may hold a wanted name by chance, but then the row above is as full."""
    most_above = max((len(earlier.filled) for earlier in above), default=0)
    return (most_above <= 1 or most_above < len(row.filled)) and has_all(wanted, row.cells)


def _header_by_shape(sample: Sequence[Row]) -> int:
    """The first row, unless there is good evidence that what stands above a later one is a title.

    To take a row of data for the header would lose that row.
    """
    filled = [(index, row) for index, row in enumerate(sample) if row.filled]
    above: list[Row] = []
    for position, (index, row) in enumerate(filled[:_MOST_ROWS_ABOVE]):
        below = [later for _, later in filled[position + 1 :]]
        if above and _is_header(row, above, below, after_gap=not sample[index - 1].filled):
            return index
        above.append(row)
    return filled[0][0] if filled else 0


def _is_header(row: Row, above: list[Row], below: list[Row], after_gap: bool) -> bool:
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


def title_note(label: str, skipped: Sequence[Row], header: Row, unit: str) -> str | None:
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
