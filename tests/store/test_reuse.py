"""Which stored answers a changed job keeps, and which it must not take for its own."""

import functools
import json

import pytest

import rowpack
from release import cases
from rowpack import Job, Model, Store
from standins.chat import Text
from standins.model import answering, rows_of

SHOUT = answering(str.upper)
ROWS = [f"r{row}" for row in range(20)]
pytestmark = pytest.mark.filterwarnings("ignore:The job changed")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "job.rowpack"


def asked(server):
    """The rows that the server has been sent since this was last called."""
    requests, server.requests[:] = list(server.requests), []
    return sorted(row for seen in requests for row in rows_of(seen.user) or [seen.user])


@pytest.mark.parametrize("first", [100, None])
def test_raising_max_tokens_asks_only_the_row_that_was_cut(first, serve, store):
    server = serve(lambda seen: Text("R", "length") if seen.user == "r7" else SHOUT(seen))

    def run(**settings):
        return Job("{x}", Model("m", server.url, **settings), rows_per_prompt=1).run(
            {"x": ROWS}, store
        )

    assert "raise max_tokens" in run(max_tokens=first).table["answer_err"][7]
    asked(server)
    server.answer = SHOUT
    for limit, expected in [(500, ["r7"]), (900, []), (first, [])]:
        result = run(max_tokens=limit)
        assert (result.answered, result.notes, asked(server)) == (20, [], expected)
    assert run(max_tokens=500, temperature=1).usage.calls == 20


def talk(field):
    turns = [("user", "Hello."), ("assistant", "Yes?"), ("user", f"{{{field}}}")]
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


@pytest.mark.parametrize("template", [lambda field: {"prompt": f"{{{field}}}"}, talk])
def test_a_column_may_be_renamed(template, serve, store):
    server = serve()
    Job(model=server.model, **template("text")).run({"text": ROWS}, store)
    asked(server)
    for field, column, new in [("text", "Text", ["a"]), ("né", "né", []), ("text", "text", [])]:
        run = Job(model=server.model, **template(field)).run({column: [*ROWS, "a"]}, store)
        assert (run.table["answer"], asked(server)) == ([*map(str.upper, ROWS), "A"], new)


def test_fields_that_change_places_are_another_question(serve, store):
    server, table = serve(), {"a": ["x"], "b": ["y"]}
    for prompt in ("{a} {b}", "{b} {a}", "{a} {a}"):
        turns = [*talk("a")["messages"][:2], {"role": "user", "content": prompt}]
        for job in (Job(prompt, server.model), Job(messages=turns, model=server.model)):
            expected = prompt.format(a="X", b="Y")
            assert job.run(table, store).table["answer"] == [expected]


@pytest.mark.parametrize("dedupe", [True, False])
@pytest.mark.parametrize("order", [1, -1], ids=["added", "removed"])
def test_a_system_field_may_start_or_stop_varying(order, dedupe, serve, store):
    server = serve(lambda seen: answering(lambda row: f"{row} {seen.system[:8]}")(seen))
    job = Job("{x}", server.model, system="At {shop}.", dedupe=dedupe)
    same = [{"x": row, "shop": "north"} for row in [*ROWS, "r0", ""]]
    first, second = [same, [{"x": "r1", "shop": "south"}, *same[:-1]]][::order]
    job.run(first, store)
    asked(server)
    answers = [row["answer"] for row in job.run(second, store).table]
    assert answers == [(row["x"] and f"{row['x']} At {row['shop']}") or None for row in second]
    assert asked(server) == (["r1"] if order == 1 else [])
    assert Store(store).status().answered == len(list(filter(None, answers)))


def test_a_literal_brace_is_not_a_field(serve, store):
    server = serve(lambda seen: seen.user)
    table = {"t": ["a"], "text": ["a"]}
    answers = {"{{t}}\n{text}": "{t}\na", "{t}\n{{text}}": "a\n{text}"}
    for prompt in [*answers, *answers]:
        assert Job(prompt, server.model).run(table, store).table["answer"] == [answers[prompt]]
    assert len(server.requests) == 2


@pytest.mark.parametrize("name", ["text-openai", "conversation"])
def test_a_released_store_serves_a_higher_limit_and_a_new_header(name, released, monkeypatch):
    model = Model(cases.MODELS["openai"], max_tokens=4000)
    job = cases.job(**cases.SETTINGS.get(name, {}), model=model)
    with cases.providers(monkeypatch) as (chat, _):
        table = {column.title(): values for column, values in cases.TABLE.items()}
        run = job.run(table, released.folder / name)
    assert (run.table["answer"][3:], chat.calls) == (released.held[name]["table"]["answer"][3:], [])


def test_a_server_on_a_new_port_stops_until_reuse_says(serve, store):
    first, second = serve(), serve()
    Job("{x}", first.model).run({"x": ROWS}, store)
    with pytest.raises(rowpack.ArgumentError, match="the address changed"):
        Job("{x}", second.model).run({"x": ROWS}, store)
    for reuse, calls in [(True, 0), (None, 0), (False, 20), (None, 20)]:
        Job("{x}", second.model, rows_per_prompt=1).run({"x": ROWS}, store, reuse=reuse)
        assert len(second.requests) == calls


