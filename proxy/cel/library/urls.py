"""Kubernetes' `url()`, which takes an absolute URL or an absolute path as Go's `net/url` does."""

import re
from ipaddress import IPv6Address
from urllib.parse import quote, unquote, unquote_plus, unquote_to_bytes

from proxy.cel.library.overloads import Library, succeeds
from proxy.cel.values import EvaluationError, Opaque

library = Library()

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*+):")
_USER = re.compile(r"[\w.:~!$&'()*+,;=%@-]*+", re.ASCII)
# In a host, only "%" and bytes beyond ASCII may be escaped.
_HOST = re.compile(r"""(?:[\w.~!$&'()*+,;=:\[\]<>"-]|[^\x00-\x7f]|%25|%[89a-fA-F][0-9a-fA-F])*+""", re.ASCII)
_BRACKETED_HOST = re.compile(r"\[(.*)\](?::[0-9]*+)?")
_PORT = re.compile(r"[0-9]*+")
_WELL_ESCAPED = re.compile(r"[\w.~!$&'()*+,;=:@\[\]%/?-]*+", re.ASCII)
_U = "kubernetes.URL"


class URL(Opaque, frozen=True):
    """Two are equal if Go would write them the same."""

    TYPE_NAME = _U

    scheme: str = ""
    opaque: str = ""  # What follows the scheme, if that is no path, as in mailto:ada@example.com.
    user: tuple[bytes, ...] | None = None
    host: str | None = None
    path: str = ""  # Escaped.
    query: str | None = None
    fragment: str = ""  # Escaped.


@library.function("url", f"string -> {_U}")
def _parse(text: str) -> URL:
    check_request_uri(text)
    rest, _, fragment = text.partition("#")
    return _split(rest, _escaped(fragment, "$&+,/:;=@?!()*"), is_request=False)


def check_request_uri(text: str) -> None:
    """As in an HTTP request, "#" is no delimiter here, and "//" starts a host only after a scheme."""
    _split(text, "", is_request=True)


def _split(text: str, fragment: str, is_request: bool) -> URL:
    _require(not _CONTROL.search(text))
    if text == "*":
        return URL(path=text, fragment=fragment)
    scheme = match[1].lower() if (match := _SCHEME.match(text)) else ""
    rest, mark, after = text[len(scheme) + 1 if scheme else 0 :].partition("?")
    query = after if mark else None
    if not rest.startswith("/"):
        _require(bool(scheme))
        return URL(scheme, opaque=rest, query=query, fragment=fragment)
    user, host = None, None
    if rest.startswith("//") and (scheme or not (is_request or rest.startswith("///"))):
        authority, slash, path = rest[2:].partition("/")
        credentials, at, address = authority.rpartition("@")
        user, host, rest = _user(credentials) if at else None, _host(address), slash + path
    return URL(scheme, "", user, host, _escaped(rest, "$&+,/:;=@"), query, fragment)


def _user(text: str) -> tuple[bytes, ...]:
    _require(bool(_USER.fullmatch(text)) and not _BAD_ESCAPE.search(text))
    return tuple(map(unquote_to_bytes, text.split(":", 1)))


def _host(text: str) -> str:
    _require(bool(_HOST.fullmatch(text)))
    if "[" not in text:
        _require(":" not in text or bool(_PORT.fullmatch(text.rpartition(":")[2])))
        return unquote(text)
    match = _BRACKETED_HOST.fullmatch(text)
    try:
        IPv6Address(unquote(match[1]) if match else "")
    except ValueError:
        _require(False)
    return unquote(text)


def _escaped(text: str, safe: str) -> str:
    """As Go does, keeps the text as written if it is well escaped, and otherwise escapes all of it anew."""
    _require(not _BAD_ESCAPE.search(text))
    return text if _WELL_ESCAPED.fullmatch(text) else quote(unquote_to_bytes(text), safe)


def _require(holds: bool) -> None:
    if not holds:
        raise EvaluationError("the string is not an absolute URL or an absolute path")


def _hostname_and_port(url: URL) -> tuple[str, str]:
    name, colon, port = (url.host or "").rpartition(":")
    if not (colon and _PORT.fullmatch(port)):
        name, port = url.host or "", ""
    return name[1:-1] if name.startswith("[") and name.endswith("]") else name, port


library.function("isURL", "string -> bool")(succeeds(check_request_uri))
library.method("getScheme", f"{_U} -> string")(lambda url: url.scheme)
library.method("getHost", f"{_U} -> string")(lambda url: url.host or "")
library.method("getHostname", f"{_U} -> string")(lambda url: _hostname_and_port(url)[0])
library.method("getPort", f"{_U} -> string")(lambda url: _hostname_and_port(url)[1])
library.method("getEscapedPath", f"{_U} -> string")(lambda url: url.path)


@library.method("getQuery", f"{_U} -> map(string, list(string))")
def _query(url: URL) -> dict[str, list[str]]:
    """A parameter with a ";" or a bad escape is dropped."""
    found: dict[str, list[str]] = {}
    for parameter in (url.query or "").split("&"):
        if parameter and ";" not in parameter and not _BAD_ESCAPE.search(parameter):
            name, _, value = parameter.partition("=")
            found.setdefault(unquote_plus(name), []).append(unquote_plus(value))
    return found
