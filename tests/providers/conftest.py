import io
import sys

import pytest

from providers.calling import KEY, OTHER_KEY
from rowpack.cli.app import main


@pytest.fixture
def rowpack(monkeypatch, capsys):
    """The command's real entry point, in this process. It must never print a key."""

    def run(*arguments, typed=""):
        monkeypatch.setattr(sys, "argv", ["rowpack", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert KEY not in out + err
        assert OTHER_KEY not in out + err
        return ended.value.code or 0, out, err

    return run
