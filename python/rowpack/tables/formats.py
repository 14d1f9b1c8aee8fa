"""Which format a file is in."""

from pathlib import PurePath

from rowpack.errors import ArgumentError

TEXT_FORMATS = ("csv", "tsv", "json", "jsonl")
KNOWN = "csv, tsv, xlsx, json, jsonl, parquet and arrow"

_FORMATS = {
    **{name: name for name in (*TEXT_FORMATS, "xlsx", "parquet", "arrow", "arrows")},
    "tab": "tsv",
    "ndjson": "jsonl",
    "xlsm": "xlsx",
    "excel": "xlsx",
    "pq": "parquet",
    "feather": "arrow",
    "ipc": "arrow",
}
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}
_SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1\0\0": "arrow",
    b"\xff\xff\xff\xff": "arrows",
    b"PK\x03\x04": "xlsx",
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # the skippable frame that parallel zstd starts with
}
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected workbook. Save it as plain .xlsx",
    b"SQLite format 3\0": "an SQLite database. Export a table from it first",
    b"%PDF-": "a PDF, not a table",
    b"\x89PNG": "a picture, not a table",
    b"\xff\xd8\xff": "a picture, not a table",
    b"\xfd7zXZ\0": "compressed with xz. Unpack it, or use gzip or zstd",
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip or zstd",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
}


def by_name(name: str | PurePath) -> tuple[str | None, str | None]:
    """The format and the compression that a file's name stands for."""
    parts = PurePath(name).name.lower().split(".")[1:]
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
