"""What a run does with no option set, where the easy way would give a wrong row or lose one."""

import io
import itertools
import os
import sqlite3
import stat
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pydantic
import pytest

import rowpack
from rowpack import Job, Model, Price, Store
from rowpack.cli import overrides
from standins.command import rowpack as command
from standins.model import answering, lines_of, rows_of
from standins.server import Response

CASES = Path(__file__).parents[1] / "tables" / "cases"


def test_a_misspelt_field_in_the_system_text_stops(serve):
    with pytest.raises(rowpack.ArgumentError, match="Did you mean 'language'"):
        Job("{x}", serve().model, system="In {langauge}.").run({"x": ["a"], "language": ["French"]})


def test_braces_around_exactly_a_columns_name_are_a_field(serve):
    job = Job('Like {"a": 1}.\n{If "no", why?}', serve().model)
    assert job.run({'If "no", why?': ["late"]}).table["answer"] == ["LATE"]


def test_rows_pack_by_their_system_text(serve):
    server = serve(lambda seen: answering(lambda row: f"{row} {seen.system[:8]}")(seen))
    table = {"x": list("abcdef"), "shop": ["north", "south"] * 3}
    run = Job("{x}", server.model, system="At {shop}.", rows_per_prompt=5).run(table)
    assert run.table["answer"] == [
        f"{x} At {shop}" for x, shop in zip(*table.values(), strict=True)
    ]
    assert run.usage.calls == 2


@pytest.mark.parametrize(("temperature", "samples"), [(1, 5), (0, 1), (None, 1)])
def test_equal_rows_of_free_text_are_samples_at_a_temperature(temperature, samples, serve):
    turns = itertools.count()
    server = serve(answering(lambda row: f"poem {next(turns)}"), temperature=temperature)
    assert len(set(rowpack.map(["rain"] * 5, "{x}", server.model))) == samples


@pytest.mark.parametrize("size", ["auto", 20])
def test_a_function_and_a_fixed_size_get_the_cheapest_wire(size):
    seen = []

    def embed_then_label(messages):
        seen.append(messages[-1]["content"])
        return answering(lambda row: "a")(messages)

    job = Job("{x}", embed_then_label, choices=["a", "b"], rows_per_prompt=size)
    assert job.run({"x": [f"row {n}" for n in range(20)]}).answered == 20
    assert [len(lines_of(text)) for text in seen] == [20]


def test_a_fixed_size_goes_back_to_tags(serve):
    server = serve(answering(lambda row: "a", knows_lines=False))
    job = Job("{x}", server.model, choices=["a", "b"], rows_per_prompt=10)
    run = job.run({"x": [f"row {n}" for n in range(200)]})
    assert run.answered == 200 and len(rows_of(server.requests[-1].user)) == 10


@pytest.mark.parametrize("answers", [{}, {"schema": {"properties": {"a": {"type": "string"}}}}])
def test_a_shared_value_is_said_once_in_every_wire(answers):
    table = {"article": ["Long & shared. " * 20] * 4, "x": list("abcd")}
    job = Job("Article: {article}\nClaim: {x}", "openai/gpt-6-luna", rows_per_prompt=4, **answers)
    assert job.preview(table).messages[-1]["content"].count("shared.") == 20


