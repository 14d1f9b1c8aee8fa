"""Run an LLM prompt over every row of a table, many rows to a request.

The names in `__all__` are public, and so are the modules `duckdb`, `polars`, `questions`,
`reference` and `spark`. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rowpack._core import (
    escape,
    pack,
    parse_rowpack_tags,
    parse_tags,
    split_results,
    split_rows,
    unescape,
)
from rowpack.errors import (
    ArgumentError,
    ArgumentTypeError,
    ConfigurationError,
    InputError,
    Interrupted,
    OutputError,
    ProviderError,
    RowpackError,
    RunStopped,
    StoreError,
)

if TYPE_CHECKING:
    from rowpack import duckdb as duckdb
    from rowpack import polars as polars
    from rowpack import questions as questions
    from rowpack import reference as reference
    from rowpack import spark as spark
    from rowpack.concurrency import afan_out, fan_out
    from rowpack.discovery import Discovery, discover
    from rowpack.history.comparing import compare
    from rowpack.history.report import report
    from rowpack.history.store import Store
    from rowpack.job import Job
    from rowpack.parsing.columns import (
        diagnose,
        parse_json_column,
        parse_tags_column,
        reparse,
        validate_column,
    )
    from rowpack.providers.model import Model
    from rowpack.providers.prices import Price
    from rowpack.quality.alpha import agreement
    from rowpack.quality.audit import Audit
    from rowpack.quality.report import Report, Tuning
    from rowpack.quality.scores import Scores, score
    from rowpack.questions.table import aask, ask
    from rowpack.reparsing import reparse_files
    from rowpack.run.result import Run
    from rowpack.shortcuts import amap, amutate, map, mutate, preview
    from rowpack.tables import ReadOptions, WriteOptions
    from rowpack.usage import Usage

    __version__: str

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "Audit",
    "ConfigurationError",
    "Discovery",
    "InputError",
    "Interrupted",
    "Job",
    "Model",
    "OutputError",
    "Price",
    "ProviderError",
    "ReadOptions",
    "Report",
    "RowpackError",
    "Run",
    "RunStopped",
    "Scores",
    "Store",
    "StoreError",
    "Tuning",
    "Usage",
    "WriteOptions",
    "aask",
    "afan_out",
    "agreement",
    "amap",
    "amutate",
    "ask",
    "compare",
    "diagnose",
    "discover",
    "escape",
    "fan_out",
    "map",
    "mutate",
    "pack",
    "parse_json_column",
    "parse_rowpack_tags",
    "parse_tags",
    "parse_tags_column",
    "preview",
    "reparse",
    "reparse_files",
    "report",
    "score",
    "split_results",
    "split_rows",
    "unescape",
    "validate_column",
]

# Loaded on first use, since they bring in pyarrow or httpx.
_LAZY = {
    "discovery": ["Discovery", "discover"],
    "job": ["Job"],
    "parsing.columns": [
        "diagnose",
        "parse_json_column",
        "parse_tags_column",
        "reparse",
        "validate_column",
    ],
    "providers.model": ["Model"],
    "providers.prices": ["Price"],
    "questions.table": ["aask", "ask"],
    "quality.alpha": ["agreement"],
    "quality.scores": ["Scores", "score"],
    "quality.audit": ["Audit"],
    "reparsing": ["reparse_files"],
    "quality.report": ["Report", "Tuning"],
    "history.comparing": ["compare"],
    "history.report": ["report"],
    "run.result": ["Run"],
    "concurrency": ["afan_out", "fan_out"],
    "history.store": ["Store"],
    "shortcuts": ["amap", "amutate", "map", "mutate", "preview"],
    "tables": ["ReadOptions", "WriteOptions"],
    "usage": ["Usage"],
}
_MODULES = ["duckdb", "polars", "questions", "reference", "spark"]


def _load(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("rowpack")
    if name in _MODULES:
        return import_module(f"rowpack.{name}")
    for module, names in _LAZY.items():
        if name in names:
            try:
                value = globals()[name] = getattr(import_module(f"rowpack.{module}"), name)
            except ModuleNotFoundError as error:
                error.add_note(f"rowpack.{name} needs it. Install rowpack without --no-deps.")
                raise
            return value
    raise AttributeError(f"module 'rowpack' has no attribute {name!r}")


if not TYPE_CHECKING:  # or a misspelt name would pass as Any
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
