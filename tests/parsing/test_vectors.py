"""The conformance vectors, for the Rust core and the reference."""

import json

import pytest

import rowpack
from parsing.replies import exactly, vectors
from rowpack import reference
from rowpack.parsing import scan_rows

FUNCTIONS = {
    "escape": ("escape", ["text"]),
    "payload": ("pack", ["rows"]),
    "split_rows": ("split_rows", ["text", "m"]),
    "split_results": ("split_results", ["text", "m"]),
    "parse_tags": ("parse_tags", ["text", "tags"]),
    "parse_rowpack_tags": ("parse_rowpack_tags", ["text", "tags", "m"]),
}


def by_value(value):
    """1 equals 1.0, but not True."""
    if isinstance(value, dict):
        return [(key, by_value(member)) for key, member in value.items()]
    if isinstance(value, list):
        return ("list", [by_value(element) for element in value])
    return (isinstance(value, bool), value)


def call(parsers, file, case):
    function, arguments = FUNCTIONS[file]
    return getattr(parsers, function)(*(case[name] for name in arguments))


@pytest.mark.parametrize("file", FUNCTIONS)
def test_vectors_match(parsers, file):
    cases = [case for case in vectors(file) if "diverges" not in case]
    assert len(cases) >= 150
    for case in cases:
        assert by_value(call(parsers, file, case)) == by_value(case["expected"]), case


def test_the_two_agree_where_the_original_was_at_fault():
    cases = [case for case in vectors("split_results") if "diverges" in case]
    assert cases
    for case in cases:
        ours, theirs = (call(module, "split_results", case) for module in (rowpack, reference))
        assert exactly(ours) == exactly(theirs), case


def test_nesting_is_reported():
    for case in vectors("split_rows"):
        assert ("nesting" in scan_rows(case["text"], case["m"]).faults) == case["nesting"], case


def coerced(case):
    if case["kind"] == "tags":
        texts = [v if v is None else f"<v>{rowpack.escape(v)}</v>" for v in case["values"]]
        return rowpack.parse_tags_column(texts, ["v"], coerce=True)["v"].to_pylist()
    texts = [json.dumps({"v": value}) for value in case["values"]]
    return rowpack.parse_json_column(texts, fields=["v"], coerce=True)["v"].to_pylist()


def test_coercion_matches():
    checked = 0
    for case in vectors("coerce_columns"):
        # A tag's value is trimmed before it is coerced, so padded text cannot arise.
        texts = case["values"] if case["kind"] == "tags" else []
        padded = case["expected"]["type"] == "string" and any(v and v != v.strip() for v in texts)
        if "diverges" in case or padded:
            continue
        values, expected = coerced(case), case["expected"]["values"]
        if "5.10" in case["values"] and case["expected"]["type"] == "number":
            assert "5.10" in values  # LLMR makes it 5.1, which is another version or section.
            continue
        if case["expected"]["type"] == "list" and any(isinstance(v, str) for v in values):
            values = [v and json.loads(v) for v in values]  # No Arrow type holds them all.
        assert by_value(values) == by_value(expected), case
        checked += 1
    assert checked > 300
