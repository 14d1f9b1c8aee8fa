"""Checks for the arguments that callers give. numpy's scalars pass, and come back as Python's."""

import difflib
import math
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any

from rowpack.errors import ArgumentError, ArgumentTypeError


def whole_number(value: object, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ArgumentTypeError(f"{name} must be a whole number, not {type(value).__name__}")
    if int(value) < least:
        raise ArgumentError(f"{name} must be at least {least}, not {value}")
    return int(value)


def amount(value: object, name: str, *, zero: bool = False) -> float:
    """A finite number above 0, or from 0 if `zero`."""
    from decimal import Decimal

    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        raise ArgumentTypeError(f"{name} must be a number, not {type(value).__name__}")
    try:
        number = float(value)
    except (OverflowError, ValueError):
        raise ArgumentError(f"{name} must be a finite number of an ordinary size") from None
    if not math.isfinite(number) or number < 0 or (number == 0 and not zero):
        bound = "0 or more" if zero else "above 0"
        raise ArgumentError(f"{name} must be a finite number, {bound}, not {value}")
    return number


def check_switch(value: object, name: str) -> None:
    if not isinstance(value, bool) and type(value).__name__ not in ("bool", "bool_"):  # numpy's
        raise ArgumentTypeError(f"{name} is True or False, not {value!r}.")


def refuse_unknown(given: Iterable[str], known: Sequence[str], who: str) -> None:
    """Refuse an option that `who` does not have, and name the one that was likely meant."""
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = (
                f"Did you mean {close[0]!r}?" if close else f"Its options are {', '.join(known)}."
            )
            raise ArgumentTypeError(f"{who} has no option {name!r}. {hint}")


def reusable(value: Any) -> Any:
    """An argument that can be read more than once, as an iterator cannot."""
    return list(value) if isinstance(value, Iterator) else value
