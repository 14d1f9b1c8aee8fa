"""The manual: its examples run as shown, its links lead somewhere, and it names all that is public.

`manual_page.py` says how a page is run. Providers are stand-ins, and `local` is the smallest real
model. With `REWRITE_DOCS=1`, each page gets the outputs and tables of this run.
"""

import dataclasses
import inspect
import os
import re
import shutil
from pathlib import Path

import pytest

import rowpack
from manual_page import STEP, as_run, says_the_same
from rowpack.options import Options, TuneOptions
from rowpack.providers.local import source
from rowpack.providers.registry import PROVIDERS
from standins.batch import BatchServer
from standins.obliging import obliging
from standins.questions import QuestionServer
from standins.server import point_at

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# Spark's executors are other processes, so its page runs in tests/spark.
WITH_EXAMPLES = [p for p in PAGES if STEP.search(p.read_text("utf-8")) and p.stem != "spark"]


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
    text = page.read_text("utf-8")
    true_text, outputs = as_run(text, page.name)
    if os.environ.get("REWRITE_DOCS"):
        page.write_text(true_text, "utf-8")
        return
    for shown, true in outputs:
        assert says_the_same(shown, true), f"The page shows:\n{shown}\nThe run gave:\n{true}"


def test_an_output_may_differ_only_in_its_bill_and_by_further_sentences():
    true = "8 rows: 7 answered. A note.\n2 calls, 90 input tokens, cost $0.01."
    assert says_the_same("8 rows: 7 answered.\n1 call, 1,090 input\ntokens, cost $0.02.", true)
    assert not says_the_same("8 rows: 8 answered.", true)
    assert not says_the_same("A note. 8 rows: 7 answered.", true)
    assert not says_the_same("", true)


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
