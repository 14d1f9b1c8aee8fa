"""The flags that say how a run goes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowpack.cli.console import stderr
from rowpack.cli.flags import flag

if TYPE_CHECKING:
    from rowpack.running.arguments import Options

Input = Annotated[
    str,
    typer.Argument(
        metavar="INPUT",
        help="A CSV, TSV, Excel, JSON, JSONL, Parquet or Arrow file, or - for stdin.",
        show_default=False,
    ),
]
Output = Annotated[
    str, flag("Running", "The file to write. Default: stdout.", "FILE", "--output", "-o")
]


def _flag(text: str, metavar: str | None, *names: str) -> Any:
    return flag("Running", text, metavar, *names)


@dataclass(frozen=True)
class LimitFlags:
    """What every command that sends requests has."""

    store: Annotated[
        Path | None, _flag("Where replies are kept. Default: OUTPUT.rowpack.", "FILE")
    ] = None
    max_cost: Annotated[float | None, _flag("Never spend more than this.", "DOLLARS")] = None
    concurrency: Annotated[int | None, _flag("Requests in flight. Default: adapts.", "N")] = None
    rpm: Annotated[float | None, _flag("The most requests per minute.", "N")] = None
    tpm: Annotated[float | None, _flag("The most tokens per minute.", "N")] = None
    retries: Annotated[int, _flag("Tries after a 429 or a server's fault. Default: 6.", "N")] = 6
    progress: Annotated[bool, _flag("Show progress on stderr.", None)] = True

    def options(self, **more: Any) -> "Options":
        from rowpack.running.arguments import Options

        return Options(**vars(self), **more, notify=stderr.print)


@dataclass(frozen=True)
class RunFlags:
    batch: Annotated[bool, _flag("Use the provider's batch API.", None, "--batch")] = False
    wait: Annotated[bool, _flag("Wait for the batch, or submit it and return.", None)] = True
    finish_live: Annotated[
        int, _flag("Ask live once a batch leaves this many rows or fewer.", "N")
    ] = 0
    audit: Annotated[float, _flag("Ask this share of rows again alone, as in 0.02.", "SHARE")] = 0.0
    diagnostics: Annotated[
        bool, flag("New columns", "Add each row's tokens and pack.", None, "--diagnostics")
    ] = False
