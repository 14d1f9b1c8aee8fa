import os

import pytest

from rowpack.questions import Client, Endpoint
from standins.questions import KEY, QuestionServer


@pytest.fixture(autouse=True)
def no_daily_caps(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ROWPACK_MAX_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def questions():
    return {
        "late": {"type": "noul", "instructions": "Is a parcel overdue?"},
        "team": {
            "type": "choice",
            "instructions": "Who should act?",
            "criteria": {"post": "deliveries", "billing": None, "other": None},
        },
        "mood": {
            "type": "score",
            "instructions": "How upset?",
            "criteria": ["calm", "cross", "irate"],
        },
    }


@pytest.fixture
def server(request):
    with QuestionServer(**getattr(request, "param", {})) as server:
        yield server


@pytest.fixture
def endpoint(server, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", KEY)
    return Endpoint(
        label="Gateway", host=server.origin, key_env="GATEWAY_KEY", default_model="jev-latest"
    )


@pytest.fixture
def client(endpoint):
    with Client(endpoint) as client:
        yield client
