"""Why a model stopped, in any provider's words: gateways pass them on in another's dialect."""

from typing import Any

from rowpack.exchange import Failure, Finish
from rowpack.providers.dialects.common import string

_WORDS: dict[Finish, str] = {
    "stop": "stop eos eos_token end_turn stop_sequence complete completed",
    "length": "length model_length max_tokens model_context_window_exceeded repetition "
    "continuation",
    "refusal": "refusal content_filter content_filtered guardrail_intervened sensitive safety "
    "recitation blocklist prohibited_content spii model_armor escalation language",
}
_FINISHES = {word: finish for finish, words in _WORDS.items() for word in words.split()}
_FAULTS = (
    *("error", "insufficient_system_resource", "abort", "network_error"),
    *("other", "malformed_response", "malformed_function_call", "unexpected_tool_call"),
)
_NO_REASON = ("", "null", "finish_reason_unspecified")


def read_ending(given: Any) -> tuple[Finish, Failure | None]:
    """A reply that gives no reason is taken as it is. One with an unknown reason is no answer."""
    reason = string(given)
    word = reason.lower()
    if word in _FINISHES or word in _NO_REASON:
        return _FINISHES.get(word, "other"), None
    message = f"the model stopped with {reason}"
    if word in _FAULTS:
        return "other", Failure("server", message, 200, reason)
    return "other", Failure("bad_output", f"{message}, so its reply may not be whole", 200, reason)
