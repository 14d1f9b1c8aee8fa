import _thread
import asyncio
import threading
import time

import pytest

from rowpack import ArgumentTypeError, Interrupted
from rowpack.concurrency import afan_out, fan_out


def on_a_loop(items, worker, *args, **options):
    async def call(item, index):
        return await asyncio.to_thread(worker, item, index)

    return asyncio.run(afan_out(items, call, *args, **options))


@pytest.fixture(params=[fan_out, on_a_loop])
def fan(request):
    return request.param


def states(outcomes):
    return ["ok" if o.ok else "skipped" if o.skipped else "failed" for o in outcomes]


def test_outcomes_are_in_input_order_whichever_ends_first(fan):
    done = [threading.Event() for _ in range(4)]
    done[3].set()

    def worker(item, index):
        assert done[index + 1].wait(5)
        done[index].set()
        return item * 2

    outcomes = fan(iter("abc"), worker)
    assert [(o.index, o.value) for o in outcomes] == [(0, "aa"), (1, "bb"), (2, "cc")]


@pytest.mark.parametrize(("given", "width"), [(None, 4), (0, 4), (-1, 4), (1, 1), (3, 3)])
def test_exactly_the_concurrency_is_used(fan, given, width):
    together, running, widths = threading.Barrier(width, timeout=5), set(), []

    def worker(item, index):
        running.add(index)
        together.wait()
        time.sleep(0.005)
        widths.append(len(running))
        together.wait()
        running.remove(index)

    assert states(fan(range(12), worker, given)) == ["ok"] * 12
    assert max(widths) == width


def test_a_failure_touches_only_its_item(fan):
    outcomes = fan([1, 0, 2], lambda item, index: 1 / item, 1)
    assert states(outcomes) == ["ok", "failed", "ok"]
    assert isinstance(outcomes[1].error, ZeroDivisionError)


def test_a_stop_skips_the_rest_and_keeps_running_work(fan):
    stopped = threading.Event()

    def worker(item, index):
        if index == 1:
            raise KeyError
        assert stopped.wait(5)
        return "kept"

    outcomes = fan(range(4), worker, 2, lambda error: stopped.set() or True)
    assert states(outcomes) == ["ok", "failed", "skipped", "skipped"]
    assert outcomes[0].value == "kept"
    assert outcomes[2].error.code == "aborted"
    assert "stopped after a failure" in str(outcomes[2].error)


def test_cancelling_lets_running_work_finish(fan):
    cancel = threading.Event()

    def worker(item, index):
        return cancel.set() if index == 1 else cancel.wait(5)

    outcomes = fan(range(4), worker, 2, cancel=cancel)
    assert states(outcomes) == ["ok", "ok", "skipped", "skipped"]
    assert outcomes[0].value is True
    assert "cancelled" in str(outcomes[3].error)
    assert states(fan(range(2), worker, cancel=cancel)) == ["skipped"] * 2


def test_a_broken_stop_rule_stops_and_loses_nothing(fan):
    outcomes = fan([1, 0, 2], lambda item, index: 1 / item, 1, lambda error: error.code)
    assert states(outcomes) == ["ok", "failed", "skipped"]
    assert "stop_on raised AttributeError" in outcomes[1].error.__notes__[0]


def test_no_items(fan):
    assert fan([], print) == []


def test_ctrl_c_waits_and_hands_back_the_outcomes():
    cancel = threading.Event()

    def worker(item, index):
        time.sleep(0.05)
        _thread.interrupt_main()
        return cancel.wait(5)

    with pytest.raises(Interrupted) as caught:
        fan_out(range(3), worker, 1, cancel=cancel)
    assert states(caught.value.partial) == ["ok", "skipped", "skipped"]
    assert caught.value.partial[0].value is True


@pytest.mark.parametrize(("cancels", "expected"), [(1, [0, 1]), (2, [])])
def test_a_cancelled_task_finishes_running_work_unless_cancelled_again(cancels, expected):
    finished = []

    async def main():
        release = asyncio.Event()

        async def worker(item, index):
            await release.wait()
            finished.append(index)

        task = asyncio.create_task(afan_out(range(9), worker, 2))
        for _ in range(cancels):
            await asyncio.sleep(0.01)
            task.cancel()
        await asyncio.sleep(0.01)
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert finished == expected


@pytest.mark.parametrize(
    "arguments",
    [(3, print), ([1], None), ([1], print, "4"), ([1], print, 1, 1), ([1], asyncio.sleep)],
)
def test_arguments_of_the_wrong_kind(arguments):
    with pytest.raises(ArgumentTypeError):
        fan_out(*arguments)
