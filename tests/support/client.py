"""A small synchronous JSON client. Each thread keeps one connection alive."""

import http.client
import json
import re
import select
import socket
import threading
from contextlib import ExitStack
from dataclasses import dataclass

from proxy.certs.tls import client_context

MERGE_PATCH = "application/merge-patch+json"
_WARNING = re.compile(r'299 - "((?:[^"\\]|\\.)*)"')


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def text(self):
        return self.body.decode()

    @property
    def message(self):
        """The message of a Kubernetes Status."""
        return self.json.get("message", "")

    @property
    def warnings(self):
        headers = ", ".join(self.headers.get_all("Warning", [])).encode("latin-1").decode()
        return [re.sub(r"\\(.)", r"\1", text) for text in _WARNING.findall(headers)]

    def ok(self):
        """The decoded body of a request that must have succeeded."""
        assert 200 <= self.status < 300, f"{self.status}: {self.text[:2000]}"
        return self.json


class Client:
    """Speaks HTTPS if given a `ca`, and expects a certificate for `server_name` or else for `host`.

    `source` is the loopback address to call from.
    """

    def __init__(self, host, port, *, ca=None, server_name=None, headers=None, timeout=60, source=None):
        self.host, self.port, self._source = host, port, source
        self.context = client_context(ca) if ca else None
        self._server_name = server_name or host
        self._headers = headers or {}
        self._timeout = timeout
        self._local = threading.local()
        self._connections = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body):
        return self.request("POST", path, body)

    def put(self, path, body):
        return self.request("PUT", path, body)

    def patch(self, path, body, content_type=MERGE_PATCH):
        return self.request("PATCH", path, body, {"Content-Type": content_type})

    def delete(self, path, body=None):
        return self.request("DELETE", path, body)

    def request(self, method, path, body=None, headers=None):
        """Bytes are sent as they are, and any other body as JSON. A broken connection is an OSError."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **self._headers, **(headers or {})}
        connection = self._connection()
        try:
            connection.request(method, path, body, headers)
            answer = connection.getresponse()
            return Response(answer.status, answer.headers, answer.read())
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise error if isinstance(error, OSError) else ConnectionError(repr(error)) from None

    def close(self):
        for connection in self._connections:
            connection.close()

    def _connection(self):
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPConnection(self.host, self.port)
            self._connections.append(self._local.connection)
        connection = self._local.connection
        if connection.sock and _closed_by_peer(connection.sock):
            connection.close()
        if not connection.sock:
            connection.sock = self._connect()
        return connection

    def _connect(self):
        # Wrapped first: wrapping a socket that its peer has just reset leaks it.
        sock = socket.socket(socket.AF_INET6 if ":" in self.host else socket.AF_INET)
        if self.context:
            sock = self.context.wrap_socket(sock, server_hostname=self._server_name)
        with ExitStack() as on_failure:
            on_failure.enter_context(sock)
            sock.settimeout(self._timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._source:
                sock.bind((self._source, 0))
            sock.connect((self.host, self.port))
            on_failure.pop_all()
        return sock


def _closed_by_peer(idle):
    poll = select.poll()
    poll.register(idle, select.POLLIN)
    return bool(poll.poll(0))
