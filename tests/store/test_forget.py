import sqlite3

import pyarrow as pa
import pytest

import rowpack
from rowpack import Job, Store
from standins.command import rowpack as command
from standins.model import answering

TEXTS = [f"secret-{number:03} & <more> {'x' * 300}" for number in range(60)]
TABLE = {"id": [f"id-{number:03}" for number in range(60)], "text": TEXTS}


def traces(store, number):
    """How often a row's text or answer stands in the store's files, or in its packed rows."""
    held = b"".join(file.read_bytes() for file in store.parent.glob(f"{store.name}*")).lower()
    rows = str(Store(store).reparse().to_pydict()).lower().encode()
    return (held + rows).count(f"secret-{number:03}".encode())


@pytest.mark.parametrize("options", [{}, {"votes": 2}, {"dedupe": False}, {"wire": "lines"}])
def test_a_row_is_erased_and_its_neighbours_keep_their_answers(options, serve, tmp_path):
    server, store = serve(price=rowpack.Price(1, 1)), tmp_path / "s.rowpack"
    job = Job("Shout.\n{text}", server.model, rows_per_prompt=10, **options)
    job.tune(TABLE, sizes=[4], store=store, progress=False)
    job.run(TABLE, store, audit=1.0)
    Store(store).correct([row | {"checked": 1} for row in Store(store).review(60).to_pylist()])
    job.run({"text": TEXTS[30:]}, store)  # so that row 7 is only an earlier run's
    spent, size = Store(store).status().usage, store.stat().st_size
    assert traces(store, 7) and traces(store, 40)

    assert Store(store).forget({"text": [TEXTS[7], TEXTS[40], "never there"]}) == 2

    assert (traces(store, 7), traces(store, 40)) == (0, 0) and traces(store, 8)
    assert Store(store).status().usage == spent and store.stat().st_size < size
    others = [text for text in TEXTS if text not in (TEXTS[7], TEXTS[40])]
    again = job.run({"text": others}, store)
    assert (again.table["answer"], again.usage.calls) == ([t.upper() for t in others], 0)
    assert job.run(TABLE, store).usage.calls


@pytest.mark.parametrize("kind", [pa.string(), pa.dictionary(pa.int32(), pa.string())])
def test_no_other_chunk_keeps_a_rows_bytes(kind, serve, set_limits, tmp_path):
    set_limits(CHUNK_ROWS=2)
    table = pa.table({"text": pa.array(["a", "b", "Zq7Xk2Wp", "d"]).cast(kind)})
    Job("{text}", serve().model, rows_per_prompt=2).run(table, tmp_path / "s")
    assert Store(tmp_path / "s").forget({"text": ["Zq7Xk2Wp"]}) == 1
    with sqlite3.connect(tmp_path / "s") as db:
        blocks = [data for (data,) in db.execute("SELECT data FROM blocks")]
    assert len(blocks) == 2 and not any(b"Zq7Xk2Wp" in data for data in blocks)


def test_the_command_finds_rows_by_an_id(serve, tmp_path):
    Job("{text}", serve().model).run(TABLE, output=tmp_path / "out.csv")
    (tmp_path / "gone.csv").write_text("id\nid-003\n")
    done = command("forget", tmp_path / "out.csv", tmp_path / "gone.csv")
    assert done.stderr == "Erased all that the store had for 1 row.\n"
    assert not traces(tmp_path / "out.csv.rowpack", 3)
    again = command("forget", tmp_path / "out.csv", tmp_path / "gone.csv")
    assert again.returncode == 3 and "none of these rows" in again.stderr


def test_a_table_that_can_match_nothing_is_refused(serve, tmp_path):
    Job("{text}", serve(answering(str.upper)).model).run(TABLE, tmp_path / "s")
    with pytest.raises(rowpack.ArgumentError, match="columns that the prompt names"):
        Store(tmp_path / "s").forget({"id": ["id-003"]})
    assert Store(tmp_path / "s").status().answered == 60


def test_a_row_with_an_id_takes_its_earlier_text_with_it(serve, tmp_path):
    job, output = Job("{text}", serve().model), tmp_path / "out.csv"
    job.run(TABLE, output=output)
    job.run(TABLE | {"text": ["edited", *TEXTS[1:]]}, output=output)
    assert Store(output).forget({"id": ["id-000"], "text": ["edited"]}) == 1
    store = tmp_path / "out.csv.rowpack"
    assert not traces(store, 0) and traces(store, 1)


def test_rows_that_were_stored_without_the_id_are_not_passed_over(serve, tmp_path):
    job, store = Job("{text}", serve().model), tmp_path / "s"
    job.run(TABLE, store)
    job.run({name: values[10:] for name, values in TABLE.items()}, store, output=tmp_path / "o.csv")
    with pytest.raises(rowpack.ArgumentError, match=r"Nothing was erased.* names: '?text"):
        Store(store).forget({"id": ["id-003", "id-020"]})
    assert Store(store).forget({"text": [TEXTS[3], TEXTS[20]]}) == 2
