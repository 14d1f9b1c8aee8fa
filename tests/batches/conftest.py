import pytest

from batches.runs import KEY, MODELS, Provider, shout
from standins.batch import BatchServer
from standins.model import answering
from standins.server import point_at


@pytest.fixture(autouse=True)
def short_pauses(set_limits):
    set_limits(FIRST_PAUSE=0.001, LISTING_SECONDS=0.05)


@pytest.fixture(params=MODELS)
def provider(request, monkeypatch, tmp_path):
    """Each provider, by its own name, on a stand-in that answers in capitals."""
    with BatchServer(answering(shout)) as server:
        server.key = KEY
        point_at(monkeypatch, request.param, server)
        monkeypatch.setenv(f"{request.param.upper()}_API_KEY", KEY)
        yield Provider(request.param, server, tmp_path / "run.rowpack")
