"""Every option, once: its type, default, check and help, and the entries that take it.

The command's flags, a job file's keys, and the options of `ask`, `tune` and the engines all follow
from the dataclasses here.
"""

import copy
import functools
import os
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Set, Sized
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import Flag, auto
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypedDict, get_args, get_origin

from rowpack.checks import refuse_unknown, reusable, whole_number
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.hints import Flags, PathLike
from rowpack.usage import Routine

if TYPE_CHECKING:
    from rowpack.packing.answers import Fields
    from rowpack.providers.resolve import ModelLike
    from rowpack.quality.comparing import Compare
    from rowpack.tables import ReadOptions, WriteOptions

Policy = Literal["halve_recursive", "halve_once", "singletons", "retry_same", "none"]
WireName = Literal["auto", "tags", "lines"]

#: The headings that flags stand under in `--help`.
ASKING, COLUMNS, PACKING = "What to ask", "New columns", "Packing"
RUNNING, SCORING, TUNING, BUDGET = "Running", "Scoring", "Tuning", "Budget"
_PLAIN_WORDS = {
    "a valid boolean": "True or False",
    "a valid integer": "a whole number",
    "a valid ": "a ",
    "greater than or equal to": "at least",
    "less than or equal to": "at most",
}
#: A layer that gives one of these overrides the others too.
_RIVALS = (
    {"prompt", "messages"},
    {"choices", "tags", "schema"},
    {"before", "after"},
    {"backend", "endpoint"},
    {"limit", "sample"},
)


class Entry(Flag):
    """The ways into a run. `RUN` includes `preview`, and `QUERY` is Polars or DuckDB."""

    NONE = 0
    RUN = auto()
    ASK = auto()
    TUNE = auto()
    DISCOVER = auto()
    QUERY = auto()
    SPARK = auto()
    ENGINES = QUERY | SPARK
    TABLES = RUN | ASK
    JOBS = RUN | TUNE | ENGINES
    ALL = JOBS | ASK | DISCOVER


_WHO = {
    Entry.RUN: "A run",
    Entry.ASK: "ask",
    Entry.TUNE: "Tuning",
    Entry.DISCOVER: "discover",
    Entry.QUERY: "A job in a query",
    Entry.SPARK: "rowpack.spark.run",
}


@dataclass(frozen=True, eq=False)
class Option:
    help: str
    #: With no heading, the option has no flag of its own.
    heading: str | None = None
    metavar: str | None = None
    _: KW_ONLY
    #: Bounds on a number, in pydantic's words, as in `{"ge": 1}`.
    bounds: Mapping[str, float] | None = None
    #: What a value must be, where the type does not say it well.
    wanted: str | None = None
    #: Takes a value and its name, in place of the check of the type.
    check: Callable[[Any, str], Any] | None = None
    #: A one-letter flag.
    short: str | None = None
    taken_by: Entry = Entry.ALL
    #: The other entries pass over a job file's value, but for these: it would cost them more.
    refused_by: Entry = Entry.NONE


def _checked_later(value: Any, name: str) -> Any:
    """A copy, so that a caller who edits their list or dict later does not change the job."""
    return copy.deepcopy(value) if isinstance(value, list | tuple | dict | set) else reusable(value)


def _as_given(value: Any, name: str) -> Any:
    """For a value that the code which uses it checks, and that may not bear copying."""
    return value


def _path(path: Any, name: str) -> Any:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"{name} is a file's path, not {type(path).__name__}.")
    if path == "":
        raise ArgumentError(f"{name} is empty. Give a file's path.")
    if "\0" in os.fspath(path):
        raise ArgumentError(f"{name} holds a NUL character, which no file's path can.")
    return path


def _file_options(value: Any, name: str) -> Any:
    if type(value).__name__ != (kind := f"{name.title()}Options"):
        raise ArgumentTypeError(f"{name} takes a rowpack.{kind}.")
    return value


def _selection(where: Any, name: str) -> Any:
    if isinstance(where, bytes | Mapping | Set) or not isinstance(where, Sized):
        raise ArgumentTypeError(
            f"{name} must be a boolean column's name, or COLUMN=VALUE, or a boolean Series or "
            f"array; not a {type(where).__name__}."
        )
    return where


