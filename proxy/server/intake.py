"""Receiving a review, at the cost of its namespace.

A large review names its namespace in its first bytes. So it is counted against that namespace's budget before
the rest arrives, and one that is over a limit still gets a verdict: an HTTP error would leave the decision to
the entry's failurePolicy, which may be `Ignore`.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import NamedTuple

from aiohttp import web

from proxy.budgets import stopwatch
from proxy.budgets.budget import Budgets, Claim
from proxy.budgets.errors import BusyError, LimitError
from proxy.dispatch.errors import NoAnswer, TooLargeError, bare
from proxy.model import admission
from proxy.model.admission import SMALL_REVIEW_BYTES
from proxy.routing.policy import MIB

# The API server takes an object of 3 MiB, and writes `<` as six bytes. Two such, and room for the rest.
MAX_BODY_BYTES = 40 * MIB
# A longer body is read and dropped, so that the API server gets its verdict. None sends this much.
MAX_DROPPED_BYTES = 1024 * MIB
# The longest that the API server waits for any webhook.
MAX_SECONDS = 30
_TOO_LARGE = f"the review is larger than {MAX_BODY_BYTES} bytes"


class NoVerdictError(Exception):
    """The request gets an HTTP error, and no verdict."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class TurnedAway(NamedTuple):
    """A review whose objects were dropped, and why."""

    envelope: admission.Review
    error: NoAnswer


class Intake:
    def __init__(self, budgets: Budgets) -> None:
        self._budgets = budgets

    async def admission_review(
        self, request: web.BaseRequest, deadline: float
    ) -> admission.Review | TurnedAway:
        """Raises MalformedError or NoVerdictError."""
        content = request.content
        if content.is_eof() and content.total_bytes <= SMALL_REVIEW_BYTES:  # It came with its headers.
            return admission.Review(content.read_nowait())
        async with _receiving(request) as start:
            if content.at_eof() and len(start) <= SMALL_REVIEW_BYTES:
                return admission.Review(start)
            envelope = admission.envelope(start[:SMALL_REVIEW_BYTES])
            try:
                with Claim(
                    self._budgets.of(envelope.request.namespace if envelope else ""), deadline
                ) as claim:
                    return await stopwatch.measure(_read_review(request, start, claim), claim.charge)
            except (BusyError, LimitError) as error:
                if envelope is None:
                    raise
                turned_away = TurnedAway(envelope, bare(error))
            await _drop_rest(request)
            return turned_away

    async def body(self, request: web.BaseRequest, deadline: float) -> bytes:
        """For a review that belongs to no one namespace. Raises NoVerdictError."""
        async with _receiving(request) as start:
            if request.content.at_eof() and len(start) <= SMALL_REVIEW_BYTES:
                return start
            with Claim(self._budgets.of(""), deadline) as claim:
                return await _read_rest(request, start, claim)


@asynccontextmanager
async def _receiving(request: web.BaseRequest) -> AsyncIterator[bytes]:
    """Yields the whole of a small body, or else its start. The block may read the rest."""
    if (request.content_length or 0) > MAX_DROPPED_BYTES:
        raise NoVerdictError(413, _TOO_LARGE)
    if request.headers.get("Expect") == "100-continue":  # curl waits for this before a large body.
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    try:
        async with asyncio.timeout(None if request.content.is_eof() else MAX_SECONDS):
            start = b""
            while len(start) <= SMALL_REVIEW_BYTES and not request.content.at_eof():
                start += (await request.content.readchunk())[0]
            yield start
    except TimeoutError:
        raise NoVerdictError(408, f"the body did not arrive within {MAX_SECONDS} s") from None
    except web.RequestPayloadError:
        raise NoVerdictError(400, "the body's HTTP framing is broken") from None
    except (BusyError, LimitError) as error:
        raise NoVerdictError(503 if isinstance(error, BusyError) else 413, str(error)) from None


async def _read_review(request: web.BaseRequest, start: bytes, claim: Claim) -> admission.Review:
    await claim.pace()
    body = await _read_rest(request, start, claim)
    await claim.pace()
    return admission.Review(body)


async def _read_rest(request: web.BaseRequest, start: bytes, claim: Claim) -> bytes:
    """Room for all of it is taken first. Many bodies that each got half would all be refused."""
    content, chunks, kept = request.content, [start], 0
    announced = request.content_length or 0
    # Most have arrived whole by now, and need no timer.
    with nullcontext() if content.is_eof() else claim.waiting("the rest of the review"):
        while True:
            if (size := max(announced, content.total_bytes)) > MAX_BODY_BYTES:
                raise TooLargeError(_TOO_LARGE)
            if size > kept:
                claim.hold_review(size, kept)
                kept = size
            if content.at_eof():
                return b"".join(chunks)
            chunks.append((await content.readchunk())[0])


async def _drop_rest(request: web.BaseRequest) -> None:
    async for _ in request.content.iter_chunks():
        if request.content.total_bytes > MAX_DROPPED_BYTES:
            raise TooLargeError(_TOO_LARGE)
