"""Telling a fault of the whole job from a fault of some rows, for live calls and batches alike.

When rejections pile up with no reply between them, the transport holds the rest back and asks a
few rows alone, as probes. A reply to any clears the job. If all fail too, the run stops.
"""

from rowpack.errors import RunStopped
from rowpack.exchange import Failure

#: Rows to try alone before a rejection counts as one that every request gets.
PROBES = 3
_REJECTIONS_IN_A_ROW = 50
_SILENCES_IN_A_ROW = 16


class Breaker:
    def __init__(self, first_doubt: int) -> None:
        """`first_doubt` is how many rejections raise a doubt in a run that has had no reply."""
        self.has_succeeded = False
        self._first_doubt = first_doubt
        self._rejections = self._failed_probes = self._silences = 0
        self._rejection = Failure("bad_request", "")

    def see(self, failure: Failure | None, *, is_telling: bool, is_probe: bool) -> None:
        """Count a call. Its rejection is not telling if, say, its rows have failed before."""
        if failure is None or failure.meaning == "unusable":
            self.has_succeeded = True
            self._rejections = self._failed_probes = self._silences = 0
            return
        self._failed_probes += is_probe
        if failure.meaning == "rejected" and is_telling:
            self._rejections, self._rejection = self._rejections + 1, failure
        elif failure.kind == "server":
            self._silences = self._silences + 1 if failure.status is None else 0

    def doubts(self, failure: Failure | None = None) -> bool:
        """Whether this rejection, or else the latest, may be one that every request gets."""
        failure = failure or self._rejection
        if failure.kind == "bad_request" and not self.has_succeeded:
            return self._rejections >= self._first_doubt
        return failure.meaning == "rejected" and self._rejections >= _REJECTIONS_IN_A_ROW

    def check_probes(self, enough: int = PROBES) -> None:
        """Stop the run if this many probes have failed."""
        if self._failed_probes >= enough:
            raise RunStopped(
                "Every request is rejected, single rows too: "
                f"{self._rejection.message.rstrip('.')}. Check the model's settings and the prompt.",
                "bad_request",
            )

    def forget_probes(self) -> None:
        self._failed_probes = 0

    def check_reachable(self, failure: Failure) -> None:
        if self._silences >= _SILENCES_IN_A_ROW:
            raise RunStopped(
                f"{_SILENCES_IN_A_ROW} calls in a row got no reply: {failure.message.rstrip('.')}. "
                "Check the address and the network.",
                "unreachable",
            )
