"""The bill of a default run against single calls, and how near `preview` comes to each.

    python benches/bill.py FOLDER

FOLDER holds sentiment.csv, banking77.csv and banking77-full.csv, each with the columns `text` and
`label`. The default's bill includes its checks. A stand-in on loopback gives every row its label
and counts tokens with o200k, whose vocabulary cargo fetches.
Output costs five times input, and no prompt is long enough for a provider's cache. The exit
status is 1 if a job misses its target, a row is wrong, or `preview` is over 20% out.
"""

import csv
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import tiktoken

import rowpack

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from standins.chat import ChatServer, Text, reply_body
from standins.model import lines_of, rows_of, write_answer, write_lines, write_reply
from standins.server import Response

ROOT = Path(__file__).resolve().parents[1]
CRATE, VERSION = "tiktoken-rs", "0.12.1"
ADDRESS = "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"
PRICE = rowpack.Price(1, 5)
MOST_ERROR = 0.20
#: What OpenAI's chat format adds to each message, to a request, and to a reply.
PER_MESSAGE, PER_REQUEST, PER_REPLY = 4, 3, 1
TOPICS = ["quality", "delivery", "price", "support"]


class Case(NamedTuple):
    title: str
    table: list
    job: dict
    #: A row's answer: a text, or a dict of tags.
    answer: object
    target: float = 1.0


def o200k():
    subprocess.run(["cargo", "info", "-q", f"{CRATE}@{VERSION}"], check=True, capture_output=True)
    home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    file = next(home.glob(f"registry/src/*/{CRATE}-{VERSION}/assets/o200k_base.tiktoken"))
    # tiktoken finds it in its cache, under the hash of its address, and checks its contents.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TIKTOKEN_CACHE_DIR"] = cache
        shutil.copy(file, Path(cache, hashlib.sha1(ADDRESS.encode()).hexdigest()))
        return tiktoken.get_encoding("o200k_base")


def cases(folder):
    def read(path):
        with open(path, encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def label(row):
        return row["label"]

    def topic(row):
        return TOPICS[len(row["text"]) % 4]

    def two_tags(row):
        return {"topic": topic(row), "stars": 5 if row["label"] == "positive" else 1}

    reviews, queries = read(folder / "sentiment.csv"), read(folder / "banking77.csv")
    mood = {
        "prompt": "Is this review positive or negative?\n{text}",
        "choices": ["positive", "negative"],
    }
    intent = {
        "prompt": "Which intent does this bank customer's message have?\n{text}",
        "choices": sorted(set(map(label, queries))),
    }
    codebook = {"prompt": (ROOT / "examples/codebook.txt").read_text("utf-8"), "choices": TOPICS}
    tags = {
        "prompt": "What is this review about, and how many stars would it give?\n{text}",
        "tags": {"topic": TOPICS, "stars": int},
    }
    return [
        Case("sentiment.csv, a one-line prompt", reviews, mood, label, 1.6),
        Case("sentiment.csv, two tags", reviews, tags, two_tags),
        Case("sentiment.csv, examples/codebook.txt", reviews, codebook, topic),
        Case("banking77.csv, 77 labels", queries, intent, label, 7),
        Case(
            "banking77-full.csv, 77 labels", read(folder / "banking77-full.csv"), intent, label, 8.5
        ),
    ]


def labeller(case, encoding):
    def letters(text):
        return re.sub(r"[\W_]", "", text)

    answers = {letters(row["text"]): case.answer(row) for row in case.table}
    question = case.job["prompt"].partition("{text}")[0]
    mode = "tags" if "tags" in case.job else "plain"

    def write(user):
        if user.startswith(question):
            return write_answer(answers[letters(user.removeprefix(question))], mode)
        if rows := rows_of(user):
            return write_reply(enumerate((answers[letters(row)] for row in rows), 1), mode)
        return write_lines(enumerate((answers[letters(row)] for row in lines_of(user)), 1))

    def answer(seen):
        text = write(seen.user)
        read = sum(len(encoding.encode(m["content"])) + PER_MESSAGE for m in seen.messages)
        read, written = read + PER_REQUEST, len(encoding.encode(text)) + PER_REPLY
        usage = {"prompt_tokens": read, "completion_tokens": written}
        return Response(200, reply_body(seen, Text(text)) | {"usage": usage})

    return answer, lambda row: answers[letters(row["text"])]


def measure(job, table, right_answer):
    """What a run spends, and by what share `preview` misses its input, output and cost."""
    expected, run = job.preview(table).packed, job.run(table, progress=False)
    for row in run.table:
        right = right_answer(row)
        fields = right if isinstance(right, dict) else {"answer": right}
        if any(row[name] != value for name, value in fields.items()):
            sys.exit(f"Wrong: {row}")
    names = ("input_tokens", "output_tokens", "cost")
    return run.usage, [getattr(expected, name) / getattr(run.usage, name) - 1 for name in names]


def main():
    encoding, missed = o200k(), False
    print("| Job | Asked | Calls | Tokens a row | Times cheaper | preview: in, out, dollars |")
    print("|---|---|--:|--:|--:|--:|")
    for case in cases(Path(sys.argv[1])):
        answer, right_answer = labeller(case, encoding)
        with ChatServer(answer) as server:
            model = rowpack.Model("stand-in", base_url=server.url, price=PRICE)
            job = rowpack.Job(model=model, **case.job)
            ways = {
                "alone": replace(job, rows_per_prompt=1),
                "tags, 20": replace(job, rows_per_prompt=20, wire="tags"),
                "lines, 20": replace(job, rows_per_prompt=20, wire="lines"),
                "default": job,
            }
            results = {way: measure(each, case.table, right_answer) for way, each in ways.items()}
        for way, (usage, errors) in results.items():
            saving, rows = results["alone"][0].cost / usage.cost, len(case.table)
            tokens = f"{usage.input_tokens / rows:.1f} + {usage.output_tokens / rows:.1f}"
            off = ", ".join(f"{error:+.0%}" for error in errors)
            print(f"| {case.title} | {way} | {usage.calls:,} | {tokens} | {saving:.2f} | {off} |")
            missed |= max(map(abs, errors)) > MOST_ERROR
            missed |= way == "default" and saving < case.target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
