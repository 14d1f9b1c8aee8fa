"""llama.cpp's server, in a process of its own, kept for later runs.

Inside our process, it would take over SIGINT and SIGTERM, write to stderr, and end the program
with any failed assertion.
"""

import atexit
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from rowpack.errors import ConfigurationError, printable
from rowpack.providers.local.cache import cache_folder

_THREADS = "ROWPACK_LOCAL_THREADS"
_MOST_THREADS = 512


class Engine:
    """One loaded model. It ends with our process, however that ends, since its stdin closes."""

    def __init__(self, file: Path, context_tokens: int) -> None:
        self.key = secrets.token_urlsafe(32)
        self.users = 0
        settings = {
            "file": str(file),
            "key": self.key,
            "context_tokens": context_tokens,
            "threads": threads(),
            "python_path": [str(entry) for entry in sys.path],
        }
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("serve.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # Threads that spin while they wait run at half the speed on a busy machine.
            env={"OMP_WAIT_POLICY": "passive", **os.environ},
            # Out of reach of the terminal's Ctrl-C, so that the request in hand is finished.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self._process.stdin
        assert self._process.stdout
        with suppress(OSError):
            self._process.stdin.write(json.dumps(settings).encode() + b"\n")
            self._process.stdin.flush()
        with self._process.stdout as address:
            self.origin = address.readline().decode().strip()
        if not self.origin:
            self._process.wait()
            cure = "delete it to have it made again"
            if not file.is_relative_to(cache_folder()):
                cure = "check that it is a whole GGUF file of a chat model"
            message = (
                f"llama.cpp could not load {file}: {self.why_it_ended()}. Free memory, or {cure}."
            )
            self.stop()
            raise ConfigurationError(message, "model")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def why_it_ended(self) -> str:
        if self._process.returncode == -signal.SIGILL:
            return "this processor lacks instructions that xllamacpp was built for, such as AVX2"
        self._log.seek(0)
        lines = self._log.read(4000).decode("utf-8", "replace").strip().splitlines() or [""]
        first_error = next((line for line in lines if "error" in line.lower()), lines[-1])
        said = printable(first_error.rpartition("model: ")[2][:300]).strip()
        return said.strip(" .") or f"it ended with status {self._process.returncode}"

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        self._log.close()


_engines: dict[tuple[Path, int, int], Engine] = {}
_lock = threading.Lock()


def acquire(file: Path, context_tokens: int) -> Engine:
    """A running engine for this file. Loading one unloads those that nobody is using."""
    with _lock:
        try:
            wanted = file, file.stat().st_mtime_ns, context_tokens
            if wanted in _engines and not _engines[wanted].is_alive:
                _engines.pop(wanted).stop()
            if wanted not in _engines:
                for idle in [key for key, engine in _engines.items() if not engine.users]:
                    _engines.pop(idle).stop()
                _engines[wanted] = Engine(file, context_tokens)
        except OSError as error:
            raise ConfigurationError(f"Cannot start llama.cpp: {error}.", "model") from error
        _engines[wanted].users += 1
        return _engines[wanted]


def release(engine: Engine) -> None:
    with _lock:
        engine.users -= 1


@atexit.register
def stop_all() -> None:
    while _engines:
        _engines.popitem()[1].stop()


def threads() -> int:
    """About one for each physical core that we may use: hyperthreads only slow llama.cpp down."""
    if given := os.environ.get(_THREADS, "").strip():
        if not (given.isdecimal() and len(given) < 9 and 1 <= int(given) <= _MOST_THREADS):
            raise ConfigurationError(f"{_THREADS} must be a number from 1 to {_MOST_THREADS}.")
        return int(given)
    usable = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        usable = len(os.sched_getaffinity(0))
    # A container sees all the host's processors, but has a quota.
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        usable = min(usable, max(1, quota // period))
    return usable if usable <= 4 else min(max(4, usable // 2), 32)
