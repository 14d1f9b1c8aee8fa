"""The manual: its examples run, its links lead somewhere, and it names all that is public.

A page's `python` blocks and the `rowpack` lines of its `sh` blocks run in order, in a folder that
holds `examples/`. A `csv` block must be in the file that the last command wrote.
Providers are stand-ins, and `local` is the smallest real model.
"""

import dataclasses
import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import rowpack
from rowpack.cli.commands import app
from rowpack.options import Options, TuneOptions
from rowpack.providers.local import source
from rowpack.providers.registry import PROVIDERS
from standins.batch import BatchServer
from standins.obliging import obliging
from standins.questions import QuestionServer
from standins.server import point_at

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh|csv)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Spark's executors are other processes, so its page runs in tests/spark.
WITH_EXAMPLES = [p for p in PAGES if BLOCK.search(p.read_text("utf-8")) and p.stem != "spark"]


@pytest.fixture
def providers(monkeypatch):
    with BatchServer(obliging) as chat, QuestionServer(key=None) as judge:
        for name, provider in list(PROVIDERS.items()):
            point_at(monkeypatch, name, chat if provider.dialect else judge)
            for variable in provider.key_envs[:1]:
                monkeypatch.setenv(variable, "stand-in-key-0123456789")
        monkeypatch.setattr(source, "DEFAULT", "HuggingFaceTB/SmolLM2-135M-Instruct")
        yield


@pytest.mark.filterwarnings("error:.*rows? failed")
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, providers, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names, arguments = {"__name__": __name__}, []
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        if language == "csv":
            assert code in Path(arguments[arguments.index("-o") + 1]).read_text("utf-8")
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("rowpack "):
                arguments = shlex.split(line, comments=True)[1:]
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                status = re.search(r"# exits with (\d)|$", line)[1] or 0
                assert result.exit_code == int(status), result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("word", ["few-shot", "multi-label", "translate", "cron", "UDF"])
def test_a_word_in_the_index_is_on_the_page_that_it_leads_to(word):
    (line,) = [line for line in PAGES[0].read_text("utf-8").splitlines() if word in line]
    page = ROOT / re.search(r"\]\((.*?)\)", line)[1]
    assert word.lower() in page.read_text("utf-8").lower()


def test_the_reference_names_every_export_and_argument():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text("utf-8")))
    fields = [
        each.name for kind in (rowpack.Job, rowpack.Model) for each in dataclasses.fields(kind)
    ]
    arguments = [
        *Options.names(),
        *TuneOptions.names(),
        *inspect.signature(rowpack.reparse).parameters,
    ]
    assert {*rowpack.__all__, *rowpack.questions.__all__, *fields, *arguments} - words == {
        "run_defaults"
    }
