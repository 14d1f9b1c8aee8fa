"""The calls that we make to our own llama.cpp server."""

from dataclasses import replace
from typing import Any

from rowpack.exchange import Failure, Reply
from rowpack.providers.dialects import openai, read_reply
from rowpack.providers.dialects.failures import classify
from rowpack.providers.http import HttpSession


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
