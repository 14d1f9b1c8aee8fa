"""Fetching a model's files from Hugging Face. Only this file needs its client."""

import errno
import glob
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, get_cached_repo_tree, snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from rowpack.errors import ConfigurationError
from rowpack.progress import Progress
from rowpack.providers.local.source import SETTINGS_FILES, Abandoned, Watcher


class Snapshot:
    """A repository at one commit. At first, its folder holds only the small files."""

    def __init__(self, name: str, watcher: Watcher) -> None:
        self._name, self._watcher = name, watcher
        # Every repository has .gitattributes, and the client complains if no file matches.
        small = [".gitattributes", *SETTINGS_FILES]
        self.folder = self._download(small, None, lambda _: watcher.check())
        files = get_cached_repo_tree(name, revision=self.folder.name)
        self.sizes = {file.path: file.size for file in files}

    def fetch(self, files: list[str]) -> None:
        if not (missing := [file for file in files if not (self.folder / file).exists()]):
            return
        size = sum(self.sizes[file] for file in missing)
        amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
        Progress(True).say(
            f"{self._name} is a download of {amount}, once only, into {constants.HF_HUB_CACHE}."
        )
        with self._watcher.step(f"Downloading {self._name.partition('/')[2]}", "bytes") as report:
            self._download(missing, self.folder.name, lambda done: report(done, size))

    def _download(
        self, files: list[str], commit: str | None, report: Callable[[int], None]
    ) -> Path:
        try:
            with warnings.catch_warnings():
                # The client only warns, and then fills the disk.
                warnings.filterwarnings("error", "Not enough free disk space")
                folder = snapshot_download(
                    self._name,
                    revision=commit,
                    allow_patterns=list(map(glob.escape, files)),
                    tqdm_class=_bar_class(report),
                    # One at a time, so that each file is checked against the room that is left.
                    max_workers=1,
                )
        except Abandoned:
            raise
        except Exception as error:
            raise _explain(self._name, error) from error
        return Path(folder).absolute()


def _explain(name: str, error: BaseException) -> ConfigurationError:
    cache = constants.HF_HUB_CACHE
    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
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


def _bar_class(report: Callable[[int], None]) -> Any:
    """A tqdm that draws nothing, and passes its count of bytes on."""
    furthest = 0

    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]
            self._bytes = 0 if options.get("unit") == "B" else None

        def update(self, n: float | None = 1) -> None:
            # One bar counts the bytes received, and another those written.
            nonlocal furthest
            if self._bytes is not None:
                self._bytes += int(n or 0)
                furthest = max(furthest, self._bytes)
                report(furthest)

    return Bar
