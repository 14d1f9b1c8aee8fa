"""A job fitted to one table's columns: its steps, and each row's prompt and key."""

import json
import math
import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError
from rowpack.exchange import Backend
from rowpack.options import JobOptions
from rowpack.packing.answers import AnswerType, Structured
from rowpack.packing.rows import RowError, Rows
from rowpack.packing.step import Step
from rowpack.packing.template import ConversationPrompter, Prompter, Template
from rowpack.packing.wires.lines import Lines
from rowpack.plan.attachments import OUTSIDE, Attachments
from rowpack.plan.fitting import cut_to_fit, room_for_a_row
from rowpack.plan.selection import Selection
from rowpack.plan.spec import Spec
from rowpack.store.jobs import KnownJob
from rowpack.store.spellings import cut_key, example_settings, job_settings, part_suffix, row_keys
from rowpack.tables import Source, as_text, find_column
from rowpack.tables.names import has_all
from rowpack.tables.values import strings, text_of

_EMBEDDING_MODEL = re.compile(r"embed(ding|(?![a-z]))", re.IGNORECASE)
#: With `auto`, a larger pack that fails is halved first: its size was only a guess.
_AUTO_HALVES_ABOVE = 4
_TYPICAL_PACK = 20

Texts = Mapping[str, pa.Array]


