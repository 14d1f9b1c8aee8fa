"""Jobs whose answer is too much for one request, so that every row is asked in several parts.

Each part has its own keys and outcomes in the store, so a part that is paid for is never asked
again. A row's answer is its parts' JSON objects joined, once it has them all.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from rowpack.packing.rows import RowError
from rowpack.running.answers import Answers
from rowpack.running.store.opened import OpenStore
from rowpack.running.store.records import SKIPPED, Outcome, variant


def part_keys(keys: list[bytes], part: int) -> list[bytes]:
    if not part:
        return keys
    return [key if key == SKIPPED else variant(key, f"part {part}") for key in keys]


def answers_of(
    store: OpenStore, run: int, keys: list[bytes], absent: RowError, spend: dict[int, Any]
) -> Answers:
    """Some rows' outcomes over all the parts of a run."""
    parts = store.runs.all(id=str(run))[0].settings.get("parts", 1)
    found = [store.ledger.standing(part_keys(keys, part), run) for part in range(parts)]
    if parts == 1:
        return Answers(keys, found[0], absent, spend)
    rows = [[outcome for outcome in row if outcome] for row in zip(*found, strict=True)]
    texts = list(map(_joined, rows))
    outcomes = [_outcome(row, text, parts) for row, text in zip(rows, texts, strict=True)]
    answers = Answers(keys, outcomes, absent, spend)
    # A run that stops early still hands over the parts that it has paid for.
    answers.shown = pa.array(texts, pa.string())
    return answers


def _joined(known: Sequence[Outcome]) -> str | None:
    texts = [outcome.verdict[1:-1] for outcome in known if isinstance(outcome.verdict, str)]
    return f"{{{','.join(texts)}}}" if texts and len(texts) == len(known) else None


def _outcome(known: Sequence[Outcome], text: str | None, parts: int) -> Outcome | None:
    if text is None:
        return next((outcome for outcome in known if isinstance(outcome.verdict, RowError)), None)
    if len(known) < parts:
        return None
    return max(known, key=lambda outcome: outcome.call.id)._replace(verdict=text)
