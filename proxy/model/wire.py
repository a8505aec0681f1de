"""JSON in and out, with one error type, at any nesting that the API server allows.

The API server stores and sends objects that nest 10,000 levels deep, and a parser that recurses gives up long
before. Nothing that the proxy looks at lies that deep. So what does is *folded*: it stands in the document
as one marked string, which `encode` turns back into the same bytes. Finding it takes ten times as long as
parsing, so `decode` looks only after the parser has given up.
"""

import base64
import re
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# The API server's own limit for an object, and room for the envelopes around one.
MAX_DEPTH = 10_016
# Real objects nest a few dozen levels. This leaves the JSON library room on the smallest stack of any Python.
FOLD_DEPTH = 500

# A shorter value adds at most 128 levels, and folding many such would multiply a document's size.
_LONG_RUN = re.compile(rb"(?<!\x01)\x01{256,}")
_MARK = secrets.token_hex(12).encode()  # It never leaves the process, so no object can hold it.
_FOLDED = re.compile(rb'"%b([A-Za-z0-9+/=]+)"' % _MARK)
_STEP = bytes({"{": 1, "[": 1, "}": 255, "]": 255, '"': 34}.get(chr(byte), 0) for byte in range(256))
_NOT_STRUCTURE = bytes(byte for byte in range(256) if not _STEP[byte])
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")

_encode = msgspec.json.Encoder().encode
_decoder: Callable[[Any], "msgspec.json.Decoder[Any]"] = cache(msgspec.json.Decoder)
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw])
# Keeps each fraction as it was written, so that an object passes through unchanged.
verbatim: "msgspec.json.Decoder[Any]" = msgspec.json.Decoder(float_hook=msgspec.Raw)
anything: "msgspec.json.Decoder[Any]" = msgspec.json.Decoder()
NULL = msgspec.Raw(b"null")


class MalformedError(ValueError):
    """The bytes are not the JSON that was expected. The message quotes nothing of an object."""


def read(type_: type[T], data: bytes | msgspec.Raw) -> T:
    """Decode into the fields that `type_` declares."""
    decoder: msgspec.json.Decoder[T] = _decoder(type_)
    return decode(decoder, data)


def decode(decoder: "msgspec.json.Decoder[T]", data: bytes | msgspec.Raw) -> T:
    """Decode JSON that came from outside. To build a whole object that is walked later, `fold` it first."""
    try:
        try:
            return decoder.decode(data)
        except msgspec.ValidationError:
            raise
        except (RecursionError, msgspec.DecodeError, UnicodeDecodeError):
            return decoder.decode(fold(_as_unicode(bytes(data))))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MalformedError(str(error)[:300]) from None


def encode(value: object) -> bytes:
    data = _encode(value)
    return _FOLDED.sub(lambda folded: base64.b64decode(folded[1]), data) if _MARK in data else data


def fields(document: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    return decode(_fields, document)


def with_fields(document: bytes | msgspec.Raw, **changes: object) -> bytes:
    """The JSON object with some fields replaced. Every other field keeps its bytes."""
    return encode({**fields(document), **changes})


def fold(data: bytes) -> bytes:
    """The same JSON, with each long value below FOLD_DEPTH as a string. Equal values stay equal."""
    if not nests_deeper(data, FOLD_DEPTH):
        return data
    if depth(data) > MAX_DEPTH:
        raise MalformedError(f"JSON nests deeper than {MAX_DEPTH} levels")
    parts = _without_escapes(data).translate(_STEP).split(b'"')
    parts[1::2] = map(bytes, map(len, parts[1::2]))  # Strings keep their length, and lose their brackets.
    is_below = bytes(map(FOLD_DEPTH.__lt__, accumulate(memoryview(b"\0".join(parts)).cast("b"))))
    pieces, done = [], 0
    for run in _LONG_RUN.finditer(is_below):
        start, end = run.start(), run.end() + 1  # With the closing bracket.
        pieces += [data[done:start], b'"%b%b"' % (_MARK, base64.b64encode(data[start:end]))]
        done = end
    return b"".join([*pieces, data[done:]])


def nests_deeper(data: bytes, levels: int) -> bool:
    """Brackets are counted first. That takes under half as long as `depth`, and rules most JSON out."""
    return data.count(b"{") + data.count(b"[") > levels and depth(data) > levels


def depth(data: bytes) -> int:
    """How deep JSON nests, in time that grows with its length alone."""
    marks = _without_escapes(data).translate(_STEP, _NOT_STRUCTURE)
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(memoryview(steps).cast("b")), default=0)


def _without_escapes(data: bytes) -> bytes:
    """A copy of the same length, in which every quote starts or ends a string."""
    return data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data


def _as_unicode(data: bytes) -> bytes:
    """Go reads U+FFFD for half a surrogate pair, and for each byte that is not UTF-8."""
    if not data.isascii():
        data = _STRAY_BYTE.sub("\ufffd", data.decode(errors="surrogateescape")).encode()
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data)


def timestamp(moment: datetime | None = None) -> str:
    """A time, by default the present, as Kubernetes spells it."""
    return (moment or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")
