"""From a model's source to a GGUF file on this machine. The slow steps are taken once."""

import errno
import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rowpack.errors import ConfigurationError
from rowpack.files import AtomicFile, cache_home
from rowpack.providers.local.source import (
    ModelSource,
    Repository,
    Watcher,
    gguf_files,
    version_of,
    weight_files,
)

# Raise it when `convert` writes something else, so that older files are not used.
_CONVERSION = 1


def cache_folder() -> Path:
    return cache_home().absolute() / "models"


def model_file(source: ModelSource, label: str, watcher: Watcher) -> Path:
    """The GGUF file to load. It touches the network only for a repository not yet used."""
    if isinstance(source, Repository):
        return _once(source, watcher, lambda entry: _from_hub(source, entry, label, watcher))
    if not source.is_dir():
        return source
    try:
        names = os.listdir(source)
    except OSError as error:
        raise ConfigurationError(f"Cannot read {source}: {error.strerror}.", "model") from error
    if shards := gguf_files(names, None, label):
        return source / shards[0]
    _require_weights(names, label)
    return _once(source, watcher, lambda entry: _convert(source, entry, label, watcher))


def _once(source: ModelSource, watcher: Watcher, make: Callable[[Path], Path]) -> Path:
    """The cached file, or else what `make` gives. Other processes wait, and then find it."""
    digest = hashlib.sha256(os.fsencode(f"{_CONVERSION} {version_of(source)}"))
    name = re.sub(r"[^A-Za-z0-9.-]+", "-", source.name)[-60:]
    entry = cache_folder() / f"{name}-{digest.hexdigest()[:12]}.gguf"
    try:
        while (found := _cached(entry)) is None:
            watcher.check()
            entry.parent.mkdir(parents=True, exist_ok=True)
            with suppress(Timeout), FileLock(entry.with_suffix(".lock"), timeout=0.2):
                return _cached(entry) or make(entry)
    except OSError as error:
        # numpy reports a short write with no error number.
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, None)
        raise ConfigurationError(
            f"Cannot keep the model in {entry.parent}: "
            f"{'the disk is full' if is_full else error.strerror}. "
            "Set ROWPACK_CACHE to a folder that you can write to and that has room.",
            "model",
        ) from error
    return found


def _cached(entry: Path) -> Path | None:
    """A converted model is the entry itself. A fetched one stays where it is, and has a note."""
    with suppress(FileNotFoundError):
        noted = Path(os.fsdecode(entry.with_suffix(".path").read_bytes()))
        if noted.is_file():
            return noted
    return entry if entry.is_file() else None


def _from_hub(repository: Repository, entry: Path, label: str, watcher: Watcher) -> Path:
    from rowpack.providers.local.convert import check_architecture
    from rowpack.providers.local.hub import Snapshot

    snapshot = Snapshot(repository.name, watcher)
    names = list(snapshot.sizes)
    if shards := gguf_files(names, repository.choice, label):
        snapshot.fetch(shards)
        first = snapshot.folder / shards[0]
        entry.with_suffix(".path").write_bytes(os.fsencode(first))
        return first
    _require_weights(names, label)
    check_architecture(snapshot.folder, label)
    snapshot.fetch(weight_files(names))
    return _convert(snapshot.folder, entry, label, watcher)


def _require_weights(names: list[str], label: str) -> None:
    if "config.json" not in names or not weight_files(names):
        raise ConfigurationError(
            f"{label} holds no model that rowpack can run. "
            "It needs a .gguf file, or config.json with model.safetensors.",
            "model",
        )


def _convert(folder: Path, entry: Path, label: str, watcher: Watcher) -> Path:
    from rowpack.providers.local.convert import convert

    with AtomicFile(entry) as file, watcher.step("Converting the model (once only)") as report:
        convert(folder, file.path, label, report)
    return entry
