import contextlib
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowpack

REPLIES = [
    "<row_1><label>café &amp; tea</label><n>1</n></row_1>\n<row_2><label>b</label></row_2>",
    "<row_2><label>c</label><n>3</n></row_2>",
    "No rows here.",
]
TABLE = {"id": ["007", "008", "009"], "text": REPLIES, "m": [2, 3, 1]}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
PATH = "response.body.choices.0.message.content"


def one(label):
    return f"<row_1>{label}</row_1>"


def batch_line(id, text):
    body = {"choices": [{"message": {"content": text}}]}
    return json.dumps({"custom_id": id, "response": {"body": body}})


@pytest.mark.parametrize(
    "ending", ["parquet", "arrow", "arrows", "jsonl", "jsonl.zst", "json", "csv", "tsv.gz", "xlsx"]
)
def test_every_format_gives_what_the_function_gives(ending, convert, reparse, small_batches):
    convert(TABLE, f"in.{ending}")
    columns, done = reparse(f"in.{ending} --column TEXT --m-column m --tags label,n:int --keep id")
    assert columns.pop("id") == ["007", "007", "008", "008", "008", "009"]
    expected = rowpack.reparse(REPLIES, m=TABLE["m"], tags={"label": str, "n": int})
    assert columns == expected.to_pydict()
    assert done.status == 3 and "Found 3 of 6 rows in 3 replies" in done.stderr


def test_stdin_to_stdout(command):
    piped = json.dumps({"text": one("a &lt; b")}).encode()
    done = command("reparse", "-", "--column", "text", "--m", 1, stdin=piped)
    assert (done.status, done.stdout) == (0, b"reply,row,found,text,problem\n0,1,true,a < b,\n")


def test_folders_and_patterns_in_natural_order(convert, save, reparse):
    save("", "parts/_SUCCESS")
    save("", "parts/part-3.jsonl")
    convert({"id": [1], "text": [one("ten")]}, "parts/part-10.parquet")
    convert({"id": ["x"], "text": [one("two")]}, "parts/part-2.csv")
    for given in ("parts", "parts/part-*", ". parts"):
        columns, _ = reparse(f"{given} --column text --m 1 --keep id --file-column file")
        assert (columns["text"], columns["id"]) == (["two", "ten"], ["x", "1"])
        assert columns["reply"] == [0, 1] and columns["file"][1].endswith("part-10.parquet")


@pytest.mark.parametrize("name", ["in.jsonl", "in.json"])
def test_damaged_lines_are_reported_and_the_rest_go_on(name, save, reparse):
    lines = [batch_line(id, one(id)).encode() for id in "abcde"]
    lines[2] = lines[2][:50]
    lines[3] = lines[3].replace(b"d<", b"\xff<")
    lines += [b"", b'{"custom_id": "f", "response": null, "error": {}}', b"null"]
    save(b"\n".join(lines), name)
    columns, done = reparse(f"{name} --column {PATH} --m 1 --keep custom_id")
    assert columns["custom_id"] == ["a", "b", "e", "f"]
    assert (columns["text"], columns["reply"]) == (["a", "b", "e", None], [0, 1, 4, 5])
    assert [line.split()[1] for line in done.stderr.splitlines()[:3]] == ["3", "4", "8"]
    assert done.status == 3 and "Skipped 3 damaged lines" in done.stderr


def test_damaged_csv_rows_and_bad_counts(save, reparse):
    save(
        f"text,m\n{one('a')},1\n{one('b')}\n{one('c')},many\n{one('d')},1.0E+00\nx,0\nx,1.5\nx,1e99\n"
    )
    columns, done = reparse("in.csv --column text --m-column m")
    assert (columns["text"], columns["reply"]) == (["a", "d"], [0, 3])
    assert "Skipped 5 damaged lines" in done.stderr
    assert "Line 3 of in.csv has 1 cell" in done.stderr
    assert "Line 4 of in.csv has 'many' for m" in done.stderr


ODD_LINES = [
    *("", "null", "{}", "[]", "{", '{"custom_id": 5}', '{"custom_id": 1e999}', '{"x": NaN}'),
    *(batch_line(None, None), batch_line("2024-01-02", 7), batch_line("s", one("\ud800"))),
    *(batch_line("a", "b") * 2, '{"custom_id": "x", "custom_id": "y"}', '{"x": "\t"}'),
    *('{"response": {"body": {"choices": []}}}', '{"response": {"body": "text"}}'),
    '{"x":\n{"y": 1}}',
    json.dumps({"response": {"body": json.dumps({"choices": [{"message": {"content": "j"}}]})}}),
]


