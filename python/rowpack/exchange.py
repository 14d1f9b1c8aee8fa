"""Requests, replies and the backend that exchanges them, in no provider's dialect."""

import json
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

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
#: What a failure means for the call, its rows and the run:
#:   passing     the same request may work later; its rows are not at fault
#:   fatal       no request can work until the user acts
#:   rejected    the provider will not take this request; a smaller or another one may do
#:   unusable    the model had the request, and what it wrote is no answer
Meaning = Literal["passing", "fatal", "rejected", "unusable"]
MEANINGS: Mapping[str, Meaning] = {
    "rate_limit": "passing",
    "server": "passing",
    "auth": "fatal",
    "quota": "fatal",
    "not_found": "fatal",
    "bad_request": "rejected",
    "context_length": "rejected",
    "refusal": "unusable",
    "bad_output": "unusable",
}
#: The failure code of a request whose batch was rejected as a whole.
BATCH_FAILED = "batch_failed"
#: Output tokens left for thinking when rowpack has to choose a limit.
THINKING_ROOM = 8192
_OVERFLOW_SIGNS = ("context_length", "maximum context", "too many tokens", "context window")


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
    #: GBNF of the whole reply, where it has no schema. The messages describe that form too.
    grammar: str | None = None
    wants_logprobs: bool = False


@dataclass(frozen=True, slots=True)
class Tokens:
    """`input` includes `cached`, `cache_write` and `audio`; `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0
    audio: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
            self.audio + other.audio,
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

    @property
    def meaning(self) -> Meaning:
        return MEANINGS[self.kind]

    @property
    def concerns_rows(self) -> bool:
        """Whether the request's own rows may be the cause, so that other packs may fare better."""
        return self.meaning in ("rejected", "unusable") and self.code != BATCH_FAILED

    @property
    def is_worth_retrying(self) -> bool:
        return self.meaning == "passing" if self.should_retry is None else self.should_retry

    @property
    def is_overflow(self) -> bool:
        """Whether the request was too long for the model, whatever kind the provider gave it."""
        words = f"{self.kind} {self.code} {self.message}".lower()
        return any(sign in words for sign in _OVERFLOW_SIGNS)


class Allowance(NamedTuple):
    """How much of one rate limit is left."""

    #: `requests`, `tokens`, `input` or `output`.
    unit: str
    remaining: float
    limit: float
    #: Seconds until all of it is back.
    reset: float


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
    #: What its headers say of the provider's rate limits.
    allowances: tuple[Allowance, ...] = ()
    #: The request never reached the provider, so it cannot have been billed.
    unsent: bool = False
    #: The backend has learnt from this to write the request differently: ask again at once.
    resend: bool = False
    #: The attempts that came before this one in its call.
    retries: int = 0
    #: The provider took the request and left out a count, so it may bill more than `tokens`.
    lacks_counts: bool = False
    #: The service tier that served it, where it says.
    tier: str | None = None
    #: Each token of the text, with its log probability, if they were asked for.
    logprobs: tuple[tuple[str, float], ...] = field(default=(), repr=False)
    #: The region in which it was served, where it says.
    region: str | None = None

    @classmethod
    def failed(cls, failure: Failure, *, unsent: bool = False) -> "Reply":
        return cls(finish="other", failure=failure, unsent=unsent)

    @property
    def has_tokens(self) -> bool:
        return bool(self.tokens.input or self.tokens.output)

    @property
    def can_be_priced(self) -> bool:
        """Text that came without its counts has an unknown cost, not a small one."""
        return not self.text or (self.has_tokens and not self.lacks_counts)

    @property
    def may_hide_a_charge(self) -> bool:
        """Whether the provider may have done work without our seeing its count."""
        if self.lacks_counts:
            return True
        if self.has_tokens or self.unsent:
            return False
        if (failure := self.failure) is None:
            return self.finish != "refusal"
        # The 5xx statuses here are a gateway's, giving up on a model that may still be running.
        return failure.kind == "bad_output" or failure.status in (None, 200, 502, 504, 524)

    @property
    def thinking_tokens(self) -> int:
        """A reply with no text spent all of its output on thinking, whatever its counts say."""
        return self.tokens.reasoning if self.text else self.tokens.output


@dataclass(frozen=True, slots=True)
class Traits:
    """What planning may assume about a model. None means unknown."""

    context_tokens: int | None = None
    #: The most that one reply may hold: the user's `max_tokens`, or the model's own limit.
    output_tokens: int | None = None
    #: The most rows that `rows_per_prompt="auto"` puts in a request, where the model has a bound.
    most_rows: int | None = None
    #: A small model on this machine's CPU: it is given less to do at a time.
    small: bool = False
    #: The user's own function. We see neither its bill nor the model behind it.
    is_function: bool = False
    #: A fixed number of requests in flight, for a backend that gains nothing from more.
    concurrency: int | None = None
    #: It is known to think before it answers, which no estimate can count.
    thinks: bool = False


class Backend(ABC):
    """A model and the way to reach it. Building one reads no key and touches no network."""

    #: The name that messages show, such as `openai/gpt-6-luna`.
    label: str

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Every setting that shapes an answer, as plain JSON with no key. Stores hash it."""

    def unkeyed_settings(self) -> dict[str, str]:
        """What may shape an answer but is no part of `identity`. It is safe to store and show."""
        return {}

    def access(self) -> Hashable | None:
        """The address and keys, to compare and never to store. None if it may be any model."""
        return None

    @abstractmethod
    def cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        """Dollars for one request's tokens, or None when the price is unknown."""

    @property
    def is_billed(self) -> bool:
        """Whether its tokens count. What a function with no price costs is its calls."""
        return not self.traits.is_function or bool(self.cost(Tokens(1, 1)))

    def most_cost(self, tokens: Tokens, *, batch: bool = False) -> float | None:
        """`cost` at the dearest price that may hold by the time that the request is billed."""
        return self.cost(tokens, batch=batch)

    @property
    def thinking_room(self) -> int:
        """Output tokens to allow for beyond the answer."""
        return THINKING_ROOM

    @property
    def why_no_logprobs(self) -> str | None:
        return f"{self.label} gives none"

    def check_cap(self, max_cost: float) -> None:  # noqa: B027
        """Raise `ConfigurationError` if a setting's cost cannot be bounded by this many dollars."""

    @abstractmethod
    def body(self, request: Request) -> dict[str, Any]:
        """The JSON that `send` would post, less any key."""

    def check(self) -> None:  # noqa: B027
        """Raise `ConfigurationError` if no request could work, as with a missing key."""

    async def open(self) -> None:  # noqa: B027
        """Get ready to send. Not called when a run has nothing to ask."""

    async def meet(self) -> None:  # noqa: B027
        """Follows `open` in a live run: learn what the server says of itself, for `traits`."""

    async def close(self) -> None:  # noqa: B027
        """Let go of what `open` took."""

    @abstractmethod
    async def send(self, request: Request) -> Reply:
        """Make one attempt. A provider's or network's fault is a `Reply` with a `failure`."""


def estimate_tokens(text: str) -> int:
    """Guess a text's tokens with no tokenizer: four ASCII characters each, more for the rest."""
    if text.isascii():
        return (len(text) + 3) // 4
    extra_bytes = len(text.encode("utf-8", "replace")) - len(text)
    return (len(text) + 3) // 4 + extra_bytes // 3


#: JSON as a model reads it, with no spaces and no escapes that cost tokens.
compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=dict).encode
