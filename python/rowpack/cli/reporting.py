"""Telling how a run ended: in words, in a summary file, and by the exit status."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from rowpack.cli.console import ExitStatus, stderr
from rowpack.cli.flags import Panel, flag
from rowpack.errors import ArgumentError, Interrupted, RowpackError, shell_word
from rowpack.files import hold
from rowpack.options import Options
from rowpack.outputs import OutputFile
from rowpack.storage import label_of, local_path, real_name
from rowpack.usage import Usage

if TYPE_CHECKING:
    from rowpack.run.result import Run

SummaryPath = Annotated[
    Path | None, flag(Panel.RUNNING, "Write how the run ended, as JSON.", "FILE", "--summary")
]
#: A run's options, and what starts it.
Prepared = tuple[Options, Callable[[], "Run"]]


def run_and_report(
    prepare: Callable[[], Prepared], summary: Path | None, reads: Sequence[str | Path | None]
) -> NoReturn:
    """`reads` are the files that the command was given, which a summary must not replace."""
    from rowpack.run.places import store_path

    file = _SummaryFile(summary)
    file.refuse(reads)
    try:
        options, start = prepare()
        file.refuse([options.output, store_path(options, None)])
        file.begin()
        run = start()
    except (Exception, KeyboardInterrupt) as error:
        file.end(getattr(error, "partial", None), error)
        if not isinstance(error, RowpackError) or not _has_something_to_show(error):
            raise
        stderr.print(error.partial.outcome())
        stderr.print("Interrupted." if isinstance(error, Interrupted) else f"rowpack: {error}")
        store = shell_word(str(error.partial.store))
        stderr.print(
            f"The answers so far are saved in {store}. Run the same command again to resume, "
            f"or export them with: rowpack status {store} -o FILE"
        )
        raise typer.Exit(ExitStatus.STOPPED) from None
    stderr.print(run.outcome())
    file.end(run, None)
    if run.pending:
        stderr.print("The batch is pending. Run the same command again to collect it.")
        raise typer.Exit(ExitStatus.PENDING)
    wrote = "" if options.output == "-" else f"Wrote {label_of(options.output)}. "
    may_mend = bool(run.failures.keys() - {"refusal"})
    again = " Run the same command again to retry the failed rows." * may_mend
    stderr.print(f"{wrote}The replies are kept in {run.store}.{again}")
    has_gaps = run.failed or run.failed_in_output or run.lacks_files
    raise typer.Exit(ExitStatus.ROWS_FAILED if has_gaps else ExitStatus.OK)


def _has_something_to_show(error: RowpackError) -> bool:
    """Bad usage that was found before any call, or a stop with nothing gained, is just an error."""
    run = error.partial
    if run is None or (isinstance(error, ArgumentError) and not run.usage.calls):
        return False
    return bool(run.answered or run.usage.input_tokens or run.pending)


class _SummaryFile:
    def __init__(self, path: Path | None) -> None:
        self._path = path and local_path(path, "--summary")
        self._held = ExitStack()

    def refuse(self, others: Sequence[Any]) -> None:
        path, self._path = self._path, None
        if path is None:
            return
        if str(path) == "-" or (path.exists() and not path.is_file()):
            raise ArgumentError("--summary takes the name of an ordinary file.")
        for other in filter(None, others):
            if real_name(other) == real_name(path):
                raise ArgumentError(f"--summary would write over {other}. Name another file.")
        self._path = path

    def begin(self) -> None:
        """A run that is killed must not leave the last one's success behind."""
        try:
            self._write("running", None, None)
            if self._path:
                with suppress(BlockingIOError):
                    self._held.enter_context(hold(self._path))
        except OSError as error:
            raise ArgumentError(f"Cannot write {self._path}: {error.strerror}.") from None

    def end(self, run: "Run | None", error: BaseException | None) -> None:
        state = "stopped" if error else "pending" if run and run.pending else "finished"
        self._held.close()
        try:
            self._write(state, run, error)
        except OSError:
            if error is None:  # or it would hide the first fault
                raise

    def _write(self, state: str, run: "Run | None", error: BaseException | None) -> None:
        if self._path is None:
            return
        try:
            hold(self._path).close()
        except BlockingIOError:
            stderr.print(f"{self._path} belongs to a run that is still going, and is left to it.")
            return
        except FileNotFoundError:
            pass
        from rowpack.plan.answers import RowCounts
        from rowpack.run.summary import ending, summarize

        if run is None:
            summary = summarize(state, RowCounts(), Usage(), ending(0, {}, error))
        else:
            ended = ending(run.retries, run.asked_again, error)
            summary = summarize(state, run.counts, run.usage, ended)
        summary["notes"] = run.notes if run else []
        with OutputFile(self._path) as file:
            file.stream.write(f"{json.dumps(summary, indent=2)}\n".encode())
        for note in file.notes:
            stderr.print(note)
