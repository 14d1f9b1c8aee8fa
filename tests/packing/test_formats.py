from typing import Literal

import pyarrow as pa
import pydantic
import pytest

import rowpack
from standins.model import answering, rows_of, versioned

both_ways = pytest.mark.parametrize("size", [1, 3], ids=["bare", "packed"])


def ask(values, model, size, **options):
    return rowpack.mutate(pa.table({"x": values}), "{x}", model, rows_per_prompt=size, **options)


def saying(bare, packed=None):
    """A model with one fixed answer, which it writes as it stands."""

    def model(messages):
        count = len(rows_of(messages[-1]["content"]))
        blocks = (f"<row_{n}>{packed or bare}</row_{n}>" for n in range(1, count + 1))
        return "".join(blocks) or bare

    return model


@both_ways
@pytest.mark.parametrize("mode", ["plain", "tags", "json"])
def test_entities_come_back_as_the_model_meant_them(mode, size):
    values = ["R&D", "a < b", "&amp; &quot;"]
    options = {
        "plain": {},
        "tags": {"tags": ["v"]},
        "json": {"schema": {"type": "object", "properties": {"v": {"type": "string"}}}},
    }[mode]

    def answer(row):
        if mode == "json" and size > 1:
            row = rowpack.escape(row)  # copied from the payload
        return row if mode == "plain" else {"v": row}

    assert ask(values, answering(answer, mode), size, **options).column(1).to_pylist() == values


@both_ways
def test_a_choice_is_matched_despite_case_and_punctuation(size):
    table = ask(list("abc"), saying("**Yes.**"), size, choices=["yes", "no"])
    assert table["answer"].to_pylist() == ["yes"] * 3


@pytest.mark.parametrize(
    ("reply", "labels"),
    [(f"a{mark}b", ["a", "b"]) for mark in "\uff0c、\uff1b"] + [("None.", []), ("none, a", None)],
)
def test_several_labels_in_any_script(reply, labels):
    table = ask(["x"], saying(reply), 1, choices=["a", "b"], multiple=True)
    assert table["answer"].to_pylist() == [labels]


@pytest.mark.parametrize("wire", ["tags", "lines"])
@pytest.mark.parametrize("refusal", ["I can't help with that.", "抱歉我无法处理这个请求"])
def test_a_lone_reply_that_a_whole_pack_got_too_is_a_refusal(wire, refusal):
    def model(messages):
        return refusal if "bomb" in messages[-1]["content"] else answering(str.upper)(messages)

    table = ask(["a", "bomb", "c", "d"], model, 4, wire=wire)
    assert table["answer"].to_pylist() == ["A", None, "C", "D"]
    assert table["answer_err"][1].as_py().startswith("refusal: ")


def test_one_word_for_a_whole_pack_may_still_be_a_rows_answer():
    assert ask(list("abc"), lambda _: "Fine.", 3)["answer"].to_pylist() == ["Fine."] * 3


@pytest.mark.parametrize("options", [{}, {"tags": ["answer"]}])
def test_a_line_break_that_is_copied_in_lines_is_a_line_break(options):
    rows, calls = ["a\nb", "c:\\new", "d\ne:\\new", "f"], []

    def model(messages):
        calls.append(user := messages[-1]["content"])
        answer = user.replace("a", "A")
        return f"<answer>{answer}</answer>" if options and len(calls) > 1 else answer

    table = ask(rows, model, 4, wire="lines", **options)
    assert table["answer"].to_pylist() == ["A\nb", *rows[1:]]
    assert calls[1:] == [rows[2]]  # In a line, its two kinds of \n look alike.


def test_numbers_as_choices_make_a_number_column():
    assert ask(list("ab"), saying("2"), 2, choices=[1, 2])["answer"].to_pylist() == [2, 2]


@both_ways
@pytest.mark.parametrize(
    ("options", "reply"),
    [
        ({}, " "),
        ({"choices": ["yes", "no"]}, "yes and no"),
        ({"tags": ["a", "b"]}, "<a>1</a>"),
        ({"tags": {"n": int}}, "<n>1.5</n>"),
        ({"tags": {"c": ["x", "y"]}}, "<c>z</c>"),
    ],
)
def test_a_misfit_is_asked_alone_and_then_fails(options, reply, size):
    table = ask(list("abc"), saying(reply), size, diagnostics=True, **options)
    assert table.column(1).null_count == 3
    assert table["answer_ok"].to_pylist() == [False] * 3
    assert all(error.startswith("misfit: ") for error in table["answer_err"].to_pylist())


