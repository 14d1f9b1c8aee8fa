"""Whole batch runs: formats, waves, and what each kind of result line leads to."""

import random

import pytest

import rowpack
from batches.runs import (
    MODELS,
    answers,
    dropping,
    first_batch,
    is_line,
    only,
    rows_in,
    shout,
    texts,
)
from rowpack import Model, RunStopped, Store
from standins.chat import Error, Text
from standins.model import answering

SCHEMA = {
    "type": "object",
    "properties": {"loudText": {"type": "string"}},
    "required": ["loudText"],
}


def parity(text):
    return "odd" if int(text.split()[1]) % 2 else "even"


FORMATS = {
    "text": ({}, shout, "plain"),
    "choices": ({"choices": ["odd", "even"]}, parity, "plain"),
    "tags": (
        {"tags": {"loud": str, "size": int}},
        lambda t: {"loud": shout(t), "size": len(t)},
        "tags",
    ),
    "schema": ({"schema": SCHEMA}, lambda t: {"loudText": shout(t)}, "json"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_lands_on_its_row(provider, name):
    settings, answer, mode = FORMATS[name]
    provider.server.answer = answering(answer, mode)
    values = [f"{text} é\u2028<&> x" for text in texts(41)]
    run = provider.run(values, provider.job(wire="tags", **settings))

    for value, row in zip(values, run.table, strict=True):
        expected = answer(value) if mode != "plain" else {"answer": answer(value)}
        assert {column: row[column] for column in expected} == expected
    assert (provider.waves, provider.server.requests) == ([[4] * 10 + [1]], [])
    assert (run.pending, run.usage.calls) == (False, 11)
    provider.assert_counted(run.usage)


def test_the_batch_discount_stacks_with_packing(provider):
    batched = provider.run(texts(40))
    live = provider.run(texts(40), batch=False, store=None)
    assert batched.usage.cost == pytest.approx(live.usage.cost / 2)
    assert batched.usage.calls == live.usage.calls == 10


def test_lost_rows_go_into_the_next_wave(provider):
    provider.server.answer = dropping({"row 1", "row 9", "row 10", "row 15"})
    run = provider.run(texts(16))
    assert answers(run) == [shout(text) for text in texts(16)]
    # A reply that lacks its last row is not trusted at all, so its pack is halved.
    assert [sorted(wave) for wave in provider.waves] == [[4] * 4, [1, 2, 2, 2], [1] * 4]
    provider.assert_counted(run.usage)


@only("openai")
@pytest.mark.parametrize(
    "recovery", ["halve_recursive", "halve_once", "singletons", "retry_same", "none"]
)
def test_a_batch_run_makes_the_calls_that_a_live_run_does(provider, recovery):
    provider.server.answer = dropping({"row 2", "row 7", "row 8", "row 20", "row 23"})
    job = provider.job(recovery=recovery, rows_per_prompt=8)
    batched = provider.run(texts(30), job)
    live = provider.run(texts(30), job, batch=False, store=None)
    assert batched.table == live.table
    server = provider.server
    assert sorted(map(rows_in, server.lines)) == sorted(map(rows_in, server.requests))


@only("openai")
def test_equal_rows_are_asked_once_even_far_apart(provider, set_limits):
    set_limits(CHUNK_ROWS=8)
    values = [*texts(10), "", *texts(12)]
    run = provider.run(values)
    assert answers(run) == [shout(text) or None for text in values]
    assert provider.paid == dict.fromkeys(texts(12), 1)


@only("openai")
@pytest.mark.filterwarnings("ignore:The job changed")
def test_the_stored_calls_are_those_of_a_live_run(provider, tmp_path):
    (tmp_path / "note.txt").write_text("A note.")
    parts = [
        {"type": "text", "text": "{text}"},
        {"type": "file", "path": str(tmp_path / "note.txt")},
    ]
    with_file = rowpack.Job(messages=[{"role": "user", "content": parts}], model=MODELS["openai"])
    provider.server.answer = answering(lambda text: {"loudText": shout(text)}, "json")
    for job in (provider.job(schema=SCHEMA, system="Be loud. " * 20), with_file):
        provider.run(texts(5), job)
        provider.run(texts(5), job, batch=False, store=tmp_path / "live")
    batched, live = (Store(path).calls() for path in (provider.store, tmp_path / "live"))
    assert sorted(batched["request"].to_pylist()) == sorted(live["request"].to_pylist())
    server = provider.server
    assert sorted(str(s.body) for s in server.lines) == sorted(str(s.body) for s in server.requests)


@only("anthropic")
def test_groups_never_share_a_request_in_any_wave(provider):
    provider.server.answer = dropping({"row 2", "row 3", "row 4", "row 5"})
    table = [{"text": text, "owner": parity(text)} for text in texts(16)]
    job = provider.job(group_by="owner", shuffle=True)
    assert job.run(table, provider.store, batch=True, finish_live=3).answered == 16
    for seen in provider.server.lines + provider.server.requests:
        assert len(set(map(parity, rows_in(seen)))) == 1


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_faults_ends_with_every_answer_on_its_row(provider, seed):
    luck = random.Random(f"{seed} {provider.name}")

    def model(seen):
        if luck.random() < 0.15:
            return Error(luck.choice([429, 500]))
        return dropping({row for row in rows_in(seen) if luck.random() < 0.1})(seen)

    def plan(batch):
        batch.polls = luck.randrange(2)
        if provider.name != "gemini" and luck.random() < 0.3:
            batch.ending, batch.runs = "expired", luck.randint(0, len(batch.requests))

    provider.server.answer, provider.server.plan = model, plan
    values, run = texts(60), None
    while run is None or run.pending:
        luck.shuffle(values)
        run = provider.run(values, provider.job(rows_per_prompt=8), wait=False, retries=20)
    assert answers(run) == [shout(text) for text in values]
    provider.assert_counted(run.usage)


def test_a_finished_run_sends_nothing_again(provider):
    first = provider.run(texts(9))
    provider.server.calls.clear()
    again = provider.run(texts(9))
    assert (again.table, again.usage.calls, provider.server.calls) == (first.table, 0, [])
    assert Store(provider.store).calls()["batch"].to_pylist() == [True] * 3


@only("openai", "groq", "gemini", "mistral")
def test_uploads_are_deleted(provider):
    provider.run(texts(9))
    assert provider.server.batches[0].file not in provider.server.files


def test_a_rate_limit_never_splits_a_pack(provider):
    def model(seen):
        if "row 0" in rows_in(seen) or ("row 4" in rows_in(seen) and seen.number < 3):
            return Error(429, "busy")
        return answering(shout)(seen)

    provider.server.answer = model
    run = provider.run(texts(12), retries=2)
    assert provider.waves == [[4, 4, 4], [4, 4], [4]]
    assert answers(run) == [None] * 4 + [shout(text) for text in texts(8, 4)]
    assert run.failures == {"rate_limit": 4}


def test_a_row_that_breaks_the_server_fails_alone(provider):
    def model(seen):
        if "row 0" in rows_in(seen) or ("row 4" in rows_in(seen) and seen.number < 3):
            return Error(500)
        return answering(shout)(seen)

    provider.server.answer = model
    run = provider.run(texts(12), retries=2)
    assert provider.waves == [[4, 4, 4], [4, 4], [2, 2], [1, 1], [1]]
    assert answers(run) == [None] + [shout(text) for text in texts(11, 1)]


@only("openai", "anthropic")
@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize(
    ("model", "shown", "probes"),
    [
        (answering(lambda row: "banana"), "banana", []),
        (lambda seen: Text("", "length", reasoning=500), "thinking", []),
        (lambda seen: "I cannot help.", "cannot help", [[1] * 12]),
        (lambda seen: Error(500, "broken"), "broken", [[1] * 3]),
    ],
    ids=["misfits", "thinking", "prose", "faults"],
)
def test_a_job_that_gets_no_answer_stops_after_one_wave(provider, model, shown, probes, wait):
    provider.server.answer = model
    limited = Model(MODELS[provider.name], max_tokens=500)
    job = provider.job(model=limited, choices=["odd", "even"], rows_per_prompt=10, wire="tags")
    with pytest.raises(RunStopped, match=shown):
        for _ in range(5):
            provider.run(texts(200), job, wait=wait)
    assert provider.waves == [[10] * 20, *probes]


@only("openai")
def test_the_next_run_of_such_a_job_risks_only_probes(provider):
    provider.server.answer = answering(lambda row: "banana")
    job = provider.job(choices=["odd", "even"], rows_per_prompt=10, wire="tags")
    for _ in range(2):
        with pytest.raises(RunStopped, match="banana"):
            provider.run(texts(200), job)
    assert provider.waves == [[10] * 20, [1] * 12]
    provider.server.answer = answering(parity)
    assert answers(provider.run(texts(200), job)) == list(map(parity, texts(200)))


def test_a_rejected_row_fails_alone_and_is_tried_by_the_next_run(provider):
    good = answering(shout)
    provider.server.answer = lambda seen: (
        Error(400, "no") if "row 5" in rows_in(seen) else good(seen)
    )
    run = provider.run(texts(8))
    assert (run.answered, run.failures, answers(run)[5]) == (7, {"bad_request": 1}, None)

    provider.server.answer = good
    assert provider.run(texts(8)).answered == 8
    assert provider.waves[-1] == [1]


@pytest.mark.parametrize(
    "damage",
    [lambda line: line[:40], lambda line: b"\xff" + line, lambda line: b"[1]", lambda line: b""],
    ids=["cut", "not utf-8", "not an object", "absent"],
)
def test_one_bad_line_loses_only_its_own_pack(provider, damage):
    provider.server.plan = first_batch(
        edit=lambda lines: [damage(line) if is_line(line, 2) else line for line in lines]
    )
    run = provider.run(texts(12))
    assert answers(run) == [shout(text) for text in texts(12)]
    assert [row for row, times in provider.paid.items() if times > 1] == texts(4, 4)
    assert provider.waves == [[4, 4, 4], [4]]


def test_unknown_and_repeated_ids_change_nothing(provider):
    def edit(lines):
        wrong = [line.replace(b"ROW", b"WRONG") for line in lines]
        strangers = [line.replace(b'"rowpack-', b'"other-') for line in wrong]
        return [*strangers, b"", *lines, *wrong]

    provider.server.plan = first_batch(edit=edit)
    run = provider.run(texts(12))
    assert (answers(run), run.usage.calls) == ([shout(text) for text in texts(12)], 3)


@only("openai", "groq", "anthropic", "mistral")
@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_the_finished_part_of_a_batch_that_was_cut_short_is_kept(provider, ending):
    provider.server.plan = first_batch(ending=ending, runs=2)
    run = provider.run(texts(20), retries=0)
    assert (run.answered, run.usage.calls) == (20, 5)
    assert provider.waves == [[4] * 5, [4] * 3]
    assert set(provider.paid.values()) == {1}


def test_batches_that_always_expire_end_in_failed_rows(provider):
    provider.server.plan = lambda batch: vars(batch).update(ending="expired")
    run = provider.run(texts(8), retries=1)
    assert (provider.waves, run.failed) == ([[4, 4]] * 2, 8)
    assert "expired" in run.table[0]["answer_err"]


@only("openai")
def test_a_file_rejected_for_one_line_goes_again_with_that_pack_split(provider):
    error = [{"code": "invalid_request", "message": "bad line", "line": 2}]
    provider.server.plan = first_batch(ending="failed", error=error)
    assert provider.run(texts(12), retries=0).answered == 12
    assert sorted(provider.waves[1]) == [2, 2, 4, 4]


@only("openai")
def test_a_file_rejected_for_its_model_is_sent_once(provider):
    error = [{"code": "model_not_found", "line": 1, "message": "No such deployment"}]
    provider.server.plan = lambda batch: vars(batch).update(ending="failed", error=error)
    with pytest.raises(RunStopped, match="No such deployment"):
        provider.run(texts(12))
    assert len(provider.server.batches) == 1


def test_a_job_whose_every_request_is_rejected_stops_after_one_probe(provider):
    provider.server.answer = lambda seen: Error(400, "temperature is not supported")
    with pytest.raises(RunStopped, match="temperature is not supported") as stopped:
        provider.run(texts(64), provider.job(rows_per_prompt=16))
    assert stopped.value.reason == "bad_request"
    assert provider.waves == [[16] * 4, [1] * 3]
    assert Store(provider.store).status().state == "stopped"


@only("openai")
def test_a_bad_row_in_every_pack_is_not_the_jobs_fault(provider):
    bad, good = {"row 3", "row 7", "row 11"}, answering(shout)
    provider.server.answer = lambda seen: Error(400, "no") if bad & {*rows_in(seen)} else good(seen)
    run = provider.run(texts(12))
    assert answers(run) == [None if text in bad else shout(text) for text in texts(12)]


@only("openai")
def test_a_refused_schema_is_dropped_step_by_step_across_processes(provider):
    good = answering(lambda text: {"loudText": shout(text)}, "json")
    refusal = Error(400, "response_format is not supported")
    provider.server.answer = lambda seen: refusal if "response_format" in seen.body else good(seen)
    runs = [provider.run(texts(8), provider.job(schema=SCHEMA), wait=False) for _ in range(4)]
    assert [run.pending for run in runs] == [True, True, True, False]
    assert (runs[-1].answered, provider.waves) == (8, [[4, 4]] * 3)


@only("openai", "anthropic")
def test_running_out_of_credit_stops_and_keeps_the_rest(provider):
    good = answering(shout)
    provider.server.answer = lambda seen: (
        Error(402, "no credit") if seen.number == 1 else good(seen)
    )
    with pytest.raises(RunStopped, match="no credit") as stopped:
        provider.run(texts(12))
    assert (stopped.value.reason, stopped.value.partial.answered) == ("quota", 8)
    assert provider.run(texts(12)).answered == 12
    assert provider.waves == [[4, 4, 4], [4]]


@only("anthropic")
def test_a_cut_reply_keeps_its_whole_rows(provider):
    def model(seen):
        text = answering(shout)(seen)
        return Text(text[:-12], "length") if len(rows_in(seen)) == 4 else text

    provider.server.answer = model
    assert answers(provider.run(texts(4))) == [shout(text) for text in texts(4)]
    assert provider.paid["row 0"] == 1 < provider.paid["row 3"]


@pytest.mark.parametrize(("limit", "live"), [(0, 0), (1, 0), (2, 2), (100, 2)])
@only("gemini")
def test_finish_live(provider, limit, live):
    provider.server.answer = dropping({"row 1", "row 5"})
    run = provider.run(texts(12), finish_live=limit)
    assert answers(run) == [shout(text) for text in texts(12)]
    assert (provider.waves[0], len(provider.server.requests)) == ([4, 4, 4], live)
    assert len(provider.waves) == (1 if live else 2)
    provider.assert_counted(run.usage)


@pytest.mark.parametrize("model", ["deepseek/deepseek-chat", "ollama/qwen3", "local", shout])
def test_a_provider_without_batches_is_refused_at_once(model, tmp_path, private_home):
    for store in (None, tmp_path / "run.rowpack"):
        with pytest.raises(rowpack.ConfigurationError, match="no batch API"):
            rowpack.map(["a"], "{x}", model, batch=True, store=store)
    assert [*tmp_path.iterdir(), *private_home.iterdir()] == []


@only("openai", "anthropic", "gemini")
def test_a_base_url_gets_its_dialects_routes_and_only_its_own_key(provider):
    server = provider.server
    server.key = None
    model = Model("a/b", base_url=f"{server.origin}/gate/v1", dialect=provider.name)
    assert provider.run(texts(5), provider.job(model=model)).answered == 5
    assert all(call.path.startswith(("/gate/", "/media/")) for call in server.calls)
    assert not any("sk-" in str(call.headers) for call in server.calls)


@only("openai")
def test_an_endpoint_without_batch_routes_says_so(provider):
    provider.server.route("POST", ".*/files", lambda _: provider.server.refuse("openai", 404, "no"))
    model = Model("m", base_url=provider.server.url)
    with pytest.raises(RunStopped, match="no batch API, drop batch"):
        provider.run(texts(5), provider.job(model=model))


def test_a_wrong_key_stops_the_run_and_is_not_shown(provider):
    model = Model(MODELS[provider.name], api_key="sk-wrong-wrong-wrong")
    with pytest.raises(RunStopped) as stopped:
        provider.run(texts(5), provider.job(model=model))
    assert stopped.value.reason == "auth"
    assert "sk-wrong" not in str(stopped.value)
    assert provider.run(texts(5)).answered == 5
