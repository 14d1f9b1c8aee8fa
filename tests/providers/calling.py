"""Short ways to put requests through a real client."""

import asyncio

from rowpack.exchange import Message, Request
from rowpack.providers.client import ModelClient
from rowpack.providers.resolve import resolve

KEY = "sk-test-0123456789abcdef"
OTHER_KEY = "sk-other-0123456789abcdef"
DIALECTS = ["openai", "anthropic", "gemini"]
AT_ONCE = {"retry-after": "0"}
LABEL = {
    "type": "object",
    "properties": {"label": {"enum": ["yes", "no"]}},
    "required": ["label"],
}


def request(text="Answer in JSON.", **options):
    return Request((Message("user", text),), **options)


def call_all(model, requests, **options):
    """Replies in order, with errors as values."""

    async def main():
        async with ModelClient(resolve(model), **options) as client:
            return await asyncio.gather(*map(client.call, requests), return_exceptions=True)

    return asyncio.run(main())


def call(model, one=None, **options):
    [reply] = call_all(model, [one or request()], **options)
    if isinstance(reply, BaseException):
        raise reply
    return reply
