"""Tool calls, several choices, other tools' logs, and the hint for any other file."""

import json
import shlex
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowpack
from reparse.test_batch_folders import answers, candidates, chat, jsonl, output_line, request_line

CASES = Path(__file__).parent / "cases/stored-replies"
GOOD, NONE, INPUT = ["good", "bad"], [None, None], ["Lovely.", "Broken."]
EXPECTED = {
    "bedrock-claude.jsonl.out": {
        "mood": [*GOOD, "good", None, *NONE],
        "id": ["r1", "r1", "r2", "r2", "r3", "r3"],
        "input": INPUT * 3,
        "finish": ["stop", "stop", "length", "length", *NONE],
        "error": [*NONE, *NONE, "bad request", "bad request"],
        "input_tokens": [9, None, 9, None, *NONE],
    },
    "bedrock-nova.jsonl.out": {"input": INPUT, "finish": ["stop"] * 2, "output_tokens": [7, None]},
    "curator.jsonl": {"id": ["c", "c"], "input": INPUT, "input_tokens": [9, None]},
    "litellm.jsonl": {
        "mood": GOOD + NONE,
        "id": ["l1", "l1", "l2", "l2"],
        "error": [*NONE, "RateLimitError", "RateLimitError"],
    },
    "llmr-audit-log.jsonl": {
        "mood": GOOD + NONE,
        "error": [*NONE, "slow down", "slow down"],
        "output_tokens": [7, None, *NONE],
    },
    "markdown-table.jsonl": {},
    "ollama.jsonl": {"finish": ["stop"] * 2, "input_tokens": NONE, "output_tokens": [7, None]},
    "opentelemetry.jsonl": {},
    "tool-call-anthropic.jsonl": {"mood": GOOD * 2, "finish": ["stop"] * 4},
    "tool-call-openai.jsonl": {},
    "two-choices.jsonl": {
        "mood": [*GOOD, "bad", "bad"],
        "reply": [0, 0, 1, 1],
        "choice": [0, 0, 1, 1],
        "input_tokens": [9, None, *NONE],
    },
}


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_each_is_read_with_no_column(name, reparse):
    Path("logs").mkdir()
    shutil.copy(CASES / name, "logs")
    columns, done = reparse("logs --tags mood" + " --wire lines" * ("markdown" in name))
    expected = {"mood": GOOD} | EXPECTED[name]
    assert {name: columns[name] for name in expected} == expected
    assert done.status == (3 if None in columns["mood"] else 0) and "damaged" not in done.stderr


def test_the_calls_of_every_dialect(save, reparse):
    call = {"type": "function_call", "arguments": '{"v": "a"}'}
    search = {"type": "server_tool_use", "input": {"v": "no"}}
    old = {"choices": [{"message": {"content": "Saving.", "function_call": call}}]}
    gemini = {"candidates": [{"content": {"parts": [{"functionCall": {"args": {"v": "a"}}}]}}]}
    message = {"type": "message", "content": [search, {"type": "text", "text": '{"v": "a"}'}]}
    save(jsonl({"object": "response", "output": [call]}, old, gemini, message), "in.jsonl")
    assert reparse("in.jsonl --unpacked --fields v")[0]["v"] == ["a"] * 4


def test_a_second_choice_is_no_second_reply_to_its_request(save, reparse):
    body = candidates(answers("a"))
    body["candidates"].append({"content": {"parts": [{"text": answers("b")}]}})
    save(jsonl({"key": "k", "response": body}), "got.jsonl")
    save(jsonl(request_line("k", rowpack.pack(["x"]))), "sent.jsonl")
    columns, done = reparse("got.jsonl --requests sent.jsonl")
    assert (columns["text"], columns["input"], done.status) == (["a", "b"], ["x", "x"], 0)


@pytest.mark.parametrize("name", ["in.jsonl", "in.csv", "in.parquet"])
@pytest.mark.parametrize("spell", [json.dumps, lambda body: body])
def test_a_column_that_holds_whole_replies(name, spell, convert, reparse):
    convert({"id": ["lost", "a"], "raw": [None, spell(chat(answers("x", "y"), "length"))]}, name)
    columns, _ = reparse(f"{name} --column raw --m 2")
    assert (columns["text"][:3], columns["id"]) == ([*NONE, "x"], ["lost", "lost", "a", "a"])
    assert (columns["finish"][2], columns["output_tokens"]) == ("length", [*NONE, 4, None])


PROMPT, REPLY = "A long prompt. " * 9 + answers("the row"), answers("yes")
TURNS = [{"role": "user", "content": PROMPT}, {"role": "assistant", "content": REPLY}]


