"""A job fitted to one table's columns: its steps, and each row's prompt and key."""

import json
import math
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError
from rowpack.exchange import Backend
from rowpack.packing.answer_types import AnswerType, Structured
from rowpack.packing.rows import Rows
from rowpack.packing.step import Step
from rowpack.packing.template import ConversationPrompter, Template
from rowpack.running.arguments import Spec
from rowpack.running.attachments import attachment_digest, load_attachment
from rowpack.store.spellings import fingerprint, job_settings, part_suffix, row_keys
from rowpack.tables import Source, as_text, find_column

_EMBEDDING_MODEL = re.compile(r"embed(ding|(?![a-z]))", re.IGNORECASE)
#: With `auto`, a larger pack that fails is halved first: its size was only a guess.
_AUTO_HALVES_ABOVE = 4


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

    @property
    def backend(self) -> Backend:
        return self.steps[0].backend

    @property
    def answer_type(self) -> AnswerType:
        return self.job._answer_type

    @property
    def columns(self) -> list[str]:
        """Those that the job reads."""
        return list(dict.fromkeys([*self.template.fields, *self.group_columns]))

    @property
    def notes(self) -> list[str]:
        return [f"Rows go one to a request: {self.why_unpackable}."] if self.why_unpackable else []

    def then(self, step: Step) -> "Plan":
        return replace(self, steps=(*self.steps, step))

    def prompts(self, table: pa.Table) -> pa.Array:
        return self.steps[0].prompter.prompts(_texts(table, self.template.fields))

    def owners(self, table: pa.Table) -> list[str] | None:
        """Each row's `group_by` values, as one text."""
        if not self.group_columns:
            return None
        columns = [as_text(table[name].combine_chunks()).to_pylist() for name in self.group_columns]
        return [json.dumps(values) for values in zip(*columns, strict=True)]

    def keys(self, table: pa.Table) -> tuple[list[bytes], list[int]]:
        """Each row's key, and the rows whose fields are all null or blank."""
        texts = _texts(table, self.template.fields)
        parts = [self.steps[0].prompter.prompts(texts).cast(pa.large_binary()).to_pylist()]
        # One owner's answers never serve another: they were written beside that owner's rows.
        if owners := self.owners(table):
            parts.insert(0, [owner.encode() for owner in owners])
        for file in self.template.files:
            filled = (
                file.fill_column(texts).to_pylist() if file.fields else [str(file)] * len(table)
            )
            digests = {location: attachment_digest(location.strip()) for location in set(filled)}
            parts.append([digests[location] for location in filled])
        blank = (pc.equal(pc.utf8_trim_whitespace(text), "") for text in texts.values())
        empty = pc.indices_nonzero(reduce(pc.and_, blank)).to_pylist() if len(table) else []
        return row_keys(self.fingerprint, zip(*parts, strict=True)), empty

    def grouped(self, rows: Rows, wanted: list[int]) -> list[list[int]]:
        """Some rows of a chunk, shuffled and grouped as the job says."""
        if self.job.shuffle:
            random.Random(f"{self.job.seed} {rows.positions[0]}").shuffle(wanted)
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
    is_auto = job.rows_per_prompt == "auto" and job.recovery == "halve_recursive"
    steps = tuple(
        Step(
            backend,
            prompter,
            job._wires(part, backend.traits.small),
            1 if why_unpackable else job.rows_per_prompt,
            job.recovery,
            _AUTO_HALVES_ABOVE if is_auto else math.inf,
            job.renumber_guard,
            key_suffix=part_suffix(number),
            title=f"Asking, part {number + 1} of {len(parts)}" if len(parts) > 1 else "Asking",
        )
        for number, part in enumerate(parts)
    )
    settings = job_settings(backend, template, job._answer_type, job.payload, job.hoist, job.echo)
    return Plan(
        job, steps, template, group_columns, why_unpackable, settings, fingerprint(settings)
    )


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
