"""The HTTP response that carries a review's answer."""

from aiohttp import web

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"


class Answer(web.StreamResponse):
    """A 200 with a JSON body, on a connection that stays open.

    Its head is always the same but for the length. Having `web.Response` work that out each time is a
    tenth of a review's cost.
    """

    keep_alive = True

    def __init__(self, body: bytes) -> None:
        super().__init__()
        self._bytes = _HEAD % (len(body), body)

    async def prepare(self, request: web.BaseRequest) -> None:
        await request.writer.write(self._bytes)

    async def write_eof(self, data: object = b"") -> None:
        """All has been written."""
