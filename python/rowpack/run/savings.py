"""What packing saves against asking each row alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rowpack.exchange import Backend, Reply, Request, Tokens, estimate_tokens
from rowpack.packing.rows import Pack, Rows, Verdict
from rowpack.packing.step import OUTPUT_WEIGHT, Step
from rowpack.store.rulings import Ruling
from rowpack.store.spellings import ALONE
from rowpack.usage import Usage, dollars


@dataclass(frozen=True, slots=True)
class Comparison:
    packed: Usage
    #: Always an estimate: those calls are never made.
    unpacked: Usage
    #: Whether `packed` includes checks.
    is_checked: bool = False

    @property
    def is_a_loss(self) -> bool:
        packed, unpacked = self.packed, self.unpacked
        if packed.cost is not None and unpacked.cost:
            return packed.cost > unpacked.cost
        return _weight(packed) > _weight(unpacked)

    def lines(self) -> list[str]:
        packed, unpacked = self.packed, self.unpacked
        parts = [
            _change(packed.input_tokens, unpacked.input_tokens, "input tokens"),
            _change(packed.output_tokens, unpacked.output_tokens, "output tokens"),
        ]
        price = f", {dollars(unpacked.cost)}" if unpacked.cost else ""
        gain = ""
        if packed.cost and unpacked.cost and unpacked.cost > packed.cost:
            gain = f"costs {unpacked.cost / packed.cost:.1f} times less: it "
        lines = [
            f"Against one row per call ({unpacked.calls:,} calls{price}), packing "
            f"{gain}{parts[0]} and {parts[1]}."
        ]
        if self.is_a_loss and self.is_checked:
            lines.append("That includes the checks of the packs, which the store keeps.")
        elif self.is_a_loss:
            lines.append(
                "Packing costs more than it saves here: each row's markers outweigh the shared "
                'instruction. Unless requests are your limit, use rows_per_prompt=1 or "auto".'
            )
        return lines


def _weight(usage: Usage) -> int:
    return usage.input_tokens + OUTPUT_WEIGHT * usage.output_tokens


def _change(packed: int, unpacked: int, what: str) -> str:
    saved = unpacked - packed
    share = f" ({abs(saved) / unpacked:.0%})" if unpacked else ""
    return f"{'saves' if saved >= 0 else 'adds'} about {abs(saved):,} {what}{share}"


def estimated_usage(
    backend: Backend,
    calls: int,
    read: float,
    written: float,
    *,
    batch: bool,
    thought: int = 0,
    cached: int = 0,
) -> Usage:
    """Priced by the average call, since some tariffs rise with a request's length.

    `cached` is what a provider's cache serves of each call but the first.
    """
    cached = min(cached * max(calls - 1, 0), int(read))
    per_call = max(calls, 1)
    # Priced at both whole numbers around the average, so that short answers do not round away.
    low = Tokens(int(read / per_call), int(written / per_call), cached // per_call)
    steps = [low, low + Tokens(input=1), low + Tokens(output=1)]
    base, more_in, more_out = (backend.cost(tokens, batch=batch) for tokens in steps)
    cost = None
    if base is not None and more_in is not None and more_out is not None:
        cost = base * calls + (more_in - base) * (read - low.input * calls)
        cost += (more_out - base) * (written - low.output * calls)
    return Usage(calls, round(read), round(written), cached, thought, cost)


class Savings:
    """Estimates both ways of asking, then scales them by what the provider really counted."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._real = Usage()
        #: What checking the packs took. Single rows would need none of it.
        self._checks = Usage()
        #: The rows that were decided, by the size of their pack, and how many had to be again.
        self._by_size = Counter[int]()
        self._rows = self._withdrawn = self._checked_alone = 0
        self._has_packed = False
        self._sent = self._sent_alone = self._replied = self._replied_alone = 0

    def add(
        self,
        step: Step,
        rows: Rows,
        pack: Pack,
        request: Request,
        reply: Reply,
        verdicts: Sequence[Verdict | None],
        usage: Usage,
    ) -> None:
        if reply.failure:
            return
        self._real += usage
        self._has_packed |= len(pack.rows) > 1
        decided = [row for row, v in zip(pack.rows, verdicts, strict=True) if v is not None]
        self._rows += len(decided)
        self._by_size[len(pack.rows)] += len(decided)
        self._sent += step.sent_tokens(request, len(pack.rows))
        self._sent_alone += sum(map(rows.tokens.__getitem__, decided))
        answers = estimate_tokens("".join([v for v in verdicts if type(v) is str])) + len(decided)
        self._replied_alone += answers
        self._replied += step.replied_tokens(reply.text, len(pack.rows))

    def add_check(self, step: Step, verdicts: Sequence[Verdict | None], usage: Usage) -> None:
        self._checks += usage
        if step.key_suffix == ALONE:
            self._checked_alone += sum(type(verdict) is str for verdict in verdicts)

    def withdraw(self, ruling: Ruling, rows: int) -> None:
        """Rows that are asked again would have been asked alone only once."""
        if ruling.kind == "worse":
            worse = [size for size in self._by_size if size > ruling.number]
            self._withdrawn += sum(map(self._by_size.pop, worse))
            if ruling.number == 1:  # these keep the check's answer, and are not asked again
                self._withdrawn -= min(self._checked_alone, self._withdrawn)
        elif rows := min(rows, self._by_size[size := rows]):
            self._by_size[size] -= rows
            self._withdrawn += rows

    def comparison(self, batch: bool) -> Comparison | None:
        real, rows = self._real, self._rows - self._withdrawn
        if not (self._has_packed and rows and real.input_tokens):
            return None
        alone = self._sent_alone + self._rows * self._step.alone_overhead
        read = alone * real.input_tokens / self._sent
        visible = real.output_tokens - real.reasoning_tokens
        written = self._replied_alone * visible / self._replied + real.reasoning_tokens
        unpacked = estimated_usage(
            self._step.backend,
            rows,
            read * rows / self._rows,
            written * rows / self._rows,
            batch=batch,
            thought=real.reasoning_tokens,
            cached=self._step.cached_tokens(1),
        )
        return Comparison(real + self._checks, unpacked, bool(self._checks.calls))
