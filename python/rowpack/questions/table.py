"""Typed questions over every row of a table: `ask`, and the job that it runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from rowpack.checks import check_switch, refuse_unknown, whole_number
from rowpack.errors import ArgumentError
from rowpack.exchange import Backend
from rowpack.packing.answers import AnswerType, named_fields
from rowpack.packing.template import Prompter, Template
from rowpack.packing.wires import Wires
from rowpack.providers.chat import ChatBackend
from rowpack.providers.registry import Provider
from rowpack.providers.resolve import ModelLike
from rowpack.providers.spending import SpendLimit
from rowpack.questions.answers import (
    ChatAnswers,
    QuestionAnswers,
    ServiceAnswers,
    column_names,
    service_wires,
)
from rowpack.questions.backends import BackendSettings, OwnModelInBatches, question_backend
from rowpack.questions.budget import Budget, Caps
from rowpack.questions.endpoint import Endpoint, route
from rowpack.questions.own_model import Form, Mode, Statements
from rowpack.questions.service import Service, service_request
from rowpack.questions.state import State
from rowpack.questions.types import CheckedQuestions, Questions
from rowpack.questions.validation import MAX_QUESTIONS, checked_questions
from rowpack.running.arguments import Options, Spec
from rowpack.running.assemble import Run, table_or_run
from rowpack.running.concurrency import run_sync
from rowpack.running.plan import make_plan
from rowpack.running.run import run_plan
from rowpack.tables import Source, open_table
from rowpack.tables.names import listed

_OF_JOB = [
    *("mode", "normalize", "probabilities", "max_questions"),
    *("into", "fields", "before", "after", "overwrite", "missing"),
    *("rows_per_prompt", "payload", "recovery", "renumber_guard", "hoist", "dedupe", "echo"),
    *("shuffle", "seed", "group_by"),
]
_OF_SETTINGS = [each.name for each in fields(BackendSettings)]
_OF_CAPS = [each.name for each in fields(Caps)]
_OF_RUN = [name for name in Options.names() if name not in ("audit", "truth")]


@dataclass(frozen=True, kw_only=True)
class QuestionJob(Spec):
    state: State
    questions: CheckedQuestions = field(hash=False)
    #: The question service. None means that `model` is a chat model.
    provider: Provider | None
    settings: BackendSettings
    caps: Caps
    batch: bool
    mode: Mode | None = None
    normalize: bool = False
    probabilities: bool = False
    max_questions: int | None = None

    def __post_init__(self) -> None:
        for name in ("normalize", "probabilities"):
            check_switch(getattr(self, name), name)
        most = self.max_questions
        if most is not None and whole_number(most, "max_questions") > MAX_QUESTIONS:
            raise ArgumentError(f"max_questions is at most {MAX_QUESTIONS}.")
        if self.fields is None:
            object.__setattr__(self, "fields", column_names(self.questions, self.probabilities))
        elif self.fields is not False:
            offered = column_names(self.questions, probabilities=True)
            for name in named_fields(self.fields).values():
                if name not in offered:
                    raise ArgumentError(f"fields names {name!r}. On offer are {listed(offered)}.")
        super().__post_init__()
        backend = self._live_backend()
        if isinstance(backend, Service):
            for part in self._answer_type.parts():
                backend.check_length(service_request("", part.questions))

    @cached_property
    def _template(self) -> Template:
        return self.state.template

    @cached_property
    def _answer_type(self) -> QuestionAnswers:
        small = self._live_backend().traits.small
        # A small model picks an answer with a word or two, where numbers take it many tokens.
        statements = Statements(
            self.mode or ("discrete" if small else "probabilities"), self.normalize
        )
        # And it lets one question colour its answer to the next.
        most = self.max_questions or (1 if small else MAX_QUESTIONS)
        if self.provider:
            return ServiceAnswers(self.questions, most)
        return ChatAnswers(Form(self.questions, statements), most, small)

    @property
    def _backend(self) -> Backend:
        live = self._live_backend()
        if not (self.batch and isinstance(chat := getattr(live, "chat", None), ChatBackend)):
            return live
        if cap := Budget(self.caps, is_service=False).any_cap:
            raise ArgumentError(
                f"{cap} cannot hold a batch, which is paid for all at once. Limit a batch with "
                "max_cost, or ask live."
            )
        if self.settings.usd_per_mtok is not None:
            raise ArgumentError("A batch takes its price from Model(price=...) or --price.")
        return OwnModelInBatches(chat.model)

    def _prompter(self, template: Template) -> Prompter:
        return self.state.prompter(template, is_chat=self.provider is None)

    def _wires(self, answer_type: AnswerType) -> Wires:
        if isinstance(answer_type, ChatAnswers):
            return super()._wires(answer_type)
        assert isinstance(answer_type, ServiceAnswers)
        return service_wires(answer_type)

    def _spend_limits(self) -> list[SpendLimit]:
        is_service = self.provider is not None
        return [] if self.batch else [Budget(self.caps, is_service=is_service, is_busy=True)]

    def _live_backend(self) -> Backend:
        return question_backend(self.provider, self.model, self.settings)


@dataclass(frozen=True)
class TableQuestions:
    """The arguments of `ask`, less the table."""

    state: Any
    questions: Questions
    model: Any
    backend: str | Endpoint | None
    #: The options that are not a run's.
    given: Mapping[str, Any]
    options: Options

    def run(self, table: Any) -> Run:
        with self._opened(table) as (job, source):
            return run_sync(run_plan(make_plan(job, source), source, self.options))

    async def arun(self, table: Any) -> Run:
        with self._opened(table) as (job, source):
            return await run_plan(make_plan(job, source), source, self.options)

    @contextmanager
    def _opened(self, table: Any) -> Iterator[tuple[QuestionJob, Source]]:
        provider, model = route(self.model, self.backend)
        arguments: dict[str, Any] = _picked(self.given, _OF_JOB) | {
            "questions": checked_questions(self.questions),
            "settings": BackendSettings(**_picked(self.given, _OF_SETTINGS)),
            "caps": Caps(**_picked(self.given, _OF_CAPS)),
            "batch": self.options.batch,
        }
        named = None if self.state is None else State.of(self.state)
        wanted = named.template.fields if named else ()
        with open_table(table, self.options.read, wanted, self.options.output) as source:
            state = named or State.of_columns(source.names)
            yield QuestionJob(model=model, provider=provider, state=state, **arguments), source


def ask(
    table: Any,
    state: Any,
    questions: Questions,
    model: ModelLike | Endpoint | None = None,
    *,
    backend: str | Endpoint | None = None,
    **options: Any,
) -> Any:
    """The table with columns for each question; or the `Run`, if pending or given an `output`.

    >>> ask(tickets, "{text}", {"late": Noul("Is a parcel overdue?")}, model="typesafe/jev-latest")

    state: what is judged in each row. A column's name, a list of names, text with `{column}`
        fields, a mapping of such texts, or None for the whole row.
    questions: any number of them, by id. A yes/no makes the columns `<id>` and
        `<id>_probability`; a choice or a score makes `<id>` and `<id>_confidence`.
    model: any chat model (by default `local`), a service's model such as `typesafe/jev-latest`,
        or an `Endpoint`. With `backend`, both mean what they do for a `questions.Client`.
    probabilities: add `<id>_p_<label or level>` columns.
    max_questions: the most in one request; by default 32, or 1 for the local model.
    mode, normalize, api_key, timeout, usd_per_mtok, max_input_bytes and the `max_` caps: as for a
        `questions.Client`, but no cap is set by default. A cap raises `BudgetError`.

    The other options are those of `Job` for columns and packing, and those of `Job.run`.
    """
    return table_or_run(
        TableQuestions(state, questions, model, backend, *_split(options)).run(table)
    )


async def aask(
    table: Any,
    state: Any,
    questions: Questions,
    model: ModelLike | Endpoint | None = None,
    *,
    backend: str | Endpoint | None = None,
    **options: Any,
) -> Any:
    """`ask`, on the caller's event loop."""
    return table_or_run(
        await TableQuestions(state, questions, model, backend, *_split(options)).arun(table)
    )


def _split(options: Mapping[str, Any]) -> tuple[dict[str, Any], Options]:
    own = [*_OF_JOB, *_OF_SETTINGS, *_OF_CAPS]
    refuse_unknown(options, [*own, *_OF_RUN], "ask")
    return _picked(options, own), Options.of(_picked(options, _OF_RUN))


def _picked(given: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}
