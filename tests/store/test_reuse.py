"""Which stored answers a changed job keeps, and which it must not take for its own."""

import functools
import json
import sqlite3
import warnings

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


@pytest.mark.parametrize("is_released", [False, True])
def test_a_literal_brace_is_not_a_field(is_released, serve, store):
    server = serve(lambda seen: seen.user)
    table = {"t": ["a"], "text": ["a"]}
    answers = {"{{t}}\n{text}": "{t}\na", "{t}\n{{text}}": "a\n{text}"}
    for prompt in [*answers, *answers]:
        assert Job(prompt, server.model).run(table, store).table["answer"] == [answers[prompt]]
        if is_released and len(server.requests) == 1:
            with sqlite3.connect(store) as db:
                db.execute("UPDATE runs SET settings = json_remove(settings, '$.shape')")
    assert len(server.requests) == 2


@pytest.mark.parametrize("name", ["text-openai", "conversation"])
def test_a_released_store_serves_a_higher_limit_and_a_new_header(name, released, monkeypatch):
    model = Model(cases.MODELS["openai"], max_tokens=4000)
    job = cases.job(**cases.SETTINGS.get(name, {}), model=model)
    with cases.providers(monkeypatch) as (chat, _):
        table = {column.title(): values for column, values in cases.TABLE.items()}
        run = job.run(table, released.folder / name)
    assert (run.table["answer"], chat.calls) == (released.held[name]["table"]["answer"], [])


class Client:
    def __init__(self, model, api_key="sk-do-not-store-this"):
        self.model, self.api_key, self.calls = model, api_key, []

    def chat(self, messages):
        self.calls.append(messages)
        return self.model

    __call__ = chat


SETTING = "small"


def by_global(value):
    globals()["SETTING"] = value
    return lambda messages: helper()


def helper():
    return SETTING


def by_number(value):
    size = len(value) + (value == "large")
    return lambda messages: str(size)


def say(messages, options):
    return options["model"]


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda value: Client(value).chat, "self.model was 'small', and is now 'large'"),
        (Client, "self.model was 'small'"),
        (lambda value: (lambda c: lambda m: c.chat(m))(Client(value)), "c.model was 'small'"),
        (by_global, "SETTING differs"),
        (by_number, "size was 5, and is now 6"),
        (lambda value: functools.partial(say, options={"model": value}), "options differs"),
    ],
)
def test_a_function_that_is_set_up_anew_is_named_in_a_warning(make, named, store):
    def notes(value):
        with warnings.catch_warnings(action="ignore"):
            return Job("{x}", make(value), rows_per_prompt=1).run({"x": ROWS}, store).notes

    assert notes("small") == notes("small") == []
    for _ in range(2):
        (note,) = notes("large")
        assert named in note
    assert notes("small") == []
    assert b"do-not-store" not in store.read_bytes()


def test_a_counter_or_a_new_key_is_no_change(store):
    client = Client("small")
    for rows in (5, 10, 10):
        client.api_key += "x"
        assert not Job("{x}", client.chat, rows_per_prompt=1).run({"x": ROWS[:rows]}, store).notes
    assert len(client.calls) == 10


def test_a_function_may_hold_what_cannot_be_looked_at(store):
    class Proxy:
        @property
        def __class__(self):
            raise RuntimeError("no context")

    client = Client("small")
    client.session = Proxy()
    assert Job("{x}", client.chat).run({"x": ["a"]}, store).answered == 1


def test_a_routing_header_is_named_in_a_warning(serve, store):
    server = serve()
    small, large = (Job("{x}", Model("m", server.url, headers={"x-route": to})) for to in "sl")
    small.run({"x": ROWS}, store)
    with pytest.warns(UserWarning, match="header x-route differs"):
        large.run({"x": ROWS}, store)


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
def test_an_edited_file_is_stored_under_what_was_sent(batch, store, tmp_path, monkeypatch):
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
        assert run().table["answer"] == ["old-a", "new-b"]
        assert Store(store).answers()["answer"].to_pylist() == ["old-a", "new-b"]
        again = run()
        assert (again.table["answer"], again.usage.calls) == (["old-a", "new-b"], 0)
        files[1].write_text("old-b")
        assert run().table["answer"] == ["old-a", "old-b"]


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
