"""The flags that say how to read and write files."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from rowpack.cli.flags import Panel, argument, flag
from rowpack.errors import ArgumentError
from rowpack.storage import AnyPath, as_path

Input = Annotated[
    list[str],
    argument(
        "Tables (CSV, Excel, JSON, Parquet, Arrow) or documents: files, folders, patterns, "
        "s3://... or -.",
        "INPUT...",
    ),
]

if TYPE_CHECKING:
    from rowpack.tables import ReadOptions, WriteOptions


def table_of(inputs: list[str]) -> str | list[AnyPath]:
    return inputs[0] if len(inputs) == 1 else list(map(as_path, inputs))


_FORMATS = "csv, tsv, xlsx, json, jsonl, parquet or arrow"


@dataclass(frozen=True)
class ReadFlags:
    input_format: Annotated[
        str | None, flag(Panel.FILES, f"Read the input as {_FORMATS}.", "FORMAT")
    ] = None
    delimiter: Annotated[
        str | None, flag(Panel.FILES, "What separates the input's cells: ';', tab...", "CHAR")
    ] = None
    encoding: Annotated[
        str | None, flag(Panel.FILES, "The input's encoding, such as shift_jis.", "NAME")
    ] = None
    sheet: Annotated[
        str | None, flag(Panel.FILES, "The sheet to read, by name or number.", "NAME")
    ] = None
    header_line: Annotated[
        int | None, flag(Panel.FILES, "The line that holds the column names.", "N")
    ] = None
    no_header: Annotated[
        bool,
        flag(Panel.FILES, "There is no header: use column_1, column_2...", None, "--no-header"),
    ] = False
    ragged: Annotated[
        str, flag(Panel.FILES, "Keep or skip rows with too few or too many cells.", "keep|skip")
    ] = "error"
    rename_duplicates: Annotated[
        bool,
        flag(
            Panel.FILES,
            "Read a repeated column name as name_2, name_3...",
            None,
            "--rename-duplicates",
        ),
    ] = False
    no_quotes: Annotated[
        bool, flag(Panel.FILES, 'Read " as an ordinary character.', None, "--no-quotes")
    ] = False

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
        str | None, flag(Panel.FILES, f"Write the output as {_FORMATS}.", "FORMAT")
    ] = None
    output_delimiter: Annotated[
        str | None, flag(Panel.FILES, "What separates the output's cells.", "CHAR")
    ] = None
    bom: Annotated[
        bool,
        flag(
            Panel.FILES,
            "Start CSV with a byte-order mark, so that Excel shows accents.",
            None,
            "--bom",
        ),
    ] = False
    allow_formulas: Annotated[
        bool,
        flag(
            Panel.FILES,
            "Do not protect cells that a spreadsheet would run.",
            None,
            "--allow-formulas",
        ),
    ] = False

    def options(self) -> "WriteOptions":
        from rowpack.tables import WriteOptions

        return WriteOptions(
            format=self.output_format,
            delimiter=self.output_delimiter,
            bom=self.bom,
            guard_formulas=not self.allow_formulas,
        )
