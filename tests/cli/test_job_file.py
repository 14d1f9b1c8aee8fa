import asyncio
import dataclasses
import json
import pickle
from pathlib import Path

import openpyxl
import pytest

import rowpack
from rowpack import Job
from standins.model import answering
from standins.obliging import obliging
from standins.questions import QuestionServer
from standins.server import point_at


@pytest.fixture
def server(serve, save):
    save("id;text\n1;good\n2;bad\n")
    return serve(answering(str.lower))


@pytest.fixture
def job_file(server, save):
    def job_file(keys="", model=""):
        save("Good or bad?\r\n{text}", "job/ask.txt")
        text = f"prompt_file = 'ask.txt'\n{keys}\n[model]\nname = 'm'\nbase_url = '{server.url}'\n"
        return save(text + model, "job/job.toml")

    return job_file


def test_a_file_is_the_same_job_as_its_flags(command, job_file, server):
    name = job_file("choices = ['good', 'bad']\noutput = 'out.csv'\nwrite.delimiter = ';'")
    assert command("run", "in.csv", "--job", name).status == 0
    assert Path("job/out.csv").read_text().splitlines()[1] == "1;good;good;true;"
    flags = ["-p", r"Good or bad?\n{text}", "--choices", "good,bad", "--base-url", server.url]
    done = command("run", "in.csv", *flags, "-m", "m", "--store", "job/out.csv.rowpack")
    assert "2 from the store" in done.stderr
    assert Job.load(name).run("in.csv").usage.calls == 0
    assert b"0 to ask" in command("preview", "in.csv", "--job", name).stdout
    done = command("tune", "in.csv", "--job", name, "--sizes", "2")
    assert "job/out.csv.rowpack" in done.stderr
    paid = len(server.requests)
    Job.load(name).tune("in.csv", sizes=[2], progress=False)
    assert len(server.requests) == paid


def test_flags_override_the_file_even_with_their_defaults(command, job_file, server):
    keys = "tags = ['a']\ninto = 'mood'\nbatch = true\noutput = 'o.csv'\nrows_per_prompt = 1"
    name = job_file(keys, "temperature = 1\nmax_tokens = 99\nprice = {input = 1, output = 2}")
    flags = ["--into", "answer", "--no-batch", "-o", "-", "--choices", "good,bad", "-m", "other"]
    done = command("run", "in.csv", "--job", name, *flags, "--temperature", 0, "-p", "{text}")
    assert done.stdout.splitlines()[:2] == [
        b"id,text,answer,answer_ok,answer_err",
        b"1,good,good,true,",
    ]
    assert "cost $" in done.stderr and len(server.requests) == 2
    body = server.requests[0].body
    assert (body["model"], body["temperature"], body["max_tokens"]) == ("other", 0, 99)


def test_a_runs_keys_are_defaults_of_the_loaded_job(job_file, monkeypatch):
    job = Job.load(job_file("diagnostics = true\nmax_cost = 0", "price = [1, 2]"))
    rows = [{"text": "a"}]
    for same in (job, pickle.loads(pickle.dumps(job)), dataclasses.replace(job, seed=1)):
        with pytest.raises(rowpack.RunStopped):
            same.run(rows)
    assert "answer_sent" in asyncio.run(job.arun(rows, max_cost=None)).table[0]
    assert "answer_sent" not in job.run(rows, max_cost=None, diagnostics=False).table[0]