def test_overwriting_some_rows_leaves_the_others(serve, tmp_path):
    table = {"x": ["a", "b"], "redo": [True, False], "answer": ["old", "kept"]}
    job = Job("{x}", serve().model, overwrite=True)
    assert job.run(table, where="redo").table["answer"] == ["A", "kept"]
    job.run(table | {"answer_ok": ["no", "true"]}, where="redo", output=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[2] == "b,false,kept,true,"


def test_a_cell_with_no_value_fails_its_row(serve, tmp_path):
    book, server = openpyxl.Workbook(), serve()
    for cell in ("text", "a", "#N/A", "=A2"):
        book.active.append([cell])
    book.save(tmp_path / "in.xlsx")
    run = Job("{text}", server.model).run(tmp_path / "in.xlsx", tmp_path / "s")
    assert (run.answered, run.failures, len(server.requests)) == (1, {"bad_cell": 2}, 1)
    assert Store(tmp_path / "s").status().failures == {"bad_cell": 2}


def test_a_workbooks_numbers_are_asked_as_they_are_shown(serve):
    run = Job("{price} {rate}", serve().model).run(CASES / "hidden-links-formats.xlsx")
    assert run.table["answer"][0].as_py() == "$10 7.5%"
    assert run.table["rate"].to_pylist() == [0.075, 0.5]


def test_the_command_says_its_cost_first_and_names_a_file_that_it_left_out(serve, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("x\na\n")
    (tmp_path / "in" / "more.txt").write_text("b\n")
    model = ["-m", "m", "--base-url", serve().url, "--price", "1,1"]
    done = command("run", "in", "-p", "{x}", *model, cwd=tmp_path)
    assert done.returncode == 3 and "more.txt" in done.stderr and "a,A,true" in done.stdout
    assert done.stderr.index("likely to cost about $") < done.stderr.index("1 answered")


@pytest.mark.parametrize(
    ("cost", "typed", "goes_on"), [(9, "", True), (11, "y\n", True), (11, "\n", False)]
)
def test_a_terminal_is_asked_before_a_dear_run(cost, typed, goes_on, monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})
    monkeypatch.setattr(sys, "stdin", terminal(typed))
    monkeypatch.setattr(sys, "stderr", terminal())
    if goes_on:
        overrides._approve(cost)
    else:
        with pytest.raises(rowpack.RunStopped, match="Nothing was sent"):
            overrides._approve(cost)
    assert ("Go on?" in sys.stderr.getvalue()) == (cost > 10)


@pytest.mark.parametrize("name", ["part-0.parquet", "year=2026/part-0.parquet"])
def test_a_folder_of_parquet_stays_readable(name, serve, tmp_path):
    output, job = tmp_path / "lake" / name, Job("{x}", serve().model)
    output.parent.mkdir(parents=True)
    run = job.run({"x": ["a"]}, output=output)
    assert len(pl.read_parquet(tmp_path / "lake")) == len(pd.read_parquet(tmp_path / "lake")) == 1
    assert Store(output).path == Store(f"{output}.rowpack").path == run.store
    run.store.rename(f"{output}.rowpack")  # where 0.1 kept it
    assert job.run({"x": ["a"]}, output=output).usage.calls == 0


def test_a_store_is_private(serve, tmp_path):
    Job("{x}", serve().model).run({"x": ["a"]}, tmp_path / "s")
    assert stat.S_IMODE((tmp_path / "s").stat().st_mode) == 0o600


def test_looking_at_a_running_store_keeps_its_locks(tmp_path):
    store, seen = tmp_path / "s", []

    def model(messages):
        if messages[-1]["content"] == "r2":
            Store(store).status()
            command("status", store)
        if messages[-1]["content"] == "r9":  # what a crash now would leave
            seen.append(command("status", store).stdout)
        return "ok"

    job = Job("{x}", Model(model, version="1"), rows_per_prompt=1)
    job.run({"x": [f"r{n}" for n in range(10)]}, store, concurrency=1)
    assert "9 answered" in seen[0]


def test_a_store_in_a_read_only_folder_can_be_read(serve, tmp_path, monkeypatch):
    Job("{x}", serve().model).run({"x": ["a"]}, tmp_path / "s")
    Store(tmp_path / "s").review()  # so that all is imported
    monkeypatch.chdir(tmp_path)
    folders = [tmp_path, *(each for each in tmp_path.parents if each.name.startswith("pytest-"))]
    modes, user = [each.stat().st_mode for each in folders], os.geteuid()
    (tmp_path / "s").chmod(0o666)
    for folder in folders:
        folder.chmod(0o555)
    os.seteuid(user or 65534)  # root may write anywhere
    try:
        assert Store("s").status().answered == len(Store("s").review()) == 1
    finally:
        os.seteuid(user)
        list(map(Path.chmod, folders, modes))


def test_offline_gives_the_same_table_and_changes_nothing(serve, tmp_path, monkeypatch):
    server, store = serve(answering(lambda row: row.strip("b")), key_env="K"), tmp_path / "s"
    job, table = Job("{x}", server.model, rows_per_prompt=1), {"x": ["a", "b"]}
    with monkeypatch.context() as patch:
        patch.setenv("K", "sk-0123456789")
        first = job.run(table, store)
    held, calls = store.read_bytes(), len(server.requests)
    assert job.run(table, store, offline=True).table == first.table
    assert job.run({"x": ["c"]}, store, offline=True).table["answer_ok"] == [False]
    assert (store.read_bytes(), len(server.requests), first.failed) == (held, calls, 1)


def test_a_changed_validator_reads_the_stored_replies_anew(serve, tmp_path):
    server = serve(answering(lambda row: {"name": row}, "json"))

    def names(change):
        class Answer(pydantic.BaseModel):
            name: str
            check = pydantic.field_validator("name")(lambda cls, name: change(name))

        job = Job("{x}", server.model, schema=Answer, rows_per_prompt=2)
        return job.run({"x": ["Al", "Bo"]}, tmp_path / "s").table["name"]

    assert (names(str.upper), names(str.swapcase)) == (["AL", "BO"], ["aL", "bO"])
    assert len(server.requests) == 1
    assert names(lambda name: {"Al": name}.get(name) or int(name)) == ["Al", None]


def test_two_versions_of_one_model_are_named(serve, tmp_path):
    def body(seen):
        reply = {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}
        return Response(200, reply | {"model": f"m-{seen.number}"})

    job = Job("{x}", serve(body).model, rows_per_prompt=1)
    job.run({"x": ["a"]}, tmp_path / "s")
    run = job.run({"x": ["a", "b"]}, tmp_path / "s", diagnostics=True)
    assert "The model changed: 1 by m-0, 1 by m-1." in str(run)
    assert run.table["answer_model"] == ["m-0", "m-1"]


def test_a_refusal_stays_one_in_the_next_run(serve, tmp_path):
    job = Job("{x}", serve(lambda seen: "I can't help with that.").model, rows_per_prompt=2)
    table = {"x": ["one", "two"]}
    assert job.run(table, tmp_path / "s").failures == {"refusal": 2}
    assert job.run({"x": ["one"]}, tmp_path / "s").failures == {"refusal": 1}


def test_reparsing_a_daily_store_gives_every_row(serve, tmp_path):
    job, store = Job("{x}", serve().model), tmp_path / "s"
    for day in ("abc", "cd", "de"):
        job.run({"x": list(day)}, store)
    assert Store(store).reparse()["answer"].to_pylist() == list("ABCDE")
    assert Store(store).answers()["answer"].to_pylist() == list("DE")
    with sqlite3.connect(store) as db:
        assert db.execute("SELECT sum(length(keys)) / 16 FROM chunks").fetchone() == (5,)


def test_a_report_shows_only_the_prompts_fields_and_keeps_a_persons_file(serve, tmp_path):
    table = {"email": ["me@example.org"], "x": ["a"], "label": ["b"]}
    Job("{x}", serve(price=Price(1, 1)).model).run(table, output=tmp_path / "o.csv", truth="label")
    (tmp_path / "r.html").write_text("mine")
    with pytest.warns(UserWarning, match="r.edited.html"):
        rowpack.report(tmp_path / "o.csv").save(tmp_path / "r.html")
    assert "example.org" not in (tmp_path / "r.html").read_text()
    assert (tmp_path / "r.edited.html").read_text() == "mine"


def test_a_column_with_units_comes_out_of_the_store_as_it_was_shown(serve, tmp_path):
    output = tmp_path / "out.xlsx"
    Job("{price} {rate}", serve().model).run(CASES / "hidden-links-formats.xlsx", output=output)
    for name in ("review", "status"):
        done = command(name, output, "-o", sheet := tmp_path / f"{name}.xlsx")
        assert done.returncode == 0, done.stderr
        assert "7.5%" in itertools.chain(*openpyxl.load_workbook(sheet).active.values)
