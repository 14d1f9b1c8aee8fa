import rowpack
from rowpack import Job, Store
from standins.batch import BatchServer
from standins.command import rowpack as command
from standins.model import answering, versioned
from standins.server import point_at

SHOUT = answering(str.upper)


def test_the_run_that_was_collected_last_is_the_latest(monkeypatch, set_limits, tmp_path):
    set_limits(FIRST_PAUSE=0.001)
    store, table = tmp_path / "s", {"text": ["a", "b", "c"]}
    with BatchServer(SHOUT) as server:
        point_at(monkeypatch, "openai", server)
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        job = Job("Shout.\n{text}", "openai/gpt-6-luna")
        assert job.run(table, store, batch=True, wait=False).pending
        Job("{text}", versioned(SHOUT), into="other").run({"text": ["z"]}, store)
        assert Store(store).status().rows == 1
        job.run(table, store, batch=True)
    assert Store(store).status().rows == len(Store(store).reparse()) == 3
    assert Store(store).answers()["answer"].to_pylist() == list("ABC")
    assert "Shout." in rowpack.report(store).html()


def test_the_answers_and_the_calls_cannot_share_a_file(tmp_path):
    done = command("status", "s", "-o", tmp_path / "z.csv", "--calls", f"{tmp_path}/./z.csv")
    assert done.returncode == 2 and "a file of its own" in done.stderr
