"""How many rows go into the next pack: a fixed number, or as many as replies show to work.

With `auto`, `Lengths` learns how long requests and answers are, `TokenLimit` how long they may be,
and `RowLimit` how many rows give the fewest tokens for each answer, retries included. `WireTrial`
finds out whether the model follows the cheapest wire.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import mul

from rowpack.exchange import Reply
from rowpack.packing.rows import Decision, Pack, Rows, Verdict
from rowpack.packing.step import Step

#: Older answers fade, so that a table may change as it goes.
_ROWS_REMEMBERED = 500
_FEWEST_ROWS = 4
_FIRST_PASSES = 16

#: A count's record is the mean of about this many of its latest packs.
_PACKS_REMEMBERED = 24
#: Counts closer than this are not worth a request to tell apart.
_CLOSE = 1.07
_FIRST_WAIT, _LONGEST_WAIT = 16, 128

#: While a wire is on trial, so few calls are in flight that little is lost if it fails.
_TRIAL_CALLS = 2
#: Replies in the wire that end the trial, and replies without it that fail the wire.
_PROOF, _DISPROOF = 4, 3

_FIRST_ROWS = 20
# Published tests of accuracy in packs end here, and no reply shows a loss of accuracy.
_MOST_ROWS = 100
#: Past the first size, a pack stops growing once its instruction is this share of its tokens.
_SLIGHT_OVERHEAD = 0.08
# Where a model's limits are unknown: what nearly every model takes, and the most to go up to.
_FIRST_TOKENS, _MOST_TOKENS = 12_000, 48_000
_FIRST_OUTPUT, _MOST_OUTPUT = 4096, 16_000
_SAFE_SHARE = 0.8


class Sizer(ABC):
    #: The pack size, when it never varies.
    fixed: float | None = None

    def __init__(self, step: Step) -> None:
        #: How to ask the next pack.
        self.step = step

    @property
    def most_in_flight(self) -> float:
        return math.inf

    def pack_whatever_it_costs(self) -> None:  # noqa: B027
        """For when requests, and not dollars, are the limit."""

    @abstractmethod
    def take(self, rows: Rows, group: Sequence[int], start: int) -> int:
        """How many of `group[start:]` the next pack holds: one at least."""

    def cut(self, rows: Rows) -> Iterator[Sequence[int]]:
        """The rows of each pack."""
        for group in rows.groups or ():
            start = 0
            while start < len(group):
                count = self.take(rows, group, start)
                yield group[start : start + count]
                start += count

    def observe(self, rows: Rows, pack: Pack, reply: Reply, decision: Decision) -> None:  # noqa: B027
        """Learn from a reply."""

    def assume_answered(self, count: int) -> None:  # noqa: B027
        """For an estimate: go on as if a pack had been answered in full."""


class FixedSize(Sizer):
    fixed: float

    def __init__(self, step: Step, size: float) -> None:
        super().__init__(step)
        self.fixed = size if math.isinf(size) else math.floor(size)
        self._trial = WireTrial(step)

    @property
    def most_in_flight(self) -> float:
        return _TRIAL_CALLS if self._trial.is_open and self.fixed > 1 else math.inf

    def observe(self, rows: Rows, pack: Pack, reply: Reply, decision: Decision) -> None:
        self._trial.see(reply, decision)
        self.step = self._trial.step

    def take(self, rows: Rows, group: Sequence[int], start: int) -> int:
        return int(min(self.fixed, len(group) - start))


class Lengths:
    """An answer's tokens as a straight line in its row's, scaled to the provider's own counts."""

    def __init__(self, step: Step, *, with_thinking: bool) -> None:
        self._step, self._with_thinking = step, with_thinking
        self._wrapping = max(step.output_tokens(2) / 2 - step.answer_type.expected_tokens, 1)
        # Until answers are in, text may be as long as its row, as a translation is.
        has_text = step.answer_type.most_tokens(1) > step.answer_type.most_tokens(0)
        self._base, self._slope = float(step.answer_type.expected_tokens), float(has_text)
        self._spread: float | None = None
        #: Sums of 1, x, y, xx, xy and yy, for a row's tokens x and its answer's y.
        self._sums = [0.0] * 6
        self._input_scale = self._output_scale = 1.0

    def request(self, count: int, tokens: int) -> float:
        return self._input_scale * self._step.input_tokens(count, tokens)

    def reply(self, count: int, tokens: int) -> float:
        return self._output_scale * (count * (self._base + self._wrapping) + self._slope * tokens)

    def longest_reply(self, count: int, tokens: int) -> float:
        """A length that few replies pass."""
        if self._spread is None:
            return self.reply(count, tokens) + count * (self._base + self._wrapping)
        return self.reply(count, tokens) + 2 * self._output_scale * self._spread * math.sqrt(count)

    def written(self, reply: Reply) -> int:
        thought = 0 if self._with_thinking else reply.tokens.reasoning
        return reply.tokens.output - thought or len(reply.text) // 4

    def learn(self, tokens: list[int], verdicts: Sequence[Verdict | None], reply: Reply) -> None:
        xs = [x for x, verdict in zip(tokens, verdicts, strict=True) if type(verdict) is str]
        ys = [_tokens(verdict) for verdict in verdicts if type(verdict) is str]
        if not xs:
            return
        kept = max(1 - len(xs) / _ROWS_REMEMBERED, 0)
        products = (sum(map(mul, *pair)) for pair in ((xs, xs), (xs, ys), (ys, ys)))
        news = (len(xs), sum(xs), sum(ys), *products)
        self._sums = [kept * old + new for old, new in zip(self._sums, news, strict=True)]
        if self._sums[0] >= _FEWEST_ROWS:
            self._fit()
        if len(xs) == len(tokens) > 1:
            guessed = self._step.input_tokens(len(xs), sum(xs))
            self._input_scale = _toward(self._input_scale, reply.tokens.input / guessed)
            guessed_output = sum(ys) + len(ys) * self._wrapping
            self._output_scale = _toward(self._output_scale, self.written(reply) / guessed_output)

    def _fit(self) -> None:
        x, y, xx, xy, yy = (total / self._sums[0] for total in self._sums[1:])
        variance, covariance = xx - x * x, xy - x * y
        # If rows are of nearly one length, tokens per character barely move from the last fit.
        doubt = (x * x + 1) / self._sums[0]
        slope = (covariance + doubt * self._slope) / (variance + doubt)
        self._slope = slope = min(max(slope, 0.0), y / max(x, 1))
        self._base = y - slope * x
        unexplained = yy - y * y - 2 * slope * covariance + slope * slope * variance
        self._spread = math.sqrt(max(unexplained, 0.0))


