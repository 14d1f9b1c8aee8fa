"""`rowpack run`, `preview` and `tune`. They share their flags, so one can stand for another."""

import json
import shlex
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import typer

from rowpack.cli.console import ExitStatus, harmless, stderr
from rowpack.cli.flags import Panel, flag, split_list
from rowpack.cli.job_flags import PackingFlags, PromptFlags
from rowpack.cli.model_flags import ModelFlags
from rowpack.cli.overrides import JobPath, Overrides
from rowpack.cli.reporting import Prepared, SummaryPath, run_and_report
from rowpack.cli.run_flags import (
    Input,
    LimitFlags,
    Output,
    ReadFlags,
    RunFlags,
    WriteFlags,
    table_of,
)
from rowpack.errors import ArgumentError, Interrupted, RowpackError

if TYPE_CHECKING:
    from rowpack.quality.tune import Design


Truth = Annotated[
    str | None,
    flag(Panel.SCORING, "The column of right answers, or FIELD=COLUMN,... for several.", "NAME"),
]


def run(
    context: typer.Context,
    inputs: Input,
    job_file: JobPath = None,
    *,
    prompt: PromptFlags,
    model: ModelFlags,
    output: Output = "-",
    summary: SummaryPath = None,
    truth: Truth = None,
    limits: LimitFlags,
    how: RunFlags,
    packing: PackingFlags,
    read: ReadFlags,
    write: WriteFlags,
) -> None:
    """Ask a model about every row of a table, and write the table with the answers.

    The same command again resumes, and asks only for rows that have no answer.

    \b
    Examples:
      rowpack run reviews.csv --job job.toml
      rowpack run reviews.csv -p 'Positive or negative?\\n{text}' \\
        --choices positive,negative -o labelled.csv
      rowpack run mail.parquet --prompt-file ask.txt --tags sender,amount:float \\
        -m openai/gpt-6-luna --batch --max-cost 5 -o mail-out.parquet

    \b
    Exit status: 0 every row answered; 1 stopped; 2 bad usage or input;
    3 finished, but some rows failed; 4 a batch is still pending.
    """

    def prepare() -> Prepared:
        given = Overrides(context, job_file)
        job = given.job(prompt, packing, model)
        options = given.options(
            limits, read, write, **vars(how), output=output, truth=truth and _truth(truth)
        )
        return options, lambda: job._run(table_of(inputs), options)

    run_and_report(prepare, summary, [*inputs, job_file])


def preview(
    context: typer.Context,
    inputs: Input,
    job_file: JobPath = None,
    *,
    prompt: PromptFlags,
    model: ModelFlags,
    output: Output = "-",
    summary: SummaryPath = None,
    truth: Truth = None,
    limits: LimitFlags,
    how: RunFlags,
    packing: PackingFlags,
    read: ReadFlags,
    write: WriteFlags,
) -> None:
    """Show the first request, and the calls, tokens and dollars to expect.

    It takes the flags of `rowpack run`, needs no key, and sends and writes nothing.

    \b
    Example:
      rowpack preview reviews.csv -p 'Positive or negative?\\n{text}' \\
        --choices positive,negative -m openai/gpt-6-luna
    """
    given = Overrides(context, job_file)
    job = given.job(prompt, packing, model)
    options = given.options(
        limits, read, write, **vars(how), output=output, truth=truth and _truth(truth)
    )
    typer.echo(harmless(str(job._preview(table_of(inputs), options))))


@dataclass(frozen=True)
class DesignFlags:
    truth: Annotated[
        str | None,
        flag(Panel.TUNING, "The column of right answers, or FIELD=COLUMN,... for several.", "NAME"),
    ] = None
    sample: Annotated[
        int | None, flag(Panel.TUNING, "Rows to ask. Default: 512, or 96 locally.", "N")
    ] = None
    sizes: Annotated[
        str | None,
        flag(Panel.TUNING, "Pack sizes to try. Default: 2,4,8 ... 64, or up to 16 locally.", "A,B"),
    ] = None
    tolerance: Annotated[
        float, flag(Panel.TUNING, "The loss to accept. Default: 0.02.", "SHARE")
    ] = 0.02

    def design(self) -> "Design":
        from rowpack.quality.tune import Design

        truth = None if self.truth is None else _truth(self.truth)
        sizes = None if self.sizes is None else _sizes(self.sizes)
        return Design(truth=truth, sample=self.sample, sizes=sizes, tolerance=self.tolerance)


def tune(
    context: typer.Context,
    inputs: Input,
    job_file: JobPath = None,
    *,
    prompt: PromptFlags,
    model: ModelFlags,
    design: DesignFlags,
    report: Annotated[
        str | None, flag(Panel.TUNING, "Write the evidence as an HTML page.", "FILE")
    ] = None,
    as_json: Annotated[
        bool, flag(Panel.TUNING, "Print the result as JSON.", None, "--json")
    ] = False,
    output: Annotated[
        str,
        flag(
            Panel.TUNING,
            "The real run's output, to share its store. It is not written.",
            "FILE",
            "--output",
            "-o",
        ),
    ] = "-",
    limits: LimitFlags,
    packing: PackingFlags,
    read: ReadFlags,
) -> None:
    """Find the cheapest pack size and wire that do not change the answers.

    A sample is asked singly, then in ever larger packs. The cost is shown first, and
    --max-cost makes the sample smaller to fit.
    The single answers stay in the store for the real run, and the same command again is free.

    \b
    Example:
      rowpack tune reviews.csv -p 'Positive or negative?\\n{text}' \\
        --choices positive,negative --truth label --report tune.html
    """
    from rowpack.quality.report import page_path
    from rowpack.tables.finding import path_of

    if report is None and output.lower().endswith((".html", ".htm")):
        report, output = output, "-"  # no table is written as HTML, so the page is meant
    page = report and page_path(report)
    given = Overrides(context, job_file)
    job, table = given.job(prompt, packing, model), table_of(inputs)
    options = given.options(limits, read, output=output)
    store = options.store_path(path_of(table))
    quoted = shlex.quote(str(store))
    try:
        tuning = job._tune(table, design.design(), replace(options, store=store), stderr.print)
    except RowpackError as error:
        if error.partial is None or not error.partial.usage.calls:
            raise
        stderr.print(str(error.partial))
        stderr.print("Interrupted." if isinstance(error, Interrupted) else f"rowpack: {error}")
        stderr.print(f"The answers so far are saved in {quoted}. The same command again resumes.")
        raise typer.Exit(ExitStatus.STOPPED) from None
    typer.echo(json.dumps(tuning.to_dict(), indent=2) if as_json else str(tuning))
    if page:
        tuning.save(page)
    wire = "" if tuning.wire == "auto" else f" --wire {tuning.wire}"
    stderr.print(
        f"To use this size and the single answers, run with: --rows-per-prompt "
        f"{tuning.rows_per_prompt}{wire} --store {quoted}"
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
