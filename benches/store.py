"""What the store costs, and how the command's time and memory grow with the rows.

    python benches/store.py [--rows 5000000] [--only cpu|scale]

The server is on loopback, in another process. Times are the client's CPU seconds, all threads
counted. The exit status is 1 if a target is missed. Peak memory needs Linux or macOS.
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from multiprocessing import Pipe, get_context
from pathlib import Path

from overhead import PROMPT, label, reviews, serve

MEGABYTE = 1e6
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@contextmanager
def server():
    ours, theirs = Pipe()
    process = get_context("spawn").Process(target=serve, args=((0, 0), theirs), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.terminate()


def store_cpu(url, folder, size, calls=2000, rounds=5):
    import rowpack

    model = rowpack.Model("m", base_url=url)
    job = rowpack.Job(
        PROMPT, model, choices=["positive", "negative"], rows_per_prompt=size, wire="tags"
    )
    table = {"text": reviews(calls * size)}
    job.run({"text": reviews(8)}, store=folder / "warm")

    def seconds(store):
        started = time.process_time()
        assert job.run(table, store=store, concurrency=32).answered == calls * size
        return time.process_time() - started

    pairs = [(seconds(None), seconds(folder / f"{size}-{turn}")) for turn in range(rounds)]
    without, kept = (statistics.median(column) / calls * 1e3 for column in zip(*pairs, strict=True))
    added = statistics.median(kept / without for without, kept in pairs) - 1
    print(f"{size:>3} rows a call: {without:.2f} ms without a store, {kept:.2f} with: {added:+.0%}")
    return added <= 0.25


def command(url, folder, rows):
    """CPU seconds and peak bytes of a run, and of the same command again."""
    source, output = folder / f"{rows}.csv", folder / f"{rows}-out.csv"
    texts = [text.partition(": ")[2][:80] for text in reviews(1000)]
    with source.open("w") as file:
        file.write("id,text\n")
        file.writelines(f"{row},review {row}: {texts[row % 1000]}\n" for row in range(rows))
    arguments = [sys.executable, "-m", "rowpack", "run", source, "-p", PROMPT, "-o", output]
    arguments += ["--choices", "positive,negative", "-k", "100", "-m", "m", "--base-url", url]
    arguments += ["--wire", "tags"]  # which is all that the stand-in reads
    measured = []
    for name in ("run", "again"):
        process = subprocess.Popen(arguments, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * RSS_UNIT
        print(f"{rows:>10,} rows, {name:<6}{seconds:7.1f} s {peak / MEGABYTE:6.0f} MB", flush=True)
        measured.append((seconds, peak))
    with output.open(newline="") as file:
        assert sum(row["answer"] == label(row["id"]) for row in csv.DictReader(file)) == rows
    sizes = [path.stat().st_size / MEGABYTE for path in (source, Path(f"{output}.rowpack"))]
    print(f"{'':>10} input {sizes[0]:,.0f} MB, store {sizes[1]:,.0f} MB")
    return measured[0][0], max(peak for _, peak in measured)


def scale(url, folder, rows):
    (small, _), (large, peak) = command(url, folder, rows // 10), command(url, folder, rows)
    print(f"Ten times the rows take {large / small:.1f} times the time.")
    return peak < 1000 * MEGABYTE and large / small < 12


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--only", choices=["cpu", "scale"])
    options = parser.parse_args()
    met = []
    with server() as url, tempfile.TemporaryDirectory() as folder:
        # Memory first: a child's peak counts what its parent held when it forked.
        if options.only != "cpu":
            met.append(scale(url, Path(folder), options.rows))
        if options.only != "scale":
            met += [store_cpu(url, Path(folder), size) for size in (1, 20)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
