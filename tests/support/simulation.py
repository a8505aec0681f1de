"""Backends that take their time on a fake clock, behind the real pool."""

import asyncio
import json
import time

from proxy.backend.dialer import Dialer
from proxy.backend.errors import BadAnswerError, RefusedError

HANGS = 1000


class SimulatedBackends:
    """`behave(path, obj)` gives the seconds that a call takes, and then its response, or None for an error.

    `connect_seconds` is how long a handshake takes. With None, connections are refused.
    """

    def __init__(self, monkeypatch, behave):
        self.behave, self.connect_seconds, self.in_flight, self.most_in_flight = behave, 0, 0, 0
        self.paths = []

        async def dial(_, endpoint, deadline, charge):
            if self.connect_seconds is None:
                raise RefusedError("connection refused")
            async with asyncio.timeout(deadline - time.monotonic()):
                await asyncio.sleep(self.connect_seconds)
            return _Connection(self)

        monkeypatch.setattr(Dialer, "dial", dial)


class _Connection:
    def __init__(self, backends):
        self._backends, self.reusable = backends, True

    async def post(self, head, body, deadline, on_data, charge):
        backends, sent = self._backends, json.loads(body)
        backends.paths.append(path := head.split()[1].partition(b"?")[0].decode())
        seconds, response = backends.behave(path, sent["request"]["object"])
        backends.in_flight += 1
        backends.most_in_flight = max(backends.most_in_flight, backends.in_flight)
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                await asyncio.sleep(seconds)
        finally:
            backends.in_flight -= 1
        if response is None:
            raise BadAnswerError("the backend answered with HTTP status 500")
        answer = json.dumps(sent | {"request": None, "response": {"uid": sent["request"]["uid"], **response}})
        on_data(len(answer), len(answer))
        return answer.encode()

    def close(self):
        self.reusable = False
