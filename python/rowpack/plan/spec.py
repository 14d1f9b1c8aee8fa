"""What a job's options mean, worked out and checked before any table is seen."""

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.exchange import Backend
from rowpack.options import JobOptions
from rowpack.packing.answers import AnswerType, answer_type_of
from rowpack.packing.template import Prompter, Template, TextPrompter
from rowpack.packing.wires import Wires, choose_wires
from rowpack.packing.wires.lines import Lines
from rowpack.parsing import Misfit
from rowpack.plan.columns import Layout
from rowpack.providers.resolve import resolve
from rowpack.tables import find_column


class Spec:
    #: The job's own caps, by their names. They hold beside a run's `max_cost`.
    caps: Mapping[str, float | None] = MappingProxyType({})

    def __init__(self, job: JobOptions) -> None:
        if not isinstance(job, JobOptions):
            raise ArgumentTypeError(f"job must be a rowpack.Job, not {type(job).__name__}.")
        self.job = job
        self.answer_type.check_fields(job.fields)
        self.layout.value_schema(self.answer_type)
        if job.wire == "lines" and (why := Lines.why_unable(self.answer_type)):
            raise ArgumentError(f'These answers cannot go in lines: {why}. Use wire="auto".')
        self.examples = _checked_examples(job.examples, self.template, self.answer_type)
        self.dedupes = not self._samples(self.backend()) if job.dedupe is None else job.dedupe
        self.second_backend()

    @cached_property
    def template(self) -> Template:
        return Template.of(self.job.prompt, self.job.messages, self.job.system)

    @cached_property
    def answer_type(self) -> AnswerType:
        job = self.job
        return answer_type_of(job.choices, job.tags, job.schema, job.multiple, into=job.into)

    @cached_property
    def layout(self) -> Layout:
        job = self.job
        placement = job.before, job.after, job.overwrite
        return Layout(
            job.into, job.fields, job.coerce, False, *placement, job.too_long == "truncate"
        )

    @property
    def group_columns(self) -> list[str]:
        names = self.job.group_by
        return [names] if isinstance(names, str) else list(names or ())

    def backend(self) -> Backend:
        """A new one each time, since a backend holds one run's connections."""
        return resolve(self.job.model)

    def second_backend(self) -> Backend | None:
        """The model that rows are escalated to."""
        return None if self.job.escalate is None else resolve(self.job.escalate)

    def prompter(self, bound: Template) -> Prompter:
        """`bound` is `template`, fitted to a table."""
        return TextPrompter(bound, self.job.hoist)

    def wires(self, answer_type: AnswerType, name: str | None = None) -> Wires:
        job = self.job
        name = name or (None if job.wire == "auto" else job.wire)
        in_system = job.payload == "system"
        return choose_wires(answer_type, echo=job.echo, rows_in_system=in_system, name=name)

    def _samples(self, backend: Backend) -> bool:
        """Whether equal rows are likely there to get different answers."""
        return self.answer_type.has_free_text and bool(backend.identity().get("temperature"))


def _checked_examples(
    examples: Any, template: Template, answer_type: AnswerType
) -> list[tuple[dict[str, Any], Any]]:
    """Each example's value for each of the template's fields, and its answer."""
    if examples is not None and not isinstance(examples, list | tuple):
        raise ArgumentTypeError('examples is a list of pairs, as in [({"text": "Late."}, "bad")].')
    if examples and template.files:
        raise ArgumentError("examples cannot hold files. Write them as turns of messages= instead.")
    names = [name for name in template.fields if name not in template.system_fields]
    checked = []
    for number, pair in enumerate(examples or (), 1):
        if not isinstance(pair, list | tuple) or len(pair) != 2 or pair[1] is None:
            raise ArgumentTypeError(f"Example {number} must be a pair of a row and its answer.")
        row, answer = pair
        if not isinstance(row, Mapping):
            row = dict.fromkeys(names[:1], row)
        try:
            values = {name: row[find_column(name, list(map(str, row)))] for name in names}
            answer_type.check(answer_type.spell(answer))
        except (ArgumentError, Misfit, KeyError) as error:
            raise ArgumentError(f"Example {number} does not fit the job: {error}") from None
        checked.append((values, answer))
    return checked
