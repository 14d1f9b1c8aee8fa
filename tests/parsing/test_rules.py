"""What the single-text functions promise beyond the vectors."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import rowpack
from parsing.replies import exactly
from rowpack.parsing import scan_results, scan_rows

ONE, TWO = '{"row": 1, "v": "a"}', '{"row": 2, "v": "b"}'
WHOLE = f'{{"results": [{ONE}, {TWO}]}}'
BOTH, FIRST, NEITHER = [{"v": "a"}, {"v": "b"}], [{"v": "a"}, None], [None, None]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Sure! {WHOLE} Anything else?", BOTH),
        (f"See [1] and {{this}}:\n```json\n{WHOLE}\n```\nDone [2].", BOTH),
        (f"```json\n[{ONE}, {TWO}]", BOTH),
        (f"[{ONE}, {TWO},]", BOTH),
        (f'{{"results": {{"item": {ONE}, "item": {TWO}}}}}', BOTH),
        (f"The form is [{ONE}], so: {WHOLE}", BOTH),
        (f'[{ONE}, {{"row": 2, "v": "b', FIRST),
        (f'[{ONE}, {{"row": 2, "v": 12', FIRST),
        (f'[{ONE}, {{"row": 2, "v": NaN}}]', FIRST),
        (f'[{ONE}, {{"row": 2, "v": oops, "w": [{TWO}, {TWO}]}}]', FIRST),
        (f'{{"other": [{ONE}, {TWO}]}}', NEITHER),
        (f'{{"other": [{ONE}, {TWO}], "v', NEITHER),
        (f"{ONE}\n{TWO}", NEITHER),
        (f"[ /* ] [{ONE}]", NEITHER),
        (f"[ /* ] [{ONE}] */ oops]", NEITHER),
        (f"[see https://example.org] {WHOLE}", BOTH),
        (json.dumps(WHOLE), NEITHER),
        ('[{"rows_sold": 1}, {"row": 1.9}, {"row": true}, {"row": [1]}, {"row": []}]', NEITHER),
        ("%s %s %s", NEITHER),
        (__file__, NEITHER),
    ],
)
def test_salvage_keeps_complete_items_and_guesses_none(parsers, text, expected):
    assert parsers.split_results(text, 2) == expected


def test_json_values_are_exact(parsers):
    item = {"a": 3.14159265, "b": 1.234e-05, "c": 10**25 + 1, "d": "x\0y", "": -0.0, "e": 1.0}
    assert exactly(parsers.split_results(json.dumps([{"row": 1, **item}]), 1)) == exactly([item])


def test_items_that_are_nearly_alike_keep_their_own_keys(parsers):
    key = "k" * 40
    items = [{key + "a": 1}, {key + "a": "x"}, {key + "b": 2}, {key + "b": [3]}, {}, {"z": None}]
    text = json.dumps([{**item, "row": row} for row, item in enumerate(items, 1)])
    assert parsers.split_results(text, len(items)) == items


def test_row_numbers_of_every_length(parsers):
    values = [str(row) for row in range(1, 1201)]
    text = "".join(f"<row_{v}><a>{v}</a></row_{v}>" for v in values)
    assert parsers.parse_rowpack_tags(text, ["a"], 1200) == [{"a": v} for v in values]
    text = json.dumps([{"row": int(v), "a": v} for v in values])
    assert parsers.split_results(text, 1200) == [{"a": v} for v in values]


def test_none_is_a_reply_with_nothing_in_it(parsers):
    assert parsers.split_rows(None, 2) == parsers.split_results(None, 2) == NEITHER
    assert parsers.parse_rowpack_tags(None, ["a"], 2) == NEITHER
    assert parsers.parse_tags(None, ["a"]) is None


def test_a_list_of_tags_may_change_between_calls(parsers):
    tags = ["a"]
    assert parsers.parse_tags("<a>1</a><b>2</b>", tags) == {"a": "1"}
    tags[0] = "b"
    assert parsers.parse_tags("<a>1</a><b>2</b>", tags) == {"b": "2"}


def test_threads_do_not_see_each_others_replies():
    def parse(n):
        text = f"<row_1><t{n % 9}>{n}</t{n % 9}></row_1>"
        return rowpack.parse_rowpack_tags(text, [f"t{n % 9}"], 1)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(parse, range(500))) == [[{f"t{n % 9}": str(n)}] for n in range(500)]


def test_calls_leak_no_objects():
    def parse(count):
        for n in range(count):
            rowpack.split_results(f'[{{"row": 1, "k{n}": ["{n} is a long text", 1.5]}}]', 2)
            rowpack.parse_rowpack_tags(f"<row_1><a>{n}</a></row_1> and so on", ["a"], 2)
        return sys.getallocatedblocks()

    before = parse(2000)
    assert parse(10_000) - before < 2000


@pytest.mark.parametrize(
    ("scan", "text", "faults"),
    [
        (scan_rows, "<row_1>a</row_1><row_1> a </row_1>", "conflict"),
        (scan_rows, "<row_1>a</row_1><row_1>b</row_1>", "conflict"),
        (scan_rows, "<row_0>a</row_0>", "stray"),
        (scan_rows, "<row_1>a<row_2>b</row_2>", "nesting"),
        (scan_rows, "<row_1>a", "cut"),
        (scan_rows, "<row_1>a</row_1><row_2", "cut"),
        (scan_results, f"[{ONE}, {ONE}]", "conflict"),
        (scan_results, f'[{ONE}, {{"row": 1, "v": "b"}}]', "conflict"),
        (scan_results, '[{"row": 1, "v": "a", "row": 2, "v": "b"}]', "conflict"),
        (scan_results, f'Draft: [{{"row": 1, "v": "b"}}] Final: {WHOLE}', "conflict"),
        (scan_results, '[{"row": 3}]', "stray"),
        (scan_results, f"[{ONE}, ", "cut"),
        (scan_results, f"[{ONE}, ...]", "damaged"),
    ],
)
def test_faults_are_reported(scan, text, faults):
    result = scan(text, 2)
    assert [name for name in result.faults if name != "ended"] == faults.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('```json\n{"a": 1.10} // done\n```', '{"a":1.10}'),
        ('It is 5" wide }: {"a": "}"} or [1]', '{"a":"}"}'),
        ('[1, 22] {"a":1}', '{"a":1}'),
        ('["éé"] {"a":1}', '{"a":1}'),
        ("{not json at all} [1]", None),
        ('"text"', None),
        (None, None),
    ],
)
def test_lenient_extraction_takes_the_longest_span(text, expected):
    assert rowpack.parse_json_column([text])["value"].to_pylist() == [expected]
