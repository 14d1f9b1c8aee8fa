"""HTTP to one origin: many requests at once, bounded in time and size, with its key."""

import asyncio
import json as json_module
import os
import socket
import ssl
import sys
import urllib.request
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Self

import httpx

from rowpack.errors import ConfigurationError, ProviderError
from rowpack.providers.addresses import is_encrypted_or_local, is_loopback, split_url
from rowpack.providers.masking import Masker

MAX_REPLY_BYTES = 16 * 2**20
_CONNECT_SECONDS = 20.0
_MOST_REDIRECTS = 5
# A firewall drops a connection that is silent for a few minutes, as it is while a model thinks.
# macOS calls the idle time TCP_KEEPALIVE.
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), 60)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL")
    if hasattr(socket, name)
]
_PLAIN_HEADERS = {"user-agent": "rowpack", "accept": "application/json", "accept-encoding": "gzip"}
_encode = json_module.JSONEncoder(separators=(",", ":")).encode

Sink = Callable[[bytes], object]


class TransportError(ProviderError):
    """No whole reply came. `sent` is False if the request surely never reached the server."""

    def __init__(
        self,
        message: str,
        kind: Literal["timeout", "connection", "too_large"] = "connection",
        sent: bool = True,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.sent = sent


@dataclass(slots=True, repr=False)
class Response:
    status: int
    #: Names are in lower case.
    headers: dict[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.body.decode("utf-8", "replace").removeprefix("\ufeff")

    def json(self) -> Any:
        """The parsed body, or None if it is not JSON."""
        return parse_json(self.text)


def parse_json(text: str) -> Any:
    try:
        return json_module.loads(text)
    except (ValueError, RecursionError):
        return None


class HttpSession:
    """Requests to one base URL, each carrying `headers`, which no other origin ever sees.

    One httpx pool scans all its connections for every request, which at 256 in flight costs ten
    times the CPU. So each request in flight borrows a transport of its own, with one connection.
    """

    def __init__(
        self,
        base_url: str,
        headers: Mapping[str, str] | None = None,
        *,
        secrets: Iterable[str] = (),
        timeout: float = 600.0,
    ) -> None:
        self.origin, path = split_url(base_url)
        self.base_url = self.origin + path
        self._headers = _PLAIN_HEADERS | {k.lower(): v for k, v in (headers or {}).items()}
        self.masker = Masker(secrets)
        self.timeout = timeout
        self._proxy = _proxy_for(self.origin)
        self._idle: list[httpx.AsyncBaseTransport] = []

    def mask(self, text: str, *, is_answer: bool = False) -> str:
        return self.masker.mask(text, is_answer=is_answer)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def request(
        self,
        method: str,
        target: str,
        *,
        params: Mapping[str, Any] | None = None,
        json: Any = None,
        content: bytes | AsyncIterable[bytes] | None = None,
        data: Mapping[str, Any] | None = None,
        files: Any = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        max_bytes: int = MAX_REPLY_BYTES,
        sink: Sink | None = None,
        follow: bool = True,
    ) -> Response:
        """Call a path under the base URL, or a whole URL on the same origin.

        `timeout` bounds the whole exchange. With a `sink`, which is handed a 2xx body piece by
        piece whatever its size, it bounds each read instead.
        """
        url = self._locate(target)
        seconds = timeout or self.timeout
        fields = dict(self._headers)
        if json is not None:
            content = _encode(json).encode("ascii")
            fields["content-type"] = "application/json"
        if headers:
            fields.update((name.lower(), value) for name, value in headers.items())
        waits = {"connect": min(seconds / 2, _CONNECT_SECONDS), "read": seconds if sink else None}
        request = httpx.Request(
            method,
            url.copy_merge_params(params) if params else url,
            headers=fields,
            content=content,
            data=data,
            files=files,
            extensions={"timeout": waits},
        )
        try:
            async with asyncio.timeout(None if sink else seconds):
                for _ in range(_MOST_REDIRECTS + 1):
                    response = await self._exchange(request, max_bytes, sink)
                    onward = self._redirect(request, response) if follow else None
                    if onward is None:
                        break
                    request = onward
                return response
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            why = self.mask(str(error)) or "timed out"
            if "CERTIFICATE_VERIFY_FAILED" in why:
                why += "; to trust a private authority, put its certificate in SSL_CERT_FILE"
            raise TransportError(f"cannot connect to {self.origin}: {why}", sent=False) from None
        except (TimeoutError, httpx.TimeoutException):
            message = f"{self.origin} did not answer within {seconds:g} s"
            raise TransportError(message, "timeout") from None
        except (httpx.HTTPError, httpx.StreamError, ssl.SSLError) as error:
            # The error's own text may quote what the server sent.
            message = f"the connection to {self.origin} broke ({type(error).__name__})"
            raise TransportError(message) from None

    def _locate(self, target: str) -> httpx.URL:
        is_path = target.startswith("/")
        try:
            url = _parse_url(self.base_url + target if is_path else target)
            if is_path or (_origin(url) == self.origin and not url.userinfo):
                return url
        except (httpx.InvalidURL, ValueError):
            pass
        raise ProviderError(f"refused to send the key to an address that is not on {self.origin}")

    async def _exchange(
        self, request: httpx.Request, max_bytes: int, sink: Sink | None
    ) -> Response:
        origin = _origin(request.url)
        if origin != self.origin:
            async with _new_transport(origin, _proxy_for(origin)) as transport:
                return await _read(await transport.handle_async_request(request), max_bytes, sink)
        transport = self._idle.pop() if self._idle else _new_transport(origin, self._proxy)
        try:
            return await _read(await transport.handle_async_request(request), max_bytes, sink)
        finally:
            self._idle.append(transport)

    def _redirect(self, request: httpx.Request, response: Response) -> httpx.Request | None:
        """The next request, if this reply is a redirect that is safe to follow."""
        if response.status not in (301, 302, 303, 307, 308) or "location" not in response.headers:
            return None
        try:
            url = request.url.join(response.headers["location"])
            origin = split_url(_origin(url))[0]
        except (httpx.InvalidURL, ValueError):
            return None
        is_same_origin = origin == self.origin == _origin(request.url)
        if is_same_origin and (request.method == "GET" or response.status in (307, 308)):
            return httpx.Request(
                request.method,
                url,
                headers=request.headers,
                stream=request.stream,
                extensions=request.extensions,
            )
        # A download may move to another host. A body, which holds the user's rows, may not.
        is_inward = is_loopback(origin) and not is_loopback(self.origin)
        if request.method == "GET" and is_encrypted_or_local(origin) and not is_inward:
            return httpx.Request("GET", url, headers=_PLAIN_HEADERS, extensions=request.extensions)
        return None


async def _read(reply: httpx.Response, max_bytes: int, sink: Sink | None) -> Response:
    pieces: list[bytes] = []
    size = 0
    try:
        # One layer of gzip bounds what a piece can swell to before it is counted.
        if reply.headers.get("content-encoding", "").lower() not in ("", "identity", "gzip"):
            raise TransportError("the reply is in an encoding that was not asked for")
        async for piece in reply.aiter_bytes():
            if sink and reply.is_success:
                sink(piece)
                continue
            size += len(piece)
            if size > max_bytes:
                raise TransportError(f"the reply is larger than {max_bytes:,} bytes", "too_large")
            pieces.append(piece)
    finally:
        await reply.aclose()
    headers = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in reply.headers.raw}
    return Response(reply.status_code, headers, b"".join(pieces))


_parse_url = lru_cache(maxsize=32)(httpx.URL)


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode('ascii')}"


