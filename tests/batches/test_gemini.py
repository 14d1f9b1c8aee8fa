"""Where Gemini's batches differ from the others'."""

import json

import pytest

from batches.runs import MODELS, answers, first_batch, is_line, only, shout, texts
from rowpack import Model, RunStopped
from standins.model import answering

pytestmark = only("gemini")


def uploads(server):
    return [call for call in server.calls if call.path == "/upload/v1beta/files"]


def replacing(number, entry_of):
    """A plan that rewrites one line of the first batch."""

    def rewrite(line):
        return json.dumps(entry_of(json.loads(line))).encode() if is_line(line, number) else line

    return first_batch(edit=lambda lines: list(map(rewrite, lines)))


def test_a_resumable_upload_goes_in_pieces_and_waits_until_it_is_active(
    provider, monkeypatch, set_limits
):
    set_limits(UPLOAD_PIECE_BYTES=1024)
    monkeypatch.setattr("standins.batch_gemini.CHUNK", 1024)
    provider.server.gemini.processing_polls = 3
    assert provider.run(texts(20)).answered == 20
    start, *middle, last = [c.headers["x-goog-upload-command"] for c in uploads(provider.server)]
    assert (start, set(middle), last) == ("start", {"upload"}, "upload, finalize")


def test_snake_case_leaves_the_users_schema_alone(provider):
    person = {"firstName": {"type": "string"}, "maxOutputTokens": {"type": "integer"}}
    schema = {
        "type": "object",
        "properties": person,
        "required": list(person),
        "additionalProperties": False,
    }
    provider.server.answer = answering(lambda t: {"firstName": t, "maxOutputTokens": 1}, "json")
    extra = {"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}}
    job = provider.job(model=Model(MODELS["gemini"], max_tokens=500, extra=extra), schema=schema)
    assert [row["firstName"] for row in provider.run(texts(5), job).table] == texts(5)
    provider.run(texts(5), job, batch=False, store=None)

    for seen in provider.server.lines:
        config = seen.body["generation_config"]
        assert config["thinking_config"] == {"thinking_budget": 0}
        assert (config["max_output_tokens"], config["response_mime_type"]) == (
            500,
            "application/json",
        )
        assert config["response_json_schema"] in [live.schema for live in provider.server.requests]
        assert '"firstName"' in json.dumps(seen.schema)


def test_an_empty_system_instruction_is_left_out(provider):
    assert provider.run(texts(2), provider.job(rows_per_prompt=1, system="")).answered == 2
    assert not any("system_instruction" in seen.body for seen in provider.server.lines)


@pytest.mark.parametrize("prefix", ["BATCH_STATE_", "JOB_STATE_"])
def test_success_before_the_result_file_exists(provider, prefix):
    provider.server.gemini.state_prefix = prefix
    provider.server.plan = first_batch(polls_without_results=3)
    assert [provider.run(texts(8), wait=False).pending for _ in range(2)] == [True, True]
    assert provider.run(texts(8)).answered == 8
    assert len(provider.server.batches) == 1


def test_a_result_file_that_never_comes_is_a_clear_stop(provider, set_limits):
    set_limits(STALL_SECONDS=0.02)
    provider.server.plan = first_batch(polls_without_results=10**6)
    with pytest.raises(RunStopped, match="gives no results"), pytest.warns(UserWarning):
        provider.run(texts(8))
    assert len(provider.server.batches) == 1


def test_shuffled_lines_are_matched_by_key(provider):
    run = provider.run(texts(120), provider.job(rows_per_prompt=1))
    batch = provider.server.batches[0]
    assert [id for id, _ in batch.results] != [id for id, _ in batch.requests]
    assert answers(run) == [shout(text) for text in texts(120)]


@pytest.mark.parametrize("field", ["error", "status"])
@pytest.mark.parametrize(
    ("code", "next_wave"), [(4, [4]), (8, [4]), (13, [4]), (None, [4]), (503, [4]), (3, [2, 2])]
)
def test_error_and_status_lines(provider, field, code, next_wave):
    error = {"code": code, "message": "Deadline expired before operation could complete."}
    provider.server.plan = replacing(2, lambda entry: {"key": entry["key"], field: error})
    assert provider.run(texts(12)).answered == 12
    assert provider.waves == [[4, 4, 4], next_wave]


@pytest.mark.parametrize(("rows", "expected"), [(4, [[4]]), (12, [[4, 4, 4], [4]])])
def test_a_plain_line_counts_only_where_it_can_be_placed(provider, rows, expected):
    provider.server.plan = replacing(1, lambda entry: entry["response"])
    assert answers(provider.run(texts(rows))) == [shout(text) for text in texts(rows)]
    assert provider.waves == expected


def test_a_plain_line_with_a_key(provider):
    provider.server.plan = replacing(1, lambda entry: entry["response"] | {"key": entry["key"]})
    assert (provider.run(texts(12)).answered, len(provider.waves)) == (12, 1)


def test_a_line_of_no_known_shape_is_a_failure(provider):
    provider.server.plan = replacing(1, lambda entry: {"key": entry["key"], "news": 1})
    assert provider.run(texts(12), retries=0).failures == {"server": 4}


@pytest.mark.parametrize(("code", "reason", "jobs"), [(3, "bad_request", 1), (13, "server", 2)])
def test_a_job_level_error_reaches_every_row(provider, code, reason, jobs):
    error = {"code": code, "message": "The job broke."}
    provider.server.plan = lambda batch: vars(batch).update(ending="failed", error=error)
    run = provider.run(texts(9), retries=1)
    assert (run.failures, provider.waves) == ({reason: 9}, [[4, 4, 1]] * jobs)
    assert all("The job broke" in row["answer_err"] for row in run.table)


def test_an_expired_job_has_no_results_and_goes_again_whole(provider):
    provider.server.plan = first_batch(ending="expired", runs=1)
    assert provider.run(texts(8)).answered == 8
    assert provider.waves == [[4, 4]] * 2
