"""A job fitted to one table's columns: its steps, and each row's prompt and key."""

import json
import math
import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError
from rowpack.exchange import Backend
from rowpack.packing.answers import AnswerType, Structured
from rowpack.packing.rows import Rows
from rowpack.packing.step import Step
from rowpack.packing.template import ConversationPrompter, Prompter, Template
from rowpack.packing.wires.lines import Lines
from rowpack.providers.resolve import ModelLike, resolve
from rowpack.running.arguments import Options, Spec
from rowpack.running.attachments import attachment_digest, load_attachment
from rowpack.running.columns import Layout
from rowpack.running.selection import Condition, trial_rows
from rowpack.store.spellings import (
    LEFT_OUT,
    OUTSIDE,
    cut_key,
    example_settings,
    fingerprint,
    job_settings,
    part_suffix,
    row_keys,
)
from rowpack.tables import Source, as_text, find_column
from rowpack.tables.names import has_all
from rowpack.tables.values import strings, text_of

_EMBEDDING_MODEL = re.compile(r"embed(ding|(?![a-z]))", re.IGNORECASE)
#: With `auto`, a larger pack that fails is halved first: its size was only a guess.
_AUTO_HALVES_ABOVE = 4
_TYPICAL_PACK = 20
_SHORTEST_CUT = 100


@dataclass(frozen=True, eq=False)
class Plan:
    job: Spec
    #: One, or one for each part of the answer; then the audit's, if there is one.
    steps: tuple[Step, ...]
    template: Template
    group_columns: list[str]
    #: Why rows go one to a request, if they must.
    why_unpackable: str | None
    #: All that shapes an answer besides the row. The wire, pack size and order do not.
    settings: dict[str, Any]
    fingerprint: str
    #: With `too_long="truncate"`, the most bytes that a row's fields may hold together.
    row_bytes: int | None = None
    #: Which rows to ask, if not all.
    where: Condition | None = None
    #: More columns to keep with the rows: those that truths and corrections need.
    kept: Sequence[str] = ()
    truth: Mapping[str, str] | None = None
    #: By prompt, the digests that a row's attached files had when it was keyed.
    digests: dict[bytes, Sequence[bytes]] = field(default_factory=dict, kw_only=True)

    @property
    def backend(self) -> Backend:
        return self.steps[0].backend

    @property
    def answer_type(self) -> AnswerType:
        return self.job._answer_type

    @property
    def columns(self) -> list[str]:
        """Those that the run reads."""
        tested = [self.where.column] if self.where else []
        return list(
            dict.fromkeys([*self.template.fields, *self.group_columns, *tested, *self.kept])
        )

    @property
    def notes(self) -> list[str]:
        return [f"Rows go one to a request: {self.why_unpackable}."] if self.why_unpackable else []

    def layout(self, diagnostics: bool) -> Layout:
        return replace(self.job._layout(diagnostics), truth=self.truth)

    def then(self, step: Step) -> "Plan":
        return replace(self, steps=(*self.steps, step))

    def prompts(self, table: pa.Table) -> pa.Array:
        return self.steps[0].prompter.prompts(self._fields(table)[0])

    def owners(self, table: pa.Table) -> list[str] | None:
        """Each row's `group_by` values, as one text."""
        if not self.group_columns:
            return None
        columns = [as_text(table[name].combine_chunks()).to_pylist() for name in self.group_columns]
        return [json.dumps(values) for values in zip(*columns, strict=True)]

    def keys(self, table: pa.Table) -> tuple[list[bytes], list[int]]:
        """Each row's key, and the rows whose fields are all null or blank."""
        texts, cut = self._fields(table)
        parts = [self.steps[0].prompter.prompts(texts).cast(pa.large_binary()).to_pylist()]
        # One owner's answers never serve another: they were written beside that owner's rows.
        if owners := self.owners(table):
            parts.insert(0, [owner.encode() for owner in owners])
        outside: list[int] = []
        for file in self.template.files:
            filled = (
                file.fill_column(texts).to_pylist() if file.fields else [str(file)] * len(table)
            )
            digests = {each: attachment_digest(each.strip(), file) for each in set(filled)}
            parts.append([digests[location] or b"" for location in filled])
            outside += [row for row, location in enumerate(filled) if digests[location] is None]
        if files := len(self.template.files):
            prompts, *attached = parts[-files - 1 :]
            self.digests.update(zip(prompts, zip(*attached, strict=True), strict=True))
        blank = (pc.equal(pc.utf8_trim_whitespace(text), "") for text in texts.values())
        empty = pc.indices_nonzero(reduce(pc.and_, blank)).to_pylist() if len(table) else []
        keys = row_keys(self.fingerprint, zip(*parts, strict=True))
        for row in cut:
            keys[row] = cut_key(keys[row])
        for row in outside:
            keys[row] = OUTSIDE
        if self.where:
            for row in pc.indices_nonzero(pc.invert(self.where.holds(table))).to_pylist():
                keys[row] = LEFT_OUT
            empty = [row for row in empty if keys[row] != LEFT_OUT]
        return keys, empty

    def _fields(self, table: pa.Table) -> tuple[Mapping[str, pa.Array], list[int]]:
        """The texts that fill the template, and the rows whose texts were cut to fit."""
        texts = _texts(table, self.template.fields)
        return (
            (texts, [])
            if self.row_bytes is None
            else _cut_to_fit(texts, self.template, self.row_bytes)
        )

    def grouped(self, rows: Rows, wanted: list[int], order: str = "") -> list[list[int]]:
        """Some rows of a chunk, shuffled and grouped as the job says. Each `order` is a shuffle."""
        if self.job.shuffle or order:
            random.Random(f"{self.job.seed} {rows.positions[0]}{order}").shuffle(wanted)
        if not (owners := self.owners(rows.table)):
            return [wanted]
        by_owner: dict[str, list[int]] = {}
        for row in wanted:
            by_owner.setdefault(owners[row], []).append(row)
        return list(by_owner.values())


