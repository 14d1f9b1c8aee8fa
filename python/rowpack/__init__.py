"""Run an LLM prompt over every row of a table, many rows to a request.

The names in `__all__`, and the modules `reference`, `questions` and `spark`, are public.
Every other module is private.
"""

from importlib import import_module
from typing import Any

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

_LAZY = {
    **dict.fromkeys(
        [
            "escape",
            "unescape",
            "pack",
            "split_rows",
            "split_results",
            "parse_tags",
            "parse_rowpack_tags",
        ],
        "parsing",
    ),
    **dict.fromkeys(
        ["reparse", "diagnose", "parse_tags_column", "parse_json_column", "validate_column"],
        "parsing.columns",
    ),
    "Model": "providers.model",
    "Price": "providers.prices",
    "Job": "job",
    "mutate": "shortcuts",
    "map": "shortcuts",
    "preview": "shortcuts",
    "ask": "questions",
    "fan_out": "running.fan_out",
}


def __getattr__(name: str) -> Any:
    if name in ("reference", "questions", "spark"):
        return import_module(f"rowpack.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'rowpack' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"rowpack.{_LAZY[name]}"), name)
    return value
