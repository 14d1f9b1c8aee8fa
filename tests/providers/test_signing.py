"""A key that is a function, headers, keys in odd spellings, and the connection itself."""

import asyncio
import base64
import datetime
import html
import ipaddress
import json
import socket
import ssl
import time
from urllib.parse import quote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from providers.calling import DIALECTS, KEY, call, call_all, request
from providers.jobs import answers, expected, good, job, table
from rowpack import ConfigurationError, Model, RunStopped
from rowpack.providers import http
from rowpack.providers.resolve import resolve
from standins.chat import ChatServer, Error
from standins.server import Response


class Issuer:
    """Gives a new token each time. With a `life` it is a JWT."""

    def __init__(self, life=None):
        self.life, self.given = life, []

    def __call__(self):
        token = f"token-number-{len(self.given):04}"
        if self.life:
            claims = json.dumps({"exp": int(time.time() + self.life)}).encode()
            token = f"eyJ0.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.{token}"
        self.given.append(token)
        return token


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_refused_token_is_renewed_once_for_all_in_flight(dialect, tmp_path):
    def answer(seen):
        if seen.number >= 10 and seen.key == issuer.given[0]:
            return Error(401, f"{seen.key} has expired")
        return good(seen)

    issuer = Issuer()
    with ChatServer(answer, latency=0.01) as server:
        run = job(server, dialect, 2, api_key=issuer).run(table(80), store=tmp_path / "s")
    assert (answers(run), len(issuer.given)) == (expected(80), 2)
    assert not any(b"token-number" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_jwt_is_renewed_before_it_expires(monkeypatch):
    def answer(seen):
        monkeypatch.setattr(time, "time", lambda: start + 1790 * (seen.number + 1))
        return "yes"

    issuer, start = Issuer(life=3600), time.time()
    with ChatServer(answer) as server:
        call_all(Model("m", server.url, api_key=issuer), [request()] * 4, concurrency=1)
    assert [issuer.given.index(seen.key) for seen in server.requests] == [0, 0, 1, 1]


def test_an_async_function():
    async def token():
        return KEY

    with ChatServer(lambda seen: str(seen.key == KEY)) as server:
        assert call(Model("m", server.url, api_key=token)).text == "True"


@pytest.mark.parametrize("function", [Issuer(), lambda: "token-number-same"])
def test_tokens_that_never_work_stop_the_run(function):
    server = ChatServer(lambda seen: Error(401, f"no: {seen.key}"))
    with server, pytest.raises(RunStopped, match="api_key function") as stop:
        job(server, api_key=function).run(table(5))
    assert (stop.value.reason, len(server.requests) <= 4) == ("auth", True)
    assert "token-number" not in str(stop.value)


@pytest.mark.parametrize("function", [lambda: int(KEY), lambda: None, lambda: f"{KEY}\nx: y"])
def test_a_function_that_gives_no_key_sends_nothing(function):
    with ChatServer(good) as server, pytest.raises(RunStopped, match="api_key function") as stop:
        job(server, api_key=function).run(table(5))
    assert not server.calls
    assert KEY not in str(stop.value)


def test_a_function_is_a_key_and_a_preview_does_not_call_it():
    issuer = Issuer()
    with pytest.raises(ConfigurationError, match="unencrypted"):
        Model("m", "http://gpu.example.com/v1", api_key=issuer)
    with ChatServer(good) as server:
        asking = job(server, api_key=issuer)
        asking.preview(table(5))
    assert (issuer.given, "Issuer" in repr(asking.model)) == ([], False)


ODD_KEY = "c2VjcmV0+0123456789/abcdefgh=="
SPELLINGS = [
    lambda key: key.replace("+", "\\u002B").replace("=", "\\u003d").replace("/", "\\/"),
    lambda key: quote(key, safe=""),
    lambda key: quote(quote(key, safe=""), safe=""),
    lambda key: key.replace("/", "&#x2F;").replace("+", "&#43;").replace("=", "&equals;"),
    lambda key: html.escape(key.replace("/", "&#x2F;")),
    lambda key: key.replace("+", "\\\\u002B"),
]


@pytest.mark.parametrize("spell", SPELLINGS)
@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": ODD_KEY},
        {"extra": {"auth": [{"api_key": ODD_KEY}]}},
        {"api_key": lambda: ODD_KEY},
    ],
)
def test_a_key_is_masked_in_any_spelling(spell, settings):
    body = f'{{"error": {{"message": "bad {spell(ODD_KEY)} here"}}}}'
    with ChatServer(lambda seen: Response(400, body)) as server:
        reply = call(Model("m", server.url, **settings))
    assert "bad [key] here" in reply.failure.message
    assert "0123456789" not in reply.raw


