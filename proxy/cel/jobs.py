"""What the proxy and its CEL workers say to each other: JSON, each message after its length."""

import struct

from msgspec import Raw, Struct

from proxy.model import wire

LENGTH = struct.Struct("!I")


class Failure(Struct, frozen=True):
    """Why an expression has no value."""

    error: str
    over_limit: bool = False  # It is a limit of ours, which a large or deep object can reach.


Value = bool | Failure


class Job(Struct):
    expressions: tuple[str, ...]  # One webhook's, which are evaluated until one is false.
    review: Raw = wire.NULL  # Without a review, they are only compiled, and are true if they do compile.
    seconds: float = 0  # Of processor time, after which the job is interrupted.
    kill_after: float = 0  # The same, for a job that cannot be.
    # Later webhooks', to save those their own trip. They get a moment, and cannot make the job fail.
    extras: tuple[str, ...] = ()


class Reply(Struct):
    values: list[Value]  # Of the first so many `expressions`.
    seconds: float = 0
    extras: list[Value] = []  # The same for `extras`.
    finished: bool = True  # Or else it ran out of time or memory.
    is_fit: bool = True  # Whether the worker has room for any other job.


def frame(message: Job | Reply) -> bytes:
    encoded = wire.encode(message)
    return LENGTH.pack(len(encoded)) + encoded
