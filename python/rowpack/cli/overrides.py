"""A job file's arguments, with the flags that were typed on top of them."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowpack.cli.console import log_to_stderr, stderr
from rowpack.cli.file_flags import ReadFlags, WriteFlags
from rowpack.cli.flags import Panel, flag
from rowpack.cli.model_flags import ModelFlags
from rowpack.cli.option_flags import arguments_of
from rowpack.errors import ArgumentError, RunStopped
from rowpack.options import Entry, Options, overridden
from rowpack.usage import dollars

if TYPE_CHECKING:
    from rowpack.plan.spec import Spec
    from rowpack.providers.model import Model

Verbose = Annotated[
    bool, flag(Panel.RUNNING, "Log each call and retry on stderr.", None, "--verbose", "-v")
]
JobPath = Annotated[
    Path | None,
    flag(Panel.ASKING, "A TOML file of the job's settings. Flags override it.", "FILE", "--job"),
]

#: In a terminal, a run with no cap that is likely to cost more dollars than this asks first.
_ASKS_ABOVE = 10.0
#: The flags that are not named as their arguments.
_ARGUMENTS = {
    "model": "name",
    "input_format": "format",
    "no_header": "header_line",
    "no_quotes": "quotes",
    "output_format": "format",
    "output_delimiter": "delimiter",
    "allow_formulas": "guard_formulas",
}


class Overrides:
    def __init__(self, context: typer.Context, path: Path | None, keys: Sequence[str] = ()) -> None:
        from rowpack.plan.job_file import JobFile

        sources = {name: context.get_parameter_source(name) for name in context.params}
        self._typed = {name for name, by in sources.items() if by and by.name == "COMMANDLINE"}
        self.file = JobFile() if path is None else JobFile.read(path, keys, self._typed)

    def job(self, typed: Mapping[str, Any], model: ModelFlags) -> "Spec":
        from rowpack.options import JobOptions
        from rowpack.plan.job_file import with_paired_examples
        from rowpack.plan.spec import Spec

        arguments = overridden(self.file.job, arguments_of(typed))
        if not arguments.keys() & {"prompt", "messages"}:
            raise ArgumentError(
                "Say what to ask, as in -p 'Is this spam? {text}', or --prompt-file, or with "
                "prompt in a job file (--job)."
            )
        for note in self.file.notes if "choices" in arguments.keys() - typed.keys() else ():
            stderr.print(note)
        return Spec(JobOptions(model=self.model(model), **with_paired_examples(arguments)))

    def model(self, flags: ModelFlags) -> "Model":
        kept = self.kept(self.file.model, vars(flags))
        name = kept.pop("name", flags.model)
        was, now = (str(each).partition("/")[0] for each in (self.file.model.get("name"), name))
        if "base_url" not in kept and was not in (now, "None"):
            # They are another provider's.
            kept = {key: kept[key] for key in kept.keys() - {"key_env", "headers"}}
        as_flags: dict[str, Any] = {
            key: value
            for key, value in kept.items()
            if key in vars(flags) and key != "price" and isinstance(value, str | int | float)
        }
        return replace(replace(flags, model=name, **as_flags).build(), **kept)

    def options(
        self,
        entry: Entry,
        typed: Mapping[str, Any],
        verbose: bool,
        read: ReadFlags,
        write: WriteFlags | None = None,
    ) -> Options:
        if verbose:
            log_to_stderr()
        given = arguments_of(typed)
        for name, flags in (("read", read), ("write", write)):
            if flags is not None:
                kept = self.kept(getattr(self.file.run.get(name), "__dict__", {}), vars(flags))
                given[name] = replace(flags.options(), **kept)
        options = Options.of(entry, given, {"output": "-", "progress": True} | self.file.run)
        return replace(options, notify=stderr.print, approve=_approve)

    def kept(self, arguments: Mapping[str, Any], flags: Iterable[str]) -> dict[str, Any]:
        """Those of the file's `arguments` that none of `flags` overrides."""
        typed = {_ARGUMENTS.get(name, name) for name in flags if name in self._typed}
        return {name: value for name, value in arguments.items() if name not in typed}


def _approve(cost: float) -> None:
    stderr.print(f"This run has no --max-cost, and is likely to cost about {dollars(cost)}.")
    if cost <= _ASKS_ABOVE or not all(each and each.isatty() for each in (sys.stdin, sys.stderr)):
        return
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RunStopped("Nothing was sent. To set a limit, add --max-cost DOLLARS.", "cancelled")
