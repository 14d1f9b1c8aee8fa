"""`Job`: what to ask of every row, and the ways to run it."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, Unpack, overload

import pyarrow as pa

from rowpack.checks import refuse_unknown
from rowpack.concurrency import run_sync
from rowpack.hints import ArrowStream, Frame, PathLike
from rowpack.options import Entry, JobOptions, Options, RunArguments, TuneOptions, picked
from rowpack.plan.job_file import JobFile
from rowpack.plan.spec import Spec
from rowpack.quality.report import Tuning
from rowpack.run.preview import Preview
from rowpack.run.result import Run
from rowpack.run.whole_table import opened, preview_table, run_table
from rowpack.tables.job_parts import read_tags
from rowpack.tuning.tune import tune


@dataclass(frozen=True)
class Job(JobOptions):
    """What to ask of every row. A job is frozen, and can be pickled.

    >>> job = Job("Is this review positive or negative?\\n{text}", model="openai/gpt-6-luna",
    ...           choices=["positive", "negative"])

    The answer is free text, or one of:
        choices: a list, a mapping from label to meaning, a `Literal` or an enum.
        tags: names, or a mapping from name to `str`, `int`, `float`, `bool`, `list[str]`, choices,
            `[choices]` for a list of them, `"quote"` or `"list[quote]"` for the row's own words,
            or `{"type": ..., "description": ...}`.
        schema: a JSON Schema or a pydantic model.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        # Now, so that the job stays the same wherever and whenever it runs.
        object.__setattr__(self, "tags", read_tags(self.tags, lambda note: None))
        Spec(self)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The job in a TOML file. The file's keys for a run become the defaults of its runs."""
        file = JobFile.read(path)
        return cls(**file.job_arguments(), run_defaults=file.run)

    # The table comes back as the kind that it came in.
    @overload
    def run(
        self,
        table: object,
        store: PathLike | None = None,
        *,
        output: PathLike,
        **options: Unpack[RunArguments],
    ) -> Run[None]: ...
    @overload
    def run(
        self,
        table: Frame,
        store: PathLike | None = None,
        *,
        output: None = None,
        **options: Unpack[RunArguments],
    ) -> Run[Frame]: ...
    @overload
    def run(
        self,
        table: Mapping[str, Any],
        store: PathLike | None = None,
        *,
        output: None = None,
        **options: Unpack[RunArguments],
    ) -> Run[dict[str, list[Any]]]: ...
    @overload
    def run(
        self,
        table: Sequence[Mapping[str, Any]],
        store: PathLike | None = None,
        *,
        output: None = None,
        **options: Unpack[RunArguments],
    ) -> Run[list[dict[str, Any]]]: ...
    @overload
    def run(
        self,
        table: PathLike | Sequence[Path] | ArrowStream,
        store: PathLike | None = None,
        *,
        output: None = None,
        **options: Unpack[RunArguments],
    ) -> Run[pa.Table]: ...
    @overload
    def run(
        self,
        table: object,
        store: PathLike | None = None,
        *,
        output: PathLike | None = None,
        **options: Unpack[RunArguments],
    ) -> Run[Any]: ...
    def run(self, table: Any, store: PathLike | None = None, **options: Any) -> Run:
        """Ask every row. Rows that fail get a reason; what stops the run raises, with `.partial`.

        `table` is a pandas, Polars or Arrow table, an Arrow stream, a list of dicts, or a path.
        """
        spec, checked = Spec(self), self._options(Entry.RUN, store, options)
        with opened(spec, table, checked) as source:
            return run_sync(run_table(spec, source, checked))

    async def arun(self, table: Any, store: PathLike | None = None, **options: Any) -> Run:
        """`run`, on the caller's event loop. Cancelling it saves the replies in flight first."""
        spec, checked = Spec(self), self._options(Entry.RUN, store, options)
        with opened(spec, table, checked) as source:
            return await run_table(spec, source, checked)

    def preview(self, table: Any, store: PathLike | None = None, **options: Any) -> Preview:
        """The dollars, calls and tokens to expect, and the first request. Sends nothing.

        It takes the arguments of `run`. Rows that `store` has answers for are left out.
        """
        spec, checked = Spec(self), self._options(Entry.RUN, store, options)
        with opened(spec, table, checked) as source:
            return preview_table(spec, source, checked)

    def tune(self, table: Any, truth: Any = None, **arguments: Any) -> Tuning:
        """Find the cheapest pack size and wire that keep the answers, by trying them on a sample.

        `truth` may also be a label for each row. A run with the same `store` uses the single
        answers. The cost goes to stderr first, unless `progress` is False.
        """
        spec, (design, options) = Spec(self), self._tuning(truth, arguments)
        with opened(spec, table, options) as source:
            return run_sync(tune(spec, source, design, options))

    async def atune(self, table: Any, truth: Any = None, **arguments: Any) -> Tuning:
        """`tune`, on the caller's event loop."""
        spec, (design, options) = Spec(self), self._tuning(truth, arguments)
        with opened(spec, table, options) as source:
            return await tune(spec, source, design, options)

    def _options(self, entry: Entry, store: PathLike | None, given: Mapping[str, Any]) -> Options:
        return Options.of(
            entry, {**given, **({} if store is None else {"store": store})}, self.run_defaults
        )

    def _tuning(self, truth: Any, given: dict[str, Any]) -> tuple[TuneOptions, Options]:
        refuse_unknown(given, [*TuneOptions.names(), *Options.names(Entry.TUNE)], "Tuning")
        design = TuneOptions(truth=truth, **picked(given, TuneOptions.names()))
        return design, self._options(Entry.TUNE, None, picked(given, Options.names(Entry.TUNE)))


for _documented, _help in (
    (Job, JobOptions.described()),
    (Job.run, Options.described(Entry.RUN)),
    (Job.tune, f"{TuneOptions.described()}\n{Options.described(Entry.TUNE)}"),
):
    _documented.__doc__ = f"{inspect.cleandoc(_documented.__doc__ or '')}\n\n{_help}"