def make_plan(job: Spec, source: Source) -> Plan:
    backend, parts = job._backend, job._answer_type.parts()
    template = _with_constant_system(_bound(job._template, source), source)
    group_columns = [find_column(name, source.names) for name in job._group_columns]
    why_unpackable = _why_unpackable(backend, template, job._answer_type)
    if why_unpackable and job.rows_per_prompt != "auto" and job.rows_per_prompt >= 2:
        raise ArgumentError(
            f"These rows cannot be packed: {why_unpackable}. Use rows_per_prompt=1."
        )
    prompter = (
        ConversationPrompter(template, load_attachment)
        if template.why_unpackable
        else job._prompter(template)
    )
    prompter.examples = _example_prompts(job, template, prompter)
    is_auto = job.rows_per_prompt == "auto" and job.recovery == "halve_recursive"
    steps = tuple(
        Step(
            backend,
            prompter,
            job._wires(part),
            1 if why_unpackable else job.rows_per_prompt,
            job.recovery,
            _AUTO_HALVES_ABOVE if is_auto else math.inf,
            job.renumber_guard,
            key_suffix=part_suffix(number),
            title=f"Asking, part {number + 1} of {len(parts)}" if len(parts) > 1 else "Asking",
        )
        for number, part in enumerate(parts)
    )
    if job.rows_per_prompt == "auto" and not callable(job.model):
        steps = tuple(_cheapest(job, step) for step in steps)
    settings = job_settings(backend, template, job._answer_type, job.payload, job.hoist, job.echo)
    settings |= example_settings(prompter.examples, job._answer_type)
    room = _room_for_a_row(steps) if job.too_long == "truncate" else None
    return Plan(
        job, steps, template, group_columns, why_unpackable, settings, fingerprint(settings), room
    )


def narrowed(plan: Plan, source: Source, options: Options) -> tuple[Plan, Source]:
    """The plan and the table, less the rows that a run's `where`, `limit` or `sample` leave out."""
    if truth := _truth_columns(plan, options.truth, source.names):
        plan = replace(plan, truth=truth, kept=list(truth.values()))
    where = None if options.where is None else Condition.of(options.where, source.names)
    if count := options.limit or options.sample:
        return plan, trial_rows(source, where, count, plan.job.seed if options.sample else None)
    return replace(plan, where=where), source


def _truth_columns(plan: Plan, truth: Any, names: list[str]) -> dict[str, str]:
    if truth is None:
        return {}
    fields = Layout(plan.job.into).value_schema(plan.answer_type).names
    if isinstance(truth, str) and len(fields) > 1 and not has_all([truth], fields):
        raise ArgumentError(
            f"The answer has the fields {', '.join(fields)}. Say which one has a truth, as in "
            f"--truth {fields[0]}={truth}, or truth={{{fields[0]!r}: {truth!r}}}."
        )
    given = {fields[0] if len(fields) == 1 else truth: truth} if isinstance(truth, str) else truth
    return {find_column(name, fields): find_column(column, names) for name, column in given.items()}


def with_model(job: Spec, step: Step, model: ModelLike) -> Step:
    """The same step, put to another model."""
    backend = resolve(model)
    wires = job._wires(step.answer_type)
    step = replace(step, backend=backend, wires=wires, safer_wires=None, packs_only_to_save=False)
    return _cheapest(job, step) if job.rows_per_prompt == "auto" and not callable(model) else step


