"""The calls that we make to our own llama.cpp server, and filling an outline a blank at a time."""

from dataclasses import dataclass, replace
from typing import Any

from rowpack.exchange import Ask, Blank, Cue, Failure, Finish, Outline, Reply, Tokens
from rowpack.providers.dialects import openai, read_reply
from rowpack.providers.dialects.failures import classify
from rowpack.providers.http import HttpSession

_CLOSING_TAG = "</"
_CHAT_ONLY = ("messages", "max_tokens", "grammar", "json_schema")


class Rejected(Exception):
    """The server would not take a request."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        # Our own server is never overloaded: it would refuse this request every time.
        self.failure = replace(failure, kind="bad_request") if failure.kind == "server" else failure


class LlamaServer:
    def __init__(self, origin: str, key: str, timeout: float) -> None:
        self._session = HttpSession(origin, openai.auth_headers(key), timeout=timeout)

    async def close(self) -> None:
        await self._session.close()

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        response = await self._session.request("POST", path, json=body)
        if response.status != 200:
            raise Rejected(classify(response.status, response.headers, response.json()))
        return response.json()

    async def chat(self, body: dict[str, Any]) -> Reply:
        return read_reply(openai, 200, {}, await self.post("/v1/chat/completions", body))

    async def count(self, text: str) -> int:
        body = {"content": text, "parse_special": False}
        return len((await self.post("/tokenize", body))["tokens"])

    async def as_text(self, text: str) -> str:
        """Make a user's or a model's text safe to send.

        llama.cpp would refuse a lone surrogate, which becomes `?`, and would obey a row that
        spells `<|im_end|>`, which gets a zero-width space.
        """
        text = text.encode("utf-8", "replace").decode()
        if "<" not in text and "[" not in text:
            return text
        obeyed = await self._pieces(text, True) - await self._pieces(text, False)
        for piece in obeyed:
            if len(piece) > 2 and piece[0] in "<[" and piece[-1] in ">]":
                text = text.replace(piece, f"{piece[0]}\u200b{piece[1:]}")
        return text

    async def _pieces(self, text: str, special: bool) -> set[str]:
        body = {"content": text, "with_pieces": True, "parse_special": special}
        tokens = (await self.post("/tokenize", body))["tokens"]
        return {token["piece"] for token in tokens if isinstance(token["piece"], str)}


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


async def fill(server: LlamaServer, chat: dict[str, Any], outline: Outline) -> Reply:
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
                talk.ask(await server.as_text(text))
            case Cue(text):
                talk.turn += text
            case Blank():
                if (room := chat["max_tokens"] - await server.count(reply)) <= 0:
                    break
                talk.turn = await server.as_text(talk.turn)
                opening = await server.post("/apply-template", chat | {"messages": talk.messages})
                step = {"prompt": opening["prompt"] + talk.turn, "n_predict": room}
                try:
                    done = await server.post(
                        "/completion", settings | step | _form(part, following)
                    )
                except Rejected as rejected:
                    if not steps or rejected.failure.kind != "context_length":
                        raise
                    break
                steps.append(done)
                answer = done["content"] + (done["stopping_word"] if part.endings else "")
                reply += answer
                talk.turn += await server.as_text(answer)
                talk.answered = len(talk.turn)
                if done["stop_type"] == "limit":
                    break
    else:
        finish = "stop"
    read = steps[-1]["tokens_evaluated"] if steps else 0
    cached = steps[0]["timings"]["cache_n"] if steps else 0
    return Reply(reply, finish, Tokens(read, await server.count(reply), cached))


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