def _pack_size(size: Any, name: str) -> Any:
    message = f'{name} is a number from 1 up, math.inf or "auto"; not {size!r}.'
    if isinstance(size, bool) or not isinstance(size, int | float | str):
        raise ArgumentTypeError(message)
    if isinstance(size, str) or not size >= 1:
        raise ArgumentError(message)
    if isinstance(size, int) and size > sys.maxsize:
        raise ArgumentError(f"{name} is too large. For one pack of all rows, use math.inf.")
    return size


def _audit(share: Any, name: str) -> Any:
    message = f'{name} is "auto", or a share from 0 to 1 such as 0.02; not {share!r:.80}.'
    if isinstance(share, bool) or not isinstance(share, int | float):
        raise ArgumentTypeError(message)
    if not 0 <= share <= 1:
        raise ArgumentError(message)
    return share


def _of_a_prompt(help: str, heading: str | None, metavar: str, short: str | None = None) -> Option:
    """Typed questions have no such option, and what reads it checks it."""
    return Option(help, heading, metavar, check=_checked_later, short=short, taken_by=Entry.JOBS)


class Checked:
    """A dataclass whose fields are annotated with an `Option`."""

    def __post_init__(self) -> None:
        for name, (kind, option, default) in declared(type(self)).items():
            value = getattr(self, name)
            if type(value).__module__ == "numpy" and not value.shape:
                value = value.item()
            if type(value) is not type(default) or value != default:
                value = (
                    option.check(value, name) if option.check else _fit(value, name, kind, option)
                )
            object.__setattr__(self, name, value)

    @classmethod
    def names(cls, entry: Entry = Entry.ALL) -> list[str]:
        return [name for name, (_, option, _) in declared(cls).items() if entry & option.taken_by]

    @classmethod
    def described(cls, entry: Entry = Entry.ALL) -> str:
        """Each option's help, for a docstring."""
        options = declared(cls)
        lines = (f"{name}: {options[name][1].help}" for name in cls.names(entry))
        return "\n".join(textwrap.fill(line, 88, subsequent_indent="    ") for line in lines)


def declared(options: Any) -> dict[str, tuple[Any, Option, Any]]:
    """Each option's type, declaration and default."""
    annotated = (each for each in fields(options) if get_origin(each.type) is Annotated)
    parts = ((each, get_args(each.type)) for each in annotated)
    return {each.name: (kind, option, each.default) for each, (kind, option) in parts}


def _fit(value: Any, name: str, kind: Any, option: Option) -> Any:
    from pydantic import ValidationError

    try:
        return _validator(kind, option).validate_python(value, strict=True)
    except ValidationError as error:
        faults = error.errors()
    wanted = option.wanted or faults[0]["msg"].removeprefix("Input should be ")
    for theirs, ours in _PLAIN_WORDS.items():
        wanted = wanted.replace(theirs, ours)
    is_of_type = all(fault["type"].endswith(("_type", "_of", "_str")) for fault in faults)
    raise (ArgumentTypeError if is_of_type else ArgumentError)(
        f"{name} must be {wanted}; not {value!r:.80}."
    )


@functools.cache
def _validator(kind: Any, option: Option) -> Any:
    from pydantic import ConfigDict, Field, TypeAdapter

    bounds: Any = option.bounds or {}
    return TypeAdapter(Annotated[kind, Field(**bounds)], config=ConfigDict(allow_inf_nan=False))


