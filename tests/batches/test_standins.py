"""The stand-in is proved by the providers' own SDKs: they must be able to run a job on it."""

import io
import json

import anthropic
import groq
import openai
import pytest
from anthropic.types.messages import MessageBatch, MessageBatchIndividualResponse
from google import genai
from google.genai import types
from mistralai.client import Mistral
from openai.types.chat import ChatCompletion

from standins.batch import BatchServer
from standins.chat import Error

WORDS = {"a": "apple", "b": "bad", "c": "cherry"}
ENDPOINT = "/v1/chat/completions"


@pytest.fixture
def server():
    def answer(seen):
        return Error(400, "no") if seen.user == "bad" else seen.user.upper()

    with BatchServer(answer, plan=lambda batch: setattr(batch, "polls", 1)) as server:
        server.key = "secret"
        server.page_size = 2
        yield server


def jsonl(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()


def by_id(content, field):
    return {entry[field]: entry for entry in map(json.loads, content.splitlines())}


def chat(word):
    return {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": word}]}


@pytest.mark.parametrize("sdk", ["openai", "groq"])
def test_openai_and_groq(server, sdk):
    strict = {"api_key": "secret", "_strict_response_validation": True}
    if sdk == "openai":
        client = openai.OpenAI(base_url=server.url, **strict)
    else:
        client = groq.Groq(base_url=server.origin, **strict)
    lines = jsonl(
        {"custom_id": id, "method": "POST", "url": ENDPOINT, "body": chat(word)}
        for id, word in WORDS.items()
    )
    file = client.files.create(file=("in.jsonl", lines), purpose="batch")
    job = {"input_file_id": file.id, "endpoint": ENDPOINT, "completion_window": "24h"}
    first, *others = [client.batches.create(**job, metadata={"rowpack": "L"}) for _ in range(3)]

    assert client.batches.retrieve(first.id).status == "in_progress"
    done = client.batches.retrieve(first.id)
    assert (done.status, done.metadata) == ("completed", {"rowpack": "L"})
    assert (done.request_counts.completed, done.request_counts.failed) == (2, 1)
    good = by_id(client.files.content(done.output_file_id).read(), "custom_id")
    reply = ChatCompletion.model_validate(good["c"]["response"]["body"])
    assert reply.choices[0].message.content == "CHERRY"
    bad = by_id(client.files.content(done.error_file_id).read(), "custom_id")
    assert bad["b"]["response"]["status_code"] == 400

    assert client.batches.cancel(others[0].id).status == "cancelling"
    newest_first = [batch.id for batch in reversed([first, *others])]
    if sdk == "openai":
        assert [batch.id for batch in client.batches.list()] == newest_first
    else:
        page = client.batches.list()
        rest = client.batches.list(extra_query={"cursor": page.paging["next_cursor"]})
        assert [batch.id for batch in page.data + rest.data] == newest_first
    assert client.files.delete(file.id).deleted
    assert file.id not in server.files


def test_anthropic(server):
    batches = anthropic.Anthropic(base_url=server.origin, api_key="secret").messages.batches
    requests = [{"custom_id": id, "params": chat(word)} for id, word in WORDS.items()]
    first, second, third = [batches.create(requests=requests) for _ in range(3)]

    running = batches.retrieve(first.id)
    assert (running.processing_status, running.request_counts.processing) == ("in_progress", 3)
    done = MessageBatch.model_validate(batches.retrieve(first.id).to_dict())
    assert (done.processing_status, done.request_counts.succeeded) == ("ended", 2)
    results = {
        line.custom_id: MessageBatchIndividualResponse.model_validate(line.to_dict()).result
        for line in batches.results(first.id)
    }
    assert results["c"].message.content[0].text == "CHERRY"
    assert results["b"].error.error.type == "invalid_request_error"

    assert batches.cancel(second.id).processing_status == "canceling"
    assert [batch.id for batch in batches.list()] == [third.id, second.id, first.id]
    batches.retrieve(second.id)
    assert {line.result.type for line in batches.results(second.id)} == {"canceled"}
    with pytest.raises(anthropic.BadRequestError):
        batches.create(requests=[{"custom_id": "not plain", "params": chat("x")}])


def test_gemini(server):
    client = genai.Client(api_key="secret", http_options={"base_url": server.origin})

    def upload(**fields):
        lines = jsonl(
            {
                "key": id,
                "request": {"contents": [{"role": "user", "parts": [{"text": word}]}]} | fields,
            }
            for id, word in WORDS.items()
        )
        return client.files.upload(file=io.BytesIO(lines), config={"mime_type": "jsonl"})

    file = upload()
    assert client.files.get(name=file.name).state == types.FileState.ACTIVE
    job = {"model": "m", "src": file.name, "config": {"display_name": "L"}}
    first, second, third = [client.batches.create(**job) for _ in range(3)]

    assert client.batches.get(name=first.name).state == types.JobState.JOB_STATE_RUNNING
    done = client.batches.get(name=first.name)
    assert (done.state, done.display_name) == (types.JobState.JOB_STATE_SUCCEEDED, "L")
    lines = by_id(client.files.download(file=done.dest.file_name), "key")
    assert types.GenerateContentResponse.model_validate(lines["c"]["response"]).text == "CHERRY"
    assert lines["b"]["error"]["code"] == 3

    client.batches.cancel(name=second.name)
    client.batches.get(name=second.name)
    assert client.batches.get(name=second.name).state == types.JobState.JOB_STATE_CANCELLED
    assert [batch.name for batch in client.batches.list()] == [third.name, second.name, first.name]
    with pytest.raises(genai.errors.ClientError, match="generationConfig"):
        client.batches.create(model="m", src=upload(generationConfig={}).name)
    client.files.delete(name=file.name)
    assert file.name not in server.files


def test_mistral(server):
    client = Mistral(api_key="secret", server_url=server.origin)
    lines = jsonl({"custom_id": id, "body": chat(word)} for id, word in WORDS.items())
    file = client.files.upload(file={"file_name": "in.jsonl", "content": lines}, purpose="batch")
    job = {"input_files": [file.id], "endpoint": ENDPOINT, "model": "m"}
    jobs = client.batch.jobs
    first, second, third = [jobs.create(**job, metadata={"rowpack": "L"}) for _ in range(3)]

    assert jobs.get(job_id=first.id).status == "RUNNING"
    done = jobs.get(job_id=first.id)
    assert (done.status, done.succeeded_requests, done.failed_requests) == ("SUCCESS", 2, 1)
    good = by_id(client.files.download(file_id=done.output_file).read(), "custom_id")
    assert good["c"]["response"]["body"]["choices"][0]["message"]["content"] == "CHERRY"
    bad = by_id(client.files.download(file_id=done.error_file).read(), "custom_id")
    assert bad["b"]["response"]["status_code"] == 400

    assert jobs.cancel(job_id=second.id).status == "CANCELLATION_REQUESTED"
    listed = jobs.list().data + jobs.list(page=1).data
    assert [batch.id for batch in listed] == [third.id, second.id, first.id]
    assert client.files.delete(file_id=file.id).deleted


def test_a_wrong_key_is_refused(server):
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=server.url, api_key="wrong").batches.list()
