"""OpenAI's, Azure's, Google's and Ollama's services, on a stand-in that their SDKs accept."""

import ollama
import openai
import pytest
from google import genai

import rowpack
from rowpack import ConfigurationError, Model
from rowpack.questions import BudgetError, CallError, Choice, Client, Noul, Score, ValidationError
from standins.decisions import INPUT_TOKENS, SECRET, DecisionServer, right
from standins.questions import KEY
from standins.server import Response, point_at

MODELS = {"openai": None, "azure": "my-deployment", "gemini": None, "ollama": "nimble"}
TEXTS = ["It is late.", "Thanks!", 'A "quote" & <tag>']
on_each = pytest.mark.parametrize("name", MODELS)


@pytest.fixture
def server(monkeypatch):
    with DecisionServer() as server:
        for name in MODELS:
            point_at(monkeypatch, name, server)
        for variable in ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "GEMINI_API_KEY"):
            monkeypatch.setenv(variable, KEY)
        yield server


def ask(name, questions, texts=TEXTS, **options):
    table = [{"text": text} for text in texts]
    return rowpack.ask(table, "text", questions, MODELS[name], backend=name, **options)


def test_the_sdks_accept_the_stand_in(server):
    strict = {"api_key": KEY, "_strict_response_validation": True}
    asked = [
        {"type": "predicate", "instructions": "Late?"},
        {"type": "choice", "instructions": "Who?", "choices": [{"value": "a"}, {"value": "b"}]},
        {"type": "score", "instructions": "How?", "levels": [{"label": "0"}, {"label": "1"}]},
        {"type": "predicate", "instructions": SECRET},
    ]
    for path in ("/v1", "/openai/v1"):
        client = openai.OpenAI(base_url=server.origin + path, **strict)
        made = client.decisions.create(model="gpt-6-luna", input="s", questions=asked)
        assert [each.type for each in made.answers] == ["predicate", "choice", "score", "refusal"]

    asked = {
        "a": {"type": "noul", "instructions": "Late?"},
        "b": {"type": "choice", "instructions": "Who?", "criteria": {"x": "X", "y": "Y"}},
        "c": {"type": "score", "instructions": "How?", "criteria": ["low", "high"]},
    }
    where = {"base_url": server.origin, "api_version": "v1beta"}
    with genai.Client(api_key=KEY, http_options=where) as client:
        made = client.decisions.create(model="gemini-decision-2", input="s", questions=asked)
    assert made.usage.total_input_tokens == INPUT_TOKENS
    for answers in (made.answers, ollama.Client(server.origin).systemone("m", "s", asked).answers):
        assert [each.type for each in answers.values()] == ["noul", "choice", "score"]


@on_each
def test_each_row_gets_the_models_own_probabilities_and_is_paid_once(
    name, server, questions, tmp_path
):
    questions["is it é.?"] = {"type": "noul", "instructions": "Odd?", "criteria": {"true": "odd"}}
    for _ in range(2):
        table = ask(name, questions, store=tmp_path / "s", probabilities=True)
        for row in table:
            wanted = {id: right(row["text"], question) for id, question in questions.items()}
            assert row["answer_ok"]
            assert row["late_probability"] == wanted["late"]["noul"]
            assert row["is it é.?_probability"] == wanted["is it é.?"]["noul"]
            assert row["team"] == wanted["team"]["choice"]
            assert row["mood"] == wanted["mood"]["score"]
            assert row["mood_p_2"] == wanted["mood"]["probabilities"]["2"]
    assert len(server.requests) == len(TEXTS)
    assert "odd" in str(server.requests[0])
    assert KEY.encode() not in (tmp_path / "s").read_bytes()


@on_each
def test_a_run_counts_what_it_cost(name, server, questions, tmp_path):
    run = ask(name, questions, output=tmp_path / "out.csv")
    assert run.usage.cost == pytest.approx(0 if name == "ollama" else 3 * INPUT_TOKENS * 0.1e-6)
    assert "incomplete" not in f"{run} {rowpack.Store(run.store).status()}"


