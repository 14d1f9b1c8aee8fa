"""Telling text that a spreadsheet would run from text that only starts like a formula."""

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import _core
from rowpack.tables.values import exact_text

_BLANKS = "".join(map(chr, [*range(0x21), 0xA0, 0xFEFF]))
_BLANK = "[" + "".join(rf"\x{{{ord(blank):x}}}" for blank in _BLANKS) + "]*"
_CALL = r"[A-Za-z_][\w.]*\("
_REFERENCE = r"(?:(?:'[^']*'|[\w.]+)!)?\$?[A-Za-z]{1,3}\$?\d+"
_OPERAND = rf'[-+(\s]*(?:\d+\.?\d*(?:[eE][-+]?\d+)?%?|{_REFERENCE}|"[^"]*")[)\s]*'
_REACHES_OUT = "HYPERLINK|WEBSERVICE|IMPORT[A-Z]+|IMAGE|DDE|RTD|EXEC|REGISTER"

# After a leading +, - or @, any one of these makes a formula.
_SIGNS_OF_A_FORMULA = [
    rf"(?:.*[-+*/&^=<>(,;])?[\s@]*{_CALL}",  # -2+SUM(A1)
    rf".*\b(?i:{_REACHES_OUT})\(",
    r".*\|[^!\n]*![^\s!]",  # +cmd|' /C calc'!A0
    rf"{_OPERAND}(?:[-+*/&^=<>:]+{_OPERAND})+$",  # -1+A2
    r"(?:(?:'[^']*'|[\w.]+)!)?\$?[A-Z]{1,3}\$?\d+$",  # +A1
    r"=",
]
_SIGNS = "-+@=＝"
_FORMULA = rf"(?s)^{_BLANK}(?:[=＝]\s*[^\s=]|==+[^\s=]|[-+@](?:{'|'.join(_SIGNS_OF_A_FORMULA)}))"
_PHONE_NUMBER = r"^\+\d{1,3}(?:[ .-]?\(?\d\)?){6,14}$"


def runs_as_formula(text: pa.Array) -> pa.Array | None:
    """Which cells of a column of text a spreadsheet would run, or None if there are none."""
    if not set(_core.first_characters(pa.table({"text": text}), _BLANKS)) & set(_SIGNS):
        return None
    text = exact_text(text)
    # "item(s)" is prose, though it has the shape of a call.
    formula = pc.match_substring_regex(pc.replace_substring(text, "(s)", "s"), _FORMULA)
    mask = pc.and_not(formula, pc.match_substring_regex(text, _PHONE_NUMBER)).fill_null(False)
    return mask if mask.true_count else None
