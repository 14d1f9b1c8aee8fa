"""Replies as real models write them, in runs and in `reparse` alike."""

import datetime
import json
import pickle
from decimal import Decimal

import pydantic
import pytest

import rowpack
from parsing.cases import DOCUMENTS, REFUSED, THINKING, VALUES, schema_of
from rowpack.parsing import Schema, SchemaReader
from standins.model import rows_of

both_ways = pytest.mark.parametrize("size", [1, 2], ids=["bare", "packed"])


def run(model, size, rows=("a", "b"), **options):
    table = {"x": list(rows)}
    return rowpack.mutate(table, "{x}", model, rows_per_prompt=size, diagnostics=True, **options)


def saying(answer, before=""):
    """Gives every row `answer`. If that is a JSON object, a pack's items have its members."""

    def model(messages):
        numbers = range(1, len(rows_of(messages[-1]["content"])) + 1)
        if numbers and answer.startswith("{"):
            items = ",".join(f'{{"row":{n},{answer[1:]}' for n in numbers)
            return f'{before}{{"results":[{items}]}}'
        return before + ("".join(f"<row_{n}>{answer}</row_{n}>" for n in numbers) or answer)

    return model


def values(table, name):
    return [v if ok else REFUSED for v, ok in zip(table[name], table["answer_ok"], strict=True)]


def reparsed(reply, name, **options):
    rows = rowpack.reparse([reply], suspect=True, **options).to_pylist()
    return [REFUSED if row["suspect"] else row[name] for row in rows]


@pytest.mark.parametrize(("kind", "text", "value"), VALUES)
def test_one_rule_reads_a_value_everywhere(kind, text, value):
    tags, schema, item = {"v": kind}, schema_of(kind), json.dumps({"v": text})
    for size in (1, 2):
        assert values(run(saying(f"<v>{text}</v>"), size, tags=tags), "v") == [value] * 2
        assert values(run(saying(item), size, schema=schema), "v") == [value] * 2
        if isinstance(kind, list):
            assert values(run(saying(text), size, choices=kind), "answer") == [value] * 2
    assert reparsed(f"<row_1><v>{text}</v></row_1>", "v", tags=tags) == [value]
    assert reparsed(f"1. {text}", "v", tags=tags, wire="lines") == [value]
    assert reparsed(f'[{{"row":1,{item[1:]}]', "v", schema=schema) == [value]


@pytest.mark.parametrize(("kind", "reply", "value"), DOCUMENTS)
def test_a_lone_json_answer(kind, reply, value):
    assert values(run(lambda messages: reply, 1, schema=schema_of(kind)), "v") == [value] * 2
    if value is not REFUSED:
        assert rowpack.parse_json_column([reply], schema=schema_of(kind))["v"].to_pylist() == [
            value
        ]


@pytest.mark.parametrize(
    ("item", "value"),
    [("price, shipping", REFUSED), ("price (high); rude", REFUSED), ("Price - high", ["price"])],
)
def test_an_item_of_a_list_hides_no_second_item(item, value):
    tags, document = {"v": [["price", "delivery"]]}, json.dumps({"v": [item]})
    schema = {"properties": {"v": {"type": "array", "items": {"enum": ["price", "delivery"]}}}}
    assert values(run(saying(f"<v>{item}</v>"), 2, tags=tags), "v") == [value] * 2
    assert values(run(saying(document), 2, schema=schema), "v") == [value] * 2
    assert reparsed(f"<row_1><v>{item}</v></row_1>", "v", tags=tags) == [value]
    assert reparsed(f'[{{"row":1,{document[1:]}]', "v", schema=schema) == [value]


