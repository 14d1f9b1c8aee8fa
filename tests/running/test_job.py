import asyncio
import dataclasses
import math
import pickle

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rowpack
from standins.model import answering, rows_of

SHOUT = answering(str.upper)
ABC = {"id": [1, 2, 3], "text": ["a", "b", "c"]}


def test_pandas_comes_back_with_its_index_and_is_not_changed():
    frame = pd.DataFrame(ABC, index=["z", "z", "y"])
    result = rowpack.mutate(frame, "{text}", model=SHOUT)
    assert list(result["answer"].items()) == [("z", "A"), ("z", "B"), ("y", "C")]
    assert list(frame) == ["id", "text"]


@pytest.mark.parametrize("kind", [pa.table, pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize("rows", [0, 3])
def test_the_same_kind_of_table_comes_back(kind, rows):
    table = kind(ABC)[:rows]
    result = rowpack.mutate(table, "{text}", model=SHOUT)
    assert type(result) is type(table)
    assert pa.table(result).select(["answer", "answer_ok"]).to_pydict() == {
        "answer": ["A", "B", "C"][:rows],
        "answer_ok": [True] * rows,
    }


def test_an_empty_list_gives_an_empty_list():
    assert rowpack.mutate([], "{text}", SHOUT) == rowpack.map([], "{x}", SHOUT) == []


def test_map_gives_a_list_and_warns_of_failures():
    assert rowpack.map(iter(["a", None, 3]), "{x}", model=SHOUT) == ["A", None, "3"]
    model = answering(lambda row: {"n": row}, "tags")
    with pytest.warns(UserWarning, match="1 row failed.*misfit"):
        assert rowpack.map(["1", "x"], "{x}", model, tags={"n": int}) == [{"n": 1}, None]


def test_sync_and_async_both_work_inside_a_running_loop(serve):
    model = serve().model

    async def notebook():
        job = rowpack.Job("{text}", model=model)
        runs = [job.run(ABC), *await asyncio.gather(job.arun(ABC), job.arun(ABC))]
        return [run.table["answer"] for run in runs] + [
            await rowpack.amap(list("abc"), "{x}", model)
        ]

    assert asyncio.run(notebook()) == [["A", "B", "C"]] * 4


def test_packs_go_out_concurrently_up_to_the_limit(serve):
    server = serve(latency=0.1)
    rowpack.map(range(40), "{x}", server.model, rows_per_prompt=2, concurrency=5)
    assert server.most_at_once == 5


def test_a_job_is_frozen_and_can_be_pickled():
    choices = ["yes", "no"]
    job = rowpack.Job("{text}", model="openai/gpt-4.1-mini", choices=choices)
    choices.append("maybe")
    copy = pickle.loads(pickle.dumps(job))
    assert (copy, hash(copy), copy.choices) == (job, hash(job), ["yes", "no"])
    assert copy.preview(ABC) == job.preview(ABC)
    with pytest.raises(dataclasses.FrozenInstanceError):
        job.into = "other"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rows_per_prompt": 0}, "rows_per_prompt"),
        ({"rows_per_prompt": math.nan}, "rows_per_prompt"),
        ({"rows_per_prompt": "many"}, "rows_per_prompt"),
        ({"rows_per_prompt": True}, "rows_per_prompt"),
        ({"recovery": "pray"}, "halve_recursive"),
        ({"choices": "a,b"}, "list"),
        ({"choices": ["a"], "tags": ["b"]}, "only one"),
        ({"tags": ["a"], "fields": ["b"]}, "the tags are a"),
        ({"schema": {"type": "nothing"}}, "chema"),
        ({"dedupe": "no"}, "True or False"),
        ({"into": "text"}, "overwrite"),
        ({"after": "nope"}, "no column 'nope'"),
        ({"group_by": "nope"}, "no column 'nope'"),
        ({"before": "id", "after": "id"}, "not both"),
        ({"concurrency": 0}, "concurrency"),
        ({"max_cost": 1}, "price"),
        ({"audit": 2}, "share"),
        ({"wait": False}, "batch"),
        ({"store": 3}, "path"),
        ({"rows_per_promt": 2}, "Did you mean 'rows_per_prompt'"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_sent(options, words, serve):
    server = serve()
    with pytest.raises(rowpack.RowpackError, match=words) as caught:
        rowpack.mutate(ABC, "{text}", server.model, **options)
    assert isinstance(caught.value, ValueError | TypeError)
    assert not server.requests


def test_placement_and_overwriting():
    def names(**options):
        return list(rowpack.mutate(ABC, "{text}", SHOUT, **options))

    new = ["answer", "answer_ok", "answer_err"]
    assert names(before="id") == [*new, "id", "text"]
    assert names(after="id") == ["id", *new, "text"]
    assert names(into="id", overwrite=True) == ["text", "id", "id_ok", "id_err"]


def test_a_field_whose_name_is_taken_gets_a_number():
    model = answering(lambda row: {"text": row * 2}, "tags")
    with pytest.warns(UserWarning, match="'text_1'"):
        table = rowpack.mutate(ABC, "{text}", model, tags=["text"])
    assert (table["text"], table["text_1"]) == (["a", "b", "c"], ["aa", "bb", "cc"])


GAPS = {"a": ["x", None, " ", None], "b": [None, None, "", "y"]}


def test_rows_whose_fields_are_all_empty_are_skipped():
    table = rowpack.mutate(GAPS, "{a}-{b}", SHOUT, diagnostics=True)
    assert table["answer"] == ["X-", None, None, "-Y"]
    assert table["answer_ok"] == [True, None, None, True]
    assert table["answer_finish"] == ["stop", "skipped", "skipped", "stop"]


def test_empty_rows_can_be_sent_or_refused(serve, tmp_path):
    assert rowpack.mutate(GAPS, "{a}-{b}", SHOUT, missing="send")["answer"][1] == "-"
    server = serve()
    with pytest.raises(ValueError, match="Row 2"):
        rowpack.mutate(GAPS, "{a}-{b}", server.model, missing="error", store=tmp_path / "s")
    assert not server.requests
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("dedupe", "asked"), [(True, 7), (False, 100)])
def test_equal_rows_are_asked_once_even_across_chunks(dedupe, asked, serve, set_limits):
    set_limits(CHUNK_ROWS=4)
    server = serve(latency=0.01)
    values = [f"v{row % 7}" for row in range(100)]
    answers = rowpack.map(values, "{x}", server.model, rows_per_prompt=2, dedupe=dedupe)
    assert answers == [value.upper() for value in values]
    assert sum(len(rows_of(seen.user)) or 1 for seen in server.requests) == asked


def test_chunks_leave_no_mark_on_the_packs_or_on_coerced_types(set_limits):
    def run():
        table = {"x": [str(row) for row in range(49)] + ["4.5"]}
        model = answering(lambda row: {"n": row}, "tags")
        options = {"tags": ["n"], "coerce": True, "rows_per_prompt": 6, "diagnostics": True}
        return pa.table(rowpack.mutate(table, "{x}", model, **options)).drop("answer_t")

    whole = run()
    set_limits(CHUNK_ROWS=16)
    assert run() == whole


def test_preview_sends_nothing_and_matches_the_run(serve):
    server = serve(answering(lambda row: "yes"), price=rowpack.Price(1, 4))
    table = {"text": [f"review {row % 60}" for row in range(100)]}
    prompt = "Codebook. " * 100 + "\n{text}"
    job = rowpack.Job(prompt, server.model, choices=["yes", "no"], rows_per_prompt=20)
    preview = job.preview(table)
    assert not server.requests
    run = job.run(table, concurrency=1)
    assert preview.request == server.requests[0].body
    assert (preview.asked, preview.unpacked.calls, preview.packed.calls) == (
        60,
        60,
        run.usage.calls,
    )
    assert run.usage.cost / 2 < preview.packed.cost < run.usage.cost * 2
    assert preview.packed.cost < preview.unpacked.cost / 2


def test_the_summary_estimates_what_single_rows_would_take(serve):
    table = {"text": [f"review number {row}" for row in range(100)]}

    def run(size):
        prompt = "Codebook. " * 100 + "\n{text}"
        return rowpack.Job(prompt, serve().model, rows_per_prompt=size).run(table)

    packed, single = run(20), run(1)
    estimate = packed.comparison.unpacked
    assert estimate.input_tokens == pytest.approx(single.usage.input_tokens, rel=0.2)
    assert estimate.output_tokens == pytest.approx(single.usage.output_tokens, rel=0.35)
    assert "saves about" in str(packed) and "adds about" in str(packed)
    assert "packing" not in str(single)


def test_an_edited_attachment_is_asked_again_and_a_missing_one_stops_all(
    serve, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    server = serve(lambda seen: "a cat")
    parts = [{"type": "text", "text": "What is it?"}, {"type": "image", "path": "{file}"}]
    job = rowpack.Job(messages=[{"role": "user", "content": parts}], model=server.model)
    picture = tmp_path / "cat.png"
    for content in (b"\x89PNG one", b"\x89PNG one", b"\x89PNG two"):
        picture.write_bytes(content)
        job.run({"file": [str(picture)]}, store=tmp_path / "store")
    with pytest.raises(rowpack.InputError, match=r"dog\.png"):
        job.run({"file": [str(picture), str(tmp_path / "dog.png")]})
    assert len(server.requests) == 2
