"""Small private files in the user's own folder."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any


def home() -> Path:
    if chosen := os.environ.get("ROWPACK_HOME"):
        return Path(chosen).expanduser()
    return _user_folder("XDG_CONFIG_HOME", ".config", "Application Support")


def data_home() -> Path:
    """For files that are too large to lie among settings."""
    if os.environ.get("ROWPACK_HOME"):
        return home()
    return _user_folder("XDG_DATA_HOME", ".local/share", "Application Support")


def cache_home() -> Path:
    if chosen := os.environ.get("ROWPACK_CACHE"):
        return Path(chosen).expanduser()
    return _user_folder("XDG_CACHE_HOME", ".cache", "Caches")


def _user_folder(variable: str, on_linux: str, on_macos: str) -> Path:
    if sys.platform == "win32":
        variable, usual = "LOCALAPPDATA", "AppData/Local"
    else:
        usual = f"Library/{on_macos}" if sys.platform == "darwin" else on_linux
    chosen = Path(os.environ.get(variable, ""))
    return (chosen if chosen.is_absolute() else Path("~", usual).expanduser()) / "rowpack"


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file. An absent or damaged file reads as empty."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def write_json(path: Path, value: dict[str, Any]) -> None:
    """Replace a file in one step. It is never readable by others, even for a moment."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            json.dump(value, file, indent=2)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
