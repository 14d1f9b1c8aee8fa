"""What a backend may tell the client about one attempt, beyond the reply itself."""

from dataclasses import dataclass

from rowpack.exchange import Reply
from rowpack.providers.headers import Allowance


@dataclass(frozen=True, slots=True)
class Attempt(Reply):
    allowances: tuple[Allowance, ...] = ()
    #: The request never reached the provider, so it cannot have been billed.
    unsent: bool = False
    #: The endpoint refused a field that the backend has now changed: ask again at once.
    resend: bool = False
