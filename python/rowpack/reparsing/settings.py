"""What to make of each reply in a file, checked before any file is opened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rowpack import _core
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.parsing.paths import FieldPaths
from rowpack.parsing.wanted import AnswerColumns, Reading


@dataclass(frozen=True, kw_only=True)
class ReparseSettings:
    """What to make of each reply: the arguments of `reparse_files`."""

    column: str | None
    requests: Sequence[str] | None
    keep: Sequence[str]
    unpacked: bool
    m: int | None
    m_column: str | None
    tags: Any
    schema: Any
    fields: FieldPaths | None
    coerce: bool
    prefix: str
    unescape: bool
    reading: Reading
    diagnose: bool
    file_column: str | None
    threads: int | None

    def __post_init__(self) -> None:
        for name in ("column", "m_column", "file_column"):
            if not isinstance(value := getattr(self, name), str | None):
                raise ArgumentTypeError(f"{name} takes a name, not {type(value).__name__}.")
        if self.m is not None:
            object.__setattr__(self, "m", _core.row_count(self.m))
        if self.ways_to_count > 1:
            raise ArgumentError(
                "Say how many rows each reply holds with just one of --m N, --m-column NAME and "
                "--unpacked (for one answer in each)."
            )
        if self.unpacked and self.reading.formats:
            flag = self.reading.formats[0].replace("_", "-")
            raise ArgumentError(f"--{flag} is for packed replies, so it cannot go with --unpacked.")
        if self.diagnose and (self.reading.suspect or self.reading.exact):
            raise ArgumentError("--suspect and --exact are for rows, not for --diagnose.")
        if self.unpacked and self.diagnose:
            raise ArgumentError("--diagnose is for packed replies. Pass --m or --m-column.")
        if self.fields is not None and self.tags is not None:
            raise ArgumentError("--fields is for JSON replies, so it cannot go with --tags.")

    def answer_columns(self) -> AnswerColumns:
        return AnswerColumns(
            self.tags,
            self.schema,
            self.fields,
            packed=not (self.unpacked or self.diagnose),
            prefix=self.prefix,
            unescape=self.unescape and not self.unpacked,
            reading=self.reading,
        )

    @property
    def ways_to_count(self) -> int:
        return (self.m is not None) + (self.m_column is not None) + bool(self.unpacked)
