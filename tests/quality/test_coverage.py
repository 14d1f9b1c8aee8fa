"""A seeded simulation of reviews: 95% intervals cover the truth, or are withheld.

It draws and scores with the store's own code, on tables that are made up in memory. Run it as a
program for the coverage over 300 draws.
"""

import random
from collections import Counter
from statistics import mean
from types import SimpleNamespace

import pyarrow as pa
import pytest

import rowpack
from rowpack.history.review import choose
from rowpack.packing.answers import Choices
from rowpack.packing.rows import Rows
from rowpack.plan.answers import Answers
from rowpack.quality.evidence import wilson
from rowpack.stages.scores import ScoredField
from rowpack.store.reviews import Draw

CHECKED = 100


class Table:
    """Rows as (id, truth, answer), and the reviews of them."""

    def __init__(self, labels, seed):
        self.chance = random.Random(seed)
        self.labels = [f"l{n}" for n in range(labels)]
        self.rows, self.draws, self.checked = [], [], set()

    def add(self, texts, right, tilt=1.0, copies=lambda: 1):
        chance, labels = self.chance, self.labels
        weights = [(n + 1) ** -tilt for n in range(len(labels))]
        for truth in chance.choices(labels, weights, k=texts):
            answer = truth if chance.random() < right else chance.choice(labels[: len(labels) // 2])
            self.rows += [(f"r{chance.getrandbits(80):020x}", truth, answer)] * copies()
        return self

    def grow(self, texts, times, is_wanted=lambda row: True):
        """More copies of some texts that are there already."""
        wanted = [row for row in dict.fromkeys(self.rows) if is_wanted(row)]
        self.rows += self.chance.sample(wanted, min(texts, len(wanted))) * (times - 1)
        return self

    def review(self, n=CHECKED, doubts=None):
        population = Counter(id for id, _, _ in self.rows)
        unchecked = [id for id in population if id not in self.checked]
        chosen, rate = choose(population, unchecked, doubts or {}, n)
        self.checked.update(chosen)
        self.draws.append(Draw(0, (), rate, population))
        return self

    def scores(self):
        kind, (ids, truths, said) = Choices(self.labels), zip(*self.rows, strict=True)
        scope = SimpleNamespace(
            kind=kind, setup=SimpleNamespace(job=SimpleNamespace(fields=["id"]))
        )
        field = ScoredField(scope, pa.field("answer", pa.string()), self.draws, {(): ids})
        rows = Rows(ids, range(len(ids)), pa.table({"id": ids}))
        answers = Answers(kind, keys=ids, verdicts=said, stored=[None] * len(ids))
        checked = {row: truths[row] for row, id in enumerate(ids) if id in self.checked}
        field.add_checked(rows, answers, pa.chunked_array([said]), checked)
        return field.scores()


def doubtful(table):
    return table.review(doubts={id: 0 for id, truth, said in table.rows if truth != said})


def is_wrong(row):
    return row[1] != row[2]


def shrunk(table):
    """Every text but five wrong ones loses its copies."""
    table.add(600, 0.8, copies=lambda: 20).review()
    table.rows = list(dict.fromkeys(table.rows))
    return table.grow(5, 20, is_wrong)


def repeated(table):
    table.add(300, 0.9, copies=lambda: min(int(table.chance.paretovariate(1.2)), 300))
    return table.add(1, 0, copies=lambda: 400).review()


SUPPORTED = {
    "random": lambda table: table.add(600, 0.8).review(),
    "random, a good model": lambda table: table.add(600, 0.97).review(),
    "half doubtful": lambda table: doubtful(table.add(600, 0.7)),
    "repeated texts": repeated,
    "two draws": lambda table: table.add(200, 0.9, 2).review().add(600, 0.6, -1).review(),
    "a trial, then a draw": lambda table: table.add(50, 1, 3).review().add(600, 0.7, 0).review(),
    "a few rows added": lambda table: table.add(600, 0.8).review().add(25, 0, -3),
    "a few copies added": lambda table: table.add(600, 0.8).review().grow(1, 30, is_wrong),
    "wrong texts doubled": lambda table: table.add(600, 0.8).review().grow(600, 2, is_wrong),
    "every text copied": lambda table: table.add(300, 0.8).review().grow(300, 4),
    "copies added, then a draw": lambda table: REWEIGHED["one text"](table).review(20),
}
#: A score is given only where the texts that gained weight happen to be checked.
REWEIGHED = {
    "one text": lambda table: table.add(300, 0.8).review().grow(1, 900, is_wrong),
    "three texts": lambda table: table.add(300, 0.8).review().grow(3, 20, is_wrong),
    "the others shrink": shrunk,
}


def coverage(tables):
    """Of the accuracy, and of the shares. A label that has no share has been seen nowhere."""
    accuracy, shares = [], []
    for table in tables:
        scores, rows = table.scores(), table.rows
        true = Counter(truth for _, truth, _ in rows)
        right = mean(truth == said for _, truth, said in rows)
        accuracy.append(scores.accuracy.low <= right <= scores.accuracy.high)
        shares += [e.low <= true[name] / len(rows) <= e.high for name, e in scores.shares.items()]
        assert sum(each.value for each in scores.shares.values()) == pytest.approx(1)
        assert all(scores.shares[name].value > 0 for name in scores.confusion)
    return mean(accuracy), mean(shares)


@pytest.mark.parametrize("design", SUPPORTED)
def test_intervals_cover_the_truth(design):
    assert min(coverage(SUPPORTED[design](Table(2, seed)) for seed in range(200))) >= 0.93
    _, shares = coverage(SUPPORTED[design](Table(77, seed)) for seed in range(15))
    assert shares >= 0.93


@pytest.mark.parametrize("design", REWEIGHED)
def test_texts_that_gained_weight_are_covered_or_the_score_is_withheld(design):
    tables = [REWEIGHED[design](Table(4, seed)) for seed in range(60)]
    withheld = [table for table in tables if "rarer when the checked" in str(table.scores())]
    scored = [table for table in tables if table not in withheld]
    assert len(withheld) > 30 and (not scored or min(coverage(scored)) >= 0.9)


@pytest.mark.parametrize("labels", [2, 77])
def test_no_interval_is_wider_than_the_samples_own(labels):
    for seed in range(10):
        scores = Table(labels, seed).add(600, 0.8).review().scores()
        for name, share in scores.shares.items():
            alone = wilson(sum(scores.confusion.get(name, {}).values()) / CHECKED, CHECKED)
            assert share.high - share.low <= alone.high - alone.low + 1e-9


@pytest.mark.parametrize("labels", [2, 77])
@pytest.mark.parametrize("first", [50, 500], ids=["a trial", "a grown table"])
def test_a_sample_of_other_rows_is_withheld(first, labels):
    assert "were not there" in Table(labels, 0).add(first, 0.9).review().add(1500, 0.6).scores()


@pytest.mark.parametrize("labels", [2, 77])
def test_a_column_of_truths_gives_shares_only_if_it_may_be_random(labels):
    for seed in range(10):
        _, truths, said = zip(*Table(labels, seed).add(1000, 0.8, -2).rows, strict=True)
        flagged = [true if own == "l0" else None for true, own in zip(truths, said, strict=True)]
        if labels > 2:
            flagged = [t if own < "l2" else None for t, own in zip(truths, said, strict=True)]
        table = {"said": said, "flagged": flagged, "random": [*truths[:100], *[None] * 900]}
        table = {name: list(column) for name, column in table.items()}
        assert rowpack.score(table, "said", "random").shares
        withheld = rowpack.score(table, "said", "flagged")
        assert not withheld.shares and "no random sample" in str(withheld)


if __name__ == "__main__":
    for name, design in SUPPORTED.items():
        for labels in (2, 77):
            accuracy, shares = coverage(design(Table(labels, seed)) for seed in range(300))
            print(f"{name}, {labels} labels: accuracy {accuracy:.1%}, shares {shares:.1%}")
