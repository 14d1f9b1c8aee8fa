"""One run's shared state: its store, its client, its spend, and why it stopped."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from rowpack.errors import StoreError
from rowpack.exchange import Reply, Request, Tokens
from rowpack.packing.rows import Pack, RowError, Verdict
from rowpack.progress import Progress
from rowpack.providers.client import ModelClient
from rowpack.providers.spending import CostCap
from rowpack.running import changes
from rowpack.running.options import Options
from rowpack.running.parts import part_keys
from rowpack.running.roster import read_chunks
from rowpack.running.savings import Savings
from rowpack.running.store.opened import OpenStore, open_store
from rowpack.running.store.records import SKIPPED, Chunk, Exchange
from rowpack.running.task import Task
from rowpack.running.windows import Window, window_of
from rowpack.tables import Source
from rowpack.usage import Usage, usage_of


class Session:
    def __init__(self, task: Task, options: Options, store: OpenStore, cap: CostCap | None) -> None:
        self.task, self.options, self.store, self.cap = task, options, store, cap
        self.client = ModelClient(
            task.backend,
            concurrency=options.concurrency,
            rpm=options.rpm,
            tpm=options.tpm,
            retries=options.retries,
            spend_limits=[*filter(None, [cap]), *task.spend_limits],
        )
        self.meter = Progress(options.progress)
        self.savings = Savings(task.step)
        #: The run's id in the store, once it has begun.
        self.run = 0
        self.rows = 0
        self.usage = Usage(cost=None if task.backend.cost(Tokens(1, 1)) is None else 0.0)
        self.notes: list[str] = []
        #: What ends the run early, to be raised once the requests in flight are in.
        self.stopped: BaseException | None = None
        #: Names the packs.
        self.numbers = itertools.count(1)
        #: Keys that are being asked, which an equal row further on waits for.
        self.asking: set[bytes] = set()
        #: Whether some row of the table has an answer from an earlier run.
        self.has_answers = False
        self._in_memory: list[Chunk] | None = None if store.database.path else []

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self.options.notify(text)

    def stop(self, error: BaseException) -> None:
        self.stopped = self.stopped or error
        self.client.stop()

    def begin(self, purpose: str) -> None:
        task = self.task
        about = {
            "job": task.fingerprint,
            "purpose": purpose,
            "settings": task.settings,
            "layout": asdict(task.layout(self.options.diagnostics)),
            "model": task.backend.label,
            "state": "pending" if self.options.batch else "running",
        }
        self.run = self.store.runs.begin(about)
        if self.options.batch and (earlier := self.store.runs.usage(self.run)).calls:
            self.usage += earlier
            self.savings.is_partial = True

    async def enrol(self, source: Source) -> None:
        """Begin a run over a table: read it all, check it, and give each row its key."""
        runs = self.store.runs
        last = runs.latest(purpose="run")
        # A file's other columns are kept too, for the output and for `rowpack status`.
        columns = self.task.columns if self.options.output is None else None
        with self.store.database.transaction():
            self.begin("run")
            runs.forget_rows(self.task.fingerprint)
            for chunk in read_chunks(self.task, source, columns):
                if self._in_memory is None:
                    runs.add_chunk(self.run, chunk)
                else:
                    self._in_memory.append(chunk)
                self.rows += len(chunk.keys)
                await asyncio.sleep(0)
            runs.drop_unused_blocks()
        for text in source.notes:
            self.note(text)
        if last and last.job != self.task.fingerprint and not self.store.ledger.is_empty:
            self.note(changes.describe(last.settings, self.task.settings))

    def chunks(self) -> Iterator[Chunk]:
        """The rows, with the keys of the part that is being asked."""
        chunks = self.store.runs.chunks(self.run) if self._in_memory is None else self._in_memory
        return (replace(chunk, keys=part_keys(chunk.keys, self.task.part)) for chunk in chunks)

    def windows(self) -> Iterator[Window]:
        """The rows that have no outcome and are not being asked, a chunk at a time."""
        for chunk in self.chunks():
            rows, failed_before, asking = [], [], self.asking
            known = zip(chunk.keys, self.store.ledger.find(chunk.keys), strict=True)
            for row, (key, outcome) in enumerate(known):
                if outcome and outcome.stands_in(self.run):
                    self.has_answers |= type(outcome.verdict) is str
                elif key not in asking and key != SKIPPED:
                    asking.add(key)
                    rows.append(row)
                    if outcome:
                        failed_before.append(row)
            self.meter.advance(len(chunk.keys) - len(rows))
            if rows:
                yield window_of(self.task, chunk, rows, failed_before)

    def record(
        self,
        window: Window,
        pack: Pack,
        request: Request,
        reply: Reply,
        verdicts: Sequence[Verdict | None],
        *,
        batch: bool = False,
    ) -> None:
        """Save a call and count it. Every reply goes through here, whoever carried it."""
        keys = [window.keys[row] for row in pack.rows]
        decided = [key for key, verdict in zip(keys, verdicts, strict=True) if verdict is not None]
        row = window.positions[pack.rows[_bearer(verdicts)]]
        exchange = Exchange(window.purpose, pack.id, row, keys, verdicts, request, reply, batch)
        self.store.ledger.record(self.run, exchange)
        usage = usage_of(reply)
        self.usage += usage
        if window.purpose == "run":
            self.savings.add(window.sheet, pack, request, reply, verdicts, usage)
        self.asking.difference_update(decided)
        self.meter.advance(len(decided))
        if self.store.ledger.fault:
            self.stop(self.store.ledger.fault)


def _bearer(verdicts: Sequence[Verdict | None]) -> int:
    """The row that shows a call's spend: the first answered, or failed, or just the first."""
    for kind in (str, RowError):
        for place, verdict in enumerate(verdicts):
            if type(verdict) is kind:
                return place
    return 0


@asynccontextmanager
async def open_session(task: Task, options: Options, path: Path | None) -> AsyncIterator[Session]:
    """Open the store at `path`, or a temporary one. The caller begins the run."""
    cap = None if options.max_cost is None else CostCap(options.max_cost)
    for limit in [*filter(None, [cap]), *task.spend_limits]:
        limit.check(task.backend)
    if path is None or not path.exists():
        # With stored answers there may be nothing to send, and so no need for a key.
        task.backend.check()
    async with AsyncExitStack() as cleanup:
        store = cleanup.enter_context(open_store(path, write=True))
        session = Session(task, options, store, cap)
        await cleanup.enter_async_context(session.client)
        cleanup.callback(session.meter.close)
        try:
            yield session
        except BaseException:
            if not options.batch:
                with suppress(StoreError):
                    store.runs.end(session.run, "stopped")
            raise
