"""`matches`, `find` and `findAll`, by RE2: it has Go's syntax, and takes time linear in the text."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import re2

from proxy.cel.library.overloads import Library
from proxy.cel.values import EvaluationError

library = Library()

# RE2 adds states to a pattern as it is used, up to a memory allowance. So the cache can take 16 MiB.
_USUAL_BYTES, _USUAL_KEPT = 256 * 1024, 64
# A longer pattern stays out of that cache, since the allowance does not cover its text or parse tree.
_USUAL_LENGTH = 256
# RE2's default allowance, for patterns such as `\pL{100}`. Only the latest large one is cached.
_LARGE_BYTES = 8 * 1024 * 1024
# A small pattern compiles, or fails to, within three milliseconds. Their cache can take 4 MiB.
_SMALL_BYTES, _SMALL_KEPT, _SMALL_LENGTH = 32 * 1024, 128, 128
# At worst, each character costs every instruction of the pattern. This much takes half a millisecond.
_SHORT_TEXT, _SHORT_STEPS = 256, 20_000


@library.function("matches", "string, string -> bool")
@library.method("matches", "string, string -> bool")
def _matches(text: str, pattern: str) -> bool:
    return next(_occurrences(_compiled(pattern), text.encode()), None) is not None


def matches_quickly(text: str, pattern: str) -> bool | None:
    """The result of `matches`, or None if nothing proves that it takes only a moment."""
    if len(text) > _SHORT_TEXT or not text.isascii() or len(pattern) > _SMALL_LENGTH:
        return None
    regex = _small(pattern)
    if regex is None or regex.programsize * len(text) > _SHORT_STEPS:
        return None
    return regex.search(text.encode()) is not None


@library.method("find", "string, string -> string")
def _find(text: str, pattern: str) -> str:
    return next(_occurrences(_compiled(pattern), text.encode()), "")


@library.method("findAll", "string, string -> list(string)", "string, string, int -> list(string)")
def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    return list(islice(_occurrences(_compiled(pattern), text.encode()), limit if limit >= 0 else None))


def _occurrences(regex: Any, data: bytes) -> Iterator[str]:
    """As in Go, an empty match does not count just after another match, or inside a character."""
    previous_end = -1
    for match in regex.finditer(data):
        start, end = match.span()
        is_inside_character = b"\x80" <= data[end : end + 1] <= b"\xbf"
        if start < end or (start != previous_end and not is_inside_character):
            yield data[start:end].decode(errors="replace")
        previous_end = end


def _compiled(pattern: str) -> Any:
    regex = (len(pattern) <= _USUAL_LENGTH and _usual(pattern)) or _large(pattern)
    if regex is None:
        raise EvaluationError("the regular expression is invalid, or too large")
    return regex


@lru_cache(maxsize=_SMALL_KEPT)
def _small(pattern: str) -> Any:
    """Unicode's classes are slow to parse, and so is a wide range that ignores case."""
    if not pattern.isascii() or any(each in pattern for each in (r"\p", r"\P", r"\x{")):
        return None
    return _compile(pattern, _SMALL_BYTES)


@lru_cache(maxsize=_USUAL_KEPT)
def _usual(pattern: str) -> Any:
    return _compile(pattern, _USUAL_BYTES)


@lru_cache(maxsize=1)
def _large(pattern: str) -> Any:
    return _compile(pattern, _LARGE_BYTES)


def _compile(pattern: str, allowance: int) -> Any:
    options = re2.Options()
    options.max_mem, options.never_capture = allowance, True
    options.log_errors = False  # The pattern may come from the object.
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error:
        return None
    finally:
        re2.purge()  # Its own cache is bounded only by count.
