"""What a local model's name stands for, and watching the slow work of fetching it."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rowpack.errors import ConfigurationError
from rowpack.progress import Progress, Unit

DEFAULT = "HuggingFaceTB/SmolLM3-3B"

_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_ON_THE_HUB = re.compile(rf"({_PART}/{_PART})(?<!\.gguf)(?::([\w.-]+)|/(.+\.gguf))?")
_SHARD = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
# In order of speed on a CPU.
_QUANTISATIONS = ("q4_0", "q4_k_m", "q8_0")

#: Takes how much is done, and how much there is.
OnProgress = Callable[[int, int], None]


@dataclass(frozen=True, slots=True)
class Repository:
    name: str
    #: Which of several GGUF files: its name, or its quantisation.
    choice: str | None = None

    def __str__(self) -> str:
        return f"{self.name}:{self.choice}" if self.choice else self.name


ModelSource = Repository | Path


def locate(name: str) -> ModelSource:
    """Read `local` or `local/...`. A path that exists comes before a repository of that name."""
    rest = name.partition("/")[2]
    if not rest:
        return Repository(DEFAULT)
    path = os.path.expanduser(rest)
    if not os.path.exists(path) and (match := _ON_THE_HUB.fullmatch(rest)):
        return Repository(match[1], match[2] or match[3])
    # Links stay as they are: a shard finds the other shards by name.
    return Path(os.path.abspath(path))


def version_of(source: ModelSource) -> str:
    """Text that changes when the model does."""
    if isinstance(source, Repository):
        return str(source)
    try:
        files = [source]
        if source.is_dir():
            files = [f for f in sorted(source.iterdir()) if f.suffix in (".gguf", ".safetensors")]
            files += filter(Path.exists, (source / name for name in SETTINGS_FILES))
        stamps = [f"{file.name} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
    except OSError:
        stamps = []
    return "\n".join([str(source), *stamps])


#: What conversion reads besides the weights.
SETTINGS_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def weight_files(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if re.fullmatch(r"model[^/]*\.safetensors", name))


def gguf_files(names: Iterable[str], choice: str | None, label: str) -> list[str]:
    """The one GGUF model to run among these files, shard by shard. Empty if there is none."""
    models: dict[str, list[str]] = {}
    for name in sorted(names):
        if name.lower().endswith(".gguf") and "mmproj" not in name.lower():
            models.setdefault(_SHARD.sub(".gguf", name), []).append(name)
    if not choice and len(models) <= 1:
        return next(iter(models.values()), [])
    for wanted in [choice] if choice else _QUANTISATIONS:
        ending = re.compile(rf"(^|[-._/]){re.escape(wanted)}\.gguf$", re.IGNORECASE)
        for model, shards in models.items():
            if wanted in (model, *shards) or ending.search(model):
                return shards
    offered = ", ".join(shards[0] for shards in list(models.values())[:20]) or "none"
    raise ConfigurationError(
        f"{label} does not pick out one GGUF file. End the name with /FILE.gguf; "
        f"the files there are: {offered}.",
        "model",
    )


class Abandoned(Exception):
    """Nobody waits for this work any more."""


class Watcher:
    """Shows each step of a thread's work, and ends the work once it is `abandoned`."""

    def __init__(self) -> None:
        self.abandoned = threading.Event()

    def check(self) -> None:
        if self.abandoned.is_set():
            raise Abandoned

    @contextmanager
    def step(self, title: str, unit: Unit = "percent") -> Iterator[OnProgress]:
        progress, is_started = Progress(True), False

        def report(done: int, total: int) -> None:
            nonlocal is_started
            self.check()
            if total and not is_started:
                is_started = True
                progress.start(title, total, unit)
            if is_started:
                progress.show(done)

        with closing(progress):
            yield report
