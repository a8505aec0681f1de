"""What the proxy and its CEL workers say to each other: JSON, each message after its length."""

import struct

from msgspec import Raw, Struct

from proxy.model import wire
from proxy.model.validations import Validations, Violation

LENGTH = struct.Struct("!I")


class Failure(Struct, frozen=True):
    """Why an expression has no value."""

    error: str
    over_limit: bool = False  # It is a limit of ours, which a large or deep object can reach.


Expression = str | Validations  # A match condition, or all the CEL of a webhook that has validations.
Value = bool | Failure | list[Violation]


class Job(Struct):
    expressions: tuple[Expression, ...]  # One webhook's, which are evaluated until one is false.
    review: Raw = wire.NULL  # Without a review, they are only compiled, and their values say what is wrong.
    seconds: float = 0  # Of processor time, after which the job is interrupted.
    kill_after: float = 0  # The same, for a job that cannot be.
    # Later webhooks', to save those their own trip. They get a moment, and cannot make the job fail.
    extras: tuple[Expression, ...] = ()
    namespace: Raw = wire.NULL  # The value of `namespaceObject`, if any of them reads it.


class Reply(Struct):
    values: list[Value]  # Of the first so many `expressions`.
    seconds: float = 0
    extras: list[Value] = []  # The same for `extras`.
    finished: bool = True  # Or else it ran out of time or memory.
    is_fit: bool = True  # Whether the worker has room for any other job.


def frame(message: Job | Reply) -> bytes:
    encoded = wire.encode(message)
    return LENGTH.pack(len(encoded)) + encoded
