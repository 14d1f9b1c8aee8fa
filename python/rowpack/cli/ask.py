"""`rowpack ask`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowpack.cli.file_flags import Input, ReadFlags, WriteFlags, table_of
from rowpack.cli.flags import Panel, flag, read_json, split_list
from rowpack.cli.job_flags import with_line_breaks
from rowpack.cli.model_flags import ModelFlags
from rowpack.cli.option_flags import arguments_of, flags_for
from rowpack.cli.overrides import JobPath, Overrides, Verbose
from rowpack.cli.reporting import Prepared, SummaryPath, run_and_report
from rowpack.errors import ArgumentError
from rowpack.options import AskOptions, Entry, JobOptions, Options, overridden

if TYPE_CHECKING:
    from rowpack.questions import Endpoint

_REQUEST_KEYS = {"questions", "state", "model"}
AskFlags = Annotated[dict[str, Any], flags_for(AskOptions, Entry.ASK)]
JobFlags = Annotated[dict[str, Any], flags_for(JobOptions, Entry.ASK)]
RunFlags = Annotated[dict[str, Any], flags_for(Options, Entry.ASK)]


def ask(
    context: typer.Context,
    inputs: Input,
    job_file: JobPath = None,
    questions: Annotated[
        str | None,
        flag(
            Panel.ASKING, "A JSON object that maps ids to questions.", "FILE", "--questions", "-q"
        ),
    ] = None,
    state: Annotated[
        str | None,
        flag(Panel.ASKING, "What to send: columns, or text or JSON with {column} fields.", "TEXT"),
    ] = None,
    backend: Annotated[
        str | None,
        flag(Panel.MODEL, "A service, such as openai, gemini or typesafe; or ownmodel.", "NAME"),
    ] = None,
    endpoint: Annotated[
        str | None, flag(Panel.MODEL, "A question service of your own, as JSON.", "FILE")
    ] = None,
    summary: SummaryPath = None,
    *,
    model: ModelFlags,
    asked: AskFlags,
    how: RunFlags,
    job: JobFlags,
    verbose: Verbose = False,
    read: ReadFlags,
    write: WriteFlags,
) -> None:
    """Answer yes/no, choice and score questions about every row, with probabilities.

    The model is a chat model, or a service's, such as typesafe/jev-latest.

    Resuming and the exit status are as for `rowpack run`.

    \b
    Example:
      rowpack ask tickets.csv --questions questions.json --state text -o out.csv
    with this in questions.json:
      {"late": {"type": "noul", "instructions": "Is a parcel overdue?"},
       "team": {"type": "choice", "criteria": ["delivery", "billing"]},
       "mood": {"type": "score", "criteria": ["calm", "cross", "furious"]}}
    """
    from rowpack.concurrency import run_sync
    from rowpack.questions.endpoint import locate
    from rowpack.questions.table import opened_questions
    from rowpack.run.result import Run
    from rowpack.run.whole_table import run_table

    def prepare() -> Prepared:
        own = ["questions", "state", "backend", "endpoint", "model"]
        given = Overrides(
            context, job_file, [*own, *AskOptions.names(), *JobOptions.names(Entry.ASK)]
        )
        options = given.options(Entry.ASK, how, verbose, read, write)
        typed = {
            "questions": questions and read_json(questions, "--questions"),
            "state": None if state is None else _parse_state(state),
            "backend": backend,
            "endpoint": endpoint and read_json(endpoint, "--endpoint"),
        }
        typed = {name: value for name, value in typed.items() if value is not None}
        arguments = overridden(given.file.job, typed | arguments_of(asked | job))
        request, shape = _request(arguments.pop("questions", None)), arguments.pop("state", None)
        shape = request.get("state") if shape is None else shape
        if shape is None:
            raise ArgumentError("Say which columns to send, as in --state text or --state a,b.")
        is_typed = (endpoint or "").lstrip().startswith("{")
        where = _service(
            arguments.pop("backend", None), arguments.pop("endpoint", None), model.key_env, is_typed
        )
        chosen: Any = model.model or given.file.model.get("name") or request.get("model")
        provider = locate(where) if where else None
        route = provider and provider.questions
        if (chosen := chosen or (route and route.default_model)) or not route:
            # An endpoint has taken --key-env as its own.
            key_env = model.key_env if isinstance(where, str | None) else None
            chosen = given.model(replace(model, model=chosen, key_env=key_env))

        def start() -> Run:
            asking = table_of(inputs), shape, request["questions"], chosen, where
            with opened_questions(*asking, arguments, options) as opened:
                return run_sync(run_table(*opened))

        return options, start

    run_and_report(prepare, summary, [*inputs, job_file, questions])


def _request(found: Any) -> dict[str, Any]:
    """The questions alone, or under `questions` beside a `state` and a `model`."""
    if found is None:
        raise ArgumentError("Say what to ask, with --questions FILE or in a job file (--job).")
    inner = found.get("questions") if isinstance(found, dict) else None
    # A question whose id is "questions" has a type of its own.
    if not isinstance(inner, dict) or isinstance(inner.get("type"), str):
        return {"questions": found}
    if found.keys() - _REQUEST_KEYS or not isinstance(found.get("model"), str | None):
        raise ArgumentError('Beside "questions", the file may hold only a "state" and a "model".')
    return dict(found)


def _parse_state(text: str) -> Any:
    if "{" not in text:
        names = split_list(text)
        return names if len(names) > 1 else "".join(names)
    is_json = text.lstrip("{[ \r\n").startswith('"') and text.lstrip()[0] in "{["
    return read_json(text, "--state") if is_json else with_line_breaks(text)


def _service(
    backend: str | None, fields: Any, key_env: str | None, is_typed: bool
) -> "str | Endpoint | None":
    """`is_typed` if the endpoint's `fields` stood on the command line, and not in a file."""
    from rowpack.providers.allowing import require_allowed
    from rowpack.questions import Endpoint

    if not fields:
        return backend
    if backend:
        raise ArgumentError("Give --backend or --endpoint, not both.")
    if not isinstance(fields, dict) or fields.keys() - Endpoint.__annotations__:
        raise ArgumentError(
            f"--endpoint is a JSON object with these keys: {', '.join(Endpoint.__annotations__)}."
        )
    if key_env:
        fields = fields | {"key_env": key_env}
    endpoint = Endpoint(**fields)
    if not (is_typed or key_env):
        require_allowed(endpoint.host, endpoint.key_env)
    return endpoint
