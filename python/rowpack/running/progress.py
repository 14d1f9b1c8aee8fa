"""The progress bar, on stderr."""

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_BAR_WIDTH = 20
_SECONDS_BETWEEN_DRAWS = 0.25
_SECONDS_BETWEEN_LINES = 10.0


class Meter:
    """A bar in a terminal or a notebook. In a log, if asked for, a line now and then."""

    def __init__(self, wanted: bool | None) -> None:
        # rich draws in a notebook only through ipywidgets, which a user may not have.
        self._in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        self._line_width = 0
        is_live = self._in_notebook or (sys.stderr is not None and sys.stderr.isatty())
        self._is_on = is_live if wanted is None else wanted
        self._has_bar = is_live
        self._bar: tuple[Progress, TaskID] | None = None
        self._label, self._total, self._done, self._detail = "", 0, 0, ""
        self._due = 0.0

    def start(self, label: str, total: int) -> None:
        self.close()
        self._label, self._total, self._done, self._detail = label, total, 0, ""
        self._due = time.monotonic() + (0 if self._has_bar else _SECONDS_BETWEEN_LINES)

    def advance(self, rows: int) -> None:
        self._done += rows
        if self._is_on and time.monotonic() >= self._due:
            self._draw()

    def show(self, done: int, detail: str) -> None:
        """Set the count outright, with a few words beside it."""
        self._detail = detail
        self._due = 0.0 if self._has_bar else self._due
        self.advance(done - self._done)

    def say(self, text: str) -> None:
        """Tell someone who is watching."""
        if self._is_on:
            self._redraw_line("")
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        self._redraw_line("")
        if self._bar is not None:
            self._bar[0].stop()
            self._bar = None

    def _draw(self) -> None:
        pause = _SECONDS_BETWEEN_DRAWS if self._has_bar else _SECONDS_BETWEEN_LINES
        self._due = time.monotonic() + pause
        if self._in_notebook:
            self._redraw_line(self._line())
        elif self._has_bar:
            bar, task = self._bar = self._bar or self._open()
            bar.update(task, completed=self._done, detail=self._detail)
        else:
            self.say(self._line())

    def _line(self) -> str:
        filled = "#" * min(_BAR_WIDTH * self._done // max(self._total, 1), _BAR_WIDTH)
        count = f"{self._done:,}/{self._total:,} rows"
        return f"{self._label} [{filled:<{_BAR_WIDTH}}] {count} {self._detail}".rstrip()

    def _redraw_line(self, text: str) -> None:
        if text or self._line_width:
            print(text.ljust(self._line_width), end="\r", file=sys.stderr, flush=True)
            self._line_width = len(text)

    def _open(self) -> "tuple[Progress, TaskID]":
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            speed_estimate_period=120,
        )
        bar.start()
        return bar, bar.add_task(self._label, total=self._total, completed=self._done, detail="")
