"""Telling a fault of the whole job from a fault of some rows."""

from rowpack.errors import RunStopped
from rowpack.exchange import Failure, Reply

#: Single rows to try before a request error counts as one that every request gets.
PROBES = 3
_REJECTIONS_IN_A_ROW = 50
_SILENCES_IN_A_ROW = 16


class Breaker:
    """Watches failures that come one after another, with no reply in between."""

    def __init__(self) -> None:
        self.has_succeeded = False
        self._rejections = 0
        self._silences = 0

    def see(self, reply: Reply, is_fresh: bool) -> None:
        """`is_fresh` is false for rows that failed in an earlier run too."""
        failure = reply.failure
        if failure is None or failure.kind in ("refusal", "bad_output"):
            self.has_succeeded = True
            self._rejections = self._silences = 0
        elif failure.kind in ("bad_request", "context_length"):
            self._rejections += is_fresh
        elif failure.kind == "server":
            self._silences = self._silences + 1 if failure.status is None else 0

    def suspects(self, failure: Failure) -> bool:
        """Whether this rejection may be one that every request gets."""
        if failure.kind == "bad_request" and not self.has_succeeded:
            return self._rejections > 0
        is_rejection = failure.kind in ("bad_request", "context_length")
        return is_rejection and self._rejections >= _REJECTIONS_IN_A_ROW

    @property
    def is_unreachable(self) -> bool:
        return self._silences >= _SILENCES_IN_A_ROW


def rejected(failure: Failure) -> RunStopped:
    return RunStopped(
        f"Every request is rejected, single rows too: {failure.message.rstrip('.')}. "
        "Check the model's settings and the prompt.",
        "bad_request",
    )


def unreachable(failure: Failure) -> RunStopped:
    return RunStopped(
        f"{_SILENCES_IN_A_ROW} calls in a row got no reply: {failure.message.rstrip('.')}. "
        "Check the address and the network.",
        "unreachable",
    )
