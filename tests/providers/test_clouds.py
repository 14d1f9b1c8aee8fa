"""Azure, Bedrock and Vertex AI, against a stand-in that their own SDKs accept too."""

import json
from contextlib import ExitStack

import anthropic
import openai
import pytest
from google import genai
from google.oauth2.credentials import Credentials
from openai.providers import bedrock

from providers.calling import KEY
from providers.jobs import PROMPT, answers, expected, good, table
from rowpack import ConfigurationError, Job, Model, RunStopped
from rowpack.exchange import Tokens
from rowpack.providers.resolve import resolve
from standins.clouds import AT_OPENAIS_PATH, CloudServer
from standins.server import point_at

HELLO = [{"role": "user", "content": "number 1"}]
VARIABLES = (
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_BEARER_TOKEN_BEDROCK", "AZURE_OPENAI_AD_TOKEN"),
    *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_OAUTH_ACCESS_TOKEN"),
    *("ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION"),
)


@pytest.fixture(autouse=True)
def no_cloud_settings(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cloud(monkeypatch, set_limits):
    set_limits(FIRST_PAUSE=0.001)
    with ExitStack() as servers:

        def start(model, **options):
            name = model.partition("/")[0]
            server = servers.enter_context(CloudServer(name, good, [KEY], **options))
            point_at(monkeypatch, name, server)
            return server

        yield start


def by_openai(client, model):
    return client.chat.completions.create(model=model, messages=HELLO).choices[0].message.content


def by_anthropic(client, model):
    return client.messages.create(model=model, max_tokens=9, messages=HELLO).content[0].text


def azure_sdk(origin, model):
    return by_openai(openai.OpenAI(base_url=f"{origin}/openai/v1", api_key=lambda: KEY), model)


def bedrock_sdk(origin, model):
    if "claude" in model:
        where = {"base_url": f"{origin}/anthropic", "aws_region": "us-east-1"}
        return by_anthropic(anthropic.AnthropicBedrockMantle(api_key=KEY, **where), model)
    provider = bedrock(base_url=f"{origin}/openai/v1", region="us-east-1", api_key=KEY)
    return by_openai(openai.OpenAI(provider=provider), model)


def vertex_sdk(origin, model):
    if "claude" in model:
        where = {"project_id": "p", "region": "l", "base_url": f"{origin}/v1"}
        return by_anthropic(anthropic.AnthropicVertex(access_token=KEY, **where), model)
    where = {"project": "p", "location": "l", "http_options": {"base_url": origin}}
    with genai.Client(vertexai=True, credentials=Credentials(KEY), **where) as client:
        return client.models.generate_content(model=model, contents="number 1").text


@pytest.mark.parametrize(
    ("name", "variable", "sdk"),
    [
        ("azure/my-deployment", "AZURE_OPENAI_AD_TOKEN", azure_sdk),
        ("bedrock/openai.gpt-6-luna", "AWS_BEARER_TOKEN_BEDROCK", bedrock_sdk),
        ("bedrock/anthropic.claude-haiku-5-5", "AWS_BEARER_TOKEN_BEDROCK", bedrock_sdk),
        ("vertex/gemini-3.5-flash", "GOOGLE_OAUTH_ACCESS_TOKEN", vertex_sdk),
        ("vertex/claude-haiku-4-5@20251001", "GOOGLE_OAUTH_ACCESS_TOKEN", vertex_sdk),
    ],
)
def test_a_run_calls_what_the_sdk_calls(name, variable, sdk, cloud, monkeypatch):
    server = cloud(name)
    assert sdk(server.origin, name.partition("/")[2]) == "odd"
    monkeypatch.setenv(variable, KEY)
    run = Job(PROMPT, model=name, rows_per_prompt=5).run(table(10))
    assert answers(run) == expected(10)
    assert len({(call.path, call.headers["authorization"]) for call in server.calls}) == 1
    assert name.startswith("azure") or run.usage.cost > 0

    server.tokens.clear()
    with pytest.raises(RunStopped, match=variable) as stop:
        Job(PROMPT, model=name).run(table(1))
    assert KEY not in str(stop.value)


@pytest.mark.parametrize("location", ["global", "eu", "europe-west4"])
def test_the_addresses_are_the_sdks(location, monkeypatch):
    """Clients are only built here. Nothing is sent."""
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    theirs = anthropic.AnthropicVertex(access_token=KEY, project_id="p", region=location).base_url
    assert resolve("vertex/claude-x").base_url == (
        f"{theirs}projects/p/locations/{location}/publishers/anthropic"
    )
    theirs = anthropic.AnthropicBedrockMantle(api_key=KEY, aws_region="eu-west-1").base_url
    assert resolve("bedrock/anthropic.claude-x").base_url == f"{theirs}v1"
    theirs = openai.OpenAI(provider=bedrock(region="eu-west-1", api_key=KEY)).base_url
    assert f"{resolve('bedrock/openai.gpt-6-luna').base_url}/" == str(theirs)


@pytest.mark.parametrize("value", ["", "a.example/#", "a b"])
@pytest.mark.parametrize(
    ("name", "variable"), [("bedrock/m", "AWS_REGION"), ("vertex/m", "GOOGLE_CLOUD_PROJECT")]
)
def test_a_missing_or_malformed_place_is_refused(name, variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigurationError, match=f"set {variable} to"):
        resolve(Model(name, api_key=KEY)).check()


@pytest.mark.parametrize(("maker", "dialect"), [("google", "gemini"), ("anthropic", "anthropic")])
def test_a_private_vertex_endpoint(maker, dialect, cloud):
    url = f"{cloud('vertex').url}/projects/p/locations/l/publishers/{maker}"
    job = Job(PROMPT, model=Model("m", url, dialect, api_key=lambda: KEY))
    assert answers(job.run(table(1))) == expected(1)
    with pytest.raises(ConfigurationError, match="no batch API"):
        job.run(table(1), batch=True)


@pytest.mark.parametrize(
    "name", [*AT_OPENAIS_PATH, "openai.gpt-oss-120b", "google.gemma-3-4b-it", "qwen.qwen3-32b"]
)
def test_each_of_bedrocks_families_has_its_path(name, cloud):
    cloud("bedrock")
    job = Job(PROMPT, model=Model(f"bedrock/{name}", api_key=lambda: KEY))
    assert answers(job.run(table(1))) == expected(1)


def test_mistrals_models_on_azure_get_the_older_limit(cloud):
    server = cloud("azure")
    for name in ("Mistral-Large-3", "mine"):
        Job(PROMPT, model=Model(f"azure/{name}", api_key=KEY, max_tokens=99)).run(table(1))
    assert [seen.body.get("max_tokens") for seen in server.requests] == [99, None]


def test_flex_is_a_header_on_vertex_and_only_global(cloud):
    server = cloud("vertex")
    with pytest.raises(ConfigurationError, match="only at the location global"):
        Job(PROMPT, model=Model("vertex/gemini-3.5-flash", api_key=KEY, tier="flex")).run(table(1))
    url = f"{server.url}/projects/p/locations/global/publishers/google"
    Job(PROMPT, model=Model("m", url, "gemini", api_key=KEY, tier="flex")).run(table(1))
    [seen] = server.requests
    assert seen.headers["x-server-timeout"] == "1800"
    assert seen.headers["x-vertex-ai-llm-shared-request-type"] == "flex"
    assert "serviceTier" not in seen.body


def test_the_sdk_runs_a_batch_on_the_azure_stand_in(cloud):
    client = openai.OpenAI(base_url=f"{cloud('azure').origin}/openai/v1", api_key=KEY)
    body = {"model": "d", "messages": HELLO}
    line = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
    file = client.files.create(file=("in.jsonl", json.dumps(line).encode()), purpose="batch")
    assert client.files.retrieve(file.id).status == "processed"
    job = {"input_file_id": file.id, "endpoint": "/chat/completions", "completion_window": "24h"}
    done = client.batches.retrieve(client.batches.create(**job).id)
    assert '"odd"' in client.files.content(done.output_file_id).text


def test_an_azure_batch_is_half_price_and_outlasts_its_token(cloud, tmp_path):
    server, given = cloud("azure", hold=True), [KEY]
    model = Model("azure/deployment", api_key=lambda: given[-1], price="azure/gpt-6-luna")
    job, options = Job(PROMPT, model=model, rows_per_prompt=5), {"store": tmp_path / "s"}
    job.run(table(20), batch=True, wait=False, **options)
    assert b"expires_after.seconds" in server.calls[0].body

    def expire(seen):
        given.append("a-second-token-0123456789")
        server.tokens = {given[-1]}
        return good(seen)

    server.hold, server.answer = False, expire
    run = job.run(table(20), batch=True, **options)
    assert (answers(run), len(server.batches), server.refused) == (expected(20), 1, [KEY])
    full = resolve(model).cost(Tokens(server.input_tokens, server.output_tokens))
    assert run.usage.cost == pytest.approx(full / 2)
    assert any(b'"output_expires_after"' in call.body for call in server.calls)
