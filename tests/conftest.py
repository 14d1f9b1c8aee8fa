import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs ../shared, which holds third-party data that is not in the project")
    return SHARED


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """Keep every test away from the developer's own keys and settings."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("ROWPACK_HOME", str(home))
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    return home
