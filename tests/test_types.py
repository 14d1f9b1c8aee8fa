"""What a user's type checker makes of the public functions."""

import subprocess
import sys

from rowpack.options import Options, RunArguments

PROGRAM = """
from pathlib import Path
from typing import Any, assert_type

import polars as pl

import rowpack

job = rowpack.Job("{text}")
assert_type(job.run(pl.DataFrame(), "store", max_cost=1).table, pl.DataFrame)
assert_type(job.run(pl.LazyFrame()).table, pl.LazyFrame)
assert_type(job.run([{"text": "a"}]).table, list[dict[str, Any]])
assert_type(job.run({"text": ["a"]}).table, dict[str, list[Any]])
assert_type(job.run("in.csv", output=Path("out.csv")).table, None)
plain: rowpack.Run = job.run([Path("a.csv")], limit=3)

assert_type(rowpack.map(["a"], "{x}", store="store"), list[str | None])
assert_type(rowpack.map(["a"], "{x}", choices=["yes", "no"]), list[str | None])
assert_type(rowpack.map([1], "{x}", tags={"n": int}), list[dict[str, Any] | None])
assert_type(rowpack.map(["a"], "{x}", choices=["a", "b"], multiple=True), list[Any])
assert_type(rowpack.map(["a"], "{x}", choices=[1, 2]), list[Any])
assert_type(rowpack.map(["a"], "{x}", batch=True, wait=False), list[Any] | rowpack.Run)

rowpack.reparse(["a", None], m=[1, 2], tags={"n": int, "mood": ["good", "bad"]})
rowpack.reparse(pl.Series(["a"]), m=2, schema={"type": "object"})
assert_type(rowpack.reparse_files("in.jsonl", "out.csv", m=2).ok, bool)
assert_type(rowpack.polars.run(job), pl.Expr)

# Strict mode reports an ignore that is not needed.
job.run("in.csv", max_kost=1)  # type: ignore[call-overload]
rowpack.reparse(7)  # type: ignore[arg-type]
rowpack.reparse(["a"], m=2.5)  # type: ignore[arg-type]
rowpack.reparse(["a"], tags=int)  # type: ignore[arg-type]
rowpack.reprase(["a"])  # type: ignore[attr-defined]
"""


def test_results_have_their_types_and_mistakes_are_caught(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_option_of_a_run_has_a_type():
    assert {*RunArguments.__annotations__, "store", "output"} == {*Options.names()}
