"""The search for labels: a few ordinary runs, over a sample, under one store and one cap."""

import asyncio
import heapq
import random
from dataclasses import replace
from typing import Any

import pyarrow as pa

from rowpack.discovery import questions
from rowpack.discovery.questions import OTHER
from rowpack.discovery.result import MOST_UNFITTED, Discovery
from rowpack.errors import InputError, RunStopped
from rowpack.options import DiscoverOptions, Options
from rowpack.packing.answers import free_name
from rowpack.plan.spec import Spec
from rowpack.providers.accounts import Account
from rowpack.run.places import store_path
from rowpack.run.preview import Preview
from rowpack.run.recorder import Notes
from rowpack.run.result import Run
from rowpack.run.runner import Runner
from rowpack.run.whole_table import preview_table, run_table
from rowpack.store.spellings import DERIVED, UNASKED
from rowpack.tables import Source, open_table
from rowpack.usage import Usage, counted

_SAMPLE, _SMALL_SAMPLE = 300, 60
_FEWEST_ROWS = 4
#: For an estimate, what a theme and a label's meaning are as long as.
_THEME, _MEANING = "a theme of some words", "One short sentence that says what this label means."


class LabelSearch:
    def __init__(
        self, spec: Spec, source: Source, design: DiscoverOptions, options: Options
    ) -> None:
        self._design, self._approve = design, options.approve
        self._notes, self._account, self._usage = Notes(options.notify), Account(), Usage()
        store = store_path(options, source.path)
        size = design.sample or (_SMALL_SAMPLE if spec.backend().traits.small else _SAMPLE)
        sample = _sample(spec, source, replace(options, store=store), size * (1 + design.rounds))
        if len(sample) < _FEWEST_ROWS:
            raise InputError(
                f"Finding labels needs {_FEWEST_ROWS} rows with text, and the table has "
                f"{len(sample)}. A few hundred give a good result."
            )
        size = min(size, len(sample) // 2)
        self._read = sample.slice(0, size)
        #: Fresh rows for each round, as far as the table has them.
        self._trials = [sample.slice(at, size) for at in range(size, len(sample) - size + 1, size)]
        self._job = replace(spec.job, split=None, into=free_name("label", sample.column_names))
        whole = replace(options, store=store, output=None, where=None, limit=None)
        self._options = replace(whole, notify=self._notes.add, approve=None)
        self._read_notes = source.notes

    def preview(self) -> Preview:
        """The first round. Labels that are not known yet are counted at a usual length."""
        job, n = self._job, self._design.n
        themes = [f"{_THEME} {row}" for row in range(len(self._read))]
        request = _derived(questions.request_to_merge(job, n, themes, {}))
        choices = {f"label {number}": _MEANING for number in range((n or 10) + 1)}
        first, *others = (
            preview_table(spec, open_table(rows), self._options)
            for spec, rows in (
                (questions.naming(job), self._read),
                (questions.merging(job, n), request),
                (questions.trying(job, choices), self._trials[0]),
            )
        )
        note = (
            "That is one round, with labels of a usual length. If many rows fit no label, up to "
            f"{counted(self._design.rounds - 1, 'more round')} may follow, at about that cost each."
        )
        return replace(
            first,
            rows=first.rows + len(self._trials[0]),
            asked=first.asked + len(self._trials[0]),
            packed=sum((each.packed for each in others), first.packed),
            unpacked=sum((each.unpacked for each in others), first.unpacked),
            notes=[*self._read_notes, *first.notes, note],
        )

    async def run(self) -> Discovery:
        self._notes.add(*self._read_notes)
        if (
            self._approve
            and self._options.max_cost is None
            and (cost := self.preview().packed.cost)
        ):
            self._approve(cost)
        rows, read, found = self._read, 0, list[Discovery]()
        while len(found) < self._design.rounds:
            named = await self._answered(questions.naming(self._job), rows)
            choices = await self._merged(named[self._job.into], found[-1].choices if found else {})
            read += len(named)
            found.append(await self._tried(choices, len(found)))
            if found[-1].unfitted <= MOST_UNFITTED:
                break
            tried = found[-1].table
            rows = tried.filter([label == OTHER for label in tried[self._job.into].to_pylist()])
            rows = rows.drop_columns(self._job.into)
        best = min(found, key=lambda each: each.unfitted)
        if best.unfitted > MOST_UNFITTED:
            self._notes.add(
                f"{best.unfitted:.0%} of the rows still fit no label. Try a larger n, or a prompt "
                "that says more exactly what the labels are to tell apart."
            )
        return replace(
            best, read=read, rounds=len(found), usage=self._usage, notes=list(self._notes)
        )

    async def _merged(self, themes: pa.ChunkedArray, so_far: dict[str, str]) -> dict[str, str]:
        job, n = self._job, self._design.n
        request = questions.request_to_merge(job, n, themes.to_pylist(), so_far)
        merged = await self._answered(questions.merging(job, n), _derived(request))
        if len(choices := questions.choices_from(merged["labels"][0].as_py())) < 2:
            raise RunStopped("The model proposed no label. Try a stronger one.", "misfit")
        return choices

    async def _tried(self, choices: dict[str, str], round: int) -> Discovery:
        if round >= len(self._trials):
            self._notes.add(
                "The table has no more fresh rows, so the refined labels were tried on rows that "
                "helped to write them. Other rows may fit less well."
            )
        rows = self._trials[min(round, len(self._trials) - 1)]
        table = await self._answered(questions.trying(self._job, choices), rows)
        table = table.select([*rows.column_names, self._job.into])
        store = store_path(self._options, None)
        return Discovery(choices, table, 0, 0, self._usage, store, [])

    async def _answered(self, spec: Spec, rows: pa.Table) -> pa.Table:
        """Those of the rows that get an answer, with it."""
        try:
            run: Run[pa.Table] = await run_table(
                spec, open_table(rows), self._options, self._account
            )
        except (Exception, asyncio.CancelledError) as error:
            if partial := getattr(error, "partial", None):
                error.partial = replace(partial, usage=self._usage + partial.usage)  # type: ignore[union-attr]
            raise
        self._usage += run.usage
        if run.failed:
            reason, detail = next(iter(run.counts.examples.items()))
            if not run.answered:
                stop = RunStopped(f"The model gave no answer that could be used: {detail}.", reason)
                stop.partial = replace(run, usage=self._usage)
                raise stop
            self._notes.add(f"Left out {counted(run.failed, 'row')} that failed, as in: {detail}.")
        return run.table.filter(run.table[f"{spec.job.into}_ok"])


def _derived(request: str) -> pa.Table:
    return pa.table(
        [[request]], schema=pa.schema([pa.field("request", "string", metadata=DERIVED)])
    )


def _sample(spec: Spec, source: Source, options: Options, count: int) -> pa.Table:
    """The prompt's texts of up to `count` rows that have any, in a seeded random order."""
    draw, kept = random.Random(spec.job.seed), list[tuple[float, dict[str, Any]]]()
    with Runner.open(spec, source, options, only_looks=True) as runner:
        for rows in runner.chunks(()):
            texts = runner.plan.texts(rows.table)[0]
            draws = [(draw.random(), n) for n, key in enumerate(rows.keys) if key not in UNASKED]
            kept += [
                (drawn, {name: column[row].as_py() for name, column in texts.items()})
                for drawn, row in heapq.nsmallest(count, draws)
            ]
            kept = heapq.nsmallest(count, kept, key=lambda pair: pair[0])
    return pa.Table.from_pylist([row for _, row in kept])
