import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rowpack import InputError

ROWS = [{"id": 1, "text": "café\u2028au lait"}, {"id": 2, "text": "b\nc"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
SAVED = {
    "lines": "\n".join(LINES) + "\n",
    "crlf and gaps": "\r\n" + "\r\n\r\n".join(LINES),
    "cr": "\r".join(LINES),
    "byte-order mark": "\n".join(LINES).encode("utf-8-sig"),
    "utf-16": "\r\n".join(LINES).encode("utf-16"),
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "under a key": json.dumps({"count": 2, "data": ROWS}, indent=2),
    "columns": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}, indent=2),
}


@pytest.mark.parametrize("name", ["in.json", "in.jsonl", "in"])
@pytest.mark.parametrize("way", SAVED)
def test_reads_the_same_however_it_was_saved(way, name, save, read):
    assert read(save(SAVED[way], name)) == ROWS


def test_one_object_is_one_row_if_it_has_the_wanted_columns(save, read):
    name = save('{"text": "order", "items": [{"n": 1}, {"n": 2}]}', "in.json")
    assert [row["text"] for row in read(name, wanted=["text"])] == ["order"]
    assert read(name, wanted=["n"]) == [{"n": 1}, {"n": 2}]


def test_values_come_out_as_they_went_in(save, convert, folder):
    lines = (
        '{"id": 12345678901234567890123, "n": 1, "mixed": "007", "meta": {"a": [1, null]}}\n'
        '{"id": 2, "n": 2.5, "mixed": 7, "meta": null, "rare": "2024-01-02"}\n'
        '{"id": 3, "n": 3, "mixed": 0.12345678901234567890123, "meta": {"b": "\\ud83d"}}\n'
    )
    convert(save(lines, "in.jsonl"), "out.jsonl")
    assert (folder / "out.jsonl").read_text() == lines


def test_a_late_value_changes_the_type_of_its_whole_column(save, convert, folder, set_limits):
    set_limits(BATCH_ROWS=2)
    rows = [{"a": 1}, {"a": 2}, {"a": 3}, {"a": "x", "b": True}]
    convert(save(json.dumps(rows), "in.json"), "out.json")
    assert json.loads((folder / "out.json").read_text()) == rows


def test_an_array_longer_than_the_read_buffer(save, read):
    rows = [{"n": number, "text": "é" * 999} for number in range(600)]
    assert read(save(json.dumps(rows), "in.json")) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.jsonl", '{"a": 1}\n\n{"a": \n', r"Line 3 .* not valid JSON.* --ragged skip"),
        ("in.jsonl", '{"a": 1}\n"text"\n', r"Line 2 .* not an object"),
        ("in.jsonl", '{"a": ' + "[" * 999 + "]" * 999 + "}", r"Line 1 .* nested more deeply"),
        ("in.jsonl", '{"a": ' + "[" * 201 + "]" * 201 + "}", r"Line 1 .* nested more deeply"),
        ("in.json", '[{"a": 1},\n{"a": 2}', r"Line 2 .* ends before the array is closed"),
        ("in.json", '[{"a": 1}\n{"a": 2}]', r"Line 2 .* lacks a comma"),
        ("in.json", '{"x": [{"a": 1}], "y": [{"a": 1}, {"a": 2}]}', "more than one list"),
        ("in.json", '```json\n[{"a": 1}]\n```', r"Line 1 .* Markdown fence"),
        ("in.json", " \n", "is empty"),
    ],
    ids=lambda value: value[:30],
)
def test_faults_name_their_line(name, content, message, save, read):
    with pytest.raises(InputError, match=message):
        read(save(content, name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_line_over_the_limit_is_refused_or_skipped(encoding, save, read, set_limits):
    set_limits(MAX_LINE=100, BLOCK_BYTES=50)
    name = save(f'{{"a": 1}}\n{{"a": "{"x" * 999}"}}\n{{"a": 3}}\n'.encode(encoding), "in.jsonl")
    with pytest.raises(InputError, match=r"Line 2 .* longer than the limit"):
        read(name)
    assert read(name, ragged="skip") == [{"a": 1}, {"a": 3}]


VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(rows=st.lists(st.fixed_dictionaries({"a": VALUE, 'b"': st.text()}), min_size=1, max_size=4))
def test_any_values_survive(rows, save, convert, folder):
    convert(save(json.dumps(rows), "in.json"), "out.json")
    assert json.loads((folder / "out.json").read_bytes()) == rows
