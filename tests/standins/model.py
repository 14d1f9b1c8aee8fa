"""A model that reads packs properly, for a `ChatServer` or as a job's own function."""

import html
import json
import re

_ROW = re.compile(r"<row_(\d+)>\n(.*?)\n</row_\1>", re.DOTALL)


def rows_of(text):
    """The rows in a request's text, decoded; none for a bare request."""
    return [html.unescape(row) for _, row in _ROW.findall(text)]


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
        return "".join(f"<{name}>{text(value)}</{name}>" for name, value in answer.items())
    return text(answer)


def answering(answer, mode="plain"):
    """Answer each row with `answer(row)`. A bare row is the last line of its message."""

    def model(request):
        user = request[-1]["content"] if isinstance(request, list) else request.user
        if rows := rows_of(user):
            return write_reply(enumerate(map(answer, rows), start=1), mode)
        return write_answer(answer(user.rpartition("\n")[2]), mode)

    return model
