"""Typed questions as a job of the runner."""

from dataclasses import dataclass, field
from functools import cached_property

from rowpack.checks import check_switch, whole_number
from rowpack.errors import ArgumentError
from rowpack.exchange import Backend
from rowpack.packing.formats.base import named_fields
from rowpack.packing.template import Template, TextRows
from rowpack.providers.chat import ChatBackend
from rowpack.providers.registry import Provider
from rowpack.providers.spending import SpendLimit
from rowpack.questions.admission import MAX_QUESTIONS
from rowpack.questions.backends import BackendSettings, OwnModelInBatches, question_backend
from rowpack.questions.budget import Budget, Caps
from rowpack.questions.columns import column_names
from rowpack.questions.formats import ChatFormat, QuestionFormat, ServiceFormat
from rowpack.questions.own_model import Mode, Style
from rowpack.questions.service import Service, service_request
from rowpack.questions.state import State, StateRows
from rowpack.questions.types import Admitted
from rowpack.running.spec import Spec
from rowpack.tables.names import listed


@dataclass(frozen=True, kw_only=True)
class Survey(Spec):
    state: State
    questions: Admitted = field(hash=False)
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
            for part in self._format.parts():
                backend.admit(service_request("", part.questions))
        if self.echo and backend.traits.small:
            raise ArgumentError("echo adds nothing here: the local model is shown each row again.")

    @cached_property
    def _template(self) -> Template:
        return self.state.template

    @cached_property
    def _format(self) -> QuestionFormat:
        small = self._live_backend().traits.small
        # A small model picks an answer with a word or two, where numbers take it many tokens.
        style = Style(self.mode or ("discrete" if small else "probabilities"), self.normalize)
        # And it lets one question colour its answer to the next.
        most = self.max_questions or (1 if small else MAX_QUESTIONS)
        if self.provider:
            return ServiceFormat(self.questions, most)
        return ChatFormat(self.questions, most, style, small)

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

    def _text_rows(self, template: Template) -> TextRows:
        return StateRows(self.state, template, is_chat=self.provider is None)

    def _spend_limits(self) -> list[SpendLimit]:
        is_service = self.provider is not None
        return [] if self.batch else [Budget(self.caps, is_service=is_service, is_busy=True)]

    def _live_backend(self) -> Backend:
        return question_backend(self.provider, self.model, self.settings)
