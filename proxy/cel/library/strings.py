"""Functions of strings. Positions count code points."""

import operator

from proxy.cel.library.overloads import Library
from proxy.cel.values import EvaluationError, Value, check_size

library = Library()

# Unicode's White_Space. Python's own strip() also takes four control characters.
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
ESCAPES = {ord(plain): "\\" + letter for plain, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}

library.method("contains", "string, string -> bool")(operator.contains)
library.method("startsWith", "string, string -> bool")(str.startswith)
library.method("endsWith", "string, string -> bool")(str.endswith)
library.method("lowerAscii", "string -> string")(lambda text: text.encode().lower().decode())
library.method("upperAscii", "string -> string")(lambda text: text.encode().upper().decode())
library.method("trim", "string -> string")(lambda text: text.strip(_SPACES))
library.method("reverse", "string -> string")(lambda text: text[::-1])
library.function("strings.quote", "string -> string")(lambda text: f'"{text.translate(ESCAPES)}"')


@library.method("charAt", "string, int -> string")
def _char_at(text: str, position: int) -> str:
    _check_position(position, len(text))
    return text[position : position + 1]


@library.method("substring", "string, int -> string", "string, int, int -> string")
def _substring(text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else end
    _check_position(end, len(text))
    _check_position(start, end)
    return text[start:end]


@library.method("indexOf", "string, string -> int", "string, string, int -> int")
def _index_of(text: str, wanted: str, start: int = 0) -> int:
    if not wanted:
        return start
    _check_position(start, max(start, 0))
    return text.find(wanted, start)


library.method("lastIndexOf", "string, string -> int")(str.rfind)


@library.method("lastIndexOf", "string, string, int -> int")
def _last_index_of(text: str, wanted: str, latest: int) -> int:
    if not wanted:
        return latest
    _check_position(latest, max(latest, 0))
    return text.rfind(wanted, 0, latest + len(wanted)) if latest < len(text) else -1


@library.method("replace", "string, string, string -> string", "string, string, string, int -> string")
def _replace(text: str, old: str, new: str, limit: int = -1) -> str:
    if len(new) > len(old):
        count = text.count(old) if limit < 0 else min(limit, text.count(old))
        check_size(len(text) + count * (len(new) - len(old)))
    return text.replace(old, new, limit)


@library.method("split", "string, string -> list(string)", "string, string, int -> list(string)")
def _split(text: str, separator: str, limit: int = -1) -> list[str]:
    """Splits into at most `limit` parts. A negative limit means any number."""
    if limit == 0:
        return []
    if separator:
        return text.split(separator, max(limit - 1, -1))
    return [*text[: limit - 1], text[limit - 1 :]] if 0 < limit < len(text) else list(text)


@library.method("join", "list(string) -> string", "list(string), string -> string")
def _join(parts: list[Value], separator: str = "") -> str:
    if set(map(type, parts)) - {str}:
        raise EvaluationError("join() takes only strings")
    check_size(sum(map(len, parts)) + len(separator) * (len(parts) - 1))
    return separator.join(parts)


def _check_position(position: int, last: int) -> None:
    if not 0 <= position <= last:
        raise EvaluationError(f"index out of range: {position}")
