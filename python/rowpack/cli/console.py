"""How commands talk: data to stdout, everything else to stderr, and an exit status."""

import re
import sys
from enum import IntEnum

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


class _Stderr:
    def print(self, text: object) -> None:
        """Messages quote files' names, and users' and models' text, so none of it is obeyed."""
        if sys.stderr is not None:
            print(harmless(str(text)), file=sys.stderr, flush=True)


stderr = _Stderr()


def log_to_stderr() -> None:
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.name != "rowpack.run.recorder":  # its notes are printed anyway
                stderr.print(self.format(record))

    handler, logger = Handler(), logging.getLogger("rowpack")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
