"""JSON in and out, with one error type and one bound on nesting.

Measuring the depth of JSON costs ten times as much as parsing it. So the parser's own recursion guard goes
first: from inside enough brackets, it lets only shallow JSON through. What it stops is then measured.
"""

import re
import sys
from bisect import bisect
from contextlib import suppress
from functools import cache
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# Real objects nest a few dozen levels. This leaves the JSON library half of Python's stack to spare.
MAX_DEPTH = 500

_STEP = bytes.maketrans(b"{[}]", b"\x01\x01\xff\xff")  # +1 and -1, as signed bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'{[}]"'))
_NOT_OPENING = bytes(set(range(256)) - set(b"{["))
_ESCAPE = re.compile(rb'\\[\\"]')
_SMALL_BYTES = 8 * 1024  # Up to here, counting brackets is the cheapest test.
_LARGE_BYTES = 512 * 1024  # From here, a second pass costs more than building the brackets as lists.
_skip = msgspec.json.Decoder(msgspec.Raw).decode


class MalformedError(ValueError):
    """The bytes are not the JSON that was expected. The message quotes nothing of an object."""


def decode(decoder: "msgspec.json.Decoder[T]", data: bytes) -> T:
    """Decode JSON that came from outside."""
    try:
        if len(data) >= _LARGE_BYTES:
            with suppress(RecursionError):
                return _decode_inside(_spare_depth(), decoder, data)
        check_depth(data)
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MalformedError(str(error)[:300]) from None


def check_depth(data: bytes) -> None:
    """Refuse JSON that nests deeper than MAX_DEPTH."""
    if len(data) <= _SMALL_BYTES and len(data.translate(None, _NOT_OPENING)) <= MAX_DEPTH:
        return
    if not _trips_guard(data, _spare_depth()):
        return
    marks = _ESCAPE.sub(b"", data).translate(_STEP, _NOT_STRUCTURE)
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if any(map(MAX_DEPTH.__lt__, accumulate(memoryview(steps).cast("b")))):
        raise MalformedError(f"JSON nests deeper than {MAX_DEPTH} levels")


def _decode_inside(brackets: int, decoder: "msgspec.json.Decoder[T]", data: bytes) -> T:
    """Decode from a hook that the parser calls at the bottom of so many brackets."""
    decoded: list[T] = []
    outer = msgspec.json.Decoder(float_hook=lambda _: decoded.append(decoder.decode(data)))
    outer.decode(b"[" * brackets + b"0.0" + b"]" * brackets)
    return decoded[0]


def _trips_guard(data: bytes, brackets: int) -> bool:
    try:
        _skip(b"".join((b"[" * brackets, data, b"]" * brackets)))
    except RecursionError:
        return True
    except msgspec.DecodeError:
        pass  # Shallow as far as it is JSON. Whoever decodes it will say what is wrong.
    return False


def _spare_depth() -> int:
    """Brackets that leave the guard half of MAX_DEPTH. The other half allows for the caller's own stack."""
    return _guard_depth(sys.getrecursionlimit()) - MAX_DEPTH // 2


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