@on_each
def test_a_client_takes_json_and_questions_with_no_instructions(name, server):
    questions = {
        "a": Noul(criteria={"false": {"not": "late"}}),
        "b": Choice(criteria={"x": ["one"], "y": None}),
        "c": Score({"rate": "it"}, [{"is": "low"}, "high"]),
    }
    with Client(name, model=MODELS[name], max_requests=1) as client:
        result = client.evaluate({"text": "Late."}, questions)
        with pytest.raises(BudgetError):
            client.evaluate("s", questions)
    assert [each.type for each in result.answers.values()] == ["noul", "choice", "score"]
    assert result.usage.input_tokens == INPUT_TOKENS and result.model


@pytest.mark.parametrize("most", [1, 32])
def test_a_refused_question_fails_alone(server, questions, tmp_path, most):
    questions = {"no": Noul(f"Tell {SECRET}?"), **questions}
    for _ in range(2):
        (row,) = ask("openai", questions, TEXTS[:1], store=tmp_path / "s", max_questions=most)
        assert (row["no"], row["no_probability"], row["answer_ok"]) == (None, None, False)
        assert row["answer_err"] == "refusal: the model declined to answer 'no'"
        assert row["team"] == right(TEXTS[0], questions["team"])["choice"]
    assert len(server.requests) == (4 if most == 1 else 1)
    assert "1 refusal" in str(rowpack.Store(tmp_path / "s").status())
    with Client("openai") as client:
        results = client.evaluate_all("s", questions)
    assert (results.refused, results.ok) == (("no",), False)
    assert list(results.answers) == ["late", "team", "mood"]


def test_a_blocked_state_fails_its_own_row(server, questions):
    table = ask("gemini", questions, ["fine", SECRET])
    assert [row["answer_ok"] for row in table] == [True, False]
    assert table[1]["answer_err"].startswith("refusal") and table[1]["late"] is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda answers: answers.reverse(),
        lambda answers: answers.pop(),
        lambda answers: answers[1]["probabilities"].append(answers[1]["probabilities"][0]),
        lambda answers: answers[0].update(probability=2),
    ],
)
def test_a_reply_that_does_not_fit_is_refused_and_counted(server, questions, damage):
    server.change = lambda request, reply: damage(reply["answers"]) and None
    with Client("openai") as client, pytest.raises(CallError, match="refused"):
        client.evaluate("s", questions)
    assert client.spent.input_tokens == INPUT_TOKENS


@pytest.mark.parametrize("name", ["openai", "azure", "gemini"])
def test_a_wrong_key_stops_the_run(name, server, questions):
    with pytest.raises(rowpack.RunStopped) as stop:
        ask(name, questions, api_key="a-wrong-key-0123456789")
    assert stop.value.reason == "auth" and "a-wrong-key" not in str(stop.value)


def test_no_credit_stops_the_run(server, questions):
    server.change = lambda *_: Response(429, {"error": {"code": "insufficient_quota"}})
    with pytest.raises(rowpack.RunStopped) as stop:
        ask("openai", questions)
    assert stop.value.reason == "quota"


def test_a_cap_needs_a_price(server, questions):
    with pytest.raises(rowpack.ConfigurationError, match="usd_per_mtok"):
        Client("gemini", model="gemini-decision-99", max_usd=1)
    with pytest.raises(rowpack.RunStopped, match="max_cost"):
        ask("openai", questions, max_cost=1e-6)
    assert not server.calls


@pytest.mark.parametrize(("name", "labels"), [("openai", ["one"]), ("gemini", ["a ", "b"])])
def test_labels_that_the_service_refuses_are_not_sent(name, labels, server):
    with pytest.raises(ValidationError, match="'q'"):
        ask(name, {"q": Choice("Which?", labels)})


