"""`parse_rowpack_tags` beside the reference on text that is not ASCII."""

import math
import time

import rowpack
from parsing.workloads import ROWS, TAGS, generate
from rowpack import reference


def seconds(turns=15):
    """The best CPU times of rowpack and of the reference for a megabyte, having compared them."""
    encoded = [text.encode() for text in generate("non-ASCII", 1).tagged]
    parsers = (rowpack.parse_rowpack_tags, reference.parse_rowpack_tags)
    ours, theirs = ([parse(text.decode(), TAGS, ROWS) for text in encoded] for parse in parsers)
    if ours != theirs:
        raise SystemExit("parse_rowpack_tags disagrees with the reference.")
    best = dict.fromkeys(parsers, math.inf)
    for parse in parsers * turns:
        # New strings each time, as a user has: Python keeps a string's UTF-8 once it is made.
        texts = [text.decode() for text in encoded]
        start = time.process_time()
        for text in texts:
            parse(text, TAGS, ROWS)
        best[parse] = min(best[parse], time.process_time() - start)
    return tuple(best.values())