def overridden(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, and those of a job file's `defaults` that can go with it."""
    gone = set(given).union(*(rivals for rivals in _RIVALS if rivals & given.keys()))
    gone |= {"multiple"} if {"tags", "schema"} & given.keys() else set()
    return {name: value for name, value in defaults.items() if name not in gone} | dict(given)


@dataclass(frozen=True)
class JobOptions(Checked):
    """What to ask of every row."""

    prompt: Annotated[
        str | None, _of_a_prompt("The prompt, with {column} fields.", ASKING, "TEXT", "-p")
    ] = None
    model: Annotated[
        "ModelLike",
        _of_a_prompt("provider/model, local, a Model, or a function of the messages.", None, ""),
    ] = "local"
    _: KW_ONLY
    messages: Annotated[
        Sequence[Mapping[str, Any]] | None,
        _of_a_prompt("A list of roles and their content, in place of a prompt.", ASKING, "FILE"),
    ] = field(default=None, hash=False)
    system: Annotated[str | None, _of_a_prompt("Text for the system message.", ASKING, "TEXT")] = (
        None
    )
    choices: Annotated[
        Any, _of_a_prompt("The answers allowed. In a flag, @FILE has one to a line.", ASKING, "A,B")
    ] = field(default=None, hash=False)
    multiple: Annotated[
        bool, Option("Let an answer be several choices.", ASKING, taken_by=Entry.JOBS)
    ] = False
    tags: Annotated[
        Sequence[str] | Mapping[str, Any] | None,
        _of_a_prompt(
            "Fields to fill, with types: topic,stars:int or 'ok:yes|no' or x:@FILE.", ASKING, "A,B"
        ),
    ] = field(default=None, hash=False)
    schema: Annotated[
        Any, _of_a_prompt("A JSON Schema, or a pydantic model, for the answer.", ASKING, "FILE")
    ] = field(default=None, hash=False)
    examples: Annotated[
        Sequence[tuple[Any, Any]] | None,
        _of_a_prompt("Rows with their right answers, to show the model.", ASKING, "FILE"),
    ] = field(default=None, hash=False)
    missing: Annotated[
        Literal["skip", "send", "error"],
        Option("What to do with a row whose fields are all empty.", ASKING),
    ] = "skip"
    too_long: Annotated[
        Literal["fail", "truncate"],
        Option("What to do with a row that passes the context.", ASKING, taken_by=Entry.JOBS),
    ] = "fail"
    votes: Annotated[
        int,
        Option(
            "Ask each row this many times, and keep the majority.",
            *(ASKING, "N"),
            bounds={"ge": 1, "le": 25},
            taken_by=Entry.JOBS,
        ),
    ] = 1
    escalate: Annotated[
        "ModelLike | None",
        _of_a_prompt("A stronger model, for rows that fail or split the votes.", ASKING, "NAME"),
    ] = None
    confidence: Annotated[
        bool, Option("Add the probability of each answer's tokens.", ASKING, taken_by=Entry.JOBS)
    ] = False
    recheck: Annotated[
        float,
        Option(
            "Ask this share of the least sure rows again: alone, or of the escalate model.",
            *(ASKING, "SHARE"),
            bounds={"ge": 0, "le": 1},
            wanted="a share from 0 to 1, such as 0.2",
            taken_by=Entry.JOBS,
        ),
    ] = 0.0
    split: Annotated[
        int | None,
        Option(
            "Cut long texts into pieces of at most N characters.",
            *(ASKING, "N"),
            bounds={"ge": 10, "le": 100_000_000},
            taken_by=Entry.JOBS,
        ),
    ] = None
    combine: Annotated[
        str | Mapping[str, str] | None,
        Option(
            "Join a text's pieces by a rule for each field: any, all, most, first, list, sum, "
            "mean, min or max.",
            *(COLUMNS, "FIELD=RULE,..."),
            wanted='a mapping from field to rule, such as {"war": "any"}',
            taken_by=Entry.JOBS,
        ),
    ] = field(default=None, hash=False)
    explode: Annotated[
        str | None,
        Option("Give a row for each item of this list.", COLUMNS, "FIELD", taken_by=Entry.JOBS),
    ] = None
    student: Annotated[
        float | None,
        Option(
            "Let a student answer easy rows. This share of all rows gets the model's answer.",
            *(ASKING, "SHARE"),
            bounds={"gt": 0, "lt": 1},
            wanted="a share below 1, such as 0.95",
            taken_by=Entry.JOBS,
        ),
    ] = None

    into: Annotated[str, Option("The name of the answer's column.", COLUMNS, "NAME")] = "answer"
    fields: Annotated[
        "Fields",
        Option(
            "The tags or paths to keep; NAME=PATH renames one.",
            COLUMNS,
            "A,B",
            check=_checked_later,
        ),
    ] = field(default=None, hash=False)
    coerce: Annotated[
        bool,
        Option("Infer the types of untyped fields from the answers.", COLUMNS, taken_by=Entry.JOBS),
    ] = False
    before: Annotated[str | None, Option("Put them before this column.", COLUMNS, "NAME")] = None
    after: Annotated[str | None, Option("Put them after this column.", COLUMNS, "NAME")] = None
    overwrite: Annotated[bool, Option("Replace columns of the same names.", COLUMNS)] = False

    rows_per_prompt: Annotated[
        float | Literal["auto"],
        Option(
            "Rows in a request: a number, inf or auto.", PACKING, "K", check=_pack_size, short="-k"
        ),
    ] = "auto"
    wire: Annotated[WireName, Option("How packs are written.", PACKING)] = "auto"
    payload: Annotated[
        Literal["user", "system"], Option("The message that holds the rows.", PACKING)
    ] = "user"
    recovery: Annotated[Policy, Option("How rows in doubt are asked again.", PACKING)] = (
        "halve_recursive"
    )
    renumber_guard: Annotated[
        bool, Option("Distrust numbering that may have slipped.", PACKING)
    ] = True
    hoist: Annotated[bool, Option("Send the prompt's constant lines once a request.", PACKING)] = (
        True
    )
    dedupe: Annotated[
        bool | None,
        Option("Ask equal rows once. Default: yes, but for free text at a temperature.", PACKING),
    ] = None
    echo: Annotated[bool, Option("Have each answer quote its row.", PACKING)] = False
    shuffle: Annotated[bool, Option("Pack the rows in a random order.", PACKING)] = False
    seed: Annotated[
        int, Option("The seed for shuffling and sampling.", PACKING, "N", bounds={"ge": 0})
    ] = 0
    group_by: Annotated[
        str | Sequence[str] | None,
        Option(
            "Columns whose values never share a request.",
            *(PACKING, "A,B"),
            wanted="a column's name, or a list of names",
        ),
    ] = field(default=None, hash=False)

    #: The keys for a run in the job's file.
    run_defaults: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)


