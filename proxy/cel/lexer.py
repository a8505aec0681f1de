"""Splits an expression's text into tokens."""

import re
from typing import NamedTuple

from proxy.cel.syntax import CompileError
from proxy.cel.values import MAX_UINT, Uint, Value

LITERAL, NAME, QUOTED_NAME, END = "literal", "name", "quoted name", "end of the expression"

_TOKEN = re.compile(
    r"""
    (?: [ \t\r\n\f\v] | //[^\n]* )*+
    (?: (?P<raw> (?:[bB]?[rR]|[rR][bB]) (?: '{3}.*?'{3} | "{3}.*?"{3} | '[^'\r\n]*' | "[^"\r\n]*" ) )
      | (?P<escaped> [bB]? (?: '{3}(?:\\.|[^\\])*?'{3}   | "{3}(?:\\.|[^\\])*?"{3}
                             | '(?:\\.|[^\\'\r\n])*+'    | "(?:\\.|[^\\"\r\n])*+" ) )
      | (?P<word> [A-Za-z_]\w* )
      | (?P<double> \d*\.\d+(?:[eE][-+]?\d+)? | \d+[eE][-+]?\d+ )
      | (?P<integer> (?:0[xX][0-9a-fA-F]+|\d+)[uU]? )
      | (?P<symbol> [=!<>]= | && | \|\| | [-+*/%!<>?:.,()\[\]{}] )
      | (?P<quoted> `[\w./ -]+` )
      | (?P<end> \Z )
      | (?P<stray> . ) )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE = re.compile(r"\\(?:[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.)", re.DOTALL)
_SHORT_ESCAPES = dict(zip("abfnrtv\\'\"`?", "\a\b\f\n\r\t\v\\'\"`?", strict=True))
_CONSTANTS = {"true": True, "false": False, "null": None}


class Token(NamedTuple):
    kind: str  # LITERAL, NAME, QUOTED_NAME, END, or the symbol itself.
    offset: int
    value: Value = None


def tokenize(text: str) -> list[Token]:
    """The last token is END."""
    tokens = []
    for match in _TOKEN.finditer(text):
        group = str(match.lastgroup)
        try:
            tokens.append(_token(group, match[group], match.start(group)))
        except ValueError as error:
            raise CompileError(match.start(group), f"syntax error: {error}") from None
    return tokens


def _token(group: str, text: str, offset: int) -> Token:
    match group:
        case "word" if text in _CONSTANTS:
            return Token(LITERAL, offset, _CONSTANTS[text])
        case "word" if text != "in":
            return Token(NAME, offset, text)
        case "word" | "symbol":
            return Token(text, offset)
        case "raw" | "escaped":
            return Token(LITERAL, offset, _text(text, is_raw=group == "raw"))
        case "integer":
            return Token(LITERAL, offset, _integer(text.lower()))
        case "double":
            return Token(LITERAL, offset, float(text))
        case "quoted":
            return Token(QUOTED_NAME, offset, text[1:-1])
        case "end":
            return Token(END, offset)
    raise ValueError("a string does not end" if text in "'\"" else f"unexpected {text!r}")


def _integer(text: str) -> int:
    """The parser checks an int's range, because that depends on its sign."""
    digits = text.removesuffix("u").removeprefix("0x").lstrip("0") or "0"
    if len(digits) > len(str(MAX_UINT)) or (number := int(digits, 16 if "x" in text else 10)) > MAX_UINT:
        raise ValueError("the number is out of range")
    return Uint(number) if text.endswith("u") else number


def _text(literal: str, is_raw: bool) -> str | bytes:
    quoted = literal.lstrip("bBrR")
    is_bytes = "b" in literal.removesuffix(quoted).lower()
    quotes = 3 if len(quoted) >= 6 and quoted[:3] in ("'''", '"""') else 1
    text = quoted[quotes:-quotes].replace("\r\n", "\n").replace("\r", "\n")
    if is_bytes:
        text = text.encode().decode("latin-1")  # One character for each byte, to match the escapes.
    if not is_raw:
        text = _ESCAPE.sub(lambda match: _unescape(match[0][1:], is_bytes), text)
    encoded = text.encode("latin-1" if is_bytes else "utf-8")  # Also refuses half a surrogate pair.
    return encoded if is_bytes else text


def _unescape(escape: str, is_bytes: bool) -> str:
    if escape in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[escape]
    if len(escape) > 1 and not (is_bytes and escape[0] in "uU"):
        code = int(escape, 8) if escape[0].isdigit() else int(escape[1:], 16)
        if code < 0xD800 or 0xE000 <= code <= 0x10FFFF:
            return chr(code)
    raise ValueError(f"invalid escape of {escape!r}")
