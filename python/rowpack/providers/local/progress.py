"""Showing how far a download or a conversion has come, on stderr."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich import progress
from rich.console import Console

#: Takes how much is done, and how much there is.
Report = Callable[[int, int], None]

_LINES = 5


class Abandoned(Exception):
    """Nobody waits for this work any more."""


class Watcher:
    """Shows each step of a thread's work, and ends the work once it is `abandoned`."""

    def __init__(self) -> None:
        self.abandoned = threading.Event()

    def check(self) -> None:
        if self.abandoned.is_set():
            raise Abandoned

    @contextmanager
    def step(self, title: str, in_bytes: bool = False) -> Iterator[Report]:
        # While a rich display is live, it stands in for stderr, and a bar can only join it by
        # using its console. A second console would draw over it.
        console = getattr(sys.stderr, "_FileProxy__console", None) or Console(stderr=True)
        can_draw = console.is_interactive and not console.is_jupyter
        with _bar(console, title, in_bytes) if can_draw else _lines(title) as show:

            def report(done: int, total: int) -> None:
                self.check()
                if total:
                    show(done, total)

            yield report


@contextmanager
def _bar(console: Console, title: str, in_bytes: bool) -> Iterator[Report]:
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn() if in_bytes else progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def _lines(title: str) -> Iterator[Report]:
    """For logs and notebooks: a few lines that are never redrawn."""
    shown = -1

    def show(done: int, total: int) -> None:
        nonlocal shown
        if (filled := min(_LINES, _LINES * done // total)) > shown:
            shown = filled
            with suppress(OSError, ValueError):
                bar = ("####" * filled).ljust(4 * _LINES)
                print(f"{title} [{bar}] {100 * filled // _LINES}%", file=sys.stderr, flush=True)

    yield show
