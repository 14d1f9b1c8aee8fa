"""`recovery.jsonl`: the machine alone on every scenario, and a whole run on those with no error."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import pytest

import rowpack
from rowpack.exchange import Failure, Reply
from standins.chat import ChatServer, Text
from standins.sized import pack_queue

VECTORS = Path(__file__).parents[1] / "vectors" / "recovery.jsonl"
SCENARIOS = [json.loads(line) for line in VECTORS.read_text("utf-8").splitlines()]
EXACT = [each for each in SCENARIOS if "diverges" not in each]
FORMS = {
    "plain": {},
    "tags": {"tags": ["v"]},
    "structured": {"schema": {"type": "object", "properties": {"v": {"type": "string"}}}},
}
KINDS = {"param": "bad_request"}


def by_name(scenarios):
    return pytest.mark.parametrize("scenario", scenarios, ids=lambda each: each["name"])


class Scripted:
    """The model that the vectors' README describes."""

    def __init__(self, scenario):
        self.rules, self.mode = scenario["fault"], scenario["mode"]
        self.attempts = Counter()

    def reply(self, rows):
        self.attempts.update(rows)
        rule = next((rule for rule in self.rules if self.holds(rule, rows)), {})
        if error := rule.get("error"):
            kind = KINDS.get(error["kind"], error["kind"])
            return Reply(
                failure=Failure(kind, error["message"], error["status"], error.get("code"))
            )
        text = rule.get("reply", self.write(rule, rows))
        text = f"```\n{text}\n```" if rule.get("fence") else text
        finish = rule.get("finish", "stop").replace("filter", "refusal")
        return Reply(text[: max(len(text) - rule.get("cut", 0), 0)], finish)

    def holds(self, rule, rows):
        return (
            rule.get("min_size", 0) <= len(rows) <= rule.get("max_size", math.inf)
            and rule.get("has_row", rows[0]) in rows
            and self.attempts[rows[0]] <= rule.get("max_attempt", math.inf)
        )

    def write(self, rule, rows):
        def answer(g):
            forms = {"plain": "{}", "tags": "<v>{}</v>", "structured": '"v":"{}"'}
            return forms[self.mode].format(f"ans {g}{rule.get('suffix', '')}")

        m = len(rows)
        if m == 1:
            return f"{{{answer(rows[0])}}}" if self.mode == "structured" else answer(rows[0])
        pairs = [
            (i, g)
            for i, g in enumerate(rows, start=1)
            if i <= rule.get("keep_first", m)
            and g not in rule.get("drop_rows", ())
            and not {i, i - m - 1} & set(rule.get("drop_pos", ()))
        ]
        pairs = pairs[::-1] if rule.get("reverse") else pairs
        pairs += [(m + 1, 0), (1, 0)] if rule.get("extra") else []
        if self.mode == "structured":
            return '{"results":[' + ",".join(f'{{"row":{i},{answer(g)}}}' for i, g in pairs) + "]}"
        return "\n".join(
            f"<row_{i}>" * (2 if g in rule.get("stutter_rows", ()) else 1)
            + answer(g)
            + ("" if g in rule.get("unclosed_rows", ()) else f"</row_{i}>")
            for i, g in pairs
        )


def run_machine(scenario):
    n, model = scenario["n"], Scripted(scenario)
    job = rowpack.Job(
        "{x}",
        str,
        rows_per_prompt=scenario["rows_per_prompt"] or math.inf,
        recovery=scenario["policy"],
        renumber_guard=False,
        **FORMS[scenario["mode"]],
    )
    _, queue = pack_queue(job, [f"item {g}" for g in range(1, n + 1)])
    calls = {}
    while pack := queue.next_pack():
        calls[pack.id] = [row + 1 for row in pack.rows]
        queue.settle(pack, model.reply(calls[pack.id]), blame_rows=True)
    assert queue.done
    return calls, [queue.verdicts[row] for row in range(n)]


def comparable(text, scenario):
    return json.loads(text) if text and scenario["mode"] == "structured" else text


@by_name(EXACT)
def test_the_machine_makes_the_expected_calls_and_answers(scenario):
    calls, verdicts = run_machine(scenario)
    expected = scenario["expected"]
    assert calls == {call["id"]: call["rows"] for call in expected["calls"]}
    texts = [verdict if isinstance(verdict, str) else None for verdict in verdicts]
    assert [comparable(text, scenario) for text in texts] == [
        comparable(row["text"], scenario) for row in expected["rows"]
    ]


@by_name([each for each in EXACT if not any("error" in rule for rule in each["fault"])])
def test_a_run_records_the_expected_diagnostics(scenario):
    model = Scripted(scenario)

    def answer(seen):
        reply = model.reply([int(g) for g in re.findall(r"item (\d+)", seen.user)])
        return Text(reply.text, reply.finish)

    with ChatServer(answer) as server:
        rows = rowpack.mutate(
            [{"x": f"item {g}"} for g in range(1, scenario["n"] + 1)],
            "{x}",
            model=rowpack.Model("m", base_url=server.url),
            rows_per_prompt=scenario["rows_per_prompt"] or math.inf,
            recovery=scenario["policy"],
            **FORMS[scenario["mode"]],
            **dict.fromkeys(["fields", "renumber_guard", "hoist", "dedupe"], False),
            diagnostics=True,
        )
    assert len(server.requests) == len(scenario["expected"]["calls"])
    for row, expected in zip(rows, scenario["expected"]["rows"], strict=True):
        assert comparable(row["answer"], scenario) == comparable(expected["text"], scenario)
        assert [row[f"answer_{name}"] for name in ("ok", "finish", "rowpack", "rpn", "rpi")] == [
            expected[name]
            for name in ("success", "finish_reason", "rowpack_id", "rows_per_prompt", "rowpack_row")
        ]


@by_name([each for each in SCENARIOS if "diverges" in each])
def test_the_originals_faults_are_not_kept(scenario):
    calls, verdicts = run_machine(scenario)
    expected = scenario["expected"]
    texts = [comparable(v, scenario) if isinstance(v, str) else None for v in verdicts]
    original = [comparable(row["text"], scenario) for row in expected["rows"]]
    assert (len(calls), texts) != (len(expected["calls"]), original)
    for g, verdict in enumerate(verdicts, start=1):
        assert not isinstance(verdict, str) or re.findall(r"ans (\d+)", verdict) == [str(g)]