def _tokens(answer: str) -> float:
    return len(answer if answer.isascii() else answer.encode("utf-8", "replace")) / 4


def _toward(scale: float, seen: float) -> float:
    """Up fast and down slowly, since too low a guess is the costly one. 0 means no count."""
    return scale + (seen - scale) * (0.5 if seen > scale else 0.2) if seen else scale


class TokenLimit:
    """A length to keep within. It rises as lengths pass, and falls below one that does not."""

    def __init__(self, first: float, most: float) -> None:
        self.tokens, self._most = first, most
        self._longest = 0.0
        self._failed_at = math.inf
        #: Passes until the length that failed is tried again. The first may have been a stray
        #: fault.
        self._passes_left: float = _FIRST_PASSES

    def passed(self, length: float) -> None:
        self._longest = max(self._longest, length)
        if self._failed_at < math.inf:
            self._passes_left -= 1
            if self._passes_left == 0 or length >= self._failed_at:
                self._failed_at = math.inf
        longer = min(1.5 * length, max(0.95 * self._failed_at, self._longest), self._most)
        self.tokens = max(self.tokens, longer)

    def met(self, length: float) -> bool:
        """False if longer ones have passed, so that length is not the cause."""
        if length < 0.9 * self._longest:
            return False
        self._failed_at = min(self._failed_at, length)
        self.tokens = min(self.tokens, 0.95 * length, max(0.5 * length, 1.1 * self._longest))
        return True