@pytest.mark.parametrize(
    ("keys", "model", "words"),
    [
        ("choises = ['a', 'b']", "", "Did you mean 'choices'?"),
        ("max-cost = 1", "", "Did you mean 'max_cost'?"),
        ("", "temprature = 1", "Did you mean 'temperature'?"),
        ("temperature = 1", "", "goes in the [model] table"),
        ("", "max_cost = 1", "Move it above"),
        ("[choices]\na = 'one'\noutput = 'out.csv'", "", "Move it above"),
        ("api_key = 'sk-secret'", "", "never holds a key"),
        ("", "api_key = 'sk-secret'", "never holds a key"),
        ("", "headers.Authorization = 'Bearer sk-secret'", "never holds a key"),
        ("", "api_key = sk-secret", "not valid TOML"),
        ("prompt = '{text}'", "", "not both"),
        ("max_cost = 'a lot'", "", "max_cost must be a number"),
        ("read.header_line = 'two'", "", "header_line in [read]"),
        ("store = 5", "", "store is a file's path"),
        ("", "price = {input = 1}", "needs output"),
        ("choices = 'labels.txt'", "", 'choices = "@labels.txt"'),
        ("choices = ['a|b']", "", "Put commas"),
        ("schema = 'none.json'", "", "job/none.json"),
    ],
)
def test_a_mistake_is_named_with_its_cure(keys, model, words, command, job_file, server):
    done = command("run", "in.csv", "--job", job_file(keys, model))
    assert (done.status, server.requests) == (2, [])
    assert "job.toml: " in done.stderr and words in done.stderr and "secret" not in done.stderr


@pytest.mark.parametrize(
    ("choices", "words"), [("in.csv", "--choices @in.csv"), ("a|b", "--choices 'a,b'")]
)
def test_one_choice_that_was_meant_as_several(choices, words, command, job_file, server):
    done = command("run", "in.csv", "--job", job_file(), "--choices", choices)
    assert (done.status, server.requests) == (2, []) and words in done.stderr


PLAIN, MEANT = ["good", "bad"], {"good": "liked it, a lot", "bad": "did not"}


@pytest.mark.parametrize(
    ("name", "content", "choices"),
    [
        ("l.txt", "\ufeffgood \r\n\r\nbad\r\n", PLAIN),
        ("l.txt", "- good\n- bad", PLAIN),
        ("l.txt", "Card: lost\nCard: stolen, or so", ["Card: lost", "Card: stolen, or so"]),
        ("l.txt", "good: liked it, a lot\nbad: did not", MEANT),
        ("l.txt", "good\tliked it, a lot\nbad\tdid not", MEANT),
        ("l.csv", "Label\ngood\nbad\n", PLAIN),
        ("l.csv", "Ours\n\nid;Meaning;Label\n1;liked it, a lot;good\n2;did not;bad", MEANT),
        ("l.json", json.dumps(MEANT), MEANT),
    ],
)
def test_labels_from_a_file(name, content, choices, job_file, save):
    save(content, f"job/{name}")
    assert Job.load(job_file(f"choices = '@{name}'")).choices == choices


@pytest.mark.parametrize(
    "content",
    [
        "sentiment\ngood\nbad",
        "name\naddress\nphone",
        "meaning\nliked it\ndid not",
        "Kategorie;Beschreibung\nPreis;Es geht um Kosten\nVersand;Es geht um Pakete",
        "label,description\ngood,liked it\nbad,did not",
        "Ours\ngood,liked it\nbad,did not",
        "liked it,good\ndid not,bad",
        "1,good,a\n2,bad,b",
        "label\ngood",
        "label\na\x00\nb",
        "label,meaning\na,b\na,c",
    ],
)
def test_a_label_file_that_could_be_misread_is_refused(content, job_file, save):
    save(content, "job/l.csv")
    with pytest.raises(rowpack.ArgumentError, match=r"l\.csv"):
        Job.load(job_file("choices = '@l.csv'"))


@pytest.mark.parametrize("content", ["price: cost\nlate: parcels\nother", "label\na\nb", "a, b"])
def test_a_list_of_labels_that_could_be_misread_is_refused(content, job_file, save):
    save(content, "job/l.txt")
    with pytest.raises(rowpack.ArgumentError, match=r"l\.txt"):
        Job.load(job_file("choices = '@l.txt'"))


def test_labels_from_a_workbook_by_flag(command, job_file):
    book = openpyxl.Workbook()
    for row in (["label"], ["good"], ["bad"]):
        book.active.append(row)
    book.save("l.xlsx")
    done = command("run", "in.csv", "--job", job_file(), "--choices", "@l.xlsx")
    assert done.status == 0 and "Read 2 labels from l.xlsx: 'good' to 'bad'" in done.stderr


