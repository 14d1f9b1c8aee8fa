"""The types of public arguments, for type checkers. No class here is ever made."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias, TypeVar

PathLike: TypeAlias = str | os.PathLike[str]


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class ArrowArray(Protocol):
    def __arrow_c_array__(self, requested_schema: Any = None) -> object: ...


class DataFrame(Protocol):
    """pandas' or Polars', eager or lazy."""

    def pipe(self, *args: Any, **kwargs: Any) -> Any: ...


class Series(Protocol):
    """pandas' or Polars'."""

    def to_frame(self, *args: Any, **kwargs: Any) -> Any: ...

    def sample(self, *args: Any, **kwargs: Any) -> Any: ...


class Flags(Protocol):
    """True or false for each row: a Series, an array or a list."""

    def __len__(self) -> int: ...


class ArrowTable(Protocol):
    """pyarrow's table or record batch."""

    def drop_columns(self, *args: Any, **kwargs: Any) -> Any: ...


#: A table that comes back as its own class.
Frame = TypeVar("Frame", bound=DataFrame | ArrowTable)

if TYPE_CHECKING:
    # Type checkers have this built in. The default keeps a plain `Run` a valid annotation.
    import typing_extensions

    TableKind = typing_extensions.TypeVar("TableKind", covariant=True, default=Any)
else:
    TableKind = TypeVar("TableKind", covariant=True)

#: A list of strings, or a column of pandas, Polars or Arrow. pandas has NaN for None.
Texts: TypeAlias = Iterable[str | bytes | float | None] | ArrowStream | ArrowArray
#: One number for all replies, or a column of them.
RowCount: TypeAlias = SupportsIndex | Iterable[SupportsIndex] | ArrowStream | ArrowArray
#: Names, or a mapping from each name to its type or choices.
TagTypes: TypeAlias = Iterable[str] | Mapping[str, object]
