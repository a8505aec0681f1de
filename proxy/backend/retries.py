"""The HTTP errors after which the API server's client sends a review again, and so the proxy does too."""

import asyncio
import re
import time

from proxy.backend.errors import BadAnswerError, StatusError
from proxy.routing.table import Endpoint

MAX_RETRIES = 10  # As client-go.
_WHOLE_SECONDS = re.compile(rb"[-+]?[0-9]{1,18}")


class Retries:
    """Those of one call. `head` is the request's head to send next."""

    def __init__(self, head: bytes, endpoint: Endpoint) -> None:
        self.head = head
        self._endpoint = endpoint
        self._count = 0
        self._redirected = False

    async def wait_after(self, error: StatusError, deadline: float) -> None:
        """Returns when it is time to send again. Otherwise it raises CallError."""
        if error.status in (307, 308):
            self._follow(error)
            return
        if not ((error.status == 429 or error.status >= 500) and _WHOLE_SECONDS.fullmatch(error.retry_after)):
            raise BadAnswerError(error.cause)
        self._count += 1
        if self._count > MAX_RETRIES:
            raise BadAnswerError(f"{error.cause}, after {MAX_RETRIES} retries")
        seconds = max(int(error.retry_after), 0)
        if time.monotonic() + seconds >= deadline:
            raise BadAnswerError(f"{error.cause}, and its Retry-After of {seconds} s is past the timeout")
        await asyncio.sleep(seconds)

    def _follow(self, error: StatusError) -> None:
        """Only to the same path with or without a last slash, as web frameworks ask. Nothing of `Location`
        is sent on, so a redirect reaches nothing that the route does not name."""
        path, _, rest = self.head.removeprefix(b"POST ").partition(b"?")
        other = path.removesuffix(b"/") if path.endswith(b"/") else path + b"/"
        host, port = self._endpoint.hostname.encode(), self._endpoint.port
        origins = [b"", b"https://%b:%d" % (host, port), *([b"https://" + host] if port == 443 else [])]
        target = error.location.partition(b"?")[0]
        if self._redirected or not other or target not in [origin + other for origin in origins]:
            raise BadAnswerError(error.cause)
        self._redirected, self.head = True, b"POST %b?%b" % (other, rest)
