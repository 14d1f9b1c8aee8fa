import random
from statistics import fmean

import pytest

from rowpack.quality.evidence import RowScore, difference, rows_to_narrow, share, t_quantile
from rowpack.quality.trials import pick, plan_packs
from standins.decaying import Decay, simulate


def alone(values):
    return [RowScore(row, row, value) for row, value in enumerate(values)]


@pytest.mark.parametrize(
    ("freedom", "t"), [(1, 12.706), (4, 2.776), (5, 2.571), (10, 2.228), (31, 2.040), (1000, 1.962)]
)
def test_t_matches_the_printed_table(freedom, t):
    assert t_quantile(freedom) == pytest.approx(t, abs=0.004)


def test_independent_rows_get_wilsons_interval():
    estimate = share(alone([1] * 900 + [0] * 100))
    assert (estimate.low, estimate.high) == pytest.approx((0.8798, 0.9171), abs=0.0003)


def test_perfect_agreement_still_leaves_doubt():
    assert share(alone([1] * 100)).low == pytest.approx(0.962, abs=0.001)
    assert difference(alone([0] * 100)).high == pytest.approx(0.037, abs=0.001)
    assert share(alone([1])).low < 0.01


def test_errors_that_share_a_pack_widen_the_interval():
    together = share([RowScore(row, row // 20, row >= 40) for row in range(400)])
    apart = share([RowScore(row, row % 20, row >= 40) for row in range(400)])
    assert together.value == apart.value == 0.9
    assert together.high - together.low > 4 * (apart.high - apart.low)


def test_asking_the_same_rows_again_adds_no_certainty_about_steady_errors():
    once = [RowScore(row, (0, row % 50), row >= 20) for row in range(200)]
    again = [RowScore(row, (turn, row % 50), row >= 20) for row in range(200) for turn in range(4)]
    assert share(again).low == pytest.approx(share(once).low, abs=0.003)


def test_coverage_holds_when_whole_packs_go_wrong():
    chance, covered = random.Random(1).random, []
    for _ in range(300):
        rates = [0.5 if chance() < 0.2 else 1.0 for _ in range(32)]
        estimate = share(
            [RowScore(row, row // 8, chance() < rates[row // 8]) for row in range(256)]
        )
        covered.append(estimate.low <= 0.9 <= estimate.high)
    assert fmean(covered) > 0.92


def test_the_rows_said_to_be_needed_are_enough_and_not_many_more():
    pattern = [1, -1] + [0] * 18
    rows = rows_to_narrow(difference(alone(pattern * 10)), 200, 0.02)
    assert difference(alone(pattern * -(-rows // 20))).high <= 0.02
    assert difference(alone(pattern * (rows // 22))).high > 0.02


def test_packs_are_full_and_large_sizes_get_as_many_as_16():
    for size, count in [(2, 256), (16, 32), (32, 32), (64, 32)]:
        packs = plan_packs([range(512)], size, 0)
        assert [len(set(pack)) for pack in packs] == [size] * count
    assert {len(pack) for pack in plan_packs([range(100)], 64, 0)} == {64}


def test_simulated_models_get_the_sizes_they_deserve():
    """A few trials of what benches/tune_simulation.py does at length."""
    assert max(pick(simulate(Decay(0.05, 8), seed)).size for seed in range(15)) == 8
    assert min(pick(simulate(Decay(0.05), seed)).size for seed in range(15)) >= 32


def test_a_tiny_sample_does_not_vouch_for_a_size_by_luck():
    picks = [pick(simulate(Decay(0.05, 1, sample=24), seed)).size for seed in range(200)]
    assert fmean(size > 1 for size in picks) <= 0.05