def test_odd_lines_are_read_as_python_reads_them(save, reparse, small_batches):
    rng = random.Random(0)
    lines = [batch_line(f"r{number}", one(f"é{number}")) for number in range(400)]
    for line in ODD_LINES * 2:
        lines.insert(rng.randrange(1, len(lines)), line)
    lines = "\n".join(lines).split("\n")
    save("\r\n".join(lines), "in.jsonl")
    expected = {}
    for position, line in enumerate(filter(str.strip, lines)):
        with contextlib.suppress(ValueError, AttributeError):
            expected[position] = json.loads(line).get("custom_id")
    columns, _ = reparse(f"in.jsonl --column {PATH} --m 1 --keep custom_id")
    ids = [id and json.loads(id) for id in columns["custom_id"]]
    assert dict(zip(columns["reply"], ids, strict=True)) == expected
    assert columns["text"].count("\ufffd") == 2 and "é399" in columns["text"]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([None, 1, 2**62], pa.int64()),
        ([1, None, 2.5], pa.float64()),
        ([None, None, True], pa.bool_()),
        ([None, None, None], pa.string()),
        (["a", "b", 1], pa.json_()),
        ([2.5, 1, 2**62], pa.json_()),
        ([1, 2, {"é": [1, "\n"]}], pa.json_()),
    ],
)
def test_a_kept_type_waits_for_the_last_line(values, kind, save, reparse, small_batches):
    lines = [json.dumps({"k": value, "text": one("a" * 300)}) for value in values]
    save("\n".join(lines), "in.jsonl")
    columns, done = reparse("in.jsonl --column text --m 1 --keep k")
    streamed = rowpack.reparse_files("in.jsonl", column="text", m=1, keep="k").read_all()
    assert streamed["k"].type == kind and streamed.equals(pq.read_table("out.parquet"))
    if kind == pa.json_():
        values = [json.dumps(value, ensure_ascii=False) for value in values]
    assert columns["k"] == values and "Found 3 of 3" in done.stderr


def test_lines_past_a_limit_are_skipped(save, reparse, set_limits):
    set_limits(MAX_LINE=1000)
    nested = ['{"text": "a", "x": ' + "[" * depth + "]" * depth + "}" for depth in (199, 200)]
    save("\n".join([*nested, json.dumps({"text": "b" * 1000}), '{"text": "c"} // no']), "in.jsonl")
    columns, done = reparse("in.jsonl --column text --unpacked")
    assert columns["text"] == ["a"]
    assert "Line 2 of in.jsonl is nested" in done.stderr
    assert "Line 3 of in.jsonl is longer" in done.stderr
    assert "Line 4 of in.jsonl has a comment" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, end, save, reparse, small_batches):
    flags = "--column text --m 1" + " --encoding cp1252" * (encoding == "cp1252")
    line = json.dumps({"text": one("café")}, ensure_ascii=False)
    save((f"{line}{end}" * 30).encode(encoding), "in.jsonl")
    assert reparse(f"in.jsonl {flags}")[0]["text"] == ["café"] * 30
    row = f'"<row_1>é{end}b</row_1>",1{end}'
    save((f"text,n{end}" + row * 30).encode(encoding))
    assert reparse(f"in.csv {flags}")[0]["text"] == [f"é{end}b"] * 30


def test_text_that_is_not_utf8_in_parquet(command):
    pq.write_table(pa.table({"text": pa.array([b"\xff"]).view(pa.string())}), "in.parquet")
    done = command("reparse", "in.parquet", "--column", "text", "--m", 1)
    assert done.status == 2 and "in.parquet is damaged" in done.stderr


def test_a_reply_with_more_rows_than_m_is_suspect(convert, reparse):
    convert({"text": ["<row_1>a</row_1><row_2>b</row_2><row_3>c</row_3>"]}, "in.csv")
    _, done = reparse("in.csv --column text --m 2")
    assert done.status == 3 and "1 reply is suspect" in done.stderr
    assert "Found 2 of 2" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--m 1 --tags labl", 3, "'labl' is all null: it has 2 nulls"),
        ("--m 1 --tags labl", 3, "these tags: label, n."),
        ("--unpacked --tags labl", 3, "these tags: label, n."),
        ("--m 1 --tags label:int", 3, "2 values did not fit"),
        ("--m 1 --tags n:int", 3, "'n' has 1 null in the rows found, and 1 value did not fit"),
    ],
)
def test_the_summary_counts_nulls_and_misfits(flags, status, words, convert, reparse):
    convert({"text": [one(f"<label>good</label><n>{n}</n>") for n in ("1", "two")]}, "in.csv")
    _, done = reparse(f"in.csv --column text {flags}")
    assert done.status == status and words in done.stderr and "Found 2 of 2" not in done.stderr


