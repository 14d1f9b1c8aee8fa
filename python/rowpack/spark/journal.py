"""A batch's two files in the store folder. Each has one writer, so a network file system will do.

`NAME.jsonl` gets a line as each reply arrives. `NAME.parquet` comes when the batch is done, and
holds every row's outcome, found or asked for. It only saves time: the lines are the record.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowpack.exchange import Reply
from rowpack.packing.rows import RowError, Verdict
from rowpack.running.store.records import Call, Outcome
from rowpack.usage import Usage, usage_of

Outcomes = dict[bytes, Outcome]

_SECONDS_BETWEEN_SYNCS = 1.0
_USAGE = [each.name for each in fields(Usage)]


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None
        self._usage = Usage()
        self._synced = 0.0

    def add(
        self, call: Call, keys: Sequence[bytes], verdicts: Sequence[Verdict | None], reply: Reply
    ) -> None:
        usage = usage_of(reply)
        line = {
            **call._asdict(),
            **asdict(usage),
            "keys": [key.hex() for key in keys],
            "verdicts": verdicts,
            "reply": reply.text,
        }
        self._file = self._file or self._path.with_suffix(".jsonl").open("xb")
        self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()
        self._usage += usage
        # A flushed line outlives its process. Syncing makes it outlive its machine.
        if time.monotonic() - self._synced > _SECONDS_BETWEEN_SYNCS:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # `add` has reported it
                self._file.close()

    def seal(self, outcomes: Mapping[bytes, Outcome]) -> None:
        encode = cache(json.dumps)
        columns = {
            "key": pa.array(outcomes, pa.binary()),
            "verdict": pa.array([encode(each.verdict) for each in outcomes.values()], pa.string()),
            "call": pa.array([encode(each.call) for each in outcomes.values()], pa.string()),
            "place": pa.array([each.place for each in outcomes.values()], pa.int32()),
        }
        table = pa.table(columns, metadata={"usage": json.dumps(asdict(self._usage))})
        partial = self._path.with_suffix(".partial")
        with suppress(OSError):
            with partial.open("wb") as file:
                pq.write_table(
                    table, file, use_dictionary=["verdict", "call"], write_page_checksum=True
                )
            partial.replace(self._path.with_suffix(".parquet"))


def read_outcomes(path: Path, wanted: pa.Array) -> Iterator[tuple[bytes, Outcome]]:
    """What one batch's files hold for the keys in `wanted`."""
    try:
        with _sealed(path) as file:
            keys = file.read(["key"], use_threads=False)["key"]
            if not pc.any(is_wanted := pc.is_in(keys, wanted)).as_py():
                return
            rows = file.read(use_threads=False).filter(is_wanted).to_pydict()
    except (OSError, pa.ArrowException):
        yield from _outcomes_in_lines(path, set(wanted.to_pylist()))
        return
    read_call = cache(lambda text: Call(*json.loads(text)))
    read_verdict = cache(lambda text: _verdict(json.loads(text)))
    for key, verdict, call, place in zip(*rows.values(), strict=True):
        yield key, Outcome(read_verdict(verdict), read_call(call), place)


def read_usage(path: Path) -> Usage:
    with suppress(OSError, pa.ArrowException), _sealed(path) as file:
        return Usage(**json.loads(file.schema_arrow.metadata[b"usage"]))
    return sum((Usage(*(line[name] for name in _USAGE)) for line in _lines(path)), Usage())


def _sealed(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(path.with_suffix(".parquet"), page_checksum_verification=True)


def _outcomes_in_lines(path: Path, wanted: set[bytes]) -> Iterator[tuple[bytes, Outcome]]:
    for line in _lines(path):
        call = Call(*(line[name] for name in Call._fields))
        pairs = zip(map(bytes.fromhex, line["keys"]), line["verdicts"], strict=True)
        for place, (key, verdict) in enumerate(pairs):
            if verdict is not None and key in wanted:
                yield key, Outcome(_verdict(verdict), call, place)


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), path.with_suffix(".jsonl").open("rb") as file:
        for text in file:
            try:
                line = json.loads(text)
            except ValueError:  # its writer was killed in the middle, or is still at it
                continue
            yield line


def _verdict(stored: str | list[str]) -> Verdict:
    return stored if isinstance(stored, str) else RowError(*stored)