@pytest.mark.parametrize(
    "line",
    [
        {"text": PROMPT, "answer": REPLY},
        {"modelInput": {"text": PROMPT}, "said": REPLY},
        {"messages": TURNS},
        {"attributes": {"gen_ai.prompt.0.content": PROMPT, "gen_ai.it/s.0.content": REPLY}},
        {"span": {"llm.input": PROMPT, "llm.messages": json.dumps(TURNS)}},
        {"user prompt": PROMPT, "the model's words": REPLY},
    ],
)
def test_the_hint_works_when_pasted(line, save, command):
    save(jsonl(line), "in.jsonl")
    hint = command("reparse", "in.jsonl").stderr.split("The likeliest is ")[1]
    done = command("reparse", "in.jsonl", *shlex.split(hint))
    assert (done.status, done.stdout.splitlines()[1]) == (0, b"0,1,true,yes,")


def test_no_hint_is_better_than_a_wrong_one(save, command):
    save(jsonl({"a": PROMPT, "b": REPLY}), "in.jsonl")
    assert "not the prompt: --column a or --column b" in command("reparse", "in.jsonl").stderr
    save(jsonl({"prompt": PROMPT, "reply": None}), "in.jsonl")
    assert command("reparse", "in.jsonl").stderr.endswith("with --column NAME.\n")


@pytest.mark.parametrize(
    ("system", "user", "rows"),
    [
        ("1 sample\n2 sample\n3 sample", "1 a\\nb\n2 c", ["a\nb", "c"]),
        ("Like:\n1 x\n2 y\n3 z\n\nThere are 2 items.\n\n1 a\n2 b", "Answer.", ["a", "b"]),
        ("", "Every item starts with: Is \nEvery item ends with: ?\n1 a\n2 b", ["Is a?", "Is b?"]),
        ("", "1 a\n2 b\nReply as <row_1>good</row_1>", ["a", "b"]),
        ("", "Scale:\n1 bad\n2 fair\n3 good\n<row_1>a</row_1><row_2>b</row_2>", ["a", "b"]),
        ("Scale:\n1 bad\n2 good", "Rate it.", ["Rate it."]),
        ("", "<row_1>a</row_1>\nReply as <row_1>label</row_1>", ["a"]),
        ("", "<row_1>a</row_1> As <row_1><v>...</v></row_1><row_2><v>...</v></row_2>", ["a"]),
        ("", "1 a\n2 b\n\nReply like this:\n1 good\n2 bad\n3 bad", ["a", "b"]),
        ("", "1 a\n2 b\n\nUse:\n1 3\n2 1", ["a", "b"]),
        ("", "Example:\n1 a\n2 b\n\n1 42\n2 17", ["42", "17"]),
        ("", "<row_1>a</row_1><row_2>b</row_2> Like: <row_1>c</row_1><row_2>d</row_2>", ["a", "b"]),
        ("", "Rate:\n1 a\n2 b\nReply as <row_1>c</row_1><row_2>d</row_2>", ["a", "b"]),
        ("", "1. Read it\n2. Rate it", ["1. Read it\n2. Rate it"]),
        ("", "Is it? Reply as <row_1>label</row_1>", ["Is it? Reply as <row_1>label</row_1>"]),
    ],
)
def test_the_rows_of_a_request(system, user, rows, save, reparse):
    save(jsonl(request_line("a", user, system)), "sent.jsonl")
    save(jsonl(output_line("a", chat(answers(*"xy"[: len(rows)])))), "got.jsonl")
    columns, done = reparse("got.jsonl --requests sent.jsonl")
    assert (columns["input"], done.status) == (rows, 0)


@pytest.mark.parametrize(
    "rows", ["1 a\n2 b\n3 c", "1. a\n2. b\n3. c", "Rate:\n1) a\n2) b\n3) c\n\nFormat:\n1) p\n2) q"]
)
def test_requests_and_replies_in_lines(rows, save, reparse):
    save(jsonl(request_line("a", rows)), "sent.jsonl")
    save(jsonl(output_line("a", chat("1 x\n2 y"))), "got.jsonl")
    columns, _ = reparse("got.jsonl --requests sent.jsonl --wire lines")
    assert (columns["input"], columns["found"]) == (["a", "b", "c"], [True, True, False])


