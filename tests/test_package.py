import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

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


def test_the_parsers_need_no_dependency(tmp_path):
    """With `-S`, Python has its standard library, and the one folder that it is given."""
    shutil.copytree(Path(rowpack.__file__).parent, tmp_path / "rowpack")
    code = """if True:
        import rowpack

        for module in (rowpack, rowpack.reference):
            packed = module.pack(["<a>1</a>"])
            assert module.split_rows(packed, 1)[0].strip() == module.escape("<a>1</a>")
            assert module.parse_rowpack_tags(module.unescape(packed), ["a"], 1) == [{"a": "1"}]
            assert module.parse_tags("<a>1</a>", ["a"]) == {"a": "1"}
            assert module.split_results('[{"row": 1, "a": 1}]', 1) == [{"a": 1}]
        print("parsed")
        rowpack.reparse
    """
    bare = partial(subprocess.run, cwd=tmp_path, capture_output=True, text=True)
    done = bare([sys.executable, "-S", "-E", "-c", code])
    assert done.stdout == "parsed\n", done.stderr
    assert "No module named 'pyarrow'" in done.stderr and "without --no-deps" in done.stderr
    done = bare([sys.executable, "-S", "-E", "-m", "rowpack"])
    assert done.stderr == "rowpack: The command needs typer. Install rowpack without --no-deps.\n"
