"""A job as a TOML file. Its keys are the arguments of a job, its model and its runs."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from rowpack.errors import ArgumentError, ArgumentTypeError, InputError
from rowpack.files import OutsideFolder, find_file
from rowpack.hints import PathLike
from rowpack.options import JobOptions, Options
from rowpack.packing.template import Template
from rowpack.plan.attachments import require_within
from rowpack.providers.allowing import require_allowed
from rowpack.providers.model import Model, secret_headers
from rowpack.providers.prices import Price
from rowpack.storage import is_address
from rowpack.tables import ReadOptions, WriteOptions, find_column
from rowpack.tables.job_parts import (
    Finder,
    read_choices,
    read_examples,
    read_json,
    read_tags,
    read_text,
)
from rowpack.tables.names import has_all

_PATHS = ("store", "output")
_TEXT_FILES = {"prompt_file": "prompt", "system_file": "system"}
_JSON_FILES = ("schema", "messages", "questions", "endpoint")
_SECRET = re.compile(r"(.*[-_])?(api[-_]?key|(access|auth)_token|secret|password)|key|token", re.I)


@dataclass(frozen=True)
class JobFile:
    """What a file says, as arguments. Its paths work from any folder."""

    job: dict[str, Any] = field(default_factory=dict)
    #: The arguments of `Model`, kept apart so that a flag can override one of them.
    model: dict[str, Any] = field(default_factory=dict)
    run: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(
        cls, path: PathLike, job_keys: Sequence[str] = (), typed: Collection[str] = ()
    ) -> "JobFile":
        """`job_keys` are for a job of another kind than `Job`. `typed` flags override keys."""
        if not isinstance(path, str | os.PathLike):
            raise ArgumentTypeError(f"A job file is named by its path, not {type(path).__name__}.")
        text = read_text(Path(path), "the job file")
        folder = Path(path).expanduser().parent
        known = [*(job_keys or [*JobOptions.names(), *_TEXT_FILES]), *Options.names()]
        with _naming(path):
            given, file = _parse(text), cls()
            _check_keys(given, known, "The file")
            file.model.update(_model_arguments(given.pop("model", {}), folder, typed))
            # The file may be a stranger's, and could have any file of the user's sent to them.
            is_confined = _has_own_address(given, file.model, typed)
            find = partial(_own_file if is_confined else find_file, start=folder)
            for key, value in given.items():
                name = _TEXT_FILES.get(key, key)
                if name != key and name in given:
                    raise ArgumentError(f"Give {name} or {key}, not both.")
                part = file.run if name in Options.names() else file.job
                part[name] = _argument(key, value, folder, find, file.notes.append)
            _refuse_strays(
                given | {name: file.job.get(name) for name in ("prompt", "system")}, known
            )
            Options(**file.run)
            if is_confined and (messages := file.job.get("messages")):
                for attached in Template.of(None, messages, file.job.get("system")).files:
                    require_within(attached, folder)
        return file

    def job_arguments(self) -> dict[str, Any]:
        model = replace(Model("local"), **self.model)
        return with_paired_examples(self.job) | {
            "model": model if len(self.model) > 1 else model.name
        }


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OutsideFolder as error:
        raise ArgumentError(
            f"{os.fspath(path)} has an address of its own, and {error} If that may be sent there, "
            "move it beside the job file."
        ) from None
    except (ArgumentError, ArgumentTypeError) as error:
        raise ArgumentError(f"{os.fspath(path)}: {error}") from None


def _has_own_address(
    given: Mapping[str, Any], model: Mapping[str, Any], typed: Collection[str]
) -> bool:
    is_first_own = "base_url" in model and "base_url" not in typed
    is_second_own = isinstance(second := given.get("escalate"), dict) and "base_url" in second
    return is_first_own or is_second_own or "endpoint" in given


def _own_file(name: str, start: Path) -> Path:
    """No folder and no pattern, since links could lead out of those."""
    if not os.path.isfile(path := find_file(name, start, within=start)):
        raise InputError(f"There is no file {path}.")
    return path


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # The line itself is not shown, since it may hold a key.
        cure = (
            "Text goes in straight double quotes, and a path with backslashes in single ones. "
            "A label before = needs quotes too, if it has a space or an accent."
        )
        raise ArgumentError(f"This is not valid TOML: {error}. {cure}") from None


def _keys(kind: type) -> list[str]:
    return [each.name for each in fields(kind) if each.name != "version"]  # a file has no function


def _check_keys(given: Mapping[str, Any], known: Sequence[str], where: str) -> None:
    of_job, of_model = [*JobOptions.names(), *Options.names()], _keys(Model)
    for key in given:
        if _SECRET.fullmatch(key):
            raise _holds_a_key(key)
        if key in known:
            continue
        usable = [name for name in known if not _SECRET.fullmatch(name)]
        spelled = key.lower().replace("-", "_")
        if spelled not in known and spelled in of_job and where != "The file":
            cure = "Move it above the first [table]."
        elif spelled not in known and spelled in of_model:
            cure = "It goes in the [model] table, beside the model's name."
        elif close := difflib.get_close_matches(spelled, usable, n=1, cutoff=0.5):
            cure = f"Did you mean {close[0]!r}?"
        else:
            cure = f"The keys are {', '.join(usable)}."
        raise ArgumentError(f"{where} has the unknown key {key!r}. {cure}")


def _holds_a_key(name: str) -> ArgumentError:
    return ArgumentError(
        f"A job file is made to be shared, so it never holds a key. Remove {name!r}, and name the "
        "key's variable with key_env in [model], or run `rowpack auth login`."
    )


def _refuse_strays(job: Mapping[str, Any], known: Sequence[str]) -> None:
    """TOML puts a key that is added at the end of a file into the last table."""
    choices, examples = job.get("choices"), job.get("examples")
    strays = [
        key
        for key, value in (choices.items() if isinstance(choices, dict) else ())
        if not isinstance(value, str) or re.search(r"^(\S+[./=]\S+|local)$|\{.+\}", value)
    ]
    if isinstance(examples, list) and examples and isinstance(examples[-1], dict):
        named = str([job.get(key) for key in ("prompt", "messages", "system", "tags", "into")])
        strays += [
            key for key in examples[-1] if not re.search(rf"['{{]{re.escape(key)}['}}]", named)
        ]
    if stray := next((key for key in strays if key in known), None):
        raise ArgumentError(
            f"{stray!r} sets nothing inside a table. Move it above the first [table]."
        )


def _argument(
    key: str, value: Any, folder: Path, find: Finder, notify: Callable[[str], None]
) -> Any:
    if key in (*_PATHS, *_TEXT_FILES):
        if not isinstance(value, str) or not value:
            raise ArgumentError(f"{key} is a file's path, in quotes.")
        if key in _TEXT_FILES:
            return read_text(find(value), key)
        return (
            value if value == "-" or is_address(value) else str(find_file(value, folder).absolute())
        )
    if key in _JSON_FILES and isinstance(value, str):
        return read_json(value, key, find)
    if key == "escalate" and isinstance(value, dict):
        return replace(Model("local"), **_model_arguments(value, folder))
    if key == "choices":
        return read_choices(value, notify, find)
    if key == "tags":
        return read_tags(value, notify, find)
    if key == "examples" and isinstance(value, str):
        return read_examples(value, find)
    if key in ("read", "write"):
        return _built(ReadOptions if key == "read" else WriteOptions, value, key)
    return value


def with_paired_examples(arguments: dict[str, Any]) -> dict[str, Any]:
    """A file gives an example as one row, with an `answer` column or a column for each tag."""
    examples, tags = arguments.get("examples"), arguments.get("tags")
    if not isinstance(examples, list):
        return arguments

    def answer(cell: Any) -> Any:
        """A table holds a list or an object as JSON."""
        if any(map(arguments.get, ("multiple", "tags", "schema"))) and str(cell)[:1] in "[{":
            with suppress(ValueError, TypeError, RecursionError):
                return json.loads(cell)
        return cell

    def paired(row: Any) -> Any:
        if not isinstance(row, dict):
            return tuple(row) if isinstance(row, list) else row
        own = row["row"] if isinstance(row.get("row"), dict) else row
        for name in (arguments.get("into"), "answer"):
            if isinstance(name, str) and has_all([name], list(row)):
                column = find_column(name, list(row))
                rest = {key: value for key, value in row.items() if key != column}
                return rest if own is row else own, answer(row[column])
        if isinstance(tags, list | dict) and (names := [str(t) for t in tags if str(t) in row]):
            return own, {name: answer(row[name]) for name in names}
        raise ArgumentError(
            "Each example needs the prompt's columns, and its answer under `answer` or under the "
            "name of each tag."
        )

    return arguments | {"examples": list(map(paired, examples))}


def _built(kind: type, given: Any, name: str) -> Any:
    """A table as the dataclass that has its keys."""
    if not isinstance(given, dict):
        raise ArgumentError(f"{name} is a table, with keys among {', '.join(_keys(kind))}.")
    _check_keys(given, _keys(kind), f"[{name}]")
    for each in fields(kind):
        value = given.get(each.name)
        if value is None and each.default is MISSING:
            raise ArgumentError(f"[{name}] needs {each.name}.")
        # A sheet goes by its name or its number, and a price may be a whole number.
        is_plain = value is not None and each.name != "sheet" and kind is not Price
        if is_plain and not isinstance(value, cast(type, each.type)):
            raise ArgumentError(f"{each.name} in [{name}] cannot be {value!r}.")
    return kind(**given)


def _model_arguments(given: Any, folder: Path, typed: Collection[str] = ()) -> dict[str, Any]:
    model = {"name": given} if isinstance(given, str) else given
    if not isinstance(model, dict):
        raise ArgumentError('model is a name, such as "openai/gpt-6-luna", or a [model] table.')
    _check_keys(model, _keys(Model), "[model]")
    headers, extra = model.get("headers"), model.get("extra")
    if not {"base_url", "key_env"} & set(typed):
        require_allowed(model.get("base_url"), model.get("key_env"))
    for name, value in headers.items() if isinstance(headers, dict) else ():
        if secret_headers(Model("local", headers={name: value})):
            raise _holds_a_key(name)
    for name in extra if isinstance(extra, dict) else ():
        if _SECRET.fullmatch(name):
            raise _holds_a_key(name)
    if isinstance(price := model.get("price"), list):
        model["price"] = dict(zip(_keys(Price), price, strict=False))
    if isinstance(model.get("price"), dict):
        model["price"] = _built(Price, model["price"], "model.price")
    if not isinstance(name := model.get("name", ""), str):
        raise ArgumentError("name in [model] is text, in quotes.")
    provider, _, rest = name.partition("/")
    if provider == "local" and rest and "base_url" not in model and os.path.exists(folder / rest):
        model["name"] = f"local/{(folder / rest).absolute()}"
    return model
