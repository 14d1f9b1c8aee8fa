"""The flags that say how to read the input and write the output."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowpack.errors import ArgumentError

if TYPE_CHECKING:
    from rowpack.tables import ReadOptions, WriteOptions

_FORMATS = "csv, tsv, xlsx, json, jsonl, parquet or arrow"


def _flag(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(
        name, help=text, metavar=metavar, show_default=False, rich_help_panel="Files"
    )


@dataclass(frozen=True)
class ReadFlags:
    input_format: Annotated[
        str | None, _flag("--input-format", f"Read the input as {_FORMATS}.", "FORMAT")
    ] = None
    delimiter: Annotated[
        str | None, _flag("--delimiter", "What separates the input's cells: ';', tab...", "CHAR")
    ] = None
    encoding: Annotated[
        str | None, _flag("--encoding", "The input's encoding, such as shift_jis.", "NAME")
    ] = None
    sheet: Annotated[
        str | None, _flag("--sheet", "The sheet to read, by name or number.", "NAME")
    ] = None
    header_line: Annotated[
        int | None, _flag("--header-line", "The line that holds the column names.", "N")
    ] = None
    no_header: Annotated[
        bool, _flag("--no-header", "There is no header: use column_1, column_2...")
    ] = False
    ragged: Annotated[
        str, _flag("--ragged", "Keep or skip rows with too few or too many cells.", "keep|skip")
    ] = "error"
    rename_duplicates: Annotated[
        bool, _flag("--rename-duplicates", "Read a repeated column name as name_2, name_3...")
    ] = False
    no_quotes: Annotated[bool, _flag("--no-quotes", 'Read " as an ordinary character.')] = False

    def options(self) -> "ReadOptions":
        from rowpack.tables import ReadOptions

        if self.no_header and self.header_line:
            raise ArgumentError("Pass --no-header or --header-line, not both.")
        return ReadOptions(
            format=self.input_format,
            delimiter=self.delimiter,
            encoding=self.encoding,
            sheet=self.sheet,
            header_line=0 if self.no_header else self.header_line,
            ragged=self.ragged,
            rename_duplicates=self.rename_duplicates,
            quotes=not self.no_quotes,
        )


@dataclass(frozen=True)
class WriteFlags:
    output_format: Annotated[
        str | None, _flag("--output-format", f"Write the output as {_FORMATS}.", "FORMAT")
    ] = None
    output_delimiter: Annotated[
        str | None, _flag("--output-delimiter", "What separates the output's cells.", "CHAR")
    ] = None
    bom: Annotated[
        bool, _flag("--bom", "Start CSV with a byte-order mark, so that Excel shows accents.")
    ] = False
    allow_formulas: Annotated[
        bool, _flag("--allow-formulas", "Do not protect cells that a spreadsheet would run.")
    ] = False

    def options(self) -> "WriteOptions":
        from rowpack.tables import WriteOptions

        return WriteOptions(
            format=self.output_format,
            delimiter=self.output_delimiter,
            bom=self.bom,
            guard_formulas=not self.allow_formulas,
        )