@dataclass(frozen=True, eq=False)
class Plan:
    spec: Spec
    #: One, or one for each part of the answer. Stages derive theirs from these.
    steps: tuple[Step, ...]
    template: Template
    group_columns: list[str]
    #: Why rows go one to a request, if they must.
    why_unpackable: str | None
    #: All that shapes an answer besides the row. The wire, pack size and order do not.
    known: KnownJob
    attachments: Attachments
    #: The rows of a chunk whose cells hold no value to ask about, and why.
    bad_cells: Callable[[pa.Table, Sequence[str]], Mapping[int, str]]
    #: With `too_long="truncate"`, the most bytes that a row's fields may hold together.
    row_bytes: int | None = None
    #: Which rows to ask, if not all.
    where: Selection | None = None
    #: By system text, the store's jobs that are this one with that text written out.
    twins: Mapping[str, str] = field(default_factory=dict)
    #: The table's `Source.roles`.
    roles: Mapping[str, str] = field(default_factory=dict)
    #: The model that rows are escalated to, and how a store knows it.
    second_backend: Backend | None = None
    second: KnownJob | None = None

    @property
    def all_known(self) -> list[KnownJob]:
        return [self.known, self.second] if self.second else [self.known]

    @property
    def job(self) -> JobOptions:
        return self.spec.job

    @property
    def fingerprint(self) -> str:
        return self.known.fingerprint

    @property
    def backend(self) -> Backend:
        return self.steps[0].backend

    @property
    def prompter(self) -> Prompter:
        return self.steps[0].prompter

    @property
    def answer_type(self) -> AnswerType:
        return self.spec.answer_type

    @property
    def columns(self) -> list[str]:
        """Those that asking reads."""
        tested = self.where.columns if self.where else []
        named = [*self.template.fields, *self.group_columns, *tested]
        return list(dict.fromkeys([*named, *self.roles.values()]))

    @property
    def notes(self) -> list[str]:
        is_news = self.why_unpackable and self.job.rows_per_prompt == "auto"
        return [f"Rows go one to a request: {self.why_unpackable}."] if is_news else []

    def known_as(self, known: KnownJob, others: Sequence[KnownJob]) -> "Plan":
        """The plan, keyed as a store has it. `others` are all of the store's jobs."""
        prompter = self.prompter.under(known.key_fields)
        steps = tuple(replace(step, prompter=prompter) for step in self.steps)
        twins = {
            system: other.fingerprint
            for other in (others if self.template.system_fields else ())
            if (system := other.settings.get("system")) and not self.template.why_unpackable
            if self._written_out(system).question == other.question and not known.other_route(other)
        }
        return replace(self, known=known, steps=steps, twins=twins)

    def texts(self, table: pa.Table) -> tuple[Texts, list[int]]:
        """The texts that fill the template, and the rows whose texts were cut to fit."""
        texts = _texts(table, self.template.fields)
        if self.row_bytes is None:
            return texts, []
        return cut_to_fit(texts, self.template, self.row_bytes)

    def with_prompts(self, rows: Rows) -> Rows:
        texts, _ = self.texts(rows.table)
        prompts, systems = self.prompter.prompts(texts), self.prompter.systems(texts)
        return replace(rows, prompts=prompts, systems=systems)

    def owners(self, table: pa.Table) -> list[str] | None:
        """Each row's `group_by` values, as one text."""
        if not self.group_columns:
            return None
        columns = [as_text(table[name].combine_chunks()).to_pylist() for name in self.group_columns]
        return [json.dumps(values) for values in zip(*columns, strict=True)]

    def companies(self, rows: Rows) -> Sequence[str] | None:
        """For rows with prompts, a text that those have in common which may share a request."""
        parts = [each for each in (self.owners(rows.table), rows.systems) if each]
        return [f"{values}" for values in zip(*parts, strict=True)] if parts else None

    def keys(self, table: pa.Table, twin: str | None = None) -> "Keys":
        """With `twin`, the keys that the rows have in that one of `twins`."""
        texts, cut = self.texts(table)
        keyed = self.prompter.prompts(texts) if twin else self.prompter.keyed(texts)
        parts = [keyed.cast(pa.large_binary()).to_pylist()]
        # One owner's answers never serve another: they were written beside that owner's rows.
        if owners := self.owners(table):
            parts.insert(0, [owner.encode() for owner in owners])
        bad = self.bad_cells(table, self.template.fields)
        faults = {row: RowError("bad_cell", why) for row, why in bad.items()}
        for file in self.template.files:
            filled = (
                file.fill_column(texts).to_pylist() if file.fields else [str(file)] * len(table)
            )
            digests = {each: self.attachments.digest(each.strip(), file) for each in set(filled)}
            parts.append([digests[location] or b"" for location in filled])
            faults |= {row: OUTSIDE for row, each in enumerate(filled) if digests[each] is None}
        own = map(texts.__getitem__, self.template.own_fields)
        blank = (pc.equal(pc.utf8_trim_whitespace(text), "") for text in own)
        empty = pc.indices_nonzero(reduce(pc.and_, blank)).to_pylist() if len(table) else []
        keys = row_keys(twin or self.fingerprint, zip(*parts, strict=True))
        for row in cut:
            keys[row] = cut_key(keys[row])
        return Keys(keys, empty, faults)

    def grouped(self, rows: Rows, wanted: list[int], order: str = "") -> list[list[int]]:
        """Some rows of a chunk, shuffled and grouped as the job says. Each `order` is a shuffle."""
        if self.job.shuffle or order:
            random.Random(f"{self.job.seed} {rows.positions[0]}{order}").shuffle(wanted)
        if not (companies := self.companies(rows)):
            return [wanted]
        groups: dict[str, list[int]] = {}
        for row in wanted:
            groups.setdefault(companies[row], []).append(row)
        return list(groups.values())

    def put_to(self, backend: Backend) -> Step:
        """The first step, put to another model."""
        step = self.steps[0]
        wants_logprobs = step.wants_logprobs and not backend.why_no_logprobs
        plain = replace(step, backend=backend, wires=self.spec.wires(step.answer_type))
        return _cheapest(self.spec, replace(plain, safer_wires=None, wants_logprobs=wants_logprobs))

    def _written_out(self, system: str) -> KnownJob:
        template = self.template.with_system(system)
        return _known(self.spec, self.backend, template, self.spec.prompter(template))


@dataclass(frozen=True)
class Keys:
    keys: list[bytes]
    #: The rows whose fields are all null or blank.
    empty: list[int]
    faults: dict[int, RowError]


