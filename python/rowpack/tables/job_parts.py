"""The small files that hold a part of a job: a prompt, some JSON, examples or labels."""

import io
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rowpack import limits
from rowpack.errors import ArgumentError, InputError
from rowpack.files import find_file
from rowpack.tables import formats
from rowpack.tables.names import fold, listed, quoted
from rowpack.tables.text import decoded, encoding_of
from rowpack.usage import counted

#: From the name of a file to its path. A job file has its own.
Finder = Callable[[str], Path]

_LABEL_TABLE = (
    "Give a table with a column `label`, and if you like a column `meaning`; or a .txt file with "
    "a label on each line."
)
_BULLET = re.compile(r"^(?:[-*•]|\d+[.)])\s+")


def read_text(path: Path, what: str) -> str:
    """A small text file, with LF for its line ends."""
    try:
        with path.expanduser().open("rb") as file:  # once, since it may be a pipe
            data = file.read(limits.MAX_LINE + 1)
        text = decoded(data, encoding_of(io.BytesIO(data)))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ArgumentError(f"Cannot read {what} {path}: {cause}.") from None
    if len(data) > limits.MAX_LINE:
        raise ArgumentError(f"{what} {path} is over {limits.MAX_LINE // limits.MIB} MiB.")
    if "\0" in text:
        raise ArgumentError(f"Cannot read {what} {path}: it is not plain text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")


def read_json(given: str, what: str, find: Finder = find_file) -> Any:
    """JSON that is given outright, or the path of a file that holds it."""
    is_outright = given.lstrip().startswith(("{", "["))
    text = given if is_outright else read_text(find(given), what)

    def unambiguous(members: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in members).items():
            if count > 1:
                raise ValueError(f"it has {key!r} twice in one object")
        return dict(members)

    try:
        return json.loads(text, object_pairs_hook=unambiguous)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{what} is not valid JSON: {error}.") from None


def read_examples(given: str, find: Finder = find_file) -> Any:
    """A list in JSON, or the rows of any other table."""
    if given.lstrip().startswith("[") or formats.by_name(given) == ("json", None):
        return read_json(given, "examples", find)
    names, rows = _cells(find(given), [])
    return [dict(zip(names, row, strict=True)) for row in rows]


def read_choices(given: Any, notify: Callable[[str], None], find: Finder = find_file) -> Any:
    """The labels in `@FILE`. Other choices stay as they are, unless they were meant as several."""
    only = given[0] if isinstance(given, list) and len(given) == 1 else given
    if not isinstance(only, str):
        return given
    if only.startswith("@"):
        path = find(only[1:])
        labels = _read_labels(path)
        first, *_, last = 2 * list(labels)
        notify(f"Read {counted(len(labels), 'label')} from {path}: {first!r} to {last!r}.")
        return labels if any(labels.values()) else list(labels)
    start = f"{quoted(only)} would be the only answer allowed."
    is_named_as_file = formats.by_name(only)[0] or only.lower().endswith(".txt")
    with suppress(InputError):
        is_named_as_file = is_named_as_file or os.path.isfile(find(only))
    if is_named_as_file:
        raise ArgumentError(
            f"{start} To read the labels from that file, put @ before its name: "
            f'--choices @{only}, or in a job file choices = "@{only}".'
        )
    if "|" in only:
        commas = quoted(",".join(part.strip() for part in only.split("|")))
        raise ArgumentError(f"{start} Put commas between choices, as in --choices {commas}.")
    return given


def read_tags(tags: Any, notify: Callable[[str], None], find: Finder = find_file) -> Any:
    """Tags, with the labels in place of each type that is `@FILE`, or `[@FILE]` for several."""

    def is_described(kind: Any) -> bool:
        return isinstance(kind, dict) and "type" in kind and kind.keys() <= {"type", "description"}

    def read(kind: Any) -> Any:
        if is_described(kind):
            return kind | {"type": read(kind["type"])}
        if isinstance(kind, list) and len(kind) == 1 and isinstance(kind[0], str):
            return [read(kind[0])]
        if not (isinstance(kind, str) and kind.startswith("@")):
            return kind
        if is_described(labels := read_choices(kind, notify, find)):
            raise ArgumentError(f"The labels in {kind[1:]} read as a tag's type. Rename one.")
        return labels

    return {name: read(kind) for name, kind in tags.items()} if isinstance(tags, Mapping) else tags


def _read_labels(path: Path) -> dict[str, str]:
    """Each label, and its meaning or an empty text."""
    format = formats.by_name(path)[0]
    if format == "json":
        found = read_json(str(path.absolute()), "the label file")
        pairs = found.items() if isinstance(found, dict) else None
        rows = list(pairs or ((label, "") for label in (found if type(found) is list else [])))
    elif format:
        rows = _labels_in_table(path)
    else:
        rows = _labels_in_text(path)
    labels: dict[str, str] = {}
    for label, meaning in rows:
        if not isinstance(label, str) or not isinstance(meaning, str):
            raise ArgumentError(f"{path} must hold a list of labels, or map each to its meaning.")
        label, meaning = " ".join(label.split()), meaning.strip()
        if re.search(r"[\x00-\x1f]", label):
            raise ArgumentError(f"The label {quoted(label)} in {path} holds a control character.")
        if not label:
            raise ArgumentError(f"{path} has a meaning with no label: {quoted(meaning)}.")
        if labels.setdefault(label, meaning) != meaning:
            raise ArgumentError(f"{path} gives the label {quoted(label)} two meanings. Keep one.")
    if len(labels) < 2:
        raise ArgumentError(
            f"{path} holds {counted(len(labels), 'label')}. Write two or more, one to a line."
        )
    return labels


def _labels_in_text(path: Path) -> list[tuple[str, str]]:
    lines = [line.strip() for line in read_text(path, "the label file").split("\n") if line.strip()]
    if all(map(_BULLET.match, lines)):
        lines = [_BULLET.sub("", line) for line in lines]
    starts = [line.partition(": ")[0] for line in lines if ": " in line]
    # Where the starts repeat, as in "Card: lost" and "Card: stolen", the colon is the label's own.
    has_colons = len(set(starts)) == len(starts) > 0 and "\t" not in "".join(lines)
    if has_colons and len(starts) < len(lines):
        raise ArgumentError(
            f"Only some lines of {path} have a colon, which may start a meaning or be part of a "
            f"label. {_LABEL_TABLE}"
        )
    if lines and re.match(r"labels?\s*($|[\t,;:])", lines[0], re.IGNORECASE):
        raise ArgumentError(f"{path} starts with a header. Delete it, or name the file .csv.")
    return [line.partition(": " if has_colons else "\t")[::2] for line in lines]


def _labels_in_table(path: Path) -> list[tuple[str, str]]:
    names, rows = _cells(path, ["label"])
    folded = list(map(fold, names))
    if folded == ["label"]:
        return [(label, "") for (label,) in rows]
    if not folded.count("label") == folded.count("meaning") == 1:
        raise ArgumentError(f"The header of {path} is {listed(names)}. {_LABEL_TABLE}")
    return [(row[folded.index("label")], row[folded.index("meaning")]) for row in rows]


def _cells(path: Path, wanted: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    from rowpack.tables.opening import open_table
    from rowpack.tables.values import as_text

    with open_table(path, wanted=wanted) as source:
        columns = ([as_text(each).to_pylist() for each in b.columns] for b in source.batches())
        rows = [[cell or "" for cell in row] for each in columns for row in zip(*each, strict=True)]
        return source.names, rows
