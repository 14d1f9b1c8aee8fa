"""What the writers of all formats share: their base, and the guard against formulas."""

from abc import ABC, abstractmethod
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from rowpack import _core
from rowpack.tables.formats import WriteOptions
from rowpack.tables.source import FileStyle
from rowpack.tables.values import exact_text, is_string

_BLANKS = "".join(map(chr, [*range(0x21), 0xA0, 0xFEFF]))
_BLANK = "[" + "".join(rf"\x{{{ord(blank):x}}}" for blank in _BLANKS) + "]*"
_CALL = r"[A-Za-z_][\w.]*\("
_SHEET = r"(?:(?:'[^']*'|(?:\[[^\]]*\])?[\w.]*)!)"
_REFERENCE = rf"{_SHEET}?\$?[A-Za-z]{{1,3}}\$?\d+"
_OPERAND = rf'[-+(\s]*(?:\d+\.?\d*(?:[eE][-+]?\d+)?%?|{_REFERENCE}|"[^"]*")[)\s]*'
_REACHES_OUT = "HYPERLINK|WEBSERVICE|IMPORT[A-Z]+|IMAGE|DDE|RTD|EXEC|REGISTER"

# After a leading +, - or @, any one of these makes a formula.
_SIGNS_OF_A_FORMULA = [
    rf"(?:.*[-+*/&^=<>(,;])?[\s@]*{_CALL}",  # -2+SUM(A1)
    rf".*\b(?i:{_REACHES_OUT})\(",
    rf'.*\b(?i:{_REACHES_OUT})\s+\(\s*(?:"|{_REFERENCE}|{_CALL})',  # +WEBSERVICE ("x")
    rf"{_SHEET}[$\w]+(?::[$\w]+)?\s*$",  # -[1]Sheet1!A1
    r".*\|[^!\n]*![^\s!]",  # +cmd|' /C calc'!A0
    rf"{_OPERAND}(?:[-+*/&^=<>:]+{_OPERAND})+$",  # -1+A2
    r"\$?[A-Z]{1,3}\$?\d+$",  # @A1, but not the name @al1
    r"=",
]
_SIGNS = "-+@=＝"
_FORMULA = (
    rf"(?s)^{_BLANK}(?:[=＝]\s*[^\s=]|==+[^\s=]|[-+]{_REFERENCE}\s*$"
    rf"|[-+@](?:{'|'.join(_SIGNS_OF_A_FORMULA)}))"
)
_PHONE_NUMBER = r"^\+\d{1,3}(?:[ .-]?\(?\d\)?){6,14}$"


class Encoder(ABC):
    """Writes one format to a stream, which it does not close."""

    #: Whether a column of text may come as a dictionary, though the schema has plain text.
    takes_dictionaries = False

    def __init__(
        self, stream: IO[bytes], schema: pa.Schema, options: WriteOptions, style: FileStyle
    ) -> None:
        self.stream, self.schema, self.options, self.style = stream, schema, options, style
        #: How many cells were protected from running as formulas.
        self.guarded = 0
        self.start()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def write(self, batch: pa.RecordBatch) -> None: ...

    def finish(self) -> None:  # noqa: B027
        """Write whatever follows the last row."""

    def abandon(self) -> None:  # noqa: B027
        """Let go of whatever is held, after a failure."""

    def header(self) -> list[str]:
        return ["" if name in self.style.unnamed else name for name in self.schema.names]


def is_text(kind: pa.DataType) -> bool:
    return is_string(kind.value_type if pa.types.is_dictionary(kind) else kind)


def unnamed_batch(columns: list[pa.Array]) -> pa.RecordBatch:
    return pa.record_batch(columns, names=[""] * len(columns))


#: What the core writes by itself, beside text.
CORE_TYPES = (pa.int32(), pa.int64(), pa.bool_())


def runs_as_formula(text: pa.Array) -> pa.Array | None:
    """Which cells of a column of text a spreadsheet would run, or None if there are none."""
    if not set(_core.first_characters(pa.table({"text": text}), _BLANKS)) & set(_SIGNS):
        return None
    text = exact_text(text)
    # "item(s)" is prose, though it has the shape of a call.
    formula = pc.match_substring_regex(pc.replace_substring(text, "(s)", "s"), _FORMULA)
    mask = pc.and_not(formula, pc.match_substring_regex(text, _PHONE_NUMBER)).fill_null(False)
    return mask if mask.true_count else None


def unguarded(text: pa.Array) -> pa.Array:
    """Cells of a CSV file, less the `'` that was put before those that would run."""
    if "'" not in _core.first_characters(pa.table({"text": text}), ""):
        return text
    rest = pc.utf8_slice_codeunits(text, 1)
    if (formulas := runs_as_formula(rest)) is None:
        return text
    return pc.if_else(pc.and_(pc.starts_with(text, "'"), formulas), rest, text)