def test_fields_take_the_paths_that_column_does(convert, reparse):
    item = {"row": 1, "a": [{"b": "x"}, {"b": "y"}]}
    convert({"text": [json.dumps([item])]}, "in.csv")
    columns, _ = reparse(
        "in.csv --column /text --m 1 --fields a.0.b,last=a[-1].b,all=$.a.*.b,/a/1/b"
    )
    assert [columns[name] for name in ("a.0.b", "last", "all", "/a/1/b")] == [
        ["x"],
        ["y"],
        [["x", "y"]],
        ["y"],
    ]


@pytest.mark.parametrize("ending", ["csv", "jsonl", "json", "xlsx", "arrow", "csv.gz"])
def test_every_output_format_and_its_formula_guard(ending, save, command, read):
    save(batch_line("=1+1", '<row_1>=2+2</row_1><row_2>a,"b"\nc</row_2>'), "in.jsonl")
    done = command("reparse", "in.jsonl", "--m", 2, "-o", f"out.{ending}")
    rows = [(row["id"], row["text"]) for row in read(f"out.{ending}")]
    assert rows == [("=1+1", "=2+2"), ("=1+1", 'a,"b"\nc')]
    assert ending != "csv" or "'=2+2" in Path("out.csv").read_text()
    assert ("3 cells" in done.stderr) == ending.startswith(("csv", "xlsx"))


@pytest.mark.parametrize("path", ["reply.parts.*.text", "$.reply.parts[-1].text"])
@pytest.mark.parametrize("name", ["in.parquet", "in.jsonl", "in.csv"])
def test_paths_go_into_structs_and_json_text(name, path, convert, reparse):
    convert({"reply": [{"parts": [{"text": None}, {"text": one("a")}]}]}, name)
    assert reparse(f"{name} --column {path} --m 1")[0]["text"] == ["a"]


@pytest.mark.parametrize(
    ("name", "path"),
    [("openai-lines.jsonl", PATH), ("anthropic-lines.jsonl", "result.message.content.*.text")],
)
def test_recorded_batch_files(name, path, shared, save, reparse):
    content = (shared / "data/provider-replies" / name).read_bytes()
    columns, done = reparse(f"{save(content, name)} --column {path} --m 1 --keep custom_id")
    assert columns["custom_id"] == [json.loads(line)["custom_id"] for line in content.splitlines()]
    assert "damaged" not in done.stderr


def test_a_small_models_replies(shared, save, reparse):
    content = (shared / "data/replies/local-model.jsonl").read_bytes()
    columns, _ = reparse(
        f"{save(content, 'in.jsonl')} --column text --m-column m --tags label --exact"
    )
    assert columns["label"] == [
        row and row.get("label")
        for reply in map(json.loads, content.splitlines())
        for row in rowpack.parse_rowpack_tags(reply["text"], ["label"], reply["m"])
    ]


def test_a_file_that_is_one_response(save, reparse):
    save(json.dumps({"choices": [{"text": one("a")}]}, indent=2), "in.json")
    assert reparse("in.json --column choices.0.text --m 1")[0]["text"] == ["a"]


def test_json_replies(convert, save, reparse):
    save(json.dumps(SCHEMA), "schema.json")
    convert({"text": ['{"results": [{"row": 2, "n": 5, "a": {"b": "x"}}]}']}, "in.csv")
    assert reparse("in.csv --column text --m 2 --schema schema.json")[0]["n"] == [None, 5]
    columns, _ = reparse("in.csv --column text --m 2 --fields a.b --coerce --prefix p_")
    assert columns["p_a.b"] == [None, "x"]


def test_single_answers(convert, save, reparse):
    save(json.dumps(SCHEMA), "schema.json")
    convert({"text": ['Sure: {"n": 1}', '{"n": "x"}', "<n>3</n>"]}, "in.csv")
    columns, done = reparse("in.csv --column text --unpacked --schema schema.json")
    assert (columns["n"], columns["valid"]) == ([1, None, None], [True, False, False])
    assert "2 did not fit the schema" in done.stderr
    assert reparse("in.csv --column text --unpacked --tags n:int")[0]["n"] == [None, None, 3]


def test_diagnosing(convert, reparse):
    convert(TABLE, "in.csv")
    columns, done = reparse("in.csv --column text --m-column m --diagnose --keep id")
    assert columns.pop("id") == TABLE["id"]
    assert columns == rowpack.diagnose(REPLIES, m=TABLE["m"]).to_pydict()
    assert "2 had a problem" in done.stderr


