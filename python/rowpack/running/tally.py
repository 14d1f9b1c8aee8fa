"""A run's calls as they come in: a line in the log for each, and the totals beside the bar."""

import logging
from collections.abc import Sequence

from rowpack.exchange import Reply
from rowpack.packing.rows import RowError, Verdict
from rowpack.progress import Progress
from rowpack.usage import Usage, counted, dollars, usage_of

_log = logging.getLogger(__name__)


class CallTally:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._failed = 0
        #: Requests that were repeated after a rate limit or a fault.
        self.retries = 0

    def add(
        self, pack: str, reply: Reply, verdicts: Sequence[Verdict | None], total: Usage
    ) -> None:
        """`total` is the run's spend, this call included."""
        failed = sum(type(verdict) is RowError for verdict in verdicts)
        self._failed += failed
        self.retries += reply.retries
        tokens = total.input_tokens + total.output_tokens
        spent = counted(tokens, "token") if total.cost is None else dollars(total.cost)
        self._progress.totals = f"{spent}, {self._failed:,} failed"
        if _log.isEnabledFor(logging.INFO):
            again = verdicts.count(None)
            _log.info(
                "Pack %s: %d answered, %d failed, %d to ask again; %s in %.2f s; %s.",
                *(pack, len(verdicts) - failed - again, failed, again),
                *(reply.failure.kind if reply.failure else "replied", reply.seconds),
                usage_of(reply),
            )
