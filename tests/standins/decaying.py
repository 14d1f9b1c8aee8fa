"""Tuning's own planning, judging and picking, run on a simulated model with no requests."""

import random
from dataclasses import dataclass

from rowpack.packing.answers import answer_type_of
from rowpack.plan.columns import Layout
from rowpack.quality.comparing import Comparer
from rowpack.quality.trials import Assessor, Reference, SlotAnswer, plan_packs
from rowpack.tuning.tune import SAMPLE, SIZES
from rowpack.usage import Usage

_COMPARER = Comparer(answer_type_of(choices=[0, 1]), Layout())
_RIGHT, _WRONG = {"answer": 1}, {"answer": 0}


@dataclass(frozen=True)
class Decay:
    """Two labels. `noise` of all answers are wrong, and `loss` more in packs above `limit`."""

    noise: float = 0.0
    limit: int | None = None
    loss: float = 0.10
    #: Where the loss falls: on any `rows`, on a pack's `late` half, or on half of whole `packs`.
    shape: str = "rows"
    truth: bool = False
    sample: int = SAMPLE

    def true_loss(self, size):
        """By accuracy, or by agreement with single answers that are noisy themselves."""
        if self.limit is None or size <= self.limit:
            return 0.0
        return self.loss if self.truth else self.loss * (1 - 2 * self.noise)


def simulate(model, seed, tolerance=0.02):
    """The trials of one tuning."""
    chance = random.Random(seed).random

    def answer(loss=0.0):
        return _WRONG if chance() < model.noise + loss else _RIGHT

    rows = range(model.sample)
    references = {row: Reference(answer(), answer(), _RIGHT if model.truth else {}) for row in rows}
    judge = Assessor(_COMPARER, references, tolerance)
    trials = [judge.baseline(0.0, Usage(), model.sample)]
    for size in SIZES:
        answers = [
            SlotAnswer(row, number, place, answer(loss))
            for number, pack in enumerate(plan_packs([rows], size, seed))
            for place, (row, loss) in enumerate(
                zip(pack, _losses(model, size, chance), strict=True)
            )
        ]
        if not answers or trials[-1].ends_search:
            break
        trials.append(judge.trial(size, "lines", answers, Usage()))
    return trials


def _losses(model, size, chance):
    loss = model.loss if model.true_loss(size) else 0.0
    if model.shape == "late":
        return [0.0] * (size // 2) + [2 * loss] * (size // 2)
    if model.shape == "packs":
        return [0.5 * (chance() < 2 * loss)] * size
    return [loss] * size
