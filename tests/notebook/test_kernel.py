"""The example notebook, in a real kernel. Its provider is a stand-in."""

import shutil
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from standins.chat import ChatServer
from standins.obliging import obliging

EXAMPLES = Path(__file__).parents[2] / "examples"
POINT_AT = """
from dataclasses import replace
from rowpack.providers.registry import PROVIDERS

PROVIDERS["openai"] = replace(PROVIDERS["openai"], base_url={url!r})
"""
MISTAKE = 'rowpack.mutate(reviews, "{txet}", model)'


def left_on_stderr(cell):
    """What stays on the screen, once each line has been drawn over."""
    lines = "".join(each.text for each in cell.outputs if each.get("name") == "stderr").split("\n")
    return [text for line in lines if (text := line.rstrip("\r").rpartition("\r")[2].strip())]


def test_the_example_runs_and_a_cell_that_runs_again_is_free(tmp_path, monkeypatch):
    shutil.copy(EXAMPLES / "reviews.csv", tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "stand-in-key-0123456789")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))  # so that it is this Python
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    (first,) = [cell for cell in code if "rowpack.mutate" in cell.source]
    again, mistake = new_code_cell(first.source), new_code_cell(MISTAKE)
    mistake.metadata.tags = ["raises-exception"]
    with ChatServer(obliging) as server:
        notebook.cells = [new_code_cell(POINT_AT.format(url=server.url)), *notebook.cells]
        notebook.cells += [again, mistake]
        counts = []
        NotebookClient(
            notebook,
            resources={"metadata": {"path": tmp_path}},
            on_cell_executed=lambda **_: counts.append(len(server.requests)),
        ).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    (line,) = left_on_stderr(first)
    assert line.startswith("32 rows: 32 answered, 0 failed. ") and "cost $0.0" in line
    (line,) = left_on_stderr(again)
    assert "Nothing was paid: the kernel had 32 answers" in line
    assert counts[-3] == counts[-1] > 0 and again.outputs[-1].data == first.outputs[-1].data

    pages = [each.get("data", {}).get("text/html", "") for cell in code for each in cell.outputs]
    assert sum("rp-shown" in page and "<table" in page for page in pages) == 5

    (error,) = mistake.outputs
    shown = "\n".join(error.traceback)
    assert "txet" in error.evalue and "mutate" in shown
    assert ".py" not in shown and len(shown.splitlines()) < 10