@pytest.mark.parametrize(
    ("head", "line", "is_read"),
    [
        ("| # | city | name |\n|---|---|---|\n", "| {} | Paris | Bob |", True),
        ("| Item | Their name | City |\n|---|---|---|\n", "| {} | Bob | Paris |", True),
        ("| # | Who | Where |\n|---|---|---|\n", "| {} | Bob | Paris |", True),
        ("| # | Town | Name |\n|---|---|---|\n", "| {} | Paris | Bob |", False),
        ("City|Name:\n", "{} Paris|Bob", True),
        ("", "{} city: Paris | name: Bob", True),
        ("", "{} **City:** Paris | **Name**: Bob", True),
        ("", "{} name=Bob | Paris", True),
        ("", "{} city: Paris | Bob", False),
        ("", "{} name: Bob | name: Paris", False),
    ],
)
def test_fields_go_by_their_names(head, line, is_read):
    reply, tags = head + "\n".join(map(line.format, (1, 2))), {"name": str, "city": str}
    table = run(lambda messages: reply, 2, tags=tags, wire="lines")
    for name, value in (("name", "Bob"), ("city", "Paris")):
        expected = [value if is_read else REFUSED] * 2
        assert values(table, name) == reparsed(reply, name, tags=tags, wire="lines") == expected


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<|START_RESPONSE|>Bonjour<|END_RESPONSE|><|END_OF_TURN_TOKEN|>", "Bonjour"),
        ("analysis of the assistant", "analysis of the assistant"),
    ],
)
def test_only_a_templates_own_words_are_left_out(reply, answer):
    assert values(run(saying(reply), 1), "answer") == [answer] * 2


@pytest.mark.parametrize(("quote", "calls"), [("war began", 1), ("the", 5)])
def test_a_quote_that_only_its_own_row_has_vouches_for_empty_answers_after_it(quote, calls):
    asked = []

    def model(messages):
        asked.append(messages)
        if "<row_" not in messages[-1]["content"]:
            return "<v></v>"
        said = [quote, "", "", ""]
        return "".join(f"<row_{n}><v>{v}</v></row_{n}>" for n, v in enumerate(said, 1))

    rows = ["the war began", "the roses", "tulips", "lilies"]
    run(model, 4, rows, tags={"v": "quote"}, wire="tags", recovery="singletons")
    assert len(asked) == calls


@pytest.mark.parametrize(("opener", "closer"), THINKING)
def test_thinking_is_no_answer(opener, closer):
    thought = f"{opener}Maybe <row_1><v>good</v></row_1>? No.{closer}\n"
    for size in (1, 2):
        assert values(run(saying("<v>bad</v>", thought), size, tags=["v"]), "v") == ["bad"] * 2
        assert values(run(saying("bad", thought), size), "answer") == ["bad"] * 2
    assert reparsed(f"{thought}<row_1><v>bad</v></row_1>", "v", tags=["v"]) == ["bad"]
    assert reparsed(f"{opener}1 good\n2 good{closer}1 bad", "text", wire="lines") == ["bad"]
    assert rowpack.parse_tags_column([f"{thought}<v>bad</v>"], ["v"])["v"].to_pylist() == ["bad"]


@pytest.mark.parametrize(("opener", "closer"), THINKING)
def test_the_single_text_functions_pass_over_a_draft(parsers, opener, closer):
    def reply(form):
        return f"{opener}So {form.replace('?', 'draft')}, or not.{closer}{form.replace('?', 'é')}"

    assert parsers.parse_tags(reply("<v>?</v>"), ["v"]) == {"v": "é"}
    assert parsers.split_rows(reply("<row_1>?</row_1>"), 1) == ["é"]
    assert parsers.parse_rowpack_tags(reply("<row_1><v>?</v></row_1>"), ["v"], 1) == [{"v": "é"}]
    assert parsers.split_results(reply('[{"row": 1, "v": "?"}]'), 1) == [{"v": "é"}]


def test_a_thinking_tag_that_is_asked_for_is_read(parsers):
    found = parsers.parse_tags("<reasoning>a</reasoning><v>b</v>", ["Reasoning", "v"])
    assert found == {"Reasoning": "a", "v": "b"}


@pytest.mark.parametrize("end", ["<end_of_turn>", "<|im_end|>\n", "</s>", "<end_of_turn>\n<eos>"])
def test_the_token_that_ends_a_turn_is_no_part_of_an_answer(end):
    assert run(saying(f"Bonjour{end}"), 1)["answer"] == ["Bonjour"] * 2
    assert run(lambda _: f"1 x\n2 y{end}", 2, wire="lines")["answer"] == ["x", "y"]
    assert reparsed(f"1 x{end}", "text", wire="lines") == ["x"]


