"""The client's own CPU time, beside bare httpx and the official OpenAI SDK.

    python benches/overhead.py [--requests 3000] [--rounds 3]

The server is on loopback, in another process. Each contender runs in a fresh process, warms up,
and is then timed over its whole job, all threads counted. Contenders take turns, and the median
round is shown. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Pipe, get_context

PROMPT = "Is this review positive or negative?\n{text}"
WORDS = "the parcel came late but staff were kind and price fair so I would order again"
ROW = re.compile(r"<row_(\d+)>\s*review (\d+)")
LATENCIES = {"none": (0.0, 0.0), "100-400 ms": (0.1, 0.4)}
PACK = 20


def label(number):
    return "positive" if int(number) % 3 else "negative"


def reviews(count):
    chance, words = random.Random(0), WORDS.split()
    return [f"review {i}: {' '.join(chance.choices(words, k=30))}" for i in range(count)]


def respond(body):
    prompt = json.loads(body)["messages"][-1]["content"]
    blocks = [f"<row_{i}>{label(number)}</row_{i}>" for i, number in ROW.findall(prompt)]
    text = "\n".join(blocks) or label(re.search(r"review (\d+)", prompt)[1])
    message = {"role": "assistant", "content": text}
    reply = {
        "id": "reply",
        "object": "chat.completion",
        "created": 0,
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 60, "completion_tokens": 2, "total_tokens": 62},
    }
    content = json.dumps(reply).encode()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(content) + content


def serve(latency, announce):
    async def converse(reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                if head.startswith(b"GET"):  # rowpack asks a server what it is
                    writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                    continue
                size = int(re.search(rb"(?i)content-length: *(\d+)", head)[1])
                reply = respond(await reader.readexactly(size))
                await asyncio.sleep(random.uniform(*latency))
                writer.write(reply)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def main():
        server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=1024)
        announce.send(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
        await server.serve_forever()

    asyncio.run(main())


async def eight_at_once(ask, texts):
    answers, todo = [None] * len(texts), enumerate(texts)

    async def work():
        for index, text in todo:
            answers[index] = await ask([{"role": "user", "content": PROMPT.format(text=text)}])

    await asyncio.gather(*(work() for _ in range(8)))
    return answers


def bare_httpx(url):
    import httpx

    async def main(texts):
        async def ask(messages):
            reply = await client.post(
                "/chat/completions", json={"model": "m", "messages": messages}
            )
            return reply.json()["choices"][0]["message"]["content"]

        async with httpx.AsyncClient(base_url=url, trust_env=False, verify=context) as client:
            return await eight_at_once(ask, texts)

    context = httpx.create_ssl_context()
    return lambda texts: asyncio.run(main(texts))


def openai_sdk(url):
    import openai

    async def main(texts):
        async def ask(messages):
            reply = await client.chat.completions.create(model="m", messages=messages)
            return reply.choices[0].message.content

        async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
            return await eight_at_once(ask, texts)

    return lambda texts: asyncio.run(main(texts))


def pipeline(url, rows_per_prompt):
    import pyarrow as pa

    import rowpack

    model = rowpack.Model("m", base_url=url)
    choices = ["positive", "negative"]
    job = rowpack.Job(
        PROMPT, model=model, choices=choices, rows_per_prompt=rows_per_prompt, wire="tags"
    )

    def run(texts):
        table = job.run(pa.table({"text": texts}), concurrency=256, progress=False).table
        return table["answer"].to_pylist()

    return run


def cpu_per_row(contender, rows, *arguments):
    run, texts = contender(*arguments), reviews(rows)
    run(texts[:8])
    started = time.process_time()
    answers = run(texts)
    seconds = time.process_time() - started
    assert answers == [label(number) for number in range(rows)]
    return seconds / rows


def compare(latency, requests, rounds):
    """Median CPU seconds per row, by contender."""
    context = get_context("spawn")
    ours, theirs = Pipe()
    server = context.Process(target=serve, args=(latency, theirs), daemon=True)
    server.start()
    url = ours.recv()
    # At eight in flight, latency would make the full count take minutes.
    few = requests // 8 if any(latency) else requests
    contenders = {
        "httpx": (bare_httpx, few, url),
        "sdk": (openai_sdk, few, url),
        "single": (pipeline, requests, url, 1),
        "packed": (pipeline, requests * PACK // 2, url, PACK),
    }
    times = {name: [] for name in contenders}
    try:
        for _ in range(rounds):
            for name, arguments in contenders.items():
                with ProcessPoolExecutor(1, context) as fresh:
                    times[name].append(fresh.submit(cpu_per_row, *arguments).result())
    finally:
        server.terminate()
    return {name: statistics.median(each) for name, each in times.items()}


def import_seconds(modules, rounds=9):
    code = "import time; t = time.process_time(); import {}; print(time.process_time() - t)"
    times = [
        [float(subprocess.check_output([sys.executable, "-c", code.format(m)])) for m in modules]
        for _ in range(rounds)
    ]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def report(title, ours, theirs, target):
    ratio = ours / theirs
    figures = f"{ours * 1e3:8.3f} ms {theirs * 1e3:8.3f} ms {ratio:7.3f} {target:7.2f}"
    print(f"{title:<58}{figures}{'' if ratio <= target else '  MISSED'}", flush=True)
    return ratio <= target


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{'':<58}{'rowpack':>11} {'peer':>11} {'ratio':>7} {'target':>7}")
    met = []
    for name, latency in LATENCIES.items():
        cpu = compare(latency, options.requests, options.rounds)
        print(f"Latency: {name}")
        title = "  per request, 256 in flight; httpx with 8"
        met.append(report(title, cpu["single"], cpu["httpx"], 1.6))
        title = f"  per row, {PACK} to a request; OpenAI's SDK with 1"
        met.append(report(title, cpu["packed"], cpu["sdk"], 0.1))
    met.append(report("import rowpack; import httpx", *import_seconds(["rowpack", "httpx"]), 1))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
