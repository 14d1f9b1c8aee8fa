import subprocess
import sys

import rowpack


def test_every_exported_name_exists_and_every_lazy_one_is_exported():
    lazy = {name for names in rowpack._LAZY.values() for name in names}
    assert lazy <= set(rowpack.__all__)
    assert all(callable(getattr(rowpack, name)) for name in rowpack.__all__)


def test_importing_loads_the_core_and_nothing_heavy():
    code = "import sys, rowpack; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "rowpack._core" in loaded
    assert not {"pyarrow", "httpx", "typer", "rich", "asyncio", "ssl"} & set(loaded)


def test_every_error_derives_from_one():
    errors = [each for each in vars(rowpack.errors).values() if isinstance(each, type)]
    ours = [each for each in errors if each.__module__ == "rowpack.errors"]
    assert len(ours) > 5
    assert all(issubclass(each, rowpack.RowpackError) for each in ours)
