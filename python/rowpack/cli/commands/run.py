"""`rowpack run` and `rowpack preview`. They take the same flags, so one can stand for the other."""

import typer

from rowpack.cli.files import ReadFlags, WriteFlags
from rowpack.cli.groups import with_groups
from rowpack.cli.job_flags import PackingFlags, QuestionFlags, build_job
from rowpack.cli.model_flags import ModelFlags
from rowpack.cli.run_flags import Input, LimitFlags, Output, RunFlags
from rowpack.cli.summary import run_and_report


def register(app: typer.Typer) -> None:
    app.command()(with_groups(run))
    app.command()(with_groups(preview))


def run(
    input: Input,
    question: QuestionFlags,
    model: ModelFlags,
    output: Output = "-",
    *,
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
      rowpack run reviews.csv -p 'Positive or negative?\\n{text}' \\
        --choices positive,negative -o labelled.csv
      rowpack run mail.parquet --prompt-file ask.txt --tags sender,amount:float \\
        -m openai/gpt-4.1-mini --batch --max-cost 5 -o mail-out.parquet

    \b
    Exit status: 0 every row answered; 1 stopped; 2 bad usage or input;
    3 finished, but some rows failed; 4 a batch is still pending.
    """
    job = build_job(question, packing, model.build())
    options = limits.options(**vars(how), output=output, read=read.options(), write=write.options())
    run_and_report(lambda: job._run(input, options), output)


def preview(
    input: Input,
    question: QuestionFlags,
    model: ModelFlags,
    output: Output = "-",
    *,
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
        --choices positive,negative -m openai/gpt-4.1-mini
    """
    job = build_job(question, packing, model.build())
    options = limits.options(**vars(how), read=read.options())
    typer.echo(str(job.preview(input, batch=options.batch, read=options.read)))
