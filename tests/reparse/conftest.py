import pyarrow.parquet as pq
import pytest

from tables.conftest import command, convert, folder, read, save  # noqa: F401


@pytest.fixture
def reparse(command):  # noqa: F811
    """Returns the output's columns, and how the command ended."""

    def reparse(flags, **options):
        done = command("reparse", *flags.split(), "-o", "out.parquet", **options)
        assert done.status in (0, 3), done.stderr
        return pq.read_table("out.parquet").to_pydict(), done

    return reparse


@pytest.fixture
def small_batches(set_limits):
    set_limits(BATCH_BYTES=200, BLOCK_BYTES=200, WORKER_BYTES=200, BATCH_ROWS=2)
