"""The examples in docs/spark.md."""

import re
from pathlib import Path

import pytest

from standins.chat import ChatServer
from standins.model import answering

PAGE = Path(__file__).parents[2] / "docs" / "spark.md"


@pytest.mark.filterwarnings("ignore:PySpark does not yet:FutureWarning")
def test_the_examples_run(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S))
    with ChatServer(answering(lambda row: "negative" if "Late" in row else "positive")) as server:
        hosted = '"openai/gpt-6-luna"'
        assert hosted in code
        names = {}
        exec(code.replace(hosted, f"rowpack.Model('m', {server.url!r}, price={hosted})"), names)
        assert [row.answer for row in names["labelled"].collect()] == ["negative", "positive"]
    assert names["rows"].columns == ["source", "row", "found", "stars"]
