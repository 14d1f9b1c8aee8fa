"""A chat provider that speaks all three dialects, and bills a token for every four characters."""

import time
from dataclasses import dataclass, field, replace

from standins.server import HANG_UP, Response, Server

FINISHES = {
    "openai": {"stop": "stop", "length": "length", "refusal": "content_filter"},
    "anthropic": {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"},
    "gemini": {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"},
}


@dataclass
class Seen:
    """A request, whatever its dialect."""

    dialect: str
    model: str
    messages: list
    max_tokens: int | None
    schema: dict | None
    body: dict
    headers: dict
    #: Its place in the order of arrival, from 0.
    number: int = 0

    @property
    def system(self):
        return "\n\n".join(m["content"] for m in self.messages if m["role"] == "system")

    @property
    def user(self):
        return next((m["content"] for m in reversed(self.messages) if m["role"] == "user"), "")

    @property
    def key(self):
        names = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
        found = [self.headers[name] for name in names if name in self.headers]
        return found[0].removeprefix("Bearer ") if found else None

    @property
    def input_tokens(self):
        return sum(count_tokens(message["content"]) for message in self.messages)


@dataclass
class Text:
    text: str
    finish: str = "stop"
    reasoning: int = 0
    cached: int = 0
    headers: dict = field(default_factory=dict)

    @property
    def output_tokens(self):
        return count_tokens(self.text) + self.reasoning

    def within(self, limit):
        """This answer as a provider would cut it. Thinking is spent first."""
        if limit is None or self.output_tokens <= limit:
            return self
        reasoning = min(self.reasoning, limit)
        text = self.text[: 4 * (limit - reasoning)]
        return replace(self, text=text, finish="length", reasoning=reasoning)


@dataclass
class Error:
    status: int
    message: str = ""
    code: str | None = None
    headers: dict = field(default_factory=dict)
    #: Sent in place of the dialect's own envelope.
    body: object = None


class ChatServer(Server):
    """`answer(seen)` returns a string, a `Text`, an `Error`, a raw `Response` or `HANG_UP`."""

    def __init__(self, answer, latency=0.0):
        super().__init__()
        self.answer = answer
        self.latency = latency
        self.requests = []
        self.input_tokens = self.output_tokens = 0
        self.at_once = self.most_at_once = 0
        self.route("POST", r".*/chat/completions", lambda call: self._chat(call, "openai"))
        self.route(
            "POST",
            r".*/models/(.+):rawPredict",
            lambda call, model: self._chat(call, "anthropic", model),
        )
        self.route("POST", r".*/messages", lambda call: self._chat(call, "anthropic"))
        self.route(
            "POST",
            r".*/models/(.+):generateContent",
            lambda call, model: self._chat(call, "gemini", model),
        )

    def _chat(self, call, dialect, model=""):
        seen = see(dialect, call.json(), call.headers, model)
        with self.lock:
            seen.number = len(self.requests)
            self.requests.append(seen)
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            if self.latency:
                time.sleep(self.latency)
            answer = self.answer(seen)
        finally:
            with self.lock:
                self.at_once -= 1
        if answer is HANG_UP or isinstance(answer, Response):
            return answer
        if isinstance(answer, Error):
            return Response(answer.status, error_body(dialect, answer), answer.headers)
        answer = (Text(answer) if isinstance(answer, str) else answer).within(seen.max_tokens)
        with self.lock:
            self.input_tokens += seen.input_tokens
            self.output_tokens += answer.output_tokens
        return Response(200, reply_body(seen, answer), answer.headers)


def count_tokens(text):
    return (len(text) + 3) // 4


def see(dialect, body, headers=None, model=""):
    """Read a request's body. Gemini's may be in snake case, as in a batch file."""
    if dialect == "gemini":
        system = (body.get("systemInstruction") or body.get("system_instruction") or {}).get(
            "parts"
        )
        turns = [
            (turn["role"].replace("model", "assistant"), turn["parts"]) for turn in body["contents"]
        ]
        config = body.get("generationConfig") or body.get("generation_config") or {}
        limit = config.get("maxOutputTokens") or config.get("max_output_tokens")
        schema = config.get("responseJsonSchema") or config.get("response_json_schema")
    else:
        system = body.get("system")
        turns = [(turn["role"], turn["content"]) for turn in body["messages"]]
        limit = body.get("max_completion_tokens") or body.get("max_tokens")
        holder = body.get("response_format", {}).get("json_schema")
        schema = (holder or body.get("output_config", {}).get("format", {})).get("schema")
    if system:
        turns.insert(0, ("system", system))
    messages = [{"role": role, "content": _join(content)} for role, content in turns]
    return Seen(dialect, body.get("model", model), messages, limit, schema, body, headers or {})


def _join(content):
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def reply_body(seen, answer):
    finish = FINISHES[seen.dialect].get(answer.finish, "unheard_of")
    read, written = seen.input_tokens, answer.output_tokens
    cached = min(answer.cached, read)
    if seen.dialect == "gemini":
        content = {"role": "model", "parts": [{"text": answer.text}]}
        return {
            "responseId": f"reply-{seen.number}",
            "candidates": [{"content": content, "finishReason": finish}],
            "usageMetadata": {
                "promptTokenCount": read,
                "candidatesTokenCount": written - answer.reasoning,
                "thoughtsTokenCount": answer.reasoning,
                "cachedContentTokenCount": cached,
            },
        }
    common = {"id": f"reply-{seen.number}", "model": seen.model}
    if seen.dialect == "anthropic":
        return common | {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "text", "text": answer.text}],
            "stop_reason": finish,
            "usage": {
                "input_tokens": read - cached,
                "cache_read_input_tokens": cached,
                "output_tokens": written,
                "output_tokens_details": {"thinking_tokens": answer.reasoning},
            },
        }
    message = {"role": "assistant", "content": answer.text}
    return common | {
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": answer.reasoning},
        },
    }


def error_body(dialect, error):
    if error.body is not None:
        return error.body
    message = error.message or f"stand-in error {error.status}"
    if dialect == "gemini":
        return {"error": {"code": error.status, "message": message, "status": error.code}}
    if dialect == "anthropic":
        return {"type": "error", "error": {"type": error.code or "api_error", "message": message}}
    return {"error": {"message": message, "type": error.code, "param": None, "code": error.code}}
