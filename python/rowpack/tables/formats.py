"""Which format a file is in, and what a user can say when its name and content do not settle it."""

import os
from dataclasses import dataclass
from pathlib import PurePath

from rowpack.errors import ArgumentError

TEXT_FORMATS = ("csv", "tsv", "json", "jsonl")
KNOWN = "csv, tsv, xlsx, json, jsonl, parquet and arrow"
#: Workbooks that are read as `xlsx` is, but not written.
ONLY_READ = (".xlsm", ".xlsb", ".xls", ".ods")

_FORMATS = {
    **{name: name for name in (*TEXT_FORMATS, "xlsx", "parquet", "arrow", "arrows")},
    "tab": "tsv",
    "ndjson": "jsonl",
    **{ending[1:]: "xlsx" for ending in ONLY_READ},
    "excel": "xlsx",
    "pq": "parquet",
    "feather": "arrow",
    "ipc": "arrow",
}
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2"}
COMPRESSIONS = set(_COMPRESSIONS.values())
_SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1\0\0": "arrow",
    b"\xff\xff\xff\xff": "arrows",
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11\xe0": "xlsx",
    b"\x1f\x8b": "gzip",
    **{b"BZh%d1AY" % level: "bz2" for level in range(1, 10)},
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # the skippable frame that parallel zstd starts with
}
_FOREIGN = {
    b"SQLite format 3\0": "an SQLite database. Export a table from it first",
    b"%PDF-": "a PDF, not a table",
    b"\x89PNG": "a picture, not a table",
    b"\xff\xd8\xff": "a picture, not a table",
    b"\xfd7zXZ\0": "compressed with xz. Unpack it, or use gzip or zstd",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
}

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}


def by_name(name: str | PurePath) -> tuple[str | None, str | None]:
    """The format and the compression that a file's name stands for."""
    parts = os.path.basename(name).lower().split(".")[1:]
    compression = _COMPRESSIONS[parts.pop()] if parts and parts[-1] in _COMPRESSIONS else None
    return (_FORMATS.get(parts[-1]) if parts else None), compression


def by_flag(flag: str) -> tuple[str, str | None]:
    """The same for a format that the user named, such as `csv` or `jsonl.gz`."""
    format, compression = by_name(f"file.{flag}")
    if format is None:
        raise ArgumentError(f"{flag!r} is not a format. The formats are {KNOWN}.")
    return format, compression


def by_content(head: bytes) -> str | None:
    """The binary format or the compression that a file starts with."""
    return next((name for mark, name in _SIGNATURES.items() if head.startswith(mark)), None)


def foreign(head: bytes) -> str | None:
    """What a file is, if it is something that rowpack does not read."""
    return next((what for mark, what in _FOREIGN.items() if head.startswith(mark)), None)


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
