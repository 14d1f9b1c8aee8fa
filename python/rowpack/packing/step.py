"""A step: one model, asked one way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from rowpack.exchange import Backend, Request, Tokens, estimate_tokens
from rowpack.options import Policy
from rowpack.packing.answers import AnswerType
from rowpack.packing.rows import Rows
from rowpack.packing.template import Prompter
from rowpack.packing.wires import Wires
from rowpack.packing.wires.base import FRAMING_TOKENS

#: With no price, an output token counts as this many input tokens.
OUTPUT_WEIGHT = 4
#: The account of the calls that check a run's packs.
CHECKS = "check"
#: Providers cache no shorter prefix.
_SHORTEST_CACHED = 1024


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
    #: What reports list its spend under.
    billed_to: str = "run"
    #: Sets this step's answers apart from other steps' answers to the same rows.
    key_suffix: str = ""
    #: Whether a row that the model fails is a finding, and so is not asked again by a later run.
    seeks_failures: bool = False
    #: Whether to pack the rows in a random order of the step's own.
    shuffles: bool = False
    #: Whether to ask for the probabilities of the reply's tokens.
    wants_logprobs: bool = False
    #: What the progress bar says.
    title: str = "Asking"
    #: Whether `auto` asks rows alone where packing would cost more.
    packs_only_to_save: bool = False
    #: The wires to go back to if the model does not follow this step's.
    safer_wires: Wires | None = None
    #: What the user hears once the step is in use.
    note: str = ""

    @property
    def answer_type(self) -> AnswerType:
        return self.wires.alone.answer_type

    @cached_property
    def safer(self) -> "Step":
        """The same step, for a model that has not followed its wire."""
        note = (
            f"{self.backend.label} did not answer in numbered lines, so the run went back to row "
            'tags. To skip the trial, use wire="tags" (--wire tags).'
        )
        return replace(self, wires=self.safer_wires or self.wires, safer_wires=None, note=note)

    def request(self, rows: Rows, pack: Sequence[int]) -> Request:
        """Raises `RowFault` if a row can no longer be sent as it was keyed."""
        prompter = self.prompter.with_system(rows.system(pack[0]))
        request = self.wires.of(len(pack)).request(prompter, rows, pack)
        return replace(request, wants_logprobs=True) if self.wants_logprobs else request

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

    def cached_tokens(self, m: int) -> int:
        """How much of a request a provider's cache is likely to serve."""
        alone = self.alone_overhead - estimate_tokens(self.prompter.tail)
        shared = alone if m == 1 else self.pack_overhead
        return shared if shared >= _SHORTEST_CACHED else 0

    def price(self, m: int, tokens: int) -> float:
        """A call's likely cost, to compare with another: dollars, or with no price, tokens."""
        used = Tokens(self.input_tokens(m, tokens), self.output_tokens(m), self.cached_tokens(m))
        return self.backend.cost(used) or used.input + OUTPUT_WEIGHT * used.output

    def sent_tokens(self, request: Request, m: int) -> int:
        """An estimate for a request that is already written, on the scale of the two above."""
        texts = sum(estimate_tokens(message.text) for message in request.messages)
        return texts + FRAMING_TOKENS + self.wires.of(m).uncounted_tokens(m)

    def replied_tokens(self, text: str, m: int) -> int:
        """The same for its reply."""
        return estimate_tokens(text) + 1 + self.wires.of(m).uncounted_tokens(m)
