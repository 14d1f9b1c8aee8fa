"""How commands talk: data to stdout, everything else to stderr, and an exit status."""

from enum import IntEnum

from rich.console import Console

# Markup is off because messages quote users' and models' text.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Status(IntEnum):
    OK = 0
    STOPPED = 1
    BAD_INPUT = 2
    ROWS_FAILED = 3
    PENDING = 4