def test_a_key_in_extra_is_sent_and_never_shown(tmp_path):
    with ChatServer(good) as server:
        asking = job(server, extra={"api_key": ODD_KEY, "seed": 7})
        asking.run(table(1), store=tmp_path / "s")
        preview = asking.preview(table(1))
    assert not any(b"0123456789" in path.read_bytes() for path in tmp_path.iterdir())
    assert server.requests[0].body["api_key"] == ODD_KEY
    assert "0123456789" not in f"{asking!r} {asking.model!r} {preview} {preview.request}"


def test_a_routing_header_is_noted_beside_the_identity():
    def backend(route, key):
        headers = {"x-portkey-provider": route, "x-api-key": key}
        return resolve(Model("m", "https://gw.example.com/v1", headers=headers))

    first, rekeyed, rerouted = backend("a", "one"), backend("a", "two"), backend("b", "one")
    assert first.identity() == rerouted.identity()
    assert first.unkeyed_settings() == rekeyed.unkeyed_settings() != rerouted.unkeyed_settings()


def test_the_header_flag(rowpack, tmp_path, monkeypatch):
    monkeypatch.setenv("GATE", KEY)
    (tmp_path / "in.csv").write_text("text\nnumber 1\n")
    headers = ["--header", "X-Team: a:b", "--header", "x-gate-auth=Bearer $GATE"]
    with ChatServer(good) as server:
        server.route("GET", "/v1/models", lambda call: Response(200, {"data": []}))
        run = ["run", tmp_path / "in.csv", "-p", "{text}", "-m", "m", "--base-url", server.url]
        assert rowpack(*run, *headers, "-o", tmp_path / "out.csv")[0] == 0
        assert rowpack("models", "--base-url", server.url, *headers)[0] == 0
        for bad in (KEY, "x-gate: $UNSET_GATE", "host: a"):
            assert rowpack(*run, "--header", bad)[0] == 2
    sent = [(each.headers["x-team"], each.headers["x-gate-auth"]) for each in server.calls]
    assert sent == [("a:b", f"Bearer {KEY}")] * 3  # a run reads the list of models too


def test_connections_are_kept_alive(monkeypatch):
    options, set_option = [], socket.socket.setsockopt

    def spy(self, *option):
        options.append(option)
        return set_option(self, *option)

    monkeypatch.setattr(socket.socket, "setsockopt", spy)
    with ChatServer(lambda seen: "yes") as server:
        call(Model("m", server.url))
    assert (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1) in options


def private_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "a firm's proxy")])
    day, host = datetime.timedelta(1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName([host]), False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path.write_bytes(
        signed.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return path


@pytest.mark.parametrize("is_installed", [True, False])
def test_the_systems_certificates_are_trusted(is_installed, tmp_path, monkeypatch):
    """A test cannot install a certificate, so it changes where the system's are read from."""

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(Response(200, "hello").encode())
        writer.close()

    async def main():
        async with await asyncio.start_server(answer, "127.0.0.1", ssl=context) as server:
            url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with http.HttpSession(url) as session:
                return (await session.request("GET", "/")).text

    context, path = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), private_certificate(tmp_path / "pem")
    context.load_cert_chain(path)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(http, "_ssl_context", http._ssl_context.__wrapped__)
    if is_installed:
        monkeypatch.setattr(
            ssl.SSLContext, "set_default_verify_paths", lambda c: c.load_verify_locations(path)
        )
        assert asyncio.run(main()) == "hello"
    else:
        with pytest.raises(http.TransportError, match="SSL_CERT_FILE"):
            asyncio.run(main())
