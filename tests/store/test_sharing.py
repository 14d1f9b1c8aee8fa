"""Turns and a cost cap among processes that share a folder, with no lock."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from rowpack.providers.accounts import Overdrawn
from rowpack.storage import as_path
from rowpack.store.sharing import FolderAccount, TaskAttempt, start_run


@pytest.fixture(params=["folder", "S3"])
def attempt(request, tmp_path, set_limits):
    """Starts an attempt. One that is closed falls silent, as if it were killed."""
    set_limits(HEARTBEAT_SECONDS=0.2, LOOK_SECONDS=0.01)
    is_remote = request.param == "S3"
    folder = as_path(request.getfixturevalue("bucket").address() if is_remote else tmp_path)
    start_run(folder, "1")
    with ExitStack() as attempts:
        yield lambda: attempts.enter_context(closing(TaskAttempt(folder, "1")))


def reserve(account, dollars, max_cost):
    deadline = time.monotonic() + 120
    while not account.reserve(dollars, max_cost):
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_task_waits_for_a_running_tasks_claim_and_not_for_a_killed_ones(attempt, set_limits):
    holder, waiter = FolderAccount(attempt()), FolderAccount(attempt())
    assert holder.reserve(0.9, 1.0)
    for _ in range(5):
        assert not waiter.reserve(0.5, 1.0)
        time.sleep(0.02)
    holder.settle(0.9, 0.1)
    holder.flush()
    reserve(waiter, 0.5, 1.0)
    waiter.settle(0.5, 0.1)
    waiter.flush()
    killed = attempt()
    assert FolderAccount(killed).reserve(0.6, 1.0)
    killed.close()
    set_limits(SILENCE_SECONDS=1.5)
    with pytest.raises(Overdrawn):
        reserve(waiter, 0.3, 1.0)
    assert (waiter.spent, waiter.unsure) == pytest.approx((0.2, 0.6125))
    reserve(waiter, 0.15, 1.0)


@pytest.mark.parametrize("seed", range(3))
def test_racing_tasks_use_the_cap_up_and_never_pass_it(attempt, seed):
    """Every request is billed at its worst case, or at a part of it."""
    at_stake, peak, lock = [0.0], [0.0], threading.Lock()

    def count(dollars):
        with lock:
            at_stake[0] += dollars
            peak[0] = max(peak[0], at_stake[0])

    def spend(number):
        account, draw = FolderAccount(attempt()), random.Random(10 * seed + number)
        with suppress(Overdrawn):
            while True:
                reserve(account, worst := draw.uniform(0.1, 0.5), 10.0)
                count(worst)
                time.sleep(draw.uniform(0, 0.005))
                count((cost := worst * draw.choice([0.2, 1])) - worst)
                account.settle(worst, cost)

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(spend, range(5)))
    assert 9.5 <= at_stake[0] <= peak[0] <= 10.0 + 1e-9


def test_far_from_the_cap_few_requests_wait_for_the_storage(attempt):
    account = FolderAccount(own := attempt())
    for _ in range(5000):
        assert account.reserve(0.01, 1000.0)
        account.settle(0.01, 0.001)
    assert len(list((own.folder / "runs" / "1" / "spent").iterdir())) < 10


def test_turns_never_overlap(attempt):
    inside, most = [], []

    def take_turns(own):
        for _ in range(3):
            with own.turn("rows"):
                inside.append(own)
                time.sleep(0.01)
                most.append(len(inside))
                inside.remove(own)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(take_turns, [attempt() for _ in range(3)]))
    assert most == [1] * 9


def test_a_killed_tasks_turn_ends_when_it_falls_silent(attempt, set_limits):
    killed, retry, order = attempt(), attempt(), []

    def take_turn():
        with retry.turn("rows"):
            order.append("retry")

    with killed.turn("rows"), ThreadPoolExecutor(1) as pool:
        taking = pool.submit(take_turn)
        time.sleep(0.5)
        order.append("killed")
        killed.close()
        set_limits(SILENCE_SECONDS=1.5)
        taking.result(timeout=120)
    assert order == ["killed", "retry"]
