"""One HTTP/1.1 connection to a backend.

A review needs a POST to one address and no more: no cookie, no proxy and no other host. Leaving those out is
what makes a backend harmless, and it takes less processor time than a general client.
"""

import asyncio
import math
import time
import zlib
from collections.abc import Callable
from typing import cast

import httptools

from proxy.backend.errors import BadAnswerError, HandshakeError, StatusError
from proxy.budgets.errors import BusyError, LimitError
from proxy.budgets.stopwatch import Charge
from proxy.certs import tls

# Up to one TLS record, head and body go out together. Beyond it the body is not worth copying.
_JOIN_BELOW = 16 * 1024
# What decrypting costs. That happens before we see the bytes, so it cannot be timed.
_SECONDS_PER_BYTE = 2e-9
_CLOSED = "the backend closed the connection without an answer"
_HEADERS_READ = {b"content-length", b"transfer-encoding", b"content-encoding", b"retry-after", b"location"}
# An answer is inflated in pieces, so that the limit on its size stops it in time.
_INFLATE_BYTES = 256 * 1024


# Told the size of each piece of an answer, and of all of it so far. It may end the call by raising.
OnData = Callable[[int, int], None]


class UnansweredError(BadAnswerError):
    """The connection closed before any byte of an answer."""


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport
    _parser: httptools.HttpResponseParser

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = self._deadline = math.inf
        self._answer: asyncio.Future[bytes] | None = None
        self._on_data: OnData | None = None
        self._body = bytearray()
        self._received = 0
        self._charge: Charge | None = None
        self._headers: dict[bytes, bytes] = {}
        self._in_body = self.reusable = False

    def peer_certificates(self) -> list[bytes]:
        if self._transport.is_closing():
            raise HandshakeError(_CLOSED)
        return tls.presented_chain(self._transport.get_extra_info("ssl_object"))

    async def post(self, head: bytes, body: bytes, deadline: float, on_data: OnData, charge: Charge) -> bytes:
        """The body of a successful answer. Raises CallError, what `on_data` raises, or TimeoutError."""
        self._received = 0
        if self._transport.is_closing():
            raise UnansweredError(_CLOSED)
        # Not in a local: through its exception, the future would keep `body` alive.
        self._answer = self._loop.create_future()
        self._on_data, self._charge, self.reusable = on_data, charge, False
        self._deadline = deadline
        if deadline < self._alarm_at:
            self._set_alarm()
        try:
            if len(body) < _JOIN_BELOW:
                self._transport.write(head + body)
            else:
                self._transport.writelines((head, body))
            answer = await self._answer
            if self._headers.get(b"content-encoding", b"").strip().lower() == b"gzip":
                return self._inflated(answer, on_data)
            return answer
        except Exception:
            self.reusable = False
            raise
        finally:
            self._answer = self._on_data = self._charge = None
            self._headers.clear()
            self._body.clear()
            # A backend that answers without reading would pile our requests up in the write buffer.
            if not self.reusable or self._transport.get_write_buffer_size():
                self.close()

    def close(self) -> None:
        """Without TLS's closing handshake, which a backend could drag out."""
        self.reusable = False
        if not self._transport.is_closing():
            self._transport.pause_reading()  # Or aiofastnet reads on until its buffer is full, and complains.
        self._transport.abort()

    def say_goodbye(self) -> None:
        """With the closing handshake. Many servers log a reset as an error."""
        self._transport.close()

    def _inflated(self, data: bytes, on_data: OnData) -> bytes:
        """For a backend that compresses though it was asked not to. The API server always asks for gzip."""
        inflater, body = zlib.decompressobj(wbits=31), bytearray()
        try:
            while piece := inflater.decompress(data, _INFLATE_BYTES):
                on_data(len(piece), len(body) + len(piece))
                body += piece
                data = inflater.unconsumed_tail
        except zlib.error:
            raise BadAnswerError("the compressed answer is damaged") from None
        if not inflater.eof or inflater.unused_data:
            raise BadAnswerError("the compressed answer is not one whole gzip stream")
        return bytes(body)

    def _fail(self, error: BaseException | type[BaseException]) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(error)
        self.close()

    def _set_alarm(self) -> None:
        """A timer for each call is costly. This one stays set, and looks at the call then in flight."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm_at = self._deadline
        self._alarm = self._loop.call_later(max(self._deadline - time.monotonic(), 0.001), self._on_alarm)

    def _on_alarm(self) -> None:
        self._alarm, self._alarm_at = None, math.inf
        if self._answer is None:
            return
        if time.monotonic() < self._deadline:
            self._set_alarm()
        else:
            self._fail(TimeoutError)

    # asyncio calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpResponseParser(self)
        # Go's client takes these. They endanger only a proxy that passes the framing on.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def data_received(self, data: bytes) -> None:
        if not (self._answer and self._on_data and self._charge) or self._answer.done():
            self.close()
            return
        self._received += len(data)
        started = time.thread_time()
        try:
            self._on_data(len(data), self._received)
            self._parser.feed_data(data)
        except (BusyError, LimitError) as error:
            self._fail(error)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(BadAnswerError("the answer is not HTTP/1.1"))
        self._charge(time.thread_time() - started + len(data) * _SECONDS_PER_BYTE)

    def connection_lost(self, exc: Exception | None) -> None:
        self.reusable = False
        del self._parser  # It refers back to us, and that cycle would keep the TLS state until a collection.
        if self._alarm:
            self._alarm.cancel()
        if self._answer is None or self._answer.done():
            return
        has_length = b"content-length" in self._headers or b"transfer-encoding" in self._headers
        if self._in_body and not has_length:  # Such an answer ends by closing.
            self._answer.set_result(bytes(self._body))
        elif self._received:
            self._answer.set_exception(BadAnswerError("the backend closed the connection in mid-answer"))
        else:
            self._answer.set_exception(UnansweredError(_CLOSED))

    # The parser calls these.

    def on_message_begin(self) -> None:
        self.reusable = False
        if self._answer and not self._answer.done():  # What follows the answer must not change its reading.
            self._headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) in _HEADERS_READ:
            self._headers.setdefault(name, value)

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self._in_body = status >= 200
        if status > 206:  # The API server's client takes 200 to 206 as success.
            retry_after, location = (self._headers.get(each, b"") for each in (b"retry-after", b"location"))
            self._fail(StatusError(status, retry_after.strip(), location.strip()))

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        if self._in_body and self._answer and not self._answer.done():
            self._in_body = False
            self.reusable = self._parser.should_keep_alive()
            self._answer.set_result(bytes(self._body))
