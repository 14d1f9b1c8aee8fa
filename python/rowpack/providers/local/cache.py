"""From a model's source to a GGUF file on this machine. The slow steps are taken once."""

import errno
import hashlib
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from filelock import FileLock, Timeout
from huggingface_hub import constants, errors
from huggingface_hub.utils.tqdm import tqdm

from rowpack.errors import ConfigurationError
from rowpack.files import AtomicFile, cache_home
from rowpack.providers.local.source import (
    SETTINGS_FILES,
    Abandoned,
    ModelSource,
    OnProgress,
    Repository,
    Watcher,
    gguf_files,
    version_of,
    weight_files,
)

# Raise it when `convert` writes something else, so that older files are not used.
_CONVERSION = 1

_LISTING_SECONDS = 20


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

    remote = Remote(repository.name, watcher)
    if shards := gguf_files(remote.files, repository.choice, label):
        first = remote.fetch_large(shards)[0].absolute()
        entry.with_suffix(".path").write_bytes(os.fsencode(first))
        return first
    _require_weights(remote.files, label)
    folder = remote.fetch("config.json").parent
    for name in SETTINGS_FILES[1:]:
        if name in remote.files:
            remote.fetch(name)
    check_architecture(folder, label)
    remote.fetch_large(weight_files(remote.files))
    return _convert(folder, entry, label, watcher)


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


class Remote:
    """One repository at one commit. Without a network, it is what has been fetched before."""

    def __init__(self, name: str, watcher: Watcher) -> None:
        self._name = name
        self._watcher = watcher
        self._fetched: Path | None = None
        try:
            info = huggingface_hub.HfApi().model_info(name, timeout=_LISTING_SECONDS)
            self._commit = info.sha
            self.files = [file.rfilename for file in info.siblings or ()]
        except Exception as error:
            self._fetched = _fetched_before(name)
            if self._fetched is None:
                raise self._explain(error) from error
            self.files = [path.name for path in self._fetched.iterdir()]

    def fetch(self, file: str) -> Path:
        if self._fetched:
            return self._fetched / file
        return self._download(file, lambda done, total: self._watcher.check())

    def fetch_large(self, files: list[str]) -> list[Path]:
        """Fetch with a progress bar for each file."""
        if self._fetched:
            return [self._fetched / file for file in files]
        paths = []
        for number, file in enumerate(files, 1):
            part = f" ({number} of {len(files)})" if len(files) > 1 else ""
            title = f"Downloading {self._name.partition('/')[2]}{part}"
            with self._watcher.step(title, "bytes") as report:
                paths.append(self._download(file, report))
        return paths

    def _download(self, file: str, report: OnProgress) -> Path:
        try:
            with warnings.catch_warnings():
                # The client only warns, and then fills the disk.
                warnings.filterwarnings("error", "Not enough free disk space")
                path = huggingface_hub.hf_hub_download(
                    self._name, file, revision=self._commit, tqdm_class=_bar_class(report)
                )
        except Abandoned:
            raise
        except Exception as error:
            raise self._explain(error) from error
        return Path(path)

    def _explain(self, error: Exception) -> ConfigurationError:
        name, cache = self._name, constants.HF_HUB_CACHE
        status = getattr(getattr(error, "response", None), "status_code", None)
        code = getattr(error, "errno", None)
        if isinstance(error, UserWarning) or code in (errno.ENOSPC, errno.EDQUOT):
            message = (
                f"The disk that holds {cache} has no room for {name}. "
                "Free some space, or set HF_HOME to a folder on another disk."
            )
        elif code in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            message = f"Cannot write to {cache}. Set HF_HOME to a folder that you can write to."
        elif isinstance(error, errors.GatedRepoError):
            message = f"{name} is gated. Accept its terms on Hugging Face, and set HF_TOKEN."
        elif status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            message = (
                f"{name} is neither a path on this machine nor a model that Hugging Face offers "
                "you. Check the name; for a private model, set HF_TOKEN."
            )
        else:
            # The error's own text may hold a signed address.
            why = f"HTTP {status}" if status else type(error).__name__
            message = (
                f"Cannot download {name} from Hugging Face ({why}). Its first use needs a "
                "network: check the connection and HF_HUB_OFFLINE, or name a model on this "
                "machine as local/FOLDER or local/FILE.gguf."
            )
        return ConfigurationError(message, "model")


def _fetched_before(name: str) -> Path | None:
    """The newest snapshot of a repository that holds any weights."""
    try:
        repositories = huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE).repos
    except errors.CacheNotFound:
        return None
    snapshots = [
        revision
        for repository in repositories
        if (repository.repo_type, repository.repo_id) == ("model", name)
        for revision in repository.revisions
        if any(file.file_name.endswith((".safetensors", ".gguf")) for file in revision.files)
    ]
    return max(snapshots, key=lambda each: each.last_modified).snapshot_path if snapshots else None


def _bar_class(report: OnProgress) -> Any:
    """A tqdm that draws nothing, and passes its count on."""

    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]
            self._written = self._received = options.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            self._written += int(n or 0)
            self._show()

        # Over Xet, bytes arrive well before they are written.
        def update_transfer(self, n: int = 1) -> None:
            self._received += n
            self._show()

        def set_transfer_postfix_str(self, *_: Any, **__: Any) -> None:
            pass

        def _show(self) -> None:
            total = int(self.total or 0)
            report(min(total, max(self._written, self._received)), total)

    return Bar
