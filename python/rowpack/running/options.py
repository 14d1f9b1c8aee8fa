"""How one run goes. None of it shapes an answer."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from rowpack.checks import amount, check_switch, whole_number
from rowpack.errors import ArgumentError, ArgumentTypeError
from rowpack.tables import ReadOptions, WriteOptions

PathLike = str | os.PathLike[str]
STORE_SUFFIX = ".rowpack"


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=1)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `Job.run`, which documents them."""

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
    #: Where notes for the user go, as they arise. The command prints them.
    notify: Callable[[str], None] = _warn

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.name != "notify"]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        for name in given:
            if name not in cls.names():
                known = ", ".join(cls.names())
                raise ArgumentTypeError(f"A run has no option {name!r}. Its options are {known}.")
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
        if not (isinstance(self.read, ReadOptions | None)):
            raise ArgumentTypeError("read takes a rowpack.ReadOptions.")
        if not (isinstance(self.write, WriteOptions | None)):
            raise ArgumentTypeError("write takes a rowpack.WriteOptions.")
        self._check_numbers()
        if not self.batch and (not self.wait or self.finish_live):
            raise ArgumentError("wait=False (--no-wait) and finish_live need batch=True (--batch).")

    def _check_numbers(self) -> None:
        whole_number(self.retries, "retries", 0)
        whole_number(self.finish_live, "finish_live", 0)
        if self.concurrency is not None:
            whole_number(self.concurrency, "concurrency")
        for name in ("rpm", "tpm", "max_cost"):
            if getattr(self, name) is not None:
                amount(getattr(self, name), name, zero=name == "max_cost")
        if amount(self.audit, "audit", zero=True) > 1:
            raise ArgumentError(f"audit is a share from 0 to 1, such as 0.02; not {self.audit}.")

    def store_path(self, source: Path | None) -> Path | None:
        """A run that writes a file always keeps a store, since it holds no answers in memory."""
        if self.store is not None:
            path = Path(self.store).expanduser()
        elif self.output is None:
            return None
        elif _is_stream(self.output):
            path = Path((source.name if source else "stdin") + STORE_SUFFIX)
        else:
            path = Path(os.path.expanduser(self.output) + STORE_SUFFIX)
        if self.output is not None and path.resolve() == Path(self.output).expanduser().resolve():
            raise ArgumentError("The store and the output are the same file. Rename one.")
        return path


def _is_stream(output: PathLike) -> bool:
    path = Path(output)
    is_device = path.exists() and not path.is_file()
    return os.fspath(output) == "-" or is_device or path.parent in (Path("/dev"), Path("/dev/fd"))
