"""Providers' batch files as they come. Failed lines are built from the providers' documents."""

import gzip
import json
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import rowpack
from rowpack.parsing import without_thinking
from rowpack.providers.dialects import anthropic, gemini, openai

CASES = Path(__file__).parent / "cases"
ERROR = {"code": "bad", "message": "No."}


def jsonl(*lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def chat(text, reason="stop"):
    choice = {"message": {"content": text}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 4}}


def responses(text):
    parts = [{"type": "output_text", "text": part} for part in (text[:3], text[3:])]
    thinking = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]}
    output = [thinking, {"type": "message", "content": parts}]
    usage = {"input_tokens": 3, "output_tokens": 4}
    return {"object": "response", "status": "completed", "output": output, "usage": usage}


def message(text):
    parts = [{"type": "text", "text": part} for part in (text[:3], text[3:])]
    content = [{"type": "thinking", "thinking": "Hm."}, *parts]
    usage = {"input_tokens": 1, "cache_read_input_tokens": 2, "output_tokens": 4}
    return {"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}


def candidates(text):
    parts = [{"text": "Hm.", "thought": True}, {"text": text[:3]}, {"text": text[3:]}]
    usage = {"promptTokenCount": 3, "candidatesTokenCount": 1, "thoughtsTokenCount": 3}
    first = {"content": {"parts": parts}, "finishReason": "STOP"}
    return {"candidates": [first], "usageMetadata": usage}


def output_line(id, body):
    return {"custom_id": id, "response": {"status_code": 200, "body": body}, "error": None}


def request_line(id, prompt, system="Reply as <row_1>x</row_1><row_2>y</row_2><row_3>z</row_3>"):
    turns = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    return {"custom_id": id, "method": "POST", "body": {"messages": turns}}


def answers(*labels):
    return "".join(f"<row_{n}>{label}</row_{n}>" for n, label in enumerate(labels, 1))


REPLY_SHAPES = {
    "openai": lambda text: output_line("a", chat(text)),
    "think tags": lambda text: output_line("a", chat(f"<think>{answers('no')}</think>\n{text}")),
    "responses": lambda text: output_line("a", responses(text)),
    "anthropic": lambda text: {
        "custom_id": "a",
        "result": {"type": "succeeded", "message": message(text)},
    },
    "gemini": lambda text: {"key": "a", "response": candidates(text)},
    "inline gemini": lambda text: {"metadata": {"key": "a"}, "response": candidates(text)},
    "vertex": lambda text: {"key": "a", "request": {}, "status": "", "response": candidates(text)},
    **{
        f"plain {body.__name__}": lambda text, body=body: {"id": "a", **body(text)}
        for body in (chat, responses, message, candidates)
    },
}


def test_a_folder_of_every_shape(save, reparse):
    lines = [shape(answers(name, "é")) for name, shape in REPLY_SHAPES.items()]
    save(gzip.compress(jsonl(*lines[:5]).encode()), "out/1.jsonl.gz")
    save(jsonl(*lines[5:-2]), "out/2.jsonl")
    save(json.dumps(lines[-2:-1], indent=1), "out/3.json")
    save(json.dumps(lines[-1], indent=1), "out/4.json")
    columns, done = reparse("out --m 2")
    assert columns["text"] == [text for name in REPLY_SHAPES for text in (name, "é")]
    names = ("id", "finish", "error", "choice")
    assert [set(columns[name]) for name in names] == [{"a"}, {"stop"}, {None}, {0}]
    assert columns["input_tokens"] == [3, None] * len(lines)
    assert columns["output_tokens"] == [4, None] * len(lines)
    assert done.status == 0


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ({"custom_id": "a", "response": None, "error": ERROR}, "bad: No."),
        (
            {"custom_id": "a", "response": {"status_code": 400, "body": {"error": ERROR}}},
            "bad: No.",
        ),
        ({"custom_id": "a", "response": {"status_code": 502, "body": "<html>"}}, "HTTP 502"),
        ({"custom_id": "a", "error": {"code": None, "message": {"error": ERROR}}}, "bad: No."),
        (output_line("a", chat("half", "error")), "the model stopped with error"),
        ({"custom_id": "a", "result": {"type": "errored", "error": {"error": ERROR}}}, "bad: No."),
        ({"custom_id": "a", "result": {"type": "expired"}}, "the request ended as expired"),
        ({"key": "a", "error": {"code": 4, "message": "Late."}}, "Late."),
        ({"key": "a", "status": {"code": 4, "message": "Late."}}, "Late."),
        ({"key": "a", "request": {}, "status": "Bad Request", "response": {}}, "Bad Request"),
    ],
)
def test_a_failed_request_is_a_row_with_its_error(line, error, save, reparse):
    columns, done = reparse(f"{save(jsonl(line), 'in.jsonl')} --m 2")
    assert (columns["id"], columns["error"]) == (["a", "a"], [error, error])
    assert columns["text"] == [None, None] and done.status == 3 and "1 failed" in done.stderr


