"""Real providers' recorded batch replies, served from loopback and read by the real client."""

import asyncio
import io
import json

import pytest

from rowpack import Model
from rowpack.providers.batches import batch_api
from rowpack.providers.batches.api import Phase, Search, Submission
from rowpack.providers.resolve import resolve
from standins.server import Response, Server

STATUSES = {
    "openai-status-validating": (False, 0),
    "openai-status-in-progress": (False, 1),
    "openai-status-completed": (True, 3),
    "openai-status-cancelling": (False, 0),
    "openai-status-cancelled-no-files": (True, 0),
    "groq-status-completed": (True, 4),
    "anthropic-status-in-progress": (False, 0),
    "anthropic-status-canceling": (False, 0),
    "anthropic-status-ended": (True, 2),
    "gemini-status-pending": (False, 0),
    "gemini-status-running": (False, 0),
    "gemini-status-succeeded-file": (True, 4),
    "gemini-status-succeeded-inline": (True, 2),
}
#: For each id: how the text starts, its length, and the input and output tokens.
LINES = {
    "openai-lines.jsonl": {
        "0": ("Spaghetti", 310, 10, 72),
        "1": ("Sushi", 454, 9, 97),
        "2": ("Ramen", 468, 9, 110),
    },
    "anthropic-lines.jsonl": {"0": ("4", 1, 20, 5), "1": ("Jupiter", 7, 19, 4)},
    "gemini-line.json": {"request_1": ("AI", 62, 8, 840)},
}


@pytest.fixture
def recordings(shared):
    return shared / "data" / "provider-replies"


@pytest.fixture
def server():
    with Server() as server:
        yield server


def use(server, name, action):
    dialect = name.partition("-")[0].replace("groq", "openai")
    api = batch_api(resolve(Model("m", base_url=server.url, dialect=dialect)))

    async def opened():
        await api.backend.open()
        try:
            return await action(api)
        finally:
            await api.backend.close()

    return asyncio.run(opened())


async def collect(api):
    file = io.BytesIO()
    await api.download(await api.poll("job"), file)
    replies = dict(api.results(file))
    assert all((reply.finish, reply.failure) == ("stop", None) for reply in replies.values())
    return {
        id: (reply.text.split()[0], len(reply.text), reply.tokens.input, reply.tokens.output)
        for id, reply in replies.items()
    }


def test_every_status_recording_is_listed(recordings):
    assert {path.stem for path in recordings.glob("*-status-*")} == set(STATUSES)


@pytest.mark.parametrize("name", STATUSES)
def test_status(recordings, server, name):
    server.route(
        "GET", ".*/job", lambda _: Response(200, (recordings / f"{name}.json").read_bytes())
    )
    status = use(server, name, lambda api: api.poll("job"))
    ended, succeeded = STATUSES[name]
    assert status.phase is (Phase.ENDED if ended else Phase.RUNNING)
    assert (status.succeeded, status.failed) == (succeeded, 0)
    assert bool(status.files or status.inline) == (ended and succeeded > 0)


@pytest.mark.parametrize(
    ("name", "status", "path"),
    [
        ("openai-lines.jsonl", "openai-status-completed", r"/files/file-Gyk\w+/content"),
        ("anthropic-lines.jsonl", "anthropic-status-ended", "/messages/batches/job/results"),
        ("gemini-line.json", "gemini-status-succeeded-file", r"/files/batch-o6k\w+:download"),
    ],
)
def test_lines(recordings, server, name, status, path):
    content = (recordings / name).read_bytes()
    lines = content if name.endswith("l") else json.dumps(json.loads(content))
    described = (recordings / f"{status}.json").read_bytes()
    server.route("GET", ".*/job", lambda _: Response(200, described))
    server.route("GET", f"/v1{path}", lambda _: Response(200, lines))
    assert use(server, name, collect) == LINES[name]


def test_inline_results(recordings, server):
    described = (recordings / "gemini-status-succeeded-inline.json").read_bytes()
    server.route("GET", ".*/job", lambda _: Response(200, described))
    assert use(server, "gemini", collect) == {"0": ("4", 1, 13, 44), "1": ("Jupiter", 7, 13, 54)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("openai", "file-5dskxx7B6SVyAyRgAHzTJ2"), ("gemini", "files/mwp1gi5it47f")],
)
def test_upload(recordings, server, name, expected):
    body = (recordings / f"{name}-other-file-upload.json").read_bytes()
    headers = {"x-goog-upload-url": f"{server.url}/files?id=1", "x-goog-upload-status": "final"}
    server.route("POST", ".*/files", lambda _: Response(200, body, headers))
    assert use(server, name, lambda api: api.upload("label", io.BytesIO(b"{}\n"))) == expected


def test_list(recordings, server):
    page = json.loads((recordings / "openai-other-batch-list.json").read_bytes())
    job = page["data"][0]
    end = {"data": [], "has_more": False}
    server.route(
        "GET", "/v1/batches", lambda call: Response(200, end if "after" in call.query else page)
    )

    def find(file):
        return use(
            server, "openai", lambda api: api.find(Submission("L", 1, job["created_at"], file), ())
        )

    assert find(job["input_file_id"]) == job["id"]
    assert find("file-other") is Search.ABSENT
    assert server.calls[-1].query == {"limit": "100", "after": page["last_id"]}
