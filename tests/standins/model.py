"""A model that reads packs properly, for a `ChatServer` or as a job's own function."""

import html
import json
import re

_ROW = re.compile(r"<row_(\d+)>\n(.*?)\n</row_\1>", re.DOTALL)


def rows_of(text):
    """The rows in a request's text, decoded; none for a bare request."""
    start, end = (each.replace("\\n", "\n") for each in _shared(text.partition("<row_1>")[0]))
    return [html.unescape(start + row + end) for _, row in _ROW.findall(text)]


def _shared(text):
    found = (
        re.search(f"^Every item {side} with: (.*)$", text, re.M) for side in ("starts", "ends")
    )
    return [each[1] if each else "" for each in found]


def versioned(function):
    """A function as a model that a store takes."""
    import rowpack  # scripts/check-packages uses this module where rowpack is not installed

    return rowpack.Model(function, version="1") if callable(function) else function


def lines_of(text):
    """The same for a request in numbered lines, with the text that all rows share put back."""
    start, end = _shared(text)
    lines = re.findall(r"^(\d+) (.*)$", text, re.M)
    if len(lines) < 2 or len(lines) + bool(start) + bool(end) != text.count("\n") + 1:
        return []
    whole = (start + row + end for _, row in lines)
    return [row.replace("\\n", "\n") for row in whole]


def write_lines(pairs):
    def fields(answer):
        return "|".join(map(str, answer.values())) if isinstance(answer, dict) else answer

    return "\n".join(f"{number} {fields(answer)}" for number, answer in pairs)


def write_reply(pairs, mode):
    """A packed reply from (number, answer) pairs. An answer is text, or a dict of fields."""
    if mode == "json":
        return json.dumps({"results": [{"row": number, **answer} for number, answer in pairs]})
    return "\n".join(f"<row_{n}>{write_answer(a, mode, packed=True)}</row_{n}>" for n, a in pairs)


def write_answer(answer, mode, packed=False):
    def text(value):
        return html.escape(str(value), quote=False) if packed else str(value)

    if mode == "json":
        return json.dumps(answer)
    if mode == "tags":
        lists = {name: each if type(each) is list else [each] for name, each in answer.items()}
        return "".join(f"<{name}>{text(v)}</{name}>" for name in lists for v in lists[name])
    return text(answer)


def answering(answer, mode="plain", knows_lines=True):
    """Answer each row with `answer(row)`. A bare row is the last line of its message."""

    def model(request):
        user = request[-1]["content"] if isinstance(request, list) else request.user
        if rows := rows_of(user):
            return write_reply(enumerate(map(answer, rows), start=1), mode)
        if knows_lines and (rows := lines_of(user)):
            return write_lines(enumerate(map(answer, rows), start=1))
        return write_answer(answer(user.rpartition("\n")[2]), mode)

    return model
