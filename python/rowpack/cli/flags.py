"""Declaring a flag, and reading the text and JSON files that flags name."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import typer

from rowpack.errors import ArgumentError


def flag(panel: str, text: str, metavar: str | None, *names: str) -> Any:
    """An option, shown under the heading `panel`. Its name comes from its field's by default."""
    return typer.Option(
        *names, help=text, metavar=metavar or " ", show_default=False, rich_help_panel=panel
    )


def read_text(path: Path, what: str) -> str:
    """A small text file as editors save it: UTF-8, UTF-16 or Windows-1252, with any line ends."""
    try:
        data = path.expanduser().read_bytes()
    except OSError as error:
        raise ArgumentError(f"Cannot read {what} {path}: {error.strerror}.") from None
    encodings = ["utf-16"] if data[:2] in (b"\xff\xfe", b"\xfe\xff") else ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    raise ArgumentError(f"Cannot read {what} {path}: it is not plain text. Save it as UTF-8.")


def read_json(given: str, what: str) -> Any:
    """JSON that is given outright, or the path of a file that holds it."""
    text = given if given.lstrip().startswith(("{", "[")) else read_text(Path(given), what)

    def unambiguous(members: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in members).items():
            if count > 1:
                raise ValueError(f"it has {key!r} twice in one object")
        return dict(members)

    try:
        return json.loads(text, object_pairs_hook=unambiguous)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{what} is not valid JSON: {error}.") from None
