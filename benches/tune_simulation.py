"""How often tuning picks a wrong size, on simulated models whose decay is known.

    python benches/tune_simulation.py [TRIALS]

The exit status is 1 if a size past the decay is picked in over 5% of trials, or if, with the
default sample, a model that never decays gets 32 or more in under 90%.
"""

import sys
from pathlib import Path
from statistics import fmean

from rowpack.quality.trials import pick

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from standins.decaying import Decay, simulate

MODELS = [
    Decay(0.0),
    Decay(0.05),
    Decay(0.15),
    Decay(0.15, truth=True),
    Decay(0.0, 8),
    Decay(0.05, 8),
    Decay(0.15, 8),
    Decay(0.15, 8, truth=True),
    Decay(0.05, 2),
    Decay(0.05, 32),
    Decay(0.05, 16, shape="late"),
    Decay(0.05, 8, shape="packs"),
    Decay(0.05, 32, shape="packs"),
    Decay(0.05, sample=96),
    Decay(0.05, 8, sample=96),
]
SHAPES = {"rows": "", "late": ", in late rows", "packs": ", in whole packs"}


def describe(model):
    decay = f"10 points past {model.limit}{SHAPES[model.shape]}" if model.limit else "None"
    return f"{decay} | {model.noise:.0%} | {'yes' if model.truth else 'no'} | {model.sample}"


def main():
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    print(
        "| Decay | Noise | Truth | Sample | Pick past the decay | Pick of 32 or more | Coverage |"
    )
    print("|---|--:|---|--:|--:|--:|--:|")
    missed = False
    for number, model in enumerate(MODELS):
        picks, covered = [], []
        for seed in range(number * count, (number + 1) * count):
            trials = simulate(model, seed)
            picks.append(pick(trials).size)
            covered += [t.loss.low <= model.true_loss(t.size) <= t.loss.high for t in trials[1:]]
        if model.limit:
            past = fmean(size > model.limit for size in picks)
            cells, missed = f"{past:.1%} | ", missed or past > 0.05
        else:
            large = fmean(size >= 32 for size in picks)
            cells, missed = (
                f" | {large:.1%}",
                missed or (large < 0.9 and model.sample == Decay.sample),
            )
        print(f"| {describe(model)} | {cells} | {fmean(covered):.1%} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
