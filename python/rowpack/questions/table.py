"""Typed questions over every row of a table."""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

from rowpack.errors import ArgumentTypeError
from rowpack.providers.resolve import ModelLike
from rowpack.questions.admission import admit_questions
from rowpack.questions.backends import BackendSettings
from rowpack.questions.budget import Caps
from rowpack.questions.endpoint import Endpoint, route
from rowpack.questions.state import State
from rowpack.questions.survey import Survey
from rowpack.questions.types import Questions
from rowpack.running.execute import execute
from rowpack.running.options import Options
from rowpack.running.result import Run
from rowpack.running.sync import run_sync
from rowpack.tables import Source, open_table

_OF_SURVEY = [
    *("mode", "normalize", "probabilities", "max_questions"),
    *("into", "fields", "before", "after", "overwrite", "missing"),
    *("rows_per_prompt", "payload", "recovery", "renumber_guard", "hoist", "dedupe", "echo"),
    *("shuffle", "seed", "group_by"),
]
_OF_SETTINGS = [each.name for each in fields(BackendSettings)]
_OF_CAPS = [each.name for each in fields(Caps)]
_OF_RUN = [name for name in Options.names() if name != "audit"]


@dataclass(frozen=True)
class Asking:
    """The arguments of `ask`, less the table."""

    state: Any
    questions: Questions
    model: Any
    backend: str | Endpoint | None
    #: The options that are not a run's.
    given: Mapping[str, Any]
    options: Options

    def run(self, table: Any) -> Run:
        with self._opened(table) as (survey, source):
            return run_sync(execute(survey, source, self.options))

    async def arun(self, table: Any) -> Run:
        with self._opened(table) as (survey, source):
            return await execute(survey, source, self.options)

    @contextmanager
    def _opened(self, table: Any) -> Iterator[tuple[Survey, Source]]:
        provider, model = route(self.model, self.backend)
        arguments: dict[str, Any] = _picked(self.given, _OF_SURVEY) | {
            "questions": admit_questions(self.questions),
            "settings": BackendSettings(**_picked(self.given, _OF_SETTINGS)),
            "caps": Caps(**_picked(self.given, _OF_CAPS)),
            "batch": self.options.batch,
        }
        named = None if self.state is None else State.of(self.state)
        wanted = named.template.fields if named else ()
        with open_table(table, self.options.read, wanted=wanted) as source:
            state = named or State.of_columns(source.names)
            yield Survey(model=model, provider=provider, state=state, **arguments), source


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
    return _table_of(Asking(state, questions, model, backend, *_split(options)).run(table))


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
    return _table_of(await Asking(state, questions, model, backend, *_split(options)).arun(table))


def _split(options: Mapping[str, Any]) -> tuple[dict[str, Any], Options]:
    own = [*_OF_SURVEY, *_OF_SETTINGS, *_OF_CAPS]
    for name in options:
        if name not in (*own, *_OF_RUN):
            close = difflib.get_close_matches(name, [*own, *_OF_RUN], n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "See help(rowpack.ask)."
            raise ArgumentTypeError(f"ask has no option {name!r}. {hint}")
    return _picked(options, own), Options.of(_picked(options, _OF_RUN))


def _picked(given: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}


def _table_of(run: Run) -> Any:
    return run if run.pending or run.table is None else run.table
