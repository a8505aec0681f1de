"""JSON in and out, with one error type and one bound on nesting."""

import re
import sys
from bisect import bisect
from functools import cache
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# Real objects nest a few dozen levels. This leaves the JSON library half of Python's stack to spare.
MAX_DEPTH = 500

_STEP = bytes.maketrans(b"{[}]", b"\x01\x01\xff\xff")  # +1 and -1, as signed bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'{[}]"'))
_ESCAPE = re.compile(rb'\\[\\"]')
_SMALL_BYTES = 8 * 1024  # Up to here, counting brackets is the cheapest test.
_skip = msgspec.json.Decoder(msgspec.Raw).decode


class MalformedError(ValueError):
    """The bytes are not the JSON that was expected. The message quotes nothing of an object."""


def decode(decoder: "msgspec.json.Decoder[T]", data: bytes) -> T:
    """Decode JSON that came from outside."""
    check_depth(data)
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MalformedError(str(error)[:300]) from None


def check_depth(data: bytes) -> None:
    """Refuse JSON that nests deeper than MAX_DEPTH.

    Measuring the depth costs ten times as much as parsing, so the parser's own recursion guard goes first:
    inside enough brackets, it lets only shallow JSON through.
    """
    if len(data) <= _SMALL_BYTES and data.count(b"{") + data.count(b"[") <= MAX_DEPTH:
        return
    if not _trips_guard(data, _guard_depth(sys.getrecursionlimit()) - MAX_DEPTH // 2):
        return
    marks = _ESCAPE.sub(b"", data).translate(_STEP, _NOT_STRUCTURE)
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if any(map(MAX_DEPTH.__lt__, accumulate(memoryview(steps).cast("b")))):
        raise MalformedError(f"JSON nests deeper than {MAX_DEPTH} levels")


def _trips_guard(data: bytes, brackets: int) -> bool:
    try:
        _skip(b"".join((b"[" * brackets, data, b"]" * brackets)))
    except RecursionError:
        return True
    except msgspec.DecodeError:
        pass  # Shallow as far as it is JSON. Whoever decodes it will say what is wrong.
    return False


@cache
def _guard_depth(_recursion_limit: int) -> int:
    """The nesting at which the parser gives up. It differs between Python versions, and with the limit."""
    return bisect(range(2**20), False, key=lambda brackets: _trips_guard(b"0", brackets))


encode = msgspec.json.Encoder().encode

# Keeps each fraction as it was written, so that an object passes through unchanged.
verbatim: "msgspec.json.Decoder[Any]" = msgspec.json.Decoder(float_hook=msgspec.Raw)
fields = msgspec.json.Decoder(dict[str, msgspec.Raw])

NULL = msgspec.Raw(b"null")


def with_fields(document: bytes | msgspec.Raw, **changes: object) -> bytes:
    """The JSON object with some fields replaced. Every other field keeps its bytes."""
    return encode({**fields.decode(document), **changes})
