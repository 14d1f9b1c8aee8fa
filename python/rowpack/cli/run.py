"""`rowpack run`, `preview` and `tune`. They share their flags, so one can stand for another."""

import json
from typing import Annotated, Any

import typer

from rowpack.cli.console import ExitStatus, harmless, stderr
from rowpack.cli.file_flags import Input, ReadFlags, WriteFlags, table_of
from rowpack.cli.flags import Panel, flag
from rowpack.cli.model_flags import ModelFlags
from rowpack.cli.option_flags import arguments_of, flags_for
from rowpack.cli.overrides import JobPath, Overrides, Verbose
from rowpack.cli.reporting import Prepared, SummaryPath, run_and_report
from rowpack.errors import Interrupted, RowpackError, shell_word
from rowpack.options import Entry, JobOptions, Options, TuneOptions

JobFlags = Annotated[dict[str, Any], flags_for(JobOptions, Entry.RUN)]
RunFlags = Annotated[dict[str, Any], flags_for(Options, Entry.RUN)]
TuneFlags = Annotated[dict[str, Any], flags_for(TuneOptions, Entry.TUNE)]
TuneRunFlags = Annotated[dict[str, Any], flags_for(Options, Entry.TUNE)]


def run(
    context: typer.Context,
    inputs: Input,
    job_file: JobPath = None,
    *,
    job: JobFlags,
    model: ModelFlags,
    how: RunFlags,
    summary: SummaryPath = None,
    verbose: Verbose = False,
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
    from rowpack.concurrency import run_sync
    from rowpack.run.result import Run
    from rowpack.run.whole_table import opened, run_table

    def prepare() -> Prepared:
        given = Overrides(context, job_file)
        spec, options = given.job(job, model), given.options(Entry.RUN, how, verbose, read, write)

        def start() -> Run:
            with opened(spec, table_of(inputs), options) as source:
                return run_sync(run_table(spec, source, options))

        return options, start

    run_and_report(prepare, summary, [*inputs, job_file])


def preview(
    context: typer.Context,
    inputs: Input,
    job_file: JobPath = None,
    *,
    job: JobFlags,
    model: ModelFlags,
    how: RunFlags,
    summary: SummaryPath = None,
    verbose: Verbose = False,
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
    from rowpack.run.whole_table import opened, preview_table

    given = Overrides(context, job_file)
    spec, options = given.job(job, model), given.options(Entry.RUN, how, verbose, read, write)
    with opened(spec, table_of(inputs), options) as source:
        typer.echo(harmless(str(preview_table(spec, source, options))))


def tune(
    context: typer.Context,
    inputs: Input,
    job_file: JobPath = None,
    *,
    job: JobFlags,
    model: ModelFlags,
    design: TuneFlags,
    report: Annotated[
        str | None, flag(Panel.TUNING, "Write the evidence as an HTML page.", "FILE")
    ] = None,
    as_json: Annotated[
        bool, flag(Panel.TUNING, "Print the result as JSON.", None, "--json")
    ] = False,
    how: TuneRunFlags,
    verbose: Verbose = False,
    read: ReadFlags,
) -> None:
    """Find the cheapest pack size and wire that do not change the answers.

    A sample is asked singly, then in ever larger packs. The cost is shown first, and
    --max-cost makes the sample smaller to fit.
    Give it the real run's -o, which is not written: the single answers then stay in that run's
    store. The same command again is free.

    \b
    Example:
      rowpack tune reviews.csv -p 'Positive or negative?\\n{text}' \\
        --choices positive,negative --truth label --report tune.html
    """
    from rowpack.concurrency import run_sync
    from rowpack.quality.report import page_path
    from rowpack.run.places import store_path
    from rowpack.run.whole_table import opened
    from rowpack.tables.finding import path_of
    from rowpack.tuning import tune as tunings

    if report is None and how.get("output", "").lower().endswith((".html", ".htm")):
        report = how.pop("output")  # no table is written as HTML, so the page is meant
    page = report and page_path(report)
    given, table = Overrides(context, job_file), table_of(inputs)
    spec, options = given.job(job, model), given.options(Entry.TUNE, how, verbose, read)
    quoted = shell_word(str(store_path(options, path_of(table))))
    tried = TuneOptions(**arguments_of(design))
    try:
        with opened(spec, table, options) as source:
            tuning = run_sync(tunings.tune(spec, source, tried, options, stderr.print))
    except RowpackError as error:
        if error.partial is None or not error.partial.usage.calls:
            raise
        stderr.print(str(error.partial))
        stderr.print("Interrupted." if isinstance(error, Interrupted) else f"rowpack: {error}")
        stderr.print(f"The answers so far are saved in {quoted}. The same command again resumes.")
        raise typer.Exit(ExitStatus.STOPPED) from None
    typer.echo(json.dumps(tuning.to_dict(), indent=2) if as_json else str(tuning))
    if page:
        tuning.save(page, stderr.print)
    wire = "" if tuning.wire == "auto" else f" --wire {tuning.wire}"
    stderr.print(
        f"To use this size and the single answers, run with: --rows-per-prompt "
        f"{tuning.rows_per_prompt}{wire} --store {quoted}"
    )
    stderr.print(f"Wrote {page}." if page else f"For charts, run: rowpack report {quoted}")
