"""Single Python values as text and as JSON."""

import base64
import datetime as dt
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

SURROGATE = re.compile("[\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def text_of(value: Any) -> str | None:
    """One Python value as text."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return None if math.isnan(value) else repr(float(value)).removesuffix(".0")
    if isinstance(value, Decimal):
        return (
            format(value, "f") if value.is_finite() and abs(value.adjusted()) < 80 else str(value)
        )
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        return to_json(value)
    if hasattr(value, "tolist") and not isinstance(value, dt.date):
        return text_of(value.tolist())  # numpy's arrays and scalars
    return str(value)


def to_json(value: Any) -> str:
    """One Python value as JSON. Decimals keep their digits, and what JSON lacks becomes text."""
    if not isinstance(value, set | frozenset):
        try:
            return _encode(value)
        except (TypeError, ValueError):
            pass
    if isinstance(value, Mapping):
        members = (f"{_encode(text_of(key))}: {to_json(item)}" for key, item in value.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(value, set | frozenset):
        return "[" + ", ".join(sorted(map(to_json, value))) + "]"  # the same order in every run
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_json, value)) + "]"
    if isinstance(value, float | Decimal):
        return str(text_of(value)) if Decimal(value).is_finite() else "null"
    if hasattr(value, "tolist"):
        return to_json(value.tolist())
    return _encode(text_of(value))


def escape_surrogates(text: str) -> str:
    """JSON text that UTF-8 can hold, with the same meaning."""
    return SURROGATE.sub(lambda half: f"\\u{ord(half[0]):04x}", text)