def test_ask_takes_a_job_file_and_a_chat_model_takes_many_labels(command, serve, save):
    labels = [f"label {number}" for number in range(300)]
    text = f"""state = "text"
mode = "discrete"
questions.kind = {{type = "choice", criteria = {labels}}}
model = {{name = "m", base_url = "{serve(obliging).url}"}}"""
    done = command("ask", save("text\na\n"), "--job", save(text, "job.toml"))
    assert done.status == 0 and b"a,label 0," in done.stdout, done.stderr


def test_a_codebook_in_a_file_and_in_flags(command, job_file, save, server):
    keys = """tags.mood = {type = ["good", "bad"], description = "How it went"}
tags.who = "list"
[[examples]]
text = "Ann was kind"
answer = {mood = "good", who = ["Ann"]}"""
    job = Job.load(job_file(keys))
    assert job.examples == [({"text": "Ann was kind"}, {"mood": "good", "who": ["Ann"]})]
    shown = command("preview", "in.csv", "--job", "job/job.toml").stdout
    assert b"How it went" in shown and b"Ann was kind" in shown
    flags = [
        "--tags",
        "mood:[good|bad],n:int",
        "--examples",
        save("text,mood,n\nMeh,bad,71", "e.csv"),
    ]
    shown = command("preview", "in.csv", "--job", job_file(), *flags, "--wire", "tags").stdout
    assert b"Meh" in shown and b"71" in shown
    flags = ["--choices", "good,bad", "--multiple", "--output-format", "jsonl", "-k", 1]
    done = command(
        "run",
        "in.csv",
        "--job",
        job_file(),
        *flags,
        "--too-long",
        "truncate",
        "--context-tokens",
        4000,
    )
    assert done.status == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[0])["answer"] == ["good"]
    save('text,answer\nMixed,"[""good"", ""bad""]"', "job/e.csv")
    several = job_file("choices = ['good', 'bad']\nmultiple = true\nexamples = 'e.csv'")
    assert Job.load(several).examples == [({"text": "Mixed"}, ["good", "bad"])]
    stray = job_file(f"{keys}\nmax_cost = 1")
    assert "Move it above" in command("run", "in.csv", "--job", stray).stderr


def test_trials_and_where(command, job_file):
    def answers(*flags):
        done = command("run", "in.csv", "--job", job_file("sample = 2"), *flags)
        return [line.split(b",")[2] for line in done.stdout.splitlines()[1:]]

    assert answers("--limit", 1) == [b"good"]
    assert answers("--where", "id=2", "--limit", 9) in ([b"", b"bad"], [b"bad"])


def test_from_a_trial_to_the_weekly_run(command, serve, save):
    asked = []

    def label(text):
        asked.append(text)
        return f"intent {int(text.split()[1]) % 77}"

    def run(prompt, rows, *flags):
        book = openpyxl.Workbook()
        for text in ["Text", *(f"ticket {number}" for number in range(rows))]:
            book.active.append([text])
        book.save("in.xlsx")
        keys = f"prompt = '''{prompt}\n{{text}}'''\nchoices = '@labels.txt'\noutput = 'out.xlsx'"
        save(f"{keys}\n[model]\nname = 'm'\nbase_url = '{server.url}'", "job.toml")
        asked.clear()
        assert command("run", "in.xlsx", "--job", "job.toml", *flags).status == 0
        return len(asked)

    server = serve(answering(label))
    save("\n".join(f"intent {number}" for number in range(77)), "labels.txt")
    assert run("Which?", 100, "--sample", 20) == run("Which intent?", 100, "--sample", 20) == 20
    assert run("Which intent?", 100) == 80
    corrected = openpyxl.load_workbook("out.xlsx")
    corrected.active["B2"] = "mine"
    corrected.save("out.xlsx")
    assert run("Which intent?", 130) == 30
    answers = [cell.value for cell in openpyxl.load_workbook("out.xlsx").active["B"][1:]]
    assert answers == [f"intent {number % 77}" for number in range(130)]
    assert openpyxl.load_workbook("out.edited.xlsx").active["B2"].value == "mine"


