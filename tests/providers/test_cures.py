"""A refusal names the cure that fits it."""

import pytest

from providers.calling import KEY, call
from rowpack import Model
from standins.chat import Error
from standins.server import point_at


@pytest.mark.parametrize(
    ("name", "status", "said", "cure"),
    [
        ("azure", 404, "The API deployment does not exist.", "Name your deployment"),
        ("openai", 404, "This model is only supported in v1/responses.", "no Chat Completions"),
        ("openai", 400, "'reasoning_effort' does not support 'none'.", 'Use "low"'),
        ("azure", 422, "max_completion_tokens: Extra inputs are not permitted", '"max_tokens"'),
    ],
)
def test_cures(name, status, said, cure, serve, monkeypatch):
    point_at(monkeypatch, name, serve(lambda seen: Error(status, said)))
    assert cure in call(Model(f"{name}/m", api_key=KEY)).failure.message
