import io
import sys
from typing import NamedTuple

import pyarrow as pa
import pytest

from rowpack.cli.app import main
from rowpack.tables import ReadOptions, WriteOptions, open_table, open_writer


class Done(NamedTuple):
    status: int
    stdout: bytes
    stderr: str


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def save(folder):
    """Write text or bytes to a file, and return its name."""

    def save(content, name="in.csv"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.fixture
def read():
    """A table's rows, as dicts."""

    def read(table, wanted=(), **options):
        with open_table(table, ReadOptions(**options), wanted) as source:
            count = source.count()
            rows = [row for batch in source.batches() for row in batch.to_pylist()]
        assert len(rows) == count
        return rows

    return read


@pytest.fixture
def convert():
    """Copy a table to a file, and return the writer."""

    def convert(table, target, **options):
        with open_table(pa.table(table) if isinstance(table, dict) else table) as source:
            writer = open_writer(target, source.schema(), WriteOptions(**options), source)
            with writer:
                for batch in source.batches():
                    writer.write(batch)
        return writer

    return convert


@pytest.fixture
def command(monkeypatch, capsysbinary):
    """Run the command in this process, which is many times quicker than starting one."""
    monkeypatch.setenv("ROWPACK_DEBUG", "1")

    def command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["rowpack", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit:
            main()
        stdout, stderr = capsysbinary.readouterr()
        return Done(exit.value.code or 0, stdout, stderr.decode())

    return command
