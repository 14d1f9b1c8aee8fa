"""Typed questions over every row of a table: `ask`, and the job that it runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from rowpack.checks import refuse_unknown
from rowpack.concurrency import run_sync
from rowpack.errors import ArgumentError
from rowpack.exchange import Backend
from rowpack.options import AskOptions, Entry, JobOptions, Options, picked
from rowpack.packing.answers import AnswerType, named_fields
from rowpack.packing.template import Prompter, Template
from rowpack.packing.wires import Wires
from rowpack.plan.spec import Spec
from rowpack.providers.chat import ChatBackend
from rowpack.providers.resolve import ModelLike
from rowpack.questions.answers import (
    ChatAnswers,
    QuestionAnswers,
    ServiceAnswers,
    column_names,
    service_wires,
)
from rowpack.questions.backends import (
    BackendSettings,
    OwnModelInBatches,
    checked_caps,
    question_backend,
)
from rowpack.questions.endpoint import Endpoint, route
from rowpack.questions.own_model import Form, Statements
from rowpack.questions.service import Service, service_request
from rowpack.questions.state import State
from rowpack.questions.types import Questions
from rowpack.questions.validation import MAX_QUESTIONS, checked_questions
from rowpack.questions.wires import chat_wires
from rowpack.run.result import table_or_run
from rowpack.run.whole_table import run_table
from rowpack.tables import Source, open_table
from rowpack.tables.names import listed


class QuestionSpec(Spec):
    def __init__(
        self,
        state: State,
        questions: Questions,
        model: Any,
        service: str | Endpoint | None,
        given: Mapping[str, Any],
        batch: bool,
    ) -> None:
        """`given` are the options of a job and of `AskOptions`."""
        self._state, self._questions, self._batch = state, checked_questions(questions), batch
        #: With no provider, the model is a chat model.
        self._provider, self._model = route(model, service)
        self._own = own = AskOptions(**picked(given, AskOptions.names()))
        self._settings = BackendSettings(
            own.api_key, own.timeout, own.usd_per_mtok, own.max_input_bytes
        )
        self.caps = checked_caps(**own.caps)
        job = JobOptions(**picked(given, JobOptions.names(Entry.ASK)))
        if job.fields is None:
            job = replace(job, fields=column_names(self._questions, own.probabilities))
        elif job.fields is not False:
            offered = column_names(self._questions, probabilities=True)
            for name in named_fields(job.fields).values():
                if name not in offered:
                    raise ArgumentError(f"fields names {name!r}. On offer are {listed(offered)}.")
        super().__init__(replace(job, dedupe=job.dedupe is not False))
        if isinstance(backend := self._live_backend(), Service):
            for part in self.answer_type.parts():
                backend.check_length(service_request("", part.questions))

    @cached_property
    def template(self) -> Template:
        return self._state.template

    @cached_property
    def answer_type(self) -> QuestionAnswers:
        own, small = self._own, self._live_backend().traits.small
        # A small model picks an answer with a word or two, where numbers take it many tokens.
        statements = Statements(
            own.mode or ("discrete" if small else "probabilities"), own.normalize
        )
        # And it lets one question colour its answer to the next.
        most = own.max_questions or (1 if small else MAX_QUESTIONS)
        if self._provider:
            return ServiceAnswers(self._questions, most)
        return ChatAnswers(Form(self._questions, statements, in_words=small), most)

    def backend(self) -> Backend:
        live = self._live_backend()
        if not (self._batch and isinstance(chat := getattr(live, "chat", None), ChatBackend)):
            return live
        if self._settings.usd_per_mtok is not None:
            raise ArgumentError("A batch takes its price from Model(price=...) or --price.")
        return OwnModelInBatches(chat.model)

    def prompter(self, bound: Template) -> Prompter:
        return self._state.prompter(bound, is_chat=self._provider is None)

    def wires(self, answer_type: AnswerType, name: str | None = None) -> Wires:
        if isinstance(answer_type, ServiceAnswers):
            return service_wires(answer_type)
        assert isinstance(answer_type, ChatAnswers)
        echo, in_system = self.job.echo, self.job.payload == "system"
        return chat_wires(answer_type, answer_type.form, echo=echo, rows_in_system=in_system)

    def _live_backend(self) -> Backend:
        return question_backend(self._provider, self._model, self._settings)


@contextmanager
def opened_questions(
    table: Any,
    state: Any,
    questions: Questions,
    model: Any,
    service: str | Endpoint | None,
    given: Mapping[str, Any],
    options: Options,
) -> Iterator[tuple[QuestionSpec, Source, Options]]:
    """The arguments of `run_table`."""
    named = None if state is None else State.of(state)
    wanted = named.template.fields if named else ()
    with open_table(table, options.read, wanted, options.output, as_shown=True) as source:
        state = named or State.of_columns(source.names)
        yield QuestionSpec(state, questions, model, service, given, options.batch), source, options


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
    with opened_questions(table, state, questions, model, backend, *_split(options)) as opened:
        return table_or_run(run_sync(run_table(*opened)))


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
    with opened_questions(table, state, questions, model, backend, *_split(options)) as opened:
        return table_or_run(await run_table(*opened))


def _split(options: Mapping[str, Any]) -> tuple[dict[str, Any], Options]:
    own, of_run = [*JobOptions.names(Entry.ASK), *AskOptions.names()], Options.names(Entry.ASK)
    refuse_unknown(options, [*own, *of_run], "ask")
    return picked(options, own), Options.of(Entry.ASK, picked(options, of_run), {})
