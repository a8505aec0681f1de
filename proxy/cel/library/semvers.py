"""Kubernetes' `semver()`: Semantic Versioning 2.0.0."""

import re

from proxy.cel.library.conversions import parse_uint
from proxy.cel.library.overloads import Library, succeeds
from proxy.cel.values import EvaluationError, Opaque

library = Library()

_IDENTIFIERS = r"[0-9A-Za-z-]++(?:\.[0-9A-Za-z-]++)*+"
_VERSION = re.compile(rf"([0-9]++)\.([0-9]++)\.([0-9]++)(?:-({_IDENTIFIERS}))?(?:\+{_IDENTIFIERS})?")
_V = "kubernetes.Semver"


class Semver(Opaque, frozen=True, order=True):
    """Its fields are in the order of precedence. Build metadata does not count, and is dropped."""

    TYPE_NAME = _V

    numbers: tuple[int, ...]
    is_release: bool
    prerelease: tuple[tuple[str, int], ...]  # A number is ("", n), so it comes before any (word, 0).


@library.function("semver", f"string -> {_V}", f"string, bool -> {_V}")
def _parse(text: str, normalize: bool = False) -> Semver:
    if not (match := _VERSION.fullmatch(_normalized(text) if normalize else text)):
        raise EvaluationError("the string is not a semantic version")
    identifiers = match[4].split(".") if match[4] else []
    prerelease = tuple(("", _number(each)) if each.isdigit() else (each, 0) for each in identifiers)
    return Semver(tuple(map(_number, match.groups()[:3])), not prerelease, prerelease)


def _number(digits: str) -> int:
    if digits != "0" and digits.startswith("0"):
        raise EvaluationError("a number in a semantic version has no leading zero")
    return int(parse_uint(digits))


def _normalized(text: str) -> str:
    """Removes a "v" and leading zeros, and fills in a missing minor or patch number."""
    parts = [_without_leading_zeros(each) for each in text.removeprefix("v").split(".", 2)]
    return ".".join([*parts, "0", "0"][:3])


def _without_leading_zeros(part: str) -> str:
    if len(part) < 2:
        return part
    rest = part.lstrip("0")
    return rest if "0" <= rest[:1] <= "9" else "0" + rest


def _signed(number: int) -> int:
    """Kubernetes reads the 64 bits of a version's number as an int."""
    return number if number < 2**63 else number - 2**64


library.function("isSemver", "string -> bool", "string, bool -> bool")(succeeds(_parse))
library.method("isGreaterThan", f"{_V}, {_V} -> bool")(lambda one, other: one > other)
library.method("isLessThan", f"{_V}, {_V} -> bool")(lambda one, other: one < other)
library.method("compareTo", f"{_V}, {_V} -> int")(lambda one, other: (one > other) - (one < other))
library.method("major", f"{_V} -> int")(lambda version: _signed(version.numbers[0]))
library.method("minor", f"{_V} -> int")(lambda version: _signed(version.numbers[1]))
library.method("patch", f"{_V} -> int")(lambda version: _signed(version.numbers[2]))
