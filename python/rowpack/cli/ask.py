"""`rowpack ask`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from rowpack.cli.console import run_and_report
from rowpack.cli.flags import Panel, flag, read_json, split_list
from rowpack.cli.job_flags import PackingFlags, with_line_breaks
from rowpack.cli.model_flags import ModelFlags
from rowpack.cli.run_flags import Input, LimitFlags, Output, ReadFlags, RunFlags, WriteFlags
from rowpack.errors import ArgumentError

if TYPE_CHECKING:
    from rowpack.questions import Endpoint

_REQUEST_KEYS = {"questions", "state", "model"}


@dataclass(frozen=True)
class AskFlags:
    probabilities: Annotated[
        bool, flag(Panel.COLUMNS, "Add one for each label and level.", None, "--probabilities")
    ] = False
    mode: Annotated[
        str | None,
        flag(Panel.ASKING, "What a chat model states: probabilities or discrete.", "MODE"),
    ] = None
    normalize: Annotated[
        bool,
        flag(Panel.ASKING, "Scale a chat model's probabilities to sum to 1.", None, "--normalize"),
    ] = False
    max_questions: Annotated[
        int | None, flag(Panel.ASKING, "The most in one request. Default: 32, or 1 for local.", "N")
    ] = None
    max_input_bytes: Annotated[
        int | None, flag(Panel.ASKING, "The largest request to a service. Default: 65536.", "N")
    ] = None
    max_requests: Annotated[
        int | None, flag(Panel.BUDGET, "Stop after this many requests.", "N")
    ] = None
    max_input_tokens: Annotated[
        int | None, flag(Panel.BUDGET, "Stop after this many input tokens.", "N")
    ] = None
    max_usd: Annotated[
        float | None, flag(Panel.BUDGET, "Stop after this many dollars.", "DOLLARS")
    ] = None
    max_requests_per_day: Annotated[
        int | None, flag(Panel.BUDGET, "Requests today, by all runs.", "N")
    ] = None
    max_input_tokens_per_day: Annotated[
        int | None, flag(Panel.BUDGET, "Tokens today, by all runs.", "N")
    ] = None
    max_usd_per_day: Annotated[
        float | None, flag(Panel.BUDGET, "Dollars today, by all runs.", "DOLLARS")
    ] = None
    usd_per_mtok: Annotated[
        float | None,
        flag(Panel.BUDGET, "The price of a million input tokens. Services: 0.042.", "DOLLARS"),
    ] = None

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def ask(
    input: Input,
    questions: Annotated[
        str,
        flag(
            Panel.ASKING, "A JSON object that maps ids to questions.", "FILE", "--questions", "-q"
        ),
    ],
    state: Annotated[
        str | None,
        flag(
            Panel.ASKING, "Columns, or text or JSON with {column} fields. Default: the row.", "TEXT"
        ),
    ] = None,
    backend: Annotated[
        str | None, flag(Panel.MODEL, "typesafe, openrouter, commandcode or ownmodel.", "NAME")
    ] = None,
    endpoint: Annotated[
        str | None, flag(Panel.MODEL, "A question service of your own, as JSON.", "FILE")
    ] = None,
    output: Output = "-",
    *,
    model: ModelFlags,
    asked: AskFlags,
    limits: LimitFlags,
    how: RunFlags,
    packing: PackingFlags,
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
    from rowpack.questions.endpoint import route
    from rowpack.questions.table import Asking

    if how.audit:
        raise ArgumentError("--audit is for `rowpack run`; typed questions have no audit.")
    if backend and endpoint:
        raise ArgumentError("Give --backend or --endpoint, not both.")
    request = _read_request(questions)
    model = replace(model, model=model.model or request.get("model"))
    given = asked.arguments() | packing.arguments()
    where = _read_endpoint(endpoint) if endpoint else backend
    chosen: Any = model.model
    if (model.base_url and where is None) or route(chosen, where)[0] is None:
        chosen = model.build()
    else:
        given |= _service_settings(model)
    shape = request.get("state") if state is None else _parse_state(state)
    options = limits.options(**vars(how), output=output, read=read.options(), write=write.options())
    asking = Asking(shape, request["questions"], chosen, where, given, options)
    run_and_report(lambda: asking.run(input), output)


def _read_request(given: str) -> dict[str, Any]:
    """The questions alone, or under `questions` beside a `state` and a `model`."""
    found = read_json(given, "--questions")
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


def _read_endpoint(given: str) -> "Endpoint":
    from rowpack.questions import Endpoint

    fields = read_json(given, "--endpoint")
    if not isinstance(fields, dict) or fields.keys() - Endpoint.__annotations__:
        raise ArgumentError(
            f"--endpoint is a JSON object with these keys: {', '.join(Endpoint.__annotations__)}."
        )
    return Endpoint(**fields)


def _service_settings(flags: ModelFlags) -> dict[str, Any]:
    defaults = vars(ModelFlags(model=flags.model))
    changed = {name: value for name, value in vars(flags).items() if value != defaults[name]}
    for name in changed:
        if name != "timeout":
            raise ArgumentError(
                f"--{name.replace('_', '-')} is for a chat model. A question service of your own "
                "is described with --endpoint, and priced with --usd-per-mtok."
            )
    return changed
