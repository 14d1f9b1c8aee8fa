"""A request and its reply, in no provider's dialect: what `packing` and `providers` share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "user", "assistant"]
Finish = Literal["stop", "length", "refusal", "other"]
FailureKind = Literal[
    "context_length",
    "quota",
    "refusal",
    "auth",
    "not_found",
    "rate_limit",
    "server",
    "bad_output",
    "bad_request",
]


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image or a document: its bytes, or a URL that the provider fetches."""

    media_type: str
    data: bytes | None = field(default=None, repr=False)
    url: str | None = None
    name: str = ""


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    text: str
    attachments: tuple[Attachment, ...] = ()
    #: How many leading characters every request of the job repeats: the part worth caching.
    shared: int = 0


@dataclass(frozen=True, slots=True)
class Request:
    messages: tuple[Message, ...]
    #: JSON Schema of the whole reply. The messages state it too, so a dialect may drop it.
    schema: Mapping[str, Any] | None = None
    #: A generous guess at the length of the answer in tokens, thinking not included.
    answer_tokens: int = 1024
    #: A hard output limit, thinking included. None leaves it to the model's settings.
    max_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Tokens:
    """`input` includes `cached` and `cache_write`; `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
        )


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a call gave no answer. `message` holds no key."""

    kind: FailureKind
    message: str
    #: None when no HTTP reply came.
    status: int | None = None
    code: str | None = None
    param: str | None = None
    #: Seconds that the provider asked us to wait.
    retry_after: float | None = None
    #: The provider's own word on retrying, which overrides `kind`.
    should_retry: bool | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    finish: Finish = "stop"
    tokens: Tokens = Tokens()
    failure: Failure | None = None
    #: Dollars, or None when the price is unknown.
    cost: float | None = None
    id: str | None = None
    seconds: float = 0.0
    #: The body as it came, less any key.
    raw: str = field(default="", repr=False)


def estimate_tokens(text: str) -> int:
    """Guess a text's tokens with no tokenizer: four ASCII characters each, more for the rest."""
    if text.isascii():
        return (len(text) + 3) // 4
    extra_bytes = len(text.encode("utf-8", "replace")) - len(text)
    return (len(text) + 3) // 4 + extra_bytes // 3
