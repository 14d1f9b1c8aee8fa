"""Every error that rowpack raises.

RowpackError
├── ArgumentError (ValueError)       a value that cannot work
│   ├── ConfigurationError           a model, endpoint or key that cannot be used; has .field
│   └── InputError                   a table or file that cannot be read as it is
├── ArgumentTypeError (TypeError)    a value of the wrong kind
├── OutputError                      the output could not be written
├── StoreError                       the store is busy, damaged, too new or full
├── ProviderError                    a provider refused something outside a run
└── RunStopped                       a run ended early; has .reason and .partial
    ├── BudgetError                  a cap other than max_cost; has .cap
    └── Interrupted (KeyboardInterrupt)
"""

import os
import shlex
import sys
from types import TracebackType
from typing import Any


def printable(text: str) -> str:
    """Someone else's words for a message: on one line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in text)


class RowpackError(Exception):
    """The base of all rowpack's errors. The message names the cause and the cure."""

    #: The run so far, when the error ended one.
    partial: Any = None

    def _render_traceback_(self) -> list[str]:
        """IPython shows this: the user's own lines and the message, without rowpack's insides."""
        shell, own = sys.modules["IPython"].get_ipython(), None
        steps = [self.__traceback__] if self.__traceback__ else []
        while steps and (step := steps[-1].tb_next):
            is_ours = step.tb_frame.f_globals.get("__name__", "").startswith("rowpack.")
            if is_ours and not os.environ.get("ROWPACK_DEBUG"):
                break
            steps.append(step)
        for step in reversed(steps):
            own = TracebackType(own, step.tb_frame, step.tb_lasti, step.tb_lineno)
        return list(shell.InteractiveTB.structured_traceback(type(self), self, own))


class ArgumentError(RowpackError, ValueError):
    """An argument has a value that cannot work."""


class ArgumentTypeError(RowpackError, TypeError):
    """An argument is of the wrong kind."""


class ConfigurationError(ArgumentError):
    """A model, endpoint or key cannot be used. `field` names the setting at fault, if one is."""

    code = "configuration"

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class InputError(ArgumentError):
    """A table or file cannot be read as it is."""


class OutputError(RowpackError):
    """The output could not be written. The input and any earlier output are unharmed."""


class StoreError(RowpackError):
    """The store is in use, damaged, from a newer rowpack, or on a full disk."""


class ProviderError(RowpackError):
    """A provider refused something other than a row's request, such as a listing or an upload."""


class RunStopped(RowpackError):
    """A run ended before its last row. `partial` is the run so far.

    `reason` is `auth`, `quota`, `not_found`, `bad_request`, `bad_output`, `unreachable`,
    `max_cost`, `budget`, `cancelled` or `interrupted`.
    """

    def __init__(self, message: str, reason: str = "stopped") -> None:
        super().__init__(message)
        self.reason = reason


class BudgetError(RunStopped):
    """A cap has been reached, and the request was not sent. `cap` names it."""

    code = "budget"

    def __init__(self, message: str, cap: str = "") -> None:
        super().__init__(message, "budget")
        self.cap = cap


class Interrupted(RunStopped, KeyboardInterrupt):
    """Ctrl-C ended a run, after the requests in flight were saved."""

    def __init__(self, message: str, reason: str = "interrupted") -> None:
        super().__init__(message, reason)


def shell_word(text: str) -> str:
    """Text as one argument of a command that a message suggests. cmd.exe knows no single quotes."""
    quoted = shlex.quote(text)
    return f'"{text}"' if sys.platform == "win32" and quoted != text else quoted