@pytest.mark.parametrize("first", [["1", "2", "", "", "+4", "5"], ["true", "false", "", ""]])
@pytest.mark.parametrize("last", ["3", "2.5", "many", "007", "true"])
def test_coercion_waits_for_the_last_value(first, last, convert, reparse, small_batches):
    replies = [one(f"<n>{n}</n>") for n in [*first, last]]
    convert({"text": replies}, "in.parquet")
    reparse("in.parquet --column text --m 1 --tags n --coerce")
    whole = rowpack.reparse(replies, m=1, tags=["n"], coerce=True)
    assert pq.read_table("out.parquet")["n"].equals(whole["n"])


def test_another_scripts_replies(convert, reparse):
    convert({"text": ["1. Yes\n2. no.", "1. yes\n3. no"]}, "in.csv")
    _, done = reparse("in.csv --column text")
    assert "'1. Yes\\n2. no.'" in done.stderr and "--wire lines" in done.stderr
    columns, done = reparse("in.csv --column text --wire lines --tags v:bool --suspect")
    assert columns["v"] == [True, False, True, None, False]
    assert columns["suspect"] == [True, True, True, True, False]  # the first has another m
    assert "1 reply is suspect" in done.stderr and "a lost last row" in done.stderr


def test_a_line_that_its_provider_cut_off_is_suspect(save, reparse):
    choice = {"message": {"content": "<think>1 x</think>Q1: a Q2: b"}, "finish_reason": "length"}
    save(json.dumps({"choices": [choice]}), "in.jsonl")
    columns, _ = reparse("in.jsonl --m 3 --marker Q{n}: --suspect")
    assert (columns["text"], columns["suspect"]) == (["a", "b", None], [False, True, True])


def test_single_answers_with_two_readings_are_suspect(convert, reparse):
    convert({"text": ["<n>1</n>", "<n>10</n> No: <n>2</n>"]}, "in.csv")
    columns, done = reparse("in.csv --column text --unpacked --tags n:int --suspect")
    assert (columns["n"], columns["suspect"]) == ([1, 10], [False, True])
    assert "1 reply is suspect" in done.stderr


def test_an_output_stands_for_its_store(command):
    model = rowpack.Model(lambda messages: "<n>4</n>", version="1")
    rowpack.Job("{text}", model, tags={"n": int}).run({"text": ["a"]}, output="out.csv")
    done = command("reparse", "out.csv", "--tags", "n:float")
    assert done.status == 0 and b"a,4,true" in done.stdout
    done = command("reparse", "out.csv", "--tags", "n:bool")
    assert done.status == 3 and "misfit" in done.stderr
    done = command("reparse", "out.csv", "--column", "text", "--unpacked")
    assert done.stdout.splitlines()[1] == b"0,true,a,"


def test_no_replies(convert, reparse):
    convert({"text": pa.array([], pa.string())}, "in.parquet")
    columns, done = reparse("in.parquet --column text --m 2 --tags a")
    assert columns == {name: [] for name in ("reply", "row", "found", "a", "problem")}
    assert done.status == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("in.jsonl --m 1 --keep txt", "There is no column 'txt'"),
        ("in.jsonl --m 1 --tags id", "--prefix"),
        ("in.jsonl --requests in.jsonl", "names no request"),
        ("in.jsonl --column txt --m 1", "The columns are 'custom_id', 'response'"),
        ("in.jsonl --column response.text --m 1", f"likeliest is --column {PATH}"),
        ("in.jsonl --column response --m 1", f"likeliest is --column {PATH}"),
        (f"in.jsonl --column {PATH} --m 1 --tags a:date", "A type is str"),
        (f"in.jsonl --column {PATH} --m 1 --tags a --schema s", "not both"),
        (f"in.jsonl --column {PATH} --m 1 --schema gone", "Cannot read --schema"),
        (f"in.jsonl --column {PATH} --m 1 --tags custom_id --keep custom_id", "--prefix"),
        (f"in.jsonl --column {PATH} --m 99999999999", "m "),
        (f"in.jsonl --column {PATH} --m-column custom_id", "No line could be read"),
        ("gone/*.jsonl --column text --m 1", "No table was found"),
        ("out.csv --column text --m 1", "both an input and the output"),
    ],
)
def test_bad_usage_leaves_the_earlier_output(flags, message, command, save, folder):
    save(batch_line("a", one("a")), "in.jsonl")
    save("earlier", "out.csv")
    done = command("reparse", *flags.split(), "-o", "out.csv")
    assert (done.status, (folder / "out.csv").read_text()) == (2, "earlier")
    assert message in done.stderr
