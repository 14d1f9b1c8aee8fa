"""Where a user's files go on each system."""

import sys

import pytest

from rowpack.files import cache_home, data_home, home

MACOS = "Library/Application Support"


@pytest.mark.parametrize(
    ("system", "variable", "usual"),
    [
        ("linux", "XDG_CACHE_HOME", [".config", ".local/share", ".cache"]),
        ("darwin", "XDG_CACHE_HOME", [MACOS, MACOS, "Library/Caches"]),
        ("win32", "LOCALAPPDATA", ["AppData/Local"] * 3),
    ],
)
def test_the_usual_folders(system, variable, usual, monkeypatch, tmp_path):
    for name in ("ROWPACK_HOME", "ROWPACK_CACHE", "XDG_CONFIG_HOME", "XDG_DATA_HOME", variable):
        monkeypatch.setenv(name, "")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(sys, "platform", system)
    assert [home(), data_home(), cache_home()] == [tmp_path / each / "rowpack" for each in usual]
    monkeypatch.setenv(variable, str(tmp_path / "chosen"))
    assert cache_home() == tmp_path / "chosen" / "rowpack"