def test_split_text_is_joined_and_thoughts_left_out():
    table = rowpack.reparse_files(CASES / "gemini-parts.jsonl", m=2).read_all()
    assert table["text"].to_pylist() == ["good", "bad", "good", "bad"]


def test_recorded_replies_read_as_a_run_reads_them(shared, save, reparse):
    folder = shared / "data/provider-replies"
    files = sorted(folder.glob("*-chat-*.json"))
    columns, _ = reparse(
        " ".join(save(file.read_bytes(), file.name) for file in files) + " --unpacked --suspect"
    )
    dialects = {"anthropic": anthropic, "gemini": gemini, "vertex": gemini}
    names = ("text", "finish", "input_tokens", "output_tokens")
    for index, file in enumerate(files):
        reply = dialects.get(file.name.split("-")[0], openai).read(json.loads(file.read_bytes()))
        expected = [
            without_thinking(reply.text).strip() or None,
            reply.finish,
            reply.tokens.input,
            reply.tokens.output,
        ]
        assert [columns[name][index] for name in names] == expected, file.name


def test_recorded_batch_lines(shared, save, reparse):
    folder = shared / "data/provider-replies"
    for name in ("anthropic-lines.jsonl", "gemini-line.json", "openai-lines.jsonl"):
        save((folder / name).read_bytes(), f"out/{name}")
    columns, _ = reparse("out --unpacked")
    assert columns["id"] == ["0", "1", "request_1", "0", "1", "2"]
    assert [text[:5] for text in columns["text"]] == [
        "4",
        "Jupit",
        "AI le",
        "Spagh",
        "Sushi",
        "Ramen",
    ]
    assert columns["output_tokens"] == [5, 4, 840, 72, 97, 110]


def test_real_batch_output(shared, command):
    folder = shared / "data/batch-output"
    assert command("reparse", folder / "*.jsonl", "--unpacked", "-o", "out.parquet").status == 0
    table = pq.read_table("out.parquet").to_pydict()
    first, second = (
        list(map(json.loads, (folder / name).read_bytes().splitlines()))
        for name in ("openai.jsonl", "vertex.jsonl")
    )
    texts = [line["response"]["body"]["choices"][0]["message"]["content"] for line in first]
    texts += [line["response"]["candidates"][0]["content"]["parts"][0]["text"] for line in second]
    assert table["text"] == [text.strip() for text in texts]
    prompts = [line["request"]["contents"][0]["parts"][0]["text"] for line in second]
    assert table["input"] == [None] * len(first) + prompts


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
def test_an_unknown_shape_gets_the_likeliest_path(name, convert, command):
    convert({"prompt": ["Longer than the reply is."], "out": [{"said": answers("a")}]}, name)
    done = command("reparse", name, "--m", 1)
    assert done.status == 2 and "--column out.said" in done.stderr


def test_requests_give_m_and_each_rows_text(save, reparse, small_batches):
    packs = {"a": [" 1 < 2\n", "R&D </row_2>"], "b": ["x", "y", "z"], "c": ["p", "q"]}
    parts = [{"type": "text", "text": rowpack.pack(packs["b"])}]
    save(
        jsonl(
            request_line("a", rowpack.pack(packs["a"]) + "\nLike so: " + answers(1, 2, 3)),
            {"custom_id": "b", "params": {"messages": [{"role": "user", "content": parts}]}},
            request_line("c", "Answer the items.", "Items:\n" + rowpack.pack(packs["c"])),
            {"key": "d", "request": {"contents": [{"parts": [{"text": "alone"}]}]}},
        ),
        "job/sent.jsonl",
    )
    replies = {"d": "D", "b": answers("X", "Y", "Z"), "c": answers("P", "Q"), "a": answers(1, 2)}
    save(jsonl(*(output_line(id, chat(text)) for id, text in replies.items())), "job/got.jsonl")
    for flags in ("job --requests job", "job/got.jsonl --requests job/s*"):
        columns, done = reparse(flags)
        assert columns["input"] == ["alone", *packs["b"], *packs["c"], *packs["a"]]
        assert (columns["text"], done.status) == (list("DXYZPQ12"), 0)
    path = "response.body.choices.0.message.content"
    columns, _ = reparse(f"job --requests job --column {path}")
    assert list(columns) == ["reply", "row", "found", "input", "text", "problem"]