@pytest.mark.parametrize("flags", ["--m 2", "--marker Q{n}:"])
def test_a_scale_is_not_the_rows_of_a_request_in_another_format(flags, save, reparse):
    save(jsonl(request_line("a", "1 bad\n2 fair\n3 good\nQ1: a\nQ2: b")), "sent.jsonl")
    reply = answers(1, 2) if flags == "--m 2" else "Q1: 1\nQ2: 2"
    save(jsonl(output_line("a", chat(reply))), "got.jsonl")
    columns, done = reparse(f"got.jsonl --requests sent.jsonl {flags}")
    assert (columns["input"], columns["text"], done.status) == (NONE, ["1", "2"], 0)


def test_an_unclosed_quote_counts_all_that_it_swallows(save, reparse):
    save("text\n" + "\n".join('"' * (n == 3) + answers(n) for n in range(10)))
    _, done = reparse("in.csv --column text --m 1")
    assert "Line 5 of in.csv opens a quote" in done.stderr
    assert done.status == 3 and "Skipped 7 damaged lines" in done.stderr


def test_a_cut_answer_is_a_problem(save, reparse):
    save(jsonl(chat("Whole."), chat("Half of an ans", "length")), "in.jsonl")
    columns, done = reparse("in.jsonl --unpacked")
    assert (columns["text"], done.status) == (["Whole.", None], 3)
    assert columns["problem"][0] is None and "cut" in columns["problem"][1]


@pytest.mark.parametrize(
    ("finish", "limit", "problem"),
    [
        ("stop", 5, None),
        ("null", 5, None),
        ("stop", 4, "the reply was cut off"),
        ("tired", 5, "the reply was cut off"),
        ("content_filter", 5, "the model or its content filter refused"),
    ],
)
def test_an_ending_is_judged_as_in_a_run(finish, limit, problem, save, reparse):
    body = {"messages": [{"role": "user", "content": "Go."}], "max_tokens": limit}
    save(jsonl({"custom_id": "a", "body": body}), "sent.jsonl")
    save(jsonl(output_line("a", chat("Four tokens", finish))), "got.jsonl")
    columns, done = reparse("got.jsonl --requests sent.jsonl --unpacked")
    assert (columns["problem"], done.status) == ([problem], 3 if problem else 0)
    assert columns["text"] == [None if problem else "Four tokens"]


def test_the_one_typed_value_needs_no_tag(save, reparse):
    replies = ["Yes, they match.", "<match>no</match>", "Maybe.", "<other>yes</other>"]
    save(jsonl(*map(chat, replies)), "in.jsonl")
    columns, _ = reparse("in.jsonl --unpacked --tags match:bool")
    assert columns["match"] == [True, False, None, None]
    assert reparse("in.jsonl --unpacked --tags match:bool,sure:bool")[0]["match"][0] is None


def test_two_objects_that_disagree_are_not_valid(save, reparse):
    replies, schema = ['{"n": 1} or {"n": 2}', '{"n": 1}'], {"properties": {"n": {}}}
    save(jsonl(*map(chat, replies)), "in.jsonl")
    save(json.dumps(schema), "schema.json")
    columns, _ = reparse("in.jsonl --unpacked --schema schema.json")
    assert columns["valid"] == [False, True] and "disagree" in columns["error"][0]
    assert rowpack.validate_column(replies, schema)["valid"].to_pylist() == [False, True]


def test_tags_asked_of_a_tool_call_get_a_hint(save, reparse):
    call = {"function": {"arguments": '{"mood": "good"}'}}
    save(jsonl({"choices": [{"message": {"tool_calls": [call]}}]}), "in.jsonl")
    assert "Pass --fields NAMES" in reparse("in.jsonl --unpacked --tags mood")[1].stderr


def test_a_batch_saved_as_nested_parquet(reparse):
    got = [output_line(id, chat(answers(*id))) for id in ("xy", "z")]
    sent = [request_line(id, rowpack.pack([*id.upper()])) for id in ("z", "xy")]
    pq.write_table(pa.Table.from_pylist(got), "got.parquet")
    pq.write_table(pa.Table.from_pylist(sent), "sent.parquet")
    columns, done = reparse("got.parquet --requests sent.parquet")
    assert (columns["text"], columns["input"], done.status) == ([*"xyz"], [*"XYZ"], 0)


def test_a_guessed_m_that_differs_is_a_problem(save, reparse, small_batches):
    save(jsonl(*(chat(answers(*"abc"[:m])) for m in (2, 3, 3, 3))), "in.jsonl")
    columns, done = reparse("in.jsonl")
    assert list(map(bool, columns["problem"])) == [True] * 2 + [False] * 9
    assert (done.status, columns["text"]) == (3, list("ab" + "abc" * 3))
    with pytest.warns(UserWarning, match="`problem`"):
        assert rowpack.reparse_files("in.jsonl").read_all().to_pydict() == columns
