"""`Job`, the one place where running and measuring quality meet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, Unpack, overload

import pyarrow as pa

from rowpack.hints import ArrowStream, Frame, PathLike
from rowpack.quality.audit import Auditor
from rowpack.quality.comparing import Compare
from rowpack.quality.report import Tuning
from rowpack.quality.run_scores import run_scores
from rowpack.quality.tune import Design, split_arguments, tune
from rowpack.running.arguments import Options, RunArguments, Spec
from rowpack.running.assemble import Run
from rowpack.running.concurrency import run_sync
from rowpack.running.estimate import Preview, preview
from rowpack.running.job_file import JobFile, with_run_defaults
from rowpack.running.plan import make_plan
from rowpack.running.run import run_plan
from rowpack.running.votes import with_votes
from rowpack.tables import ReadOptions, Source, WriteOptions, open_table

_OF_TUNING = ("store", "concurrency", "rpm", "tpm", "retries", "max_cost", "progress", "read")


@dataclass(frozen=True)
class Job(Spec):
    """What to ask of every row. A job is frozen, and can be pickled.

    >>> job = Job("Is this review positive or negative?\\n{text}", model="openai/gpt-6-luna",
    ...           choices=["positive", "negative"])

    What to ask:
        prompt: text with `{column}` fields. Or `messages`: a list of roles and their content.
        model: `provider/model`, `local`, a `Model`, or a function of the messages.
        system: text for the system message.
        missing: `skip`, `send` or `error`, for rows whose fields are all empty.
        examples: pairs of a row and its answer, to show the model.
        too_long: `fail`, or `truncate` to cut a row to the model's context and mark it.

    The answer is free text, or one of:
        choices: the answers allowed: a list, a mapping from label to meaning, a `Literal` or an
            enum. With `multiple`, an answer is a list of them.
        tags: names, or a mapping from name to `str`, `int`, `float`, `bool`, `list[str]`, choices,
            `[choices]` for a list of them, or `{"type": ..., "description": ...}`.
        schema: a JSON Schema or a pydantic model.

    The new columns:
        into: the answer's name, and the start of `<into>_ok` and `<into>_err`.
        fields: the tags or paths to keep, a mapping from column to one, or False for the text.
        coerce: infer the types of untyped fields from the answers.
        before, after: the column to put them next to. By default they go last.
        overwrite: replace existing columns of the same names.

    Packing:
        rows_per_prompt: a number, `math.inf`, or `auto`, which packs only where that saves money.
        wire: how packs are written: `tags`, `lines`, or `auto` for the cheapest that works.
        payload: `user` or `system`, the message that holds the rows.
        recovery: `halve_recursive`, `halve_once`, `singletons`, `retry_same` or `none`.
        renumber_guard: distrust a reply whose numbering may have slipped.
        hoist: send the prompt's constant lines once per request.
        dedupe: ask equal rows once.
        echo: have each answer quote its row, and ask again if it quotes another.
        shuffle, seed: pack the rows in a seeded random order.
        group_by: columns whose values never share a request.

    Doubt:
        votes: ask each row this many times, in differently shuffled packs, and keep the majority.
        escalate: a stronger model, for the rows that fail or whose votes differ.
    """

    _run_defaults: Mapping[str, Any] = field(
        default_factory=dict, kw_only=True, repr=False, compare=False
    )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_run_defaults": {}} | state)  # older releases pickled none

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The job in a TOML file. The file's keys for a run become the defaults of its runs."""
        file = JobFile.read(path)
        return cls(**file.job_arguments(), _run_defaults=file.run)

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
    @with_run_defaults()
    def run(
        self,
        table: Any,
        store: PathLike | None = None,
        *,
        batch: bool = False,
        wait: bool = True,
        finish_live: int = 0,
        concurrency: int | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        retries: int = Options.retries,
        max_cost: float | None = None,
        audit: float = 0.0,
        diagnostics: bool = False,
        progress: bool | None = None,
        output: PathLike | None = None,
        read: ReadOptions | None = None,
        write: WriteOptions | None = None,
        limit: int | None = None,
        sample: int | None = None,
        where: str | None = None,
        truth: str | Mapping[str, str] | None = None,
    ) -> Run:
        """Ask every row. Rows that fail get a reason; what stops the run raises, with `.partial`.

        table: a pandas, Polars or Arrow table, an Arrow stream, a list of dicts, or a path.
        store: a file that keeps every reply, so that no row is paid for twice.
        batch: use the provider's batch API. With `wait=False`, return a pending run at once.
        finish_live: in a batch run, ask live once this many rows or fewer are left to ask again.
        concurrency, rpm, tpm: limits. With none, the pace adapts to the provider's.
        retries: attempts after a rate limit or a server's fault.
        max_cost: dollars that this run never exceeds.
        audit: the share of rows to ask again alone, to measure agreement.
        diagnostics: add each row's tokens, pack and finish reason.
        progress: show a bar. By default, in a terminal or a notebook.
        output: write the table to this file in bounded memory, with a store beside it.
        read, write: what a file's name and content do not settle.
        limit, sample: try the first so many rows, or so many at random by the job's `seed`. The
            result has only those rows, and their answers count towards a full run on the store.
        where: a boolean column, or `COLUMN=VALUE`. Other rows are not asked, and get nulls.
        truth: the column of right answers, or a mapping from field to one, for the run's `scores`.
        """
        given = locals()
        return self._run(table, Options(**{name: given[name] for name in Options.names()}))

    @with_run_defaults()
    async def arun(self, table: Any, store: PathLike | None = None, **options: Any) -> Run:
        """`run`, on the caller's event loop. Cancelling it saves the replies in flight first."""
        checked = Options.of({"store": store, **options})
        with open_table(table, checked.read, self._template.fields, checked.output) as source:
            return await self._execute(source, checked)

    @with_run_defaults()
    def preview(
        self,
        table: Any,
        store: PathLike | None = None,
        *,
        batch: bool = False,
        read: ReadOptions | None = None,
        **options: Any,
    ) -> Preview:
        """The dollars, calls and tokens to expect, and the first request. Sends nothing.

        It takes the arguments of `run`. Rows that `store` has answers for are left out.
        """
        return self._preview(
            table, Options.of({"store": store, "batch": batch, "read": read, **options})
        )

    @with_run_defaults(only=_OF_TUNING)
    def tune(
        self,
        table: Any,
        truth: Any = None,
        *,
        sample: int | None = None,
        sizes: Sequence[int] | None = None,
        tolerance: float = Design.tolerance,
        compare: Compare = None,
        seed: int | None = None,
        store: PathLike | None = None,
        concurrency: int | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        retries: int = Options.retries,
        max_cost: float | None = None,
        progress: bool | None = None,
        read: ReadOptions | None = None,
    ) -> Tuning:
        """Find the cheapest pack size and wire that keep the answers, by trying them on a sample.

        truth: the column of right answers, or a label for each row; or a mapping from field to
            either. With it, sizes are judged by accuracy, on rows that have a label.
        sample: rows to ask. By default 512, or 96 with the local model; fewer to fit `max_cost`.
        sizes: pack sizes to try. By default 2, 4, 8 ... 64, or up to 16 with the local model.
        tolerance: the loss to accept beyond the model's own noise. 0.02 is 2 points.
        compare: a function of two answers that gives True, False or a score from 0 to 1; or a
            mapping from field to one, where None leaves the field out.
        seed: picks the sample and the packs. By default, the job's.
        store: keeps every reply. A run with the same store uses the single answers.

        The rest are as in `run`. The cost goes to stderr first, unless `progress` is False.
        """
        given = {name: value for name, value in locals().items() if name not in ("self", "table")}
        return self._tune(table, *split_arguments(given))

    @with_run_defaults(only=_OF_TUNING)
    async def atune(self, table: Any, truth: Any = None, **arguments: Any) -> Tuning:
        """`tune`, on the caller's event loop."""
        design, options = split_arguments({"truth": truth, **arguments})
        with open_table(table, options.read, self._template.fields, options.output) as source:
            return await tune(make_plan(self, source), source, design, options)

    def _preview(self, table: Any, options: Options) -> Preview:
        with open_table(table, options.read, self._template.fields, options.output) as source:
            return preview(with_votes(make_plan(self, source)), source, options)

    def _tune(
        self,
        table: Any,
        design: Design,
        options: Options,
        announce: Callable[[str], None] | None = None,
    ) -> Tuning:
        with open_table(table, options.read, self._template.fields, options.output) as source:
            return run_sync(tune(make_plan(self, source), source, design, options, announce))

    def _run(self, table: Any, options: Options) -> Run:
        with open_table(table, options.read, self._template.fields, options.output) as source:
            return run_sync(self._execute(source, options))

    async def _execute(self, source: Source, options: Options) -> Run:
        plan = with_votes(make_plan(self, source))
        if not options.audit:
            return await run_plan(plan, source, options, scorer=run_scores)
        auditor = Auditor(plan, options.audit)
        return await run_plan(plan.then(auditor.step), source, options, auditor.read, run_scores)
