"""Compare parse_rowpack_tags with its plain Python reference, on your own replies."""

import argparse
import csv
import io
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rowpack
from rowpack import reference

_ROW = re.compile(r"<\s*+row[_-]?([0-9]{1,4})", re.IGNORECASE)
_CLOSER = re.compile(r"</(?!(?i:row)[_-]?[0-9])([A-Za-z][A-Za-z0-9_.-]*+)>")
_MOST_TAGS = 20
_SHOWN = 5


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def _texts(path: Path) -> Iterator[str]:
    text = path.read_text("utf-8-sig")
    match path.suffix.lower():
        case ".json":
            return _strings(json.loads(text))
        case ".jsonl" | ".ndjson":
            return _strings([json.loads(line) for line in text.split("\n") if line.strip()])
        case ".csv":
            csv.field_size_limit(len(text))
            return _strings(list(csv.reader(io.StringIO(text))))
    return _strings(text)


def _seconds(module: Any, replies: list[tuple[str, int]], tags: list[str]) -> float:
    parse, start = module.parse_rowpack_tags, time.perf_counter()
    for text, m in replies:
        parse(text, tags, m)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser("python -m rowpack.reference", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="JSON, JSON lines, CSV or one reply")
    parser.add_argument("--tags", help="names with commas between; by default, the commonest")
    options = parser.parse_args()
    replies = []
    for path in options.files:
        try:
            numbered = [(text, _ROW.findall(text)) for text in _texts(path)]
        except (OSError, ValueError, RecursionError, csv.Error) as error:
            parser.error(f"{path} cannot be read as UTF-8 text, JSON or CSV: {error}")
        replies += [(text, max(1, *map(int, rows))) for text, rows in numbered if rows]
    seen = Counter(name for text, _ in replies for name in _CLOSER.findall(text))
    tags = options.tags.split(",") if options.tags else list(dict(seen.most_common(_MOST_TAGS)))
    if not (replies and tags):
        parser.error("No text has tags in rows, as <row_1><label>good</label></row_1> has.")
    try:
        ours, theirs = (_seconds(module, replies, tags) for module in (rowpack, reference))
    except rowpack.RowpackError as error:
        parser.error(str(error))
    differing = [
        text
        for text, m in replies
        if rowpack.parse_rowpack_tags(text, tags, m) != reference.parse_rowpack_tags(text, tags, m)
    ]
    print(f"Replies: {len(replies):,}. Tags: {', '.join(tags)}.")
    print(f"Read differently: {len(differing):,}.", *map(ascii, differing[:_SHOWN]), sep="\n")
    print(
        f"rowpack took {ours * 1e3:,.2f} ms, and the reference {theirs / ours:.1f} times as long."
    )
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
