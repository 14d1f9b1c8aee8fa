"""Prompts and replies that a server cuts short without saying so."""

import re
from dataclasses import replace

from rowpack.exchange import Failure, Reply, Request, estimate_tokens
from rowpack.providers.dialects.common import attached_text

# No context is so short, so a lower count is a placeholder, or leaves out what was cached.
_LEAST_CUT_PROMPT = 256
# Any tokenizer needs about a token or more for each of these, in any script.
_PIECE = re.compile(r"[\u2e80-\ud7af]{1,2}|[^\W_]{1,10}")
_CURE = (
    "Give the server a larger context and say so with context_tokens (--context-tokens), or cut "
    'rows to fit with too_long="truncate" (--too-long truncate).'
)


def overflow(request: Request, context: int | None) -> Failure | None:
    """The failure of a request that is longer than the context that its server is said to have."""
    if context is None:
        return None
    files = (attached_text(file) or "" for each in request.messages for file in each.attachments)
    tokens = sum(map(estimate_tokens, [*(each.text for each in request.messages), *files]))
    if tokens <= context:
        return None
    message = f"About {tokens:,} tokens do not fit a context of {context:,}. {_CURE}"
    return Failure("context_length", message)


def with_cuts_marked(
    reply: Reply, request: Request, limit: int | None, context: int | None
) -> Reply:
    """A reply, as its counts show it to be. `limit` is the output limit that was sent."""
    if reply.failure or reply.finish == "refusal":
        return reply
    tokens = reply.tokens
    fills_context = context is not None and context - 1 <= tokens.input <= context
    if fills_context or _was_read_in_part(request, reply):
        message = f"The server read only {tokens.input:,} tokens of a longer prompt. {_CURE}"
        return replace(reply, text="", finish="other", failure=Failure("context_length", message))
    # Some providers count thinking against the limit, and some do not.
    is_full = limit and (tokens.output == limit or tokens.output - tokens.reasoning >= limit)
    return replace(reply, finish="length") if is_full else reply


def _was_read_in_part(request: Request, reply: Reply) -> bool:
    read = reply.tokens.input
    # A count that is all cached may be one to which the provider means the cached to be added.
    if read < _LEAST_CUT_PROMPT or reply.tokens.cached == read:
        return False
    whole = " ".join(each.text for each in request.messages)
    if not _is_far_too_few(read, whole):
        return False
    # Some servers leave a cached start out of their count, and do not say so.
    own = " ".join(each.text[each.shared :] for each in request.messages)
    return _is_far_too_few(read, own) or read > 2 * estimate_tokens(own) + _LEAST_CUT_PROMPT


def _is_far_too_few(tokens: int, text: str) -> bool:
    """The estimate is quick, but runs high for padding and for many scripts."""
    return 2 * tokens < estimate_tokens(text) and 2 * tokens < _PIECE.subn("", text)[1]