def test_such_a_token_stays_if_it_is_the_rows_own():
    assert run(saying("<s>old</s>"), 1)["answer"] == ["<s>old</s>"] * 2
    assert run(saying("fin <eos>"), 1, ["end <eos>"])["answer"] == ["fin <eos>"]


@both_ways
def test_thinking_that_never_closes_has_no_answers(size):
    assert values(run(saying("<v>x</v>", "<think>"), size, tags=["v"]), "v") == [REFUSED] * 2


@both_ways
def test_a_thinking_tag_of_the_jobs_own_or_a_rows_own_is_untouched(size):
    table = run(saying("<thinking>a</thinking><v>b</v>"), size, tags=["thinking", "v"])
    assert (table["thinking"], table["v"]) == (["a"] * 2, ["b"] * 2)
    rows = ["a </think> b", "c </think> d"]
    assert run(saying("x </think> y"), size, rows)["answer"] == ["x </think> y"] * 2
    assert reparsed("1 a </think> b\n2 c", "text", wire="lines") == ["a </think> b", "c"]


@both_ways
@pytest.mark.parametrize(
    ("answer", "value"),
    [
        ("<v>10</v> Wait, no: <v>2</v>", REFUSED),
        ("<v>2</v> Yes, <v>2</v>", "2"),
        ("I will use <v> tags.\n<v>bad</v>", "bad"),
        ("<v>a <v>b</v> c</v>", REFUSED),
        ("<v>How the <v> element folds.</v>", REFUSED),
        ("Sure: <v>How the <v> element folds.</v>", REFUSED),
        ("<v> <v>once</v>", "once"),
        ("<v><![CDATA[a < b & c]]></v>", "a < b & c"),
        ("<v>...</v>", REFUSED),
    ],
)
def test_a_tag_has_one_reading_or_none(answer, value, size):
    assert values(run(saying(answer), size, tags=["v"]), "v") == [value] * 2
    assert reparsed(f"<row_1>{answer}</row_1>", "v", tags=["v"]) == [value]


def test_a_repeated_tag_is_a_list_if_one_was_asked_for():
    answer = "<person>Ann</person><person>Bo</person>"
    assert "make it a list" in run(saying(answer), 2, tags=["person"])["answer_err"][0]
    assert run(saying(answer), 2, tags={"person": list[str]})["person"] == [["Ann", "Bo"]] * 2
    reply = f"<row_1>{answer}</row_1><row_2><person></person></row_2>"
    assert rowpack.reparse([reply], tags=["person"])["person"].to_pylist() == [None, ""]
    lists = rowpack.reparse([reply], m=3, tags={"person": list[str]}, suspect=True)["person"]
    assert lists.to_pylist() == [["Ann", "Bo"], [], None]


@pytest.mark.parametrize("text", ["It&#39;s", "It&#x27;s", "<![CDATA[It's]]>"])
def test_text_is_decoded_unless_exact(text):
    assert run(saying(text), 2)["answer"] == ["It's"] * 2
    assert reparsed(f"<row_1>{text}</row_1>", "text") == ["It's"]
    assert reparsed(f"<row_1>{text}</row_1>", "text", exact=True) == [text]


@pytest.mark.parametrize("damaged", ['"a 3/4" pipe"', '"no end', "N/A"])
def test_a_damaged_item_is_the_only_one_lost(damaged):
    reply = f'{{"results": [{{"row": 1, "v": "a"}}, {{"row": 2, "v": {damaged}}}, '
    reply += '{"row": 3, "v": "c"}]}'
    assert reparsed(reply, "v", m=3, fields=["v"]) == ["a", REFUSED, "c"]
    table = run(lambda messages: reply, 3, "abc", schema=schema_of(str), recovery="none")
    assert table["v"] == ["a", None, "c"]
    assert "damaged just after" in table["answer_err"][1]


class Visit(pydantic.BaseModel):
    name: str = pydantic.Field(alias="who")
    day: datetime.date | None = None
    price: Decimal | None = None
    guests: int = 1

    @pydantic.field_validator("name")
    @classmethod
    def is_a_name(cls, name):
        if name == "Nobody":
            raise ValueError("not a name")
        return {"crash": None}.get(name, name).title()


