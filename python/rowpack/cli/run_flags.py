"""The flags that say how a run goes, and how it reads and writes its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rowpack.cli.flags import Panel, argument, flag
from rowpack.errors import ArgumentError
from rowpack.storage import AnyPath, as_path

Input = Annotated[
    list[str],
    argument(
        "CSV, Excel, JSON, Parquet or Arrow: files, folders, patterns, s3://... or -.", "INPUT..."
    ),
]
Output = Annotated[
    str, flag(Panel.RUNNING, "The file to write. Default: stdout.", "FILE", "--output", "-o")
]

if TYPE_CHECKING:
    from rowpack.tables import ReadOptions, WriteOptions


def table_of(inputs: list[str]) -> str | list[AnyPath]:
    return inputs[0] if len(inputs) == 1 else list(map(as_path, inputs))


_FORMATS = "csv, tsv, xlsx, json, jsonl, parquet or arrow"


@dataclass(frozen=True)
class LimitFlags:
    """What every command that sends requests has."""

    store: Annotated[
        Path | None, flag(Panel.RUNNING, "Where replies are kept. Default: OUTPUT.rowpack.", "FILE")
    ] = None
    max_cost: Annotated[
        float | None, flag(Panel.RUNNING, "Never spend more than this.", "DOLLARS")
    ] = None
    concurrency: Annotated[
        int | None, flag(Panel.RUNNING, "Requests in flight. Default: adapts.", "N")
    ] = None
    rpm: Annotated[float | None, flag(Panel.RUNNING, "The most requests per minute.", "N")] = None
    tpm: Annotated[float | None, flag(Panel.RUNNING, "The most tokens per minute.", "N")] = None
    retries: Annotated[
        int, flag(Panel.RUNNING, "Tries after a 429 or a server's fault. Default: 6.", "N")
    ] = 6
    progress: Annotated[bool, flag(Panel.RUNNING, "Show progress on stderr.", None)] = True
    verbose: Annotated[
        bool, flag(Panel.RUNNING, "Log each call and retry on stderr.", None, "--verbose", "-v")
    ] = False


@dataclass(frozen=True)
class RunFlags:
    limit: Annotated[int | None, flag(Panel.RUNNING, "Try only the first N rows.", "N")] = None
    sample: Annotated[
        int | None, flag(Panel.RUNNING, "Try only N rows, picked by --seed.", "N")
    ] = None
    where: Annotated[
        str | None,
        flag(Panel.RUNNING, "Ask only rows where COLUMN is true, or COLUMN=VALUE.", "TEST"),
    ] = None
    batch: Annotated[bool, flag(Panel.RUNNING, "Use the provider's batch API.", None)] = False
    wait: Annotated[
        bool, flag(Panel.RUNNING, "Wait for the batch, or submit it and return.", None)
    ] = True
    finish_live: Annotated[
        int, flag(Panel.RUNNING, "Ask live once a batch leaves this many rows or fewer.", "N")
    ] = 0
    audit: Annotated[
        float, flag(Panel.RUNNING, "Ask this share of rows again alone, as in 0.02.", "SHARE")
    ] = 0.0
    diagnostics: Annotated[bool, flag(Panel.COLUMNS, "Add each row's tokens and pack.", None)] = (
        False
    )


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