def test_what_does_not_match_is_reported(save, reparse):
    sent = [("a", "1"), ("lost", "2"), ("same", "3"), ("same", "3"), ("two", "4"), ("two", "5")]
    save(jsonl(*(request_line(id, rowpack.pack([row])) for id, row in sent)), "sent.jsonl")
    ids = ["a", "a", "same", "two", "new"]
    save(jsonl(*(output_line(id, chat(answers(id))) for id in ids)), "got.jsonl")
    columns, done = reparse("got.jsonl --requests sent.jsonl")
    assert (columns["text"], columns["input"]) == (ids[:4], ["1", "1", "3", None])
    assert done.status == 3 and "Line 5 of got.jsonl has no request" in done.stderr
    assert re.findall(r"\(1\): '(\w+)'", done.stderr) == ["lost", "new", "a", "same", "two"]
    assert reparse("got.jsonl --requests sent.jsonl --m 1")[0]["text"] == ids


def test_rows_in_a_reply_to_a_request_with_none_are_suspect(save, reparse):
    save(jsonl(request_line("a", "1. x\n2. y")), "sent.jsonl")
    save(jsonl(output_line("a", chat(answers("<v>1</v>", "<v>2</v>")))), "got.jsonl")
    assert "1 reply is suspect" in reparse("got.jsonl --requests sent.jsonl --tags v")[1].stderr
    assert reparse("got.jsonl --requests sent.jsonl --tags v --m 2")[0]["v"] == ["1", "2"]


@pytest.mark.parametrize("listed", [lambda one: [one], lambda one: one])
def test_vertex_lines_carry_their_request(listed, save, reparse):
    parts = listed({"text": rowpack.pack(["x", "y"])})
    request = {"contents": listed({"role": "USER", "parts": parts})}
    reply = json.dumps({"results": [{"row": 2, "v": "Y"}, {"row": 1, "v": "X"}]})
    save(jsonl({"request": request, "status": "", "response": candidates(reply)}), "in.jsonl")
    columns, _ = reparse("in.jsonl --fields v")
    assert (columns["input"], columns["v"]) == (["x", "y"], ["X", "Y"])
    assert reparse("in.jsonl --diagnose")[0]["expected"] == [2]


def test_one_error_column_serves_failures_and_misfits(save, reparse):
    lines = [output_line("a", chat('{"n": 1}')), output_line("b", chat('{"n": "x"}'))]
    save(jsonl(*lines, {"custom_id": "c", "error": ERROR}), "in.jsonl")
    save(json.dumps({"properties": {"n": {"type": "integer"}}}), "schema.json")
    columns, _ = reparse("in.jsonl --unpacked --schema schema.json")
    assert (columns["n"], columns["valid"]) == ([1, None, None], [True, False, False])
    assert [error and error[:5] for error in columns["error"]] == [None, "at /n", "bad: "]


def test_from_python(save):
    save(jsonl(output_line("a", chat(answers("<n>1</n>"), "length"))), "in.jsonl")
    with pytest.warns(UserWarning, match="Found 1 of 2 rows.*1 stopped at the length limit"):
        summary = rowpack.reparse_files(Path("in.jsonl"), "out.parquet", m=2, tags={"n": int})
    assert (summary.ok, summary.found, summary.written) == (False, 1, 2)
    with pytest.warns(UserWarning, match="Found 1 of 2"):
        streamed = rowpack.reparse_files(["in.jsonl"], m=2, tags={"n": int}).read_all()
    assert streamed.equals(pq.read_table("out.parquet"))
    assert streamed["n"].to_pylist() == [1, None]
    assert rowpack.reparse(["<row_1>a</row_1>"], m=1)["text"].to_pylist() == ["a"]


@pytest.mark.parametrize(
    "arguments",
    [{"paths": 5}, {"paths": []}, {"m": "2"}, {"keep": [1]}, {"column": 1}, {"threads": 0}],
)
def test_bad_arguments(arguments, save):
    save(jsonl(chat("a")), "in.jsonl")
    with pytest.raises(rowpack.RowpackError):
        rowpack.reparse_files(**{"paths": "in.jsonl", "m": 1} | arguments)
