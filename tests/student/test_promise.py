"""The chance of a broken promise, computed exactly and never sampled."""

import itertools
from fractions import Fraction
from math import comb

import pytest

from rowpack.stages.student.promise import cut, errors_allowed, sample_size, tolerated
from rowpack.store.guesses import Guess

RISK = Fraction(5, 100)


def at_most(caught, rows, errors, drawn):
    """The hypergeometric distribution, in whole numbers."""
    ways = sum(comb(errors, n) * comb(rows - errors, drawn - n) for n in range(caught + 1))
    return Fraction(ways, comb(rows, drawn))


def test_the_allowance_is_free_of_rounding():
    assert [errors_allowed(0.9, rows) for rows in (9, 10, 1000)] == [0, 1, 100]


@pytest.mark.parametrize("promise", [0.8, 0.95, 0.99])
@pytest.mark.parametrize(("rows", "guessed"), [(900, 480), (8000, 4700), (20_000, 15_000)])
def test_the_limit_is_the_largest_that_is_safe(promise, rows, guessed):
    allowed = errors_allowed(promise, rows)
    drawn = sample_size(guessed, allowed)
    most = tolerated(guessed, drawn, allowed)
    assert most >= 0
    assert at_most(most, guessed, allowed + 1 + most, drawn) <= RISK
    assert at_most(most + 1, guessed, allowed + 2 + most, drawn) > RISK


def test_the_edges():
    assert tolerated(15_000, 542, 1000) == 27
    assert tolerated(1000, 3, 50) == tolerated(1000, 0, 50) == -1
    assert tolerated(60, 10, 50) == 10
    assert sample_size(0, 5) == tolerated(0, 0, 5) == 0


@pytest.mark.parametrize("copies", [[1] * 10, [3, 1, 1, 2, 1, 1, 1], [1, 1, 1, 1, 1, 5]])
@pytest.mark.parametrize(("drawn", "allowed"), [(8, 1), (6, 2), (7, 2)])
def test_no_student_breaks_it_more_often(copies, drawn, allowed):
    """Every way to be wrong, against every sample. Sureness ties, so that keys must decide."""
    keys = [bytes([len(copies) - place]) for place in range(len(copies))]
    rows = [place for place, count in enumerate(copies) for _ in range(count)]
    most, samples = tolerated(len(rows), drawn, allowed), list(itertools.combinations(rows, drawn))
    guesses = [
        [
            Guess(1, count, "a", 1.0, sample.count(place), False)
            for place, count in enumerate(copies)
        ]
        for sample in samples
    ]
    worst = 0
    for count in range(1, len(copies) + 1):
        for wrong in itertools.combinations(range(len(copies)), count):
            broken = 0
            for own in guesses:
                rank = cut([(keys[n], own[n]) for n in wrong if own[n].draws], most)
                left = (copies[n] for n in wrong if not own[n].draws and (1.0, keys[n]) > rank)
                broken += sum(left) > allowed
            worst = max(worst, broken)
    assert Fraction(worst, len(samples)) <= RISK
    assert worst or max(copies) > 1


@pytest.mark.parametrize(
    "tests", [[(2000, 1500)] * 2, [(4000, 3000), (700, 300)], [(900, 500)] * 4]
)
def test_several_tests_keep_it_for_the_whole_table(tests):
    """The worst student is wrong on every row, and so in each test independently."""
    chances, whole = {0: 1.0}, errors_allowed(0.95, sum(rows for rows, _ in tests))
    for rows, guessed in tests:
        drawn = sample_size(guessed, allowed := errors_allowed(0.95, rows))
        most, samples = tolerated(guessed, drawn, allowed), comb(guessed, drawn)
        own = [
            comb(left + most, most) * comb(guessed - left - most - 1, drawn - most - 1) / samples
            for left in range(min(whole, guessed - drawn) + 1)
        ]
        chances = {
            total: sum(p * own[total - n] for n, p in chances.items() if 0 <= total - n < len(own))
            for total in range(whole + 1)
        }
    assert 0.95 <= sum(chances.values()) < 1