def _proxy_for(origin: str) -> str | None:
    """The proxy that the environment sets for an origin. Loopback never goes through one."""
    if is_loopback(origin):
        return None
    scheme, _, host = origin.partition("://")
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _new_transport(origin: str, proxy: str | None) -> httpx.AsyncBaseTransport:
    trust = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    limits = httpx.Limits(max_connections=1, keepalive_expiry=30.0)
    try:
        context = _ssl_context(trust if origin.startswith("https") else None)
        return httpx.AsyncHTTPTransport(
            verify=context, limits=limits, proxy=proxy, socket_options=_KEEP_ALIVE
        )
    except OSError:
        raise ConfigurationError("cannot load the certificates in SSL_CERT_FILE") from None
    except (ImportError, ValueError, httpx.InvalidURL):
        raise ConfigurationError(
            "cannot use the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY; a SOCKS proxy needs "
            "`pip install httpx[socks]`"
        ) from None


@lru_cache(maxsize=4)
def _ssl_context(trust: tuple[str | None, str | None] | None) -> ssl.SSLContext:
    """Loading certificates is slow, so it is done once, and not at all for plain http."""
    if trust is None:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if any(trust):
        return httpx.create_ssl_context()
    if sys.platform == "darwin":
        # Python cannot read the keychain. Elsewhere this library reloads the roots per connection.
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context
