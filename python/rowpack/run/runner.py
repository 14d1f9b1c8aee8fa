"""The one way into a run. `run`, `preview`, `tune`, `ask` and the engines all open a `Runner`."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from rowpack.errors import ArgumentError, StoreError
from rowpack.options import Entry, Options
from rowpack.packing.rows import Chunks, Rows
from rowpack.packing.step import Step
from rowpack.parsing import without_thinking
from rowpack.plan.columns import Columns
from rowpack.plan.loading import read_chunks, unanswered
from rowpack.plan.plan import Plan, make_plan
from rowpack.plan.selection import selection_of, trial_rows
from rowpack.plan.spec import Spec
from rowpack.plan.truth import Truth
from rowpack.progress import Progress
from rowpack.providers.accounts import Account
from rowpack.providers.batches import batch_api
from rowpack.providers.ledger import Ledger
from rowpack.run.batch.stores import (
    note_left_behind,
    refuse_if_pending,
    refuse_if_pending_elsewhere,
    unnamed_store,
)
from rowpack.run.batch.transport import Batches
from rowpack.run.kernel import Rekey, temporary_store
from rowpack.run.live import Live
from rowpack.run.nearby import answered_nearby
from rowpack.run.places import make_folder_for, store_path
from rowpack.run.preview import Estimates, Preview
from rowpack.run.recorder import Notes, Recorder, Transport
from rowpack.stages import rows_for, setups_for, stages_of
from rowpack.stages.base import Scope, Stage
from rowpack.store.batches import BatchQueue
from rowpack.store.jobs import recognised
from rowpack.store.records import AnswerStore, RunSetup
from rowpack.store.rulings import Ruling
from rowpack.store.spellings import LAYOUT, spelled
from rowpack.store.sqlite import SqliteStore, open_store
from rowpack.tables import Source


class Runner:
    """One job, open: its plan, store, stages, limits and guards. Only it assigns to them."""

    @classmethod
    @contextmanager
    def open(
        cls,
        spec: Spec,
        source: Source,
        options: Options,
        store: AnswerStore | None = None,
        *,
        only_looks: bool = False,
        account: Account | None = None,
    ) -> Iterator["Runner"]:
        """Whatever cannot work is refused here, before anything is sent.

        An engine brings its own `store`, and may bring an `account` that many processes share.
        A runner that `only_looks` writes nothing, and can estimate but not answer.
        """
        plan, given = _narrowed(make_plan(spec, source), source, options)
        plan, source = rows_for(plan, given)
        writes = not (only_looks or options.offline)
        with ExitStack() as cleanup:
            notes, rekey = [], None
            if store is None:
                path = store_path(options, source.path)
                if path is None and options.offline:
                    raise ArgumentError("offline needs a store to take the answers from.")
                if path and options.store is None and writes and not path.exists():
                    notes = answered_nearby(plan, source, path)
                    make_folder_for(path)
                if path is None and options.batch and writes:
                    batch_api(plan.backend)
                    path = unnamed_store(plan, source)
                if path is None:
                    temporary = temporary_store(plan, options, only_looks=only_looks)
                    store, rekey = cleanup.enter_context(temporary)
                elif only_looks and not path.exists():
                    store = cleanup.enter_context(open_store(None, write=True))
                else:
                    store = cleanup.enter_context(open_store(path, write=writes))
            runner = cls(plan, given, source, options, store, account, rekey)
            for stage in () if only_looks else runner.stages:
                stage.check()
            if writes:
                runner.check()
                runner.notes.add(*notes)
            yield runner

    def __init__(
        self,
        plan: Plan,
        given: Source,
        source: Source,
        options: Options,
        store: AnswerStore,
        account: Account | None,
        rekey: Rekey | None,
    ) -> None:
        #: The user's table, and the one that is asked about. A stage may make one from the other.
        self.given, self.source = given, source
        self.options, self.store, self._rekey = options, store, rekey
        self.notes = Notes(options.notify)
        self._jobs = store.jobs()
        known = recognised(plan.known, self._jobs, options.reuse, store.has_replies)
        second = plan.second and recognised(
            plan.second, self._jobs, options.reuse, lambda _: store.has_replies(known.fingerprint)
        )
        self.plan = plan = replace(plan.known_as(known, self._jobs), second=second)
        layout = replace(
            plan.spec.layout,
            diagnostics=options.diagnostics,
            truth=self._truth_columns(),
            keeps_others=plan.job.overwrite and options.where is not None,
        )
        stages = setups_for(plan, options)
        self._setup = RunSetup(known, plan.backend.label, spelled(layout, LAYOUT), stages)
        self.stages = self._stages(run=0)
        self._backends = list(dict.fromkeys(step.backend for step in self.steps))
        self._ledger = Ledger({"max_cost": options.max_cost, **plan.spec.caps}, shared=account)
        for backend in self._backends if options.batch else ():
            batch_api(backend)
        self._refuse_unversioned()

    @property
    def run(self) -> int:
        """Its number in the store, once it has begun."""
        return self.stages.scope.run

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage.steps]

    @property
    def file(self) -> SqliteStore:
        """The store, for the entries that take a whole table."""
        assert isinstance(self.store, SqliteStore)
        return self.store

    @property
    def is_collecting(self) -> bool:
        """Whether the job has a batch out."""
        return bool(BatchQueue(self.file).out(self.plan.fingerprint))

    @cached_property
    def columns(self) -> Columns:
        """It refuses names that would be overwritten."""
        extra = {name: kind for stage in self.stages for name, kind in stage.columns.items()}
        return Columns(self.stages.scope.layout, self.plan.answer_type, extra, self.source.names)

    def check(self, chunks: Chunks | None = None) -> None:
        """The guards that matter only to a run that sends. An engine gives the rows in hand."""
        for backend in self._backends:
            self._ledger.check(backend)
        if (cap := self._ledger.other_cap) and (
            self.options.batch or self.options.entry is Entry.SPARK
        ):
            what = "a batch, which is paid for all at once" if self.options.batch else "a cluster"
            raise ArgumentError(f"{cap} cannot hold {what}. Limit it with max_cost instead.")
        if not isinstance(self.store, SqliteStore):
            return  # Spark's keys are on its executors, and it has no batches
        if self.store.is_empty and self.options.entry is not Entry.SPARK and not self._jobs:
            # With stored answers there may be nothing to send, and so no need for a key.
            for backend in self._backends:
                backend.check()
        refuse_if_pending(self.store, self.plan, self.options)
        refuse_if_pending_elsewhere(self.store, self.plan, chunks or self.chunks(()))

    def remember(self) -> None:
        """Have the store know the job, so that a change of route is asked about once."""
        for known in self.plan.all_known:
            if known not in self._jobs:
                self.store.add_job(known)
                self._jobs = [*self._jobs, known]

    def chunks(self, columns: Sequence[str] | None) -> Chunks:
        """The table, read anew each time, with the columns that asking needs and these."""
        names = None if columns is None else list(dict.fromkeys([*self.plan.columns, *columns]))

        def read() -> Iterator[Rows]:
            chunks = read_chunks(self.source, self.plan, names, self.store.find)
            return map(self._rekey, chunks) if self._rekey else chunks

        return Chunks(self.source.rows or 0, read)

    async def load(self) -> Chunks:
        """Begin a run over the whole table: read it all, check it, and give each row its key.

        The run then works from the stored rows, so an input that is edited meanwhile cannot move
        an answer to another row.
        """
        file, names, columns = self.file, self.source.names, self.columns
        needed = [name for stage in self.stages for name in stage.needs(names)]
        needed += columns.drop if columns.layout.keeps_others else []
        # A file's other columns are kept too, for the output and for `rowpack status`.
        keeps_all = self.options.output is not None or self.options.entry is Entry.DISCOVER
        read = self.chunks(None if keeps_all else needed)
        if self.options.offline:
            return read
        changes, in_memory = self._changes(), []
        with file.database.transaction():
            self.begin()
            file.chunks.clear(self.run)
            for rows in read:
                file.add_rows(self.run, rows)
                in_memory += [] if file.shows_rows else [rows]
                await asyncio.sleep(0)
            made = set(names) - set(self.given.names)
            ignored = {*self.plan.template.fields, *columns.drop, *made}
            file.chunks.retire(self.plan.fingerprint, self.run, ignored)
        self.notes.add(*self.source.notes, *changes, *columns.notes)
        self.notes.extend(self.plan.notes)
        return Chunks(self.source.rows or 0, lambda: in_memory or file.chunks.of(self.run))

    def begin(self) -> None:
        self.remember()
        kind = "tune" if self.options.entry is Entry.TUNE else "run"
        suffixes = [step.key_suffix for step in self.steps]
        self.stages = self._stages(
            self.store.begin(self._setup, suffixes, kind, self.options.batch)
        )
        for stage in self.stages:
            stage.begin()

    @asynccontextmanager
    async def asking(self) -> AsyncIterator[None]:
        """Keeps each model's client, its pace and the progress bar."""
        options, first = self.options, self.plan.steps[0]
        if self.plan.answer_type.has_free_text:  # a refusal stays one, whichever process saw it
            for text in self.store.fruitless_replies(self.plan.fingerprint):
                for step in self.steps:
                    step.wires.packed.refusals.add(without_thinking(text))
        with closing(Progress(options.progress)) as progress:
            queue = BatchQueue(self.file) if options.batch and not options.offline else None
            earlier = (
                (queue.store.runs.usage(self.run), queue.last_number(self.run)) if queue else ()
            )
            self.recorder = Recorder(self.store, self.run, first, progress, *earlier)
            self._live = Live(self.recorder, options, self._ledger)
            self._transport: Transport = self._live
            if queue:
                self._transport = Batches(
                    queue,
                    self.plan,
                    self.steps,
                    options,
                    self.recorder,
                    self._live,
                    self._ledger,
                    self.notes,
                )
            try:
                yield
            except BaseException:
                if not (options.batch or options.offline or options.entry in Entry.ENGINES):
                    with suppress(StoreError):  # a batch run stays pending while one is out
                        self.file.runs.end(self.run, "stopped")
                raise
            finally:
                await self._live.close()

    async def answer(self, chunks: Chunks) -> None:
        """Have every stage ask what it needs. Raises `Pending` while a batch is out."""
        try:
            await self.stages.ask(self, chunks)
        finally:
            self._ledger.flush()  # an engine may not come back for a long time
        if isinstance(self.store, SqliteStore) and not self.options.offline:
            with suppress(StoreError):
                note_left_behind(self.store, self.plan, self.notes)

    async def carry(self, step: Step, chunks: Chunks, *, live: bool = False) -> None:
        if self.options.offline:
            return
        wanted = self.unanswered(step, chunks)
        if self.options.entry in Entry.ENGINES:
            # A piece may hold a single row. If that is rejected, it says nothing of the job.
            wanted = Chunks.of(*(replace(rows, has_answers=True) for rows in wanted))
        if live and isinstance(self._transport, Batches):
            await self._transport.carry_live(step, wanted)
        else:
            await self._transport.carry(step, wanted)

    def note(self, text: str) -> None:
        self.notes.add(text)

    def rule(self, ruling: Ruling, rows: int = 0) -> None:
        self.store.add_ruling(self.plan.fingerprint, ruling)
        if savings := self.recorder.savings:
            savings.withdraw(ruling, rows)

    def unanswered(self, step: Step, chunks: Chunks) -> Chunks:
        return unanswered(self.plan, step, chunks, self.stages.scope.find, self.run)

    def estimate(self, chunks: Chunks) -> Preview:
        estimates, notes = Estimates(self.unanswered, self.options), self.columns.notes
        self.stages.estimate(estimates, chunks)
        notes = [*self.source.notes, *notes, *self.plan.notes]
        return estimates.preview(self.plan.steps[0], self.source.count(), notes)

    def _stages(self, run: int) -> Stage:
        kind, is_final = self.plan.answer_type, self.options.offline
        return stages_of(Scope(self.store, run, self._setup, kind, self.plan, is_final))

    def _truth_columns(self) -> dict[str, str] | None:
        if self.options.truth is None:
            return None
        fields = self.plan.spec.layout.field_schema(self.plan.answer_type).names
        return Truth(
            self.options.truth, fields, self.source, self.plan.answer_type.equality
        ).columns

    def _refuse_unversioned(self) -> None:
        """Nothing that we can see of a function tells when it has begun to call another model."""
        if self.options.store is None and self.options.output is None:
            return
        for backend in self._backends:
            if backend.traits.is_function and backend.identity()["code"] is None:
                models = (job.settings["model"] for job in self._jobs)
                known = [each["code"] for each in models if each.get("function") == backend.label]
                stored = (
                    f" This store has its answers under version={known[-1]!r}." if known else ""
                )
                raise ArgumentError(
                    f"The function {backend.label} needs a version, so that a store can tell when "
                    f'it changes: use rowpack.Model(function, version="1").{stored}'
                )

    def _changes(self) -> list[str]:
        """A note, if the job differs from the one that last used the store."""
        last, known = self.file.runs.latest(purpose="run"), self.plan.known
        if (
            not last
            or self.options.entry is Entry.DISCOVER  # which is several jobs
            or last.job in (known.fingerprint, *self.plan.twins.values())
            or self.file.is_empty
            or self.is_collecting
        ):
            return []
        changes = "; ".join(known.changes_since(last.setup.job))
        changes = (
            changes or " and ".join(known.other_route(last.setup.job)) or "other braces are fields"
        )
        return [
            f"The job changed since this store's last run: {changes}. Rows with no answer to the "
            "new job are asked again, and the old answers stay in the store."
        ]


def _narrowed(plan: Plan, source: Source, options: Options) -> tuple[Plan, Source]:
    """The plan and the table, less the rows that `where`, `limit` or `sample` leave out."""
    where = None if options.where is None else selection_of(options.where, source)
    if count := options.limit or options.sample:
        return plan, trial_rows(source, where, count, plan.job.seed if options.sample else None)
    return replace(plan, where=where), source
