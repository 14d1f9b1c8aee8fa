"""Progress on stderr: a bar in a terminal or a notebook, and a line now and then in a log."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar, Literal

from rowpack import limits

if TYPE_CHECKING:
    import rich.progress

Unit = Literal["rows", "bytes", "percent"]

_BAR_WIDTH = 20
_SECONDS_BETWEEN_DRAWS = 0.25
#: Work that is not counted in rows gets this many lines in a log, however long it takes.
_LINES = 5


class Progress:
    """Shows one piece of work at a time. With `wanted=None`, only to someone who is watching."""

    #: All bars share one display, since a second would draw over the first.
    _display: "ClassVar[rich.progress.Progress | None]" = None

    def __init__(self, wanted: bool | None) -> None:
        # rich draws in a notebook only through ipywidgets, which a user may not have.
        self._in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        # A live display wraps stderr, and before rich 15 the wrapper denies being a terminal.
        in_terminal = bool(Progress._display) or (sys.stderr is not None and sys.stderr.isatty())
        self._is_watched = self._in_notebook or in_terminal
        self._is_on = self._is_watched if wanted is None else wanted
        self._task: rich.progress.TaskID | None = None
        self._title, self._total, self._done, self._detail = "", 0, 0, ""
        #: What the whole run has spent and failed, shown beside each piece of its work.
        self.totals = ""
        self._unit: Unit = "rows"
        self._line_width = self._lines = 0
        self._due = 0.0

    def start(self, title: str, total: int, unit: Unit = "rows") -> None:
        self.close()
        self._title, self._total, self._done, self._detail = title, total, 0, ""
        self._unit, self._lines = unit, -1
        self._due = time.monotonic() + (0 if self._is_watched else limits.LOG_SECONDS)

    def advance(self, count: int) -> None:
        self._done += count
        if self._is_on and self._is_due():
            with suppress(OSError, ValueError):  # a closed stderr must not end the work
                self._draw()

    def show(self, done: int, detail: str = "") -> None:
        """Set the count outright, with a few words beside it."""
        if self._is_watched and detail != self._detail:
            self._due = 0.0
        self._detail = detail
        self.advance(done - self._done)

    def say(self, text: str) -> None:
        """Tell someone who is watching."""
        if self._is_on:
            self._redraw_line("")
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        self._redraw_line("")
        if self._task is not None and (display := Progress._display):
            display.remove_task(self._task)
            if not display.tasks:
                display.stop()
                Progress._display = None
        self._task = None

    def _is_due(self) -> bool:
        if self._is_watched or self._unit == "rows":
            return time.monotonic() >= self._due
        before, self._lines = self._lines, self._share(_LINES)
        return self._lines > before

    def _draw(self) -> None:
        pause = _SECONDS_BETWEEN_DRAWS if self._is_watched else limits.LOG_SECONDS
        self._due = time.monotonic() + pause
        count = ", ".join(filter(None, [f"{self._count()} {self._detail}".rstrip(), self.totals]))
        if self._is_watched and not self._in_notebook:
            display = Progress._display = Progress._display or _open_display()
            if self._task is None:
                self._task = display.add_task(self._title, total=self._total, count=count)
            display.update(self._task, completed=self._done, count=count)
        else:
            line = f"{self._title} [{'#' * self._share(_BAR_WIDTH):<{_BAR_WIDTH}}] {count}"
            (self._redraw_line if self._in_notebook else self.say)(line)

    def _count(self) -> str:
        if self._unit == "rows":
            return f"{self._done:,}/{self._total:,} rows"
        if self._unit == "bytes" and self._is_watched:
            return f"{self._done / 1e6:,.1f}/{self._total / 1e6:,.1f} MB"
        return f"{self._share(100)}%"

    def _share(self, whole: int) -> int:
        return min(whole * self._done // max(self._total, 1), whole)

    def _redraw_line(self, text: str) -> None:
        if text or self._line_width:
            print(text.ljust(self._line_width), end="\r", file=sys.stderr, flush=True)
            self._line_width = len(text)


def _open_display() -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}", markup=False),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=120,
    )
    display.start()
    return display
