"""Vectors and hypothesis strategies for replies, good and damaged."""

import json
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

TAGS = ["a", "Ask", "a.rather-long_name"]

seeded = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def vectors(name):
    path = Path(__file__).parents[1] / "vectors" / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def exactly(value):
    """Unlike `==`, this tells 1 from 1.0 and True, and sees the order of keys."""
    return ascii(value)


_WORDS = ["", "x", " y ", "é", "質量👍", "R&amp;D", "&amp;lt;", "&", "\n", "\v", "\0", "long " * 14]
_SURROGATES = ["\ud83d", "\ude00"]
_MARKUP = [
    *["<row_1>", "</row_1>", "<row_2>", "</row_2>", "<row_0>", "</row_0>", "<row_0003>", "<row_1"],
    *["< ROW-2 x>", "</ row2>", "<row_2147483648>", "<a>", "</a>", "<A b>", "</a >", "<a/>"],
    *["<a />", "<aſ\u212a>", "</ASK>", *"<>/\u2003\xa0", "```", "```xml\n"],
]
_JSON = [
    *'{}[],:"\\-01\n\f\ufeff',
    *['"row"', '"\\u0072ow"', '"results"', '"results":', '"2"', '"\\ud83d"', '{"row":1}', "[1]"],
    *["1.0", "2e0", "1.5", "true", "null", "NaN", "/*", "*/", "//", "```", "```json\n", "Sure: "],
]
_SCALARS = [None, True, 0, 7, -1.5e-7, 3.14159265358979, 10**30, "\\", '"']


def _damaged(pieces, noise):
    edits = st.lists(
        st.tuples(st.integers(0, 99), st.booleans(), st.sampled_from(noise)), max_size=5
    )

    def apply(pieces, edits):
        for at, replaces, piece in edits:
            at %= len(pieces) + 1
            pieces[at : at + replaces] = [piece]
        return "".join(pieces)

    return st.builds(apply, pieces, edits)


def tagged(surrogates=True):
    words = _WORDS + _SURROGATES * surrogates

    def pieces(rows, tags, gap):
        out = []
        for row, values in enumerate(rows, 1):
            out.append(f"<row_{row}>{gap}")
            for tag, value in zip(TAGS[:tags], values, strict=False):
                out += [f"<{tag}>", value, f"</{tag}>{gap}"]
            out.append(f"</row_{row}>{gap}")
        return out

    rows = st.lists(st.tuples(*[st.sampled_from(words)] * 3), max_size=4)
    good = st.builds(pieces, rows, st.integers(0, 3), st.sampled_from(["", "\n", "\r\n "]))
    return _damaged(good, _MARKUP + words)


def json_replies(surrogates=True):
    scalars = st.sampled_from(_WORDS + _SURROGATES * surrogates + _SCALARS)
    nested = st.lists(scalars, max_size=2) | st.dictionaries(st.sampled_from(["a", "row"]), scalars)

    def pieces(rows, wrapper, indent, ensure_ascii):
        items = [{"row": row, "a": a, "Ask": b} for row, (a, b) in enumerate(rows, 1)]
        document = [items, {"results": items}, {"results": dict(enumerate(items))}][wrapper]
        encoder = json.JSONEncoder(indent=indent, ensure_ascii=ensure_ascii)
        return list(encoder.iterencode(document))

    rows = st.lists(st.tuples(scalars, st.one_of(scalars, scalars, nested)), max_size=4)
    good = st.builds(pieces, rows, st.integers(0, 2), st.sampled_from([None, 2]), st.booleans())
    return _damaged(good, _JSON)