VISITS = [
    ({"who": "ann"}, "who", "Ann"),
    ({"who": "Nobody"}, "who", REFUSED),
    ({"who": "crash"}, "who", REFUSED),
    ({"who": "A"}, "guests", 1),
    ({"who": "A", "guests": None}, "guests", 1),
    ({"who": "A", "day": "2024-02-29"}, "day", "2024-02-29"),
    ({"who": "A", "day": "last Tuesday"}, "day", REFUSED),
    ({"who": "A", "price": "12.50"}, "price", "12.50"),
    ({"who": "A", "price": "about ten"}, "price", REFUSED),
]


@pytest.mark.parametrize(("answer", "name", "value"), VISITS)
def test_a_pydantic_model_means_what_it_means_in_pydantic(answer, name, value):
    for size in (1, 2):
        assert values(run(saying(json.dumps(answer)), size, schema=Visit), name) == [value] * 2
    reply = json.dumps([{"row": 1, **answer}])
    assert reparsed(reply, name, schema=Visit) == [value]
    shown = rowpack.reparse([reply], schema=Visit)[name].to_pylist()
    assert shown == [None if value is REFUSED else value]


@both_ways
def test_a_list_of_models_is_a_schema(size):
    table = run(saying('{"value": [{"who": "ann"}, {"who": "bo"}]}'), size, schema=list[Visit])
    assert [[visit["who"] for visit in row] for row in table["answer"]] == [["Ann", "Bo"]] * 2
    refused = run(saying('{"value": [{"who": "Nobody"}]}'), size, schema=list[Visit])
    assert values(refused, "answer") == [REFUSED] * 2
    job = pickle.loads(pickle.dumps(rowpack.Job("{x}", "openai/o", schema=list[Visit])))
    assert '"who"' in job.preview({"x": ["a"]}).messages[0]["content"]


def test_a_star_in_a_field_gives_a_list():
    answer = '{"people": [{"name": "Jane", "age": 3}, {"age": 4}, {"name": "Bob"}]}'
    person = {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}
    schema = {"properties": {"people": {"type": "array", "items": person}}}
    fields = {"names": "people.*.name", "ages": "people[*].age"}
    table = run(saying(answer), 2, schema=schema, fields=fields)
    assert (table["names"][0], table["ages"][0]) == (["Jane", None, "Bob"], [3, 4, None])
    names = rowpack.parse_json_column([answer, '{"people": []}', "{}"], fields=fields)["names"]
    assert names.to_pylist() == [["Jane", None, "Bob"], [], None]


def test_a_job_keeps_its_validators_when_pickled():
    schema = pickle.loads(pickle.dumps(Schema(Visit)))
    assert SchemaReader(schema).misfit('{"who": "Nobody"}')


def test_a_list_model_and_a_plain_schemas_dates_are_checked_too():
    days = pydantic.RootModel[list[datetime.date]]
    assert values(run(saying('["soon"]'), 1, schema=days), "answer") == [REFUSED] * 2
    assert run(saying('["2024-01-02"]'), 1, schema=days)["answer"] == [["2024-01-02"]] * 2
    schema = {"properties": {"v": {"type": "string", "format": "date"}}}
    assert values(run(saying('{"v": "soon"}'), 2, schema=schema), "v") == [REFUSED] * 2


@pytest.mark.parametrize(
    "schema",
    [Visit, schema_of(str) | {"additionalProperties": False}, {"properties": {"name": {}}}],
)
def test_a_field_that_no_answer_could_have_is_refused_before_any_call(schema):
    with pytest.raises(rowpack.ArgumentError, match="'nmae', which the schema does not have"):
        run(pytest.fail, 2, schema=schema, fields=["nmae"])


def test_a_strict_modes_null_is_an_absent_member_only_where_null_is_not_allowed():
    inner = {"type": "object", "properties": {"name": {"type": ["string", "null"]}}}
    schema = {"properties": {"name": {"type": "string"}, "pet": inner | {"required": ["name"]}}}
    table = run(saying('{"name": null, "pet": {"name": null}}'), 2, schema=schema, fields=False)
    assert table["answer"] == ['{"pet":{"name":null}}'] * 2
