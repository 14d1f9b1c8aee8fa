"""A model that answers any job in the form that its instruction asks for."""

import json
import re

from standins.model import lines_of, rows_of, write_answer, write_lines, write_reply

_TAG_VALUES = {"a whole number": 3, "a number": 0.5, "true or false": "true", "...": "words"}
_JSON_VALUES = {"integer": 1, "number": 0.5, "boolean": True, "string": "words", "null": None}


def obliging(seen):
    mode, answer = _answer(seen.system)
    if "one line per item" in seen.system:
        fields = re.findall(
            r"^(\w+): (?:one of: )?([^,\n]+)", seen.system.partition("), where")[2], re.M
        )
        values = [str(_TAG_VALUES.get(hint, hint)) for _, hint in fields] or [answer]
        quotes = "a quote, |" in seen.system
        lines = ("|".join([row] * quotes + values) for row in lines_of(seen.user))
        return write_lines(enumerate(lines, start=1))
    if rows := rows_of(seen.user):
        echoes = "copy the" in seen.system or "copy a few" in seen.system
        answers = [_with_echo(answer, row, mode) if echoes else answer for row in rows]
        return (
            write_reply(enumerate(answers, start=1), mode).replace("&lt;", "<").replace("&gt;", ">")
        )
    return write_answer(answer, mode)


def _answer(instruction):
    if schema := re.search(r"JSON Schema:\n(.*)", instruction):
        document = json.loads(schema[1])
        return "json", _instance(document, document)
    if choices := re.search(r"(?:of these[a-z ,()]*: |The labels:\n- )([^,.:\n]+)", instruction):
        return "plain", choices[1]
    tags = re.findall(r"<(?!row_N|echo)(\w+)>(?:one of: )?([^<|]+)[^<]*</\1>", instruction)
    if tags:
        return "tags", {name: _TAG_VALUES.get(hint, hint.strip()) for name, hint in tags}
    return "plain", "words"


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