def make_plan(spec: Spec, source: Source) -> Plan:
    job, backend, parts = spec.job, spec.backend(), spec.answer_type.parts()
    template, attachments = _bound(spec.template, source.names), Attachments()
    group_columns = [find_column(name, source.names) for name in spec.group_columns]
    why_unpackable = _why_unpackable(backend, template, spec.answer_type)
    if why_unpackable and job.rows_per_prompt != "auto" and job.rows_per_prompt >= 2:
        raise ArgumentError(
            f"These rows cannot be packed: {why_unpackable}. Use rows_per_prompt=1."
        )
    prompter = (
        ConversationPrompter(template, attachments.load)
        if template.why_unpackable
        else spec.prompter(template)
    )
    prompter.examples = _examples(spec, template, prompter.prompts)
    is_auto = job.rows_per_prompt == "auto" and job.recovery == "halve_recursive"
    plain = (
        Step(
            backend,
            _with_usual_system(prompter, template, source),
            spec.wires(part),
            1 if why_unpackable else job.rows_per_prompt,
            job.recovery,
            _AUTO_HALVES_ABOVE if is_auto else math.inf,
            job.renumber_guard,
            key_suffix=part_suffix(number),
            wants_logprobs=job.confidence or job.recheck > 0,
            title=f"Asking, part {number + 1} of {len(parts)}" if len(parts) > 1 else "Asking",
        )
        for number, part in enumerate(parts)
    )
    steps = tuple(_cheapest(spec, step) for step in plain)
    known = _known(spec, backend, template, prompter)
    room = room_for_a_row(steps) if job.too_long == "truncate" else None
    second = spec.second_backend()
    return Plan(
        spec,
        steps,
        template,
        group_columns,
        why_unpackable,
        known,
        attachments,
        source.faults,
        room,
        roles=source.roles,
        second_backend=second,
        second=KnownJob.of_model(second) if second else None,
    )


def in_lines(spec: Spec, step: Step) -> Step | None:
    """The step in numbered lines, if its wire is left to us and they suit its answers."""
    kind = step.answer_type
    if spec.job.wire != "auto" or kind.has_free_text or Lines.why_unable(kind):
        return None
    return replace(step, wires=spec.wires(kind, "lines"))


def _cheapest(spec: Spec, step: Step) -> Step:
    """The wire that costs least; and with `auto`, packs only where they save money."""
    is_auto = step.rows_per_prompt == "auto"
    step = replace(step, packs_only_to_save=is_auto and step.backend.is_billed)
    lines = in_lines(spec, step) if step.recovery != "none" else None
    if lines and lines.price(_TYPICAL_PACK, 0) < step.price(_TYPICAL_PACK, 0):
        return replace(lines, safer_wires=step.wires)
    return step


def _known(spec: Spec, backend: Backend, template: Template, prompter: Prompter) -> KnownJob:
    job, kind = spec.job, spec.answer_type
    settings = job_settings(backend, template, kind, job.payload, job.hoist, job.echo)
    settings |= example_settings(_examples(spec, template, prompter.keyed), kind)
    return KnownJob.of(settings, template, backend)


def _examples(
    spec: Spec, template: Template, written: Callable[[Texts], pa.Array]
) -> list[tuple[str, Any]]:
    examples = []
    for row, answer in spec.examples:
        values = {name: strings([text_of(row[name]) or ""]) for name in row}
        names = list(values)
        known = [name for name in template.fields if has_all([name], names)]
        texts = dict.fromkeys(template.fields, strings([""]))
        texts |= {name: values[find_column(name, names)] for name in known}
        examples.append((written(texts)[0].as_py(), answer))
    return examples


def _with_usual_system(prompter: Prompter, template: Template, source: Source) -> Prompter:
    """Estimates take the first row's system text for every row's."""
    names = template.system_fields
    if not (names and (first := next(source.batches(names), None))):
        return prompter
    systems = prompter.systems(_texts(pa.Table.from_batches([first.slice(0, 1)]), names))
    return prompter.with_system(systems[0] if systems else None)


def _why_unpackable(backend: Backend, template: Template, answer_type: AnswerType) -> str | None:
    if _EMBEDDING_MODEL.search(backend.label) and not backend.traits.is_function:
        return f"{backend.label} is an embedding model, which writes no answers"
    if template.from_messages and isinstance(answer_type, Structured):
        return "a message template with a schema is sent as written; a plain prompt packs"
    return template.why_unpackable or answer_type.why_unpackable


def _bound(template: Template, names: list[str]) -> Template:
    """With each field spelled as the table does."""
    (template := template.with_columns(names)).check_fields()
    try:
        return template.renamed(lambda name: find_column(name, names))
    except ArgumentError as error:
        raise ArgumentError(
            f"{error} For a literal brace in a prompt, write {{{{ or }}}}."
        ) from None


def _texts(rows: pa.Table, names: Sequence[str]) -> Texts:
    return {
        name: as_text(rows[name].combine_chunks()).cast(pa.large_string()).fill_null("")
        for name in names
    }
