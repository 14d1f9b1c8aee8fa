"""`rowpack tune`."""

import json
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowpack.cli.answers import split_list
from rowpack.cli.console import Status, stderr
from rowpack.cli.files import ReadFlags
from rowpack.cli.flags import flag
from rowpack.cli.groups import with_groups
from rowpack.cli.job_flags import PackingFlags, QuestionFlags, build_job
from rowpack.cli.model_flags import ModelFlags
from rowpack.cli.run_flags import Input, LimitFlags
from rowpack.errors import ArgumentError, Interrupted, RowpackError

if TYPE_CHECKING:
    from rowpack.quality.tune import Design


def register(app: typer.Typer) -> None:
    app.command()(with_groups(tune))


def _flag(text: str, metavar: str | None, *names: str) -> Any:
    return flag("Tuning", text, metavar, *names)


@dataclass(frozen=True)
class DesignFlags:
    truth: Annotated[
        str | None, _flag("The column of right answers, or FIELD=COLUMN,... for several.", "NAME")
    ] = None
    sample: Annotated[int | None, _flag("Rows to ask. Default: 512, or 96 locally.", "N")] = None
    sizes: Annotated[
        str | None, _flag("Pack sizes to try. Default: 2,4,8 ... 64, or up to 16 locally.", "A,B")
    ] = None
    tolerance: Annotated[float, _flag("The loss to accept. Default: 0.02.", "SHARE")] = 0.02

    def design(self) -> "Design":
        from rowpack.quality.tune import Design

        truth = None if self.truth is None else _truth(self.truth)
        sizes = None if self.sizes is None else _sizes(self.sizes)
        return Design(truth=truth, sample=self.sample, sizes=sizes, tolerance=self.tolerance)


def tune(
    input: Input,
    question: QuestionFlags,
    model: ModelFlags,
    design: DesignFlags,
    report: Annotated[str | None, _flag("Write the evidence as an HTML page.", "FILE")] = None,
    as_json: Annotated[bool, _flag("Print the result as JSON.", None, "--json")] = False,
    output: Annotated[
        str,
        _flag(
            "The real run's output, to share its store. It is not written.",
            "FILE",
            "--output",
            "-o",
        ),
    ] = "-",
    *,
    limits: LimitFlags,
    packing: PackingFlags,
    read: ReadFlags,
) -> None:
    """Find the largest pack size that does not change the answers.

    A sample is asked singly, singly again, and in ever larger packs. The cost is shown first.
    The single answers stay in the store for the real run, and the same command again is free.

    \b
    Example:
      rowpack tune reviews.csv -p 'Positive or negative?\\n{text}' \\
        --choices positive,negative --truth label --report tune.html
    """
    from rowpack.quality.report import page_path

    if report is None and output.lower().endswith((".html", ".htm")):
        report, output = output, "-"  # no table is written as HTML, so the page is meant
    page = report and page_path(report)
    job = build_job(question, packing, model.build())
    options = limits.options(output=output, read=read.options())
    store = options.store_path(None if input == "-" else Path(input))
    quoted = shlex.quote(str(store))
    try:
        tuning = job._tune(input, design.design(), replace(options, store=store), stderr.print)
    except RowpackError as error:
        if error.partial is None or not error.partial.usage.calls:
            raise
        stderr.print(str(error.partial))
        stderr.print("Interrupted." if isinstance(error, Interrupted) else f"rowpack: {error}")
        stderr.print(f"The answers so far are saved in {quoted}. The same command again resumes.")
        raise typer.Exit(Status.STOPPED) from None
    typer.echo(json.dumps(tuning.to_dict(), indent=2) if as_json else str(tuning))
    if page:
        tuning.save(page)
    stderr.print(
        f"To use this size and the single answers, run with: --rows-per-prompt "
        f"{tuning.rows_per_prompt} --store {quoted}"
    )
    stderr.print(f"Wrote {page}." if page else f"For charts, run: rowpack report {quoted}")


def _truth(text: str) -> str | dict[str, str]:
    items = split_list(text)
    if len(items) <= 1 and "=" not in text:
        return items[0] if items else text
    pairs = (item.partition("=") for item in items)
    return {name.strip(): (column or name).strip() for name, _, column in pairs}


def _sizes(text: str) -> list[int]:
    try:
        return [int(item) for item in split_list(text)]
    except ValueError:
        raise ArgumentError(f"--sizes takes whole numbers, as in 5,10,20; not {text!r}.") from None
