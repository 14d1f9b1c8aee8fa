"""What a user can say about a file when its name and content do not settle it."""

from dataclasses import dataclass

from rowpack.errors import ArgumentError

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. Whatever is left out is worked out from the file."""

    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    #: The line that holds the column names, counted from 1; 0 if there is none.
    header_line: int | None = None
    #: What to do with a row that does not fit the header: `error`, `keep` or `skip`.
    ragged: str = "error"
    rename_duplicates: bool = False
    #: False if `"` is an ordinary character.
    quotes: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "delimiter", _one_character(self.delimiter))
        if self.ragged not in ("error", "keep", "skip"):
            raise ArgumentError(f"--ragged is error, keep or skip, not {self.ragged!r}.")
        if self.header_line is not None and self.header_line < 0:
            raise ArgumentError("--header-line counts from 1.")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError, TypeError):
            raise ArgumentError(
                f"{self.encoding!r} is not an encoding. Some are utf-8, cp1252 and shift_jis."
            ) from None


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """How to write a file."""

    format: str | None = None
    delimiter: str | None = None
    bom: bool = False
    guard_formulas: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "delimiter", _one_character(self.delimiter))


def _one_character(delimiter: str | None) -> str | None:
    if delimiter is None:
        return None
    delimiter = _DELIMITER_NAMES.get(delimiter.lower(), delimiter)
    if len(delimiter) != 1 or delimiter in '"\r\n' or "\ud800" <= delimiter <= "\udfff":
        raise ArgumentError(f"A delimiter is one character, or the word tab, not {delimiter!r}.")
    return delimiter
