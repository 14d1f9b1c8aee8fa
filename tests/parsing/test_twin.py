"""The careful rules of the core give what their twins in `rowpack.reference` give."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

import rowpack
from parsing.replies import TAGS, exactly, json_replies, seeded, tagged
from rowpack import _core, reference
from rowpack.parsing import decode, scan_lines, scan_rows, without_thinking
from rowpack.parsing.columns import PayloadWriter
from rowpack.reference import careful, mending, thinking, values

often = settings(seeded, max_examples=400)


def texts(pieces, most=10):
    return st.lists(st.sampled_from(pieces.split("¦")), max_size=most).map("".join)


@often
@given(
    texts(
        "<think>¦</think>¦<thinking>¦</thinking>¦</mm:think>¦[THINK]¦[/THINK]¦<row_1>¦</row_1>¦<a>"
        '¦</a>¦<row_2 ¦"¦\\¦{¦\n¦ ¦1¦2¦\n2 ¦x¦<reasoning>¦</reasoning>¦'
        "<|channel|>¦<|channel|>final¦<|message|>¦<|start|>¦<|end|>¦<eos>¦<s>¦</s>¦<|channel>¦<channel|>"
        "¦analysis¦assistantfinal¦<|END_THINKING|>¦<|START_RESPONSE|>¦<|END_RESPONSE|>"
    ),
    st.sampled_from(["", "<thinking>", "a </think>"]),
)
def test_thinking(text, own):
    assert without_thinking(text, own) == thinking.without_thinking(text, own)
    for function, *rest in [("split_rows", 2), ("parse_tags", ["a"]), ("split_results", 1)]:
        ours, theirs = (getattr(module, function) for module in (rowpack, reference))
        assert ours(text, *rest) == theirs(text, *rest)


@often
@given(texts("&¦#¦x¦;¦39¦&#x27;¦&#0;¦&#55296;¦&#1114112;¦&#+39;¦amp;¦<![CDATA[¦]]>¦ ¦é¦000"))
def test_entities(text):
    assert decode(text) == careful.decode(text)


LABELS = ["top_up", "top-up", "up", "why?", "C", "c", "C++", "-1", "1", "a -1", "**", "Straße"]


@often
@given(
    texts(
        "top¦up¦ ¦_¦\\_¦-¦why¦?¦c¦++¦1¦a¦*¦.¦“¦(¦:¦not¦Mood: ¦STRASSE¦\n¦, ¦ - ¦\uff43¦Label:", 5
    ),
    st.lists(st.sampled_from(LABELS), min_size=1, unique=True).map(tuple),
)
def test_labels(text, labels):
    assert _core.ValueReader(labels).find(text, "mood") == values.read_value(text, labels, "mood")


@often
@given(
    texts(
        "1¦0¦20¦,200¦,¦.¦.50¦-¦+¦e¦**¦ ¦/¦Yes¦no¦TRUE¦9223372036854775807¦.000¦\uff12¦]¦or¦Score:",
        5,
    )
)
def test_numbers_and_booleans(text):
    for kind in (int, float, bool):
        assert _core.ValueReader(kind).find(text) == values.read_value(text, kind), kind


@often
@given(
    st.sampled_from(["Yes", "no", "up", "4"]),
    texts(", ¦ - ¦.¦ (¦;¦ ¦ not¦ isn\u2019t¦ it¦ really¦ up¦ Wait¦ or¦ millions¦%¦'¦ a b c d", 6),
    st.booleans(),
)
def test_remarks(value, remark, is_item):
    for kind in (int, bool, ("yes", "no", "up")):
        found = _core.ValueReader(kind).find(value + remark, "", is_item)
        assert found == values.read_value(value + remark, kind, "", is_item), kind


@often
@given(
    texts("|¦|¦a¦B c¦ ¦x¦\n¦**", 7),
    st.lists(texts("a:¦b_c=¦**A:**¦x¦ ¦:", 3), min_size=2, max_size=2).map("|".join),
)
def test_fields(head, line):
    names = ["a", "b_c"]
    (slot,) = scan_lines(f"{head}\n1 {line}", 1, names=names).slots
    found = rowpack.parse_tags(_core.line_as_tags(slot, names), names)
    assert found == careful.line_fields(line.strip(), names, head)


@seeded
@given(tagged(surrogates=False))
def test_tags(text):
    rows = rowpack.reparse([f"<row_1>{text}</row_1>", text], m=2, tags=TAGS[:2], suspect=True)
    blocks = [*rowpack.split_rows(f"<row_1>{text}</row_1>", 2), *rowpack.split_rows(text, 2)]
    for row, block in zip(rows.to_pylist(), blocks, strict=True):
        readings = [careful.read_tag(block or "", tag) for tag in TAGS[:2]]
        assert [row[tag] for tag in TAGS[:2]] == [value for value, _ in readings]
        assert row["suspect"] or not any(value is None or odd for value, odd in readings)
    listed = rowpack.parse_tags_column([text], {"a": list[str]}, keep_first=True)["a"][0].as_py()
    assert (listed or []) == [careful.decode(v) for v, _ in careful.tag_values(text, "a") if v]


@often
@given(
    texts(
        "1¦2¦\n1 ¦\n2. ¦\n**3¦**¦.¦)¦:¦ ¦- ¦\n¦\r\n¦good¦```¦\n```¦|¦\t¦\r¦\u2028¦\n| 2 |¦--", 12
    ),
    st.lists(st.sampled_from([str, int, ("good",)]), max_size=2),
)
def test_lines(text, kinds):
    first = {line.number: line for line in reversed(list(careful.numbered_lines(text)))}
    lines = [first.get(number) for number in (1, 2, 3)]
    scan = scan_lines(text, 3, list(map(_core.ValueReader, kinds)))
    assert ("stray_line" in scan.faults) == careful.has_stray_line(text, kinds)
    assert scan.slots == [line and line.answer for line in lines]
    assert scan.run_on == [slot for slot, line in enumerate(lines) if line and line.runs_on]


@seeded
@given(st.lists(texts("a¦2 b¦\n¦\r¦\v¦\f¦\x1c¦\x1e¦\x1f¦\x85¦\xa0¦\u2028¦\u2029¦…¦<"), min_size=1))
def test_no_row_forges_a_line(rows):
    payload = PayloadWriter(rows).pack_lines(range(len(rows)))
    assert payload == careful.pack_lines(rows)
    assert len(payload.splitlines()) == len(rows)


ANSWERS = ["x", "", "N/A", "<a> </a><b>-</b>", "<a>x</a>", '{"a":[null]}', '{"a":0}', "a<b"]


@often
@given(
    st.lists(st.sampled_from(["missing", "broken", "misfit", *ANSWERS]), min_size=1, max_size=5),
    st.sampled_from(["", "Done, and", "<row_9>x</row_9>", "<ro"]),
    st.booleans(),
)
def test_the_guard(rows, ending, is_cut):
    blocks = (
        "" if row == "missing" else f"<row_{n}>x" + f"</row_{n}>" * (row != "broken")
        for n, row in enumerate(rows, 1)
    )
    scan = scan_rows("".join(blocks) + ending, len(rows))
    states = [row if row in ("missing", "broken", "misfit") else "sound" for row in rows]
    doubt = scan.doubt(is_cut, [row if row in ANSWERS else None for row in rows])
    blanks = list(map(careful.says_nothing, rows))
    assert (doubt[1] if doubt else 0) == careful.rows_in_doubt(states, blanks, scan.faults, is_cut)


@often
@given(texts("{¦}¦[¦]¦,¦:¦'a'¦\"b\"¦c:¦'¦\"¦\\¦\\'¦\\u00e9¦\n¦True¦None¦1¦-¦.5¦e¦/*¦*/¦ "))
def test_mending(text):
    for whole in (f"[{text}]", f"{{a:{text}}}"):
        mender = mending.Mender(whole, 0)
        try:
            value = mender.value()
        except mending.Fault:
            continue
        if mender.at == len(whole):
            found = _core.find_json(whole)[0]
            assert exactly(json.loads(found, object_pairs_hook=mending.Members)) == exactly(value)


@often
@given(json_replies(surrogates=False), st.sampled_from(["", "'", "cut"]))
def test_items_in_any_layout(text, change):
    text = text.replace('"row"', '"id"')
    text = text[: len(text) * 3 // 4] if change == "cut" else text.replace('"', change or '"')
    first = {}
    for number, item in mending.numbered_items(text, "id"):
        members = item if isinstance(item, mending.Members) else [("a", item)]
        if [key for key, _ in members].count("id") < 2:
            first.setdefault(number, dict(members).get("a"))
    table = rowpack.reparse(
        [text], m=4, row_key="id", suspect=True, schema={"properties": {"a": {}}}
    )
    if first:  # With no numbers, a list may be read by position.
        assert table["found"].to_pylist() == [row in first for row in range(1, 5)]
        for row, value in enumerate(table["a"].to_pylist(), 1):
            assert json.loads(value or "null", object_pairs_hook=mending.Members) == first.get(row)
