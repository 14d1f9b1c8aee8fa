"""The arguments of a job and of a run, checked before any table is seen."""

import copy
import hashlib
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from rowpack.checks import amount, check_switch, refuse_unknown, reusable, whole_number
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.exchange import Backend
from rowpack.hints import PathLike
from rowpack.packing.answers import AnswerType, Fields, answer_type_of
from rowpack.packing.step import Policy
from rowpack.packing.template import Prompter, Template, TextPrompter
from rowpack.packing.wires import Wires, choose_wires
from rowpack.packing.wires.lines import Lines
from rowpack.parsing import Misfit
from rowpack.providers.resolve import ModelLike, resolve
from rowpack.providers.spending import SpendLimit
from rowpack.running.columns import Layout
from rowpack.storage import AnyPath, RemotePath, as_path, label_of, local_path
from rowpack.store.spellings import escalation_suffix
from rowpack.tables import ReadOptions, WriteOptions, find_column

Missing = Literal["skip", "send", "error"]
Payload = Literal["user", "system"]
WireName = Literal["auto", "tags", "lines"]
TooLong = Literal["fail", "truncate"]

_SWITCHES = (
    "coerce",
    "renumber_guard",
    "hoist",
    "dedupe",
    "echo",
    "shuffle",
    "overwrite",
    "multiple",
)
_MODES = {
    "missing": get_args(Missing),
    "payload": get_args(Payload),
    "recovery": get_args(Policy),
    "wire": get_args(WireName),
    "too_long": get_args(TooLong),
}

STORE_SUFFIX = ".rowpack"
_MOST_VOTES = 25


@dataclass(frozen=True)
class Spec:
    """The arguments of `rowpack.Job`, which documents them."""

    prompt: str | None = None
    model: ModelLike = "local"
    _: KW_ONLY
    messages: Sequence[Mapping[str, Any]] | None = field(default=None, hash=False)
    system: str | None = None
    choices: Any = field(default=None, hash=False)
    multiple: bool = False
    tags: Sequence[str] | Mapping[str, Any] | None = field(default=None, hash=False)
    schema: Any = field(default=None, hash=False)
    examples: Sequence[tuple[Any, Any]] | None = field(default=None, hash=False)
    into: str = "answer"
    fields: Fields = field(default=None, hash=False)
    coerce: bool = False
    missing: Missing = "skip"
    too_long: TooLong = "fail"
    wire: WireName = "auto"
    rows_per_prompt: float | Literal["auto"] = "auto"
    payload: Payload = "user"
    recovery: Policy = "halve_recursive"
    renumber_guard: bool = True
    hoist: bool = True
    dedupe: bool = True
    echo: bool = False
    shuffle: bool = False
    seed: int = 0
    group_by: str | Sequence[str] | None = field(default=None, hash=False)
    before: str | None = None
    after: str | None = None
    overwrite: bool = False
    votes: int = 1
    escalate: ModelLike | None = None

    def __post_init__(self) -> None:
        for name in ("messages", "choices", "tags", "schema", "examples", "fields", "group_by"):
            object.__setattr__(self, name, _own_copy(getattr(self, name)))
        for name in _SWITCHES:
            check_switch(getattr(self, name), name)
        for name, modes in _MODES.items():
            if (mode := getattr(self, name)) not in modes:
                raise ArgumentError(f"{name} is one of {', '.join(modes)}; not {mode!r}.")
        object.__setattr__(self, "seed", whole_number(self.seed, "seed", 0))
        object.__setattr__(self, "votes", whole_number(self.votes, "votes"))
        if self.votes > _MOST_VOTES:
            raise ArgumentError(f"votes is at most {_MOST_VOTES}, since each costs a whole run.")
        _check_pack_size(self.rows_per_prompt)
        if not all(isinstance(name, str) for name in self._group_columns):
            raise ArgumentTypeError("group_by is a column's name, or a list of names.")
        self._layout().value_schema(self._answer_type)
        if self.wire == "lines" and (why := Lines.why_unable(self._answer_type)):
            raise ArgumentError(f'These answers cannot go in lines: {why}. Use wire="auto".')
        _ = self._backend, self._examples

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _template(self) -> Template:
        return Template.of(self.prompt, self.messages, self.system)

    @cached_property
    def _answer_type(self) -> AnswerType:
        return answer_type_of(
            choices=self.choices, tags=self.tags, schema=self.schema, multiple=self.multiple
        )

    @cached_property
    def _examples(self) -> list[tuple[dict[str, Any], Any]]:
        return _checked_examples(self.examples, self._template, self._answer_type)

    @property
    def _backend(self) -> Backend:
        """A new one each time, since a backend holds one run's connections."""
        return resolve(self.model)

    @property
    def _group_columns(self) -> list[str]:
        if isinstance(self.group_by, list | tuple):
            return list(self.group_by)
        return [] if self.group_by is None else [self.group_by]  # type: ignore[list-item]

    def _spend_limits(self) -> list[SpendLimit]:
        """The job's own limits, which hold beside a run's `max_cost`."""
        return []

    def _prompter(self, template: Template) -> Prompter:
        """`template` is `_template`, bound to a table."""
        return TextPrompter(template, self.hoist)

    def _wires(self, answer_type: AnswerType) -> Wires:
        return self._named_wires(answer_type, None if self.wire == "auto" else self.wire)

    def _named_wires(self, answer_type: AnswerType, name: str | None) -> Wires:
        in_system = self.payload == "system"
        return choose_wires(answer_type, echo=self.echo, rows_in_system=in_system, name=name)

    def _layout(self, diagnostics: bool = False) -> Layout:
        self._answer_type.check_fields(self.fields)
        placement = (self.before, self.after, self.overwrite)
        marks_cut = self.too_long == "truncate"
        strong = None if self.escalate is None else resolve(self.escalate)
        asked = (self.votes, (strong.label, escalation_suffix(strong)) if strong else None)
        return Layout(
            self.into, self.fields, self.coerce, diagnostics, *placement, marks_cut, *asked
        )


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


