"""Small private files in the user's own folder."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any


def home() -> Path:
    if chosen := os.environ.get("ROWPACK_HOME"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_config_path("rowpack", appauthor=False)


def data_home() -> Path:
    """For files that are too large to lie among settings."""
    if os.environ.get("ROWPACK_HOME"):
        return home()
    import platformdirs

    return platformdirs.user_data_path("rowpack", appauthor=False)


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
