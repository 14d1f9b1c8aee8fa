import random
import re
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest

import rowpack
from rowpack.tables.splitting import spans_in
from standins.model import answering, rows_of, versioned

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PROMPT = "Read.\n{text}"


def tagged(row):
    """A piece such as `yes 3 b.` is its own answer. `bad` fits no type, and `-` is unknown."""
    words = [word.strip("-") for word in row.rstrip(".").split()]
    return dict(zip(("war", "n", "kind"), words, strict=False))


def job(model=None, **options):
    model = versioned(model or answering(tagged, "tags"))
    options = {"tags": {"war": bool, "n": int, "kind": str}, "split": 14, **options}
    return rowpack.Job(PROMPT, model, wire="tags", **options)


def document(*pieces):
    return "\n\n".join(pieces)


def prose(draw, paragraphs, gap=" ", stop=".", between="\n\n"):
    def sentence():
        return "A" + gap.join("".join(draw.choices("abcde字é", k=5)) for _ in range(6)) + stop

    return between.join(gap.join(sentence() for _ in range(3)) for _ in range(paragraphs))


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"gap": "\n"},
        {"between": " "},
        {"gap": "", "stop": "。", "between": ""},
        {"between": "\r\n\r\n"},
    ],
)
def test_pieces_hold_all_the_text_end_with_sentences_and_outlast_an_edit(style):
    text = prose(random.Random(1), 150, **style)
    pieces = [text[start:end] for start, end in spans_in(text, 500)]
    assert re.sub(r"\s", "", "".join(pieces)) == re.sub(r"\s", "", text)
    assert all(len(piece) <= 500 and piece[-1] in ".。" for piece in pieces)
    assert len(pieces) < 1.7 * len(text) / 500
    edited = prose(random.Random(2), 1, **style) + style.get("between", "\n\n") + text
    assert len({edited[a:b] for a, b in spans_in(edited, 500)} - set(pieces)) <= 5


