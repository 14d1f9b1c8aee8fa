"""The Rust core and the reference give the same results for any text."""

from hypothesis import given, settings
from hypothesis import strategies as st

import rowpack
from parsing.replies import TAGS, exactly, json_replies, seeded, tagged
from rowpack import reference

any_text = st.text(st.characters() | st.sampled_from("&<>;\ud800\udc00"))
tag_lists = st.sampled_from([TAGS[:1], TAGS[:2], TAGS, TAGS[::-1], ["a", "A"], ["row_1", "a"]])


def agree(function, *arguments):
    ours, theirs = (getattr(module, function)(*arguments) for module in (rowpack, reference))
    assert exactly(ours) == exactly(theirs), arguments


def cuts(text):
    return (text[:end] for end in range(len(text) + 1))


@seeded
@given(st.lists(any_text | tagged(), max_size=4))
def test_packed_rows_come_back_as_they_were(rows):
    agree("pack", rows)
    blocks = rowpack.split_rows(rowpack.pack(rows), len(rows) + 1)
    assert blocks.pop() is None
    assert [rowpack.unescape(block) for block in blocks] == [f"\n{row}\n" for row in rows]


@seeded
@given(any_text | tagged() | json_replies())
def test_any_text_in_any_function(text):
    agree("escape", text)
    agree("unescape", text)
    agree("split_rows", text, 3)
    agree("split_results", text, 3)
    agree("parse_tags", text, TAGS)


@seeded
@given(tagged(), tag_lists, st.integers(1, 4))
def test_tagged_replies_cut_at_every_offset(reply, tags, m):
    for text in cuts(reply):
        agree("split_rows", text, m)
        agree("parse_tags", text, tags)
        agree("parse_rowpack_tags", text, tags, m)


@settings(seeded, max_examples=100)
@given(json_replies(), st.integers(1, 4))
def test_json_replies_cut_at_every_offset(reply, m):
    for text in cuts(reply):
        agree("split_results", text, m)
