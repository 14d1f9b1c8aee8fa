"""A real HTTP server on loopback, with a thread for each kept-alive connection."""

import contextlib
import json
import re
import socket
import socketserver
import threading
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, unquote, urlsplit

#: Return this from a handler to drop the connection with no reply.
HANG_UP = object()


@dataclass
class Call:
    method: str
    path: str
    query: dict
    #: Names are in lower case.
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    status: int = 200
    #: Bytes and text go as they are, anything else as JSON.
    body: object = b""
    headers: dict = field(default_factory=dict)

    def encode(self):
        body = self.body if isinstance(self.body, bytes | str) else json.dumps(self.body)
        body = body.encode() if isinstance(body, str) else body
        headers = {"content-type": "application/json", "content-length": len(body)}
        headers.update((name.lower(), value) for name, value in self.headers.items())
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {self.status} Status\r\n{lines}\r\n".encode() + body


class Server:
    """Serves its routes inside a `with` block. A handler's exception is raised when that ends."""

    def __init__(self):
        self.calls = []
        self.connections = 0
        self.lock = threading.RLock()
        self._routes = []
        self._open = set()
        self._faults = []

    def route(self, method, pattern, handler):
        """Answer with `handler(call, *groups)` where the whole path matches. Later routes win."""
        self._routes.insert(0, (method, re.compile(pattern), handler))
        return self

    def __enter__(self):
        self._listener = _Listener(("127.0.0.1", 0), lambda peer, *_: self._converse(peer))
        self.origin = f"http://127.0.0.1:{self._listener.server_address[1]}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, kind, error, traceback):
        self._listener.shutdown()
        self._listener.server_close()
        for peer in list(self._open):
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)
        if self._faults:
            raise self._faults[0]

    def _converse(self, peer):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self.lock:
            self.connections += 1
            self._open.add(peer)
        with contextlib.suppress(OSError), peer.makefile("rb") as stream:
            while call := _read_call(stream):
                self.calls.append(call)
                response = self._respond(call)
                if response is HANG_UP:
                    break
                peer.sendall(response.encode())
        self._open.discard(peer)

    def _respond(self, call):
        for method, pattern, handler in self._routes:
            if method == call.method and (match := pattern.fullmatch(call.path)):
                try:
                    return handler(call, *match.groups())
                except Exception as error:
                    self._faults.append(error)
                    return Response(400, {"error": {"message": f"stand-in fault: {error!r}"}})
        return Response(404, {"error": {"message": f"no route for {call.method} {call.path}"}})


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


def _read_call(stream):
    """The next request, or None once the client has gone."""
    start = stream.readline().decode("latin-1").split()
    if len(start) != 3:
        return None
    headers = {}
    while line := stream.readline().decode("latin-1").strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    if headers.get("transfer-encoding") == "chunked":
        chunks = []
        while size := int(stream.readline().strip() or b"0", 16):
            chunks.append(stream.read(size + 2)[:-2])
        stream.readline()
        body = b"".join(chunks)
    else:
        size = int(headers.get("content-length", 0))
        body = stream.read(size)
        if len(body) < size:
            return None
    url = urlsplit(start[1])
    return Call(start[0], unquote(url.path), dict(parse_qsl(url.query)), headers, body)


def point_at(monkeypatch, name, server):
    """Move a registered provider onto a stand-in for one test, keeping its path."""
    from rowpack.providers.registry import PROVIDERS

    provider = PROVIDERS[name]
    if provider.locate:
        moved = replace(
            provider, locate=lambda path: server.origin + path.format(project="p", location="l")
        )
    else:
        moved = replace(provider, base_url=server.origin + urlsplit(provider.base_url).path)
    monkeypatch.setitem(PROVIDERS, name, moved)