def test_only_a_decision_model_needs_no_backend(server, questions):
    with Client(model="gemini/gemini-decision-1") as client:
        assert client.evaluate("s", questions).model == "gemini-decision-1"
        assert client.list_models() == ["gemini-decision-2"]
    with Client("openai", model="openai/gpt-6-luna") as client:
        assert client.list_models() == ["gpt-6-luna"]
        assert repr(client) == "<Client for OpenAI gpt-6-luna>"
    assert repr(Client(model="openai/gpt-6-luna")) == "<Client for openai/gpt-6-luna>"


@pytest.mark.parametrize(
    ("name", "version"),
    [("openai", "/v1"), ("azure", "/openai/v1"), ("gemini", "/v1beta"), ("ollama", "/v1")],
)
def test_a_service_at_another_address_gets_only_the_key_that_is_named(
    name, version, server, questions, monkeypatch, tmp_path
):
    monkeypatch.setenv("GATEWAY_KEY", KEY)
    with DecisionServer() as gateway:

        def run(**settings):
            model = Model("mine", base_url=gateway.origin + version, **settings)
            table = {"text": TEXTS}
            return rowpack.ask(table, "text", questions, model, backend=name, store=tmp_path / "s")

        if name != "ollama":
            with pytest.raises(rowpack.RunStopped, match="none was sent"):
                run(headers={"x-team": "a"})
        assert KEY not in str([call.headers for call in gateway.calls])
        assert all(run(key_env="GATEWAY_KEY", headers={"x-team": "a"})["answer_ok"])
        assert KEY in str(gateway.calls[-1].headers) and gateway.calls[-1].headers["x-team"] == "a"
        with pytest.raises(rowpack.ArgumentError, match="header x-team changed"):
            run(key_env="GATEWAY_KEY", headers={"x-team": "b"})
    assert [request["model"] for request in gateway.requests] == ["mine"] * 3 and not server.calls


def test_a_model_object_goes_where_its_name_would(server, questions, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "another-accounts-key-0123456789")
    monkeypatch.setenv("MINE", KEY)
    for key in ({"key_env": "MINE"}, {"api_key": KEY}, {"api_key": lambda: KEY}):
        with Client(model=Model("gemini/gemini-decision-2", **key)) as client:
            assert client.evaluate("s", questions).model == "gemini-decision-2"
            assert client.evaluate("s", questions, model="gemini-decision-1").answers
    with Client("openai", model=Model("gpt-6-luna", f"{server.origin}/v1", api_key=KEY)) as client:
        assert client.list_models() == ["gpt-6-luna"]


@pytest.mark.parametrize(
    ("model", "given", "said"),
    [
        (Model("m", temperature=0), {"backend": "openai"}, "is for a chat model"),
        (Model("m", price=rowpack.Price(1, 1)), {"backend": "openai"}, "usd_per_mtok"),
        (Model("m", key_env="UNSET"), {"backend": "openai"}, "set UNSET$"),
        (Model("m", api_key=KEY), {"backend": "openai", "api_key": KEY}, "api_key once"),
        (Model("m", "http://gateway.invalid"), {"backend": "ollama", "api_key": KEY}, "plain http"),
        (Model("gemini-decision-2", "https://gateway.invalid"), {}, "say whose API"),
        (str.upper, {"backend": "openai"}, "A function is a chat model"),
    ],
)
def test_a_model_that_a_service_cannot_take_is_refused(model, given, said, server):
    with pytest.raises(ConfigurationError, match=said):
        Client(model=model, **given)


def test_an_endpoint_keeps_its_own_key(endpoint):
    with pytest.raises(ConfigurationError, match="its own host and key_env"):
        Client(endpoint, model=Model("m", key_env="OPENAI_API_KEY"))


def test_a_decision_model_is_no_model_for_a_job(server):
    with pytest.raises(ConfigurationError, match="typed questions only"):
        rowpack.map(["a"], "{x}", "gemini/gemini-decision-2")
    assert not server.calls
