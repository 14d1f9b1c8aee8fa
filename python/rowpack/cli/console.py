"""How commands talk: data to stdout, everything else to stderr, and an exit status."""

import logging
import re
from enum import IntEnum
from typing import Any

from rich.console import Console

# What a terminal would obey, and what would turn the rest of a line around.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class ExitStatus(IntEnum):
    OK = 0
    STOPPED = 1
    BAD_INPUT = 2
    ROWS_FAILED = 3
    PENDING = 4


def harmless(text: str) -> str:
    return _CONTROLS.sub("\ufffd", text)


class _PlainConsole(Console):
    """Messages quote files' names, and users' and models' text, so nothing in them is obeyed."""

    def print(self, *objects: Any, **options: Any) -> None:
        super().print(*(harmless(o) if isinstance(o, str) else o for o in objects), **options)


stderr = _PlainConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.name != "rowpack.running.transport":  # its notes are printed anyway
            stderr.print(self.format(record))


def log_to_stderr() -> None:
    handler, logger = _LogHandler(), logging.getLogger("rowpack")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
