"""A job bound to one table: its columns found, its requests and its recovery ready to use."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowpack.errors import ArgumentError
from rowpack.packing.sizing import Sizer, sizer_for
from rowpack.packing.step import Step
from rowpack.packing.template import ConversationPrompter, Pattern, Prompter, Template
from rowpack.running import attachments
from rowpack.running.spec import Spec
from rowpack.running.store.records import KEY_BYTES
from rowpack.tables import Source, as_text, find_column

_EMBEDDING_MODEL = re.compile(r"embed(ding|(?![a-z]))", re.IGNORECASE)


class Task:
    def __init__(self, spec: Spec, source: Source) -> None:
        def find(name: str) -> str:
            return find_column(name, source.names)

        self.spec = spec
        self.backend = spec._backend
        self.spend_limits = spec._spend_limits()
        self.format = spec._answer_type
        self.layout = spec._layout
        self.template = _with_constant_system(_bound(spec._template, source), source)
        self._group_columns = [find(name) for name in spec._group_columns]
        #: The columns that the task reads.
        self.columns = list(dict.fromkeys([*self.template.fields, *self._group_columns]))
        #: Why rows go one to a request, if they must.
        self.why_unpackable = self._find_obstacle()
        if self.why_unpackable and spec.rows_per_prompt != "auto" and spec.rows_per_prompt >= 2:
            raise ArgumentError(
                f"These rows cannot be packed: {self.why_unpackable}. Use rows_per_prompt=1."
            )
        rows: Prompter
        if self.template.why_unpackable:
            rows = ConversationPrompter(self.template, attachments.load)
        else:
            rows = spec._prompter(self.template)
        self._rows = rows
        self.parts = self.format.parts()
        self.turn_to(0)
        #: All that shapes an answer besides the row. Pack size and order are left out on purpose.
        self.settings: dict[str, Any] = {
            "model": self.backend.identity(),
            **self.template.identity(),
            **self.format.identity(),
            "payload": spec.payload,
            "hoist": bool(spec.hoist),
            "echo": bool(spec.echo),
        }
        if len(self.parts) > 1:
            self.settings["parts"] = len(self.parts)
        settings = json.dumps(self.settings, sort_keys=True, default=str)
        self.fingerprint = hashlib.sha256(settings.encode()).hexdigest()[:32]

    def turn_to(self, part: int) -> None:
        """Write and read requests for this one of `parts`."""
        spec, self.part = self.spec, part
        is_auto = spec.rows_per_prompt == "auto" and spec.recovery == "halve_recursive"
        self.step = Step(
            self.backend,
            self._rows,
            spec._wires(self.parts[part], self.backend.traits.small),
            1 if self.why_unpackable else spec.rows_per_prompt,
            spec.recovery,
            4 if is_auto else math.inf,
            spec.renumber_guard,
        )

    def sizer(self) -> Sizer:
        return sizer_for(self.step)

    def prompts(self, rows: pa.Table) -> pa.Array:
        return self._rows.prompts(_texts(rows, self.template.fields))

    def empty(self, rows: pa.Table) -> pa.Array:
        """True where all of a row's fields are null or blank."""
        texts = _texts(rows, self.template.fields).values()
        return reduce(pc.and_, (pc.equal(pc.utf8_trim_whitespace(text), "") for text in texts))

    def owners(self, rows: pa.Table) -> list[str] | None:
        """Each row's `group_by` values, as one text."""
        if not self._group_columns:
            return None
        columns = [as_text(rows[name].combine_chunks()).to_pylist() for name in self._group_columns]
        return [json.dumps(values) for values in zip(*columns, strict=True)]

    def keys(self, rows: pa.Table) -> list[bytes]:
        """What each row's answer is stored under. Equal keys mean equal questions."""
        questions: list[bytes] = self.prompts(rows).cast(pa.large_binary()).to_pylist()
        # An owner's answers are never lent to another: they were written beside that owner's rows.
        if owners := self.owners(rows):
            questions = [o.encode() + b"\xff" + q for o, q in zip(owners, questions, strict=True)]
        for file in self.template.files:
            places = _places(file, rows)
            digests = {place: attachments.digest(place) for place in set(places)}
            questions = [q + b"\xff" + digests[p] for q, p in zip(questions, places, strict=True)]
        job, sha256 = self.fingerprint.encode(), hashlib.sha256
        return [sha256(job + question).digest()[:KEY_BYTES] for question in questions]

    def _find_obstacle(self) -> str | None:
        if _EMBEDDING_MODEL.search(self.backend.label):
            return f"{self.backend.label} is an embedding model, which writes no answers"
        if self.template.from_messages and self.format.family == "structured":
            return "a message template with a schema is sent as written; a plain prompt packs"
        return self.template.why_unpackable or self.format.why_unpackable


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


def _places(file: Pattern, rows: pa.Table) -> list[str]:
    if not file.fields:
        return [str(file).strip()] * int(rows.num_rows)
    return [place.strip() for place in file.fill_column(_texts(rows, file.fields)).to_pylist()]
