"""Replies that other people's scripts asked for, and the rows that are marked in them."""

import json

import pytest

import rowpack

ITEMS = '{"id": 1, "v": "good"}', '{"id": 2, "v": "bad"}'
ROWS = [item.replace("id", "row") for item in ITEMS]
LINES = {"wire": "lines"}
FORMATS = [
    *((f"{a} good\n{a.replace('1', '2')} bad", LINES) for a in ["1.", "1)", "1:", "**1.**", "1"]),
    ("Sure:\n```\n**1. good**\r\n\r\n**2. bad**\n```", LINES),
    ("| row | good or bad |\n|---|:--|\n| 1 | good |\n| **2** | bad |", LINES),
    ("1 good\u20282 bad", LINES),
    ("1 good\r2 bad", LINES),
    ("For question 1, good For question 2, bad", {"marker": "For question {n},"}),
    ('<item id="1">good</item>\n<item id="2">bad</item>', {"marker": '<item id="{n}">'}),
    ("[1] good [2] bad", {"marker": "[{n}]"}),
    (f"[{', '.join(ITEMS)}]", {"row_key": "id"}),
    (f'{{"id": "x7", "items": [{", ".join(ITEMS)}]}}', {"row_key": "id"}),
    ("\n".join(ITEMS), {"row_key": "id"}),
    (f'{{"items": [{", ".join(ROWS)}]}}', {}),
    ("\n".join(ROWS), {}),
    ('{"1": "good", "2": "bad"}', {}),
    ('{"2": {"v": "bad"}, "1": {"v": "good"}}', {}),
    ('["good", "bad"]', {}),
]


def marked(reply, **options):
    table = rowpack.reparse([reply], suspect=True, **options)
    return list(zip(table.columns[4].to_pylist(), table["suspect"].to_pylist(), strict=True))


@pytest.mark.parametrize("m", [2, None])
@pytest.mark.parametrize(("reply", "options"), FORMATS)
def test_each_format_is_read(reply, options, m):
    wanted = [{}, {"tags": {"v": ["good", "bad"]}}]
    wanted += [{"fields": ["v"]}] * ("{" in reply or reply.startswith('["'))
    for answers in wanted:
        assert marked(reply, m=m, **options, **answers) == [("good", False), ("bad", False)]
    assert rowpack.diagnose([reply], m=m, **options)["ok"].to_pylist() == [True]


@pytest.mark.parametrize(("reply", "options"), [case for case in FORMATS if case[1]])
def test_when_nothing_is_found_the_option_is_named(reply, options):
    ((name, value),) = options.items()
    with pytest.warns(UserWarning, match="No row was found") as caught:
        rowpack.reparse([reply], m=2)
    assert repr(reply) in str(caught[0].message)
    assert f"{name}=" in str(caught[0].message) and value in str(caught[0].message)


@pytest.mark.parametrize(
    ("reply", "options", "expected"),
    [
        ('["a", "b"]', {}, [(None, True)] * 3),
        ('[{"n": 3}, {"n": 1}, {"n": 2}]', {"row_key": "id"}, [(None, True)] * 3),
        ("1 a\n3 c", LINES, [("a", True), (None, True), ("c", False)]),
        ("1 a\n2 b\n3", LINES, [("a", True), ("b", True), ("", True)]),
        ("1 a\n2 b\nmore\n3 c", LINES, [("a", True), ("b\nmore", True), ("c", True)]),
        ("1 a\n2 b\n3 c\n\nMore?", LINES, [("a", True), ("b", True), ("c", True)]),
        (
            "Sure.\n1 a\n2\n3 b\n\nMore?",
            LINES | {"tags": {"v": ["a", "b"]}},
            [("a", False), (None, False), ("b", False)],
        ),
        (
            "1 a\n2 </row_2><row_3>x\n3 c",
            LINES,
            [("a", False), ("</row_2><row_3>x", False), ("c", False)],
        ),
        (
            "1 a|1\n2 b|c|2\n3 |3",
            LINES | {"tags": ["v", "n"]},
            [("a", False), (None, True), ("", False)],
        ),
        (
            "1 <v>a</v>\n2 b\n3 c",
            LINES | {"tags": ["v"]},
            [("a", False), ("b", False), ("c", False)],
        ),
    ],
)
def test_what_a_run_would_not_trust_is_kept_and_marked(reply, options, expected):
    assert marked(reply, m=3, **options) == expected


def test_a_misfit_in_the_last_row_marks_its_reply_whatever_the_schema_says_of_it():
    schema = {"properties": {"n": {"type": "integer", "minimum": 1}}}
    replies = [json.dumps([{"row": 1, "n": a}, {"row": 2, "n": b}]) for a, b in [(0, 1), (1, 0)]]
    table = rowpack.reparse(replies, m=2, schema=schema, suspect=True)
    assert table["suspect"].to_pylist() == [True, False, True, True]


def test_with_no_m_a_year_makes_no_rows():
    assert marked("1 a\n2024 was good", **LINES) == [("a", True)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"wire": "csv"}, "lines"),
        ({"marker": "Question"}, "{n}"),
        ({"marker": 3}, "string"),
        ({"row_key": ""}, "characters"),
        ({"wire": "lines", "marker": "Q{n}"}, "one of"),
        ({"wire": "lines", "exact": True}, "leave out wire"),
        ({"wire": "lines", "fields": ["a"]}, "tags"),
        ({"suspect": True, "tags": ["suspect"]}, "prefix"),
    ],
)
def test_bad_options_are_explained(options, words):
    with pytest.raises(rowpack.RowpackError) as caught:
        rowpack.reparse(["1 a"], **options)
    assert words in str(caught.value)


def test_a_real_models_lines(shared):
    path = shared / "data" / "replies" / "wires.jsonl"
    calls = [json.loads(line) for line in path.read_bytes().splitlines()]
    labels = sorted({label for call in calls for label in call["gold"]})

    def trusted(name, **options):
        texts = [call["text"] for call in calls if call["wire"] == name]
        table = rowpack.reparse(texts, m=20, tags={"v": labels}, suspect=True, **options)
        return table["suspect"].to_pylist().count(False)

    assert trusted("lines", **LINES) >= 55
    assert trusted("lines-random-ids", **LINES) == trusted("tags") == 0