@dataclass(slots=True)
class _SizeRecord:
    packs: int = 0
    #: The share of rows without an answer, and the further calls that a pack caused.
    lost: float = 0.0
    retries: float = 0.0


class RowLimit:
    """A larger count is tried with one pack at a time, so that a wrong guess costs one request."""

    def __init__(self, first: int, most: int) -> None:
        self._best, self._most = first, most
        self._records: dict[int, _SizeRecord] = {}
        #: The instruction's tokens, in rows.
        self._weight = 0.0
        #: The count to try next, and that of the trial in flight.
        self._next = self._flying = 0
        self._waited, self._wait = 0, _FIRST_WAIT

    @property
    def allowed(self) -> int:
        return self._best if self._flying else max(self._best, self._next)

    def taken(self, count: int) -> None:
        if count > self._best:
            self._flying, self._waited = count, 0

    def landed(self, count: int) -> None:
        if count == self._flying:
            self._flying = 0

    def learn(self, count: int, lost: int, retries: int, weight: float) -> None:
        self._weight += (weight - self._weight) / 8 if self._weight else weight
        if count == self._flying and count in self._records:
            self._retried(count, lost)
        record = self._records.setdefault(count, _SizeRecord())
        record.packs = min(record.packs + 1, _PACKS_REMEMBERED)
        record.lost += (lost / count - record.lost) / record.packs
        record.retries += (retries - record.retries) / record.packs
        self._waited += 1
        if lost or count != self._best:
            self._choose()
        self._next = self._worth_trying()

    def _retried(self, count: int, lost: int) -> None:
        """A count that did badly got another chance. If it did well, what was known is stale."""
        if lost:
            self._wait = min(2 * self._wait, _LONGEST_WAIT)
        else:
            self._records = {size: each for size, each in self._records.items() if size < count}

    def _choose(self) -> None:
        self._best = min({*self._records, self._best, max(self._best // 2, 1)}, key=self._cost)

    def _cost(self, count: int) -> float:
        """Tokens for each answer, in rows. An untried count is taken to be like the next below."""
        record = self._records.get(count)
        if record is None:
            below = max((size for size in self._records if size < count), default=0)
            record = self._records.get(below, _SizeRecord())
        return (1 + self._weight * (1 + record.retries) / count) / max(1 - record.lost, 0.01)

    def _worth_trying(self) -> int:
        best = self._best
        worse = min((size for size in self._records if size > best), default=0)
        if not worse:
            return min(2 * best, self._most)
        if worse > max(best * _CLOSE, best + 1):
            return (best + worse) // 2
        return worse if self._waited >= self._wait else 0


class WireTrial:
    """Watches whether a model follows a step's wire, until that is clear."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self._followed = self._ignored = self._replies = 0

    @property
    def is_open(self) -> bool:
        """Rows that are too long to pack show nothing, and must not slow a run for good."""
        is_unproven = self._followed < _PROOF and self._replies < 2 * _PROOF
        return self.step.safer_wires is not None and is_unproven

    def see(self, reply: Reply, decision: Decision) -> None:
        count, self._replies = len(decision.verdicts), self._replies + 1
        if (
            self.step.safer_wires is None
            or count == 1
            or reply.failure
            or reply.finish == "refusal"
        ):
            return
        answered = sum(type(verdict) is str for verdict in decision.verdicts)
        if 2 * answered >= count or (answered and reply.finish == "length"):
            self._followed += 1
        else:
            self._ignored += 1
            self._replies -= count  # its rows may now come back one by one
        if self._ignored >= _DISPROOF + self._followed:
            self.step = self.step.safer


class AutoSize(Sizer):
    """Until a reply is in, it cuts packs that nearly any model takes. A batch gets only such."""

    def __init__(self, step: Step) -> None:
        self._trial = WireTrial(step)
        self._must_save = step.packs_only_to_save
        self._begin(step)

    @property
    def most_in_flight(self) -> float:
        return _TRIAL_CALLS if self._trial.is_open and self._pays_from < math.inf else math.inf

    def pack_whatever_it_costs(self) -> None:
        self._must_save, self._pays_from = False, 1.0

    def _begin(self, step: Step) -> None:
        traits = step.backend.traits
        self._overhead = step.pack_overhead
        self.step = step
        # Thinking uses up a limit that the user set, but says nothing of what a reply can hold.
        self._lengths = Lengths(step, with_thinking=bool(traits.output_tokens))
        most_rows = traits.most_rows or _MOST_ROWS
        if traits.small and step.wires.packed.name != "lines":
            most_rows = 1  # a CPU takes longer to write the other wires' markers than packing saves
        self._limit = RowLimit(min(_FIRST_ROWS, most_rows), most_rows)
        first, most = self._overhead + _FIRST_TOKENS, self._overhead + _MOST_TOKENS
        if traits.context_tokens:
            first = min(most, int(_SAFE_SHARE * traits.context_tokens))
            most = min(most, int(0.95 * traits.context_tokens))
        self._context = TokenLimit(first, most)
        output = traits.output_tokens
        self._output = TokenLimit(output or _FIRST_OUTPUT, output or _MOST_OUTPUT)
        self._pays_from = _fewest_that_pay(step, self._limit.allowed) if self._must_save else 1

    def take(self, rows: Rows, group: Sequence[int], start: int) -> int:
        if len(group) - start < self._pays_from:
            return 1
        tokens = [0]
        for row in group[start : start + int(min(self._limit.allowed, rows.most_rows))]:
            tokens.append(tokens[-1] + rows.tokens[row])
        fits, too_many = 1, len(tokens)
        while too_many - fits > 1:
            count = (fits + too_many) // 2
            fits, too_many = (
                (count, too_many) if self._fits(count, tokens[count]) else (fits, count)
            )
        fits = fits if fits >= self._pays_from else 1
        self._limit.taken(fits)
        return fits

    def assume_answered(self, count: int) -> None:
        self._limit.learn(count, 0, 0, _FIRST_ROWS)
        self._limit.landed(count)

    def observe(self, rows: Rows, pack: Pack, reply: Reply, decision: Decision) -> None:
        self._trial.see(reply, decision)
        if self._trial.step is not self.step:
            self._begin(self._trial.step)
            return
        count, lengths = len(pack.rows), self._lengths
        tokens = [rows.tokens[row] for row in pack.rows]
        lost = sum(type(verdict) is not str for verdict in decision.verdicts)
        lengths.learn(tokens, decision.verdicts, reply)
        whole, written = self._whole(count, sum(tokens)), lengths.written(reply)
        is_too_long = False
        if reply.failure and reply.failure.is_overflow:
            is_too_long = self._context.met(whole)
        elif reply.finish == "length" and lost < count:
            is_too_long = self._output.met(written)
        elif not lost:
            self._context.passed(whole)
            self._output.passed(written)
        if not is_too_long:
            weight = self._overhead / self._row_tokens(count, sum(tokens)) * count
            self._limit.learn(count, lost, len(decision.retries), weight)
        self._limit.landed(count)

    def _fits(self, count: int, tokens: int) -> bool:
        is_full = self._overhead < _SLIGHT_OVERHEAD * self._row_tokens(count, tokens)
        return (
            not (count > _FIRST_ROWS and is_full)
            and self._lengths.longest_reply(count, tokens) <= self._output.tokens
            and self._whole(count, tokens) <= self._context.tokens
        )

    def _whole(self, count: int, tokens: int) -> float:
        return self._lengths.request(count, tokens) + self._lengths.longest_reply(count, tokens)

    def _row_tokens(self, count: int, tokens: int) -> float:
        """What rows add to a request and its reply."""
        wrapped = self.step.input_tokens(2, 0) - self._overhead
        return tokens + count * wrapped / 2 + self._lengths.reply(count, tokens)


def _fewest_that_pay(step: Step, most: int) -> float:
    """The smallest pack that costs less than its rows alone. Their own text costs the same."""
    alone = step.price(1, 0)
    return next((m for m in range(2, most + 1) if step.price(m, 0) < m * alone), math.inf)


def sizer_for(step: Step) -> Sizer:
    return (
        AutoSize(step) if step.rows_per_prompt == "auto" else FixedSize(step, step.rows_per_prompt)
    )
