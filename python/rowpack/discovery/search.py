"""The search for labels: a few ordinary runs, over a sample, under one store and one cap."""

import asyncio
import heapq
import random
from dataclasses import replace
from functools import partial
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
from rowpack.run.whole_table import run_table
from rowpack.store.spellings import DERIVED, UNASKED
from rowpack.tables import Source, as_text, open_table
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
        self._opening = partial(Runner.open, spec, source, replace(options, store=store))
        with self._opening(only_looks=True) as runner:
            sample = _sample(runner, size * (1 + design.rounds))
            self._fields, self._is_split = runner.plan.template.fields, spec.job.split is not None
        if len(sample) < _FEWEST_ROWS:
            raise InputError(
                f"Finding labels needs {_FEWEST_ROWS} rows with text, and the table has "
                f"{len(sample)}. A few hundred give a good result."
            )
        size = min(size, len(sample) // 2)
        self._read = sample.slice(0, size)
        #: Fresh rows for each round, as far as the table has them.
        self._trials = [sample.slice(at, size) for at in range(size, len(sample) - size + 1, size)]
        into = free_name("label", sample.column_names)
        self._job = replace(spec.job, split=None, into=into, overwrite=True)
        whole = replace(options, store=store, output=None, where=None, limit=None)
        self._options = replace(whole, notify=self._notes.add, approve=None)
        self._read_notes = source.notes

    def preview(self) -> Preview:
        """The first round. Labels that are not known yet are counted at a usual length."""
        job, n = self._job, self._design.n
        first, known = self._look(questions.naming(job), self._read)
        themes = [theme or f"{_THEME} {row}" for row, theme in enumerate(known)]
        request = _derived(questions.request_to_merge(job, n, themes, {}))
        second, (labels,) = self._look(questions.merging(job, n), request)
        usual = [{"name": f"label {number}", "meaning": _MEANING} for number in range(n or 10)]
        choices = questions.choices_from(labels or ())
        choices = choices if len(choices) > 1 else questions.choices_from(usual)
        third, _ = self._look(questions.trying(job, choices), self._trials[0])
        note = (
            "That is one round, with labels of a usual length. If many rows fit no label, up to "
            f"{counted(self._design.rounds - 1, 'more round')} may follow, at about that cost each."
        )
        return replace(
            first,
            rows=first.rows + len(self._trials[0]),
            asked=first.asked + third.asked,
            packed=first.packed + second.packed + third.packed,
            unpacked=first.unpacked + second.unpacked + third.unpacked,
            notes=[*self._read_notes, *first.notes, note],
        )

    def _look(self, spec: Spec, rows: pa.Table) -> tuple[Preview, list[Any]]:
        """What a step would take, and each row's answer if the store has it."""
        with Runner.open(spec, open_table(rows), self._options, only_looks=True) as runner:
            chunks = runner.chunks(())
            known = pa.concat_tables(runner.stages.answers(each).values for each in chunks)
            return runner.estimate(chunks), known.column(0).to_pylist()

    async def run(self) -> Discovery:
        self._notes.add(*self._read_notes)
        if (
            self._approve
            and self._options.max_cost is None
            and (cost := self.preview().packed.cost)
        ):
            self._approve(cost)
        if self._is_split and self._options.store:
            # The steps see only pieces. To find a whole text's, `forget` must know how it was cut.
            with self._opening() as runner:
                runner.begin()
                runner.file.runs.end(runner.run, "finished")
        rows, read, found = self._read, 0, list[Discovery]()
        into = self._job.into
        while len(found) < self._design.rounds:
            named = await self._answered(questions.naming(self._job), rows)
            choices = await self._merged(named[into], found[-1].choices if found else {})
            read += len(named)
            tried = await self._tried(choices, len(found))
            shown, store = tried.select([*self._fields, into]), store_path(self._options, None)
            found.append(Discovery(choices, shown, 0, 0, self._usage, store, []))
            if found[-1].unfitted <= MOST_UNFITTED:
                break
            rows = tried.filter([label == OTHER for label in tried[into].to_pylist()])
            rows = rows.select(self._read.column_names)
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

    async def _tried(self, choices: dict[str, str], round: int) -> pa.Table:
        if round >= len(self._trials):
            self._notes.add(
                "The table has no more fresh rows, so the refined labels were tried on rows that "
                "helped to write them. Other rows may fit less well."
            )
        rows = self._trials[min(round, len(self._trials) - 1)]
        return await self._answered(questions.trying(self._job, choices), rows)

    async def _answered(self, spec: Spec, rows: pa.Table) -> pa.Table:
        """Those of the rows that get an answer, with it."""
        try:
            run: Run[pa.Table] = await run_table(
                spec, open_table(rows), self._options, self._account
            )
        except (Exception, asyncio.CancelledError) as error:
            if so_far := getattr(error, "partial", None):
                error.partial = replace(so_far, usage=self._usage + so_far.usage)  # type: ignore[union-attr]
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


def _sample(runner: Runner, count: int) -> pa.Table:
    """Up to `count` rows that have text, in a seeded random order.

    As in a run, an output brings the other columns into the store, where `forget` goes by them.
    """
    draw, kept = random.Random(runner.plan.job.seed), list[tuple[float, dict[str, Any]]]()
    others = [] if runner.options.output is None else runner.given.names
    for rows in runner.chunks(others):
        texts = {name: as_text(rows.table[name]) for name in others}
        texts |= runner.plan.texts(rows.table)[0]
        draws = [(draw.random(), n) for n, key in enumerate(rows.keys) if key not in UNASKED]
        kept += [
            (drawn, {name: column[row].as_py() for name, column in texts.items()})
            for drawn, row in heapq.nsmallest(count, draws)
        ]
        kept = heapq.nsmallest(count, kept, key=lambda pair: pair[0])
    return pa.Table.from_pylist([row for _, row in kept])