def in_lines(job: Spec, step: Step) -> Step | None:
    """The step in numbered lines, if it has another wire and they suit its answers."""
    kind = step.answer_type
    if kind.has_free_text or Lines.why_unable(kind) or isinstance(step.wires.packed, Lines):
        return None
    return replace(step, wires=job._named_wires(kind, "lines"))


def _cheapest(job: Spec, step: Step) -> Step:
    """With `auto`: the wire that costs least, and packs only where they save money."""
    step = replace(step, packs_only_to_save=True)
    can_go_back = job.wire == "auto" and job.recovery != "none"
    lines = in_lines(job, step) if can_go_back else None
    if lines and lines.price(_TYPICAL_PACK, 0) < step.price(_TYPICAL_PACK, 0):
        return replace(lines, safer_wires=step.wires)
    return step


def _example_prompts(job: Spec, template: Template, prompter: Prompter) -> list[tuple[str, Any]]:
    examples = []
    for row, answer in job._examples:
        values = {name: strings([text_of(row[name]) or ""]) for name in row}
        names = list(values)
        known = [name for name in template.fields if has_all([name], names)]
        texts = dict.fromkeys(template.fields, strings([""]))
        texts |= {name: values[find_column(name, names)] for name in known}
        examples.append((prompter.prompts(texts)[0].as_py(), answer))
    return examples


def _room_for_a_row(steps: Sequence[Step]) -> int:
    """In bytes. Little text takes more than a token for three of them."""
    backend = steps[0].backend
    if not (context := backend.traits.context_tokens):
        raise ArgumentError(
            f'too_long="truncate" needs the context window of {backend.label}, which is not '
            "known. Give it with Model(context_tokens=) or --context-tokens."
        )
    reply = min(context // 4, backend.traits.output_tokens or context)
    room = 3 * (context - reply - max(step.alone_overhead for step in steps))
    if room < _SHORTEST_CUT:
        raise ArgumentError(
            f"The prompt leaves no room for a row in {context:,} tokens. Shorten it, or use a "
            "model with a larger context."
        )
    return room


def _cut_to_fit(
    texts: Mapping[str, pa.Array], template: Template, room: int
) -> tuple[Mapping[str, pa.Array], list[int]]:
    """The longest fields lose their ends, so that a title survives beside its document."""
    uses = Counter(name for turn in template.turns for name in turn.text.fields)
    sizes = (pc.multiply(pc.binary_length(texts[name]), count) for name, count in uses.items())
    long = pc.indices_nonzero(pc.greater(reduce(pc.add, sizes), room)).to_pylist() if uses else []
    if not long:
        return texts, []
    values = {name: texts[name].to_pylist() for name in uses}
    for row in long:
        left, shares = room, uses.total()
        for data, name in sorted(
            ((values[n][row].encode(), n) for n in uses), key=lambda p: len(p[0])
        ):
            kept = data[: left // shares]
            values[name][row] = kept.decode(errors="ignore")
            left, shares = left - len(kept) * uses[name], shares - uses[name]
    return {**texts, **{name: strings(column) for name, column in values.items()}}, long


def _why_unpackable(backend: Backend, template: Template, answer_type: AnswerType) -> str | None:
    if _EMBEDDING_MODEL.search(backend.label):
        return f"{backend.label} is an embedding model, which writes no answers"
    if template.from_messages and isinstance(answer_type, Structured):
        return "a message template with a schema is sent as written; a plain prompt packs"
    return template.why_unpackable or answer_type.why_unpackable


def _bound(template: Template, source: Source) -> Template:
    try:
        return template.bound(lambda name: find_column(name, source.names))
    except ArgumentError as error:
        raise ArgumentError(
            f"{error} For a literal brace in a prompt, write {{{{ or }}}}."
        ) from None


def _with_constant_system(template: Template, source: Source) -> Template:
    """Fill the system text's fields if every row agrees on them, so that the rows can be packed."""
    names = template.system_fields
    if not names:
        return template
    values: dict[str, str] = {}
    for batch in source.batches(names):
        for name, text in _texts(pa.Table.from_batches([batch]), names).items():
            first, *others = pc.unique(text).to_pylist()
            if others or values.setdefault(name, first) != first:
                return template
    filled = template.with_system_filled(values) if values else template
    return filled if filled.fields else template


def _texts(rows: pa.Table, names: Sequence[str]) -> Mapping[str, pa.Array]:
    return {
        name: as_text(rows[name].combine_chunks()).cast(pa.large_string()).fill_null("")
        for name in names
    }
