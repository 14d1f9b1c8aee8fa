import pytest

import rowpack
from rowpack.packing.template import Pattern
from standins.chat import ChatServer
from standins.model import answering

TWO = [{"text": "a < b", "who": "Ann"}, {"text": "c", "who": "Bo"}]


def first_request(prompt=None, table=TWO, **options):
    # Under a limit on requests, `auto` packs even two short rows.
    preview = rowpack.preview(table, prompt, model="openai/gpt-4.1-mini", rpm=1, **options)
    return {message["role"]: message["content"] for message in preview.messages}


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("{x}", "1"),
        ("{{x}} {x}", "{x} 1"),
        ("{{{x}}}", "{1}"),
        ('{"a": {"b": 2}} {x}', '{"a": {"b": 2}} 1'),
        ('{{"a": {{"b": 2}}}} {x}', '{"a": {"b": 2}} 1'),
        ('{"value": {x}}', '{"value": 1}'),
        ("{'a': 1} {} {x}", "{'a': 1} {} 1"),
        ("{\n  a: 1\n} {x}", "{\n  a: 1\n} 1"),
        ("a } b { {x}", "a } b { 1"),
    ],
)
def test_braces(template, filled):
    assert Pattern.parse(template).fill({"x": "1"}) == filled


def test_a_value_is_never_read_as_a_template():
    assert first_request("{text}", [{"text": "{who} %s"}])["user"] == "{who} %s"


def test_names_match_despite_spaces_and_case():
    assert first_request("{review text}", [{"Review Text ": "hi"}])["user"] == "hi"


def test_an_unknown_column_lists_the_columns_and_how_to_write_a_brace():
    with pytest.raises(ValueError, match=r"'txt'.*'text', 'who'.*\{\{"):
        first_request("{txt}")


def test_constant_lines_are_sent_once_and_come_first():
    request = first_request("HEAD\nBy {who}: {text}\nTAIL", system="SYSTEM")
    assert request["user"] == "<row_1>\nBy Ann: a &lt; b\n</row_1>\n<row_2>\nBy Bo: c\n</row_2>"
    system = request["system"]
    assert 0 == system.index("SYSTEM") < system.index("HEAD") < system.index("TAIL")
    assert system.endswith("There are 2 items, 1 to 2.")


def test_without_hoisting_each_row_has_the_whole_template():
    assert first_request("HEAD\n{text}", hoist=False)["user"].count("HEAD") == 2


def test_a_single_row_is_the_template_as_written():
    assert first_request("HEAD\n{text}\nTAIL", rows_per_prompt=1) == {"user": "HEAD\na < b\nTAIL"}


def test_the_payload_can_go_in_the_system_message():
    request = first_request("{text}", payload="system")
    assert request["system"].endswith(rowpack.pack(["a < b", "c"]))
    assert "<row_" not in request["user"]


def test_user_turns_are_joined():
    turns = [{"role": "user", "content": "{who}"}, {"role": "user", "content": "{text}"}]
    assert "<row_2>\nBo\n\nc\n</row_2>" in first_request(messages=turns)["user"]


def test_system_fields_that_all_rows_share_do_not_stop_packing():
    table = [row | {"who": "Ann"} for row in TWO]
    request = first_request("{text}", table, system="Be {who}.", rows_per_prompt=2)
    assert request["system"].startswith("Be Ann.")


USER = {"role": "user", "content": "{text}"}
IMAGE = {"type": "image", "url": "https://example.com/{who}.png"}


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"messages": [USER, {"role": "assistant", "content": "Hm"}, USER]}, "assistant turns"),
        ({"messages": [{"role": "user", "content": ["{text}", IMAGE]}]}, "image"),
        ({"prompt": "Go on.", "system": "Be {who}."}, "only the system text"),
        ({"prompt": "{text}", "tags": ["ROW-1"]}, "row's own tag"),
        ({"messages": [USER], "schema": {"type": "object"}}, "message template"),
    ],
)
def test_what_cannot_be_packed_is_refused_or_goes_singly(options, why):
    with pytest.raises(ValueError, match=f"cannot be packed.*{why}"):
        first_request(**options, rows_per_prompt=2)
    preview = rowpack.preview(TWO, model="openai/gpt-4.1-mini", **options)
    assert preview.packed.calls == 2
    assert why in str(preview)


def test_an_embedding_model_is_not_packed():
    with pytest.raises(ValueError, match="embedding"):
        rowpack.preview(TWO, "{text}", model="openai/text-embedding-3-small", rows_per_prompt=2)


def test_packs_of_20_send_six_times_fewer_input_tokens():
    prompt = ("Follow the codebook. " * 62)[:1300] + "\n{text}"
    table = {"text": [f"Short review number {row}, nothing special." for row in range(100)]}
    sent = {}
    for size in (1, 20):
        with ChatServer(answering(lambda row: "ok")) as server:
            model = rowpack.Model("m", base_url=server.url)
            rowpack.mutate(table, prompt, model=model, rows_per_prompt=size)
        sent[size] = server.input_tokens
    assert sent[1] >= 6 * sent[20]