def test_a_row_that_fits_only_alone_is_answered():
    table = ask(list("abc"), saying("yes", packed="maybe"), 3, choices=["yes", "no"])
    assert table["answer"].to_pylist() == ["yes"] * 3


@both_ways
def test_tags_have_their_declared_types_and_an_empty_one_is_null(size):
    tags = {"zip": str, "n": int, "f": float, "b": bool, "c": ["x", "y"], "none": int}
    reply = "<zip>02139</zip><n>-3</n><f>1.5</f><b>true</b><c>y</c><none></none>"
    table = ask(list("abc"), saying(reply), size, tags=tags)
    assert table.column_names == ["x", *tags, "answer_ok", "answer_err"]
    assert list(table.to_pylist()[2].values()) == [
        "c",
        "02139",
        -3,
        1.5,
        True,
        "y",
        None,
        True,
        None,
    ]
    assert table.schema.field("none").type == pa.int64()


def test_types_follow_the_answers_only_with_coerce():
    types = [
        ask(list("ab"), saying("<n>4</n>"), 2, tags=["n"], coerce=coerce)["n"].to_pylist()
        for coerce in (False, True)
    ]
    assert types == [["4", "4"], [4, 4]]


class Part(pydantic.BaseModel):
    name: str


class Order(pydantic.BaseModel):
    row: int
    size: Literal["S", "L"]
    price: float
    parts: list[Part]


ORDER = {"row": 9007199254740993, "size": "L", "price": 3.14159265, "parts": [{"name": "bolt"}]}


def ordering(messages):
    is_packed = bool(rows_of(messages[-1]["content"]))
    return answering(lambda row: {"answer": ORDER} if is_packed else ORDER, "json")(messages)


@both_ways
def test_a_pydantic_model_gives_nested_exact_columns_even_with_a_field_named_row(size):
    table = ask(list("abc"), ordering, size, schema=Order)
    assert table.select(list(ORDER)).to_pylist() == [ORDER] * 3


def test_fields_pick_rename_and_reach_inside():
    table = ask(list("ab"), ordering, 2, schema=Order, fields={"first": "parts[0].name"})
    assert table.to_pylist()[0] == {
        "x": "a",
        "first": "bolt",
        "answer_ok": True,
        "answer_err": None,
    }


@both_ways
def test_an_answer_that_breaks_the_schema_is_no_value(size):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 5}}}
    model = answering(lambda row: {"n": int(row)}, "json")
    table = ask(["1", "9", "2"], model, size, schema=schema, diagnostics=True)
    assert table["n"].to_pylist() == [1, None, 2]
    assert "maximum" in table["structured_error"][1].as_py()


@both_ways
def test_a_schema_that_is_not_an_object_makes_one_column(size):
    model = answering(lambda row: {"value": [row, row]}, "json")
    table = ask(list("abc"), model, size, schema={"type": "array", "items": {"type": "string"}})
    assert table["answer"].to_pylist() == [[c, c] for c in "abc"]


def test_null_is_offered_only_where_the_schema_allows_it():
    def instruction(kind):
        schema = {"type": "object", "properties": {"n": {"type": kind}}}
        return rowpack.preview({"x": ["a", "b"]}, "{x}", "openai/o", schema=schema).messages[0]

    assert "null" not in instruction("integer")["content"]
    assert "Use null" in instruction(["integer", "null"])["content"]


@both_ways
def test_a_lone_surrogate_in_a_reply_is_replaced(size, tmp_path):
    table = ask(list("abc"), versioned(saying("a\ud800")), size, store=tmp_path / "s")
    assert table["answer"].to_pylist() == ["a\ufffd"] * 3


@pytest.mark.parametrize(("price", "is_packed"), [(None, True), (rowpack.Price(1, 5), False)])
def test_a_function_with_a_price_is_packed_only_to_save(price, is_packed):
    job = rowpack.Job("French\n{x}", rowpack.Model(answering(str.upper), price=price))
    assert (job.run({"x": list("abcdef")}).usage.calls < 6) is is_packed
