"""The real client on a clock that jumps, so that an hour of waiting takes a moment."""

import asyncio
import random
import selectors

from rowpack.exchange import Backend, Message, Reply, Request, Tokens, Traits
from rowpack.providers.dialects.failures import allowances, classify

REQUEST = Request((Message("user", "hello"),), answer_tokens=50)


class JumpingClock(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting, and nothing will wake one"
        self.now += timeout and timeout + 1e-6
        return []


def simulate(main):
    """The result of `await main()`."""
    clock = JumpingClock()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    random.seed(0)  # the client's jitter
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(main())


def now():
    return asyncio.get_running_loop().time() - 1000.0


def refusal(status, headers=None, body=None):
    headers = headers or {}
    return Reply(failure=classify(status, headers, body), allowances=allowances(headers))


class Scripted(Backend):
    """Answers with `await script(request, number)`."""

    label = "scripted"
    traits = Traits()

    def __init__(self, script, price=None):
        self.script, self.price = script, price
        self.times = []

    def identity(self):
        return {}

    def cost(self, tokens, *, batch=False):
        return self.price and self.price.cost(tokens, batch=batch)

    def body(self, request):
        return {}

    async def send(self, request):
        self.times.append(now())
        return await self.script(request, len(self.times) - 1)


class Limited(Scripted):
    """A provider behind one of `standins.limited`'s limits, with latency that varies by half.

    `jitter` is the mean of a further delay on the way there, and of another on the way back.
    `storm` is a start, an end, and the status that every request gets between them.
    """

    def __init__(self, limit, latency, seed=0, jitter=0.0, storm=(0, 0, 429)):
        super().__init__(self.answer)
        self.limit, self.latency, self.chance = limit, latency, random.Random(seed)
        self.jitter, self.storm = jitter, storm
        self.accepted, self.refused = [], []

    def delay(self):
        return self.jitter and self.chance.expovariate(1 / self.jitter)

    async def answer(self, request, number):
        await asyncio.sleep(self.latency * self.chance.uniform(0.005, 0.015) + self.delay())
        start, end, status = self.storm
        if start < now() < end:
            return refusal(status)
        accepted, headers = self.limit.admit(now())
        (self.accepted if accepted else self.refused).append(now())
        if not accepted:
            await asyncio.sleep(self.latency * 0.01 + self.delay())
            return refusal(429, headers)
        await asyncio.sleep(self.latency * self.chance.uniform(0.5, 1.5))
        self.limit.finish()
        return Reply("yes", tokens=Tokens(100, 10), allowances=allowances(headers))


async def drive(caller, calls=float("inf"), seconds=None, request=REQUEST):
    """Keep `window` calls going, as the runner does. Returns replies, and errors as values."""
    if seconds:
        asyncio.get_running_loop().call_later(seconds, caller.stop)
    results, running, started = [], set(), 0
    changed = asyncio.Event()

    def done(task):
        running.remove(task)
        results.append(task.exception() or task.result())
        changed.set()

    async with caller:
        while running or (started < calls and not caller.stopped):
            while len(running) < caller.window and started < calls and not caller.stopped:
                running.add(task := asyncio.create_task(caller.call(request)))
                task.add_done_callback(done)
                started += 1
            changed.clear()
            await changed.wait()
    return results