def test_a_key_in_extra_is_neither_stored_nor_shown(serve, store):
    server = serve()
    for number in range(2):
        extra = {"api_key": f"sk-do-not-store-{number}", "seed": number}
        run = Job("{x}", Model("m", server.url, extra=extra)).run({"x": ROWS}, store)
    assert "seed" in run.notes[0]
    assert b"do-not-store" not in store.read_bytes() + json.dumps(run.notes).encode()


def attaching(model):
    parts = [{"type": "text", "text": "Read."}, {"type": "file", "path": "{path}"}]
    return Job(messages=[{"role": "user", "content": parts}], model=model)


@pytest.mark.parametrize("batch", [False, True])
def test_a_file_that_is_edited_during_a_run_fails_its_row(batch, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for file in files:
        file.write_text(f"old-{file.stem}")

    def model(seen):
        body = json.dumps(seen.body)
        if "old-b" in body and batch and len(chat.batches) == 1:
            return ""  # so that the row goes into a second wave
        if seen.number == 0:
            files[1].write_text("new-b")
        return next(text for text in ("old-a", "old-b", "new-b") if text in body)

    with cases.providers(monkeypatch) as (chat, _):
        chat.answer = model
        job, table = attaching(cases.MODELS["openai"]), {"path": list(map(str, files))}
        run = functools.partial(job.run, table, store, concurrency=1, batch=batch)
        first = run()
        assert (
            first.table["answer"] == ["old-a", None]
            and "was edited" in first.table["answer_err"][1]
        )
        assert run().table["answer"] == ["old-a", "new-b"]


def test_a_failed_output_names_the_store_and_a_new_one_points_to_it(serve, tmp_path):
    server = serve(lambda seen: "long" * 10_000)
    job, table = Job("{x}", server.model), {"x": ["a"]}
    with pytest.raises(rowpack.OutputError, match=r"--store \S+out\.xlsx\.rowpack"):
        job.run(table, output=tmp_path / "out.xlsx")
    with pytest.warns(UserWarning, match=r"has answers to this job.*--store \S+out\.xlsx\.rowpack"):
        job.run(table, output=tmp_path / "out.csv")
    (tmp_path / "broken.rowpack").write_text("no store")
    assert not job.run({"x": ["other rows"]}, output=tmp_path / "other.csv").notes


@pytest.mark.parametrize("recovery", ["halve_recursive", "none"])
@pytest.mark.parametrize("mode", ["tags", "json"])
def test_an_answer_that_did_not_fit_is_reparsed_from_its_reply(mode, recovery, serve, store):
    def typed(kind, word):
        schema = {"properties": {"n": {"type": word}}, "required": ["n"]}
        return {"tags": {"n": kind}} if mode == "tags" else {"schema": schema}

    values = {"a": 4, "b": 4.5, "c": "many", "d": 5, "e": 6, "f": 7}
    server = serve(answering(lambda row: {"n": values[row]}, mode))
    job = Job("{x}", server.model, rows_per_prompt=6, recovery=recovery, **typed(int, "integer"))
    assert job.run({"x": list(values)}, store).failures == {"misfit": 2}
    table = Store(store).reparse(**typed(float, "number"))[:3].to_pydict()
    assert (table["n"], table["answer_ok"]) == ([4.0, 4.5, None], [True, True, False])


def test_the_escalation_model_is_known_as_the_first_is(serve, tmp_path):
    def run(strong, max_tokens=None, **options):
        second = Model("strong", strong.url, max_tokens=max_tokens)
        job = Job("{text}", weak.model, choices=["yes", "no"], escalate=second, rows_per_prompt=1)
        return job.run({"text": ["a", "b"]}, tmp_path / "s", **options).table["answer"]

    weak, first, moved = (serve(answering(lambda _, a=a: a)) for a in ("eh", "yes", "no"))
    assert run(first) == run(first, max_tokens=900) == ["yes", "yes"]
    with pytest.raises(rowpack.ArgumentError, match="the address of the escalate model changed"):
        run(moved)
    assert run(moved, reuse=True) == run(moved) == run(moved, offline=True) == ["yes", "yes"]
    assert (len(first.requests), len(moved.requests)) == (2, 0)
    assert run(moved, reuse=False) == ["no", "no"]


def test_an_offline_run_with_rows_unanswered_keeps_the_finished_output(serve, tmp_path):
    model, output = serve(SHOUT).model, tmp_path / "out.csv"
    Job("{x}", model).run({"x": ROWS}, output=output)
    finished = output.read_bytes()
    Job("A typo: {x}", model).run({"x": ROWS}, output=output, offline=True)
    assert (tmp_path / "out.finished.csv").read_bytes() == finished != output.read_bytes()
