import re
import runpy
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rowpack.cli.commands import USUAL_FLAGS, app
from rowpack.options import AskOptions, JobOptions, Options, TuneOptions, declared

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "flags.md").read_text("utf-8")


def test_the_page_of_flags_is_up_to_date():
    if runpy.run_path(str(ROOT / "scripts" / "write-flags"))["page"]() != PAGE:
        pytest.fail("docs/flags.md is stale. Run: .venv/bin/python scripts/write-flags")


def test_the_page_has_every_option_that_has_a_flag():
    for options in (JobOptions, Options, TuneOptions, AskOptions):
        for name, (_, option, _) in declared(options).items():
            assert not option.heading or f"| `--{name.replace('_', '-')}" in PAGE, name


def test_every_flag_has_help():
    assert not re.findall(r"^.*\|  \|$", PAGE, re.MULTILINE)


@pytest.mark.parametrize("command", ["run", "preview"])
def test_help_leads_with_the_usual_flags(command):
    shown = CliRunner().invoke(app, [command, "--help"], env={"COLUMNS": "200"}).output
    flags = re.findall(r"^│ +--([\w-]+)", re.sub(r"\x1b\[[\d;]*m", "", shown), re.MULTILINE)
    flags.remove("help")
    assert len(USUAL_FLAGS) == 12
    assert flags[:12] == [name.replace("job_file", "job").replace("_", "-") for name in USUAL_FLAGS]
