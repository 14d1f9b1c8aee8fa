"""What to take from replies, and how to read them. It needs no pyarrow, which is slow to load."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from rowpack import _core
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.parsing.answers import SURROGATE
from rowpack.parsing.conforming import SchemaReader
from rowpack.parsing.paths import FieldPaths, check_fields, select
from rowpack.parsing.schema import Schema, Shape
from rowpack.parsing.tags import TagSet

#: The columns that lead the rows of packed replies.
POSITION = ["reply", "row", "found"]

_MAX_THREADS = 1024
_LONGEST_MARKER = 200


@dataclass(frozen=True)
class Reading:
    """How replies are to be read: the arguments of `reparse` that have these names."""

    wire: str | None = None
    marker: str | None = None
    row_key: str = "row"
    suspect: bool = False
    exact: bool = False
    after: str | None = None
    #: Keeps the first reading of a value in doubt, as `suspect` does, and adds no column.
    keep_first: bool = False

    def __post_init__(self) -> None:
        if self.wire not in (None, "auto", "tags", "lines"):
            raise ArgumentError(f'wire is "lines" or "tags", not {self.wire!r}.')
        for name, text in (
            ("marker", "?" if self.marker is None else self.marker),
            ("row_key", self.row_key),
            ("after", "?" if self.after is None else self.after),
        ):
            if not isinstance(text, str):
                raise ArgumentTypeError(f"{name} must be a string, not {type(text).__name__}.")
            if not 0 < len(text) <= _LONGEST_MARKER or SURROGATE.search(text):
                raise ArgumentError(f"{name} must be 1 to {_LONGEST_MARKER} valid characters.")
        if len(self.formats) > 1 or (self.formats and self.wire == "tags"):
            raise ArgumentError("Rows are numbered one way: give one of wire, marker and row_key.")
        if self.formats and self.exact:
            raise ArgumentError(f"exact reads only LLMR's formats, so leave out {self.formats[0]}.")
        self.compiled()

    @property
    def formats(self) -> list[str]:
        """The arguments given that name another format than row tags or `row` in JSON."""
        given = {
            "wire": self.wire == "lines",
            "marker": self.marker,
            "row_key": self.row_key != "row",
        }
        return [name for name, is_given in given.items() if is_given]

    def compiled(self) -> _core.Reading:
        suspect, exact = bool(self.suspect), bool(self.exact)
        keeps_first = suspect or exact or bool(self.keep_first)
        return _core.Reading(
            self.wire == "lines", self.marker, self.row_key, suspect, exact, self.after, keeps_first
        )


AS_A_RUN = Reading()


class AnswerColumns:
    """What to take from each answer: tags, parts of its JSON, or else its text."""

    def __init__(
        self,
        tags: Any,
        schema: Any = None,
        fields: FieldPaths | None = None,
        *,
        json: bool = False,
        packed: bool = False,
        prefix: str = "",
        unescape: bool = False,
        empty_as_null: bool = False,
        reading: Reading = AS_A_RUN,
    ) -> None:
        self.reading = reading
        self.is_json = json or schema is not None or fields is not None
        if tags is not None and self.is_json:
            raise ArgumentError(
                "Give tags for tagged replies, or schema and fields for JSON; not both."
            )
        if self.is_json and {"wire", "marker"} & {*reading.formats}:
            raise ArgumentError(
                f"{reading.formats[0]} is for replies that are not JSON. Type their answers with "
                "tags, in place of schema and fields."
            )
        if not isinstance(prefix, str):
            raise ArgumentTypeError(f"prefix must be a string, not {type(prefix).__name__}.")
        self.tags = None if tags is None else TagSet(tags)
        self.schema = schema if isinstance(schema, Schema | None) else Schema(schema)
        self.packed, self._unescape, self._empty_as_null = packed, unescape, empty_as_null
        self.checker = SchemaReader(self.schema) if self.schema and not reading.exact else None
        names = ["text"] if self.tags is None else self.tags.names
        if self.is_json:
            root = self.schema.shape if self.schema else None
            fields = list(fields) if isinstance(fields, Iterator) else fields
            self._fields = select(root, fields)
            if self.schema and fields is not None and packed and not reading.exact:
                check_fields(self.schema, fields)
            # An item is an object, so any other answer stands in its `value` member.
            self._above = (
                ["value"] if packed and root is not None and not isinstance(root, dict) else []
            )
            self._scalars = self.schema is not None and not isinstance(root, dict | list)
            names = [field.name for field in self._fields]
        self.names = [prefix + name for name in names]
        self.leading = POSITION * packed + ["suspect"] * bool(reading.suspect)
        spellings = ("problem" + f"_{number}" * bool(number) for number in count())
        #: The name of the column that says why a row is not to be trusted.
        self.problem = next(name for name in spellings if name not in map(str.lower, self.names))
        if taken := [name for name in self.names if name in self.leading]:
            raise ArgumentError(
                f"The field {taken[0]!r} has the name of a column that reparse adds "
                f"({', '.join(self.leading)}). Give a prefix, such as 'answer_', to go before "
                "the fields' names."
            )

    @property
    def needs_python(self) -> bool:
        """Whether `checker` must see each answer, for the schema's validators, dates or limits."""
        return self.checker is not None and (self.checker.changes_values or self.reading.suspect)

    def compiled(self, coerce: bool) -> _core.Parser:
        """It gives any `POSITION`, the answers, their problems, and any `suspect`."""
        reading, coerce = self.reading.compiled(), bool(coerce)
        if self.tags is not None:
            return _core.Parser.tags(reading, coerce, self.tags.compiled, bool(self._empty_as_null))
        return (
            self._json(self._above, coerce) if self.is_json else _core.Parser.plain(reading, coerce)
        )

    def with_items(self) -> _core.Parser:
        """The same for JSON, with each whole answer as one more."""
        return self._json(self._above, False, (self._above, None))

    def of_checked(self, coerce: bool) -> _core.Parser:
        """The same for single answers that `checker` gave."""
        return self._json([], bool(coerce))

    def _json(self, above: list[str], coerce: bool, *more: tuple[list[str], Shape]) -> _core.Parser:
        def as_read(shape: Shape) -> Shape:
            # The core coerces the columns that have no shape.
            if coerce and _without_labels(shape) is str:
                return None
            return _without_labels(shape) if self.reading.exact else shape

        paths = [*((above + path, as_read(shape)) for _, path, shape in self._fields), *more]
        required = above or (self.schema.required if self.schema else [])
        unescape = bool(self._unescape) and above is self._above
        return _core.Parser.json(
            self.reading.compiled(),
            coerce,
            paths,
            required,
            unescape,
            self._scalars,
            self._value_key,
        )

    @property
    def _value_key(self) -> str:
        """Where an item is a bare value and one member is wanted, it is that member."""
        first, *others = ([*self._above, *field.path] for field in self._fields)
        return first[0] if len(first) == 1 and not others else "value"


def whole_answers(schema: Schema) -> _core.Parser:
    """Gives the JSON of each single answer, for `SchemaReader.misfit` to judge."""
    scalars = not isinstance(schema.shape, dict | list)
    reading = Reading(keep_first=True).compiled()
    return _core.Parser.json(reading, False, [([], None)], [], False, scalars, "")


def _without_labels(shape: Shape) -> Shape:
    if isinstance(shape, dict):
        return {name: _without_labels(member) for name, member in shape.items()}
    if isinstance(shape, list):
        return [_without_labels(shape[0])]
    return str if isinstance(shape, tuple) else shape


def checked_threads(threads: int | None) -> int | None:
    if threads is None:
        return None
    if isinstance(threads, bool) or not hasattr(threads, "__index__"):
        raise ArgumentTypeError(f"threads must be an integer or None, not {threads!r}.")
    if threads < 1:
        raise ArgumentError(f"threads must be at least 1, or None for all cores, not {threads}.")
    return min(operator.index(threads), _MAX_THREADS)
