"""Asking through a provider's batch API, in waves."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rowpack.errors import ConfigurationError
from rowpack.running.options import Options
from rowpack.running.session import Session
from rowpack.running.store.opened import OpenStore
from rowpack.running.task import Task
from rowpack.tables import Source


@contextmanager
def store_path(task: Task, options: Options, source: Source) -> Iterator[Path | None]:
    yield options.store_path(source.path)


async def ask_in_batches(session: Session) -> bool:
    raise ConfigurationError("Batches are not available.", "batch")


def refuse_if_pending(session: Session) -> None:
    return


def describe(store: OpenStore) -> list[str]:
    return []
