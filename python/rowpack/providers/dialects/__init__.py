"""One module for each wire format. None of them does any I/O."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

from rowpack.exchange import Failure, Reply, Request
from rowpack.providers.dialects import anthropic, gemini, openai
from rowpack.providers.dialects.common import Listed, RequestSettings
from rowpack.providers.dialects.failures import classify, failed_generation

__all__ = ["DIALECTS", "Dialect", "Listed", "RequestSettings", "read_reply"]


class Dialect(Protocol):
    def chat_path(self, model: str) -> str:
        """What follows the base URL."""

    def auth_headers(self, key: str | None) -> dict[str, str]: ...

    def build(self, request: Request, settings: RequestSettings) -> dict[str, Any]: ...

    def read(self, body: dict[str, Any]) -> Reply:
        """Read a body that came with a 200 and holds no top-level error."""

    def read_models(self, body: Any) -> tuple[list[Listed], dict[str, str] | None]:
        """A page of `GET /models`, and the query for the next page if there is one."""


DIALECTS: dict[str, Dialect] = {"openai": openai, "anthropic": anthropic, "gemini": gemini}


def read_reply(dialect: Dialect, status: int, headers: Mapping[str, str], body: Any) -> Reply:
    """Read anything that a provider sent. `body` is parsed JSON, or text that was not JSON."""
    if not 200 <= status < 300:
        return Reply(failed_generation(body), "other", failure=classify(status, headers, body))
    if not isinstance(body, dict):
        failure = Failure("server", "the reply is not a JSON object", status)
        return Reply.failed(failure)
    reply = dialect.read(body)
    if body.get("error"):
        reply = replace(reply, text="", finish="other", failure=classify(status, {}, body))
    is_counted = bool(reply.tokens.input and reply.tokens.output)
    is_limited = reply.failure is not None and reply.failure.kind == "rate_limit"
    if is_counted or is_limited or (reply.finish == "refusal" and not reply.text):
        return reply
    return replace(reply, lacks_counts=True)
