"""Telling a fault of the whole job from a fault of some rows, for live calls and batches alike.

When calls of one kind bring nothing time after time, the transport holds the rest back and asks a
few rows alone, as probes. If any gets through, the job is cleared. If all fail too, the run stops.
"""

from collections import Counter
from typing import Literal

from rowpack.errors import RunStopped
from rowpack.exchange import Failure, Reply

#: How a call brought nothing. `unusable` is a reply with no answer in it for any row.
Symptom = Literal["rate_limit", "server", "rejected", "unusable"]

#: Rows to try alone before a failure counts as one that every request gets.
PROBES = 3
#: A model may fail at some rows and be good for the rest, so its replies get more probes.
_PROBES_OF_REPLIES = 12
#: So few rows cost too little to stop for. Each fails with its own reason.
_FEW_ROWS = 50
_FAILURES_IN_A_ROW = 50
_SERVER_FAULTS_IN_A_ROW = 16
#: After the first number of unusable replies, no more are risked than make up the second.
_SOME_UNUSABLE, _MOST_UNUSABLE = 4, 40
#: The statuses by which a server speaks of itself, and not of the request.
_UNAVAILABLE = (503, 529)
_SHOWN = 200


class Breaker:
    def __init__(self, *, in_waves: bool) -> None:
        """A wave's calls are all paid for before any is seen, so one wave is evidence enough."""
        #: Whether any call has had a reply, and whether the store has answers to this table.
        self.has_succeeded = self.has_answers = False
        #: The step's rows with an answer, and those without, as far as they are known.
        self.answered = self.unanswered = 0
        #: The rows that wait until these have been asked.
        self.rows_after = 0
        self._first_doubt = PROBES if in_waves else 1
        self._most_unusable = 1 if in_waves else _MOST_UNUSABLE
        self._in_a_row: Counter[Symptom] = Counter()
        self._failed_probes: Counter[Symptom] = Counter()
        self._server_faults = 0
        #: The latest call with each symptom, and what was wrong with the unusable one.
        self._latest: dict[Symptom, Failure] = {}
        self._unusable = ""

    @property
    def has_many_rows_left(self) -> bool:
        return self.unanswered + self.rows_after > _FEW_ROWS

    @property
    def has_most_rows_left(self) -> bool:
        return self.unanswered + self.rows_after > max(_FEW_ROWS, self.answered)

    def see_answers(self, count: int) -> None:
        self.answered, self.unanswered = self.answered + count, self.unanswered - count
        self.has_succeeded, self._server_faults = True, 0
        self._in_a_row.clear()
        self._failed_probes.clear()

    def see_unusable(self, reply: Reply, why: str, *, is_telling: bool, is_probe: bool) -> None:
        """A call is not telling if, say, its rows have failed before."""
        self.has_succeeded, self._server_faults = True, 0
        for counts, step in ((self._in_a_row, is_telling), (self._failed_probes, is_probe)):
            unusable = counts["unusable"] + step
            counts.clear()
            counts["unusable"] = unusable
        self._unusable = f"{why.rstrip('.')}. {_shown(reply)}"

    def see_failure(self, failure: Failure, *, is_telling: bool, is_probe: bool) -> None:
        if is_telling and (symptom := symptom_of(failure)):
            self._in_a_row[symptom] += 1
            self._server_faults += symptom == "server"
            self._latest[symptom] = failure
        if is_probe and (blamed := self.doubt or symptom_of(failure)):
            self._failed_probes[blamed] += 1

    @property
    def doubt(self) -> Symptom | None:
        """The symptom that every request may have."""
        count, rejection = self._in_a_row, self._latest.get("rejected")
        is_first = rejection and rejection.kind == "bad_request" and not self.has_succeeded
        if count["rate_limit"] >= _FAILURES_IN_A_ROW:
            return "rate_limit"
        if count["server"] >= self._first_doubt:
            return "server"
        if count["rejected"] >= (self._first_doubt if is_first else _FAILURES_IN_A_ROW):
            return "rejected"
        if count["unusable"] >= self._most_unusable and self.has_most_rows_left:
            return "unusable"
        return None

    def has_room(self, in_flight: int) -> bool:
        """Whether another request may be risked."""
        unusable = self._in_a_row["unusable"] if self.has_most_rows_left else 0
        is_wary = in_flight and unusable >= _SOME_UNUSABLE
        return not (self.doubt or (is_wary and unusable + in_flight >= _MOST_UNUSABLE))

    @property
    def probes_wanted(self) -> int:
        """How many more rows to ask alone before the doubt is settled."""
        doubt = self.doubt
        is_busy = doubt == "server" and self._latest[doubt].status in _UNAVAILABLE
        if doubt is None or (is_busy and not self.has_many_rows_left):
            return 0
        failed = self._failed_probes[doubt]
        if self.is_outage:
            return max(2 * PROBES - failed, 0)
        return max((_PROBES_OF_REPLIES if doubt == "unusable" else PROBES) - failed, 0)

    @property
    def is_outage(self) -> bool:
        """Whether a server that did answer now fails probes too. More probes then wait for it."""
        is_down = self.doubt == "server" and self._failed_probes["server"] >= PROBES
        return is_down and self.has_succeeded

    def check(self, enough: int | None = None) -> None:
        """Stop the run if the doubt holds: all the probes have failed, or `enough` of them."""
        if (doubt := self.doubt) is None:
            return
        failed = self._failed_probes[doubt]
        is_proven = not self.probes_wanted if enough is None else failed >= enough
        if doubt == "unusable":
            if is_proven:
                raise RunStopped(
                    f"No reply holds an answer: {self._unusable} Check the prompt, the form of "
                    "the answer and the model's settings.",
                    "bad_output",
                )
            return
        cause = self._latest[doubt].message.rstrip(".")
        if doubt == "rate_limit":
            raise RunStopped(f"Every request is refused for its rate: {cause}.", "quota")
        if doubt == "rejected" and is_proven:
            raise RunStopped(
                f"Every request is rejected, single rows too: {cause}. "
                "Check the model's settings and the prompt.",
                "bad_request",
            )
        is_lasting = self._server_faults >= _SERVER_FAULTS_IN_A_ROW
        if doubt == "server" and is_proven and (is_lasting or self.has_many_rows_left):
            raise RunStopped(
                f"Every request fails: {cause}. "
                "Check the address, the network and the provider's status.",
                "unreachable",
            )

    def check_unprobed(self) -> None:
        """With no row left to probe, stop only a run that leaves little room for doubt."""
        has_worked = self.has_succeeded or self.has_answers
        is_lasting = self._server_faults >= _SERVER_FAULTS_IN_A_ROW
        if (self.doubt == "rejected" and not has_worked) or (self.doubt == "server" and is_lasting):
            self.check(enough=0)

    def let_go(self) -> None:
        """Drop a doubt that cannot be settled, so that its rows fail one by one."""
        if doubt := self.doubt:
            del self._in_a_row[doubt]
            if doubt == "rejected":
                del self._failed_probes[doubt]


def symptom_of(failure: Failure | None) -> Symptom | None:
    """For a call that brought no answer. A fatal failure stops the run by itself."""
    if failure is None or failure.meaning == "unusable":
        return "unusable"
    if failure.meaning == "passing":
        return "server" if failure.kind == "server" else "rate_limit"
    return "rejected" if failure.meaning == "rejected" else None


def _shown(reply: Reply) -> str:
    if text := reply.text:
        return f"One reply was {text[:_SHOWN]!r}{'...' if len(text) > _SHOWN else '.'}"
    spent = f", after {reply.tokens.output:,} tokens of thinking" if reply.tokens.output else ""
    return f"One reply was empty{spent}."
