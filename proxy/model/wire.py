"""JSON in and out, with one error type and one bound on nesting."""

import re
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# Real objects nest a few dozen levels. This leaves the JSON library half of Python's stack to spare.
MAX_DEPTH = 500

_STEP = bytes.maketrans(b"{[}]", b"\x01\x01\xff\xff")  # +1 and -1, as signed bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'{[}]"'))
_ESCAPE = re.compile(rb'\\[\\"]')


class MalformedError(ValueError):
    """The bytes are not the JSON that was expected. The message never quotes a value."""


def decode(decoder: "msgspec.json.Decoder[T]", data: bytes) -> T:
    """Decode JSON that came from outside."""
    check_depth(data)
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MalformedError(str(error)) from None


def check_depth(data: bytes) -> None:
    """Refuse JSON that nests deeper than MAX_DEPTH, without parsing it."""
    if len(data) <= MAX_DEPTH:
        return
    marks = _ESCAPE.sub(b"", data).translate(_STEP, _NOT_STRUCTURE)
    if marks.count(1) <= MAX_DEPTH:
        return
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if any(map(MAX_DEPTH.__lt__, accumulate(memoryview(steps).cast("b")))):
        raise MalformedError(f"JSON nests deeper than {MAX_DEPTH} levels")


encode = msgspec.json.Encoder().encode

# Keeps each fraction as it was written, so that an object passes through unchanged.
verbatim: "msgspec.json.Decoder[Any]" = msgspec.json.Decoder(float_hook=msgspec.Raw)
fields = msgspec.json.Decoder(dict[str, msgspec.Raw])

NULL = msgspec.Raw(b"null")


def with_fields(document: bytes | msgspec.Raw, **changes: object) -> bytes:
    """The JSON object with some fields replaced. Every other field keeps its bytes."""
    return encode({**fields.decode(document), **changes})
