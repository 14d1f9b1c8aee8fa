"""A job file's arguments, with the flags that were typed on top of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowpack.cli.console import log_to_stderr, stderr
from rowpack.cli.flags import Panel, flag
from rowpack.cli.job_flags import PackingFlags, PromptFlags
from rowpack.cli.model_flags import ModelFlags
from rowpack.cli.run_flags import LimitFlags, ReadFlags, WriteFlags
from rowpack.errors import ArgumentError

if TYPE_CHECKING:
    from rowpack.job import Job
    from rowpack.providers.model import Model
    from rowpack.running.arguments import Options

JobPath = Annotated[
    Path | None,
    flag(Panel.ASKING, "A TOML file of the job's settings. Flags override it.", "FILE", "--job"),
]

#: The flags that are not named as their arguments.
_ARGUMENTS = {
    "prompt_file": "prompt",
    "system_file": "system",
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
        from rowpack.running.job_file import JobFile

        sources = {name: context.get_parameter_source(name) for name in context.params}
        self._typed = {name for name, by in sources.items() if by and by.name == "COMMANDLINE"}
        self.file = JobFile() if path is None else JobFile.read(path, keys, self._typed)

    def job(self, prompt: PromptFlags, packing: PackingFlags, model: ModelFlags) -> "Job":
        from rowpack.job import Job
        from rowpack.running.job_file import with_paired_examples

        kept = self.kept(self.file.job, [*vars(prompt), *vars(packing)])
        arguments = prompt.arguments() | packing.arguments() | kept
        if arguments["prompt"] is None and arguments["messages"] is None:
            raise ArgumentError(
                "Say what to ask, as in -p 'Is this spam? {text}', or --prompt-file, or with "
                "prompt in a job file (--job)."
            )
        for note in self.file.notes if "choices" in kept else ():
            stderr.print(note)
        return Job(model=self.model(model), **with_paired_examples(arguments))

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
        self, limits: LimitFlags, read: ReadFlags, write: WriteFlags | None = None, **more: Any
    ) -> "Options":
        """Of the file's keys for a run, only those that the command has flags for."""
        from rowpack.running.arguments import Options

        arguments = vars(limits) | more
        if arguments.pop("verbose"):
            log_to_stderr()
        own = {name: value for name, value in self.file.run.items() if name in arguments}
        arguments |= self.kept(own, arguments)
        for name, flags in (("read", read), ("write", write)):
            if flags is not None:
                kept = self.kept(getattr(self.file.run.get(name), "__dict__", {}), vars(flags))
                arguments[name] = replace(flags.options(), **kept)
        return Options(**arguments, notify=stderr.print)

    def kept(self, arguments: Mapping[str, Any], flags: Iterable[str]) -> dict[str, Any]:
        """Those of the file's `arguments` that none of `flags` overrides."""
        from rowpack.running.job_file import unless_overridden

        typed = {_ARGUMENTS.get(name, name) for name in flags if name in self._typed}
        return unless_overridden(arguments, typed)
