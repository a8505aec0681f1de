"""What the webhooks said about one dry run, on its way from the proxy to `webhook-proxy scan`.

Warnings are all that reaches a client whether or not its request is denied. The API server drops one that
repeats or holds a control character. Once a request's warnings pass 4,096 characters, it cuts each to 256
and drops those that still do not fit. So each review's part of the report is ASCII JSON, shortened to its
share of that room, in numbered pieces that are never cut:

    webhook-proxy-scan/1 <checksum of the part> <piece>/<pieces> <text>

One request can cause several reviews: mutating and validating, and one for each version that it is converted
to. Every part says how many there are, so the client can tell when a piece or a whole review is missing.
"""

import json
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from proxy.model import wire
from proxy.model.admission import Request

FIELD_MANAGER = "webhook-proxy-scan"
# Gravest first, which is the order in which findings are kept when not all fit. `error` is a failed call that
# denies the write, and `failed_open` is one that was ignored.
OUTCOMES = ("denied", "error", "would_deny", "would_fail", "failed_open", "patched", "would_patch")

_PREFIX = f"{FIELD_MANAGER}/1"
_PIECE = re.compile(rf"{_PREFIX} ([0-9a-f]{{8}}) ([0-9]{{1,2}})/([0-9]{{1,2}}) (.+)")
_PIECE_LENGTH = 256 - len(f"{_PREFIX} 01234567 10/10 ")
# Of the sixteen whole warnings that fit, two are left to the API server and the cluster's own webhooks.
_ROOM = 14 * _PIECE_LENGTH
# Limits on a finding's message and on its paths. The longest at which all findings fit is used.
_LENGTHS = (1024, 768, 512, 384, 256, 192, 128, 96, 64, 32)
_MAX_FINDINGS = _ROOM // len('["r","w","mutating","error","",[],0],')


class Finding(NamedTuple):
    """One webhook did more than allow the object as it is."""

    route: str
    webhook: str
    type: str  # `mutating` or `validating`.
    outcome: str  # One of OUTCOMES.
    message: str = ""  # The backend's own, or why the call failed. It may quote the object.
    paths: tuple[str, ...] = ()  # What a patch changes, as JSON pointers.
    more_paths: int = 0  # How many were left out.


class Findings(NamedTuple):
    """All that the proxy found in one request. Only for an `answered` review does no finding mean a pass."""

    findings: list[Finding]
    seen: bool  # Whether any review is known to have reached the proxy.
    gap: str | None  # What is missing, in words for the user.
    answered: frozenset[str] = frozenset()  # By `review_name`, the reviews of which no finding is missing.

    @property
    def complete(self) -> bool:
        return self.gap is None


class _Part(Struct):
    reviews: list[str]  # Those that this part answers for.
    of: int  # How many of the request's reviews have a webhook.
    findings: list[Finding]
    omitted: int


class _Options(Struct, rename="camel"):
    field_manager: str | None = None


def is_scan(request: Request) -> bool:
    """A DELETE is never a scan, because its options have no field manager."""
    try:
        return bool(request.dry_run) and wire.read(_Options, request.options).field_manager == FIELD_MANAGER
    except wire.MalformedError:
        return False


def review_name(type_: str, group: str, version: str, reinvoked: bool = False) -> str:
    """`IfNeeded` mutators count as a review of their own, since they may have their own entry."""
    return f"{'reinvoked' if reinvoked else type_} {group}/{version}"


def encode(findings: Iterable[Finding], reviews: Sequence[str], of: int) -> list[str]:
    """The warnings that answer for `reviews`, which names some of the `of` reviews that have a webhook."""
    ranked = sorted(dict.fromkeys(findings), key=lambda each: OUTCOMES.index(each.outcome))
    room = max(_PIECE_LENGTH, _ROOM * len(reviews) // max(of, len(reviews), 1))

    def text_of(kept: list[Finding]) -> str:
        part = {"reviews": reviews, "of": of, "findings": kept, "omitted": len(ranked) - len(kept)}
        return json.dumps(part, separators=(",", ":"))

    for length in _LENGTHS:
        kept = [_shortened(each, length) for each in ranked[:_MAX_FINDINGS]]
        if len(text := text_of(kept)) <= room:
            break
    while kept and len(text) > room:
        kept.pop()
        text = text_of(kept)
    pieces = [text[start : start + _PIECE_LENGTH] for start in range(0, len(text), _PIECE_LENGTH)]
    return [f"{_PREFIX} {_checksum(text)} {n}/{len(pieces)} {piece}" for n, piece in enumerate(pieces, 1)]


def decode(warnings: Iterable[str]) -> Findings:
    """From the texts of all the warnings of one response, in any order. Other warnings are passed over."""
    pieces: dict[str, dict[int, str]] = {}
    for found in filter(None, map(_PIECE.fullmatch, warnings)):
        pieces.setdefault(found[1], {})[int(found[2])] = found[4]
    parts = [part for checksum, its in pieces.items() if (part := _assembled(checksum, its))]
    findings = list(dict.fromkeys(finding for part in parts for finding in part.findings))
    answered = {review for part in parts for review in part.reviews}

    gap = None
    if not pieces:
        gap = "no report came from the proxy"
    elif len(parts) < len(pieces):
        gap = "other warnings crowded out part of the proxy's report"
    elif omitted := sum(part.omitted for part in parts):
        gap = f"{omitted} more findings did not fit into the response"
    elif len(answered) < max(part.of for part in parts):
        gap = "some webhooks were not asked, or other warnings crowded out their report"
    whole = frozenset(review for part in parts if not part.omitted for review in part.reviews)
    return Findings(findings, bool(pieces), gap, whole)


def _shortened(finding: Finding, length: int) -> Finding:
    message, paths = finding.message, list(finding.paths)
    if len(message) > length:
        message = f"{message[: length - 3]}..."
    while sum(map(len, paths)) > length:
        paths.pop()
    more = finding.more_paths + len(finding.paths) - len(paths)
    return finding._replace(message=message, paths=tuple(paths), more_paths=more)


def _assembled(checksum: str, pieces: dict[int, str]) -> _Part | None:
    text = "".join(piece for _, piece in sorted(pieces.items()))
    try:
        return wire.read(_Part, text.encode()) if text.isascii() and _checksum(text) == checksum else None
    except wire.MalformedError:
        return None


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
