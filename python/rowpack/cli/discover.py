"""`rowpack discover`."""

from typing import Annotated, Any

import typer

from rowpack.cli.console import ExitStatus, harmless, stderr
from rowpack.cli.file_flags import Input, ReadFlags, table_of
from rowpack.cli.flags import FlagGroup
from rowpack.cli.model_flags import ModelFlags
from rowpack.cli.option_flags import flags_for
from rowpack.cli.overrides import Overrides, Verbose
from rowpack.errors import Interrupted, RowpackError, shell_word
from rowpack.options import DiscoverOptions, Entry, JobOptions, Options

_OF_JOB = ("prompt", "prompt_file", *DiscoverOptions.OF_JOB)
_FLAGS = [each for each in flags_for(JobOptions, Entry.RUN).parameters if each.name in _OF_JOB]
JobFlags = Annotated[dict[str, Any], FlagGroup(_FLAGS)]
DesignFlags = Annotated[dict[str, Any], flags_for(DiscoverOptions, Entry.DISCOVER)]
RunFlags = Annotated[dict[str, Any], flags_for(Options, Entry.DISCOVER)]


def discover(
    context: typer.Context,
    inputs: Input,
    *,
    job: JobFlags,
    design: DesignFlags,
    model: ModelFlags,
    how: RunFlags,
    verbose: Verbose = False,
    read: ReadFlags,
) -> None:
    """Propose labels for rows that have none yet, and write them to a file for --choices.

    It reads a sample, merges its themes into labels, and tries those on fresh rows. The file is
    labels.csv, unless -o names another. The same command again is free.

    \b
    Example:
      rowpack discover answers.csv -p 'What is the complaint?\\n{text}' -n 8
      rowpack run answers.csv -p 'What is the complaint?\\n{text}' \\
        --choices @labels.csv -o labelled.csv
    """
    from rowpack.discovery import Discovery, search

    given, how = Overrides(context, None), {"output": "labels.csv"} | how
    spec, options = given.job(job, model), given.options(Entry.DISCOVER, how, verbose, read)
    try:
        found = search(spec, table_of(inputs), DiscoverOptions(**design), options)
    except RowpackError as error:
        if error.partial is None or not error.partial.usage.calls:
            raise
        stderr.print(f"{error.partial.usage}.")
        stderr.print("Interrupted." if isinstance(error, Interrupted) else f"rowpack: {error}")
        store = shell_word(str(error.partial.store))
        stderr.print(f"The answers so far are saved in {store}. The same command again resumes.")
        raise typer.Exit(ExitStatus.STOPPED) from None
    typer.echo(harmless(str(found)))
    if isinstance(found, Discovery):
        choices = shell_word(f"@{options.output}")
        stderr.print(f"Wrote {options.output}. Edit it, and then run with: --choices {choices}")
