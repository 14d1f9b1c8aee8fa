"""The providers' own SDKs as judges of a request's body."""

from collections.abc import Iterable, Mapping

from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from google.genai import types as genai
from groq.types.chat.completion_create_params import CompletionCreateParams as GroqParams
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

JUDGES = {
    "openai": TypeAdapter(CompletionCreateParamsNonStreaming),
    "groq": TypeAdapter(GroqParams),
    "anthropic": TypeAdapter(MessageCreateParamsNonStreaming),
}


def unrolled(value):
    """pydantic checks an Iterable field only as it is read."""
    if isinstance(value, Mapping):
        return {key: unrolled(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [unrolled(item) for item in value]
    return value


def judge(provider, body):
    if provider != "gemini":
        # Fields that the SDK does not know are dropped, and so fail the comparison.
        assert unrolled(JUDGES[provider].validate_python(body)) == body
        return
    assert body.keys() <= {"contents", "systemInstruction", "generationConfig"}
    for content in [*body["contents"], body.get("systemInstruction", {})]:
        genai.Content.model_validate(content)
    assert {content["role"] for content in body["contents"]} <= {"user", "model"}
    genai.GenerationConfig.model_validate(body.get("generationConfig", {}))
