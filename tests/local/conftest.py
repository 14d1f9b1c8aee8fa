import asyncio

import pytest

from rowpack.exchange import Message, Request
from rowpack.providers.local import cache, source
from rowpack.providers.local.source import Watcher
from rowpack.providers.resolve import resolve

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """On a busy machine, threads spend most of their time waiting for each other."""
    monkeypatch.setenv("ROWPACK_LOCAL_THREADS", "1")


@pytest.fixture(scope="session")
def smallest_file():
    """The smallest real model as a GGUF file, downloaded and converted once for each machine."""
    return cache.model_file(source.Repository(SMALLEST), SMALLEST, Watcher())


@pytest.fixture(scope="session")
def smallest(smallest_file):
    """The name of the smallest real model."""
    return f"local/{SMALLEST}"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty model cache."""
    monkeypatch.setenv("ROWPACK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"


@pytest.fixture
def ask():
    """Open a model, send it one user message, and close it."""

    async def send(model, text, **options):
        backend = resolve(model)
        await backend.open()
        try:
            return await backend.send(Request((Message("user", text),), **options))
        finally:
            await backend.close()

    return lambda *arguments, **options: asyncio.run(send(*arguments, **options))
