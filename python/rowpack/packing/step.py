"""A step: one model, asked one way. A run is a list of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from rowpack.exchange import Ask, Backend, Request, estimate_tokens
from rowpack.packing.answer_types import AnswerType
from rowpack.packing.rows import Chunks, Rows
from rowpack.packing.template import Prompter
from rowpack.packing.wires import Wires
from rowpack.packing.wires.base import FRAMING_TOKENS
from rowpack.packing.wires.outline import TURN_TOKENS

Policy = Literal["halve_recursive", "halve_once", "singletons", "retry_same", "none"]
Purpose = Literal["run", "audit", "tune"]
#: A store's `find`.
Find = Callable[[Sequence[bytes]], Sequence[Any]]


@dataclass(frozen=True, eq=False)
class Step:
    backend: Backend
    prompter: Prompter
    wires: Wires
    rows_per_prompt: float | Literal["auto"] = "auto"
    recovery: Policy = "halve_recursive"
    #: A larger pack is halved where the rules say each row alone: `auto` may just have overshot.
    halves_above: float = math.inf
    renumber_guard: bool = True
    purpose: Purpose = "run"
    #: Sets this step's answers apart from other steps' answers to the same rows.
    key_suffix: str = ""
    #: Chooses the rows to ask, by what earlier steps have stored. By default, all of them.
    pick: Callable[[Chunks, Find], Chunks] | None = None
    #: What the progress bar says.
    title: str = "Asking"

    @property
    def answer_type(self) -> AnswerType:
        return self.wires.alone.answer_type

    def request(self, rows: Rows, pack: Sequence[int]) -> Request:
        return self.wires.of(len(pack)).request(self.prompter, rows, pack)

    @cached_property
    def alone_overhead(self) -> int:
        """Estimated tokens of a lone row's request, beyond the row's own."""
        return self.wires.alone.overhead(self.prompter)

    @cached_property
    def pack_overhead(self) -> int:
        return self.wires.packed.overhead(self.prompter)

    def input_tokens(self, m: int, tokens: int) -> int:
        """An estimate for a request of `m` rows whose prompts hold `tokens` in all."""
        overhead = self.alone_overhead if m == 1 else self.pack_overhead
        return overhead + self.wires.of(m).row_tokens(self.prompter, m, tokens)

    def output_tokens(self, m: int) -> int:
        """An estimate for the reply to `m` rows."""
        return self.wires.of(m).reply_tokens(m)

    def sent_tokens(self, request: Request, m: int) -> int:
        """An estimate for a request that is already written, on the scale of the two above."""
        texts = sum(estimate_tokens(message.text) for message in request.messages)
        asks = (part.text for part in request.outline if isinstance(part, Ask))
        turns = sum(estimate_tokens(text) + TURN_TOKENS for text in asks)
        return texts + turns + FRAMING_TOKENS + self.wires.of(m).uncounted_tokens(m)

    def replied_tokens(self, text: str, m: int) -> int:
        """The same for its reply."""
        return estimate_tokens(text) + 1 + self.wires.of(m).uncounted_tokens(m)
