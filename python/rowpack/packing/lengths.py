"""Learning from replies how long requests and answers are, and how long they may be."""

import math
from collections.abc import Sequence
from operator import mul

from rowpack.exchange import Reply
from rowpack.packing.composer import Composer
from rowpack.packing.formats.base import AnswerFormat
from rowpack.packing.packs import Verdict

#: Older answers fade, so that a table may change as it goes.
_ROWS_REMEMBERED = 500
_FEWEST_ROWS = 4
_FIRST_PATIENCE = 16


class Lengths:
    """An answer's tokens as a straight line in its row's, scaled to the provider's own counts."""

    def __init__(
        self, composer: Composer, answer_format: AnswerFormat, *, with_thinking: bool
    ) -> None:
        self._composer, self._with_thinking = composer, with_thinking
        self._wrapping = composer.output_tokens(2) / 2 - answer_format.expected_tokens
        # Until answers are in, text may be as long as its row, as a translation is.
        has_text = answer_format.most_tokens(1) > answer_format.most_tokens(0)
        self._base, self._slope = float(answer_format.expected_tokens), float(has_text)
        self._spread: float | None = None
        #: Sums of 1, x, y, xx, xy and yy, for a row's tokens x and its answer's y.
        self._sums = [0.0] * 6
        self._input_scale = self._output_scale = 1.0

    def request(self, count: int, tokens: int) -> float:
        return self._input_scale * self._composer.input_tokens(count, tokens)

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
            guessed = self._composer.input_tokens(len(xs), sum(xs))
            self._input_scale = _toward(self._input_scale, reply.tokens.input / guessed)
            guessed_output = sum(ys) + len(ys) * self._wrapping
            self._output_scale = _toward(self._output_scale, self.written(reply) / guessed_output)

    def _fit(self) -> None:
        x, y, xx, xy, yy = (total / self._sums[0] for total in self._sums[1:])
        variance, covariance = xx - x * x, xy - x * y
        # Rows of nearly one length say little of the slope, which then stays near its last value.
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
        self._wall = math.inf
        #: Passes until the wall is tried again. The first may have been a stray fault.
        self._patience: float = _FIRST_PATIENCE

    def passed(self, length: float) -> None:
        self._longest = max(self._longest, length)
        if self._wall < math.inf:
            self._patience -= 1
            if self._patience == 0 or length >= self._wall:
                self._wall = math.inf
        roomy = min(1.5 * length, max(0.95 * self._wall, self._longest), self._most)
        self.tokens = max(self.tokens, roomy)

    def met(self, length: float) -> bool:
        """False if longer ones have passed, so that length is not the cause."""
        if length < 0.9 * self._longest:
            return False
        self._wall = min(self._wall, length)
        self.tokens = min(self.tokens, 0.95 * length, max(0.5 * length, 1.1 * self._longest))
        return True
