"""`max_cost` across waves and processes: the cap's figures are read from the store each time."""

from rowpack.exchange import Request
from rowpack.providers.cap import CostCap
from rowpack.running.batch.context import Context


def load_cap(context: Context, cap: CostCap) -> None:
    run, rows = context.session.run, context.book.database.rows
    cap.spent = rows("SELECT total(cost) FROM calls WHERE run = ?", run)[0][0]
    cap.unsure = context.lessons.unsure
    reserved = context.book.reserved(context.job)
    cap.reserved = cap.max_cost if reserved is None else reserved


class Budget:
    """Admits the requests of one batch, each at its worst case."""

    def __init__(self, context: Context, cap: CostCap) -> None:
        load_cap(context, cap)
        self._cap, self._backend = cap, context.api.backend
        self._packs = context.book.count_waiting(context.job).packs
        self._most_thinking: int | None = context.book.database.rows(
            "SELECT max(iif(reply = '', output_tokens, reasoning_tokens)) FROM calls "
            "WHERE run = ? AND failure IS NULL",
            context.session.run,
        )[0][0]
        #: The worst case of the last request that did not fit.
        self.refused = 0.0

    def admit(self, request: Request) -> tuple[Request, float] | None:
        """The request with an output limit, and the dollars set aside for it."""
        cap = self._cap
        bounded, worst = cap.bound(self._backend, request, batch=True)
        # Each further wave may take hours. So once replies have shown how much the model thinks,
        # the usual room for thinking goes if the whole queue would not fit with it.
        needed = worst if self._most_thinking is None else worst * self._packs
        if needed > cap.left:
            room = 2 * (self._most_thinking or 0)
            bounded, worst = cap.bound(self._backend, request, batch=True, room=room)
        if cap.reserve(worst):
            return bounded, worst
        self.refused = worst
        return None
