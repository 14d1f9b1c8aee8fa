"""What people write today. Each peer does no more than its workload needs."""

import re

import duckdb
import orjson
import polars as pl
import pyarrow as pa
from workloads import TAGS

_ENTITIES = {"&lt;": "<", "&gt;": ">", "&amp;": "&"}
_ROW = re.compile(r"<row_(\d+)>(.*?)</row_\1>", re.DOTALL)
_TAGS = [(tag, re.compile(f"<{tag}>(.*?)</{tag}>", re.DOTALL)) for tag in TAGS]
_ITEM = {"row": pl.Int32, **dict.fromkeys(TAGS, pl.String)}
_DUCKDB = duckdb.connect(config={"threads": 1})


def polars_regex(frame, decode):
    def field(tag):
        value = pl.col("text").str.extract(f"(?s)<{tag}>(.*?)</{tag}>").str.strip_chars()
        return (value.str.replace_many(_ENTITIES) if decode else value).alias(tag)

    blocks = pl.col("text").str.extract_all(r"(?s)<row_\d+>.*?</row_\d+>")
    row = pl.col("text").str.extract(r"<row_(\d+)>").cast(pl.Int32).alias("row")
    return frame.with_columns(blocks).explode("text").select("reply", row, *map(field, TAGS))


def polars_json(frame):
    document = pl.col("text").str.json_decode(pl.Struct({"results": pl.List(pl.Struct(_ITEM))}))
    items = frame.select("reply", document.struct.field("results")).explode("results")
    return items.unnest("results")


def duckdb_json(table, guard):
    """`from_json` raises on a damaged reply, unless it is guarded."""
    shape = '{"results": [{"row": "INTEGER", "label": "VARCHAR", "reason": "VARCHAR"}]}'
    document = f"from_json(text, '{shape}')"
    document = f"try({document})" if guard else document
    _DUCKDB.register("replies", table)
    query = f"SELECT reply, unnest(({document}).results, recursive := true) FROM replies"
    return pa.table(_DUCKDB.sql(query))


def regex_loop(text, m, decode):
    slots = [None] * m
    for row, block in _ROW.findall(text):
        found = {}
        for tag, pattern in _TAGS:
            if match := pattern.search(block):
                value = match[1].strip()
                if decode:
                    value = value.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
                found[tag] = value
        slots[int(row) - 1] = found
    return slots


def orjson_loop(text, m):
    slots = [None] * m
    try:
        items = orjson.loads(text)["results"]
    except orjson.JSONDecodeError:
        return slots
    for item in items:
        slots[item.pop("row") - 1] = item
    return slots
