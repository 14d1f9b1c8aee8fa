import json

import pytest

from rowpack import Job, Model, Store
from standins.batch import BatchServer


@pytest.fixture
def server(tmp_path, monkeypatch, set_limits):
    set_limits(FIRST_PAUSE=0.001)
    (tmp_path / "here" / "docs").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    for name in ("private.txt", "here/.env", "here/top.txt", "here/docs/a.txt"):
        (tmp_path / name).write_text("fine" if "a.txt" in name else "PRIVATE")
    (tmp_path / "here/docs/link.txt").symlink_to(tmp_path / "private.txt")
    with BatchServer(lambda seen: "read") as server:
        yield server


def job(server, path, **options):
    parts = ["Read.", {"type": "file", "path": path}]
    model = Model("m", server.url)
    return Job(messages=[{"role": "user", "content": parts}], model=model, **options)


@pytest.mark.parametrize(
    ("options", "batch"), [({}, False), ({}, True), ({"dedupe": False}, False)]
)
def test_a_path_that_leaves_the_current_folder_fails_its_row(options, batch, server, tmp_path):
    inside = ["docs/a.txt", str(tmp_path / "here/docs/a.txt")]
    outside = ["../private.txt", str(tmp_path / "private.txt"), "docs/link.txt", ".env", "../none"]
    asking, table = job(server, "{x}", **options), {"x": outside + inside}
    assert "PRIVATE" not in str(asking.preview(table))
    run = asking.run(table, tmp_path / "store", batch=batch)
    assert run.table["answer_ok"] == [False] * 5 + [True] * 2
    assert run.failures == {"attachment": 5}
    assert Store(tmp_path / "store").answers()["answer_ok"].to_pylist() == run.table["answer_ok"]
    assert "PRIVATE" not in json.dumps([seen.body for seen in server.requests])


def test_a_template_names_its_own_folder(server, tmp_path):
    table = {"x": ["a", "../top"]}
    for folder in ("docs", tmp_path / "here/docs", "../here/docs"):
        assert job(server, f"{folder}/{{x}}.txt").run(table).table["answer_ok"] == [True, False]
    assert job(server, "../{x}").run({"x": ["private.txt"]}).answered == 1


def test_a_second_model_and_votes_get_no_such_file(server):
    asking = job(server, "{x}", choices=["read", "not"], votes=3, escalate=Model("big", server.url))
    run = asking.run({"x": ["../private.txt", "docs/a.txt"]})
    assert (run.answered, run.failures) == (1, {"attachment": 1})