def _own_copy(value: Any) -> Any:
    """A copy, so that a caller who edits their list or dict later does not change the job."""
    return copy.deepcopy(value) if isinstance(value, list | tuple | dict | set) else reusable(value)


def _check_pack_size(size: object) -> None:
    message = f'rows_per_prompt is a number from 1 up, math.inf or "auto"; not {size!r}.'
    if isinstance(size, bool) or not isinstance(size, Real | str):
        raise ArgumentTypeError(message)
    if size != "auto" and (isinstance(size, str) or size != size or size < 1):
        raise ArgumentError(message)
    if isinstance(size, int) and size > sys.maxsize:
        raise ArgumentError("rows_per_prompt is too large. For one pack of all rows, use math.inf.")


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=1)


class RunArguments(TypedDict, total=False):
    """`Options` for a type checker, less those that decide what a run gives back."""

    batch: bool
    wait: bool
    finish_live: int
    concurrency: int | None
    rpm: float | None
    tpm: float | None
    retries: int
    max_cost: float | None
    audit: float
    diagnostics: bool
    progress: bool | None
    read: ReadOptions | None
    write: WriteOptions | None
    limit: int | None
    sample: int | None
    where: str | None
    truth: str | Mapping[str, str] | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `Job.run`, which documents them. None of them shapes an answer."""

    store: PathLike | None = None
    batch: bool = False
    wait: bool = True
    finish_live: int = 0
    concurrency: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    retries: int = 6
    max_cost: float | None = None
    audit: float = 0.0
    diagnostics: bool = False
    progress: bool | None = None
    output: PathLike | None = None
    read: ReadOptions | None = None
    write: WriteOptions | None = None
    limit: int | None = None
    sample: int | None = None
    where: str | None = None
    truth: str | Mapping[str, str] | None = None
    #: Where notes for the user go, as they arise. The command prints them.
    notify: Callable[[str], None] = _warn

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.name != "notify"]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        refuse_unknown(given, cls.names(), "A run")
        return cls(**given)

    def __post_init__(self) -> None:
        for name in ("batch", "wait", "diagnostics"):
            check_switch(getattr(self, name), name)
        if self.progress is not None:
            check_switch(self.progress, "progress")
        for name in ("store", "output"):
            path = getattr(self, name)
            if not isinstance(path, str | os.PathLike | None):
                raise ArgumentTypeError(f"{name} is a file's path, not {type(path).__name__}.")
            if path == "":
                raise ArgumentError(f"{name} is empty. Give a file's path.")
            if path is not None and "\0" in os.fspath(path):
                raise ArgumentError(f"{name} holds a NUL character, which no file's path can.")
        if not (isinstance(self.read, ReadOptions | None)):
            raise ArgumentTypeError("read takes a rowpack.ReadOptions.")
        if not (isinstance(self.write, WriteOptions | None)):
            raise ArgumentTypeError("write takes a rowpack.WriteOptions.")
        self._check_numbers()
        if not isinstance(self.where, str | None):
            raise ArgumentTypeError("where is a boolean column's name, or COLUMN=VALUE.")
        columns = (
            [*self.truth, *self.truth.values()]
            if isinstance(self.truth, Mapping)
            else [self.truth or ""]
        )
        if not all(isinstance(name, str) for name in columns):
            raise ArgumentTypeError("truth is a column's name, or a mapping from field to one.")
        if self.limit is not None and self.sample is not None:
            raise ArgumentError("Give limit (the first rows) or sample (random rows), not both.")
        if not self.batch and (not self.wait or self.finish_live):
            raise ArgumentError("wait=False (--no-wait) and finish_live need batch=True (--batch).")

    def _check_numbers(self) -> None:
        whole_number(self.retries, "retries", 0)
        whole_number(self.finish_live, "finish_live", 0)
        for name in ("concurrency", "limit", "sample"):
            if getattr(self, name) is not None:
                whole_number(getattr(self, name), name)
        for name in ("rpm", "tpm", "max_cost"):
            if getattr(self, name) is not None:
                amount(getattr(self, name), name, zero=name == "max_cost")
        if amount(self.audit, "audit", zero=True) > 1:
            raise ArgumentError(f"audit is a share from 0 to 1, such as 0.02; not {self.audit}.")

    def store_path(self, source: AnyPath | None) -> Path | None:
        """A run that writes a file always keeps a store, since it holds no answers in memory."""
        output = None if self.output is None else as_path(self.output)
        if self.store is not None:
            path = local_path(self.store, "Outside Spark, the store")
        elif output is None:
            return None
        elif isinstance(output, RemotePath):
            path = store_for_address(str(output))
        elif _is_stream(output):
            path = Path((source.name if source else "stdin") + STORE_SUFFIX)
        else:
            path = Path(f"{output}{STORE_SUFFIX}")
        if output is not None and path.resolve() == output.resolve():
            raise ArgumentError("The store and the output are the same file. Rename one.")
        return path


def store_for_address(output: str) -> Path:
    """A remote output's store is in the current folder. Equal names in two folders get two."""
    label = label_of(output)
    mark = hashlib.sha256(label.partition("://")[2].encode(errors="replace")).hexdigest()[:8]
    return Path(f"{label.rpartition('/')[2]}.{mark}{STORE_SUFFIX}")


def _is_stream(path: Path) -> bool:
    is_device = path.exists() and not path.is_file()
    return str(path) == "-" or is_device or path.parent in (Path("/dev"), Path("/dev/fd"))