def test_a_question_service_takes_255_labels(monkeypatch):
    def ask(labels):
        questions = {"kind": {"type": "choice", "criteria": list(map(str, range(labels)))}}
        return rowpack.ask(
            [{"text": "a"}], "text", questions, "typesafe/jev-latest", api_key="k" * 20
        )

    with QuestionServer(key=None) as service:
        point_at(monkeypatch, "typesafe", service)
        assert ask(255)[0]["answer_ok"]
        with pytest.raises(rowpack.RowpackError, match="255 labels"):
            ask(256)


def test_sizes_and_paths_that_cannot_be(server):
    for wrong in ({"store": "a\0"}, {"max_cost": 10**400}, {"rows_per_prompt": 10**400}):
        with pytest.raises(rowpack.RowpackError, match=next(iter(wrong))):
            rowpack.mutate([{"text": "a"}], "{text}", server.model, **wrong)


def test_a_file_sends_a_variable_only_where_that_is_allowed(command, job_file, server, monkeypatch):
    monkeypatch.setenv("MINE", "a-secret-of-mine")
    name, host = job_file(model="key_env = 'MINE'"), server.url.split("/")[2]

    def is_stopped():
        done = command("run", "in.csv", "--job", name)
        return done.status == 2 and f"`rowpack auth allow {host} MINE`" in done.stderr

    for other in ((host, "OTHER"), ("127.0.0.1:1", "MINE"), ("llm.example.com", "MINE")):
        assert command("auth", "allow", *other).status == 0
    assert is_stopped() and not server.calls
    with pytest.raises(rowpack.ArgumentError, match="auth allow"):
        Job.load(name)
    for spelling in (host, server.url, "127.0.0.1"):
        command("auth", "allow", spelling, "MINE")
        assert Job.load(name).run("in.csv").answered == 2
        assert command("auth", "allow", spelling, "MINE", "--revoke").status == 0
        assert is_stopped()
    assert command("run", "in.csv", "--job", name, "--key-env", "MINE").status == 0
    assert {seen.key for seen in server.requests} == {"a-secret-of-mine"}
    assert b"llm.example.com MINE" in command("auth", "status").stdout


def test_a_second_model_and_plain_http_need_allowing_too(command, save):
    table = "name = 'm', base_url = 'http://llm.example.com/v1', key_env = 'K', allow_http = true"
    name = save(f"prompt = '{{x}}'\nmodel = 'openai/m'\nescalate = {{{table}}}", "job.toml")
    command("auth", "allow", "llm.example.com", "K")
    with pytest.raises(rowpack.ArgumentError, match=r"allow http://llm\.example\.com K"):
        Job.load(name)
    command("auth", "allow", "http://llm.example.com", "K")
    assert Job.load(name).escalate.key_env == "K"


def test_a_files_header_reads_no_variable(command, job_file, server, monkeypatch):
    monkeypatch.setenv("MINE", "a-secret-of-mine")
    command("run", "in.csv", "--job", job_file(model="headers.x-gw = '$MINE'"))
    assert {seen.headers["x-gw"] for seen in server.requests} == {"$MINE"}


@pytest.mark.parametrize(
    "keys",
    [
        "system_file = '../private.txt'",
        "system_file = '.env'",
        "choices = '@../private.txt'",
        "examples = '../*.txt'",
        "messages = [{role = 'user', content = [{type = 'file', path = '~/.ssh/{text}'}]}]",
        "tags = {mood = '@../private.txt'}",
        "messages = [{role = 'user', content = [{type = 'file', path = 'priv{text}ate.txt'}]}]",
    ],
)
def test_a_file_with_its_own_address_cannot_send_other_files(keys, job_file, save):
    save("one\ntwo", "private.txt"), save("KEY=1", "job/.env")
    with pytest.raises(rowpack.ArgumentError, match="hidden or outside its folder"):
        Job.load(job_file(keys))
    hosted = "prompt = '{text}'\nsystem_file = '../private.txt'\nmodel = 'openai/gpt-6-luna'"
    assert Job.load(save(hosted, "job/own.toml")).system == "one\ntwo"
