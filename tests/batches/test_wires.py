import pytest

import rowpack
from batches.runs import answers, only, texts
from standins.model import answering, lines_of, rows_of

PARITY = ["even", "odd"]
SYSTEM = "Consider the last digit with care. " * 40


def parity(row):
    return PARITY[int(row[-1]) % 2]


def test_a_pending_batch_is_read_in_the_wire_that_it_was_sent_in(provider):
    provider.server.answer = answering(parity)
    sent, collected = (provider.job(choices=PARITY, wire=wire) for wire in ("lines", "tags"))
    assert provider.run(texts(8), sent, wait=False).pending
    assert answers(provider.run(texts(8), collected)) == PARITY * 4
    assert [len(lines_of(seen.user)) for seen in provider.server.lines] == [4, 4]


@only("openai")
def test_a_model_that_ignores_lines_gets_tags_in_the_next_wave(provider):
    provider.server.answer = lambda seen: (
        "Sure!" if lines_of(seen.user) else answering(parity)(seen)
    )
    job = provider.job(choices=PARITY, rows_per_prompt="auto", system=SYSTEM)
    with pytest.warns(UserWarning, match="went back to row tags"):
        assert answers(provider.run(texts(200), job)) == PARITY * 100
    first, *later = ([seen.user for _, seen in each.requests] for each in provider.server.batches)
    assert all(map(lines_of, first)) and any(map(rows_of, later[-1]))
    assert not any(lines_of(text) for wave in later for text in wave)


@only("openai")
@pytest.mark.parametrize(("size", "first"), [(50, 8), ("auto", 20)])
def test_only_a_few_packs_find_that_out(provider, size, first):
    provider.server.answer = lambda seen: (
        "Sure!" if lines_of(seen.user) else answering(parity)(seen)
    )
    job = provider.job(choices=PARITY, rows_per_prompt=size, system=SYSTEM)
    with pytest.warns(UserWarning, match="went back to row tags"):
        while (run := provider.run(texts(1000), job, wait=False)).pending:
            pass
    assert answers(run) == PARITY * 500
    assert sum(bool(lines_of(seen.user)) for seen in provider.server.lines) == first


@only("openai")
def test_votes_and_the_stronger_model_each_take_a_wave(provider):
    def model(seen):
        is_weak = seen.body["model"] != "gpt-4.1" and len(provider.server.batches) > 1
        return answering(lambda row: "odd" if is_weak and row == "row 2" else parity(row))(seen)

    provider.server.answer = model
    job = provider.job(choices=PARITY, wire="tags", votes=2, escalate="openai/gpt-4.1")
    assert provider.run(texts(8), job, wait=False).pending
    assert provider.run(texts(8), job, wait=False).pending
    with pytest.raises(rowpack.ArgumentError, match="no longer has"):
        provider.run(texts(9), provider.job(choices=PARITY))
    run = provider.run(texts(8), job)
    assert answers(run) == PARITY * 4 and run.table[2]["answer_by"] == "openai/gpt-4.1"
    assert provider.waves == [[4, 4], [4, 4], [1]]
    provider.assert_counted(run.usage)
