"""How time and memory grow with a document's length, and with a folder's size.

    python benches/documents.py

Each size runs in its own process: split, a checked quote and combine, with a function as the model.
"""

import random
import re
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import rowpack

#: Documents, and the words in each.
SIZES = [(1, 100_000), (1, 1_000_000), (1_000, 300), (10_000, 300)]


def quoting(messages):
    def answer(row):
        return f"<war>true</war><proof>{row[-40:]}</proof>"

    user = messages[-1]["content"]
    rows = re.findall(r"<row_(\d+)>\n(.*?)\n</row_", user, re.DOTALL)
    return "\n".join(f"<row_{n}>{answer(row)}</row_{n}>" for n, row in rows) or answer(user)


def write_folder(folder, documents, words):
    draw = random.Random(0)
    known = ["".join(draw.choices("etaoinshrd", k=draw.randint(2, 8))) for _ in range(5000)]
    for number in range(documents):
        with open(folder / f"{number}.txt", "w", encoding="utf-8") as file:
            for sentence in range(1, words // 20 + 1):
                file.write(" ".join(draw.choices(known, k=20)).capitalize())
                file.write(". " if sentence % 5 else ".\n\n")


def measure(documents, words):
    warnings.simplefilter("ignore")
    job = rowpack.Job(
        "Is war mentioned?\n{text}",
        rowpack.Model(quoting, version="1"),
        tags={"war": bool, "proof": "quote"},
        split=8000,
        combine={"war": "any", "proof": "first"},
    )
    with tempfile.TemporaryDirectory() as name:
        write_folder(Path(name), documents, words)
        start = time.process_time()
        run = job.run(name, output=Path(name, "out.parquet"), audit=0)
        seconds = time.process_time() - start
    assert run.answered == run.rows
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return run.rows, seconds, peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def main():
    print("| Documents | Words in each | Pieces | CPU | Peak memory |\n|--:|--:|--:|--:|--:|")
    for documents, words in SIZES:
        with ProcessPoolExecutor(1) as pool:
            pieces, seconds, peak = pool.submit(measure, documents, words).result()
        print(f"| {documents:,} | {words:,} | {pieces:,} | {seconds:.1f} s | {peak:.0f} MiB |")


if __name__ == "__main__":
    main()
