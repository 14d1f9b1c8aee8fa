"""A workbook's number with the unit that its format shows: `7.5%`, `$10`, `3 kg`.

A spreadsheet also rounds. This does not, since the text must tell any two values apart.
"""

import re
from decimal import Decimal
from functools import cache
from typing import NamedTuple

# Quoted text, an escaped character, a currency; then padding, colours, digits, and anything else.
_TOKEN = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^]-]*)[^]]*\]|[_*].|\[[^]]*\]|(?P<digits>[0#?][0#?,.]*)|(.)', re.DOTALL
)


class _Format(NamedTuple):
    before: str
    after: str
    is_percent: bool
    grouping: str
    places: int


def with_unit(number: float, code: str) -> str | None:
    """None if the format has no unit."""
    if (format := _parsed(code)) is None:
        return None
    # A spreadsheet shows 15 digits at most, which hides the error of binary fractions.
    size = Decimal(f"{abs(number):.15g}").scaleb(2 * format.is_percent).normalize()
    places = max(format.places, -int(size.as_tuple().exponent))
    return f"{'-' * (number < 0)}{format.before}{size:{format.grouping}.{places}f}{format.after}"


@cache
def _parsed(code: str) -> _Format | None:
    """Only the first section, for positive numbers, and only if it has one run of digits."""
    sides, digits, is_percent = [""], "", False
    for token in _TOKEN.finditer(code):
        if token[0] == ";":
            break
        is_percent |= token[0] == "%"
        if token["digits"]:
            sides, digits = [*sides, ""], token[0]
        else:
            sides[-1] += "".join(filter(None, token.groups()))
    # A last comma divides by a thousand, and a condition picks among the sections.
    if len(sides) != 2 or digits.endswith(",") or re.search(r"\[[<>=]", code):
        return None
    before, after = sides[0].lstrip("+ "), sides[1].rstrip()
    places = digits.partition(".")[2].count("0")
    return (
        _Format(before, after, is_percent, "," * ("," in digits), places)
        if before + after
        else None
    )
