"""Count how many hard answers rowpack and json_repair get right, get wrong and refuse.

The cases are those of tests/parsing/cases.py, each as one JSON reply, since json_repair reads
nothing else. Both get the schema. To refuse is right where an answer has no one reading.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path

import json_repair

from rowpack.parsing import Misfit, Schema, SchemaReader, read_json, without_thinking

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from parsing.cases import DOCUMENTS, REFUSED, VALUES, schema_of

CASES = [(kind, json.dumps({"v": text}), value) for kind, text, value in VALUES] + DOCUMENTS
ROUNDS = 20


def with_rowpack(schema):
    reader = SchemaReader(Schema(schema))

    def read(reply):
        try:
            return json.loads(reader.read(read_json(without_thinking(reply))))
        except Misfit:
            return None

    return read


def with_json_repair(schema):
    def read(reply):
        try:
            return json_repair.loads(reply, schema=schema)
        except ValueError as error:
            assert "is required when" not in str(error), "install jsonschema"
            return None

    return read


def outcome(answer, value):
    found = answer.get("v") if isinstance(answer, dict) else None
    if found is None:
        return "right" if value is REFUSED else "refused"
    return "right" if found == value else "wrong"


print(f"{len(CASES)} cases\n{'':12}{'right':>7}{'wrong':>7}{'refused':>9}{'us a reply':>12}")
for name, prepare in (("rowpack", with_rowpack), ("json_repair", with_json_repair)):
    ready = [(prepare(schema_of(kind)), reply, value) for kind, reply, value in CASES]
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        counts = Counter(outcome(read(reply), value) for read, reply, value in ready)
        times.append((time.process_time() - start) / len(CASES) * 1e6)
    print(f"{name:12}{counts['right']:7}{counts['wrong']:7}{counts['refused']:9}{min(times):12.0f}")
