"""The stages of a job, in the order in which their answers settle. Each is one file.

To add one, write a subclass of `Stage`, and list it here.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from rowpack.options import Options
from rowpack.packing.rows import RowError, Rows
from rowpack.plan.answers import UNFINISHED, Answers, RowCounts
from rowpack.plan.columns import Columns
from rowpack.plan.plan import Plan
from rowpack.plan.selection import Mask
from rowpack.stages.ask import Ask
from rowpack.stages.audit import Auditing
from rowpack.stages.base import Part, Scope, Stage
from rowpack.stages.check import Check
from rowpack.stages.combine import Combine
from rowpack.stages.confidence import Confidence
from rowpack.stages.corrections import Corrections
from rowpack.stages.escalate import Escalate
from rowpack.stages.explode import Explode
from rowpack.stages.quotes import Quotes
from rowpack.stages.recheck import Recheck
from rowpack.stages.scores import Scoring
from rowpack.stages.split import Splitting
from rowpack.stages.student import Student
from rowpack.stages.votes import Votes
from rowpack.tables import Source

STAGES: list[type[Stage]] = [
    Splitting,
    Ask,
    Check,
    Votes,
    Escalate,
    Recheck,
    Confidence,
    Student,
    Auditing,
    Scoring,
    Corrections,
    Quotes,
    Combine,
    Explode,
]


def rows_for(plan: Plan, source: Source) -> tuple[Plan, Source]:
    """The table that a run asks about, and its plan."""
    for stage in STAGES:
        source = stage.rows_for(plan, source)
    where = plan.where.over(source) if isinstance(plan.where, Mask) else plan.where
    return replace(plan, roles=source.roles, where=where), source


def setups_for(plan: Plan, options: Options) -> dict[str, Any]:
    """The stages that a run has, each with its set-up. Raises if one cannot work."""
    setups = {stage.name: stage.setup_for(plan, options) for stage in STAGES}
    return {name: setup for name, setup in setups.items() if setup is not None}


def stages_of(scope: Scope) -> Stage:
    """A run's last stage, which stands for them all."""
    last = Stage(scope)
    for stage in STAGES:
        if stage.name in scope.setup.stages:
            last = stage(scope, last)
    return last


def output(
    stages: Iterable[Stage], columns: Columns, gathered: Iterable[tuple[Rows, Answers]]
) -> Iterator[Part]:
    """The output's rows, for a run and for its export alike."""
    built = columns.build_each(gathered)
    parts: Iterator[Part] = (Part(rows.table, new, rows.positions) for rows, new in built)
    for stage in stages:
        parts = stage.reshape(parts, columns)
    return parts


def gather(
    stages: Stage, chunks: Iterable[Rows], counts: RowCounts, waiting: RowError = UNFINISHED
) -> Iterator[tuple[Rows, Answers]]:
    """Each chunk with its final answers, which `counts` adds up on the way."""
    scope = stages.scope
    spends = scope.store.spend_by_row(scope.run) if scope.layout.diagnostics else iter(())
    ahead = next(spends, None)
    for rows in chunks:
        spend: dict[int, Any] = {}
        while ahead and rows.keys and ahead[0] <= rows.positions[-1]:
            spend[ahead[0] - rows.positions[0]] = ahead[1:]
            ahead = next(spends, None)
        answers = stages.answers(rows)
        counts.add(answers, scope.run)
        yield rows, replace(answers.waiting_as(waiting), spend=spend)
