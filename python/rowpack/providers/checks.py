"""Checks for the numbers that callers give. numpy's scalars pass, and come back as Python's."""

import math
from numbers import Integral, Real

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
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not zero):
        bound = "0 or more" if zero else "above 0"
        raise ArgumentError(f"{name} must be a finite number, {bound}, not {value}")
    return number
