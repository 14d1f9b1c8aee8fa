"""Putting a key on a provider's requests, and getting a new token when one runs out."""

import asyncio
import base64
import inspect
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rowpack.errors import ConfigurationError
from rowpack.providers.dialects import DIALECTS
from rowpack.providers.dialects.common import count, mapping
from rowpack.providers.http import HttpSession, Response, parse_json
from rowpack.providers.keys import Key, is_sendable
from rowpack.providers.masking import Masker, values_to_mask
from rowpack.providers.registry import Provider

# A token is renewed this long before it expires, or half way there if it has less to live.
_EARLY_SECONDS = 60.0
# A slow reply can still quote a token that has been replaced.
_TOKENS_MASKED = 16
_MOST_RENEWALS = 3
# How the access tokens of Entra and of Google begin.
_TOKEN_STARTS = ("eyJ", "ya29.")


class KeyFunctionFailed(ConfigurationError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the api_key function {what}; call it yourself to see why", "api_key")


def open_session(
    provider: Provider,
    key: Key,
    *,
    headers: Mapping[str, str] | None = None,
    secrets: Iterable[str] = (),
    timeout: float = 60.0,
) -> HttpSession:
    def sign(value: str | None) -> dict[str, str]:
        return _auth_headers(provider, key, value) | dict(headers or {})

    base_url, secrets = provider.located().base_url, [*secrets, *values_to_mask(headers)]
    if key.function:
        return _RenewingSession(base_url, key.function, sign, secrets, timeout)
    secrets = [*secrets, *filter(None, [key.value])]
    return HttpSession(base_url, sign(key.value), secrets=secrets, timeout=timeout)


def _auth_headers(provider: Provider, key: Key, value: str | None) -> dict[str, str]:
    dialect = DIALECTS[provider.dialect or "openai"]
    if value is None:
        return dialect.auth_headers(None)
    looks_like_token = value.startswith(_TOKEN_STARTS)
    if provider.key_header is None:
        is_bearer = provider.bearer or (key.function is not None and looks_like_token)
        if not is_bearer:
            return dialect.auth_headers(value)
    elif not (key.function or looks_like_token or key.source.endswith("_TOKEN")):
        return {provider.key_header: value}
    return dialect.auth_headers(None) | {"authorization": f"Bearer {value}"}


class _RenewingSession(HttpSession):
    """Its key comes from a function, which many requests at once call only once."""

    def __init__(
        self,
        base_url: str,
        function: Callable[[], Any],
        sign: Callable[[str], dict[str, str]],
        secrets: list[str],
        timeout: float,
    ) -> None:
        super().__init__(base_url, secrets=secrets, timeout=timeout)
        self._function, self._sign, self._secrets = function, sign, secrets
        self._tokens: deque[str] = deque(maxlen=_TOKENS_MASKED)
        self._renew_at = -math.inf
        self._renewals = 0
        self._renewing = asyncio.Lock()

    async def request(self, method: str, target: str, **options: Any) -> Response:
        """Raises `KeyFunctionFailed` before anything that could be billed is sent."""
        if time.time() >= self._renew_at:
            await self._renew(self._renewals)
        own = options.pop("headers", None) or {}
        for turn in range(_MOST_RENEWALS + 1):
            token, renewals = self._tokens[-1], self._renewals
            headers = {**self._sign(token), **own}
            response = await super().request(method, target, headers=headers, **options)
            if response.status not in (401, 403) or turn == _MOST_RENEWALS:
                break
            await self._renew(renewals)
            if self._tokens[-1] == token:
                break
        return response

    async def _renew(self, renewals_seen: int) -> None:
        async with self._renewing:
            if self._renewals != renewals_seen:
                return
            token = await self._call_function()
            self._renewals += 1
            if not self._tokens or token != self._tokens[-1]:
                self._tokens.append(token)
                self.masker = Masker([*self._secrets, *self._tokens])
            left = _seconds_left(token)
            self._renew_at = time.time() + max(left - _EARLY_SECONDS, left / 2)

    async def _call_function(self) -> str:
        try:
            async with asyncio.timeout(self.timeout):
                token = await asyncio.to_thread(self._function)
                token = await token if inspect.isawaitable(token) else token
        except Exception as error:
            # Its own words may hold the secret that it signs in with.
            raise KeyFunctionFailed(f"failed with {type(error).__name__}") from None
        if not isinstance(token, str) or not is_sendable(token):
            raise KeyFunctionFailed("must return a key as text with no spaces, and did not")
        return token.strip()


def _seconds_left(token: str) -> float:
    """A JWT says when it expires. Any other token is good until it is refused."""
    try:
        claims = parse_json(base64.urlsafe_b64decode(token.split(".")[1] + "==").decode())
    except (IndexError, ValueError):
        return math.inf
    return (count(mapping(claims).get("exp")) or math.inf) - time.time()