def _warn(text: str) -> None:
    if not isinstance(text, Routine):
        warnings.warn(text, stacklevel=1)


_COUNT, _RATE = {"ge": 1}, {"gt": 0}
_NOT_ENGINES = Entry.TABLES | Entry.TUNE | Entry.DISCOVER


@dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """How a run goes. None of these shapes an answer."""

    store: Annotated[
        PathLike | None,
        Option(
            "The file that keeps every reply. Default: OUTPUT.rowpack.",
            RUNNING,
            "FILE",
            check=_path,
        ),
    ] = None
    output: Annotated[
        PathLike | None,
        Option(
            "The file to write the table to.",
            *(RUNNING, "FILE"),
            check=_path,
            short="-o",
            taken_by=_NOT_ENGINES,
        ),
    ] = None
    max_cost: Annotated[
        float | None,
        Option("Never spend more dollars than this.", RUNNING, "DOLLARS", bounds={"ge": 0}),
    ] = None
    limit: Annotated[
        int | None,
        Option(
            "Try only the first N rows.",
            *(RUNNING, "N"),
            bounds=_COUNT,
            taken_by=_NOT_ENGINES,
            refused_by=Entry.ENGINES,
        ),
    ] = None
    sample: Annotated[
        int | None,
        Option(
            "Try only N rows, picked by the seed.",
            *(RUNNING, "N"),
            bounds=_COUNT,
            taken_by=Entry.TABLES,
            refused_by=Entry.ENGINES,
        ),
    ] = None
    where: Annotated[
        str | Flags | None,
        Option(
            "Ask only rows where COLUMN is true, or COLUMN=VALUE.",
            *(RUNNING, "TEST"),
            check=_selection,
            taken_by=_NOT_ENGINES,
            refused_by=Entry.ENGINES,
        ),
    ] = None
    batch: Annotated[
        bool,
        Option(
            "Use the provider's batch API.",
            RUNNING,
            taken_by=Entry.TABLES,
            refused_by=Entry.ENGINES,
        ),
    ] = False
    wait: Annotated[
        bool, Option("Wait for the batch, or submit it and return.", RUNNING, taken_by=Entry.TABLES)
    ] = True
    finish_live: Annotated[
        int,
        Option(
            "Ask live once a batch leaves this many rows or fewer.",
            *(RUNNING, "N"),
            bounds={"ge": 0},
            taken_by=Entry.TABLES,
        ),
    ] = 0
    offline: Annotated[
        bool,
        Option(
            "Use the store's answers alone: send nothing, and change nothing in it.",
            RUNNING,
            taken_by=Entry.TABLES,
            refused_by=Entry.TUNE | Entry.ENGINES,
        ),
    ] = False
    reuse: Annotated[
        bool | None,
        Option("Whether stored answers hold after a change of address or header.", RUNNING),
    ] = None
    keep_corrections: Annotated[
        bool | None,
        Option(
            "Whether a person's corrections hold after a change of prompt.",
            RUNNING,
            taken_by=Entry.RUN | Entry.QUERY,
        ),
    ] = None
    concurrency: Annotated[
        int | None, Option("Requests in flight. Default: adapts.", RUNNING, "N", bounds=_COUNT)
    ] = None
    rpm: Annotated[
        float | None, Option("The most requests per minute.", RUNNING, "N", bounds=_RATE)
    ] = None
    tpm: Annotated[
        float | None, Option("The most tokens per minute.", RUNNING, "N", bounds=_RATE)
    ] = None
    retries: Annotated[
        int, Option("Tries after a rate limit or a server's fault.", RUNNING, "N", bounds={"ge": 0})
    ] = 6
    progress: Annotated[
        bool | None, Option("Show progress on stderr.", RUNNING, taken_by=_NOT_ENGINES)
    ] = None
    audit: Annotated[
        float | Literal["auto"],
        Option(
            "auto checks packs, and shrinks them if need be. A share only measures; 0 is off.",
            *(RUNNING, "SHARE"),
            check=_audit,
            taken_by=Entry.RUN | Entry.ENGINES,
            refused_by=Entry.ASK,
        ),
    ] = "auto"
    truth: Annotated[
        str | Mapping[str, str] | None,
        Option(
            "The column of right answers, or FIELD=COLUMN,... for several.",
            *(SCORING, "NAME"),
            wanted="a column's name, or a mapping from field to one",
            taken_by=Entry.TABLES,
        ),
    ] = None
    diagnostics: Annotated[
        bool,
        Option(
            "Add each row's tokens, pack and model.", COLUMNS, taken_by=Entry.TABLES | Entry.ENGINES
        ),
    ] = False
    read: Annotated[
        "ReadOptions | None",
        Option("How to read a file.", check=_file_options, taken_by=_NOT_ENGINES),
    ] = None
    write: Annotated[
        "WriteOptions | None",
        Option("How to write the output.", check=_file_options, taken_by=Entry.TABLES),
    ] = None

    entry: Entry = Entry.RUN
    #: Where notes for the user go, as they arise. The command prints them.
    notify: Callable[[str], None] = _warn
    #: Is told the likely dollars of a run that has no cap, before anything is sent.
    approve: Callable[[float], None] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.limit is not None and self.sample is not None:
            raise ArgumentError("Give limit (the first rows) or sample (random rows), not both.")
        if not self.batch and (not self.wait or self.finish_live):
            raise ArgumentError("wait=False (--no-wait) and finish_live need batch=True (--batch).")

    @classmethod
    def of(cls, entry: Entry, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Self:
        """An entry's options: those `given`, and else the `defaults` of the job's file."""
        refuse_unknown(given, names := cls.names(entry), _WHO[entry])
        for name, value in defaults.items():
            if value and entry in declared(cls)[name][1].refused_by:
                raise ArgumentError(
                    f"The job's file sets {name}, which only job.run can follow. Take it out."
                )
        if entry in Entry.ENGINES and given.get("audit", 0) not in (0, "auto"):
            raise ArgumentError('Only job.run can audit a share. Here, audit is "auto" or 0.')
        merged = overridden(defaults, given)
        return cls(**{name: merged[name] for name in names if name in merged}, entry=entry)


class RunArguments(TypedDict, total=False):
    """`Options` for a type checker, less those that decide what a run gives back."""

    max_cost: float | None
    limit: int | None
    sample: int | None
    where: str | Flags | None
    batch: bool
    wait: bool
    finish_live: int
    offline: bool
    reuse: bool | None
    keep_corrections: bool | None
    concurrency: int | None
    rpm: float | None
    tpm: float | None
    retries: int
    progress: bool | None
    audit: float | Literal["auto"]
    truth: str | Mapping[str, str] | None
    diagnostics: bool
    read: "ReadOptions | None"
    write: "WriteOptions | None"


def _sizes(sizes: Any, name: str) -> list[int]:
    if isinstance(sizes, str) or not isinstance(sizes, Iterable):
        raise ArgumentTypeError(f"{name} is a list of pack sizes, such as [5, 10, 20].")
    if not (found := {whole_number(size, f"each of {name}") for size in sizes} - {1}):
        raise ArgumentError(f"{name} needs a pack size of 2 or more.")
    return sorted(found)


@dataclass(frozen=True, kw_only=True)
class TuneOptions(Checked):
    """What a tuning tries, and how it judges."""

    truth: Annotated[
        Any,
        Option(
            "The column of right answers, or FIELD=COLUMN,... Sizes are then judged by accuracy.",
            *(TUNING, "NAME"),
            check=_checked_later,
        ),
    ] = None
    sample: Annotated[
        int | None,
        Option("Rows to ask. Default: 512, or 96 locally.", TUNING, "N", bounds={"ge": 2}),
    ] = None
    sizes: Annotated[
        Iterable[int] | None,
        Option(
            "Pack sizes to try. Default: 2,4,8 ... 64, or to 16 locally.",
            TUNING,
            "A,B",
            check=_sizes,
        ),
    ] = None
    tolerance: Annotated[
        float,
        Option(
            "The loss to accept beyond the model's own noise.",
            *(TUNING, "SHARE"),
            bounds={"ge": 0, "lt": 1},
            wanted="a share, such as 0.02 for 2 points",
        ),
    ] = 0.02
    compare: Annotated[
        "Compare",
        Option(
            "A function of two answers that gives True, False or a score from 0 to 1; or a mapping "
            "from field to one, where None leaves the field out.",
            check=_as_given,
        ),
    ] = None
    seed: Annotated[
        int | None, Option("Picks the sample and the packs. Default: the job's.", bounds={"ge": 0})
    ] = None


@dataclass(frozen=True, kw_only=True)
class DiscoverOptions(Checked):
    """How labels are looked for."""

    #: Those of a job's options that it takes too. It chooses the others itself.
    OF_JOB = ("split", "rows_per_prompt", "seed")

    n: Annotated[
        int | None,
        Option(
            "About how many labels to find. Default: 5 to 12.",
            *(ASKING, "N"),
            bounds={"ge": 2, "le": 100},
            short="-n",
        ),
    ] = None
    sample: Annotated[
        int | None,
        Option(
            "Rows to read, and to try the labels on. Default: 300, or 60 locally.",
            *(ASKING, "N"),
            bounds={"ge": 2, "le": 10_000},
        ),
    ] = None
    rounds: Annotated[
        int, Option("The most times to try labels.", ASKING, "N", bounds={"ge": 1, "le": 10})
    ] = 3
    preview: Annotated[bool, Option("Show the cost to expect, and send nothing.", RUNNING)] = False


def _cap(help: str, metavar: str = "N") -> Option:
    return Option(help, BUDGET, metavar, check=_as_given)


@dataclass(frozen=True, kw_only=True)
class AskOptions(Checked):
    """What typed questions over a table take, besides a job's and a run's options."""

    probabilities: Annotated[bool, Option("Add a column for each label and level.", COLUMNS)] = (
        False
    )
    mode: Annotated[
        Literal["probabilities", "discrete"] | None, Option("What a chat model states.", ASKING)
    ] = None
    normalize: Annotated[
        bool, Option("Scale a chat model's probabilities to sum to 1.", ASKING)
    ] = False
    max_questions: Annotated[
        int | None,
        Option(
            "The most in one request. Default: 32, or 1 locally.",
            ASKING,
            "N",
            bounds={"ge": 1, "le": 32},
        ),
    ] = None
    max_input_bytes: Annotated[
        int, Option("The largest request to a service.", ASKING, "N", bounds=_COUNT)
    ] = 65_536
    usd_per_mtok: Annotated[
        float | None,
        Option(
            "The price of a million input tokens, if not the listed one.",
            BUDGET,
            "DOLLARS",
            bounds={"ge": 0},
        ),
    ] = None
    max_requests: Annotated[int | None, _cap("Never send more requests than this.")] = None
    max_input_tokens: Annotated[int | None, _cap("Never send more input tokens than this.")] = None
    max_usd: Annotated[float | None, _cap("Never spend more dollars than this.", "DOLLARS")] = None
    max_requests_per_day: Annotated[int | None, _cap("Requests today, by all runs.")] = None
    max_input_tokens_per_day: Annotated[int | None, _cap("Input tokens today, by all runs.")] = None
    max_usd_per_day: Annotated[float | None, _cap("Dollars today, by all runs.", "DOLLARS")] = None
    api_key: Annotated[str | None, Option("A service's key.", check=_as_given)] = field(
        default=None, repr=False
    )
    timeout: Annotated[float | None, Option("Seconds for one request.", bounds=_RATE)] = None

    @property
    def caps(self) -> dict[str, float | None]:
        names = (
            name
            for name, (_, option, _) in declared(type(self)).items()
            if option.heading == BUDGET
        )
        return {name: getattr(self, name) for name in names if name.startswith("max_")}


def picked(given: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}
