import json
import os
import shutil
import signal
import uuid
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

import rowpack
from rowpack import limits
from standins import s3
from standins.chat import ChatServer
from standins.model import answering

CLOUD_TOKENS = ("AZURE_OPENAI_AD_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "GOOGLE_OAUTH_ACCESS_TOKEN")
SHARED = Path(__file__).resolve().parents[2] / "shared"
# AWS's library would look for a key and a region at a cloud machine's metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs ../shared, which holds third-party data that is not in the project")
    return SHARED


@pytest.fixture(params=["b76a756", "16c5712"])
def released(request, tmp_path):
    """A `folder` of stores that a release wrote, and what each one `held`."""
    folder = tmp_path / "released"
    shutil.unpack_archive(Path(__file__).parent / "release" / f"{request.param}.zip", folder)
    return SimpleNamespace(folder=folder, held=json.loads((folder / "held.json").read_text()))


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    if not (program := os.environ.get("WEED") or shutil.which("weed")):
        pytest.skip("needs SeaweedFS's weed, as an S3 server: put it on PATH, or its path in WEED")
    with s3.serving(program, tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def bucket(s3_port, monkeypatch):
    """An address that lacks its query must not lead to AWS."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3_port}")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    return s3.Bucket(s3_port, uuid.uuid4().hex)


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """Keep every test away from the developer's own keys and settings."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("ROWPACK_HOME", str(home))
    for name in [name for name in os.environ if name.endswith(("_API_KEY", *CLOUD_TOKENS))]:
        monkeypatch.delenv(name)
    return home


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A background job inherits "ignore" for SIGINT, and the command takes over SIGTERM."""
    before = {stop: signal.getsignal(stop) for stop in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    for stop, handler in before.items():
        signal.signal(stop, handler)


@pytest.fixture
def set_limits(monkeypatch):
    """Set sizes and pauses for one test, as in `set_limits(CHUNK_ROWS=4)`."""

    def set_limits(**values):
        for name, value in values.items():
            monkeypatch.setattr(limits, name, value)

    return set_limits


@pytest.fixture
def serve():
    """Start a chat server that answers as told, or in capitals. Its `.model` reaches it."""
    with ExitStack() as servers:

        def start(answer=None, latency=0.0, **settings):
            server = servers.enter_context(ChatServer(answer or answering(str.upper), latency))
            server.model = rowpack.Model("m", base_url=server.url, **settings)
            return server

        yield start


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
