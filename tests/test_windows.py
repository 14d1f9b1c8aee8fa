"""What differs on Windows, as far as another system can show it."""

import os
import sqlite3
import sys
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest
import typer.core

from rowpack.cli.app import main
from rowpack.errors import shell_word
from rowpack.store.database import _uri


def test_a_prompt_is_sent_as_typed(monkeypatch, tmp_path, capsys):
    prompt = "Is $SECRET or %SECRET% in $,$$,$$$? {text}"
    (tmp_path / "in.csv").write_text("text\none\n")
    monkeypatch.setenv("SECRET", "a value")
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    arguments = ["preview", str(tmp_path / "in.csv"), "-p", prompt, "-m", "ollama/m"]
    monkeypatch.setattr(sys, "argv", ["rowpack", *arguments])
    with pytest.raises(SystemExit):
        main()
    assert "Is $SECRET or %SECRET% in $,$$,$$$? one" in capsys.readouterr().out


@pytest.mark.skipif(os.name == "nt", reason="takes a local folder for a share")
def test_sqlite_takes_the_address_of_a_store_on_a_share(tmp_path):
    share = PureWindowsPath(f"/{tmp_path}/a b.rowpack")
    assert not share.as_uri().startswith("file:///")
    sqlite3.connect(_uri(share), uri=True).close()
    assert (tmp_path / "a b.rowpack").exists()


def test_a_suggested_command_has_quotes_that_cmd_knows(monkeypatch):
    monkeypatch.setattr("rowpack.errors.sys", SimpleNamespace(platform="win32"))
    assert list(map(shell_word, ["a.csv", r"C:\my files\a"])) == ["a.csv", r'"C:\my files\a"']
