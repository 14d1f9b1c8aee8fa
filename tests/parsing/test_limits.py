"""Bad arguments, stated limits, and hostile shapes.

The shapes are not timed. They are large enough that quadratic work would never end.
"""

import warnings

import pyarrow as pa
import pytest

import rowpack
from rowpack import ArgumentError, ArgumentTypeError, reference

#: What comes first, what is repeated, and what comes last.
MARKUP = [
    ("", "<", ""),
    ("", "&", ""),
    ("", "<row_1", ""),
    ("", "<row_1>", ""),
    ("<row_1", "< ", ">"),
    ("<row_", "0", ""),
    ("<", " ", ""),
    ("<row_1>", "<a>", "</row_1>"),
    ("<row_1>", "<a ", "</row_1>"),
    ("<row_1><a>", "</a ", "</row_1>"),
    ("<row_1><a>", " ", "</row_1>"),
    ("<row_1><a>", "&amp;é", "</a></row_1>"),
]
JSON = [
    ("", "[", ""),
    ("", '{"a":', ""),
    ("", "[x]", ""),
    ("", "[/*", ""),
    ("", "[//]", ""),
    ("", "[/*]", "*/x"),
    ("", "[//]", "\nx"),
    ("", '[/*]*/"', ""),
    ("[", " ", ""),
    ("[", "1", ""),
    ('["', "\\\\", ""),
    ("```", " ", "```"),
    ("[", '{"row":1,"a":1},', "]"),
    ('[{"row":"', "0", 'x"}]'),
]


def grown(shape, size):
    head, unit, tail = shape
    return head + unit * (size // len(unit)) + tail


@pytest.mark.parametrize("shape", MARKUP + JSON, ids="".join)
def test_hostile_shapes_in_the_core(shape):
    text = grown(shape, 4_000_000)
    assert rowpack.parse_rowpack_tags(text, ["a"], 2)[1] is None
    assert rowpack.split_results(text, 2)[1] is None
    column = pa.array([text])
    assert rowpack.diagnose(column, m=2)["ok"].to_pylist() == [False]
    assert rowpack.parse_json_column(column, fields=["b"])["b"].to_pylist() == [None]


@pytest.mark.parametrize("shape", MARKUP, ids="".join)
def test_hostile_markup_in_the_reference(shape):
    arguments = grown(shape, 500_000), ["a"], 2
    assert reference.parse_rowpack_tags(*arguments) == rowpack.parse_rowpack_tags(*arguments)


@pytest.mark.parametrize("shape", JSON, ids="".join)
def test_hostile_json_in_the_reference(shape):
    text = grown(shape, 100_000)
    assert reference.split_results(text, 2) == rowpack.split_results(text, 2)


def test_a_long_blank_answer_is_not_read_again_for_each_repeat(parsers):
    first = " " * 1_000_000 + "a" + " " * 1_000_000
    text = f"<row_1>{first}</row_1>" + "<row_1>a</row_1>" * 50_000
    assert parsers.split_rows(text, 1) == [first]


def test_nesting_stops_at_128_levels(parsers):
    def reply(depth):
        return '[{"row": 1}, {"row": 2, "v": ' + "[" * (depth - 2) + "]" * (depth - 2) + "}]"

    assert parsers.split_results(reply(128), 2)[1] is not None
    assert parsers.split_results(reply(129), 2) == [{}, None]


def test_numbers_stop_at_4300_characters(parsers):
    assert parsers.split_results(f'[{{"row": 1, "v": {"9" * 4300}}}]', 1) == [{"v": 10**4300 - 1}]
    assert parsers.split_results(f'[{{"row": 1, "v": {"9" * 4301}}}]', 1) == [None]


def test_a_long_number_is_refused_whichever_parts_are_long(parsers):
    digits = "1" * 1433
    assert parsers.split_results(f'[{{"row": 1, "v": {digits}.{digits}e-{digits}}}]', 1) == [None]


def test_m_may_be_a_million(parsers):
    assert parsers.split_rows("<row_1000000>a</row_1000000>", 1_000_000)[-2:] == [None, "a"]


@pytest.mark.parametrize(
    ("function", "arguments", "error"),
    [
        *[("split_rows", ("", m), ArgumentError) for m in (0, -1, 1_000_001, 10**30)],
        *[("split_results", ("", m), ArgumentTypeError) for m in (None, "2", 2.0, True)],
        *[("parse_tags", ("", tags), ArgumentError) for tags in ([], ["1a"], ["a b"], ["é"])],
        *[("parse_tags", ("", tags), ArgumentTypeError) for tags in ("a", None, [1])],
        ("parse_tags", ("", [f"t{n}" for n in range(1001)]), ArgumentError),
        ("parse_rowpack_tags", (b"", ["a"], 1), ArgumentTypeError),
        ("escape", (1,), ArgumentTypeError),
        ("pack", ("text",), ArgumentTypeError),
        ("pack", ([None],), ArgumentTypeError),
    ],
)
def test_bad_arguments_are_refused(parsers, function, arguments, error):
    with pytest.raises(error):
        getattr(parsers, function)(*arguments)


@pytest.mark.parametrize(
    "piece",
    [
        "[",
        "[1]",
        '{"row":',
        '{"row":1,"a":"',
        '{"row":1 /* */ x',
        "{a:1} ",
        "</think>",
        "<a ",
        "<a>x</a>",
        "1 \n",
        "Q1:",
        "&#",
    ],
)
def test_hostile_replies_are_read_with_care_in_linear_time(piece):
    # A megabyte of each would take hours if any rule were quadratic.
    text = "```\nx " + piece * (2**20 // len(piece)) + " " * 2**19 + "```"
    formats = [{}, {"wire": "lines"}, {"marker": "Q{n}:"}, {"row_key": "a"}]
    for options in [*(each | {"tags": ["a"]} for each in formats), {"fields": ["a"]}]:
        with warnings.catch_warnings(action="ignore"):
            assert len(rowpack.reparse([text], m=2, suspect=True, **options)) == 2
    assert len(rowpack.parse_json_column([text])) == 1
