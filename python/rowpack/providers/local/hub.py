"""Fetching a model's files from the Hugging Face Hub, into the Hub client's own cache."""

import errno
import warnings
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils.tqdm import tqdm

from rowpack.errors import ConfigurationError
from rowpack.providers.local.source import Abandoned, OnProgress, Watcher

_LISTING_SECONDS = 20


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
