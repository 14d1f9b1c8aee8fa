"""Answering a request by its outline, one blank at a time."""

from dataclasses import dataclass
from typing import Any

from rowpack.exchange import Finish, Reply, Tokens
from rowpack.outline import Ask, Blank, Cue, Outline
from rowpack.providers.local.wire import Rejected, Wire

_CLOSING_TAG = "</"
_CHAT_ONLY = ("messages", "max_tokens", "grammar", "json_schema")


@dataclass(slots=True)
class _Conversation:
    """What the model reads."""

    messages: list[dict[str, str]]
    #: The model's own turn so far, and how much of it ends with its last answer.
    turn: str = ""
    answered: int = 0

    def ask(self, text: str) -> None:
        """Fixed text since the last answer, such as a row's tag, is not worth reading."""
        if self.answered:
            answer = {"role": "assistant", "content": self.turn[: self.answered]}
            self.messages = [*self.messages, answer, {"role": "user", "content": text}]
        else:
            *earlier, last = self.messages
            self.messages = [*earlier, last | {"content": f"{last['content']}\n\n{text}"}]
        self.turn, self.answered = "", 0


async def fill(wire: Wire, chat: dict[str, Any], outline: Outline) -> Reply:
    """The reply to the body `chat`. Its tokens are the output; all that the model read is input.

    Each call extends the last one's text, which the server still holds, so nothing is read twice.
    """
    settings = {name: value for name, value in chat.items() if name not in _CHAT_ONLY}
    talk, reply = _Conversation(chat["messages"]), ""
    steps: list[dict[str, Any]] = []
    finish: Finish = "length"
    for part, following in zip(outline, (*outline[1:], ""), strict=True):
        match part:
            case str():
                reply += part
                talk.turn += part
            case Ask(text):
                talk.ask(await wire.as_text(text))
            case Cue(text):
                talk.turn += text
            case Blank():
                if (room := chat["max_tokens"] - await wire.count(reply)) <= 0:
                    break
                talk.turn = await wire.as_text(talk.turn)
                opening = await wire.post("/apply-template", chat | {"messages": talk.messages})
                step = {"prompt": opening["prompt"] + talk.turn, "n_predict": room}
                try:
                    done = await wire.post("/completion", settings | step | _form(part, following))
                except Rejected as rejected:
                    if not steps or rejected.failure.kind != "context_length":
                        raise
                    break
                steps.append(done)
                answer = done["content"] + (done["stopping_word"] if part.endings else "")
                reply += answer
                talk.turn += await wire.as_text(answer)
                talk.answered = len(talk.turn)
                if done["stop_type"] == "limit":
                    break
    else:
        finish = "stop"
    read = steps[-1]["tokens_evaluated"] if steps else 0
    cached = steps[0]["timings"]["cache_n"] if steps else 0
    return Reply(reply, finish, Tokens(read, await wire.count(reply), cached))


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
