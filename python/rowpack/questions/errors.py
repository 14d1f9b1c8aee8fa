"""The errors of typed questions. Each has a `code`; none holds a key, a state or a reply's body."""

from collections.abc import Callable
from typing import Any

from rowpack.errors import (
    ArgumentError,
    ConfigurationError,
    ProviderError,
    RowpackError,
    RunStopped,
)


class ValidationError(ArgumentError):
    """A request breaks a rule, and was not sent."""

    code = "validation"


class BudgetError(RunStopped):
    """A cap has been reached, and the request was not sent. `cap` names it."""

    code = "budget"

    def __init__(self, message: str, cap: str = "") -> None:
        super().__init__(message, "budget")
        self.cap = cap


class CallError(ProviderError):
    """A request was sent and gave no answers.

    `code` is `timeout`, `connection`, `http` (with `status`) or `response`.
    """

    def __init__(self, message: str, code: str = "response", status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


def check_setting(check: Callable[..., object], value: object, name: str, **rule: Any) -> None:
    """Apply one of `providers.checks`, so that a bad setting has the code `configuration`."""
    try:
        check(value, name, **rule)
    except RowpackError as error:
        raise ConfigurationError(str(error), name) from None
