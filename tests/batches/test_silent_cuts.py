import pytest

import rowpack
from batches.runs import MODELS, only
from standins import chat
from standins.chat import Text


@pytest.mark.parametrize(
    ("said", "reason"), [(Text("word" * 20), "truncated"), (Text("half a", "unknown"), "misfit")]
)
def test_a_reply_that_may_be_cut_is_no_answer(said, reason, provider):
    provider.server.answer = lambda seen: said if seen.user == "long" else "fine"
    job = provider.job(model=rowpack.Model(MODELS[provider.name], max_tokens=20), rows_per_prompt=1)
    run = provider.run(["short", "long"], job)
    assert (run.answered, run.failures) == (1, {reason: 1})


@only("openai")
def test_a_prompt_that_was_read_in_part_is_no_answer(provider, monkeypatch):
    monkeypatch.setattr(chat, "count_tokens", lambda text: min(len(text) // 4 + 1, 2050))
    provider.server.answer = lambda seen: "fine"
    run = provider.run(["short", "A long text. " * 4000], provider.job(rows_per_prompt=1))
    assert (run.answered, run.failures) == (1, {"context_length": 1})
    assert run.usage.input_tokens > 2050
