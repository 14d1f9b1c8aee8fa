import rowpack
from batches.runs import only
from standins.fickle import PROMPT, Fickle, tickets


def polled(provider, model, count):
    """Each look is a run of its own, which knows only what the store holds."""
    provider.server.answer = model
    job = rowpack.Job(PROMPT, "openai/gpt-4.1", choices=model.choices)
    while (run := job.run(tickets(count), provider.store, batch=True, wait=False)).pending:
        assert len(provider.server.batches) < 6
    provider.assert_counted(run.usage)
    return run, [len(batch.requests) for batch in provider.server.batches]


@only("openai")
def test_the_first_wave_is_the_pilot(provider):
    run, waves = polled(provider, model := Fickle(), 1000)
    assert waves == [20, 30] and len(provider.server.requests) == 40
    assert model.wrong_in(run.table) == 0 and "Checked 40 rows" in str(run)


@only("openai")
def test_a_pilot_that_fails_is_sent_again_in_small_packs(provider):
    run, waves = polled(provider, model := Fickle(limit=10, loss=0.3), 600)
    assert waves == [20, 100, 50] and model.wrong_in(run.table) == 0
