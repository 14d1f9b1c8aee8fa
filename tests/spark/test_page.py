"""The examples in docs/spark.md."""

import re
from pathlib import Path

import pytest

from standins.chat import ChatServer
from standins.model import answering

PAGE = Path(__file__).parents[2] / "docs" / "spark.md"


@pytest.mark.filterwarnings("ignore:PySpark does not yet:FutureWarning")
def test_the_examples_run(spark, bucket, capsys):
    code = "".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S))
    with ChatServer(answering(lambda row: "bad" if "Late" in row else "good")) as server:
        hosted, store = '"openai/gpt-6-luna"', "s3://shop/answers"
        assert hosted in code and store in code
        code = code.replace(store, bucket.address())
        names = {}
        exec(code.replace(hosted, f"'m', {server.url!r}, price={hosted}"), names)
        assert [row.answer for row in names["labelled"].collect()] == ["bad", "good"]
    assert f"```output\n{capsys.readouterr().out.strip()}\n```" in PAGE.read_text("utf-8")
    assert [tuple(row) for row in names["rows"].collect()] == [(1, 1, True, 5, None)]
