"""The single-text parsers under threads and on wide text, and the command that checks them."""

import csv
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import rowpack
from rowpack import reference
from rowpack.reference.__main__ import main

REPLY = "<row_1><a>é</a><b>質 &amp; 👍</b></row_1><row_2><a>è</a><b>x</b></row_2>" + " " * 16


@pytest.mark.parametrize("before", ["", "Voilà:\n", "◁think▷<row_1><a>x</a></row_1>◁/think▷"])
@pytest.mark.parametrize("padding", [0, 70_000])
def test_wide_characters_come_back_as_they_were(before, padding):
    rows = rowpack.parse_rowpack_tags(before + REPLY + "é" * padding, ["a", "b"], 2)
    assert rows == [{"a": "é", "b": "質 & 👍"}, {"a": "è", "b": "x"}]


def test_threads_that_interrupt_a_call_each_get_their_own_answers():
    def work(number):
        def tags():  # Python code runs in the middle of the call, and calls again.
            assert rowpack.parse_tags("<z>in</z>", ["z"]) == {"z": "in"}
            yield f"t{number}"

        text = f"<row_1><t{number}>{'é' * number}</t{number}></row_1>"
        expected = [{f"t{number}": "é" * number}]
        return all(rowpack.parse_rowpack_tags(text, tags(), 1) == expected for _ in range(500))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(work, range(16)))
    finally:
        sys.setswitchinterval(interval)


def compare(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["", *map(str, arguments)])
    with pytest.raises(SystemExit) as stopped:
        main()
    return stopped.value.code, "".join(capsys.readouterr())


def test_the_command_compares_replies_wherever_they_lie(tmp_path, monkeypatch, capsys):
    (tmp_path / "a.jsonl").write_text(json.dumps({"id": "x", "choices": [{"text": REPLY}]}) + "\n")
    (tmp_path / "b.txt").write_text(REPLY, "utf-8")
    with (tmp_path / "c.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["text"], [REPLY]])
    status, said = compare(monkeypatch, capsys, *tmp_path.iterdir())
    assert not status and "Replies: 3. Tags: a, b.\nRead differently: 0." in said

    monkeypatch.setattr(reference, "parse_rowpack_tags", lambda *_: [])
    status, said = compare(monkeypatch, capsys, tmp_path / "b.txt")
    assert status and f"Read differently: 1.\n{REPLY!a}" in said


@pytest.mark.parametrize(("text", "words"), [("{", "cannot be read"), ('"hi"', "No text has tags")])
def test_the_command_says_what_is_wrong(text, words, tmp_path, monkeypatch, capsys):
    (tmp_path / "a.json").write_text(text)
    status, said = compare(monkeypatch, capsys, tmp_path / "a.json")
    assert status == 2 and words in said
