"""Column names: finding the one that a user means."""

import difflib
import unicodedata
from collections.abc import Sequence

from rowpack.errors import ArgumentError

_LISTED = 40


def find_column(name: str, names: Sequence[str]) -> str:
    """The exact name, or else the only one that differs from it by case and stray spaces."""
    if name in names:
        if names.count(name) > 1:
            raise ArgumentError(f"More than one column is named {name!r}. Rename all but one.")
        return name
    folded = _fold(name)
    matches = [other for other in names if _fold(other) == folded]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ArgumentError(
            f"{name!r} could mean any of the columns {listed(matches)}. Spell one exactly."
        )
    if not names:
        raise ArgumentError(f"There is no column {name!r}: the table has no columns.")
    by_fold = {_fold(other): other for other in names}
    close = difflib.get_close_matches(folded, by_fold, n=1, cutoff=0.75)
    hint = f" Did you mean {by_fold[close[0]]!r}?" if close else ""
    raise ArgumentError(f"There is no column {name!r}. The columns are {listed(names)}.{hint}")


def has_all(wanted: Sequence[str], names: Sequence[str]) -> bool:
    """Whether each of `wanted` is among `names`, case and stray spaces aside."""
    return not wanted or set(map(_fold, wanted)) <= set(map(_fold, names))


def listed(names: Sequence[str]) -> str:
    """Names for a message, with a bound on its length."""
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(quoted, names[:_LISTED])) + more


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _fold(name: str) -> str:
    visible = name.replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split())
