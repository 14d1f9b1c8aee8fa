import io
import sys

import pytest

import rowpack
from standins.model import answering


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def shown(stream, monkeypatch, **options):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    assert rowpack.map(["a", "b"], "{x}", answering(str.upper), **options) == ["A", "B"]
    return stream.getvalue()


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_bar_is_shown_to_someone_watching_unless_it_is_turned_off(kind, monkeypatch):
    assert "0/2" in shown(kind(), monkeypatch)
    assert shown(kind(), monkeypatch, progress=False) == ""


def test_a_notebooks_bar_is_plain_text_that_is_wiped_at_the_end(monkeypatch):
    first, *_, last, rest = shown(Notebook(), monkeypatch).split("\r")
    assert first == f"Asking [{' ' * 20}] 0/2 rows"
    assert last.isspace() and not rest


def test_a_log_gets_nothing_by_default(monkeypatch):
    assert shown(io.StringIO(), monkeypatch) == ""
