"""Inputs and outputs on a real S3 server, and on a file system that lists as Google's does."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowpack
from rowpack.storage import as_path, label_of
from standins import gcs, s3
from standins.command import rowpack as command

TABLE = "id,text\n1,one\n2,two\n"
ANSWERED = b"id,text,answer,answer_ok,answer_err\r\n1,one,ONE,true,\r\n2,two,TWO,true,\r\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def job(server):
    return rowpack.Job("Shout:\n{text}", server.model, rows_per_prompt=10)


@pytest.fixture(params=["S3", "GCS"])
def any_bucket(request, monkeypatch):
    return gcs.Bucket(monkeypatch) if request.param == "GCS" else request.getfixturevalue("bucket")


def answers(run):
    return run.table["answer"].to_pylist()


def test_the_command_reads_writes_and_resumes_and_shows_no_key(bucket, server, tmp_path):
    bucket.write("in #1 é.csv", TABLE)
    arguments = ["run", bucket.address("in #1 é.csv"), "-o", bucket.address("new/out.csv")]
    arguments += ["-p", "Shout:\n{text}", "-m", "m", "--base-url", server.url]
    arguments += ["--rows-per-prompt", 10, "--summary", "summary.json"]
    for _ in range(2):
        done = command(*arguments)
        assert done.returncode == 0 and f"Wrote s3://{bucket.root}/new/out.csv." in done.stderr
        assert s3.SECRET not in done.stderr
    assert len(server.requests) == 1
    assert bucket.names() == ["in #1 é.csv", "new/out.csv"]
    assert bucket.read("new/out.csv").splitlines() == ANSWERED.splitlines()
    assert "2 answered" in command("status", bucket.address("new/out.csv")).stdout
    assert command("status", bucket.address("old/out.csv")).returncode != 0
    assert not any(s3.SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize("ending", ["csv.gz", "jsonl", "parquet", "xlsx", "arrow"])
def test_every_format_goes_both_ways(bucket, job, ending):
    first = bucket.address(f"first.{ending}")
    job.run([{"text": "one"}, {"text": "two"}], output=first)
    again = rowpack.Job("Again:\n{answer}", job.model, into="again", rows_per_prompt=10)
    assert again.run(first).table["again"].to_pylist() == ["ONE", "TWO"]
    rows = rowpack.reparse_files(first, column="answer", unpacked=True).read_all()
    assert rows["text"].to_pylist() == ["ONE", "TWO"]


def test_the_key_and_the_endpoint_can_come_from_the_environment(bucket, job, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.SECRET)
    bucket.write("in.csv", TABLE)
    for scheme in ("s3", "s3a"):
        assert answers(job.run(f"{scheme}://{bucket.root}/in.csv")) == ["ONE", "TWO"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("parts", "2 10 DEEP"),
        ("parts/", "2 10 DEEP"),
        ("parts/part-*.csv", "2 10"),
        ("parts/**/*.csv", "2 10 DEEP"),
        ("parts/**", "2 10 DEEP"),
        ("**/za/*.csv", "DEEP"),
        ("*/*/*.csv", "DEEP"),
        ("p*/z[ab]", "DEEP"),
    ],
)
@pytest.mark.filterwarnings("ignore:Read . file")
def test_folders_and_patterns_are_read_in_order(any_bucket, job, name, expected):
    bucket = any_bucket
    files = {"part-10": "10", "part-2": "2", "za/part-0": "deep", ".hidden/za/part-0": "no"}
    for file, text in files.items():
        bucket.write(f"parts/{file}.csv", f"text\n{text}\n")
    bucket.write("parts/_SUCCESS", "")
    assert answers(job.run(bucket.address(name))) == expected.split()


@pytest.mark.filterwarnings("ignore:Read . file")
def test_an_output_in_the_inputs_folder_is_not_read_and_its_edits_are_kept(any_bucket, job):
    bucket = any_bucket
    bucket.write("in.csv", TABLE)
    job.run(bucket.address(), output=bucket.address("out.csv"))
    bucket.write("out.csv", edited := bucket.read("out.csv").replace(b"ONE", b"mine"))
    with pytest.warns(UserWarning, match=r"kept as \w+://tests/\w+/out\.edited\.csv"):
        job.run(bucket.address(), output=bucket.address("out.csv"))
    assert job.run(bucket.address(), output=bucket.address("out.csv")).rows == 2
    assert bucket.read("out.edited.csv") == edited


def test_any_depth_takes_one_listing(monkeypatch):
    bucket = gcs.Bucket(monkeypatch)
    for name in (names := ["a.csv", "b/c/d.csv", "e/f.csv"]):
        bucket.write(name, TABLE)
    assert sorted(map(str, as_path(bucket.address()).glob("**/*.csv"))) == [
        bucket.address(name) for name in names
    ]
    assert bucket.listings == 1


def test_a_small_object_is_written_in_one_request(bucket):
    """S3 marks an object that came in parts with a dash in its tag."""
    for name, data in (("empty", b""), ("small", b"text")):
        path = as_path(bucket.address(name))
        path.write_bytes(data)
        with path.filesystem.open_input_file(path.path) as file:
            assert file.read() == data and b"-" not in file.metadata()["ETag"]


def test_a_name_in_a_message_opens_that_same_file(bucket, job):
    names = ["100%", "a b", "a%20b", "why?"]
    for name in names:
        bucket.write(f"year=2026/{name}.csv", f"text\n{name}\n")
    rows = rowpack.reparse_files(bucket.address(), column="text", unpacked=True, file_column="f")
    labels = [label.partition(f"{bucket.root}/")[2] for label in rows.read_all()["f"].to_pylist()]
    assert [answers(job.run(bucket.address(label))) for label in labels] == [
        [name.upper()] for name in names
    ]
    assert answers(job.run(bucket.address("year=2026/100%.csv"))) == ["100%"]
    assert job.run(bucket.address()).table["year"].to_pylist() == [2026] * 4


def test_a_job_file_can_name_a_remote_output(bucket, server, tmp_path):
    (tmp_path / "job.toml").write_text(
        f'prompt = "Shout:\\n{{text}}"\nrows_per_prompt = 10\n'
        f'output = "{bucket.address("o.csv")}"\n'
        f'[model]\nname = "m"\nbase_url = "{server.url}"\n'
    )
    for name in "ab":
        bucket.write(f"{name}.csv", TABLE)
    done = command("run", bucket.address("a.csv"), bucket.address("b.csv"), "--job", "job.toml")
    assert done.returncode == 0 and bucket.read("o.csv").count(b"TWO") == 2


def test_a_batch_folder_is_reparsed_from_and_to_the_bucket(bucket):
    def request(id):
        messages = [{"role": "user", "content": rowpack.pack([f"{id} 1", f"{id} 2"])}]
        return {"custom_id": id, "body": {"messages": messages}}

    def reply(id):
        choice = {"message": {"content": f"<row_1>{id}x</row_1><row_2>{id}y</row_2>"}}
        return {"custom_id": id, "response": {"status_code": 200, "body": {"choices": [choice]}}}

    bucket.write("batch/sent.jsonl", "".join(json.dumps(request(id)) + "\n" for id in "ab"))
    bucket.write("batch/got-1.jsonl", json.dumps(reply("a")))
    bucket.write("batch/got-2.jsonl.gz", gzip.compress(json.dumps(reply("b")).encode()))
    folder, output = bucket.address("batch"), bucket.address("rows.parquet")
    done = command("reparse", folder, "--requests", folder, "--file-column", "file", "-o", output)
    assert done.returncode == 0 and s3.SECRET not in done.stderr
    rows = pq.read_table(io.BytesIO(bucket.read("rows.parquet"))).to_pydict()
    assert rows["input"] == ["a 1", "a 2", "b 1", "b 2"]
    assert rows["text"] == ["ax", "ay", "bx", "by"]
    assert rows["file"][0] == f"s3://{bucket.root}/batch/got-1.jsonl"


def test_a_write_that_fails_leaves_the_old_object(bucket):
    bucket.write("out.csv", "old")

    def tables():
        yield pa.table({"a": [1]})
        raise KeyboardInterrupt

    writer = rowpack.tables.open_writer(bucket.address("out.csv"), pa.schema({"a": pa.int64()}))
    with pytest.raises(KeyboardInterrupt):
        writer.write_all(tables())
    assert bucket.names() == ["out.csv"] and bucket.read("out.csv") == b"old"


def test_what_cannot_work_is_refused_before_any_call(bucket, job, server):
    bucket.write("in.csv", TABLE)
    good, wrong = bucket.address("in.csv"), "wrong/secret+@0a1b"
    cases = [
        ({"table": bucket.address("none.csv")}, "There is no file s3://tests/"),
        ({"table": bucket.address("*.tsv")}, "No table was found at s3://tests/"),
        ({"table": bucket.address("in.csv", wrong)}, "Cannot read s3://tests/.*credentials"),
        ({"table": good + "&colour=red"}, "Cannot open s3://tests/.*colour"),
        ({"table": bucket.address("part-?.csv")}, "For a pattern, use"),
        ({"table": f"https://me:{wrong}@example.invalid/in.csv"}, "Download it first"),
        ({"output": bucket.address("out.csv", wrong)}, "Cannot write s3://tests/.*credentials"),
        ({"output": bucket.address("out")}, "Cannot tell which format"),
        ({"output": good, "limit": 1}, "It is the input"),
        ({"store": bucket.address("store")}, "Name a file on this machine"),
    ]
    for arguments, words in cases:
        with pytest.raises(rowpack.ArgumentError, match=words) as caught:
            job.run(**{"table": good, **arguments})
        assert not any(secret in str(caught.value) for secret in (s3.SECRET, "0a1b"))
    assert not server.requests and bucket.names() == ["in.csv"]


def test_a_file_address_is_a_local_path(job, tmp_path):
    (tmp_path / "my table.csv").write_text(TABLE)
    job.run((tmp_path / "my table.csv").as_uri(), output=(tmp_path / "out.csv").as_uri())
    assert (tmp_path / "out.csv").read_bytes().splitlines() == ANSWERED.splitlines()


@pytest.mark.parametrize(
    ("address", "label"),
    [
        ("s3://id:12/3+x@bucket/a%20b.csv?region=x", "s3://bucket/a b.csv"),
        ("abfs://box@me.dfs.core.windows.net/a?sig=x", "abfs://box@me.dfs.core.windows.net/a"),
        ("hdfs://host:8020/mail/a@b.csv", "hdfs://host:8020/mail/a@b.csv"),
        ("s3://id:a@b@bucket/c@d/100%.csv", "s3://bucket/c@d/100%25.csv"),
        ("C://data/a?.csv", "C://data/a?.csv"),
    ],
)
def test_a_label_has_the_place_and_no_key(address, label):
    assert label_of(address) == label
