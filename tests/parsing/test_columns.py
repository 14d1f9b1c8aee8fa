"""With `exact`, the column functions give what the single-text functions give."""

import json
import re

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rowpack
from parsing.replies import TAGS, exactly, json_replies, seeded, tagged, vectors
from rowpack.parsing.columns import PayloadWriter


def columns_of(replies):
    return st.lists(st.tuples(st.none() | replies, st.integers(1, 4)), max_size=5)


def lines(table):
    table.validate(full=True)
    return table.to_pylist()


def positioned(replies, split, fields):
    """The lines that `reparse` should give, from a single-text splitter."""
    return [
        {"reply": reply, "row": row, "found": slot is not None, **fields(slot)}
        for reply, (text, m) in enumerate(replies)
        for row, slot in enumerate(split(text, m), 1)
    ]


def reparse(replies, **options):
    texts, counts = [text for text, _ in replies], [m for _, m in replies]
    return rowpack.reparse(texts, m=counts, exact=True, **options).drop_columns("problem")


def check_markup(replies, tags):
    def text(block):
        return {"text": block and rowpack.unescape(block.strip(" \t\r\n"))}

    def fields(block):
        return dict.fromkeys(tags) | (rowpack.parse_tags(block, tags) or {})

    assert lines(reparse(replies)) == positioned(replies, rowpack.split_rows, text)
    assert lines(reparse(replies, tags=tags)) == positioned(replies, rowpack.split_rows, fields)


def check_json(replies, keys):
    def fields(item):
        return {key: (item or {}).get(key) for key in keys}

    def strings(item):
        # Arrow cannot hold half of a surrogate pair.
        texts = {key: value for key, value in fields(item).items() if isinstance(value, str)}
        return {key: re.sub("[\ud800-\udfff]", "\ufffd", text) for key, text in texts.items()}

    untyped = lines(reparse(replies, schema={"properties": {key: {} for key in keys}}))
    for line in untyped:
        line.update({key: line[key] and json.loads(line[key]) for key in keys})
    assert exactly(untyped) == exactly(positioned(replies, rowpack.split_results, fields))

    expected = positioned(replies, rowpack.split_results, strings)
    for line, wanted in zip(lines(reparse(replies, fields=keys)), expected, strict=True):
        assert wanted.items() <= line.items()


@seeded
@given(columns_of(tagged(surrogates=False)), st.integers(1, 3))
def test_tags_and_text(replies, count):
    check_markup(replies, TAGS[:count])


@seeded
@given(columns_of(json_replies(surrogates=False)))
def test_json(replies):
    check_json(replies, TAGS[:2])


def test_the_vectors_as_columns():
    def replies(name):
        return [(case["text"], case["m"]) for case in vectors(name)]

    check_markup(replies("split_rows") + replies("parse_rowpack_tags"), ["a", "b"])
    check_json(replies("split_results"), ["v", "w"])


def test_real_models_replies(shared):
    path = shared / "data" / "replies" / "local-model.jsonl"
    replies = [(c["text"], c["m"]) for c in map(json.loads, path.read_bytes().splitlines())]
    assert len(replies) > 10
    check_markup(replies, ["label"])
    check_json(replies, ["label"])
    for text, m in replies:
        assert rowpack.split_rows(text, m) == rowpack.reference.split_rows(text, m)
        assert rowpack.split_results(text, m) == rowpack.reference.split_results(text, m)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_many_chunks_stay_in_order_and_outlive_later_calls(threads):
    def table(offset):
        numbers = pa.array(range(offset, offset + 150_000)).cast(pa.string())
        texts = pc.binary_join_element_wise("<row_2><a>", "</a><b>", "</b></row_2>", numbers)
        return rowpack.reparse(texts, m=2, tags={"a": int, "b": str}, threads=threads)

    table(7)
    first = table(0)
    table(9)
    first.validate(full=True)
    assert first["a"].num_chunks > 2
    found = first.filter(first["found"])
    assert found["reply"].to_pylist() == list(range(150_000))
    assert found["a"].equals(found["reply"])
    assert found["b"].equals(found["reply"].cast(pa.string()))


def test_one_column_may_hold_over_2_gib():
    # A dictionary keeps the input small. The output is real.
    value, count = "x" * 2**20, 2100
    replies = pa.DictionaryArray.from_arrays([0] * count, [f"<row_1><a>{value}</a></row_1>"])
    column = rowpack.reparse(replies, m=1, tags=["a"])["a"]
    assert pc.sum(pc.binary_length(column)).as_py() == count * len(value) > 2**31
    assert column[count - 1].as_py() == value


def test_packing_rows_of_a_column():
    column = pa.chunked_array([["a<b", None], [], ["é&", "</row_1>"]])
    assert PayloadWriter(column).pack([3, 0, 1, 2]) == rowpack.pack(["</row_1>", "a<b", "", "é&"])
    with pytest.raises(rowpack.ArgumentError, match="no row 4"):
        PayloadWriter(column).pack([4])