@pytest.mark.parametrize(
    ("gap", "stop", "between"), [(" ", "", " "), (" ", ".", " "), ("", "", ""), (" ", "", "\n")]
)
def test_a_text_with_no_sentence_ends_outlasts_an_edit_too(gap, stop, between):
    text = prose(random.Random(1), 300, gap, stop, between).lower()
    pieces = [text[start:end] for start, end in spans_in(text, 500)]
    assert 60 < len(pieces) < 1.7 * len(text) / 500
    for at in (0, len(text) // 2):
        edited = text[:at] + "words that an editor put in " * 5 + text[at:]
        assert len({edited[a:b] for a, b in spans_in(edited, 500)} - set(pieces)) <= 6


@pytest.mark.filterwarnings("error")
def test_routine_notes_are_in_the_summary_and_are_no_warnings(tmp_path):
    (tmp_path / "a.txt").write_text(document("yes 1 aaa.", "no 2 bbb."))
    assert str(job().run(tmp_path)).splitlines()[:3] == [
        "Found 1 document.",
        "Cut 1 long text into 2 pieces.",
        "The output has 2 rows, with 0 failed.",
    ]


def test_new_columns_of_one_name_are_refused_before_sending():
    clash = job(lambda _: pytest.fail("sent"), tags={"event": "quote", "event_start": int})
    with pytest.raises(rowpack.ArgumentError, match="both be named 'event_start'"):
        clash.run({"text": ["a"]})


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_tag_keeps_its_name_beside_a_pieces_column(overwrite):
    run = job(answering(lambda _: {"start": 9}, "tags"), tags={"start": int}, overwrite=overwrite)
    table = run.run({"text": [document("yes 1 aaa.", "no 2 bbb.")]}).table
    assert (table["start"], table["start_1"]) == ([9, 9], [0, 12])


@pytest.mark.parametrize("text", ["x" * 1000, " " * 1000, "a. " * 400, "😀" * 300, "\n\nab" * 300])
def test_any_text_is_cut_to_size(text):
    spans = spans_in(text, 100)
    assert all(0 <= end - start <= 100 for start, end in spans)
    assert "".join("".join(text[a:b] for a, b in spans).split()) == "".join(text.split())


TEXTS = [" yes 1 aaa.\n\n\nno 2 bbb.\n\nno 4 bbb.\n", None, "no 5 ccc."]
FRAMES = {
    "pandas": (lambda c: pd.DataFrame(c, index=[7, 8, 9]), lambda f: pa.table(f).to_pydict()),
    "polars": (pl.DataFrame, lambda frame: frame.to_dict(as_series=False)),
    "arrow": (pa.table, lambda table: table.to_pydict()),
    "dict": (dict, dict),
    "list": (lambda c: pa.table(c).to_pylist(), lambda r: pa.Table.from_pylist(r).to_pydict()),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_comes_back_with_a_row_for_each_piece_text_or_item(kind):
    build, read = FRAMES[kind]
    table = build({"text": TEXTS, "id": [1, 2, 3]})
    result = job().run(table).table
    assert type(result) is type(table)
    pieces = read(result)
    assert list(pieces)[:5] == ["text", "id", "piece", "start", "war"]
    assert pieces["text"] == ["yes 1 aaa.", "no 2 bbb.", "no 4 bbb.", None, "no 5 ccc."]
    assert (pieces["id"], pieces["piece"]) == ([1, 1, 1, 2, 3], [1, 2, 3, 1, 1])
    assert (pieces["start"], pieces["n"]) == ([1, 14, 25, 0, 0], [1, 2, 4, None, 5])

    rules = {"war": "any", "n": "list", "kind": "most"}
    whole = read(job(combine=rules).run(table).table)
    assert list(whole)[:7] == ["text", "id", "war", "n", "kind", "answer_ok", "answer_err"]
    assert (whole["text"], whole["war"]) == (TEXTS, [True, None, False])
    assert (whole["n"], whole["answer_ok"]) == ([[1, 2, 4], None, [5]], [True, None, True])

    items = read(job(combine=rules, explode="n").run(table).table)
    assert (items["id"], items["n"]) == ([1, 1, 1, 2, 3], [1, 2, 4, None, 5])


@pytest.mark.parametrize(
    ("field", "rule", "values", "result"),
    [
        ("war", "any", "no yes bad", True),
        ("war", "any", "no no bad", "misfit: in piece 3 of 3"),
        ("war", "any", "no - no", False),
        ("war", "all", "yes bad no", False),
        ("war", "all", "yes bad yes", "misfit"),
        ("war", "all", "yes yes", True),
        ("n", "most", "1 2 2", 2),
        ("n", "most", "1 2", "tie"),
        ("n", "most", "2 2 bad", 2),
        ("n", "most", "1 2 2 bad", "misfit"),
        ("n", "first", "- 0 bad 3", 0),
        ("n", "first", "- bad 3", "misfit"),
        ("n", "list", "1 - 1", [1, 1]),
        ("n", "list", "1 bad", "misfit"),
        ("n", "sum", "1 2 -", 3),
        ("n", "sum", "- -", None),
        ("n", "sum", "1 bad", "misfit"),
        ("n", "mean", "1 2 -", 1.5),
        ("n", "min", "3 2 4", 2),
        ("n", "max", "3 4 2", 4),
        ("n", "max", "3 bad", "misfit"),
    ],
)
def test_a_failed_piece_fails_just_the_results_that_it_could_change(field, rule, values, result):
    shape = "{} 0 pad{}." if field == "war" else "no {} pad{}."
    text = document(*(shape.format(value, n) for n, value in enumerate(values.split())))
    (row,) = job(fields=[field], combine={field: rule}).run([{"text": text}]).table
    if isinstance(result, str):
        assert (row[field], row["answer_ok"]) == (None, False)
        assert row["answer_err"].startswith(result)
    else:
        assert (row[field], row["answer_ok"], row["answer_err"]) == (result, True, None)


@pytest.mark.parametrize(
    "options",
    [{}, {"combine": "list", "votes": 2}, {"combine": "list", "explode": "n", "before": "text"}],
)
def test_status_gives_the_runs_table_however_the_chunks_fall(folder, set_limits, options):
    table = {"n": [1, 2, 3] * 2, "text": TEXTS * 2, "start": [0] * 6}
    expected = job(**options).run(pa.table(table)).table.to_pylist()
    set_limits(CHUNK_ROWS=2)
    job(**options).run(table, output="out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == expected
    assert rowpack.Store("out.parquet").answers().to_pylist() == expected
    assert job(**options).run({"text": []}).table["text"] == []


def test_a_tie_is_told_though_every_piece_has_its_answer():
    run = job(fields=["n"], combine="most").run({"text": [document("no 1 aaa.", "no 2 aaa.")]})
    assert (run.failed, run.failed_in_output) == (0, 1)
    assert "The output has 1 row, with 1 failed. The column answer_err says why." in run.notes


def test_an_edit_pays_for_its_piece_and_combining_for_nothing(folder):
    job().run({"text": TEXTS}, store="store")
    edited = {"text": [TEXTS[0].replace("2", "3")]}
    assert job(combine="first").preview(edited, store="store").asked == 1


def test_owners_share_no_pack():
    packs, model = [], answering(tagged, "tags")
    spy = job(lambda asked: packs.append(asked[-1]["content"]) or model(asked), group_by="owner")
    texts = [document(*(f"no {n} {owner * 4}." for n in range(3))) for owner in "ab"]
    spy.run({"text": texts, "owner": ["a", "b"]})
    assert sorted({row[-2] for row in rows_of(pack)}.pop() for pack in packs) == ["a", "b"]
    assert not any("aaaa" in pack and "bbbb" in pack for pack in packs)


def test_limit_and_where_choose_whole_texts():
    table = {"text": [TEXTS[0]] * 2, "pick": [False, True]}
    assert job().run(table, limit=1).table["piece"] == [1, 2, 3]
    assert job().run(table, where="pick").table["n"] == [None, 1, 2, 4]


def test_forgetting_a_text_erases_its_pieces(folder):
    job(combine="first").run({"text": TEXTS}, store="store")
    assert rowpack.Store("store").forget({"text": TEXTS[:1]}) == 1
    assert b"bbb" not in Path("store").read_bytes()
    assert rowpack.Store("store").answers()["kind"].to_pylist() == [None, "ccc"]


class Person(pydantic.BaseModel):
    name: str
    id: int


def test_a_list_of_objects_gives_columns():
    def people(row):
        return {"value": [{"name": name, "id": 9} for name in re.findall(r"[A-Z]\w+", row)]}

    exploding = rowpack.Job(
        PROMPT, answering(people, "json"), schema=list[Person], explode="answer"
    )
    table = exploding.run(pl.DataFrame({"id": [1, 2], "text": ["Al and Bo", "nobody"]})).table
    assert table.columns == ["id", "text", "name", "answer_id", "answer_ok", "answer_err"]
    assert table.drop("text", "answer_err").rows() == [
        (1, "Al", 9, True),
        (1, "Bo", 9, True),
        (2, None, None, True),
    ]


@pytest.mark.parametrize(
    ("options", "run", "message"),
    [
        ({"combine": {"war": "any"}}, {}, "no rule for the field 'n'"),
        ({"combine": {"peace": "any"}}, {}, "names 'peace'"),
        ({"combine": "median"}, {}, "unknown rule 'median'"),
        ({"combine": "any"}, {}, "needs true or false"),
        ({"combine": "sum"}, {}, "needs numbers"),
        ({"combine": "first", "split": None}, {}, "Give split too"),
        ({"explode": "n"}, {}, "a field that is a list"),
        ({}, {"truth": {"n": "text"}}, "truth is about whole texts"),
        ({}, {"output": "in.csv"}, "would get other rows"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(save, options, run, message):
    with pytest.raises(rowpack.ArgumentError, match=message):
        job(lambda _: pytest.fail("asked"), **options).run(save("text\nno 1 a.\n"), **run)


def test_two_long_columns_and_an_engine_are_refused():
    with pytest.raises(rowpack.ArgumentError, match="both 'a' and 'b'"):
        rowpack.Job("{a}{b}", str, split=10).run({"a": ["x" * 30], "b": ["x" * 20]})
    for each in (job(), job(split=None, tags={"n": list[int]}, explode="n")):
        with pytest.raises(rowpack.ArgumentError, match="changes the number of rows"):
            rowpack.polars.run(each)
