"""A model that answers any job in the form that its instruction asks for.

It goes by `keywords`, where a text has some. It reads with care only if the labels have meanings.
"""

import json
import re

from standins import keywords
from standins.model import lines_of, rows_of, write_answer, write_lines, write_reply

_TAG_VALUES = {"a whole number": 3, "a number": 0.5, "true or false": "true", "...": "words"}
_JSON_VALUES = {"integer": 1, "number": 0.5, "boolean": True, "string": "words", "null": None}
_SENTENCES = {"Good morning.": "Bonjour.", "Thank you.": "Merci."}


def obliging(seen):
    system = seen.system
    if "Merge them" in seen.user:
        names = re.findall(r"^- (\w+) \(\d+\)", seen.user, re.M)
        known = (name for name in names if name in keywords.THEMES)
        return json.dumps({"labels": [{"name": n, "meaning": keywords.THEMES[n]} for n in known]})
    if "one line per item" in system:
        lines = (_line(system, row) for row in lines_of(seen.user))
        return write_lines(enumerate(lines, start=1))
    mode, answer = _answer(system, seen.user.rpartition("\n\n")[2])
    if rows := rows_of(seen.user):
        echoes = "copy the" in system or "copy a few" in system
        answers = [_answer(system, row)[1] for row in rows]
        if echoes:
            answers = map(_with_echo, answers, rows, [mode] * len(rows))
        return (
            write_reply(enumerate(answers, start=1), mode).replace("&lt;", "<").replace("&gt;", ">")
        )
    return write_answer(answer, mode)


def _line(instruction, row):
    fields = re.findall(r"^(\w+): (.+)", instruction.partition("), where")[2], re.M)
    values = [_value(instruction, row, *field) for field in fields]
    quotes = [row] * ("a quote, |" in instruction)
    return "|".join(map(str, quotes + (values or [_answer(instruction, row)[1]])))


def _answer(instruction, row):
    if schema := re.search(r"JSON Schema:\n(.*)", instruction):
        document = json.loads(schema[1])
        return "json", _instance(document, document)
    if listed := re.search(r"of these[a-z ,()]*: ([^.:\n]+)", instruction):
        return "plain", keywords.label_of(row, listed[1].split(", "))
    if listed := re.search(r"The labels:\n((- .*\n?)+)", instruction):
        return "plain", keywords.label_of(row, re.findall(r"^- ([^:\n]+)", listed[1], re.M))
    if tags := re.findall(r"<(?!row_N|echo)(\w+)>([^<]+)</\1>", instruction):
        return "tags", {name: _value(instruction, row, name, hint) for name, hint in tags}
    if "general theme" in instruction:
        return "plain", keywords.label_of(row, [*keywords.THEMES, "other"])
    return "plain", _SENTENCES.get(row.rpartition("\n")[2], "words")


def _value(instruction, row, name, hint):
    if hint.startswith("one of: "):
        labels = re.split(r", | \| ", hint.removeprefix("one of: "))
        return keywords.label_of(row, labels, is_careful=f"- {labels[0]}: " in instruction)
    if name in keywords.WORDS and hint == "true or false":
        return str(keywords.speaks_of(row, name)).lower()
    if name == "order":
        return "".join(re.findall(r"\d{4}", row)[:1])
    if name == "proof":
        named = [each for each in keywords.WORDS if re.search(rf"\b{each}\b", instruction)]
        return keywords.quote_from(row, named or ["war"])
    return _TAG_VALUES.get(hint, hint.strip())


def _with_echo(answer, row, mode):
    return f"<echo>{row}</echo>{answer}" if mode == "plain" else {"echo": row, **answer}


def _instance(schema, root):
    if "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        return _instance(root[section][name], root)
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return _instance(schema["anyOf"][0], root)
    if "properties" in schema:
        return {name: _instance(field, root) for name, field in schema["properties"].items()}
    if schema.get("type") == "array":
        return [_instance(schema.get("items", {}), root)]
    return _JSON_VALUES[schema.get("type", "string")]
