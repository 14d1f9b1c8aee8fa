"""Answering a request by its outline, one blank at a time."""

from typing import Any

from rowpack.exchange import Finish, Reply, Tokens
from rowpack.outline import Blank, Cue, Outline
from rowpack.providers.local.wire import Rejected, Wire

_CLOSING_TAG = "</"
_CHAT_ONLY = ("messages", "max_tokens", "grammar", "json_schema")


async def fill(wire: Wire, chat: dict[str, Any], outline: Outline) -> Reply:
    """The reply to the body `chat`. Its tokens are the output; cues count as input.

    Each call extends the last one's text, which the server still holds, so nothing is read twice.
    """
    settings = {name: value for name, value in chat.items() if name not in _CHAT_ONLY}
    prompt = (await wire.post("/apply-template", chat))["prompt"]
    reply = seen = cues = ""
    cached: int | None = None
    finish: Finish = "stop"
    for part, following in zip(outline, (*outline[1:], ""), strict=True):
        if isinstance(part, Cue):
            cues, seen = cues + part.text, seen + part.text
            continue
        if isinstance(part, str):
            reply, seen = reply + part, seen + part
            continue
        room = chat["max_tokens"] - await wire.count(reply)
        if room <= 0:
            finish = "length"
            break
        step = {"prompt": prompt + await wire.as_text(seen), "n_predict": room}
        try:
            done = await wire.post("/completion", settings | step | _form(part, following))
        except Rejected as rejected:
            if cached is None or rejected.failure.kind != "context_length":
                raise
            finish = "length"
            break
        if cached is None:
            cached = done["timings"]["cache_n"]
        ending = done["stopping_word"] if part.endings else ""
        reply, seen = reply + done["content"] + ending, seen + done["content"] + ending
        if done["stop_type"] == "limit":
            finish = "length"
            break
    read = await wire.count(prompt, is_prompt=True) + await wire.count(await wire.as_text(cues))
    return Reply(reply, finish, Tokens(read, await wire.count(reply), min(cached or 0, read)))


def _form(blank: Blank, following: object) -> dict[str, Any]:
    if not isinstance(blank.form, str):
        return {"json_schema": blank.form}
    if blank.endings:
        return {"grammar": f"root ::= {blank.form}", "stop": blank.endings}
    if isinstance(following, str) and following.startswith(_CLOSING_TAG):
        # Inside a tag, a model ends its answer by closing the tag, and not by ending its turn.
        grammar = f'root ::= ({blank.form}) ("{_CLOSING_TAG}" .*)?'
        return {"grammar": grammar, "stop": [_CLOSING_TAG]}
    return {"grammar": f"root ::= {blank.form}"}
